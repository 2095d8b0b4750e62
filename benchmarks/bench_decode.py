"""Greedy decoding of SmolLM2-135M beside transformers in f32, and llama.cpp on the same weights in bf16 and f32."""

import json
import os
import sys
from pathlib import Path

from measure import DATA, ROOT, TOKENGRAFT, Command, print_table, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = list(range(1000, 1032))
STEPS = 128
THREADS = len(os.sched_getaffinity(0))


def llama_bench(folder: Path, dtype: str) -> Command:
    model = DATA / f"smollm2-135m-{dtype}.gguf"
    run([TOKENGRAFT, "convert", folder, "-o", model, "--dtype", dtype, "--force"])
    sizes: Command = ["-p", 0, "-d", len(PROMPT), "-n", STEPS - 1, "-t", THREADS, "-r", 1]
    return ["llama-bench", "-m", model, *sizes, "-o", "json"]


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = str(THREADS)
    folder = Path(json.loads(run([TOKENGRAFT, "inspect", MODEL, "--json"]).stdout)["path"])
    ids = ",".join(map(str, PROMPT))
    llama = {dtype: llama_bench(folder, dtype) for dtype in ("bf16", "f32")}
    ours = run([TOKENGRAFT, "generate", folder, "--ids", ids, "--steps", STEPS, "--temp", 0, "--ignore-eos", "--json"])
    peer = run([sys.executable, ROOT / "benchmarks" / "decoder_peer.py", "generate", folder, ids, STEPS])
    others = {f"llama.cpp, {dtype} weights": run(command) for dtype, command in llama.items()}
    assert json.loads(ours.stdout)["ids"] == json.loads(peer.stdout)["ids"], "The two decoded different tokens."

    our_speed, peer_speed = ((STEPS - 1) / json.loads(done.stdout)["decode_seconds"] for done in (ours, peer))
    results = [
        ("tokengraft", our_speed, ours),
        ("transformers", peer_speed, peer),
        *((name, json.loads(done.stdout)[0]["avg_ts"], done) for name, done in others.items()),
    ]
    print_table(
        f"Greedy decoding: {STEPS} tokens after {len(PROMPT)}, on {THREADS} threads",
        ["", "Tokens/s", "Times transformers", "Peak MiB"],
        ([name, f"{speed:.1f}", f"{speed / peer_speed:.2f}", f"{done.peak_mib:.0f}"] for name, speed, done in results),
    )


if __name__ == "__main__":
    main()
