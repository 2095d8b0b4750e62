"""Adds tokens to a live model and its tokenizer."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from . import _core
from ._errors import Error
from ._live import LiveModel, follow_config, main_tables

RUNTIME_SETTINGS = ("name_or_path", "padding_side", "truncation_side", "model_max_length")


def tokenizer_files(tokenizer: Any) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        return {str(file.relative_to(scratch)): file.read_bytes() for file in Path(scratch).rglob("*.*")}


def tokenizer_from(files: dict[str, bytes]) -> Any:
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as scratch:
        for name, content in files.items():
            Path(scratch, name).parent.mkdir(exist_ok=True)
            Path(scratch, name).write_bytes(content)
        return AutoTokenizer.from_pretrained(scratch, trust_remote_code=False)


def add_tokens_in_place(
    model: torch.nn.Module,
    tokenizer: Any,
    tokens: Sequence[str],
    *,
    special: bool = False,
    single_word: bool = False,
    init: str | _core.Init = "auto",
    multiple_of: int = 1,
    roles: Mapping[str, str] | None = None,
    inside_words: bool = False,
    vectors: torch.Tensor | None = None,
) -> _core.VocabEdit:
    """Does to a transformers or PEFT model, its configs and its tokenizer what add-tokens does to their folder.

    Parameters stay the same objects, and ties hold. On an error nothing changes. Make the optimiser afterwards.
    """
    if not main_tables(model):
        raise Error("The model has no get_input_embeddings() that gives its table.", "not_found")
    live = LiveModel(model)
    base = live.checkpoint(tokenizer_files(tokenizer))
    recipe = _core.Init(init) if isinstance(init, str) else init
    edit = _core.add_tokens_live(
        base, *live.hints(), tokens, special, single_word, recipe, multiple_of, roles or {}, inside_words, vectors
    )
    edited = _core.apply(edit, base)
    # The tokenizer becomes the one that the edited folder would load as, whose class may differ.
    grown = tokenizer_from(_core.files_of(edited))
    for name in RUNTIME_SETTINGS:
        setattr(grown, name, getattr(tokenizer, name))

    with live.resizing() as tables:
        _core.apply_live(edit, tables)
    for file, config in live.configs().items():
        follow_config(config, base.config(file), edited.config(file))
    tokenizer.__class__, tokenizer.__dict__ = type(grown), vars(grown)
    return edit
