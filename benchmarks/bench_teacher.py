"""`adapt --tokenizer`: SmolLM2 with GPT-2's tokenizer, and distilgpt2 as SmolLM2's draft in llama.cpp."""

import argparse
import json
import re
import resource
import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench_adapt import answers
from held_out import MODEL, bits_per_byte, english, split
from measure import DATA, ROOT, TOKENGRAFT, Command, model_folder, print_table, run

DONOR, SMALL = "openai-community/gpt2", "distilbert/distilgpt2"
PROMPTS: list[str] = json.loads((ROOT / "benchmarks" / "draft_prompts.json").read_text())["prompts"]
DRAFTED = 4
ANSWER_TOKENS = 32


def budget(minutes: str, steps: int | None) -> Command:
    return ["--steps", steps] if steps else ["--minutes", minutes]


def trained(command: Command) -> str:
    """Runs it, and says how long it took."""
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    result = json.loads(run([TOKENGRAFT, *command, "--force", "--json"], codes=(0, 1)).stdout)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    return f"{result['steps']} in {result['dtype']}, {seconds / 60:.1f}"


def transplant_rows(args: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    source, donor, text = model_folder(MODEL), model_folder(DONOR), english(folder)
    before = bits_per_byte(source, text)

    def row(name: str, model: Path, cost: str = "") -> list[str]:
        bits = bits_per_byte(model, text)
        return [name, f"{bits:.3f}, {bits / before - 1:+.1%}", answers(model, folder) if cost else "", cost]

    yield ["The source", f"{before:.3f}", answers(source, folder), ""]
    for init in "auto", "linear":
        run([TOKENGRAFT, "transplant", source, "--donor", donor, "--init", init, "-o", folder / init, "--force"])
        yield row(f"transplant --init {init}", folder / init)
    out = folder / "taught"
    cost = trained(["adapt", source, "--tokenizer", donor, *budget(args.minutes, args.steps), "-o", out])
    yield row("adapt --tokenizer", out, cost)

    flags: Command = ["--rows", "new", "--lora-rank", 32, "--batch-size", 2, "--seq-len", 128, "--dtype", "auto"]
    data: Command = ["--data", split("english", folder)[0], *budget(args.minutes, args.plain_steps)]
    cost = trained(["train", folder / "linear", *data, *flags, "-o", folder / "adapter"])
    run([TOKENGRAFT, "merge", folder / "linear", "--adapter", folder / "adapter", "-o", folder / "plain", "--force"])
    yield row("linear, then plain training on Europarl", folder / "plain", cost)


def gguf_of(model: Path, file: Path) -> Path:
    run([TOKENGRAFT, "convert", model, "-o", file, "--dtype", "q8_0", "--force"])
    return file


def drafted_and_accepted(draft: Path, target: Path, prompt: str) -> tuple[int, int]:
    chat = f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n"
    flags = f"-n {ANSWER_TOKENS} -c 256 -t 1 --temp 0 --spec-draft-p-min 0 --spec-draft-n-max {DRAFTED}".split()
    command = ["llama-speculative-simple", "-m", str(target), "-md", str(draft), "-p", chat, *flags]
    for _ in range(3):  # It may exit before its log is written.
        log = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stderr
        if counts := re.search(rb"n_drafted *= (\d+).*?n_accept *= (\d+)", log, re.DOTALL):
            return int(counts[1]), int(counts[2])
    raise RuntimeError(f"{command} gave no counts:\n{log.decode(errors='replace')}")


def draft_rows(args: argparse.Namespace, folder: Path) -> Iterator[list[str]]:
    small, large = model_folder(SMALL), model_folder(MODEL)
    target = gguf_of(large, folder / "target.gguf")

    def row(name: str, model: Path, cost: str = "") -> list[str]:
        draft = gguf_of(model, folder / "draft.gguf")
        drafted, accepted = map(sum, zip(*(drafted_and_accepted(draft, target, p) for p in PROMPTS), strict=True))
        return [name, f"{accepted} of {drafted}, {accepted / drafted:.1%}", cost]

    run([TOKENGRAFT, "transplant", small, "--donor", large, "--draft", "-o", folder / "untrained", "--force"])
    yield row("transplant --draft", folder / "untrained")
    out = folder / "draft"
    cost = trained(["adapt", small, "--tokenizer", large, "--draft", *budget(args.minutes, args.steps), "-o", out])
    yield row("adapt --draft", out, cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["transplant", "draft"], help="default: both")
    parser.add_argument("--minutes", default="5", help="for each run")
    parser.add_argument("--steps", type=int, help="of adapt, in place of the minutes")
    parser.add_argument("--plain-steps", type=int, help="of plain training, in place of the minutes")
    args = parser.parse_args()
    folder = DATA / "teacher"
    folder.mkdir(parents=True, exist_ok=True)
    if args.part != "draft":
        header = ["", "English bits per byte", "Of 50 answers: right, ended", "Steps, CPU minutes"]
        print_table("SmolLM2 with GPT-2's tokenizer", header, transplant_rows(args, folder))
    if args.part != "transplant":
        header = ["", "Drafted tokens accepted", "Steps, CPU minutes"]
        print_table("distilgpt2 as a draft for SmolLM2", header, draft_rows(args, folder))


if __name__ == "__main__":
    main()
