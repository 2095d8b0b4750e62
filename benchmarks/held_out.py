"""The one held-out text of each language, and models' scores on it."""

import json
from pathlib import Path

from corpora import english_kinds, europarl, ukrainian
from measure import TOKENGRAFT, Command, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def lines_from(text: bytes, start: int, size: int) -> bytes:
    start = text.index(b"\n", start) + 1
    return text[start : text.index(b"\n", start + size) + 1]


def split(language: str, folder: Path) -> tuple[Path, Path]:
    """The text to learn from, and 10 kB of running text from the last 5%, which it lacks."""
    text = (ukrainian() if language == "ukrainian" else europarl(language)).encode()
    cut = text.index(b"\n", len(text) * 95 // 100)
    files = folder / f"{language}.txt", folder / f"{language}-held-out.txt"
    files[0].write_bytes(text[: cut + 1])
    files[1].write_bytes(lines_from(text, cut, 10_000))
    return files


def english(folder: Path) -> Path:
    """3 kB from the middle of each of five kinds, as one running text."""
    file = folder / "english-held-out.txt"
    file.write_bytes(b"\n".join(lines_from(kind.encode(), len(kind) // 2, 3000) for kind in english_kinds()))
    return file


def bits_per_byte(model: str | Path, text: Path) -> float:
    command: Command = [TOKENGRAFT, "eval", model, "--data", text, "--seq-len", 512, "--json"]
    return float(json.loads(run(command).stdout)["bits_per_byte"])


def token_count(model: str | Path, text: Path) -> int:
    return len(json.loads(run([TOKENGRAFT, "tokenize", model, "--file", text, "--json"]).stdout)["ids"])
