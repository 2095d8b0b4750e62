"""examples/recommend_items.py on WordNet's foods, beside three rules that need no model. The histories are made up."""

import math
import random
import re
import shutil
import sys
from collections import Counter
from collections.abc import Callable
from itertools import permutations
from pathlib import Path

import numpy as np

from corpora import foods
from measure import DATA, ROOT, TOKENGRAFT, print_table, run

USERS, DEPTH = 3000, 10
History = list[int]


def write_shop(folder: Path) -> list[History]:
    """Each user likes one kind of food, and chooses three different ones of that kind at random."""
    rng, items, kinds = random.Random(0), list[str](), list[range]()
    for kind in foods():
        if 15 <= len(kind) <= 25:
            kinds.append(range(len(items), len(items) + len(kind)))
            items += kind
    histories = [rng.sample(rng.choice(kinds), 3) for _ in range(USERS)]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "items.txt").write_text("".join(item + "\n" for item in items), encoding="utf-8")
    (folder / "histories.txt").write_text("".join(" ".join(map(str, history)) + "\n" for history in histories))
    return histories


def scores_of(rule: Callable[[History, int], float], count: int, histories: list[History]) -> list[str]:
    """A rule scores an item, given the earlier ones. Those are not offered again."""
    gains = []
    for *earlier, last in histories:
        best = [item for _, item in sorted((-rule(earlier, i), i) for i in range(count) if i not in earlier)[:DEPTH]]
        gains.append(1 / math.log2(2 + best.index(last)) if last in best else 0)
    return [f"{np.mean(np.array(gains) > 0):.3f}", f"{np.mean(gains):.3f}"]


def main() -> None:
    folder = DATA / "shop"
    histories = write_shop(folder)
    items, out = folder / "items.txt", folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    done = run([sys.executable, ROOT / "examples/recommend_items.py", items, folder / "histories.txt", out])
    run([TOKENGRAFT, "embed", "sentence-transformers/all-MiniLM-L6-v2", "--data", items, "-o", out / "items.npy"])
    vectors = np.load(out / "items.npy")
    print(done.stdout, f"That took {done.seconds:.0f} s.", sep="")

    seen, held_out = histories[: USERS * 9 // 10], histories[USERS * 9 // 10 :]
    chosen = Counter(item for history in seen for item in history)
    together = Counter(pair for history in seen for pair in permutations(history, 2))
    cosines = vectors @ vectors.T
    rules: dict[str, Callable[[History, int], float]] = {
        "The most chosen items": lambda earlier, item: chosen[item],
        "The nearest vectors": lambda earlier, item: cosines[earlier, item].sum(),
        "Items chosen together": lambda earlier, item: sum(together[each, item] for each in earlier),
    }
    rows = [["The example", *re.findall(r"\d\.\d+", done.stdout.splitlines()[0])]]
    rows += [[name, *scores_of(rule, len(vectors), held_out)] for name, rule in rules.items()]
    print_table(f"{DEPTH} of {len(vectors)} items, for {len(held_out)} users", ["", "Hit rate", "nDCG"], rows)


if __name__ == "__main__":
    main()
