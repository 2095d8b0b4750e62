"""The commands as functions. A keyword is a flag with underscores, and the result is what --json prints.

A keyword that is None has its flag's default: see `tokengraft COMMAND --help`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _core
from ._training import LossTerm
from ._types import Data, Files, StepReport, StrPath, files_and_examples

Flag = bool | int | float | StrPath | Sequence[float | StrPath] | None
Callback = Callable[[StepReport], bool | None]
Numbers = int | str | Sequence[int]
"""A list, or one as a flag spells it: "2,15"."""


def run(command: str, /, *arguments: StrPath, **flags: Flag) -> dict[str, Any]:
    """Runs any command in this process: run("embeddings neighbors", model, token=" cat", k=5)."""
    return _core.run_command(command, arguments, flags, {})


def run_with(command: str, given: dict[str, Any]) -> dict[str, Any]:
    """`given` has a function's arguments by name: the model, the flags, and what no flag can give."""
    flags = dict(given)
    extras = {name: flags.pop(name, None) for name in ("callback", "terms", "group")}
    if (group := extras["group"]) is not None:
        extras["group"] = lambda _device: str(group.group_name)
    if flags.get("data") is not None:
        flags["data"], extras["examples"] = files_and_examples(flags["data"])
    return _core.run_command(command, (flags.pop("model"),), flags, extras)


def convert(
    model: StrPath,
    output: StrPath,
    *,
    dtype: str | None = None,
    format: str | None = None,
    force: bool = False,
    no_sync: bool = False,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
) -> dict[str, Any]:
    """Writes a checkpoint in another format or dtype."""
    return run_with("convert", locals())


def train(
    model: StrPath,
    data: Data,
    output: StrPath | None = None,
    *,
    rows: Numbers | Sequence[int | str] | None = None,
    lora_rank: int | None = None,
    lora_alpha: float | None = None,
    lora_dropout: float | None = None,
    lora_targets: str | Sequence[str] | None = None,
    rslora: bool = False,
    engram_layers: Numbers | None = None,
    engram_orders: Numbers | None = None,
    engram_heads: int | None = None,
    engram_rows: int | None = None,
    engram_width: int | None = None,
    specials: int | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    seq_len: int | None = None,
    max_len: int | None = None,
    grad_accum: int | None = None,
    chunk_tokens: int | None = None,
    lr: float | None = None,
    rows_lr: float | None = None,
    engram_lr: float | None = None,
    warmup: float | None = None,
    decay: str | None = None,
    weight_decay: float | None = None,
    clip: float | None = None,
    retain: float | None = None,
    keep: Files | None = None,
    ngram_guide: bool = False,
    checkpoint_activations: bool = False,
    columns: str | Sequence[str] | None = None,
    mix: str | Sequence[float] | None = None,
    eval_data: StrPath | None = None,
    eval_every: int | None = None,
    save_every: int | None = None,
    save_minutes: float | None = None,
    resume: bool = False,
    dry_run: bool = False,
    allow_untrained_tokens: bool = False,
    seed: int | None = None,
    adapter: StrPath | None = None,
    dtype: str | None = None,
    device: str | None = None,
    ops: str | None = None,
    weights: str | None = None,
    low_mem: bool = False,
    engram_on_host: bool = False,
    foreign_specials: str | None = None,
    lower_k: int | None = None,
    system_prefill: str | None = None,
    force: bool = False,
    no_sync: bool = False,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
    terms: Sequence[LossTerm] | None = None,
    callback: Callback | None = None,
    group: "torch.distributed.ProcessGroup | None" = None,
) -> dict[str, Any]:
    """Trains an adapter on files, or on examples in memory. Ctrl-C saves before it raises.

    `terms` stand in for cross-entropy. `callback` is told of each step, and if it returns True the run saves and stops.
    The run is data-parallel if every member of `group` makes this call.
    """
    return run_with("train", locals())


def merge(
    model: StrPath,
    adapter: StrPath,
    output: StrPath,
    *,
    dtype: str | None = None,
    weights: str | None = None,
    foreign_specials: str | None = None,
    rows_only: bool = False,
    force: bool = False,
    no_sync: bool = False,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
) -> dict[str, Any]:
    """Folds an adapter into a plain model folder."""
    return run_with("merge", locals())


def evaluate(
    model: StrPath,
    data: Data,
    *,
    seq_len: int | None = None,
    columns: str | Sequence[str] | None = None,
    adapter: StrPath | None = None,
    dtype: str | None = None,
    device: str | None = None,
    ops: str | None = None,
    weights: str | None = None,
    low_mem: bool = False,
    engram_on_host: bool = False,
    foreign_specials: str | None = None,
    lower_k: int | None = None,
    system_prefill: str | None = None,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
) -> dict[str, Any]:
    """Scores a model on files, or on examples in memory, in bits per byte."""
    return run_with("eval", locals())


def embed(
    model: StrPath,
    data: Data | None = None,
    output: StrPath | None = None,
    *,
    text: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    prompt: str | None = None,
    prompt_name: str | None = None,
    pooling: str | None = None,
    normalize: bool = False,
    no_normalize: bool = False,
    dims: int | None = None,
    max_len: int | None = None,
    adapter: StrPath | None = None,
    dtype: str | None = None,
    device: str | None = None,
    ops: str | None = None,
    weights: str | None = None,
    force: bool = False,
    no_sync: bool = False,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
) -> dict[str, Any]:
    """Writes a vector for each line or record of `data` to a file. For tensors in memory, see load_embedder."""
    return run_with("embed", locals())


def adapt(
    model: StrPath,
    corpus: Files,
    output: StrPath,
    *,
    count: int | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    resume: bool = False,
    eval_data: StrPath | None = None,
    columns: str | Sequence[str] | None = None,
    script: str | Sequence[str] | None = None,
    multiple_of: int | None = None,
    init: str | None = None,
    donor: StrPath | None = None,
    lora_rank: int | None = None,
    lr: float | None = None,
    rows_lr: float | None = None,
    batch_size: int | None = None,
    seq_len: int | None = None,
    grad_accum: int | None = None,
    retain: float | None = None,
    keep: Files | None = None,
    no_ngram_guide: bool = False,
    prune: bool = False,
    checkpoint_activations: bool = False,
    allow_untrained_tokens: bool = False,
    save_every: int | None = None,
    save_minutes: float | None = None,
    text: str | None = None,
    dtype: str | None = None,
    stored_dtype: str | None = None,
    device: str | None = None,
    ops: str | None = None,
    weights: str | None = None,
    seed: int | None = None,
    force: bool = False,
    no_sync: bool = False,
    stock_architecture: bool = False,
    vocab: StrPath | None = None,
    blzt_variant: str | None = None,
    blzt_grouping: str | None = None,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Teaches a model a language: extends, trains, merges and checks it. Give `minutes` or `steps`.

    `callback` is as in `train`.
    """
    return run_with("adapt", locals())
