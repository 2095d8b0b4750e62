"""Data files and logits, ours and the peers', for the tests of training and adapters."""

import json
import random
import tempfile
from pathlib import Path

import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

IDS = [697, 5, 17, 698, 40, 41, 5, 17, 699, 3, 12]


# How PEFT may hold our factors for all the experts in one matrix.
EXPERT_FORMS = [
    lambda x: x.flatten(0, 1),
    lambda x: x.mT.flatten(0, 1),
    lambda x: x.permute(1, 2, 0).flatten(1),
    lambda x: x.permute(2, 1, 0).flatten(1),
]


def commas(ids):
    return ",".join(map(str, ids))


def id_lists(count, seed=0):
    """Of uneven lengths, over few enough ids that a few steps learn something."""
    draw = random.Random(seed)
    return [draw.choices(IDS, k=draw.randint(5, 25)) for _ in range(count)]


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
    return path


def write_ids(path, lists):
    return write_lines(path, [{"input_ids": ids} for ids in lists])


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def gradient_pairs(run, theirs):
    """Our gradient and theirs for each parameter, after a run of one step at a rate of 0 with no clipping.

    Adam's mean is then a tenth of the gradient, and the weights, which have not moved, say which is which.
    """
    state = load_file(run / "training_state.safetensors")
    names = [name.removeprefix("weight.") for name in state if name.startswith("weight.")]
    assert len(names) == len(theirs)
    for name in names:
        forms = [torch.clone] if state[f"weight.{name}"].dim() == 2 else EXPERT_FORMS
        ((form, match),) = ((f, other) for f in forms for other in theirs if other.equal(f(state[f"weight.{name}"])))
        yield 10 * form(state[f"mean.{name}"]), match.grad


def swap_factors(folder, rank):
    """To the layout in which PEFT takes the outputs of a stack of experts for its inputs."""
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "adapter_model.safetensors").items()}
    for a, b in [(name, name.replace("lora_A", "lora_B")) for name in tensors if "lora_A" in name]:
        down, up = tensors[a].unflatten(0, (-1, rank)), tensors[b].unflatten(1, (rank, -1))
        tensors[a], tensors[b] = up.permute(2, 1, 0).flatten(0, 1), down.permute(2, 1, 0).flatten(1)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "adapter_model.safetensors")


def load(folder):
    config = AutoConfig.from_pretrained(folder)
    auto = AutoModelForImageTextToText if hasattr(config, "vision_config") else AutoModelForCausalLM
    # Its fused attention leaves out the soft cap.
    options = dict(attn_implementation="eager") if config.model_type == "gemma2" else {}
    return auto.from_pretrained(folder, dtype=torch.float32, **options).eval()


def load_peft(base, adapter, **options):
    return PeftModel.from_pretrained(load(base), adapter, **options).eval()


@torch.no_grad()
def their_logits(model, ids=IDS):
    return model(torch.tensor([ids])).logits[0]


def their_loss(model, examples):
    """The mean over all labels of (ids, the index of the first scored id) pairs, each run alone."""
    losses = [
        torch.nn.functional.cross_entropy(
            model(torch.tensor([ids])).logits[0, first - 1 : -1], torch.tensor(ids[first:]), reduction="none"
        )
        for ids, first in examples
    ]
    return torch.cat(losses).mean()


def our_logits(tg, base, adapter=None, ids=IDS):
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out.safetensors")
        tg.run("forward", base, *(["--adapter", adapter] if adapter else []), "--ids", commas(ids), "-o", out)
        return load_file(out)["logits"].clone()


def distance(ours, theirs):
    """The largest difference, relative to the largest value."""
    return ((ours - theirs).abs().max() / theirs.abs().max()).item()
