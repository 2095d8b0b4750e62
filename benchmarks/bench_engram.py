"""An Engram adapter beside LoRA at equal training time, and the time of a step against the size of its table.

usage: bench_engram.py [english] [finnish] [tables]
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from corpora import europarl
from measure import TOKENGRAFT, Command, print_table, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINING_CHARACTERS = 1_000_000
HELD_OUT_CHARACTERS = {"english": 30_000, "finnish": 12_000}
SECONDS = {"english": 75, "finnish": 150}
SEQUENCE = 256
LORA: Command = ["--lora-rank", 16]
ENGRAM: Command = ["--engram-layers", 15]
ROWS = 49_152
"""The default for this model."""


def write_texts(scratch: Path, language: str) -> None:
    """The held-out text is the end of the last sitting, and the training text comes from the first ones."""
    text = europarl(language)
    (scratch / "train.txt").write_text(text[:TRAINING_CHARACTERS], encoding="utf-8")
    held_out = text[-HELD_OUT_CHARACTERS[language] :].partition("\n")[2]
    (scratch / "held-out.txt").write_text(held_out, encoding="utf-8")


def train(scratch: Path, *flags: str | int) -> Command:
    files: Command = ["--data", scratch / "train.txt", "-o", scratch / "run", "--force", "--no-sync"]
    return [TOKENGRAFT, "train", MODEL, *files, "--seq-len", SEQUENCE, "--batch-size", 1, "--json", *flags]


def bits_per_byte(scratch: Path, *flags: str | Path) -> float:
    command: Command = [TOKENGRAFT, "eval", MODEL, "--data", scratch / "held-out.txt", "--seq-len", SEQUENCE]
    return float(json.loads(run([*command, "--json", *flags]).stdout)["bits_per_byte"])


def compare_adapters(scratch: Path, language: str) -> None:
    write_texts(scratch, language)
    base = bits_per_byte(scratch)
    rows: list[list[object]] = [["Base", "", f"{base:.4f}", ""]]
    for name, flags in {"LoRA": LORA, "Engram": ENGRAM, "Both": [*LORA, *ENGRAM]}.items():
        done = json.loads(run([*train(scratch, "--minutes", str(SECONDS[language] / 60)), *flags]).stdout)
        bits = bits_per_byte(scratch, "--adapter", scratch / "run")
        rows.append([name, done["tokens"], f"{bits:.4f}", f"{100 * (bits / base - 1):+.1f}%"])
    print_table(
        f"{language.title()} Europarl, after {SECONDS[language]} s of training",
        ["", "Tokens trained on", "Held-out bits per byte", "Change"],
        rows,
    )


def compare_tables(scratch: Path) -> None:
    write_texts(scratch, "english")
    steps: dict[int, list[float]] = {ROWS: [], 10 * ROWS: []}
    peaks = {}
    for _ in range(2):  # In turn, so that drift hits both alike.
        for rows, seconds in steps.items():
            peaks[rows] = run([*train(scratch, "--steps", 20, "--engram-rows", rows), *ENGRAM]).peak_mib
            lines = (scratch / "run" / "metrics.jsonl").read_text().splitlines()
            seconds += [json.loads(line)["seconds"] for line in lines]
    medians = {rows: statistics.median(seconds) for rows, seconds in steps.items()}
    print_table(
        f"A step of {SEQUENCE} tokens",
        ["Rows a head", "Median step, s", "Change", "Peak MiB"],
        (
            [rows, f"{step:.3f}", f"{100 * (step / medians[ROWS] - 1):+.1f}%", f"{peaks[rows]:.0f}"]
            for rows, step in medians.items()
        ),
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or [*HELD_OUT_CHARACTERS, "tables"]:
            if part == "tables":
                compare_tables(Path(scratch))
            else:
                compare_adapters(Path(scratch), part)


if __name__ == "__main__":
    main()
