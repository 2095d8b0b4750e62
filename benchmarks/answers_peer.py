"""transformers' side of bench_answers.py. It merges the adapter first, and batches prompts of like length."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer


def answer(model: Any, tokenizer: Any, chats: list[Any], batch: int, steps: int) -> list[str]:
    prompts = tokenizer.apply_chat_template([chat[:-1] for chat in chats], add_generation_prompt=True)["input_ids"]
    order = sorted(range(len(chats)), key=lambda i: len(prompts[i]))
    answers: dict[int, str] = {}
    for first in range(0, len(order), batch):
        own = order[first : first + batch]
        inputs = tokenizer.pad({"input_ids": [prompts[i] for i in own]}, padding_side="left", return_tensors="pt")
        made = model.generate(**inputs, max_new_tokens=steps, do_sample=False)[:, inputs["input_ids"].shape[1] :]
        answers.update(zip(own, tokenizer.batch_decode(made, skip_special_tokens=True), strict=True))
    return [answers[i] for i in range(len(chats))]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--adapter")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--settings", nargs="+")
    given = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(given.model)
    chats = [json.loads(line)["messages"] for line in given.data.read_text().splitlines()]
    results = []
    for setting in given.settings:
        dtype, batch = setting.split(":")
        model = AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32)
        if given.adapter:
            model = PeftModel.from_pretrained(model, given.adapter).merge_and_unload()
        for weight in model.parameters():  # The buffers of RoPE stay in f32, as when it is loaded in that type.
            weight.data = weight.data.to(getattr(torch, dtype))
        start = time.perf_counter()
        with torch.inference_mode():
            answers = answer(model, tokenizer, chats, int(batch), given.steps)
        results.append({"setting": setting, "seconds": time.perf_counter() - start, "answers": answers})
    print(json.dumps(results))


if __name__ == "__main__":
    main()
