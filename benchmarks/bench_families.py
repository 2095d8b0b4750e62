"""LoRA and decoding beside PEFT and transformers, on a dense, a hybrid and an experts model.

usage: bench_families.py [KIND...]

Each has random weights in a real model's shape, cut to the layers that the peer can hold. We train with `--dtype auto`,
and PEFT in its fastest type. Both decode in f32.
"""

import json
import os
import sys
from pathlib import Path

from bench_train import BATCH, CPU_FLOATS, LENGTH, PEER, RANK
from measure import DATA, ROOT, TOKENGRAFT, Command, print_table, random_model, run

KINDS = ["smollm3-3b-cut", "qwen3.5-0.8b-cut", "qwen3-30b-a3b-cut"]
TRAINING_STEPS, NEW_TOKENS = 2, 48


def compared(kind: str, work: str, count: int, seconds: str, ours: Command, *theirs: Command) -> list[str]:
    own, peer = run(ours), min(map(run, theirs), key=lambda done: json.loads(done.stdout)[seconds])
    results = [json.loads(done.stdout) for done in (own, peer)]
    assert all(results[0].get(key) == results[1].get(key) for key in ("ids", "tokens") if key in results[1]), results
    speed, peer_speed = (count / result[seconds] for result in results)
    figures = (f"{speed:.1f}", f"{peer_speed:.1f}", f"{speed / peer_speed:.2f}")
    return [kind, work, *figures, f"{own.peak_mib:.0f}", f"{peer.peak_mib:.0f}", f"{own.peak_mib / peer.peak_mib:.2f}"]


def training(model: Path) -> list[str]:
    """The ids are spread over the vocabulary, so that they reach all the experts."""
    data = DATA / "families.jsonl"
    lines = ([(line * 977 + i) ** 2 % 100_003 for i in range(LENGTH + 1)] for line in range(TRAINING_STEPS * BATCH))
    data.write_text("".join(json.dumps({"input_ids": ids}) + "\n" for ids in lines))
    flags: Command = ["--lora-rank", RANK, "--batch-size", BATCH, "--seq-len", LENGTH + 1, "--force", "--json"]
    settings = dict(device="cpu", model=str(model), data=str(data), rank=RANK, batch=BATCH, rows=[], pack=0)
    theirs: list[Command] = [[*PEER, json.dumps(settings | {"dtype": dtype})] for dtype in CPU_FLOATS]
    ours: Command = [TOKENGRAFT, "train", model, "--data", data, "-o", DATA / "train-out", "--dtype=auto", *flags]
    return compared(model.name, "LoRA", TRAINING_STEPS * BATCH * LENGTH, "seconds", ours, *theirs)


def decoding(model: Path) -> list[str]:
    ids = ",".join(map(str, range(1000, 1032)))
    ours: Command = [
        TOKENGRAFT,
        "generate",
        model,
        "--ids",
        ids,
        "--steps",
        NEW_TOKENS,
        "--temp",
        0,
        "--ignore-eos",
        "--json",
    ]
    theirs: Command = [sys.executable, ROOT / "benchmarks" / "decoder_peer.py", "generate", model, ids, NEW_TOKENS]
    return compared(model.name, "Decoding", NEW_TOKENS - 1, "decode_seconds", ours, theirs)


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))
    models = [random_model(kind) for kind in sys.argv[1:] or KINDS]
    print_table(
        "Families, beside PEFT and transformers",
        ["Shape", "Work", "Tokens/s", "The peer's", "Times", "Peak MiB", "The peer's", "Share"],
        (work(model) for model in models for work in (training, decoding)),
    )


if __name__ == "__main__":
    main()
