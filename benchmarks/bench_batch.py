"""32 chat prompts on SmolLM2-135M in f32: in one batch, and one at a time."""

import json

from held_out import MODEL
from measure import DATA, ROOT, TOKENGRAFT, Command, model_folder, print_table, run

PROMPTS, STEPS = 32, 64


def main() -> None:
    DATA.mkdir(parents=True, exist_ok=True)
    questions = list(json.loads((ROOT / "benchmarks" / "questions.json").read_text())["questions"])
    file = DATA / "batch-prompts.txt"
    file.write_text("\n".join(questions[:PROMPTS]))
    command: Command = [TOKENGRAFT, "generate", model_folder(MODEL), "--prompts", file, "--steps", STEPS, "--temp", 0]
    rows = []
    for name, flags in ("Plain", []), ("Through the chat template", ["--chat"]):
        alone, together = (
            json.loads(run([*command, *flags, "--ignore-eos", "--json", "--batch-size", size]).stdout)
            for size in (1, PROMPTS)
        )
        speeds = [f"{PROMPTS * STEPS / result['seconds']:.0f}" for result in (alone, together)]
        same = sum(a == b for a, b in zip(alone["results"], together["results"], strict=True))
        rows.append([name, *speeds, f"{alone['seconds'] / together['seconds']:.1f}", same])
    header = ["Prompts", "Tokens/s, one at a time", "In one batch", "Times", "Equal results"]
    print_table(f"{PROMPTS} prompts of {STEPS} new tokens, reading the prompts included", header, rows)


if __name__ == "__main__":
    main()
