"""`adapt` on SmolLM2-135M-Instruct: the new language, English and its answers, before and after."""

import argparse
import json
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from corpora import LANGUAGES
from held_out import MODEL, bits_per_byte, english, split, token_count
from measure import DATA, ROOT, TOKENGRAFT, Command, model_folder, print_table, run

QUESTIONS: dict[str, str] = json.loads((ROOT / "benchmarks" / "questions.json").read_text())["questions"]
ANSWER_TOKENS = 400
WAYS: dict[str, Command] = {
    "default": [],
    "no-retention": ["--retain", 0],
    "no-counts": ["--no-ngram-guide"],
    "rows-alone": ["--lora-rank", 0],
    "release-0.1": ["--retain", 0, "--no-ngram-guide", "--seq-len", 256, "--lr", "1e-3", "--rows-lr", "5e-3"],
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


def rows(args: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    source, old = model_folder(MODEL), english(folder)
    old_before = bits_per_byte(source, old)
    yield ["", "The source", "", "", f"{old_before:.3f}", answers(source, folder), "", ""]
    for language in args.languages or ["greek", "finnish", "ukrainian"]:
        corpus, held_out = split(language, folder)
        before, out, dtype = bits_per_byte(source, held_out), folder / language, "F32"
        for way in args.ways:
            shutil.rmtree(out, ignore_errors=True)
            if way == "peft":
                done = run(
                    [
                        sys.executable,
                        ROOT / "benchmarks/adapt_peer.py",
                        source,
                        corpus,
                        args.count,
                        args.minutes,
                        dtype,
                        out,
                    ]
                )
            else:
                flags: Command = ["--corpus", corpus, "--count", args.count, "--minutes", args.minutes, *WAYS[way]]
                done = run([TOKENGRAFT, "adapt", source, *flags, "-o", out, "--force", "--json"], codes=(0, 1))
            result = json.loads(done.stdout)
            dtype = result.get("dtype", dtype)
            after = bits_per_byte(out, held_out)
            yield [
                language.title(),
                way,
                f"{1 - token_count(out, held_out) / token_count(source, held_out):.0%}",
                f"{before:.3f} to {after:.3f}, {after / before - 1:+.0%}",
                f"{bits_per_byte(out, old) / old_before - 1:+.2%}",
                answers(out, folder),
                f"{result['steps']} in {dtype.lower()}",
                f"{done.seconds / 60:.1f}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("languages", nargs="*", choices=[*LANGUAGES, "ukrainian"], help="default: three")
    parser.add_argument("--minutes", default="5", help="for each run")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--ways", nargs="+", choices=[*WAYS, "peft"], default=["default"])
    args = parser.parse_args()
    folder = DATA / "adapt"
    folder.mkdir(parents=True, exist_ok=True)
    print_table(
        f"adapt --count {args.count} --minutes {args.minutes}",
        ["", "Way", "Tokens saved", "Bits per byte", "English", "Of 50 answers: right, ended", "Steps", "Minutes"],
        rows(args, folder),
    )


if __name__ == "__main__":
    main()
