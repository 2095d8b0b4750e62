"""LLoPA on SmolLM2-135M: the time to the first token and the cache, and what it costs in held-out loss.

The conversations are made from English Europarl. Each prompt is a passage of three sentences; one task asks for the
sentence that follows it, and the other to quote one of the three, which takes a close reading of the prompt.
"""

import json
import statistics
import tempfile
from pathlib import Path

from corpora import europarl
from measure import TOKENGRAFT, Command, print_table, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLOPA: Command = ["--lower-k", 22]
LORA: Command = ["--lora-rank", 16]
SYSTEM = "You know the debates of the European Parliament."
PROMPT_TOKENS = 2048
TASKS = ("continue", "quote")
STEPS = 60
HELD_OUT_CHATS = 40


def long_message() -> str:
    """The start of the corpus, cut so that its chat has PROMPT_TOKENS tokens."""

    def count(words: list[str]) -> int:
        command: Command = [TOKENGRAFT, "generate", MODEL, "--chat", "--system", SYSTEM, "--steps", 0, "--json"]
        return int(json.loads(run([*command, "--prompt", " ".join(words)]).stdout)["prompt_tokens"])

    words = europarl("english").split(maxsplit=PROMPT_TOKENS)[: PROMPT_TOKENS * 3 // 4]
    while (missing := PROMPT_TOKENS - count(words)) > 0:
        words += words[: max(missing // 2, 1)]
    return " ".join(words)


def compare_prefill() -> None:
    command: Command = [TOKENGRAFT, "generate", MODEL, "--chat", "--system", SYSTEM, "--prompt", long_message()]
    variants: dict[str, Command] = {"Whole model": [], "K = 22": LLOPA}
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in variants}
    for _ in range(5):  # In turn, so that drift hits both alike.
        for name, flags in variants.items():
            runs[name].append(json.loads(run([*command, "--steps", 1, "--json", *flags]).stdout))
    seconds = {name: statistics.median(one["prompt_seconds"] for one in done) for name, done in runs.items()}
    whole = runs["Whole model"][0]
    print_table(
        f"A chat prompt of {whole['prompt_tokens']} tokens",
        ["", "First token, s", "Times sooner", "Cache, MiB", "Change"],
        (
            [
                name,
                f"{seconds[name]:.2f}",
                f"{seconds['Whole model'] / seconds[name]:.2f}",
                f"{done[0]['cache_bytes'] / 2**20:.1f}",
                f"{100 * (done[0]['cache_bytes'] / whole['cache_bytes'] - 1):+.1f}%",
            ]
            for name, done in runs.items()
        ),
    )


def chats(text: str) -> dict[str, list[str]]:
    """Lines of JSON for each task. No sentence is in two of them."""
    sentences = [line.strip() for line in text.splitlines() if 10 <= len(line.split()) <= 40]
    lines: dict[str, list[str]] = {task: [] for task in TASKS}
    for index in range(len(sentences) // 4):
        *passage, answer = sentences[4 * index : 4 * index + 4]
        task, request = TASKS[index % 2], "Write the next sentence."
        if task == "quote":
            answer = passage[index % 3]
            request = f'Quote the sentence that begins "{" ".join(answer.split()[:3])}".'
        contents = {"system": SYSTEM, "user": f"{' '.join(passage)}\n\n{request}", "assistant": answer}
        messages = [{"role": role, "content": content} for role, content in contents.items()]
        lines[task].append(json.dumps({"messages": messages}) + "\n")
    return lines


def compare_loss(scratch: Path) -> None:
    text = europarl("english")
    (scratch / "train.jsonl").write_text("".join(sum(chats(text[:1_000_000]).values(), [])))
    for task, lines in chats(text[-200_000:]).items():
        (scratch / f"{task}.jsonl").write_text("".join(lines[-HELD_OUT_CHATS:]))

    def losses(*flags: str | int | Path) -> list[str]:
        runs = (
            run([TOKENGRAFT, "eval", MODEL, "--data", scratch / f"{task}.jsonl", "--json", *flags]) for task in TASKS
        )
        return [f"{json.loads(done.stdout)['loss']:.3f}" for done in runs]

    def trained(*flags: str | int | Path) -> list[str]:
        files: Command = ["--data", scratch / "train.jsonl", "-o", scratch / "run", "--force", "--no-sync"]
        run([TOKENGRAFT, "train", MODEL, *files, "--steps", STEPS, "--batch-size", 1, *flags])
        return losses("--adapter", scratch / "run")

    print_table(
        f"Held-out assistant loss, in nats a token; {STEPS} steps of 512 tokens where something trains",
        ["", *(task.title() for task in TASKS)],
        [
            ["Whole model", *losses()],
            ["Whole model, LoRA", *trained(*LORA)],
            ["K = 22, untrained", *losses(*LLOPA)],
            ["K = 22, LoRA", *trained(*LLOPA, *LORA)],
            ["K = 22, LoRA and 4 specials", *trained(*LLOPA, *LORA, "--specials", 4)],
        ],
    )


def main() -> None:
    compare_prefill()
    with tempfile.TemporaryDirectory() as scratch:
        compare_loss(Path(scratch))


if __name__ == "__main__":
    main()
