"""PEFT's side of bench_train.py: one epoch, every step timed. It prints the times and some counts as JSON.

usage: train_peer.py SETTINGS        (the JSON that bench_train.py makes)
"""

import json
import sys
import time
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NO_LABEL = -100
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
Example = tuple[list[int], list[int]]
"""Inputs, and the label that follows each."""


def examples_of(tokenizer: Any, data: Path) -> Iterator[Example]:
    for line in map(json.loads, data.read_text("utf-8").splitlines()):
        ids, unscored = line.get("input_ids"), 1
        if messages := line.get("messages"):
            ids = tokenizer.apply_chat_template(messages)["input_ids"]
            unscored = len(tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"])
            while ids[-1] != tokenizer.eos_token_id:
                ids.pop()
        yield ids[:-1], [NO_LABEL] * (unscored - 1) + ids[unscored:]


def padded(examples: list[Example], size: int) -> Iterator[dict[str, torch.Tensor]]:
    """Each batch is padded to its own longest example, as transformers' collators do."""
    for batch in batched(examples, size):
        pad = torch.nn.utils.rnn.pad_sequence
        ids = [torch.tensor(inputs) for inputs, _ in batch]
        labels = pad([torch.tensor(labels) for _, labels in batch], batch_first=True, padding_value=NO_LABEL)
        mask = pad([torch.ones_like(row) for row in ids], batch_first=True)
        yield {"input_ids": pad(ids, batch_first=True), "attention_mask": mask, "shift_labels": labels}


def packed(examples: list[Example], length: int) -> Iterator[dict[str, torch.Tensor]]:
    """No padding, attention confined by the positions, and logits only where there is a label."""
    rows: list[list[Example]] = []
    for example in examples:
        room = (row for row in rows if sum(len(inputs) for inputs, _ in [*row, example]) <= length)
        if (home := next(room, None)) is None:
            rows.append(home := [])
        home.append(example)
    for row in rows:
        labels = torch.tensor([label for _, labels in row for label in labels])
        yield {
            "input_ids": torch.tensor([[token for inputs, _ in row for token in inputs]]),
            "position_ids": torch.cat([torch.arange(len(inputs)) for inputs, _ in row])[None],
            "logits_to_keep": (labels != NO_LABEL).nonzero()[:, 0],
            "shift_labels": labels[labels != NO_LABEL][None],
        }


def train(settings: dict[str, Any]) -> dict[str, Any]:
    device = settings["device"]
    base = AutoModelForCausalLM.from_pretrained(settings["model"], dtype=DTYPES[settings["dtype"]]).to(device)
    if rows := settings["rows"]:
        config = peft.TrainableTokensConfig(token_indices=rows, target_modules=["embed_tokens"])
    else:
        config = peft.LoraConfig(r=settings["rank"], lora_alpha=2 * settings["rank"], target_modules="all-linear")
    model = peft.get_peft_model(base, config).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-4, fused=True)
    examples = list(examples_of(AutoTokenizer.from_pretrained(settings["model"]), Path(settings["data"])))
    batches = list(packed(examples, settings["pack"]) if settings["pack"] else padded(examples, settings["batch"]))

    def step(batch: dict[str, torch.Tensor]) -> None:
        inputs = {name: tensor.to(device) for name, tensor in batch.items()}
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=settings["dtype"] == "bf16"):
            loss = model(**inputs, labels=inputs["shift_labels"], use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # Waits for the device.

    step(next(padded([([1, 2], [2, 3])], 1)))  # Whatever PyTorch sets up on first use is not timed.
    seconds = []
    for batch in batches:
        start = time.perf_counter()
        step(batch)
        seconds.append(time.perf_counter() - start)
    return {
        "seconds": sum(seconds),
        "step_seconds": seconds,
        "tokens": sum(len(inputs) for inputs, _ in examples),
        "padded_tokens": sum(batch["input_ids"].numel() for batch in batches),
        "labels": sum(label != NO_LABEL for _, labels in examples for label in labels),
        "pairs": sum(len(inputs) * (len(inputs) + 1) // 2 for inputs, _ in examples),
        "trained": sum(parameter.numel() for parameter in trained),
    }


def product_speed(settings: dict[str, Any]) -> dict[str, Any]:
    size = 1536 if settings["device"] == "cpu" else 8192
    matrix = torch.randn(size, size, dtype=DTYPES[settings["dtype"]], device=settings["device"])
    times = []
    for _ in range(8):
        start = time.perf_counter()
        (matrix @ matrix.T)[0, 0].item()
        times.append(time.perf_counter() - start)
    return {"gigaflops": 2e-9 * size**3 / min(times)}


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    print(json.dumps(train(given) if "data" in given else product_speed(given)))
