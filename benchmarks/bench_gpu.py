"""LoRA beside PEFT on a GPU, in bf16, at the shape of Qwen3-0.6B. It needs no network: weights and ids are random.

usage: bench_gpu.py [full] [uneven] [--batch-size N] [--steps N] [--model KIND]

Without a GPU it takes a tiny model on the CPU, which shows only that the benchmark works.
"""

import argparse
import json
import random
import subprocess
import sys

from bench_train import RANK, Work, compare
from measure import DATA, Command, random_model

LENGTH, WARM_UP = 2048, 3
WORKS = ("full", "uneven")


def gpu_name() -> str:
    ask = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"
    return subprocess.check_output([sys.executable, "-c", ask], text=True).strip()


def make_work(name: str, kind: str, batch: int, steps: int) -> Work:
    """Each line of `full` fills a sequence. Those of `uneven` have log-normal lengths, with a median of 400."""
    model, draw = random_model(kind), random.Random(0)
    ids = range(json.loads((model / "config.json").read_text())["vocab_size"])
    lengths: list[int] = []
    while sum(lengths) < steps * batch * LENGTH:
        lengths.append(LENGTH if name == "full" else min(8 + round(392 * draw.lognormvariate(0, 0.8)), LENGTH))
    lines = [{"input_ids": draw.choices(ids, k=length + 1)} for length in lengths]
    flags: Command = ["--lora-rank", RANK, "--batch-size", batch, "--seq-len", LENGTH + 1, "--no-sync"]
    if name == "full":
        return Work(model, lines, flags, batch=batch, warm_up=WARM_UP)
    return Work(model, lines, flags, {"PEFT, padded": 0, "PEFT, packed": LENGTH}, batch=2 * batch, warm_up=WARM_UP)


def main() -> None:
    gpu = gpu_name()
    parser = argparse.ArgumentParser(description="LoRA beside PEFT on a GPU.")
    parser.add_argument("works", nargs="*", help=f"of {WORKS}; default: all")
    parser.add_argument("--model", default="qwen3-0.6b" if gpu else "wide", help="a kind of make_checkpoint.py")
    parser.add_argument("--batch-size", type=int, default=4 if gpu else 1)
    parser.add_argument("--steps", type=int, default=30 if gpu else 6)
    options = parser.parse_args()
    DATA.mkdir(parents=True, exist_ok=True)
    device, dtypes = ("cuda", ["bf16"]) if gpu else ("cpu", ["f32"])
    print(f"On {gpu or 'the CPU, as torch finds no GPU'}: {options.model}, batches of {options.batch_size}.")
    for name in options.works or WORKS:
        compare(name, make_work(name, options.model, options.batch_size, options.steps), device, dtypes, dtypes)


if __name__ == "__main__":
    main()
