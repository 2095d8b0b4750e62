"""Static models of all-MiniLM-L6-v2: how near a fit or training brings them to it, and their speed beside model2vec.

The fit's and the training's settings were chosen on WordNet and Europarl, and so neither is scored here.
Give `quality` or `speed` to run only that part.
"""

import itertools
import json
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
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


def speed(models: dict[str, Path]) -> None:
    """Each round loads all anew, as both programs remember the words that they have met."""
    from model2vec import StaticModel

    import tokengraft

    warnings.simplefilter("ignore", tokengraft.TokengraftWarning)
    programs: dict[tuple[str, str], Callable[[], Callable[[list[str]], object]]] = {}
    for dtype, model in models.items():
        programs["ours", dtype] = partial(lambda folder: tokengraft.load_embedder(folder).embed, model)
        programs["peer", dtype] = partial(lambda folder: StaticModel.from_pretrained(folder).encode, model)
    # Its own int8 has one scale for the whole table, and so no weights to multiply by.
    programs["peer", "its int8"] = lambda: StaticModel.from_pretrained(models["f32"], quantize_to="int8").encode
    rows = []
    for kind, texts in {
        "English sentences": [line for line in europarl("english").splitlines() if line],
        "articles": [article for _, article in news()],
        "Greek sentences": [line for line in europarl("greek").splitlines() if line],
    }.items():
        seconds: dict[tuple[str, str, str], list[float]] = {}
        for _ in range(ROUNDS):
            for name, load in programs.items():
                embed = load()
                embed(["model2vec builds its backend in the first call."])
                for call in "first", "again":
                    start = time.perf_counter()
                    embed(texts)
                    seconds.setdefault((*name, call), []).append(time.perf_counter() - start)
        rates = {key: len(texts) / statistics.median(each) for key, each in seconds.items()}
        for dtype, call in itertools.product(models, ("first", "again")):
            ours = rates["ours", dtype, call]
            peer = max(
                rate for (name, its, when), rate in rates.items() if (name, when) == ("peer", call) and dtype in its
            )
            rows.append([f"{len(texts):,} {kind}", dtype, call, f"{ours:,.0f}", f"{peer:,.0f}", f"{ours / peer:.1f}"])
    print_table("Texts a second", ["Texts", "Table", "Call", "tokengraft", "model2vec", "Times as fast"], rows)


def main() -> None:
    parts = sys.argv[1:] or ["quality", "speed"]
    with tempfile.TemporaryDirectory() as folder:
        scratch, plain, small = Path(folder), Path(folder) / "plain", Path(folder) / "small"
        run([TOKENGRAFT, "embeddings", "static", model_folder(TEACHER), "-o", plain])
        if "quality" in parts:
            quality("Reuters, headline to article", news(), news("test")[:QUERIES], plain, scratch)
            quality("Science news, a sentence to the next", *science(), plain, scratch)
        if "speed" in parts:
            run([TOKENGRAFT, "convert", plain, "--dtype", "int8", "-o", small])
            speed({"f32": plain, "int8": small})


if __name__ == "__main__":
    main()
