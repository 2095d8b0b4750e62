"""extend beside tokenizers' trainer, transplant beside mergekit, and the memory of prune and doctor.

usage: bench_edits.py [extend] [transplant] [memory]
"""

import os
import shutil
import sys
import tempfile
from itertools import cycle
from pathlib import Path

from corpora import LANGUAGES, europarl
from held_out import MODEL, bits_per_byte, english, split
from measure import TOKENGRAFT, Command, model_folder, print_table, python_with, random_model, run, side_by_side

COUNT, CORPUS_BYTES = 2000, 100_000_000
TRAIN_BPE = """
import sys
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
base, corpus, merges = sys.argv[1:]
tokenizer = Tokenizer(models.BPE())
tokenizer.pre_tokenizer = Tokenizer.from_file(base + "/tokenizer.json").pre_tokenizer
alphabet = pre_tokenizers.ByteLevel.alphabet()
tokenizer.train([corpus], trainers.BpeTrainer(vocab_size=len(alphabet) + int(merges), initial_alphabet=alphabet))
"""
DONOR, K = "openai-community/gpt2", 64
DONOR_SIZE = 20_000
"""With the whole of GPT-2's vocabulary, mergekit takes more than a quarter of an hour on two cores."""
MERGEKIT = ["mergekit==0.1.4", "transformers==4.57.6"]


def extend(scratch: Path) -> None:
    corpus = scratch / "corpus.txt"
    with open(corpus, "wb") as file:
        for language in cycle(LANGUAGES):
            file.write(europarl(language).encode())
            if file.tell() >= CORPUS_BYTES:
                break
    flags: Command = ["--corpus", corpus, "--count", COUNT, "-o", scratch / "extended", "--force", "--no-sync"]
    commands: dict[str, Command] = {
        "tokengraft extend": [TOKENGRAFT, "extend", MODEL, *flags],
        "tokenizers": [sys.executable, "-c", TRAIN_BPE, model_folder(MODEL), corpus, COUNT],
    }
    rows = [(name, f"{r.seconds:.1f}", f"{r.peak_mib:.0f}") for name, r in side_by_side(commands, 1).items()]
    print_table(f"{COUNT} merges from {corpus.stat().st_size / 1e6:.0f} MB", ["", "Seconds", "Peak MiB"], rows)


def tokensurgeon() -> Path:
    """mergekit needs an older transformers, so it has an environment of its own, which shares our PyTorch."""
    return python_with("mergekit", ["install", *MERGEKIT]).with_name("mergekit-tokensurgeon")


def transplant(scratch: Path) -> None:
    base, donor, out = model_folder(MODEL), scratch / "donor", scratch / "grafted"
    run([TOKENGRAFT, "prune", DONOR, "--size", DONOR_SIZE, "-o", donor, "--no-sync"])
    ours: Command = [TOKENGRAFT, "transplant", base, "--donor", donor, "-o", out, "--no-sync"]
    commands: dict[str, Command] = {
        "tokengraft, auto": ours,
        "tokengraft, omp": [*ours, "--init", "omp", "--k", K],
        "mergekit-tokensurgeon, omp": [tokensurgeon(), base, donor, out, "--approximation-method", "omp", "--k", K],
    }
    text = english(scratch)
    rows = [("unedited", "", "", f"{bits_per_byte(base, text):.4f}")]
    for name, command in commands.items():
        done = run(command)
        rows.append((name, f"{done.seconds:.1f}", f"{done.peak_mib:.0f}", f"{bits_per_byte(out, text):.4f}"))
        shutil.rmtree(out)
    print_table(f"{MODEL} takes {DONOR_SIZE} tokens of {DONOR}", ["", "Seconds", "Peak MiB", "Bits per byte"], rows)


def memory(scratch: Path) -> None:
    model, corpus = random_model("llama-1b"), split("english", scratch)[0]
    prune: Command = ["prune", model, "--corpus", corpus, "--size", 32000, "-o", scratch / "pruned", "--no-sync"]
    commands: dict[str, Command] = {
        "prune --corpus --size 32000": prune,
        "doctor": ["doctor", model],
        "doctor --report": ["doctor", model, "--report", scratch / "report.html"],
    }
    runs = {name: run([TOKENGRAFT, *command]) for name, command in commands.items()}
    rows = [(name, f"{r.seconds:.1f}", f"{r.peak_mib:.0f}") for name, r in runs.items()]
    print_table("llama-1b: 2.4 GB, 128,256 rows", ["", "Seconds", "Peak MiB"], rows)


if __name__ == "__main__":
    os.environ["RAYON_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))
    parts = {"extend": extend, "transplant": transplant, "memory": memory}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder))
