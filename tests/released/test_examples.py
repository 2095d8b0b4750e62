"""The released examples compile unchanged, and do what their first lines say."""

import json
import re
import sys
from pathlib import Path

import pytest

from folders import copy_of
from make_checkpoint import make_tokenizer

EXAMPLES = Path(__file__).parent / "examples"

# The arguments, and a pattern that the output has.
PROGRAMS = {
    "add_tokens": (["MODEL", "out"], "<tool> has id 49152"),
    "compress_ids": (["MODEL"], r"^\[0, ?1, ?2,"),
    "embed_texts": (
        ["sentence-transformers/all-MiniLM-L6-v2", "a cat", "the dog", "a cat"],
        r"(?m)^(1|0\.9999)\S*\ta cat$",
    ),
    "extract_embeddings": (["MODEL", " cat", "table.npy"], r"has norm 0\.\d+\n(.*\t.*\n){5}"),
    "llopa_generate": (["MODEL", 2, "Hello"], r"(?s)whole model, \d+ bytes.*LLoPA, \d+ bytes"),
    "mark_chat": (["MODEL", "messages.json"], '"role": ?"assistant"'),
    "resize_vocabulary": (["tiny", "out"], r"\[262, 8\] -> \[320, 8\]"),
}
# The arguments. Each prints its loss before and after training, in that order.
TRAINERS = {
    "engram_adapter": ["tiny", "domain.txt", "out"],
    "fine_tune": ["tiny", "answers.jsonl", "out"],
    "llopa_specials": ["tiny", 1, "chats.jsonl", "out"],
    "own_loss": ["tiny", "domain.txt", "out"],
    "own_training_loop": ["out"],
}


@pytest.fixture(autouse=True)
def tiny_model(data, desk):
    copy_of(data / "stored/v1/base", desk / "tiny")


def assert_loss_falls(printed):
    losses = [float(line.split()[-1]) for line in printed.splitlines()]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_prints_its_result(launch, name):
    arguments, pattern = PROGRAMS[name]
    assert re.search(pattern, launch(f"released_{name}", *arguments))


@pytest.mark.parametrize("name", TRAINERS)
def test_a_training_loop_lowers_the_loss(launch, name):
    assert_loss_falls(launch(f"released_{name}", *TRAINERS[name]))


def test_a_moth_grows(launch, data, desk):
    folder = copy_of(data / "moth/exported", desk / "moth")
    make_tokenizer(300, seed=0).backend_tokenizer.save(str(folder / "tokenizer.json"))
    assert 300 in json.loads(launch("released_grow_engram_model", "moth", "out", "a <tool>"))["prompt_ids"]


def test_the_python_example_lowers_the_loss(launch, desk):
    assert_loss_falls(launch(sys.executable, EXAMPLES / "add_tokens.py", "tiny", "out"))
    assert (desk / "out/merged/model.safetensors").exists()


def test_the_python_loop_with_its_own_loss_lowers_it(launch):
    assert_loss_falls(launch(sys.executable, EXAMPLES / "own_loss.py", "tiny", "domain.txt", "out"))


def test_the_demo_loads_in_transformers(launch):
    assert "tokens: ['<tool>', 'search', '</tool>']" in launch("bash", EXAMPLES / "demo.sh", "out")


def test_adapters_mix(launch):
    assert "bits per byte" in launch("bash", EXAMPLES / "mix_adapters.sh", "MODEL", "chats.jsonl", "out").lower()
