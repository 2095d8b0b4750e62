"""Decoding and LoRA on GGUF files that llama-quantize wrote, at the shape of Qwen3-0.6B.

usage: bench_gguf_running.py [decode] [lora]
"""

import json
import sys
from pathlib import Path

from bench_weights import STEPS, native_llama_cpp
from measure import DATA, ROOT, TOKENGRAFT, Command, print_table, random_model, run, side_by_side

LENGTH, LORA_STEPS = 512, 3


def quantised(mix: str) -> Path:
    file, plain = DATA / f"qwen3-0.6b-{mix}.gguf", DATA / "qwen3-0.6b-plain.gguf"
    if not file.exists():
        run([TOKENGRAFT, "convert", random_model("qwen3-0.6b"), "-o", plain, "--force", "--no-sync"])
        run(["llama-quantize", plain, file, mix])
        plain.unlink()
    return file


def decode() -> None:
    rows, python = [], native_llama_cpp()
    flags: Command = ["--ids", 1000, "--steps", STEPS + 1, "--temp", 0, "--ignore-eos", "--json"]
    for mix in ("q8_0", "q4_0", "q4_k_m"):
        commands: dict[str, Command] = {
            "ours": [TOKENGRAFT, "generate", quantised(mix), *flags],
            "peer": [python, ROOT / "benchmarks/llama_peer.py", quantised(mix), 1, STEPS],
        }
        ours, peer = side_by_side(commands).values()
        seconds = [json.loads(done.stdout)["decode_seconds"] for done in (ours, peer)]
        rows.append([mix, *(f"{STEPS / each:.1f}" for each in seconds), f"{ours.peak_mib:.0f}"])
    print_table("Decoding, tokens/s", ["File", "tokengraft", "llama.cpp", "Our peak MiB"], rows)


def lora() -> None:
    folder, data, out = random_model("qwen3-0.6b"), DATA / "gguf-ids.jsonl", DATA / "gguf-run"
    data.write_text(json.dumps({"input_ids": list(range(1000, 1001 + LENGTH))}))
    flags: Command = ["--data", data, "--lora-rank", 16, "--batch-size", 1, "--seq-len", LENGTH + 1]
    flags = [*flags, "--steps", LORA_STEPS, "--dtype", "int8", "-o", out, "--force", "--json"]
    bases: dict[str, Command] = {
        "`--weights q8`": [folder, "--weights", "q8"],
        "`--weights q4`": [folder, "--weights", "q4"],
        "A Q4_K_M file": [quantised("q4_k_m")],
    }
    runs = side_by_side({name: [TOKENGRAFT, "train", *base, *flags] for name, base in bases.items()}, rounds=1)
    print_table(
        f"LoRA of rank 16 in int8, on {LENGTH} tokens a step",
        ["Base", "Tokens/s", "Peak MiB"],
        (
            [name, f"{json.loads(done.stdout)['tokens_per_second']:.0f}", f"{done.peak_mib:.0f}"]
            for name, done in runs.items()
        ),
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (decode, lora)}
    for name in sys.argv[1:] or parts:
        parts[name]()
