"""llama.cpp as llama-cpp-python builds it for this CPU. Reads a prompt, then decodes greedily, for bench_weights.py.

usage: llama_peer.py MODEL.gguf PROMPT_TOKENS STEPS
"""

import importlib
import json
import os
import sys
import time

if __name__ == "__main__":
    file, prompt, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    threads = len(os.sched_getaffinity(0))
    llama_cpp = importlib.import_module("llama_cpp")
    model = llama_cpp.Llama(
        file, n_ctx=1024, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False
    )
    model.eval([1000])
    start = time.perf_counter()
    for _ in range(steps):
        model.eval([model.sample(temp=0)])
    decoded = time.perf_counter()
    model.reset()
    model.eval(list(range(1000, 1000 + prompt)))
    print(json.dumps({"decode_seconds": decoded - start, "prompt_seconds": time.perf_counter() - decoded}))
