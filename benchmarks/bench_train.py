"""`train` beside PEFT, as whole processes: tokens a second, peak memory, and the share of the matrix-multiply peak.

usage: bench_train.py [lora] [chats] [rows] [--steps N] [--model NAME|KIND]
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from corpora import europarl
from measure import BIN, DATA, ROOT, TOKENGRAFT, Command, model_folder, print_table, random_model, run

PEER: Command = [sys.executable, ROOT / "benchmarks" / "train_peer.py"]
RANK, BATCH, LENGTH, NEW_ROWS = 16, 4, 256, 2000
CPU_FLOATS = ["f32", "bf16"] if "avx512_bf16" in Path("/proc/cpuinfo").read_text() else ["f32"]
PACKED_LENGTH = 768
"""Holds about as many tokens as a batch of chats."""


@dataclass
class Work:
    model: Path
    lines: list[dict[str, Any]]
    flags: Command
    peers: dict[str, int] = field(default_factory=lambda: {"PEFT": 0})
    """The length that each packs to, or 0 for padded batches."""
    rows: list[int] = field(default_factory=list)
    batch: int = BATCH
    warm_up: int = 1
    """These first steps are left out of the speed, and count as average ones."""


def tokenizer_of(model: Path) -> Any:
    return Tokenizer.from_file(str(model / "tokenizer.json"))


def text_work(model: Path, language: str, steps: int, adapter: Command) -> Work:
    """A line's last id is only a label."""
    count, size = steps * BATCH, LENGTH + 1
    ids = tokenizer_of(model).encode(europarl(language)[: 16 * count * size]).ids
    lines = [{"input_ids": ids[i * size : (i + 1) * size]} for i in range(count)]
    return Work(model, lines, [*adapter, "--batch-size", BATCH, "--seq-len", size])


def lora(model: Path, steps: int) -> Work:
    return text_work(model, "english", steps, ["--lora-rank", RANK])


def chats(model: Path, steps: int) -> Work:
    """A question and an answer, each of log-normal length with a median of 45 tokens."""
    tokenizer, draw = tokenizer_of(model), random.Random(0)
    ids = iter(tokenizer.encode(europarl("english")[: 20_000 * (steps + 1)]).ids)

    def turn(role: str) -> dict[str, str]:
        length = min(3 + round(42 * draw.lognormvariate(0, 1)), 340)
        return {"role": role, "content": tokenizer.decode([next(ids) for _ in range(length)]).strip()}

    lines = [{"messages": [turn("user"), turn("assistant")]} for _ in range((steps + 1) * BATCH)]
    flags: Command = ["--lora-rank", RANK, "--batch-size", 1, "--seq-len", PACKED_LENGTH]
    return Work(model, lines, flags, {"PEFT, padded": 0, "PEFT, packed": PACKED_LENGTH})


def rows(model: Path, steps: int) -> Work:
    """The new tokens are the commonest long words of the Finnish text that is trained on."""
    grown, listed = DATA / "train-grown", DATA / "train-tokens.json"
    tokenizer, counts = tokenizer_of(model), Counter(re.findall(r"\b[a-z]{6,}\b", europarl("finnish")))
    listed.write_text(json.dumps([w for w, _ in counts.most_common() if tokenizer.token_to_id(w) is None][:NEW_ROWS]))
    edit: Command = ["add-tokens", model, "-o", grown, "--tokens-file", listed, "--force", "--no-sync", "--json"]
    added = json.loads(run([TOKENGRAFT, *edit]).stdout)["added"]
    work = text_work(grown, "finnish", steps, ["--rows", "new", "--epochs", 1])
    work.rows = sorted(added.values())
    return work


WORKS = {"lora": lora, "chats": chats, "rows": rows}


def measured(command: Command, device: str) -> dict[str, Any]:
    """On a GPU, the peak is what nvidia-smi shows above its first reading, so nothing else should use that GPU."""
    readings: list[float] = []
    finished = threading.Event()

    def watch() -> None:
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
        while device.startswith("cuda") and not finished.wait(0.1):
            readings.append(sum(map(float, subprocess.check_output(query).split())))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        done = run(command)
    finally:
        finished.set()
        watcher.join()
    peak = max(readings) - readings[0] if readings else done.peak_mib
    return {**json.loads(done.stdout), "peak_mib": peak, "whole_seconds": done.seconds}


