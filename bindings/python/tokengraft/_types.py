"""What the package's signatures take."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Union

import torch

if TYPE_CHECKING:
    import numpy

StrPath = str | os.PathLike[str]
Files = StrPath | Sequence[StrPath]
Example = Mapping[str, Any]
"""A record, as a line of JSON Lines would hold it: {"text": ...}, {"messages": ...}, {"input_ids": ...} and so on."""
Data = Files | Iterable[Example]
Columns = Mapping[str, str] | str | Sequence[str]
"""A dict, or one as the flag spells it: "prompt=question,completion=answer"."""
Array: TypeAlias = Union[torch.Tensor, "numpy.ndarray"]  # NumPy need not be installed.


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
    eval_scores: dict[str, float]


def tensor_of(values: Array) -> torch.Tensor:
    """An array is copied, as it may be read-only or run backwards."""
    try:
        return torch.as_tensor(values.copy() if hasattr(values, "copy") else values)
    except RuntimeError as error:  # What torch raises for a dict, or any other object without numbers.
        raise TypeError(f"Cannot make a tensor of this {type(values).__name__}: {error}") from error


def items_of(given: Any) -> list[Any]:
    """A text, a path or a record is one item, and a pandas table gives its rows, not its columns' names."""
    if isinstance(given, str | os.PathLike | Mapping):
        return [given]
    return list(json.loads(given.to_json(orient="records")) if hasattr(given, "itertuples") else given)


def files_and_examples(data: Data, name: str) -> tuple[list[StrPath], list[Example] | None]:
    if not isinstance(data, Iterable | os.PathLike) and not hasattr(data, "__getitem__"):
        raise TypeError(f"Cannot take {data!r} as {name}.")
    items = items_of(data)
    files = [item for item in items if isinstance(item, str | os.PathLike)]
    examples = [item for item in items if not isinstance(item, str | os.PathLike)]
    return files, examples if examples or not files else None
