"""Exact match on 200 held-out chats with SmolLM2-135M: `eval --generate` beside transformers' batched `generate`.

usage: bench_answers.py [DTYPE:BATCH ...]   The settings that transformers tries. Its fastest counts.
"""

import json
import random
import sys
from pathlib import Path

from held_out import MODEL
from measure import DATA, ROOT, TOKENGRAFT, Command, model_folder, print_table, run

STEPS = 64
SETTINGS = ["bfloat16:13", "bfloat16:25", "bfloat16:50", "float32:25", "float32:50"]
TOOLS = {
    "book_table": ("Books a table at a restaurant", ["city", "day", "people"]),
    "find_train": ("Finds trains between two cities", ["from", "to", "day"]),
    "get_weather": ("Gives the weather forecast", ["city", "day"]),
    "send_message": ("Sends a short message to a contact", ["name", "text"]),
}
REQUESTS = {
    "book_table": ["We are {people} for dinner in {city} on {day}. Can you get us a table?",
                   "On {day} I need a restaurant in {city}, for {people} people."],
    "find_train": ["How do I get from {from} to {to} by rail on {day}?",
                   "I have to be in {to} on {day}, and I live in {from}. Any trains?"],
    "get_weather": ["Should I pack an umbrella for {city} on {day}?", "{city}, {day}: how warm will it be?"],
    "send_message": ["Please tell {name} that {text}.", "Let {name} know {text}, thanks."],
}  # fmt: skip
CITIES = "Oslo Lyon Porto Graz Turin Ghent Leeds Basel Krakow Malmo Seville Bremen Cork Brno Split Tartu".split()
VALUES = {
    "day": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split(),
    "people": list("23456789"),
    "name": "Ada Bruno Chloe Dmitri Elif Farid Greta Hugo Ines Jonas Keiko Luca".split(),
    "text": [
        f"the {thing} is {state}"
        for thing in ("meeting", "parcel", "train", "dinner", "report")
        for state in ("late", "ready", "cancelled", "on its way")
    ],
}
SYSTEM = "Answer each request with a call of one of these tools, as JSON with a name and arguments.\n" + "\n".join(
    json.dumps({"name": name, "description": what, "parameters": keys}) for name, (what, keys) in TOOLS.items()
)


def exchanges(count: int) -> list[tuple[str, str]]:
    """Distinct requests, each with the call that answers it."""
    draw = random.Random(0)
    made: dict[str, str] = {}
    while len(made) < count:
        name = draw.choice(list(TOOLS))
        arguments = {key: draw.choice(VALUES.get(key, CITIES)) for key in TOOLS[name][1]}
        made[draw.choice(REQUESTS[name]).format(**arguments)] = json.dumps({"name": name, "arguments": arguments})
    return draw.sample(list(made.items()), count)


def write_chats(path: Path, pairs: list[tuple[str, str]], with_tools: list[bool]) -> Path:
    with path.open("w") as file:
        for (request, call), tools in zip(pairs, with_tools, strict=True):
            turns = [("system", SYSTEM)] * tools + [("user", request), ("assistant", call)]
            print(json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]}), file=file)
    return path


def prepare() -> tuple[dict[str, Path], Path]:
    """The held-out chats by their system prompt, and an adapter that has learned from others."""
    folder, pairs = DATA / "answers", exchanges(440)
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "adapter" / "adapter_config.json").exists():
        data = write_chats(folder / "train.jsonl", pairs[200:], [i % 5 == 0 for i in range(240)])
        options: Command = ["--lora-rank", 8, "--batch-size", 1, "--lr", "0.001", "--dtype", "auto"]
        run([TOKENGRAFT, "train", MODEL, "--data", data, *options, "-o", folder / "adapter"])
    kinds = {"Four tools": True, "The template's own": False}
    return {
        name: write_chats(folder / f"held-out-{tools}.jsonl", pairs[:200], [tools] * 200)
        for name, tools in kinds.items()
    }, folder / "adapter"


def main(*settings: str) -> None:
    held_out, adapter = prepare()
    model, answers = model_folder(MODEL), adapter.parent / "answers.jsonl"
    rows = []
    for system, data in held_out.items():
        for name, given in ("Fine-tuned", ["--adapter", str(adapter)]), ("Base", []):
            command: Command = [TOKENGRAFT, "eval", model, *given, "--data", data, "--generate", "--json"]
            ours = json.loads(run([*command, "--steps", STEPS, "-o", answers, "--force"]).stdout)
            texts = [json.loads(line)["answer"] for line in answers.read_text().splitlines()]
            peer: Command = [sys.executable, ROOT / "benchmarks" / "answers_peer.py", model, data, *given]
            tried = json.loads(run([*peer, "--steps", STEPS, "--settings", *(settings or SETTINGS)]).stdout)
            best = min(tried, key=lambda each: each["seconds"])
            row = [system, name, f"{ours['exact_match']:.1%}", f"{ours['seconds']:.1f}", f"{best['seconds']:.1f}"]
            equal = sum(a == b for a, b in zip(texts, best["answers"], strict=True))
            rows.append([*row, best["setting"], f"{best['seconds'] / ours['seconds']:.1f}", equal])
    header = ["System prompt", "Model", "Exact match", "Seconds", "transformers", "With", "Times", "Equal answers"]
    print_table("200 held-out chats, without the time to load the model", header, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
