"""Static models of all-MiniLM-L6-v2: how near a fit or training brings them to it, and their speed beside model2vec.

The fit's and the training's settings were chosen on WordNet and Europarl, and so neither is scored here.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from corpora import europarl, news, nltk_corpora
from measure import TOKENGRAFT, model_folder, print_table, run

TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
QUERIES = 1500
ROUNDS = 7

Pairs = list[tuple[str, str]]


def science() -> tuple[Pairs, Pairs]:
    """Each sentence of the science news with the next one: those to learn from, and the last ones, held out."""
    text = (nltk_corpora() / "abc/science.txt").read_text(encoding="latin-1")
    lines = list(dict.fromkeys(line.strip() for line in text.splitlines() if line.strip()))
    pairs = list(zip(lines[::2], lines[1::2], strict=False))
    return pairs[:-QUERIES], pairs[-QUERIES:]


def write_pairs(path: Path, pairs: Pairs) -> Path:
    path.write_text("".join(json.dumps({"anchor": a, "positive": b}) + "\n" for a, b in pairs), encoding="utf-8")
    return path


def scores(model: Path, data: Path) -> Any:
    return json.loads(run([TOKENGRAFT, "eval", model, "--data", data, "--json"]).stdout)


def quality(kind: str, learned: Pairs, held_out: Pairs, plain: Path, scratch: Path) -> None:
    teacher, corpus = model_folder(TEACHER), scratch / "corpus.txt"
    corpus.write_text("".join(text + "\n" for pair in learned for text in pair), encoding="utf-8")
    pairs, test = write_pairs(scratch / "pairs.jsonl", learned), write_pairs(scratch / "test.jsonl", held_out)
    fitted = scratch / "Fitted"
    commands: dict[str, list[str | Path]] = {
        "Fitted": ["embeddings", "static", teacher, "--corpus", corpus],
        "Fitted, in int8": ["convert", fitted, "--dtype", "int8"],
        "Not fitted, trained on pairs": ["train", plain, "--data", pairs],
        "Fitted, then trained on pairs": ["train", fitted, "--data", pairs],
    }
    low, high = scores(plain, test), scores(teacher, test)

    def row(name: str, own: Any, *cost: str) -> list[str]:
        cells = [name]
        for key in "recall_at_1", "ndcg_at_10":
            cells += [f"{own[key]:.3f}", f"{(own[key] - low[key]) / (high[key] - low[key]):.0%}"]
        return [*cells, *cost]

    rows = [row("Not fitted", low, "", "")]
    for name, command in commands.items():
        done = run([TOKENGRAFT, *command, "-o", scratch / name, "--force"])
        rows.append(row(name, scores(scratch / name, test), f"{done.seconds:.0f}", f"{done.peak_mib:.0f}"))
    rows.append(row("The teacher", high, "", ""))
    title = f"{kind}: {len(learned):,} pairs to learn from ({corpus.stat().st_size / 1e6:.1f} MB), {QUERIES:,} held out"
    print_table(title, ["Table", "Recall at 1", "Gap closed", "nDCG at 10", "Gap closed", "Seconds", "Peak MiB"], rows)


def speed(model: Path) -> None:
    """Each round loads both anew, as both remember the words that they have met."""
    from model2vec import StaticModel

    import tokengraft

    rows = []
    for kind, texts in {
        "Sentences": [line for line in europarl("english").splitlines() if line],
        "Articles": [article for _, article in news()],
    }.items():
        seconds: dict[tuple[str, str], list[float]] = {}
        for _ in range(ROUNDS):
            programs: dict[str, Callable[[list[str]], object]] = {
                "ours": tokengraft.load_embedder(model).embed,
                "peer": StaticModel.from_pretrained(model).encode,
            }
            for name, embed in programs.items():
                embed(["model2vec builds its backend in the first call."])
                for call in "first", "again":
                    start = time.perf_counter()
                    embed(texts)
                    seconds.setdefault((name, call), []).append(time.perf_counter() - start)
        for call in "first", "again":
            ours, peer = (statistics.median(seconds[name, call]) for name in ("ours", "peer"))
            rates = [f"{len(texts) / each:,.0f}" for each in (ours, peer)]
            rows.append([f"{len(texts):,} {kind.lower()}", call, *rates, f"{peer / ours:.1f}"])
    print_table("Texts a second", ["Texts", "Call", "tokengraft", "model2vec", "Times as fast"], rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch, plain = Path(folder), Path(folder) / "plain"
        run([TOKENGRAFT, "embeddings", "static", model_folder(TEACHER), "-o", plain])
        quality("Reuters, headline to article", news(), news("test")[:QUERIES], plain, scratch)
        quality("Science news, a sentence to the next", *science(), plain, scratch)
        speed(scratch / "Fitted")


if __name__ == "__main__":
    main()
