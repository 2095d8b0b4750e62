"""Carries edits out, on a checkpoint or on a live model and its tokenizer."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, overload

import torch

from . import _core
from ._described import with_shared_arguments
from ._edits import Init, add_tokens
from ._errors import Error
from ._live import LiveModel, follow_config, main_tables
from ._model import Source
from ._types import Array, StrPath

Live = TypeVar("Live", bound=torch.nn.Module)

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


def live_model(model: torch.nn.Module) -> LiveModel:
    if not main_tables(model):
        raise Error("The model has no get_input_embeddings() that gives its table.", "not_found")
    return LiveModel(model)


def checkpoint_of(model: torch.nn.Module, tokenizer: Any) -> _core.Checkpoint:
    """A transformers or PEFT model and its tokenizer, to plan an edit on. It shares the model's tensors.

    Args:
        model: A module with `get_input_embeddings`.
        tokenizer: Its transformers tokenizer.
    """
    return live_model(model).checkpoint(tokenizer_files(tokenizer))


def apply_in_place(edit: _core.VocabEdit, live: LiveModel, base: _core.Checkpoint, tokenizer: Any) -> None:
    edited = _core.apply({"edit": edit, "base": base})
    if tokenizer is not None:  # It becomes the one that the edited folder would load as, whose class may differ.
        changed = tokenizer_from(_core.files_of(edited))
        for name in RUNTIME_SETTINGS:
            setattr(changed, name, getattr(tokenizer, name))

    with live.resizing(edit.old_to_new) as tables:
        _core.apply_live(edit, tables)
    for file, config in live.configs().items():
        follow_config(config, base.config(file), edited.config(file))
    if tokenizer is not None:
        tokenizer.__class__, tokenizer.__dict__ = type(changed), vars(changed)


@overload
def apply(edit: _core.VocabEdit, base: Source) -> _core.Checkpoint: ...
@overload
def apply(edit: _core.VocabEdit, base: Live, tokenizer: Any = None) -> Live: ...
@with_shared_arguments
def apply(edit: _core.VocabEdit, base: Any, tokenizer: Any = None) -> Any:
    """Carries an edit out. For a stored model it gives a lazy Checkpoint, to `save`.

    A transformers or PEFT model is changed in place, with its configs and `tokenizer`, and returned. Parameters stay
    the same objects, and ties hold. On an error nothing changes. Make the optimiser afterwards.

    Args:
        base: The model that the edit was planned for. Our own Model is left as it is, like a stored one.
        tokenizer: For a transformers or PEFT model: its tokenizer.
    """
    if not isinstance(base, torch.nn.Module):
        if tokenizer is not None:
            raise TypeError("A stored model has its own tokenizer. Give one only with a live model.")
        return _core.apply(locals())
    live = live_model(base)
    files = _core.planned_files_of(edit) if tokenizer is None else tokenizer_files(tokenizer)
    apply_in_place(edit, live, live.checkpoint(files), tokenizer)
    return base


@with_shared_arguments
def add_tokens_in_place(
    model: torch.nn.Module,
    tokenizer: Any,
    tokens: Sequence[str] = (),
    *,
    special: bool = False,
    single_word: bool = False,
    init: str | Init = "auto",
    multiple_of: int = 1,
    roles: Mapping[str, str] | None = None,
    inside_words: bool = False,
    vectors: Array | None = None,
    codes: _core.Codes | StrPath | None = None,
) -> _core.VocabEdit:
    """`add_tokens` and `apply` on a live model, whose table may have any name.

    Args:
        model: A transformers or PEFT model.
        tokenizer: Its tokenizer, which changes too.
    """
    options = {name: value for name, value in locals().items() if name not in ("model", "tokenizer")}
    live = live_model(model)
    base = live.checkpoint(tokenizer_files(tokenizer))
    table, axes = live.hints()
    edit = add_tokens(base, **options, table=table, vocab_axis=axes)
    apply_in_place(edit, live, base, tokenizer)
    return edit
