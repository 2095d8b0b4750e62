"""`adapt` on SmolLM2-135M-Instruct: the new language, copying, English and its answers, before and after."""

import argparse
import json
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from held_out import (
    MODEL,
    OTHER_KINDS,
    bits_per_byte,
    english,
    other_kind,
    repeats,
    split,
    token_count,
    with_other_kind,
)
from measure import DATA, ROOT, TOKENGRAFT, Command, Run, model_folder, print_table, run

QUESTIONS: dict[str, str] = json.loads((ROOT / "benchmarks" / "questions.json").read_text())["questions"]
ANSWER_TOKENS = 400
WAYS: dict[str, Command] = {
    "default": [],
    "no-retention": ["--retain", 0],
    "no-drills": ["--drills", 0],
    "no-counts": ["--no-ngram-guide"],
    "rows-alone": ["--lora-rank", 0],
    "both-kinds": [],
}


def answers(model: Path, folder: Path) -> str:
    """How many are right, and how many end."""
    prompts = folder / "questions.txt"
    prompts.write_text("\n".join(QUESTIONS))
    flags: Command = ["--chat", "--prompts", prompts, "--temp", 0, "--steps", ANSWER_TOKENS, "--json"]
    results = json.loads(run([TOKENGRAFT, "generate", model, *flags]).stdout)["results"]
    pairs = zip(QUESTIONS.values(), results, strict=True)
    right = sum(bool(re.search(rf"\b({pattern})\b", result["text"], re.IGNORECASE)) for pattern, result in pairs)
    return f"{right}, {sum(result['stop'] == 'end_id' for result in results)}"


def adapted(way: str, corpus: Path, out: Path, args: argparse.Namespace, dtype: str) -> Run:
    source = model_folder(MODEL)
    shutil.rmtree(out, ignore_errors=True)
    if way == "peft":
        return run(
            [sys.executable, ROOT / "benchmarks/adapt_peer.py", source, corpus, args.count, args.minutes, dtype, out]
        )
    budget = ["--steps", args.steps] if args.steps else ["--minutes", args.minutes]
    flags: Command = ["--corpus", corpus, "--count", args.count, "--dtype", args.dtype, *budget, *WAYS[way]]
    return run([TOKENGRAFT, "adapt", source, *flags, "-o", out, "--force", "--json"], codes=(0, 1))


def rows(args: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    source, old = model_folder(MODEL), english(folder)
    old_before = bits_per_byte(source, old)
    yield ["", "The source", "", "", "", "", f"{old_before:.3f}", answers(source, folder), "", ""]
    for language in args.languages or OTHER_KINDS:
        corpus, held_out = split(language, folder)
        other, out, dtype = other_kind(language, folder), folder / language, "F32"
        before = {text: bits_per_byte(source, text) for text in (held_out, other, repeats(held_out))}
        for way in args.ways:
            done = adapted(
                way, with_other_kind(language, corpus, other) if way == "both-kinds" else corpus, out, args, dtype
            )
            result = json.loads(done.stdout)
            dtype = result.get("dtype", dtype)
            scores = [(first, bits_per_byte(out, text)) for text, first in before.items()]
            yield [
                language.title(),
                way,
                f"{1 - token_count(out, held_out) / token_count(source, held_out):.0%}",
                *(f"{first:.3f} to {last:.3f}, {last / first - 1:+.0%}" for first, last in scores),
                f"{bits_per_byte(out, old) / old_before - 1:+.2%}",
                answers(out, folder),
                f"{result['steps']} in {dtype.lower()}",
                f"{done.seconds / 60:.1f}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("languages", nargs="*", choices=list(OTHER_KINDS), help="default: all")
    parser.add_argument("--minutes", default="5", help="for each run")
    parser.add_argument("--steps", type=int, help="in place of the minutes, but for PEFT")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--ways", nargs="+", choices=[*WAYS, "peft"], default=["default"])
    args = parser.parse_args()
    folder = DATA / "adapt"
    folder.mkdir(parents=True, exist_ok=True)
    scores = ["Bits per byte", "On another kind", "Copying", "English", "Of 50 answers: right, ended"]
    print_table(
        f"adapt --count {args.count}", ["", "Way", "Tokens saved", *scores, "Steps", "Minutes"], rows(args, folder)
    )


if __name__ == "__main__":
    main()
