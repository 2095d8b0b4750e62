"""transformers' side of bench_beams.py. Its trie is a dict, and it batches prompts of like length."""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def search(model: Any, tokenizer: Any, items: list[str], texts: list[str], beams: int, batch: int) -> list[list[str]]:
    following: dict[tuple[int, ...], set[int]] = defaultdict(set)
    for ids in tokenizer(items, add_special_tokens=False)["input_ids"]:
        for place, token in enumerate([*ids, tokenizer.eos_token_id]):
            following[tuple(ids[:place])].add(token)
    chats = [[{"role": "user", "content": text}] for text in texts]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    order = sorted(range(len(prompts)), key=lambda i: len(prompts[i]))
    steps = max(map(len, following)) + 1
    found: dict[int, list[str]] = {}
    for first in range(0, len(order), batch):
        own = order[first : first + batch]
        inputs = tokenizer.pad({"input_ids": [prompts[i] for i in own]}, padding_side="left", return_tensors="pt")
        width = inputs["input_ids"].shape[1]
        made = model.generate(
            **inputs,
            num_beams=beams,
            num_return_sequences=beams,
            max_new_tokens=steps,
            do_sample=False,
            prefix_allowed_tokens_fn=lambda _, ids, start=width: list(following[tuple(ids[start:].tolist())]),
        )
        replies = tokenizer.batch_decode(made[:, width:], skip_special_tokens=True)
        found.update((number, replies[i * beams : (i + 1) * beams]) for i, number in enumerate(own))
    return [found[i] for i in range(len(prompts))]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("choices", type=Path)
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--beams", type=int, required=True)
    parser.add_argument("--settings", nargs="+")
    given = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(given.model)
    items, prompts = given.choices.read_text().splitlines(), given.prompts.read_text().splitlines()
    results = []
    for setting in given.settings:
        dtype, batch = setting.split(":")
        model = AutoModelForCausalLM.from_pretrained(given.model, dtype=getattr(torch, dtype))
        start = time.perf_counter()
        with torch.inference_mode():
            texts = search(model, tokenizer, items, prompts, given.beams, int(batch))
        name = f"transformers, {dtype}, batches of {batch}"
        results.append({"setting": name, "seconds": time.perf_counter() - start, "texts": texts})
    print(json.dumps(results))


if __name__ == "__main__":
    main()
