"""Learning from another model, whatever its tokenizer."""

import itertools
from collections.abc import Iterator

import torch

from . import _core
from ._core import Batch, Pass
from ._described import repr_of
from ._model import Model, Source
from ._training import LossTerm


class Teacher:
    """A model whose predictions another one learns, whatever their tokenizers."""

    def __init__(self, teacher: Source, student: Model, *, dtype: str | None = None) -> None:
        """Loads it beside the student. A matrix that both have is not loaded again.

        Args:
            teacher: A path, a Hugging Face name, a Checkpoint, or a Model with its attached adapter.
            student: The Model whose passes it will judge.
            dtype: The type to compute in, if it shares no matrix with the student. By default the student's.
        """
        if not isinstance(student, Model):
            raise TypeError(f"The student must be a Model, from load_model, not a {type(student).__name__}.")
        self._teacher = _core.Teacher(student._bound, {"teacher": teacher, "dtype": dtype})
        self._shown = {"teacher": teacher, "student": student}

    def __repr__(self) -> str:
        return repr_of("Teacher", self._shown)

    def loss(self, run: Pass, reduction: str = "mean") -> torch.Tensor:
        """How far the student is from the teacher, where it has a label. With equal tokenizers that is the KL.

        Args:
            run: A pass of the student.
            reduction: "mean", "sum", or "none" for a loss for each token.
        """
        return self._teacher.loss(run, reduction)

    def samples(self, *, seq_len: int = 128, seed: int = 0) -> Iterator[Batch]:
        """Texts and chats that the teacher writes, in the student's ids, without end.

        Args:
            seq_len: About how many tokens a batch has.
            seed: Seeds what is written.
        """
        batch = self._teacher.samples(seq_len, seed)
        return (batch([item]) for item in itertools.count())


def teacher_term(teacher: Teacher, weight: float = 1.0) -> LossTerm:
    """The teacher's mean loss.

    Args:
        teacher: It must have been made for the model that trains.
        weight: Its weight in the loss.
    """
    return LossTerm("teacher", lambda run: teacher.loss(run, "sum"), weight)
