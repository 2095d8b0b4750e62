"""Adds 16 tokens to a model of Llama 3.2 1B's shape, beside transformers and cp. Needs 25 GB of free disk."""

import json
import os
import shutil
import struct
import sys
from pathlib import Path

from measure import DATA, TOKENGRAFT, Command, print_table, random_model, run, side_by_side

TOKENS = [f"<new_{i}>" for i in range(16)]
TRANSFORMERS = """
import sys, transformers
source, out, *tokens = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(source)
model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype="auto")
tokenizer.add_tokens(tokens)
model.resize_token_embeddings(len(tokenizer))
model.save_pretrained(out)
tokenizer.save_pretrained(out)
"""


def with_more_layers(source: Path, out: Path, factor: int) -> None:
    """Repeats the layers in the header. Their data is a hole in the file, which reads as zeros."""
    shutil.copytree(source, out, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    with open(source / "model.safetensors", "rb") as file:
        header = json.loads(file.read(struct.unpack("<Q", file.read(8))[0]))
        data = file.tell()
        end = (source / "model.safetensors").stat().st_size - data
        for name, entry in list(header.items()):
            for copy in range(1, factor if ".layers." in name else 0):
                size = entry["data_offsets"][1] - entry["data_offsets"][0]
                header[name.replace(".layers.", f".layers.{copy}0")] = entry | {"data_offsets": [end, end + size]}
                end += size
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with open(out / "model.safetensors", "wb") as copy_file:
            copy_file.write(struct.pack("<Q", len(text)) + text)
            shutil.copyfileobj(file, copy_file)
            copy_file.truncate(8 + len(text) + end)


def main() -> None:
    source, out = random_model("llama-1b"), DATA / "surgery-out"

    def add_tokens(model: Path, *flags: str) -> Command:
        return [TOKENGRAFT, "add-tokens", model, "-o", out, *flags, *(f"--token={token}" for token in TOKENS)]

    def clear() -> None:
        shutil.rmtree(out, ignore_errors=True)
        os.sync()

    parts = sys.argv[1:] or ["peers", "layers"]
    if "peers" in parts:
        copies: dict[str, Command] = {
            "cp -r": ["cp", "-r", source, out],
            "mvn, --no-sync": add_tokens(source, "--init=mvn", "--no-sync"),
        }
        flushed: dict[str, Command] = {
            "cp -r && sync": ["sh", "-c", 'cp -r "$0" "$1" && sync', source, out],
            "mvn": add_tokens(source, "--init=mvn"),
            "auto": add_tokens(source),
        }
        clear()
        run(copies["cp -r"])  # Warms the page cache.
        runs = side_by_side(copies, 15, clear) | side_by_side(flushed, 5, clear)
        runs |= side_by_side({"transformers": [sys.executable, "-c", TRANSFORMERS, source, out, *TOKENS]}, 3, clear)
        rows = [(name, f"{r.seconds:.2f}", f"{r.peak_mib:.0f}") for name, r in runs.items()]
        print_table("Add 16 tokens to llama-1b (2.4 GB)", ["Program", "Seconds", "Peak MiB"], rows)
        speedup = runs["transformers"].seconds / runs["mvn, --no-sync"].seconds
        slowdown = runs["mvn"].seconds / runs["cp -r && sync"].seconds
        unsynced = runs["mvn, --no-sync"].seconds / runs["cp -r"].seconds
        print(f"\nmvn with --no-sync: {speedup:.1f} times transformers' speed, and {unsynced:.2f} times cp's time.")
        print(f"mvn with sync: {slowdown:.2f} times cp's time.")
    if "layers" in parts:
        deep = DATA / "llama-1b-deep"
        with_more_layers(source, deep, 10)
        flags = "--init=mvn", "--no-sync"
        runs = side_by_side({"16": add_tokens(source, *flags), "160": add_tokens(deep, *flags)}, 1, clear)
        print_table("Peak memory by depth", ["Layers", "Peak MiB"], [(n, f"{r.peak_mib:.0f}") for n, r in runs.items()])
        shutil.rmtree(deep)
    clear()


if __name__ == "__main__":
    main()
