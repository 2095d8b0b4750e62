"""Gives items codes, teaches a model which item comes next, and recommends ten.

usage: recommend_items.py ITEMS.txt HISTORIES.txt OUT

ITEMS has an item's text on each line. HISTORIES has a user on each: the items that they chose, in order, by their
lines in ITEMS, counted from 0. The last tenth of the users are held out.
"""

import sys
from pathlib import Path

import tokengraft as tg

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main(items_file: Path, histories_file: Path, out: Path) -> None:
    items = items_file.read_text(encoding="utf-8").splitlines()
    histories = [[int(word) for word in line.split()] for line in histories_file.read_text().splitlines()]

    codes = tg.make_codes(tg.load_embedder(EMBEDDER).embed(items), levels=2, size=32)
    codes.save(out / "codes.jsonl")
    tg.save(tg.apply(tg.add_tokens(MODEL, codes=codes), MODEL), out / "grown")

    texts = codes.texts()
    records = [
        {"prompt": f"After {''.join(texts[item] for item in earlier)} comes", "completion": texts[last]}
        for *earlier, last in histories
    ]
    cut = len(records) * 9 // 10
    tg.train(out / "grown", records[:cut], out / "adapter", lora_rank=8, lr=2e-3, seq_len=64, epochs=2, dtype="auto")

    model = tg.load_model(out / "grown", adapter=out / "adapter")
    scores = tg.evaluate(model, records[cut:], generate=True, beams=10, choices=texts)
    print(f"Hit rate {scores['hit_rate']:.3f}, nDCG {scores['ndcg']:.3f}")

    print(*(f"After\t{items[item]}" for item in histories[-1][:-1]), sep="\n")
    for beam in model.search_beams([records[-1]["prompt"]], 10, choices=texts)[0]:
        print(f"{beam.score:.3f}\t{items[texts.index(beam.text or '')]}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
