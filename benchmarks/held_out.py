"""Splits a corpus into text to learn from and text to judge by, and scores models on the latter."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from corpora import declaration, english_kinds, europarl, manual_pages, sayings
from measure import TOKENGRAFT, Command, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORPORA: dict[str, Callable[[], str]] = {
    "polish": partial(sayings, "pl"),
    "russian": partial(sayings, "ru"),
    "ukrainian": partial(manual_pages, "uk"),
}
"""For the languages that Europarl's sample lacks."""
OTHER_KINDS = {
    "polish": partial(manual_pages, "pl"),
    "greek": partial(declaration, "ell_monotonic"),
    "finnish": partial(manual_pages, "fi"),
    "ukrainian": partial(declaration, "ukr"),
    "russian": partial(manual_pages, "ru"),
}


def lines_from(text: bytes, start: int, size: int) -> bytes:
    start = text.index(b"\n", start) + 1
    return text[start : text.index(b"\n", start + size) + 1]


def split(language: str, folder: Path, held_out_bytes: int = 10_000) -> tuple[Path, Path]:
    """The text to learn from, and the first lines of the last 5%, which it lacks."""
    lines = CORPORA.get(language, partial(europarl, language))().encode().splitlines(keepends=True)
    cut = len(lines) * 95 // 100
    held_out = b"".join(lines[cut:])
    files = folder / f"{language}.txt", folder / f"{language}-held-out.txt"
    files[0].write_bytes(b"".join(lines[:cut]))
    files[1].write_bytes(held_out[: held_out.rindex(b"\n", 0, held_out_bytes) + 1])
    return files


def other_kind(language: str, folder: Path) -> Path:
    """Text in that language that is unlike its corpus: 1.5 kB from each of five places."""
    text, file = OTHER_KINDS[language]().encode(), folder / f"{language}-other.txt"
    file.write_bytes(b"".join(lines_from(text, len(text) * fifth // 5, 1500) for fifth in range(5)))
    return file


def with_other_kind(language: str, corpus: Path, scored: Path) -> Path:
    """The corpus, after all of the other kind but the 20 kB around each place that is scored."""
    text, file = OTHER_KINDS[language]().encode(), corpus.with_name(f"{language}-mixed.txt")
    near = b"".join(
        text[max(0, len(text) * fifth // 5 - 10_000) : len(text) * fifth // 5 + 10_000] for fifth in range(5)
    )
    unseen = set((near + b"\n" + scored.read_bytes()).splitlines(keepends=True))
    file.write_bytes(
        b"".join(line for line in text.splitlines(keepends=True) if line not in unseen) + corpus.read_bytes()
    )
    return file


def repeats(text: Path) -> Path:
    """The first 120 bytes of eight lines, each as the completion of itself."""
    lines = [line[:120].decode(errors="ignore").strip() for line in text.read_bytes().splitlines() if len(line) > 60]
    file = text.with_suffix(".repeats.jsonl")
    file.write_text("".join(json.dumps({"prompt": f"\n{line}\n", "completion": line}) + "\n" for line in lines[:8]))
    return file


def english(folder: Path) -> Path:
    """3 kB from the middle of each of five kinds, as one running text."""
    file = folder / "english-kinds.txt"
    file.write_bytes(b"\n".join(lines_from(kind.encode(), len(kind) // 2, 3000) for kind in english_kinds()))
    return file


def bits_per_byte(model: str | Path, text: Path, *flags: str | int | Path) -> float:
    command: Command = [TOKENGRAFT, "eval", model, "--data", text, "--seq-len", 512, *flags, "--json"]
    return float(json.loads(run(command).stdout)["bits_per_byte"])


def token_count(model: str | Path, text: Path) -> int:
    return len(json.loads(run([TOKENGRAFT, "tokenize", model, "--file", text, "--json"]).stdout)["ids"])
