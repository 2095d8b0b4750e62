"""Splits Europarl into text to learn from and text to judge by, and scores models on the latter."""

import json
from pathlib import Path

from corpora import europarl
from measure import TOKENGRAFT, Command, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def split(language: str, folder: Path, held_out_bytes: int) -> tuple[Path, Path]:
    """The text to learn from, and the first lines of the last 5%, which it lacks."""
    lines = europarl(language).encode().splitlines(keepends=True)
    cut = len(lines) * 95 // 100
    held_out = b"".join(lines[cut:])
    files = folder / f"{language}.txt", folder / f"{language}-held-out.txt"
    files[0].write_bytes(b"".join(lines[:cut]))
    files[1].write_bytes(held_out[: held_out.rindex(b"\n", 0, held_out_bytes) + 1])
    return files


def bits_per_byte(model: str | Path, text: Path) -> float:
    command: Command = [TOKENGRAFT, "eval", model, "--data", text, "--seq-len", 512, "--json"]
    return float(json.loads(run(command).stdout)["bits_per_byte"])


def token_count(model: str | Path, text: Path) -> int:
    return len(json.loads(run([TOKENGRAFT, "tokenize", model, "--file", text, "--json"]).stdout)["ids"])
