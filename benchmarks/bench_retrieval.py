"""`eval` on pairs: 1,000 anchors search more and more documents, with a static model made from MiniLM."""

import json
import random

from measure import DATA, TOKENGRAFT, model_folder, print_table, run

ANCHORS = 1000


def main() -> None:
    source, model = model_folder("sentence-transformers/all-MiniLM-L6-v2"), DATA / "minilm-static"
    DATA.mkdir(parents=True, exist_ok=True)
    if not model.exists():
        run([TOKENGRAFT, "embeddings", "static", source, "-o", model])
    vocabulary = json.loads((source / "tokenizer.json").read_text("utf-8"))["model"]["vocab"]
    words, draw, rows = [word for word in vocabulary if word.isalpha()], random.Random(0), []
    data = DATA / "retrieval.jsonl"
    for documents in 100_000, 1_000_000:
        with data.open("w") as file:
            for _ in range(ANCHORS):
                texts = [" ".join(draw.choices(words, k=12)) for _ in range(documents // ANCHORS)]
                anchor = " ".join(texts[0].split()[:4])
                print(json.dumps({"anchor": anchor, "positive": texts[0], "negatives": texts[1:]}), file=file)
        done = run([TOKENGRAFT, "eval", model, "--data", data, "--json"])
        scores = json.loads(done.stdout)
        rows.append([f"{scores['documents']:,}", f"{done.seconds:.1f}", f"{done.peak_mib:.0f}"])
    data.unlink()
    print_table(f"{ANCHORS:,} anchors, and documents of 12 random words", ["Documents", "Seconds", "Peak MiB"], rows)


if __name__ == "__main__":
    main()
