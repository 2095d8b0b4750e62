"""Ten beams over 100,000 items for 100 prompts, with SmolLM2-135M: `generate` beside transformers' beam search.

usage: bench_beams.py [DTYPE:BATCH ...]   The settings that transformers tries. Its fastest counts.
"""

import json
import random
import sys
from pathlib import Path

from held_out import MODEL
from measure import DATA, ROOT, TOKENGRAFT, Command, print_table, run

ITEMS, PROMPTS, BEAMS = 100_000, 100, 10
LEVELS, SIZE = "abc", 256
HISTORY = 5, 20
SETTINGS = ["bfloat16:2", "bfloat16:5"]


def prepare() -> tuple[Path, Path, Path]:
    """The model with a token for each code, a file of items, and one of prompts that list some."""
    folder, draw = DATA / "beams", random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    model, choices, prompts = folder / "model", folder / "items.txt", folder / "prompts.txt"
    if not model.exists():
        ranges: Command = [word for level in LEVELS for word in ("--range", f"<{level}_{{}}>", str(SIZE))]
        run([TOKENGRAFT, "add-tokens", MODEL, *ranges, "--init", "blend", "-o", model])
    items = [
        "".join(f"<{level}_{number // SIZE**i % SIZE}>" for i, level in enumerate(LEVELS))
        for number in draw.sample(range(SIZE ** len(LEVELS)), ITEMS)
    ]
    choices.write_text("\n".join(items))
    histories = ["".join(draw.sample(items, draw.randint(*HISTORY))) for _ in range(PROMPTS)]
    prompts.write_text("\n".join(f"A customer bought {history}. What comes next?" for history in histories))
    return model, choices, prompts


def main(*settings: str) -> None:
    model, choices, prompts = prepare()
    peer: Command = [sys.executable, ROOT / "benchmarks" / "beams_peer.py", model, choices, prompts, "--beams", BEAMS]
    theirs = json.loads(run([*peer, "--settings", *(settings or SETTINGS)]).stdout)
    fastest = min(each["seconds"] for each in theirs)
    command: Command = [TOKENGRAFT, "generate", model, "--prompts", prompts, "--chat", "--choices", choices]
    ours = []
    for dtype in "f32", "int8":
        made = json.loads(run([*command, "--beams", BEAMS, "--dtype", dtype, "--json"]).stdout)
        texts = [[beam["text"] for beam in result["beams"]] for result in made["results"]]
        ours.append({"setting": f"tokengraft, {dtype}", "seconds": made["seconds"], "texts": texts})
    rows = []
    for each in ours + theirs:
        same = sum(len(set(a) & set(b)) for a, b in zip(each["texts"], ours[0]["texts"], strict=True))
        times = fastest / each["seconds"]
        rows.append([each["setting"], f"{each['seconds']:.1f}", f"{times:.1f}", f"{same / (PROMPTS * BEAMS):.1%}"])
    header = ["", "Seconds", "Times as fast as transformers' fastest", "Items that tokengraft finds in f32"]
    print_table(f"{BEAMS} beams over {ITEMS:,} items for {PROMPTS} prompts, building the trie included", header, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
