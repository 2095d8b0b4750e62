"""`adapt` on translations beside sentence-transformers' distillation, in the same minutes."""

import argparse
import json
import sys
from collections.abc import Iterable
from pathlib import Path

from bench_embed import FOLDER, SMALL, found, unit_vectors, written
from corpora import aligned_europarl, english_kinds, translations
from measure import ROOT, TOKENGRAFT, Command, model_folder, print_table, run

HELD_OUT = 1000
"""As many as `adapt` holds out itself, from the corpus's end."""
PEERS_TOKENS = 8000
PROGRAMS = ("tokengraft", "sentence-transformers")


def records(name: str, pairs: Iterable[tuple[str, str]]) -> Path:
    return written(name, (json.dumps({"source": english, "translation": other}) for other, english in pairs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", choices=PROGRAMS, help="default: both")
    parser.add_argument("--language", default="greek", help="of Europarl; for german, 10,000 pairs of ComTrans")
    parser.add_argument("--minutes", default="10")
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    pairs = translations()[:10_000] if options.language == "german" else aligned_europarl(options.language)
    whole, training = records("translations.jsonl", pairs), records("training.jsonl", pairs[:-HELD_OUT])
    new, english = (written(f"side-{side}.txt", (pair[side] for pair in pairs[-HELD_OUT:])) for side in (0, 1))
    news = written("news.txt", [line for line in english_kinds()[2].splitlines() if line.strip()][:500])
    source = model_folder(SMALL)
    # All runs come before any scoring, after which NumPy's threads may spin beside the next.
    runs = {}
    for program in options.programs or PROGRAMS:
        out = FOLDER / program
        flags: Command = ["--corpus", whole, "--minutes", options.minutes, "-o", out, "--force", "--json"]
        peer: Command = [sys.executable, ROOT / "benchmarks/translations_peer.py", source, training, PEERS_TOKENS]
        ours = program == "tokengraft"
        runs[program] = run([TOKENGRAFT, "adapt", source, *flags] if ours else [*peer, options.minutes, out])
    old_english, old_news = unit_vectors(source, english), unit_vectors(source, news)

    def scores(model: Path) -> list[str]:
        queries, targets = unit_vectors(model, new), unit_vectors(model, english)
        compared = (queries, old_english), (targets, old_english), (unit_vectors(model, news), old_news)
        return [f"{found(queries, targets):.1%}", *(f"{(now * old).sum(1).mean():.4f}" for now, old in compared)]

    rows = [["The source", *scores(source), "", "", "", ""]]
    for program, done in runs.items():
        result = json.loads(done.stdout)
        costs = len(result["added"]), result["steps"], round(done.seconds), round(done.peak_mib)
        rows.append([program, *scores(FOLDER / program), *map(str, costs)])
    cosines = ["Translations' cosine to the old English", "English cosine", "The same on science news"]
    print_table(
        f"all-MiniLM-L6-v2 learns {options.language} from {len(pairs) - HELD_OUT:,} translations",
        ["", f"Found, of {HELD_OUT:,}", *cosines, "New tokens", "Steps", "Seconds", "Peak MiB"],
        rows,
    )


if __name__ == "__main__":
    main()
