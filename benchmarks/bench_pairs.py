"""Training on pairs: speed beside sentence-transformers with PEFT, and what the how-to for search gains and keeps."""

import argparse
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from corpora import news, senses
from measure import DATA, ROOT, TOKENGRAFT, Command, model_folder, print_table, run

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FOLDER = DATA / "pairs"
RANK = 16
LEAD_WORDS = 40


def written(name: str, pairs: Iterable[tuple[str, str]]) -> Path:
    lines = (json.dumps({"anchor": anchor, "positive": positive}) + "\n" for anchor, positive in pairs)
    (FOLDER / name).write_text("".join(lines), "utf-8")
    return FOLDER / name


def result_of(*words: str | int | Path) -> Any:
    return json.loads(run([TOKENGRAFT, *words, "--json"]).stdout)


def speed() -> None:
    model, rows = model_folder(MODEL), []
    for name, pairs in ("Words and definitions", senses()[:640]), ("Headlines and articles", news()[:192]):
        data = written("timed.jsonl", pairs)
        flags: Command = ["--data", data, "--lora-rank", RANK, "-o", FOLDER / "timed", "--force", "--json"]
        peer: Command = [sys.executable, ROOT / "benchmarks/pairs_peer.py", model, data, RANK]
        for program, command in {
            "tokengraft": [TOKENGRAFT, "train", model, *flags],
            "sentence-transformers": [*peer, "0.1"],
            "The same without dropout": [*peer, "0"],
        }.items():
            done = run(command)
            result = json.loads(done.stdout if program == "tokengraft" else done.stdout.splitlines()[-1])
            rate, padding = len(pairs) / result["seconds"], result.get("padding", 0)
            rows.append([name, program, f"{rate:.1f}", f"{done.peak_mib:.0f}", f"{padding:.0%}"])
    print_table(f"{MODEL}, LoRA of rank {RANK}", ["Pairs", "Program", "Pairs/s", "Peak MiB", "Padding"], rows)


def leads(part: str, count: int) -> list[tuple[str, str]]:
    """Headlines, with the first words of their articles. Tables of earnings name no company, so they are left out."""
    starts = ((headline, article.split()[:LEAD_WORDS]) for headline, article in news(part))
    return [(headline, " ".join(words)) for headline, words in starts if "vs" not in words][:count]


def tuned_on(pairs: Path, model: str | Path, name: str) -> Path:
    flags: Command = ["--lora-rank", RANK, "--matryoshka", "128,64", "-o", FOLDER / "adapter", "--force"]
    trained = result_of("train", model, "--data", pairs, *flags)
    print(f"{name}: {trained['tokens']} tokens in {trained['seconds']:.0f} s")
    result_of("merge", model, "--adapter", FOLDER / "adapter", "-o", FOLDER / name, "--force")
    return FOLDER / name


def field() -> None:
    """The commands of docs/search-your-field.md, and the same without new tokens."""
    pairs, held_out = written("pairs.jsonl", leads("training", 3000)), written("held-out.jsonl", leads("test", 1000))
    with_terms = FOLDER / "with-terms"
    corpus: Command = ["--corpus", pairs, "--columns", "text=positive"]
    result_of("extend", MODEL, *corpus, "--count", 200, "-o", with_terms, "--force")
    tuned, plain = tuned_on(pairs, with_terms, "tuned"), tuned_on(pairs, MODEL, "tuned-without-terms")
    sizes = "", "--dims 128 --precision int8", "--precision binary"
    rows = []
    for model, forms in (MODEL, sizes), (with_terms, sizes[:1]), (tuned, sizes), (plain, sizes[:1]):
        for form in forms:
            scores = result_of("eval", model, "--data", held_out, *form.split())
            rows.append([Path(model).name, form, f"{scores['recall_at_1']:.1%}", f"{scores['ndcg_at_10']:.3f}"])
    print_table("Reuters' headlines find their articles", ["Model", "Vectors", "Recall at 1", "nDCG at 10"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (speed, field)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(parts), help="default: all")
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
