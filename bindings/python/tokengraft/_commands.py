"""The commands as functions. A keyword is a flag with underscores, and the result is what --json prints."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from . import _core

StrPath = str | os.PathLike[str]
Flag = bool | int | float | StrPath | Sequence[float | StrPath] | None


def run(command: str, /, *arguments: StrPath, **flags: Flag) -> dict[str, Any]:
    """Runs any command in this process: run("embeddings neighbors", model, token=" cat", k=5)."""
    return _core.run_command(command, arguments, flags, None)


def convert(model: StrPath, output: StrPath, **flags: Flag) -> dict[str, Any]:
    """Writes a checkpoint in another format or dtype."""
    return run("convert", model, output=output, **flags)


def train(
    model: StrPath,
    data: StrPath | Sequence[StrPath],
    output: StrPath | None = None,
    *,
    group: "torch.distributed.ProcessGroup | None" = None,
    **flags: Flag,
) -> dict[str, Any]:
    """Trains an adapter, data-parallel if every member of `group` makes this call. Ctrl-C saves before it raises."""
    join = None if group is None else lambda _device: str(group.group_name)
    return _core.run_command("train", (model,), {"data": data, "output": output, **flags}, join)


def merge(model: StrPath, adapter: StrPath, output: StrPath, **flags: Flag) -> dict[str, Any]:
    """Folds an adapter into a plain model folder."""
    return run("merge", model, adapter=adapter, output=output, **flags)


def evaluate(model: StrPath, data: StrPath | Sequence[StrPath], **flags: Flag) -> dict[str, Any]:
    """Scores a model on a data file, in bits per byte."""
    return run("eval", model, data=data, **flags)


def adapt(model: StrPath, corpus: StrPath | Sequence[StrPath], output: StrPath, **flags: Flag) -> dict[str, Any]:
    """Teaches a model a language: extends, trains, merges and checks it. Give `minutes` or `steps`."""
    return run("adapt", model, corpus=corpus, output=output, **flags)
