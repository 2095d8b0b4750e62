"""`--retain`, `--keep` and `--ngram-guide`."""

import random
from collections import Counter

import pytest
import torch

from edit_cases import write
from folders import copy_of, digest
from training import IDS, commas, distance, gradient_pairs, id_lists, load, load_peft, metrics, their_logits, write_ids

DRAW = random.Random(0)
OLD = [DRAW.choices(range(100, 600), k=30) for _ in range(20)]
FLAGS = ["--lora-rank", 4, "--seq-len", 32, "--threads", 1, "--no-sync"]


@pytest.fixture
def data(tmp_path):
    return write_ids(tmp_path / "new.jsonl", id_lists(40))


def test_retention_keeps_the_model_near_what_it_was(tg, tiny, data, tmp_path):
    base = tiny("qwen3")

    def drift(name, *flags):
        tg.run("train", base, "--data", data, *FLAGS, "--steps", 80, "--lr", 0.01, *flags, "-o", tmp_path / name)
        before, after = (
            their_logits(model, OLD[0]).log_softmax(1) for model in (load(base), load_peft(base, tmp_path / name))
        )
        return (before.exp() * (before - after)).sum(1).mean().item()

    free = drift("free")
    assert drift("own", "--retain", 0.5) < free / 2
    assert drift("kept", "--keep", write_ids(tmp_path / "old.jsonl", OLD)) < free / 2


def test_a_chat_models_run_resumes_to_the_same_bits_and_with_the_same_settings_only(tg, tiny, data, tmp_path):
    base = copy_of(tiny("qwen3"), tmp_path / "base")
    turns = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    write(base / "chat_template.jinja", turns + "{% if add_generation_prompt %}assistant: {% endif %}")
    train = [
        "train",
        base,
        "--data",
        data,
        "--lora-rank",
        2,
        "--seq-len",
        64,
        "--threads",
        1,
        "--decay",
        "constant",
        "--warmup",
        0,
    ]
    tg.run(*train, "--retain", 0.5, "--steps", 40, "-o", tmp_path / "whole")
    tg.run(*train, "--retain", 0.5, "--steps", 20, "-o", tmp_path / "parts")
    assert "--retain" in tg.fails(*train, "--retain", 0.25, "--steps", 40, "-o", tmp_path / "parts", "--resume")
    tg.run(*train, "--retain", 0.5, "--steps", 40, "-o", tmp_path / "parts", "--resume")
    weights = [digest(tmp_path / name)["adapter_model.safetensors"] for name in ("whole", "parts")]
    assert weights[0] == weights[1]


@pytest.mark.parametrize(("flags", "cause"), [(["--retain", 1], "below 1"), (["--keep", "absent.txt"], "absent.txt")])
def test_bad_requests_are_refused(tg, tiny, data, tmp_path, flags, cause):
    assert cause in tg.fails("train", tiny("qwen3"), "--data", data, *FLAGS, *flags, "-o", tmp_path / "out")


def kneser_ney(trigrams, context):
    """The distribution after two tokens, by the textbook, less the unigrams' part; and the weight of that."""
    result, left = torch.zeros(700), 1.0
    bigrams = Counter(key[1:] for key in trigrams)
    for counts, start in (trigrams, context), (bigrams, context[1:]):
        followers = {key[-1]: count for key, count in counts.items() if key[:-1] == start}
        for token, count in followers.items():
            result[token] += left * (count - 0.8) / sum(followers.values())
        left *= 0.8 * len(followers) / sum(followers.values()) if followers else 1
    return result, left


@pytest.mark.parametrize("drills", [0, 1e-9], ids=["alone", "beside drills that are too rare to come"])
def test_the_guides_gradient_is_that_of_labels_mixed_with_the_other_labels_counts(tg, tiny, tmp_path, drills):
    base, examples = tiny("qwen3"), [ids + ids[:5] for ids in id_lists(6)] if drills else id_lists(6)
    train = ["train", base, "--data", write_ids(tmp_path / "ids.jsonl", examples), "--seq-len", 256]
    rows = commas(sorted(set(IDS) - {699}))
    tg.run(*train, "--lora-rank", 2, "--rows", rows, "--lr", 0.02, "--steps", 8, "-o", tmp_path / "start")
    still = ["--steps", 1, "--lr", 0, "--clip", 0]
    tg.run(*train, "--adapter", tmp_path / "start", *still, "--ngram-guide", "--drills", drills, "-o", tmp_path / "run")

    places = [key for ids in examples for key in zip([-1, *ids], ids, ids[1:], strict=False)]
    endings = {key[1:] for key in places}
    unigrams = torch.bincount(torch.tensor([label for _, label in endings]), minlength=700) / len(endings)
    guesses = [kneser_ney(Counter(places) - Counter([key]), key[:2]) for key in places]
    counts = torch.stack([some + left * unigrams for some, left in guesses])
    labels = torch.nn.functional.one_hot(torch.tensor([key[2] for key in places]), 700)

    model = load_peft(base, tmp_path / "start", is_trainable=True)
    scores = torch.cat([model(torch.tensor([ids])).logits[0, :-1] for ids in examples]).log_softmax(1)
    of_counts, of_model, share = (counts * labels).sum(1), (scores.detach().exp() * labels).sum(1), 0.5
    pairs = [list(zip([-1, *ids], ids[:-1], strict=False)) for ids in examples]
    guided = torch.tensor([not drills or pair not in each[:at] for each in pairs for at, pair in enumerate(each)])
    assert guided.all() != bool(drills)
    for _ in range(8):
        share = (share * of_counts / (share * of_counts + (1 - share) * of_model))[guided].mean()
    assert 0.1 < share < 0.99
    share = (share * guided).unsqueeze(1)
    (-(share * counts + (1 - share) * labels) * scores).sum(1).mean().backward()
    assert metrics(tmp_path / "run")[0]["loss"] == pytest.approx(-(scores * labels).sum(1).mean().item(), rel=1e-5)
    theirs = [each for each in model.parameters() if each.requires_grad]
    assert max(distance(*pair) for pair in gradient_pairs(tmp_path / "run", theirs)) < 1e-4


def test_auto_leaves_bf16_to_models_whose_logits_it_can_hold(tg, tiny, data, tmp_path):
    model = load(tiny("pythia"))
    with torch.no_grad():
        model.gpt_neox.final_layer_norm.bias += 4
        model.lm_head.weight += 4
    model.save_pretrained(tmp_path / "large")
    assert (
        tg.json("train", tmp_path / "large", "--data", data, *FLAGS, "--dtype", "auto", "-o", tmp_path / "out")["dtype"]
        == "F32"
    )
