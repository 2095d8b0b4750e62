"""Gradients, resuming and whole jobs on the device."""

import copy
import random
import signal
import subprocess
import time

import pytest
import torch

from edit_cases import prose, write
from families import CASES, EXAMPLES, random_adapter
from folders import on_the_grid, weights
from tolerance import DTYPES, error
from training import (
    gradient_pairs,
    id_lists,
    load,
    load_peft,
    metrics,
    our_logits,
    their_logits,
    their_loss,
    write_ids,
    write_lines,
)

BOTH = ["--rows", "5,698", "--lora-rank", 8, "--lr", 0.01, "--no-sync"]


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


@pytest.fixture
def assert_gradients(there, tmp_path):
    def check(base, examples, *flags, experts=False):
        peft = random_adapter(load(base), experts)
        peft.save_pretrained(tmp_path / "start", save_embedding_layers=False)
        narrow = copy.deepcopy(peft).bfloat16()
        loss, _ = losses = [their_loss(model, [(ids, 1) for ids in examples]) for model in (peft, narrow)]
        sum(losses).backward()
        exact, rounded = ([each for each in model.parameters() if each.requires_grad] for model in (peft, narrow))
        allowed = 2 * error(flat(each.grad for each in rounded), flat(each.grad for each in exact)) + 0.01

        data = write_ids(tmp_path / "ids.jsonl", examples)
        step = ["--adapter", tmp_path / "start", "--data", data, "--steps", 1, "--lr", 0, "--clip", 0, "--no-sync"]
        for dtype in DTYPES:
            run = there("train", base, *step, *flags, "--dtype", dtype, "-o", tmp_path / dtype)
            assert run["first_loss"] == pytest.approx(loss.item(), rel=1e-5 if dtype == "f32" else 5e-3)
            ours, theirs = zip(*gradient_pairs(tmp_path / dtype, exact), strict=True)
            assert error(flat(ours), flat(theirs)) < (1e-4 if dtype == "f32" else allowed)

    return check


@pytest.mark.parametrize(("kind", "experts"), CASES)
def test_a_packed_batch_has_pefts_loss_and_gradients(assert_gradients, tiny, kind, experts):
    assert_gradients(tiny(kind), EXAMPLES, "--seq-len", 256, "--batch-size", 1, experts=experts)


@pytest.mark.parametrize("flags", [[], ["--checkpoint-activations"], ["--ops", "reference"]])
@pytest.mark.parametrize("lengths", [(513, 513), (512, 512), (400, 2, 77), (300,), (2, 2, 2)])
def test_so_has_each_shape_of_batch_with_wide_heads(assert_gradients, tiny, lengths, flags):
    draw = random.Random(0)
    examples = [draw.choices(range(11, 1003), k=length) for length in lengths]
    assert_gradients(tiny("wide"), examples, "--seq-len", 513, "--batch-size", 2, *flags)


@pytest.mark.parametrize("length", [1024, 2048])
def test_and_so_at_lengths_where_cudnn_has_been_reported_to_give_nan(assert_gradients, tiny, length):
    """The last token is only a label, so attention sees one fewer."""
    examples = [random.Random(0).choices(range(11, 1003), k=length)]
    assert_gradients(tiny("wide"), examples, "--seq-len", length, "--batch-size", 1)


def test_and_so_on_quantised_weights(assert_gradients, tiny, tmp_path):
    base = on_the_grid(tiny("qwen3"), tmp_path / "base")
    assert_gradients(base, EXAMPLES, "--seq-len", 256, "--batch-size", 1, "--weights", "q4")


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_killed_run_resumes_to_the_losses_of_a_whole_one(tg, there, tiny, tmp_path, dtype):
    data, broken = write_ids(tmp_path / "ids.jsonl", id_lists(40)), tmp_path / "broken"
    flags = ["--steps", 100, "--seq-len", 32, "--lora-dropout", 0.1, "--save-every", 7, "--dtype", dtype]
    command = ["train", tiny("llama"), "--data", data, *BOTH[:4], "--no-sync", *flags, "-o"]
    process = subprocess.Popen([tg.path, *map(str, command), broken, "--device", "auto"], stdout=subprocess.DEVNULL)
    while process.poll() is None and not (broken / "training_state.safetensors").exists():
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    there(*command, broken, "--resume")
    there(*command, tmp_path / "whole")
    resumed, whole = ([step["loss"] for step in metrics(tmp_path / name)] for name in ("broken", "whole"))
    assert resumed == pytest.approx(whole, rel=1e-5 if dtype == "f32" else 3e-3)


