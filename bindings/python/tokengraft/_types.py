"""What the package's signatures take."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

StrPath = str | os.PathLike[str]
Files = StrPath | Sequence[StrPath]
Example = Mapping[str, Any]
"""A record, as a line of JSON Lines would hold it: {"text": ...}, {"messages": ...}, {"input_ids": ...} and so on."""
Data = Files | Iterable[Example]


class StepReport(TypedDict):
    """Of one update."""

    step: int
    steps: int
    loss: float
    terms: dict[str, float]
    learning_rate: float
    gradient_norm: float
    tokens: int
    seconds: float
    eval_loss: float | None


def files_and_examples(data: Data) -> tuple[list[StrPath], list[Example] | None]:
    items: list[Any] = [data] if isinstance(data, str | os.PathLike | Mapping) else list(data)
    files = [item for item in items if isinstance(item, str | os.PathLike)]
    examples = [item for item in items if not isinstance(item, str | os.PathLike)]
    return files, examples if examples or not files else None
