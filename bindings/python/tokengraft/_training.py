"""The training loop, with loss terms and batches of your own."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from . import _core
from ._core import Adapter, Batch, Pass, TrainingData
from ._types import StepReport, StrPath


class LossTerm(NamedTuple):
    """A part of the loss: `weight` times the `sum` over a step's batches, divided by their `denominator`s.

    A batch's denominator is by default its number of labels.
    """

    name: str
    sum: Callable[[Pass], torch.Tensor]
    weight: float = 1.0
    denominator: Callable[[Batch], float] | None = None


class BatchSource(NamedTuple):
    """Data as `size` numbered items. `batch` packs those whose numbers it is given, `batch_size` at a time."""

    size: int
    batch: Callable[[list[int]], Batch]


def cross_entropy_term(weight: float = 1.0) -> LossTerm:
    """The labels' mean cross-entropy."""
    return LossTerm("cross_entropy", lambda run: run.cross_entropy("sum"), weight)


def kl_term(weight: float = 1.0, *, temperature: float = 1.0, unknown_ids: Sequence[int] = ()) -> LossTerm:
    """KL to the model without its adapter. `unknown_ids`, such as new tokens, are left out of that model's softmax."""

    def total(run: Pass) -> torch.Tensor:
        return run.kl_divergence(run.without_adapter(), "sum", temperature=temperature, unknown_ids=unknown_ids)

    return LossTerm("kl", total, weight)


class Objective(NamedTuple):
    """Data, what is learned from it, and its share of a run's items. An epoch is the first objective's."""

    data: TrainingData | BatchSource
    terms: Sequence[LossTerm] = (cross_entropy_term(),)
    share: float = 1.0


class Trainer:
    """Updates an adapter a step at a time, and writes no file. Iterating over it runs the steps that are left.

    `data` is one source, from which `terms` are learned, or a list of Objectives. What is None has the default that
    `train` has for LoRA. Every member of a `group` makes the same calls.
    """

    def __init__(
        self,
        adapter: Adapter,
        data: TrainingData | BatchSource | list[Objective],
        terms: Sequence[LossTerm] | None = None,
        *,
        steps: int | None = None,
        epochs: float | None = None,
        minutes: float | None = None,
        batch_size: int | None = None,
        grad_accum: int | None = None,
        learning_rate: float | None = None,
        row_learning_rate: float | None = None,
        head_learning_rate: float | None = None,
        engram_learning_rate: float | None = None,
        warmup: float | None = None,
        decay: str | None = None,
        weight_decay: float | None = None,
        max_gradient_norm: float | None = None,
        checkpoint_activations: bool = False,
        seed: int = 0,
        group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        options = locals() | {"group": None if group is None else str(group.group_name)}
        if not isinstance(data, list):
            data = [Objective(data) if terms is None else Objective(data, terms)]
        elif terms is not None:
            raise TypeError("Each Objective has its own terms.")
        self._group = group  # The library only borrows it.
        self._trainer = _core.Trainer(adapter, data, options)

    @property
    def done(self) -> bool:
        return self._trainer.done()

    def step(self) -> StepReport:
        """One update. A loss that is not finite raises before any weight changes."""
        return self._trainer.step()

    def __iter__(self) -> Iterator[StepReport]:
        while not self.done:
            yield self.step()

    def validate(self, data: TrainingData | BatchSource) -> float:
        """The mean cross-entropy over all its labels."""
        return self._trainer.validate(data)

    def save_state(self, file: StrPath, *, force: bool = False) -> None:
        """Writes all that is needed to go on to the same weights."""
        self._trainer.save_state(file, force)

    def restore(self, file: StrPath) -> None:
        """Goes on from such a file. Refuses, naming the difference, that of another run."""
        self._trainer.restore(file)
