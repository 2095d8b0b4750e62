"""`adapt` on SmolLM2-135M with Europarl, with its cost to English."""

import argparse
import json
import shutil
import sys
from pathlib import Path
from typing import Any

from corpora import LANGUAGES, europarl
from held_out import MODEL, bits_per_byte
from measure import DATA, TOKENGRAFT, Command, print_table, run

ENGLISH_CHARACTERS = 8_000


def adapt(language: str, minutes: float, count: int, folder: Path) -> dict[str, Any]:
    corpus, out = folder / f"{language}.txt", folder / language
    corpus.write_text(europarl(language), encoding="utf-8")
    flags: Command = ["--corpus", corpus, "--count", count, "--minutes", str(minutes), "-o", out, "--force", "--json"]
    done = run([TOKENGRAFT, "adapt", MODEL, *flags])
    shutil.rmtree(folder / f"{language}.run")
    print(f"The report is {out}.report.html", file=sys.stderr)
    return {**json.loads(done.stdout), "minutes": done.seconds / 60, "peak_mib": done.peak_mib}


def bench_adapt(languages: list[str], minutes: float, count: int) -> None:
    folder = DATA / "adapt"
    folder.mkdir(parents=True, exist_ok=True)
    english = folder / "english-sample.txt"
    english.write_text(europarl("english")[-ENGLISH_CHARACTERS:], encoding="utf-8")
    english_before = bits_per_byte(MODEL, english)
    rows = []
    for language in languages:
        result = adapt(language, minutes, count, folder)
        before, untrained, after = (result[stage] for stage in ("before", "untrained", "after"))
        rows.append(
            [
                language.title(),
                f"{before['tokens_per_word']:.2f} to {after['tokens_per_word']:.2f}",
                f"{1 - after['tokens'] / before['tokens']:.0%}",
                *(f"{score['bits_per_byte']:.3f}" for score in (before, untrained, after)),
                f"{english_before:.3f} to {bits_per_byte(folder / language, english):.3f}",
                f"{result['steps']} in {result['dtype'].lower()}",
                f"{result['minutes']:.1f}",
                f"{result['peak_mib']:.0f}",
            ]
        )
    print_table(
        f"adapt --count {count} --minutes {minutes:g}, on the held-out end of each corpus",
        ["", "Tokens per word", "Tokens saved", "Bits per byte, unedited", "untrained", "adapted"]
        + ["English bits per byte", "Steps", "Minutes", "Peak MiB"],
        rows,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("languages", nargs="*", choices=LANGUAGES, help="default: greek and finnish")
    parser.add_argument("--minutes", type=float, default=20, help="for each language")
    parser.add_argument("--count", type=int, default=2000)
    args = parser.parse_args()
    bench_adapt(args.languages or ["greek", "finnish"], args.minutes, args.count)


if __name__ == "__main__":
    main()
