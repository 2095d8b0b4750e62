"""Encodes 20 MB of Europarl beside `tokenizers`, then lines without spaces of growing length.

usage: bench_tokenizer.py [MODEL...]
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from corpora import LANGUAGES, europarl
from measure import BIN, DATA, print_table, run

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
CORPUS_BYTES = 20_000_000
LINES_PER_TEXT = 10
ROUNDS = 3
THREADS = len(os.sched_getaffinity(0))


def documents() -> list[str]:
    """As many bytes of each language."""
    texts: list[str] = []
    for language in LANGUAGES:
        text = europarl(language).encode()[: CORPUS_BYTES // len(LANGUAGES)].decode(errors="ignore")
        lines = text.splitlines(keepends=True)
        texts += ("".join(lines[i : i + LINES_PER_TEXT]) for i in range(0, len(lines), LINES_PER_TEXT))
    return texts


def ours(folder: Path, texts: list[str]) -> dict[str, float]:
    file = DATA / "tokenizer-input.jsonl"
    file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    result: dict[str, float] = json.loads(run([BIN / "bench_tokenizer", folder, file, THREADS]).stdout)
    return result


def theirs(folder: Path, texts: list[str], method: str, checksum: float) -> float:
    """The seconds of the call alone, on a freshly loaded tokenizer like ours."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    start = time.perf_counter()
    batch = getattr(tokenizer, method)(texts)
    seconds = time.perf_counter() - start
    if checksum != sum(place * token for encoding in batch for place, token in enumerate(encoding.ids, 1)):
        sys.exit(f"The ids differ for {folder}.")
    return seconds


def compare(name: str, folder: Path, texts: list[str]) -> list[str]:
    rounds = []
    for _ in range(ROUNDS):
        result = ours(folder, texts)
        peers = [theirs(folder, texts, method, result["checksum"]) for method in ("encode_batch", "encode_batch_fast")]
        rounds.append([result["load"], result["encode"], *peers])
    load, encode, *peers = map(statistics.median, zip(*rounds, strict=True))
    return [name, f"{load:.2f}", f"{encode:.2f}", *(f"{peer:.2f} ({peer / encode:.1f}x)" for peer in peers)]


def main() -> None:
    os.environ["RAYON_NUM_THREADS"] = str(THREADS)
    folders = {
        name: Path(snapshot_download(name, allow_patterns=["*.json"], ignore_patterns=["*/*"]))
        for name in sys.argv[1:] or MODELS
    }
    texts = documents()
    print_table(
        f"Seconds to encode {CORPUS_BYTES // 10**6} MB in {len(texts)} texts on {THREADS} threads",
        ["Tokenizer", "Our load", "Our encode_batch", "tokenizers' encode_batch", "tokenizers' encode_batch_fast"],
        [compare(name, folder, texts) for name, folder in folders.items()],
    )
    letters = "".join(letter for text in texts for letter in text if "a" <= letter <= "z")
    sizes = (1, 10)
    print_table(
        "Seconds to encode one line of letters",
        ["Tokenizer", *(f"{size} MB" for size in sizes)],
        [
            [name, *(f"{ours(folder, [letters[: size * 10**6]])['encode']:.2f}" for size in sizes)]
            for name, folder in folders.items()
        ],
    )


if __name__ == "__main__":
    main()
