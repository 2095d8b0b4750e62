"""`embeddings codes` beside FAISS: 100,000 of WordNet's definitions, as a static model's vectors of 384 numbers."""

import json
import sys
import tempfile
from pathlib import Path

from corpora import definitions
from measure import DATA, TOKENGRAFT, model_folder, print_table, run, side_by_side

ITEMS, LEVELS, SIZE = 100_000, 3, 256


def vectors() -> Path:
    file = DATA / "definitions.npy"
    if not file.exists():
        with tempfile.TemporaryDirectory() as scratch:
            model, texts = Path(scratch, "static"), Path(scratch, "definitions.txt")
            texts.write_text("".join(text + "\n" for text in definitions()[:ITEMS]), encoding="utf-8")
            source = model_folder("sentence-transformers/all-MiniLM-L6-v2")
            run([TOKENGRAFT, "embeddings", "static", source, "--dims", 384, "-o", model])
            run([TOKENGRAFT, "embed", model, "--data", texts, "-o", file])
    return file


def main() -> None:
    file, rows = vectors(), []
    with tempfile.TemporaryDirectory() as scratch:
        flags: list[str | int] = ["--levels", LEVELS, "--size", SIZE, "-o", f"{scratch}/codes.jsonl", "--force"]
        runs = side_by_side(
            {
                "tokengraft": [TOKENGRAFT, "embeddings", "codes", file, *flags, "--json"],
                "FAISS": [sys.executable, Path(__file__).with_name("codes_peer.py"), file, LEVELS, SIZE],
            }
        )
    for name, done in runs.items():
        result = json.loads(done.stdout)
        errors = ", ".join(f"{error:.2%}" for error in result["errors"])
        alone = f"{result['seconds']:.1f}" if "seconds" in result else ""
        rows.append([name, f"{done.seconds:.1f}", alone, errors, f"{result['collisions']:,}", f"{done.peak_mib:.0f}"])
    header = ["", "Seconds", "Clustering alone", "Variance left after each level", "Collisions", "Peak MiB"]
    print_table(f"{ITEMS:,} vectors to {LEVELS} levels of {SIZE}", header, rows)


if __name__ == "__main__":
    main()
