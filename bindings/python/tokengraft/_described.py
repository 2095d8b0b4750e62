"""How the package's objects and functions describe themselves, in `repr` and in `help`."""

import inspect
import re
import reprlib
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ._shared_arguments import SHARED_ARGUMENTS

Function = TypeVar("Function", bound=Callable[..., Any])

BRIEF = reprlib.Repr()
BRIEF.maxstring = BRIEF.maxother = 200


def repr_of(name: str, fields: Mapping[str, Any]) -> str:
    """As a call would look. Long lists are cut."""
    return f"{name}({', '.join(f'{key}={BRIEF.repr(value)}' for key, value in fields.items())})"


def with_shared_arguments(function: Function) -> Function:
    """Adds to a docstring, which ends with its Args if it has any, the shared arguments that it does not describe."""
    text = inspect.getdoc(function) or ""
    own = re.findall(r"^    (\w+): ", text, re.M)
    lines = [
        textwrap.fill(f"{name}: {SHARED_ARGUMENTS[name]}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name in inspect.signature(function).parameters
        if name in SHARED_ARGUMENTS and name not in own
    ]
    function.__doc__ = "\n".join([text if own else f"{text}\n\nArgs:", *lines])
    return function
