"""Converts moth snapshots, beside the same job in PyTorch. Needs 9 GB of disk and 8 GB of memory."""

import shutil
import sys
from pathlib import Path

from measure import DATA, TOKENGRAFT, Command, print_table, run, side_by_side
from moth_shapes import VOCABULARY, weight_shapes


def make_snapshot(path: str, engram_layers: str) -> None:
    """A moth of default size, with random weights."""
    import torch

    layers = list(range(1, int(engram_layers) + 1))
    model = {name: torch.rand(shape) for name, shape in weight_shapes(layers).items()}
    torch.save({"model": model | {"cid_map": torch.arange(VOCABULARY)}, "config": {"engram_layers": layers}}, path)


def export_with_torch(source: str, folder: str) -> None:
    import torch
    from safetensors.torch import save_file

    model = torch.load(source, weights_only=True, mmap=True)["model"]
    cast = {name: tensor.bfloat16() if tensor.is_floating_point() else tensor for name, tensor in model.items()}
    Path(folder).mkdir()
    save_file(cast, f"{folder}/model.safetensors")


def rewrite_with_torch(source: str, folder: str) -> None:
    import torch

    Path(folder).mkdir()
    torch.save(torch.load(source, weights_only=True, mmap=True)["model"], f"{folder}/pytorch_model.bin")


def main() -> None:
    DATA.mkdir(parents=True, exist_ok=True)
    out = DATA / "convert-output"
    rows = []
    for engram_layers in (1, 3):
        snapshot = DATA / f"moth-snapshot-{engram_layers}.pt"
        if not snapshot.exists():
            run([sys.executable, __file__, "make_snapshot", snapshot.with_suffix(".part"), engram_layers])
            snapshot.with_suffix(".part").rename(snapshot)
        ours: Command = [TOKENGRAFT, "convert", snapshot, "-o", out, "--no-sync"]
        commands: dict[str, Command] = {
            "convert --dtype bf16": [*ours, "--dtype", "bf16"],
            "PyTorch: load, cast, save_file": [sys.executable, __file__, "export_with_torch", snapshot, out],
        }
        if engram_layers == 1:
            commands["convert --format pt"] = [*ours, "--format", "pt"]
            commands["PyTorch: load, save"] = [sys.executable, __file__, "rewrite_with_torch", snapshot, out]
        runs = side_by_side(commands, before=lambda: shutil.rmtree(out, ignore_errors=True))
        size = f"{snapshot.stat().st_size / 1e9:.1f} GB"
        rows += [[size, name, f"{done.seconds:.2f}", f"{done.peak_mib:.0f}"] for name, done in runs.items()]
    shutil.rmtree(out)
    print_table("Converting a moth snapshot", ["Snapshot", "Job", "Seconds", "Peak MiB"], rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        main()