def test_what_trains_by_default_is_what_peft_loads(tg, there, tiny, tmp_path):
    base, data = tiny("wide"), write_ids(tmp_path / "ids.jsonl", id_lists(40))
    flags = ["--steps", 12, "--grad-accum", 2, "--eval-data", data, "--seq-len", 64, *BOTH]
    run = there("train", base, "--data", data, *flags, "-o", tmp_path / "run")
    assert run["dtype"].lower() == ("bf16" if torch.cuda.is_available() else "f32")
    theirs = their_loss(load_peft(base, tmp_path / "run"), [(ids, 1) for ids in id_lists(40)]).item()
    assert run["eval_loss"] == pytest.approx(theirs, rel=0.02) and theirs < 0.8 * run["first_loss"]
    assert there("eval", base, "--adapter", tmp_path / "run", "--data", data)["loss"] == pytest.approx(theirs, rel=0.02)


ENGRAM = ["--engram-layers", 1, "--engram-rows", 50]
PARTS = [ENGRAM, [*ENGRAM, "--engram-on-host"], ["--lower-k", 1, "--specials", 2], ["--retain", 0.3], ["--rows", "all"]]


@pytest.mark.parametrize("parts", PARTS, ids=lambda parts: " ".join(map(str, parts)))
def test_every_part_of_an_adapter_learns_as_on_the_cpu(tg, there, tiny, tmp_path, parts):
    lines = [dict(prompt="the rain in the north " * n, completion="stays on the plain") for n in (1, 2, 3)]
    data = write_lines(tmp_path / "data.jsonl", lines)
    command = [
        "train",
        tiny("qwen3"),
        "--data",
        data,
        "--steps",
        5,
        "--lr",
        0.003,
        "--lora-rank",
        2,
        *parts,
        "--no-sync",
    ]
    expected = tg.json(*command, "-o", tmp_path / "cpu")["last_loss"]
    for dtype in DTYPES:
        run = there(*command, "--dtype", dtype, "-o", tmp_path / dtype)
        assert run["last_loss"] == pytest.approx(expected, rel=1e-3 if dtype == "f32" else 0.05)


def test_distilled_rows_are_near_the_cpus(tg, there, tiny, tmp_path):
    command = ["extend", tiny("qwen3"), "--corpus", write(tmp_path / "corpus.txt", prose(lines=60)), "--count", 8]
    tg.run(*command, "--init", "pieces", "-o", tmp_path / "start")
    tg.run(*command, "--init", "distill", "-o", tmp_path / "cpu")
    there(*command, "--init", "distill", "-o", tmp_path / "ours")
    start, cpu, ours = (weights(tmp_path / name)["model.embed_tokens.weight"] for name in ("start", "cpu", "ours"))
    assert error(ours - start, cpu - start) < 0.3


def test_adapt_ships_a_better_model_than_it_started_from(tg, there, tiny, tmp_path):
    corpus = write(tmp_path / "corpus.txt", prose(lines=60))
    flags = ["--count", 8, "--steps", 12, "--seq-len", 32, "--lora-rank", 2, "--no-sync"]
    result = there("adapt", tiny("qwen3"), "--corpus", corpus, "-o", tmp_path / "out", *flags)
    assert result["after"]["bits_per_byte"] < result["untrained"]["bits_per_byte"]
    assert error(our_logits(tg, tmp_path / "out"), their_logits(load(tmp_path / "out"))) < 1e-4
