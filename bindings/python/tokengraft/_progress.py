"""How long calls show their progress."""

import io
import sys
from typing import Literal

import torch.distributed as dist

_shown = True


def show_progress(shown: bool = True) -> None:
    """Switches the bars and lines of progress on or off, for the calls that follow. They start on.

    Args:
        shown: Whether long calls show how far they are.
    """
    global _shown
    _shown = shown


def form() -> Literal["bar", "lines", "none"]:
    """A file or a pipe cannot redraw a line. A notebook's stream is neither, and can."""
    if not _shown or sys.stderr is None or (dist.is_available() and dist.is_initialized() and dist.get_rank() != 0):
        return "none"
    return "lines" if isinstance(sys.stderr, io.TextIOWrapper) and not sys.stderr.isatty() else "bar"


class Bar:
    """tqdm's, which is a widget in a notebook."""

    def __init__(self, label: str) -> None:
        from tqdm.auto import tqdm  # Its import warns in a notebook without widgets, so it waits until there is need.

        layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        self._bar = tqdm(desc=label, total=1, leave=False, bar_format=layout, dynamic_ncols=True)

    def draw(self, fraction: float, status: str) -> None:
        self._bar.n = fraction
        self._bar.set_postfix_str(status)

    def close(self) -> None:
        self._bar.n = self._bar.total  # A widget that is closed short of its end stays on the page, in red.
        self._bar.close()
