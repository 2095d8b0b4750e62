"""Every initialiser on 2,000 new Greek or Finnish tokens: its time, and bits per byte before any training."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from held_out import MODEL, bits_per_byte, english, split, token_count
from measure import TOKENGRAFT, Command, print_table, run

DONOR = "FacebookAI/xlm-roberta-base"
PEER = """
import sys, torch, transformers
name, tokenizer_folder, out = sys.argv[1:]
torch.manual_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder)
model = transformers.AutoModelForCausalLM.from_pretrained(name)
model.resize_token_embeddings(len(tokenizer))
model.save_pretrained(out)
tokenizer.save_pretrained(out)
"""
METHODS = ["transformers", "mvn", "mean", "zeros", "omp", "pieces", "auto", "distill"]


def extend(corpus: Path, out: Path, *flags: str | int) -> Command:
    return [TOKENGRAFT, "extend", MODEL, "-o", out, "--no-sync", "--corpus", corpus, "--count", 2000, *flags]


def compare(language: str, scratch: Path, args: argparse.Namespace) -> None:
    corpus, held_out = split(language, scratch, 10_000)
    old = english(scratch)
    extended, out = scratch / language, scratch / "out"
    run(extend(corpus, extended))
    before, after = token_count(MODEL, held_out), token_count(extended, held_out)
    print(f"\n{language}: {before} held-out tokens before, {after} after: {1 - after / before:.1%} fewer")

    def scores(model: str | Path) -> list[str]:
        return ["" if args.times_only else f"{bits_per_byte(model, text):.3f}" for text in (held_out, old)]

    flags: dict[str, list[str | int]] = {"omp": ["--donor", DONOR], "distill": ["--snippets", args.snippets]}
    rows = []
    for method in args.methods:
        if method == "unedited":
            rows.append([method, "", *scores(MODEL)])
            continue
        peer: Command = [sys.executable, "-c", PEER, MODEL, extended, out]
        done = run(peer if method == "transformers" else extend(corpus, out, "--init", method, *flags.get(method, [])))
        rows.append([method, f"{done.seconds:.1f}", *scores(out)])
        print(*rows[-1], file=sys.stderr)
        shutil.rmtree(out)
    print_table(f"Bits per byte, extended for {language}", ["Rows", "Seconds", language, "english"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--languages", nargs="+", default=["greek", "finnish"])
    parser.add_argument("--methods", nargs="+", default=["unedited", *METHODS])
    parser.add_argument("--snippets", type=int, default=200)
    parser.add_argument("--times-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.languages:
            compare(name, Path(folder), arguments)
