"""The training loop, with loss terms and batches of your own."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from . import _core
from ._adapter import Adapter
from ._core import Batch, Pass, TrainingData
from ._described import repr_of, with_shared_arguments
from ._types import StepReport, StrPath


class LossTerm(NamedTuple):
    """A part of the loss: `weight` times the `sum` over a step's batches, divided by their `denominator`s.

    Args:
        name: Its key in a step's report.
        sum: Gives the term's sum over one pass.
        weight: Its weight in the loss.
        denominator: Gives what one batch counts for. By default its number of labels.
    """

    name: str
    sum: Callable[[Pass], torch.Tensor]
    weight: float = 1.0
    denominator: Callable[[Batch], float] | None = None


class BatchSource(NamedTuple):
    """Data of your own, as numbered items.

    Args:
        size: How many items there are.
        batch: Packs the items whose numbers it is given, `batch_size` at a time.
    """

    size: int
    batch: Callable[[list[int]], Batch]


def cross_entropy_term(weight: float = 1.0) -> LossTerm:
    """The labels' mean cross-entropy.

    Args:
        weight: Its weight in the loss.
    """
    return LossTerm("cross_entropy", lambda run: run.cross_entropy("sum"), weight)


def kl_term(weight: float = 1.0, *, temperature: float = 1.0, unknown_ids: Sequence[int] = ()) -> LossTerm:
    """KL to the model without its adapter, which keeps the two near each other.

    Args:
        weight: Its weight in the loss.
        temperature: Divides the logits of both.
        unknown_ids: Are left out of the softmax of the model without its adapter, as new tokens should be.
    """

    def total(run: Pass) -> torch.Tensor:
        return run.kl_divergence(run.without_adapter(), "sum", temperature=temperature, unknown_ids=unknown_ids)

    return LossTerm("kl", total, weight)


class Objective(NamedTuple):
    """Data, and what is learned from it. An epoch is the first objective's.

    Args:
        data: From `Model.data`, or your own.
        terms: The parts of its loss.
        share: Its share of the run's items, against those of the other objectives.
    """

    data: TrainingData | BatchSource
    terms: Sequence[LossTerm] = (cross_entropy_term(),)
    share: float = 1.0


class Trainer:
    """Updates an adapter a step at a time, and writes no file. Iterating over it runs the steps that are left."""

    @with_shared_arguments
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
        module_learning_rate: float | None = None,
        warmup: float | None = None,
        decay: str | None = None,
        weight_decay: float | None = None,
        max_gradient_norm: float | None = None,
        checkpoint_activations: bool = False,
        seed: int = 0,
        group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        """What is None has the default that `train` has for LoRA.

        Args:
            adapter: What trains. It need not be attached.
            data: One source, or a list of Objectives.
            terms: What is learned from the one source. By default the cross-entropy.
            learning_rate: The peak learning rate. By default 0.0005.
            row_learning_rate: That of token rows. By default `learning_rate`.
            head_learning_rate: That of an untied head's rows. By default `row_learning_rate`.
            engram_learning_rate: That of Engram, whose tables take five times this. By default 10 times the first.
            module_learning_rate: That of the matrices of whole modules. By default a tenth of the first.
            max_gradient_norm: Gradients are clipped to this norm. By default 1, and 0 clips nothing.
        """
        options = dict(locals())
        if not isinstance(data, list):
            data = [Objective(data) if terms is None else Objective(data, terms)]
        elif terms is not None:
            raise TypeError("Each Objective has its own terms.")
        self._group = group  # The library only borrows it.
        self._trainer = _core.Trainer(data, options)
        self._adapter = adapter

    def __repr__(self) -> str:
        return repr_of(
            "Trainer", {"adapter": self._adapter, "steps_done": self._trainer.steps_done(), "done": self.done}
        )

    @property
    def done(self) -> bool:
        """Whether no step is left."""
        return self._trainer.done()

    def step(self) -> StepReport:
        """One update. A loss that is not finite raises before any weight changes."""
        return self._trainer.step()

    def __iter__(self) -> Iterator[StepReport]:
        while not self.done:
            yield self.step()

    def validate(self, data: TrainingData | BatchSource) -> float:
        """The mean cross-entropy over all its labels.

        Args:
            data: Held-out data.
        """
        return self._trainer.validate(data)

    def save_state(self, file: StrPath, *, force: bool = False) -> None:
        """Writes all that is needed to go on to the same weights.

        Args:
            file: A safetensors file.
            force: Replaces it if it exists.
        """
        self._trainer.save_state(file, force)

    def restore(self, file: StrPath) -> None:
        """Goes on from such a file. Refuses, naming the difference, that of another run.

        Args:
            file: What `save_state` wrote.
        """
        self._trainer.restore(file)
