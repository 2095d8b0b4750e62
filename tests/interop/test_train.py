"""`train`: what it learns from each form of data, and how a run stops and goes on."""

import json
import signal
import subprocess
import time

import pytest
from safetensors import safe_open
from transformers import AutoModelForCausalLM, AutoTokenizer

from folders import copy_of, digest, update_json
from llopa_reference import CHATS, TEMPLATE, Conversation
from training import distance, id_lists, load, metrics, our_logits, their_loss, write_ids, write_lines

FAST = ["--threads", 1, "--no-sync"]
BOTH = ["--rows", "5,698", "--lora-rank", 2, "--lr", 0.01]
LOOK = ["--lora-rank", 2, "--steps", 1, "--batch-size", 1, "--force", *FAST]
"""One step over all of a small file, whose loss is then the base's."""


@pytest.fixture(scope="module")
def base(tiny, tmp_path_factory):
    """Pads with its end token."""
    folder = copy_of(tiny("llama"), tmp_path_factory.mktemp("chat") / "base")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    update_json(folder / "tokenizer_config.json", pad_token="<|endoftext|>")
    update_json(folder / "config.json", pad_token_id=698)
    return folder


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    return write_ids(tmp_path_factory.mktemp("data") / "ids.jsonl", id_lists(40))


def test_each_form_is_scored_as_alone_in_transformers_with_its_end_token(tg, base, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(base)
    end = [tokenizer.eos_token_id]
    chat = Conversation(tokenizer, CHATS[0])
    examples = [
        (tokenizer("the rain in spain").input_ids + end, 1),
        (tokenizer("one more stays on the plain").input_ids + end, len(tokenizer("one more").input_ids)),
        *((chat.ids[:stop], content) for _, content, stop in chat.turns),
        ([4, 5, 6, 7], 1),
    ]
    forms = [
        {"text": "the rain in spain"},
        {"prompt": "one more", "completion": " stays on the plain"},
        {"messages": CHATS[0]},
        {"input_ids": [4, 5, 6, 7]},
    ]
    run = tg.json("train", base, "--data", write_lines(tmp_path / "data.jsonl", forms), "-o", tmp_path / "run", *LOOK)
    assert run["first_loss"] == pytest.approx(their_loss(load(base), examples).item(), rel=1e-5)


def test_plain_text_is_learned_once_in_windows(tg, base, tmp_path):
    text = "the rain in spain\nstays on the plain\n" * 9
    (tmp_path / "text.txt").write_text(text)
    tokenizer = AutoTokenizer.from_pretrained(base)
    ids = tokenizer(text).input_ids + [tokenizer.eos_token_id]
    command = ["train", base, "--data", tmp_path / "text.txt", "-o", tmp_path / "run"]
    whole = tg.json(*command, *LOOK)
    assert whole["first_loss"] == pytest.approx(their_loss(load(base), [(ids, 1)]).item(), rel=1e-5)
    windows = tg.json(*command, "--lora-rank", 2, "--seq-len", 16, "--force", *FAST)
    assert (windows["tokens"], windows["truncated"]) == (len(ids) - 1, 0)


@pytest.mark.parametrize(
    "bad",
    [b'{"text": "cut', b'{"txt": "a"}', b'{"input_ids": [1, 700]}', b'{"prompt": "a"}', b'{"text": "\xff"}', b"[1]"],
)
def test_a_bad_line_is_reported_by_number_before_anything_is_written(tg, base, tmp_path, bad):
    (tmp_path / "data.jsonl").write_bytes(b'{"text": "good"}\r\n\r\n' + bad + b'\n{"text": "good"}\n')
    assert "line 3" in tg.fails("train", base, "--data", tmp_path / "data.jsonl", "-o", tmp_path / "run", *LOOK)
    assert not (tmp_path / "run").exists()


def test_truncated_and_empty_lines_are_counted(tg, base, tmp_path):
    long = {"prompt": "a", "completion": " b c" * 20}
    data = write_lines(tmp_path / "data.jsonl", [{"input_ids": [1, 2, 3]}, long, {"input_ids": [5]}, long])
    done = tg.run("train", base, "--data", data, "-o", tmp_path / "run", "--max-len", 8, "--json", *LOOK)
    assert json.loads(done.stdout).items() >= {"examples": 3, "truncated": 2, "skipped": 1}.items()
    assert "data.jsonl' line 2" in done.stderr and "data.jsonl' line 3" in done.stderr


def test_accumulation_and_checkpointing_give_the_update_of_one_batch(tg, base, lines, tmp_path):
    def logits(*flags):
        command = ["train", base, "--data", lines, "-o", tmp_path, "--steps", 3, "--seq-len", 32, "--force"]
        tg.run(*command, *BOTH, *FAST, *flags)
        return our_logits(tg, base, tmp_path)

    whole = logits("--batch-size", 6)
    assert distance(logits("--batch-size", 2, "--grad-accum", 3), whole) < 1e-4
    assert distance(logits("--batch-size", 6, "--checkpoint-activations"), whole) < 1e-4
    assert distance(logits("--batch-size", 6, "--seed", 1), whole) > 1e-2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_stopped_run_resumes_to_the_same_bits(tg, base, lines, tmp_path, stop):
    flags = ["--steps", 300, "--seq-len", 32, "--lora-dropout", 0.1, "--save-every", 7, *BOTH, *FAST]
    command, broken = ["train", base, "--data", lines, *flags, "-o"], tmp_path / "broken"
    process = subprocess.Popen([tg.path, *map(str, command), broken], stdout=subprocess.DEVNULL)
    while process.poll() is None and not (broken / "training_state.safetensors").exists():
        time.sleep(0.002)
    process.send_signal(stop)
    assert process.wait() == (130 if stop == signal.SIGINT else -stop)

    assert "--resume" in tg.fails(*command, broken)
    assert "--clip (it was 1" in tg.fails(*command, broken, "--resume", "--clip", 2)
    tg.run(*command, broken, "--resume")
    tg.run(*command, tmp_path / "whole")
    assert digest(broken)["adapter_model.safetensors"] == digest(tmp_path / "whole")["adapter_model.safetensors"]
    assert [step["loss"] for step in metrics(broken)] == [step["loss"] for step in metrics(tmp_path / "whole")]


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(tg, base, lines, tmp_path):
    # Such a decay multiplies the weights by -10,000 at each step.
    flags = ["--lora-rank", 2, "--lr", 1, "--weight-decay", 10001, "--decay", "constant", "--warmup", 0]
    command = ["train", base, "--data", lines, "-o", tmp_path, "--steps", 30, "--save-every", 1, *flags, *FAST]
    assert "not finite" in tg.fails(*command)
    assert our_logits(tg, base, tmp_path).isfinite().all()


def test_validation_gives_evals_loss(tg, base, lines, tmp_path):
    flags = ["--steps", 4, "--eval-data", lines, "--eval-every", 3]
    run = tg.json("train", base, "--data", lines, "-o", tmp_path, *flags, *BOTH, *FAST)
    assert [step["step"] for step in metrics(tmp_path) if "eval_loss" in step] == [3, 4]
    assert run["eval_loss"] == pytest.approx(tg.json("eval", base, "--adapter", tmp_path, "--data", lines)["loss"])


CAPITALS = {
    "Peru": "Lima", "Spain": "Madrid", "Japan": "Tokyo", "Egypt": "Cairo", "Kenya": "Nairobi", "Norway": "Oslo",
    "Greece": "Athens", "Cuba": "Havana", "Poland": "Warsaw", "Austria": "Vienna", "Canada": "Ottawa",
}  # fmt: skip


def write_answers(path):
    return write_lines(path, [{"prompt": f"The capital of {k} is", "completion": f" {v}"} for k, v in CAPITALS.items()])


def test_a_real_model_learns_to_stop_on_a_new_end_token(tg, real, tmp_path):
    grown, adapter, tuned = (tmp_path / name for name in ("grown", "adapter", "tuned"))
    tg.run("add-tokens", real("HuggingFaceTB/SmolLM2-135M-Instruct"), "--role", "eos=<|done|>", "-o", grown)
    flags = ["--rows", "new", "--rows-lr", 0.01, "--lora-rank", 8, "--steps", 30, "--batch-size", 1]
    tg.run("train", grown, "--data", write_answers(tmp_path / "answers.jsonl"), "-o", adapter, *flags)
    tg.run("merge", grown, "--adapter", adapter, "-o", tuned)

    def answer(folder):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        prompt = tokenizer("The capital of Italy is", return_tensors="pt")
        made = AutoModelForCausalLM.from_pretrained(folder).generate(**prompt, max_new_tokens=6, do_sample=False)
        return tokenizer.decode(made[0, prompt.input_ids.shape[1] :])

    assert "<|done|>" not in answer(grown)
    assert answer(tuned) == " Rome<|done|>"


def test_the_example_trains_and_merges_what_it_saved(tg, example, tiny, tmp_path):
    printed = example("fine_tune", tiny("gpt2"), write_answers(tmp_path / "answers.jsonl"), tmp_path)
    first, *_, last = (float(line.split()[-1]) for line in printed.splitlines())
    assert last < first
    assert AutoTokenizer.from_pretrained(tmp_path / "merged").eos_token == "<|done|>"
    assert distance(our_logits(tg, tmp_path / "merged"), our_logits(tg, tiny("gpt2"), tmp_path / "adapter")) < 1e-4


def test_a_dry_run_shows_the_plan_that_the_run_stores_and_a_resume_takes(tg, base, lines, tmp_path):
    command = ["train", base, "--data", lines, "--lora-rank", 2, "-o", tmp_path]
    chosen = ["--steps", 3, "--seq-len", 32, "--batch-size", 2, "--lr", 0.01, "--ngram-guide"]
    plan = tg.json(*command, *chosen, "--dry-run")["plan"]
    assert None not in plan.values()
    assert (plan["task"], plan["steps"], plan["row_learning_rate"], plan["warmup"]) == ("next_token", 3, 0.01, 0.05)
    assert ["learning_rate", "0.01"] in map(str.split, tg.run(*command, *chosen, "--dry-run").stdout.splitlines())
    assert tg.json(*command, *chosen)["plan"] == plan
    with safe_open(tmp_path / "training_state.safetensors", "pt") as state:
        assert json.loads(state.metadata()["plan"]) == plan
    before = digest(tmp_path)
    resumed = tg.json(*command, "--resume", "--dry-run")
    assert (resumed["plan"], resumed["steps_done"]) == (plan, 3)
    assert "has done 3 steps" in tg.fails(*command, "--resume", "--dry-run", "--steps", 2)
    assert "needs the folder" in tg.fails(*command[:-2], "--resume", "--dry-run")
    assert digest(tmp_path) == before
    assert tg.json(*command, "--resume")["plan"] == plan
    command[3] = write_ids(tmp_path / "other.jsonl", id_lists(40, seed=1))
    assert "in its data." in tg.fails(*command, "--resume")
    assert "in its data." in tg.fails(*command, "--resume", "--dry-run")


def test_minutes_that_fit_one_step_give_it_the_whole_rate(tg, tiny, tmp_path):
    data = write_ids(tmp_path / "ids.jsonl", id_lists(8))
    flags = ["--lora-rank", 2, "--lr", 0.01, "--minutes", 1e-9]
    tg.run("train", tiny("qwen3"), "--data", data, *flags, "-o", tmp_path / "run")
    assert [step["learning_rate"] for step in metrics(tmp_path / "run")] == [0.01]
