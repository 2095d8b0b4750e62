"""Vectors for texts."""

from collections.abc import Iterable
from functools import cached_property

import torch

from . import _core
from ._adapter import Adapter
from ._described import repr_of, with_shared_arguments
from ._errors import warn
from ._model import Model, Source
from ._types import Array, StrPath


def listed(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


class Embedder:
    """A model with its pooling and later stages. See load_embedder."""

    def __init__(self, _loaded: _core.LoadedEmbedder) -> None:
        self._loaded = _loaded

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

    def embed(self, texts: str | Iterable[str]) -> torch.Tensor:
        """F32 on the CPU: [texts, dims], or [dims] for one text. It warns of cut texts and unknown tokens.

        Args:
            texts: One text, or many.
        """
        vectors, truncated, unknown = self._loaded.embed(listed(texts))
        if truncated:
            warn(f"{truncated} of {len(vectors)} texts were cut to the length limit.")
        if unknown:
            warn(f"The tokenizer cannot spell some of the text, and gave the unknown token {unknown} times.")
        return vectors[0] if isinstance(texts, str) else vectors

    def forward(self, texts: str | Iterable[str], *, chunk_tokens: int = 2048) -> torch.Tensor:
        """[texts, dims], with gradients to the attached adapter.

        Args:
            texts: One text, or many.
            chunk_tokens: More tokens than this run a chunk at a time, and again in `backward`, to bound the memory.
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
    return Embedder(_core.LoadedEmbedder(locals()))


def contrastive_loss(anchors: Array, candidates: Array, *, scale: float = 20.0) -> torch.Tensor:
    """The mean cross-entropy of choosing candidate i for anchor i, by their cosines.

    Args:
        anchors: [n, dims]
        candidates: [n or more, dims]. Those after the first n are negatives for every anchor.
        scale: Multiplies the cosines.
    """
    return _core.contrastive_loss(locals())
