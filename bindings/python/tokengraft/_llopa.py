"""The files of an LLoPA folder, saved from and loaded into a live model: transformers', PEFT's or our own.

Those that return a bool give False when there is nothing to act on. Damage or a mismatch raises, and changes nothing.
"""

import os
from typing import Any, TypeAlias

import torch

from . import _core
from ._adapter import Adapter
from ._described import with_shared_arguments
from ._embedder import Embedder
from ._errors import Error
from ._live import LiveModel, main_tables
from ._model import Model
from ._types import StrPath

AnyModel: TypeAlias = torch.nn.Module | Model | Adapter | Embedder
"""A Model or an Embedder counts with the adapter that is attached to it, and an Adapter with its model."""


def own_part(model: AnyModel) -> _core.LoadedModel | _core.BoundAdapter | None:
    """None for another library's model."""
    if isinstance(model, Embedder):
        model = model.model
    return model._bound if isinstance(model, Model | Adapter) else None


@with_shared_arguments
def write_backbone_ref(dir: StrPath, backbone: str | None) -> None:
    """Writes backbone.json, unless the name is empty.

    Args:
        backbone: The name of the model that the folder's files belong to.
    """
    _core.write_backbone(dir, backbone or "")


@with_shared_arguments
def read_backbone_ref(dir: StrPath) -> str | None:
    """The name in backbone.json. None for a missing file or an empty name."""
    return _core.read_backbone(dir)


@with_shared_arguments
def save_embedding_layer(model: AnyModel, dir: StrPath, *, include_lm_head: bool = True) -> bool:
    """Writes embeddings.pt: the input table and, unless it is tied, the head, with any rows that train in them.

    Args:
        model: A transformers or PEFT model, or our own Model, Adapter or Embedder.
        include_lm_head: False leaves the head out.
    """
    if own := own_part(model):
        _core.save_own_embeddings(own, dir, include_lm_head)
        return True
    if tables := main_tables(model, as_used=True):
        _core.save_embeddings(tables, dir, include_lm_head)
    return bool(tables)


@with_shared_arguments
def load_embedding_layer(model: AnyModel, dir: StrPath) -> bool:
    """Loads embeddings.pt, and resizes the model to its rows. Our own is resized only if it has no adapter.

    Args:
        model: A transformers or PEFT model, or our own Model, Adapter or Embedder.
    """
    if own := own_part(model):
        vars(model).pop("tokenizer", None)  # A file of another size brings its own.
        return _core.load_own_embeddings(own, dir)
    if not main_tables(model) or not os.path.lexists(os.path.join(dir, "embeddings.pt")):
        return False
    with LiveModel(model).resizing() as tables:
        return _core.load_embeddings(tables, dir)


def specials_of(model: Any) -> list[torch.Tensor]:
    """From the nearest module that has any: the model, or its base_model, model or transformer, to any depth."""
    if own := own_part(model):
        return _core.own_specials(own)
    holders = [model]
    for holder in holders:
        if specials := list(getattr(holder, "llopa_specials", None) or ()):
            count = getattr(holder, "llopa_num_specials", len(specials[0]))
            if count and count != len(specials[0]):
                raise Error(f"llopa_num_specials is {count}, but llopa_specials has {len(specials[0])}.", "mismatch")
            return specials if count else []
        for name in ("base_model", "model", "transformer"):
            inner = getattr(holder, name, None)
            if inner is not None and all(inner is not seen for seen in holders):
                holders.append(inner)
    return []


@with_shared_arguments
def save_llopa_specials(model: AnyModel, dir: StrPath) -> bool:
    """Writes llopa_specials.pt.

    Args:
        model: A module that has `llopa_specials`, or our own Model or Adapter.
    """
    return _core.save_specials(specials_of(model), dir)


@with_shared_arguments
def load_llopa_specials(model: AnyModel, dir: StrPath) -> bool:
    """Copies llopa_specials.pt into the model's specials.

    Args:
        model: A module that has `llopa_specials`, or our own Model or Adapter.
    """
    specials = specials_of(model)
    return bool(specials) and _core.load_specials(specials, dir)


def init_llopa_specials_with_mean(model: AnyModel, *, chunk_size: int = 8192) -> bool:
    """Draws the specials from the normal distribution fitted to the input table. torch.manual_seed fixes the draw.

    Args:
        model: A module that has `llopa_specials`, or our own Model or Adapter.
        chunk_size: Changes nothing, as the table is always read in blocks of a bounded size.
    """
    if chunk_size < 1:
        raise Error(f"chunk_size must be at least 1, not {chunk_size}.")
    own = own_part(model)
    specials, tables = specials_of(model), _core.own_tables(own) if own else main_tables(model, as_used=True)
    return bool(specials and tables) and _core.init_specials(specials, tables[0].tensor, int(torch.randint(2**62, ())))