def needed_gigaflops(work: Work, counts: dict[str, Any]) -> float:
    """Only what the gradients need, for a model of Llama's layout: no padding, and nothing computed twice."""
    config = json.loads((work.model / "config.json").read_text())
    width, heads, layers = config["hidden_size"], config["num_attention_heads"], config["num_hidden_layers"]
    head_dim = config.get("head_dim") or width // heads
    layer = width * (2 * (heads + config["num_key_value_heads"]) * head_dim + 3 * config["intermediate_size"])
    frozen = 4 * (counts["tokens"] * layers * layer + counts["labels"] * config["vocab_size"] * width)
    adapter = counts["trained"] * (2 * counts["labels"] if work.rows else 6 * counts["tokens"])
    return float(frozen + adapter + 12 * counts["pairs"] * layers * heads * head_dim) / 1e9


@cache
def product_peak(device: str, dtype: str) -> float:
    """The fastest product in that type that either PyTorch or our own kernel does here."""
    speeds = []
    if dtype != "int8":
        speeds.append(json.loads(run([*PEER, json.dumps({"device": device, "dtype": dtype})]).stdout)["gigaflops"])
    if device == "cpu" and dtype != "bf16" and (BIN / "bench_products").exists():
        for shape in json.loads(run([BIN / "bench_products"]).stdout):
            speeds += [shape[key] for key in shape.keys() - {"shape"} if key.startswith("int8") == (dtype == "int8")]
    return float(max(speeds))


def compare(name: str, work: Work, device: str, dtypes: Sequence[str], peer_dtypes: Sequence[str]) -> None:
    """Ratios are to the first peer, in its fastest type."""
    data = DATA / f"train-{name}.jsonl"
    data.write_text("".join(json.dumps(line) + "\n" for line in work.lines))
    results, out = {}, DATA / "train-out"
    for dtype in dtypes:
        ours: Command = [TOKENGRAFT, "train", work.model, "--data", data, "-o", out, "--force", "--json", *work.flags]
        result = results["tokengraft", dtype] = measured([*ours, "--device", device, "--dtype", dtype], device)
        result["step_seconds"] = [json.loads(line)["seconds"] for line in (out / "metrics.jsonl").open()]
    settings = {"model": str(work.model), "data": str(data), "rank": RANK, "batch": work.batch, "rows": work.rows}
    for (peer, pack), dtype in product(work.peers.items(), peer_dtypes):
        given = settings | {"pack": pack, "device": device, "dtype": dtype}
        results[peer, dtype] = measured([*PEER, json.dumps(given)], device)
    counts = {who: result["tokens"] for who, result in results.items()}
    assert len(set(counts.values())) == 1, f"They trained on different tokens: {counts}"
    for result in results.values():
        result["seconds"] = statistics.mean(result["step_seconds"][work.warm_up :]) * len(result["step_seconds"])

    usual = min((results[next(iter(work.peers)), dtype] for dtype in peer_dtypes), key=lambda each: each["seconds"])
    print_table(
        f"{name}: {usual['tokens']} tokens, {usual['labels']} with a label, {usual['padded_tokens']} once padded",
        ["", "Type", "Tokens/s", "Times PEFT", "Peak MiB", "Of PEFT's", "Of the peak", "Last loss", "Whole process, s"],
        (
            [
                who,
                dtype,
                f"{result['tokens'] / result['seconds']:.0f}",
                f"{usual['seconds'] / result['seconds']:.2f}",
                f"{result['peak_mib']:.0f}",
                f"{result['peak_mib'] / usual['peak_mib']:.2f}",
                f"{needed_gigaflops(work, usual) / result['seconds'] / product_peak(device, dtype):.0%}"
                f" of {product_peak(device, dtype):.0f} GFLOP/s",
                f"{result['last_loss']:.4f}" if "last_loss" in result else "",
                f"{result['whole_seconds']:.1f}",
            ]
            for (who, dtype), result in results.items()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="`train` beside PEFT, in each type that this CPU multiplies.")
    parser.add_argument("works", nargs="*", choices=list(WORKS), help="default: all")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a kind of make_checkpoint.py"
    )
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))
    DATA.mkdir(parents=True, exist_ok=True)
    model = model_folder(options.model) if "/" in options.model else random_model(options.model)
    for name in options.works or WORKS:
        compare(name, WORKS[name](model, options.steps), "cpu", [*CPU_FLOATS, "int8"], CPU_FLOATS)


if __name__ == "__main__":
    main()
