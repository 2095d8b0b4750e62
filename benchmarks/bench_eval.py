"""`eval` beside transformers, on SmolLM2-135M in f32; and the matrix products that take most of its time."""

import json
import sys

from corpora import europarl
from measure import BIN, DATA, ROOT, TOKENGRAFT, Command, print_table, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHARACTERS = 12_000
WINDOW = 1024


def main() -> None:
    text = DATA / "eval-input.txt"
    text.write_text(europarl("english")[:CHARACTERS], encoding="utf-8")
    commands: dict[str, Command] = {
        "tokengraft": [TOKENGRAFT, "eval", MODEL, "--data", text, "--seq-len", WINDOW, "--json"],
        "transformers": [sys.executable, ROOT / "benchmarks" / "decoder_peer.py", "eval", MODEL, text, WINDOW],
    }
    rows = []
    for name, command in commands.items():
        done = run(command)
        score = json.loads(done.stdout)
        speed = score["tokens"] / score["seconds"]
        rows.append(
            [name, f"{score['bits_per_byte']:.5f}", f"{speed:.0f}", f"{done.seconds:.1f}", f"{done.peak_mib:.0f}"]
        )
    print_table(
        f"eval: {CHARACTERS} characters of English Europarl, in windows of {WINDOW} tokens",
        ["", "Bits per byte", "Scored tokens/s", "Whole process, s", "Peak MiB"],
        rows,
    )
    columns = ["ours", "libtorch", "ours_backward", "libtorch_backward"]
    print_table(
        "Products with frozen weights, in GFLOP/s",
        ["Tokens, in, out", "tokengraft", "LibTorch", "tokengraft, backward", "LibTorch, backward"],
        (
            [row["shape"], *(round(row[key]) for key in columns)]
            for row in json.loads(run([BIN / "bench_products"]).stdout)
        ),
    )


if __name__ == "__main__":
    main()
