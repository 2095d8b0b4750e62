"""Finds the tensors of a live transformers or PEFT model that have a slice for each token."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from . import _core
from ._core import LiveTable, Role
from ._errors import Error

PEFT_WRAPPERS = re.compile(r"\.(base_layer|original_module|token_adapter|modules_to_save\.[^.]+)(?=\.)")
PEFT_PARTS = re.compile(r"(.*)\.((?:lora|trainable_tokens)_\w+)\..*")
LORA_AXES = {"lora_embedding_A": 1, "lora_B": 0}


def innermost(layer: Any) -> Any:
    """The plain Embedding or Linear that is in use under PEFT's wrappers."""
    children = dict(layer.named_children())
    active = [copy for name, copy in children.get("modules_to_save", {}).items() if name in layer.active_adapters]
    inner = active + [children[name] for name in ("token_adapter", "base_layer", "original_module") if name in children]
    return innermost(inner[0]) if inner else layer


def layer_of(model: Any, getter: str) -> Any:
    """None if the model has no such layer."""
    try:
        return getattr(model, getter, lambda: None)()
    except NotImplementedError:
        return None


def main_tables(model: Any, *, as_used: bool = False) -> list[LiveTable]:
    """The input table, then any head and its bias. With `as_used`, rows that PEFT trains stand in for the stored."""
    table, head = layer_of(model, "get_input_embeddings"), layer_of(model, "get_output_embeddings")
    if table is None:
        return []
    wanted = [(table, "weight", Role.input), (head, "weight", Role.head), (head, "bias", Role.bias)]
    tables = []
    seen: dict[int, torch.Tensor] = {}  # A tied head gives the table's tensor.
    for layer, name, role in wanted:
        stored = None if layer is None else getattr(innermost(layer), name, None)
        if stored is not None:
            used = layer.weight if as_used and name == "weight" else stored
            tables.append(LiveTable(seen.setdefault(id(stored), used), role, 0))
    return tables


class LiveModel:
    """A model's tensors under the names that it would save them by."""

    def __init__(self, model: Any) -> None:
        self.model = model.get_base_model() if hasattr(model, "get_base_model") else model
        self.copies: dict[str, list[torch.Tensor]] = {}
        self.lora: list[tuple[str, str, torch.Tensor]] = []
        for name, tensor in self.model.state_dict(keep_vars=True).items():
            name = PEFT_WRAPPERS.sub("", name)
            if part := PEFT_PARTS.fullmatch(name):
                self.lora.append((part[1], part[2], tensor))
            elif isinstance(tensor, torch.Tensor):
                self.copies.setdefault(name, []).append(tensor)

    def configs(self) -> dict[str, Any]:
        found = {f"{name}.json": getattr(self.model, name, None) for name in ("config", "generation_config")}
        return {file: config for file, config in found.items() if hasattr(config, "to_json_string")}

    def checkpoint(self, files: dict[str, bytes]) -> _core.Checkpoint:
        """Shares the tensors."""
        configs = {file: config.to_json_string(use_diff=False).encode() for file, config in self.configs().items()}
        return _core.checkpoint_of({name: copies[0] for name, copies in self.copies.items()}, files | configs)

    def tables(self) -> tuple[list[LiveTable], list[LiveTable]]:
        """The model's own, with the main ones first, and those of LoRA."""
        tables = main_tables(self.model)
        found = _core.find_tables(self.checkpoint({}), *self.hints())
        for name, role, axis in found:
            unseen = (t for t in self.copies[name] if all(t is not table.tensor for table in tables))
            tables += [LiveTable(t, Role.other if role == Role.bias and axis else role, axis) for t in unseen]
        owners = {name.rpartition(".")[0] for name, _, _ in found}
        parts = [(kind, tensor) for owner, kind, tensor in self.lora if owner in owners]
        if any(kind == "lora_magnitude_vector" for kind, _ in parts):
            raise Error("DoRA on the table or head cannot be resized. Merge the adapter first.", "unsupported")
        return tables, [LiveTable(tensor, Role.other, LORA_AXES[kind]) for kind, tensor in parts if kind in LORA_AXES]

    def hints(self) -> tuple[str, dict[str, int]]:
        """The input table's name, and the axes of the head and its bias, in case the library knows none of them."""
        names = {id(copy): name for name, copies in reversed(self.copies.items()) for copy in copies}
        table, *others = (names[id(table.tensor)] for table in main_tables(self.model))
        return table, dict.fromkeys(others, 0)

    @contextmanager
    def resizing(self, old_to_new: Sequence[int] | None = None) -> Iterator[list[LiveTable]]:
        """Gives the tables to change. Afterwards the modules and the config agree with their size.

        `old_to_new` is an edit's. Without it, rows keep their ids.
        """
        own, lora = self.tables()
        before = len(own[0].tensor)
        moves = list(range(before) if old_to_new is None else old_to_new)
        trained = [ids for module in self.model.modules() for ids in vars(module).get("token_indices", {}).values()]
        if any(moves[row] != row for ids in trained for row in ids):
            raise Error("The edit moves or drops rows that PEFT trains. Merge the adapter first.", "unsupported")
        yield own + lora
        rows = len(own[0].tensor)
        fresh = sorted(set(range(rows)) - set(moves))
        for table in lora:  # An adapter leaves new rows as they are.
            table.tensor.detach().movedim(table.axis, 0)[fresh] = 0
        resized = {id(table.tensor) for table in own + lora}
        for module in self.model.modules():
            inner = innermost(module)
            padding = vars(module).get("padding_idx")
            if id(module._parameters.get("weight")) in resized and padding is not None:
                module.padding_idx = moves[padding] if 0 <= moves[padding] < rows else None
            if id(inner._parameters.get("weight")) in resized:
                is_table = isinstance(inner, torch.nn.Embedding)
                set_sizes(module, ("num_embeddings", "in_features") if is_table else ("out_features",), before, rows)
            set_sizes(module, ("vocab_size",), before, rows)
        if config := getattr(self.model, "config", None):
            for part in (config, getattr(config, "get_text_config", lambda: config)()):
                set_sizes(part, ("vocab_size",), before, rows)


def set_sizes(holder: Any, names: tuple[str, ...], before: int, now: int) -> None:
    for name in names:
        if vars(holder).get(name) == before:
            setattr(holder, name, now)


def follow_config(config: Any, before: dict[str, Any], after: dict[str, Any]) -> None:
    """Makes the changes between two JSON forms of a config to the object itself."""
    for key in before | after:
        if (value := after.get(key)) == before.get(key):
            continue
        if hasattr(inner := getattr(config, key, None), "to_json_string"):
            follow_config(inner, before[key], after[key])
        else:
            setattr(config, key, value)
