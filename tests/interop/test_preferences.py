"""DPO, against TRL's trainer."""

import math

import pytest
import torch
from datasets import Dataset
from safetensors.torch import load_file
from transformers import AutoTokenizer

from embedding_models import with_chat_template
from training import distance, gradient_pairs, load, load_peft, metrics, write_lines

trl = pytest.importorskip("trl")

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)
ANSWERS = [
    ("What is red?", "A rose is.", "No."),
    ("Name a fish.", "A carp", "I would rather not say, today."),
    ("Count to three.", "One, two, three.", "One, two, four."),
    ("Hello!", "Good morning.", "Go away"),
]


def turn(role, content):
    return {"role": role, "content": content}


def chat(question, good, bad):
    history = [turn("user", "Hi."), turn("assistant", "Hi!")] if "fish" in question else []
    prompt = [*history, turn("user", question)]
    return {"prompt": prompt, "chosen": [turn("assistant", good)], "rejected": [turn("assistant", bad)]}


def whole_chats(*answer):
    record = chat(*answer)
    return {side: record["prompt"] + record[side] for side in ("chosen", "rejected")}


FORMS = {
    "text": lambda question, good, bad: {"prompt": question, "chosen": f" {good}", "rejected": f" {bad}"},
    "messages": chat,
    "whole chats": whole_chats,
}


def records(form):
    return [FORMS[form](*answer) for answer in ANSWERS]


@pytest.fixture(scope="module")
def base(tiny, tmp_path_factory):
    return with_chat_template(tiny("qwen3"), tmp_path_factory.mktemp("dpo") / "base", TEMPLATE)


@pytest.fixture(scope="module")
def data(base):
    return write_lines(base.parent / "data.jsonl", records("messages"))


@pytest.fixture(scope="module")
def trained(tg, base, data):
    tg.run("train", base, "--data", data, "--lora-rank", 2, "--steps", 3, "--lr", 0.01, "-o", base.parent / "run")
    return base.parent / "run"


def their_step(base, adapter, form, folder, beta):
    """TRL's loss on all the records, its accuracy, and the parameters with their gradients."""
    model = load_peft(base, adapter, is_trainable=True)
    settings = trl.DPOConfig(folder, beta=beta, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to=[])
    trainer = trl.DPOTrainer(
        model,
        ref_model=load(base),
        args=settings,
        train_dataset=Dataset.from_list(records(form)),
        processing_class=AutoTokenizer.from_pretrained(base),
    )
    loss = trainer.compute_loss(model.train(), trainer.data_collator(list(trainer.train_dataset)))
    loss.backward()
    trained = [each for each in model.parameters() if each.grad is not None]
    return loss.item(), trainer._metrics["train"]["rewards/accuracies"][0], trained


@pytest.mark.parametrize(("form", "beta"), [("text", None), ("messages", None), ("whole chats", 0.5)])
def test_loss_gradients_and_accuracy_equal_trls(tg, base, trained, tmp_path, form, beta):
    given = ["--adapter", trained, "--data", write_lines(tmp_path / "d.jsonl", records(form))]
    given += ["--beta", beta] if beta else []
    step = ["--steps", 1, "--lr", 0, "--clip", 0, "--batch-size", 2, "--grad-accum", 2]
    tg.run("train", base, *given, *step, "-o", tmp_path / "run")
    loss, accuracy, parameters = their_step(base, trained, form, tmp_path / "trl", beta or 0.1)
    assert abs(loss - math.log(2)) > 0.01
    assert metrics(tmp_path / "run")[0]["loss"] == pytest.approx(loss, abs=1e-4)
    for ours, theirs in gradient_pairs(tmp_path / "run", parameters):
        assert distance(ours, theirs) < 1e-4
    score = tg.json("eval", base, *given)
    assert (score["loss"], score["preference_accuracy"]) == pytest.approx((loss, accuracy), abs=1e-4)


