"""Vectors for texts."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from . import _core
from ._adapter import Adapter
from ._described import repr_of, with_shared_arguments
from ._errors import warn
from ._model import Model, Source
from ._types import Array, Data, StrPath

_VECTOR_SETTINGS = ("prompt", "prompt_name", "pooling", "normalize", "dims", "max_len", "precision")


def listed(texts: str | Iterable[str]) -> tuple[str, ...]:
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise TypeError(f"Give one column of the {type(texts).__name__}, not the whole of it.")
    return (texts,) if isinstance(texts, str) else tuple(texts)


class Embedder:
    """A model with its pooling and later stages. See load_embedder."""

    def __init__(self, _loaded: _core.LoadedEmbedder, _settings: dict[str, Any]) -> None:
        self._loaded = _loaded
        self._settings = _settings

    def __repr__(self) -> str:
        return repr_of("Embedder", {"name": self._loaded.name, "dims": self.dims})

    @property
    def dims(self) -> int:
        """The numbers in a vector."""
        return self._loaded.dims

    @cached_property
    def model(self) -> Model:
        """Its layers, to attach an adapter to."""
        return Model(self._loaded.model)

    @property
    def ranges(self) -> torch.Tensor | None:
        """In int8, [2, dims]: each number's least and greatest value. As `calibration` it gives the same codes."""
        return self._loaded.ranges

    def _as_arguments(self) -> dict[str, Any]:
        """Those of a command that makes the same vectors. A static model has nothing loaded, and is read again."""
        model = self._settings["base"] if self._loaded.is_static else self.model
        calibration = None if self._settings["calibration"] is None else self.ranges
        return {name: self._settings[name] for name in _VECTOR_SETTINGS} | {"model": model, "calibration": calibration}

    def embed(self, texts: str | Iterable[str]) -> torch.Tensor:
        """[texts, dims] on the CPU, or [dims] for one text. It warns of cut texts and unknown tokens.

        They are f32 or int8, by the embedder's `precision`. In binary they are uint8, with 8 numbers in each.

        Args:
            texts: One text, or many.
        """
        vectors, truncated, unknown, clipping = self._loaded.embed(listed(texts))
        if truncated:
            warn(f"{truncated} of {len(vectors)} texts were cut to the length limit.")
        if unknown:
            warn(f"The tokenizer cannot spell some of the text, and gave the unknown token {unknown} times.")
        if clipping:
            warn(clipping)
        return vectors[0] if isinstance(texts, str) else vectors

    def forward(self, texts: str | Iterable[str], *, chunk_tokens: int = 2048) -> torch.Tensor:
        """[texts, dims], with gradients to the attached adapter, and never rounded to `precision`.

        Args:
            texts: One text, or many.
            chunk_tokens: Tokens beyond this many run again in `backward`, a chunk at a time, to bound the memory.
        """
        return self._loaded.forward(listed(texts), chunk_tokens)


@with_shared_arguments
def load_embedder(
    base: Source,
    *,
    adapter: Adapter | StrPath | None = None,
    prompt: str | None = None,
    prompt_name: str | None = None,
    pooling: str | None = None,
    normalize: bool | None = None,
    dims: int | None = None,
    max_len: int | None = None,
    precision: str | None = None,
    calibration: Data | Array | None = None,
    dtype: str | None = None,
    device: str = "cpu",
    ops: str = "tuned",
    weights: str | None = None,
) -> Embedder:
    """Loads a model to embed with. What is None is as its folder says.

    Args:
        normalize: Whether vectors get length 1.
        max_len: Cuts a text to this many tokens.
    """
    given = dict(locals())
    return Embedder(_core.LoadedEmbedder(given), given)


def contrastive_loss(anchors: Array, candidates: Array, *, scale: float = 20.0) -> torch.Tensor:
    """The mean cross-entropy of choosing candidate i for anchor i, by their cosines.

    Args:
        anchors: [n, dims]
        candidates: [n or more, dims]. Those after the first n are negatives for every anchor.
        scale: Multiplies the cosines.
    """
    return _core.contrastive_loss(locals())


def cosent_loss(first: Array, second: Array, scores: Array | Sequence[float], *, scale: float = 20.0) -> torch.Tensor:
    """CoSENT, which is low where a pair with a higher score than another also has a higher cosine.

    Args:
        first: [n, dims]: the vector of each pair's first text.
        second: [n, dims]: that of its second.
        scores: One for each pair. Only their order matters.
        scale: Multiplies the cosines.
    """
    return _core.cosent_loss(locals())
