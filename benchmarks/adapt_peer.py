"""The usual recipe, for bench_adapt.py: `tokenizers` extends, rows start at their pieces' mean, and PEFT trains.

usage: adapt_peer.py MODEL CORPUS COUNT MINUTES DTYPE OUT
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import peft
import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH, LENGTH = 2, 256


def extended(tokenizer: Any, lines: list[str], count: int) -> Any:
    """Appends the merges of a tokenizer trained on the corpus, until they have made `count` new tokens."""
    learned = json.loads(tokenizer.train_new_from_iterator(lines, 4 * count).backend_tokenizer.to_str())
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    vocab, size = spec["model"]["vocab"], len(tokenizer)
    for left, right in learned["model"]["merges"]:
        if len(vocab) < size + count and left in vocab and right in vocab and left + right not in vocab:
            vocab[left + right] = len(vocab)
            spec["model"]["merges"].append([left, right])
    return Tokenizer.from_str(json.dumps(spec))


def main(source: str, corpus: str, count: str, minutes: str, dtype: str, out: str) -> None:
    deadline = time.monotonic() + 60 * float(minutes)
    torch.manual_seed(0)
    old, lines = AutoTokenizer.from_pretrained(source), Path(corpus).read_text("utf-8").splitlines(keepends=True)
    new = extended(old, lines, int(count))
    base = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    rows = list(range(len(old), new.get_vocab_size()))
    table = base.resize_token_embeddings(new.get_vocab_size(), mean_resizing=False).weight.data
    for row in rows:
        table[row] = table[[piece.id for piece in old.backend_tokenizer.model.tokenize(new.id_to_token(row))]].mean(0)
    config = peft.LoraConfig(r=32, lora_alpha=64, target_modules="all-linear", trainable_token_indices=rows)
    model = peft.get_peft_model(base, config).train()
    named = [(name, tensor) for name, tensor in model.named_parameters() if tensor.requires_grad]
    rates = {"lora": 1e-3, "trainable_tokens": 5e-3}
    optimizer = torch.optim.AdamW(
        [{"params": [t for name, t in named if key in name]} for key in rates], weight_decay=0
    )
    ids = torch.tensor([token for line in new.encode_batch(lines) for token in line.ids])
    start, steps = time.monotonic(), 0
    while (left := (deadline - time.monotonic()) / (deadline - start)) > 0:
        for group, rate in zip(optimizer.param_groups, rates.values(), strict=True):
            group["lr"] = rate * min(left, (1 - left) / 0.05)
        batch = torch.stack([ids[first : first + LENGTH] for first in torch.randint(len(ids) - LENGTH, (BATCH,))])
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "BF16"):
            loss = model(batch, labels=batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_([tensor for _, tensor in named], 1.0)
        optimizer.step()
        optimizer.zero_grad()
        steps += 1
    model.merge_and_unload().save_pretrained(out)
    old.save_pretrained(out)
    new.save(f"{out}/tokenizer.json")
    print(json.dumps({"steps": steps}))


if __name__ == "__main__":
    main(*sys.argv[1:])