def test_default_settings_teach_the_preference(tg, base, data, tmp_path):
    run = tg.json("train", base, "--data", data, "--eval-data", data, "--lora-rank", 8, "--epochs", 40, "-o", tmp_path)
    assert metrics(tmp_path)[0]["loss"] == pytest.approx(math.log(2))
    assert run["eval_loss"] < run["last_loss"] < run["first_loss"]
    assert (run["plan"]["task"], run["plan"]["beta"]) == ("preferences", 0.1)
    before, after = (tg.json("eval", base, "--data", data, *flags) for flags in ([], ["--adapter", tmp_path]))
    assert before["preference_accuracy"] == before["chosen_likelier"] < after["preference_accuracy"] == 1
    assert after["loss"] == pytest.approx(run["eval_loss"], abs=1e-5)


def test_a_run_resumes_with_its_own_beta_only(tg, base, data, tmp_path):
    train = ["train", base, "--data", data, "--lora-rank", 2, "--decay", "constant", "--warmup", 0, "-o"]
    tg.run(*train, tmp_path / "whole", "--beta", 0.3, "--steps", 4)
    tg.run(*train, tmp_path / "parts", "--beta", 0.3, "--steps", 2)
    assert "--beta (it was 0.3)" in tg.fails(*train, tmp_path / "parts", "--beta", 0.1, "--steps", 4, "--resume")
    tg.run(*train, tmp_path / "parts", "--steps", 4, "--resume")
    whole, parts = (load_file(tmp_path / name / "adapter_model.safetensors") for name in ("whole", "parts"))
    assert all(torch.equal(whole[name], parts[name]) for name in whole)


def test_a_dry_run_shows_each_side_and_what_the_run_would_refuse(tg, base, tmp_path):
    command = ["train", base, "--data", write_lines(tmp_path / "d.jsonl", records("text")), "--dry-run"]
    chosen, rejected = tg.json(*command)["first_examples"][:2]
    assert chosen["place"].endswith(", chosen")
    assert rejected["place"].endswith(", rejected")
    assert "What is red?⟦ A rose is." in chosen["text"]
    assert "What is red?⟦ No." in rejected["text"]
    assert chosen["text"].count("⟦") == rejected["text"].count("⟦") == 1
    assert "nothing is named to train" in tg.run(*command).stdout
    texts = write_lines(tmp_path / "texts.jsonl", [{"text": "a b"}])
    assert "preferences train alone" in tg.fails(*command, "--eval-data", texts)


def test_other_shapes_of_the_same_records_read_alike(tg, base, data, tmp_path):
    def fingerprint(lines, *flags):
        file = write_lines(tmp_path / "d.jsonl", lines)
        return tg.json("train", base, "--data", file, "--dry-run", *flags)["plan"]["data"]

    repeating = [
        whole | {"prompt": answer[0], "messages": whole["chosen"], "score_chosen": 8}
        for answer, whole in zip(ANSWERS, records("whole chats"), strict=True)
    ]
    renamed = [{"q": each["prompt"], "a": each["chosen"], "rejected": each["rejected"]} for each in records("messages")]
    expected = fingerprint(records("messages"))
    assert fingerprint(repeating) == fingerprint(renamed, "--columns", "prompt=q,chosen=a") == expected
    one_side = ["--dry-run", "--columns", "completion=chosen"]
    assert tg.json("train", base, "--data", data, *one_side)["plan"]["task"] == "next_token"


@pytest.mark.parametrize(
    ("lines", "flags", "cause"),
    [
        ([*records("text"), {"text": "a"}], [], "preferences train alone"),
        ([{"text": "a"}, *records("text")], [], "from a file that holds nothing else"),
        ([{"question": "a", "chosen": "b", "rejected": "c"}], [], 'no "prompt"'),
        ([whole_chats(*ANSWERS[0]) | {"rejected": whole_chats(*ANSWERS[2])["rejected"]}], [], "the same prompt"),
        ([whole_chats(*ANSWERS[0]) | {"prompt": "Another"}], [], "do not repeat"),
        (records("text"), ["--beta", 0], "--beta must be"),
        (records("text"), ["--lower-k", 1], "--lower-k does not apply"),
        ([{"text": "a b"}], ["--beta", 0.1], "--beta does not apply"),
    ],
)
def test_what_cannot_be_learned_is_refused(tg, base, tmp_path, lines, flags, cause):
    file = write_lines(tmp_path / "d.jsonl", lines)
    assert cause in tg.fails("train", base, "--data", file, "--lora-rank", 1, *flags, "-o", tmp_path / "run")
    assert not (tmp_path / "run").exists()
