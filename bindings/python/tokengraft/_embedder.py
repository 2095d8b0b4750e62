"""Vectors for texts."""

from collections.abc import Iterable

import torch

from . import _core
from ._core import Checkpoint
from ._errors import warn
from ._model import Model
from ._types import StrPath


def listed(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


class Embedder:
    """A model with its pooling and later stages. See load_embedder."""

    def __init__(self, loaded: _core.LoadedEmbedder) -> None:
        self._loaded = loaded

    @property
    def dims(self) -> int:
        return self._loaded.dims

    @property
    def model(self) -> Model:
        """Its layers, to attach an adapter to."""
        return Model(self._loaded.model)

    def embed(self, texts: str | Iterable[str]) -> torch.Tensor:
        """F32 on the CPU: [texts, dims], or [dims] for one text. It warns of cut texts and unknown tokens."""
        vectors, truncated, unknown = self._loaded.embed(listed(texts))
        if truncated:
            warn(f"{truncated} of {len(vectors)} texts were cut to the length limit.")
        if unknown:
            warn(f"The tokenizer cannot spell some of the text, and gave the unknown token {unknown} times.")
        return vectors[0] if isinstance(texts, str) else vectors

    def forward(self, texts: str | Iterable[str], *, chunk_tokens: int = 2048) -> torch.Tensor:
        """[texts, dims], with gradients to the attached adapter.

        More than `chunk_tokens` tokens run a chunk at a time, and again in `backward`, so memory stays that of a chunk.
        """
        return self._loaded.forward(listed(texts), chunk_tokens)


def load_embedder(
    base: Checkpoint | StrPath,
    *,
    adapter: StrPath | None = None,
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
    """Loads a model to embed with. The options are those of `embed`'s flags, and None is what its folder says."""
    return Embedder(_core.LoadedEmbedder(base, locals()))
