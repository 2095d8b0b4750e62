"""transformers' side of bench_decode.py and bench_eval.py. It prints what tokengraft's --json does.

usage: decoder_peer.py generate MODEL IDS STEPS | eval MODEL FILE SEQ_LEN
"""

import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StoppingCriteria


def generate(model: Any, ids: list[int], steps: int) -> dict[str, Any]:
    times: list[float] = []

    class Stopwatch(StoppingCriteria):  # type: ignore[misc]
        def __call__(self, *_: Any, **__: Any) -> Any:
            times.append(time.perf_counter())
            return torch.tensor([False])

    model.generation_config.eos_token_id = None
    made = model.generate(torch.tensor([ids]), max_new_tokens=steps, do_sample=False, stopping_criteria=[Stopwatch()])
    return {"ids": made[0, len(ids) :].tolist(), "decode_seconds": times[-1] - times[0]}


def evaluate(model: Any, tokenizer: Any, text: str, window: int) -> dict[str, Any]:
    """Takes logits only where a token is scored, and keeps no cache."""
    start = time.perf_counter()
    ids = torch.tensor([tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)])
    nats, begin, done = 0.0, 0, 1
    while done < len(ids):
        end = min(begin + window, len(ids))
        logits = model(ids[None, begin : end - 1], logits_to_keep=end - done, use_cache=False).logits[0]
        nats += torch.nn.functional.cross_entropy(logits, ids[done:end], reduction="sum").item()
        del logits
        begin, done = begin + window // 2, end
    seconds = time.perf_counter() - start
    return {"bits_per_byte": nats / math.log(2) / len(text.encode()), "tokens": len(ids) - 1, "seconds": seconds}


def main(task: str, name: str, source: str, count: str) -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.inference_mode():
        if task == "generate":
            result = generate(model, [int(word) for word in source.split(",")], int(count))
        else:
            result = evaluate(model, AutoTokenizer.from_pretrained(name), Path(source).read_text("utf-8"), int(count))
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
