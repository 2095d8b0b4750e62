"""What the library's errors and warnings become."""

import sys
import warnings
from typing import Literal

Kind = Literal["usage", "not_found", "damaged", "unsupported", "mismatch", "limit", "io"]


class Error(RuntimeError):
    """Bad input or a failed write. The message names the cause and the way out.

    Args:
        message: What went wrong.
        kind: Which sort of error it is, for a program to act on.
    """

    def __init__(self, message: str, kind: Kind = "usage") -> None:
        super().__init__(message)
        self.kind = kind


class TokengraftWarning(UserWarning):
    """The work was done, but there is something to know."""


def warn(message: str) -> None:
    """Points at the first caller outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, TokengraftWarning, stacklevel=level)
