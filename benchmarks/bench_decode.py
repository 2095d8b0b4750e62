"""Greedy decoding of SmolLM2-135M beside transformers in f32."""

import json
import os
import sys

from measure import ROOT, TOKENGRAFT, model_folder, print_table, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = list(range(1000, 1032))
STEPS = 128
THREADS = len(os.sched_getaffinity(0))


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = str(THREADS)
    folder = model_folder(MODEL)
    ids = ",".join(map(str, PROMPT))
    ours = run([TOKENGRAFT, "generate", folder, "--ids", ids, "--steps", STEPS, "--temp", 0, "--ignore-eos", "--json"])
    peer = run([sys.executable, ROOT / "benchmarks" / "decoder_peer.py", "generate", folder, ids, STEPS])
    assert json.loads(ours.stdout)["ids"] == json.loads(peer.stdout)["ids"], "The two decoded different tokens."

    our_speed, peer_speed = ((STEPS - 1) / json.loads(done.stdout)["decode_seconds"] for done in (ours, peer))
    results = [
        ("tokengraft", our_speed, ours),
        ("transformers", peer_speed, peer),
    ]
    print_table(
        f"Greedy decoding: {STEPS} tokens after {len(PROMPT)}, on {THREADS} threads",
        ["", "Tokens/s", "Times transformers", "Peak MiB"],
        ([name, f"{speed:.1f}", f"{speed / peer_speed:.2f}", f"{done.peak_mib:.0f}"] for name, speed, done in results),
    )


if __name__ == "__main__":
    main()
