"""sentence-transformers' distillation (Reimers and Gurevych 2020), for bench_translations.py.

The whole model learns to give a source and its translation the old vector of the source, by `MSELoss`. Its recipe adds
no tokens, and MiniLM spells Greek letter by letter, so here it first gets WordPiece tokens from `tokenizers`. Their
rows start at their pieces' mean, and learn at a rate of their own. Batches are of like lengths, to save padding.

usage: translations_peer.py MODEL CORPUS COUNT MINUTES OUT
"""

import json
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

STARTED = time.monotonic()
BATCH, BATCHES_SORTED_TOGETHER = 16, 50
RATE, ROW_RATE = 1e-4, 5e-3


def write_extended(source: str, texts: list[str], count: int, folder: str) -> None:
    import torch
    from sentence_transformers import SentenceTransformer

    model: Any = SentenceTransformer(source, device="cpu")
    old = model.tokenizer
    spec = json.loads(old.backend_tokenizer.to_str())
    vocab = spec["model"]["vocab"]
    learned = old.train_new_from_iterator(texts, count, show_progress=False).get_vocab()
    new = [token for token in sorted(learned, key=learned.get) if token not in vocab]
    with torch.no_grad():
        table = model[0].auto_model.resize_token_embeddings(len(vocab) + len(new), mean_resizing=False).weight
        for token in new:
            inner = token.startswith("##")
            pieces = old.backend_tokenizer.model.tokenize(token.removeprefix("##"))
            ids = [piece.id for piece in pieces]
            ids[0] = vocab.get("##" + pieces[0].value, ids[0]) if inner else ids[0]
            vocab[token] = len(vocab)
            table[vocab[token]] = table[ids].mean(0)
    model.save(folder)
    (Path(folder) / "tokenizer.json").write_text(json.dumps(spec), "utf-8")
    (Path(folder) / "vocab.txt").unlink(missing_ok=True)


def batches(pairs: list[dict[str, str]]) -> Iterator[list[dict[str, str]]]:
    draw, pool = random.Random(0), BATCH * BATCHES_SORTED_TOGETHER
    while True:
        draw.shuffle(pairs)
        for start in range(0, len(pairs), pool):
            ordered = sorted(pairs[start : start + pool], key=lambda pair: len(pair["translation"]))
            cut = [ordered[first : first + BATCH] for first in range(0, len(ordered), BATCH)]
            yield from draw.sample(cut, len(cut))


def main(source: str, corpus: str, count: str, minutes: str, out: str) -> None:
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MSELoss

    torch.manual_seed(0)
    pairs = [json.loads(line) for line in Path(corpus).read_text("utf-8").splitlines()]
    teacher = SentenceTransformer(source, device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        write_extended(source, [pair["translation"] for pair in pairs], int(count), folder)
        student: Any = SentenceTransformer(folder, device="cpu").train()
    table = student[0].auto_model.get_input_embeddings().weight
    rest = [tensor for tensor in student.parameters() if tensor is not table]
    optimizer = torch.optim.AdamW([{"params": rest}, {"params": [table]}], weight_decay=0, fused=True)
    old_rows, loss = len(teacher.tokenizer), MSELoss(student)
    targets: dict[str, torch.Tensor] = {}
    start, deadline, steps = time.monotonic(), STARTED + 60 * float(minutes), 0
    for batch in batches(pairs):
        if (left := (deadline - time.monotonic()) / (deadline - start)) <= 0:
            break
        for group, rate in zip(optimizer.param_groups, (RATE, ROW_RATE), strict=True):
            group["lr"] = rate * min(left, (1 - left) / 0.05)
        sides = [[pair[side] for pair in batch] for side in ("source", "translation")]
        if unseen := [text for text in sides[0] if text not in targets]:
            targets.update(zip(unseen, teacher.encode(unseen, convert_to_tensor=True), strict=True))
        loss([student.preprocess(side) for side in sides], torch.stack([targets[text] for text in sides[0]])).backward()
        table.grad[:old_rows] = 0
        optimizer.step()
        optimizer.zero_grad()
        steps += 1
    student.save(out)
    print(
        json.dumps({"steps": steps, "added": student.tokenizer.convert_ids_to_tokens([*range(old_rows, len(table))])})
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
