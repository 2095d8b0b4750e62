"""Trains LoRA on cross-entropy plus KL to the unadapted model, which keeps it near what it was.

usage: own_loss.py MODEL DATA OUT
"""

import sys

import torch

import tokengraft as tg


def distance_from_base(student: tg.Pass) -> torch.Tensor:
    """A term gives its sum over the batch; the Trainer divides by the step's labels. tg.kl_term is this one."""
    teacher = student.without_adapter()  # The same loaded model, so no second copy.
    return student.kl_divergence(teacher, "sum")


def main(source: str, data: str, out: str) -> None:
    model = tg.load_model(source)
    adapter = model.attach(lora_rank=8)
    terms = [tg.cross_entropy_term(), tg.LossTerm("kl", distance_from_base, weight=0.5)]
    for step in tg.Trainer(adapter, model.data(data, seq_len=128), terms, steps=20, batch_size=1, learning_rate=2e-3):
        print(f"step {step['step']}: KL {step['terms']['kl']:.3f}, cross-entropy {step['terms']['cross_entropy']:.3f}")
    adapter.save(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
