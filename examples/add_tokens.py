"""Adds two tokens to a model folder, trains their rows, and merges them in.

usage: add_tokens.py MODEL OUT
"""

import sys
from pathlib import Path

import tokengraft as tg


def main(source: str, out: Path) -> None:
    base = tg.Checkpoint.open(source)
    edit = tg.add_tokens(base, ["<tool>", "</tool>"], special=True)
    tg.save(tg.apply(edit, base), out / "grown")

    model = tg.load_model(out / "grown")
    documents = model.tokenizer.encode_batch(["Let me look. <tool>weather</tool>"])
    adapter = model.attach(rows=edit.new_ids)
    optimizer = tg.AdamW(adapter, lr=1e-2)
    for _ in range(10):
        optimizer.zero_grad()
        loss = model.loss(documents)
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.3f}")
    adapter.save(out / "adapter")
    tg.merge(out / "grown", out / "adapter", out / "merged", dtype="f32")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
