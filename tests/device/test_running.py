"""Logits, decoding and embeddings on the device."""

import dataclasses
import random

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

from edit_cases import write
from families import FAMILIES
from folders import on_the_grid, read_json
from make_checkpoint import KINDS, make
from tolerance import DTYPES, assert_as_near, error
from training import commas, load, their_logits

IDS = random.Random(0).choices(range(700), k=300)
PROMPTS = ["the rain", "in the north " * 16, "a", "old stone roads, until noon", "x y z " * 7]


@pytest.fixture
def logits(there, tmp_path):
    def run(folder, ids, *flags):
        there("forward", folder, "--ids", commas(ids), "-o", tmp_path / "out.safetensors", "--force", *flags)
        return load_file(tmp_path / "out.safetensors")["logits"].clone()

    return run


@pytest.mark.parametrize("kind", [*FAMILIES, "wide"])
def test_logits_are_transformers(logits, tiny, kind):
    model = load(tiny(kind))
    exact, narrow = their_logits(model, IDS), their_logits(model.bfloat16(), IDS)
    for dtype in DTYPES:
        assert_as_near(logits(tiny(kind), IDS, "--dtype", dtype), exact, narrow, dtype)


def test_one_key_head_and_a_last_query_alone_in_its_block_keep_the_mask(logits, tmp_path):
    kind, ids = KINDS["gemma3"], IDS[: 256 + 33]
    make(dataclasses.replace(kind, config=kind.config | dict(num_key_value_heads=1)), tmp_path / "model")
    exact = their_logits(load(tmp_path / "model"), ids)
    assert error(logits(tmp_path / "model", ids, "--dtype", "f32")[-1], exact[-1]) < 1e-4


@pytest.mark.parametrize("kind", ["gpt2", "gemma3", "gemma4", "gpt-oss", "lfm2", "qwen3.5", "wide"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_batch_decodes_ids_that_transformers_finds_likeliest(there, tiny, tmp_path, kind, dtype):
    model, tokenizer = load(tiny(kind)), AutoTokenizer.from_pretrained(tiny(kind))
    flags = ["--batch-size", 3, "--steps", 20, "--temp", 0, "--ignore-eos", "--dtype", dtype]
    results = there("generate", tiny(kind), "--prompts", write(tmp_path / "p.txt", "\n".join(PROMPTS)), *flags)
    gaps = []
    for prompt, result in zip(PROMPTS, results["results"], strict=True):
        scores = their_logits(model, tokenizer.encode(prompt) + result["ids"])[-21:-1]
        gaps.append((scores.amax(1) - scores[range(20), result["ids"]]) / scores.std())
    assert torch.cat(gaps).mean() < (1e-4 if dtype == "f32" else 0.03)


def test_a_prompt_of_several_passes_sees_its_start(there, tiny):
    prompt = random.Random(1).choices(range(700), k=2060)
    scores = their_logits(load(tiny("wide")), prompt)[-1]
    (chosen,) = there("generate", tiny("wide"), "--ids", commas(prompt), "--temp", 0, "--steps", 1)["ids"]
    assert scores.max() - scores[chosen] < 0.2 * scores.std()


@pytest.mark.parametrize("cuts", [[], ["--top-k", 20], ["--top-k", 300, "--top-p", 0.7]])
def test_a_seed_gives_the_cpus_samples(tg, there, tiny, cuts):
    command = ["generate", tiny("qwen3"), "--ids", "5,6", "--steps", 12, "--seed", 3, "--dtype", "f32", *cuts]
    assert there(*command)["ids"] == tg.json(*command)["ids"]


@pytest.mark.parametrize("width", ["q8", "q4"])
@pytest.mark.parametrize("kind", ["gpt2", "qwen3-moe"])
def test_quantised_weights_that_need_no_rounding_give_transformers_logits(logits, tiny, tmp_path, kind, width):
    base = on_the_grid(tiny(kind), tmp_path / "base")
    assert error(logits(base, IDS, "--weights", width, "--dtype", "f32"), their_logits(load(base), IDS)) < 1e-4


@pytest.mark.parametrize("flags", [[], ["--low-mem"], ["--engram-on-host"]])
def test_moth_decodes_its_own_programs_ids(there, data, flags):
    expected = read_json(data / "moth" / "expected.json")
    flags = [*flags, "--ids", commas(expected["prompt_ids"]), "--steps", 16, "--temp", 0, "--dtype", "f32"]
    assert there("generate", data / "moth" / "exported", *flags)["ids"] == expected["greedy_ids"]


@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert"])
def test_packed_texts_have_the_vectors_that_they_have_alone(there, request, family):
    texts = pytest.importorskip("embedding_models").TEXTS[2:]
    folder = request.getfixturevalue("encoder")(family)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)

    @torch.no_grad()
    def vectors(model):
        ids = (tokenizer(text, truncation=True, max_length=100, return_tensors="pt").input_ids for text in texts)
        return torch.cat([model(each).last_hidden_state.mean(1) for each in ids])

    exact, narrow = vectors(model), vectors(model.bfloat16())
    flags = ["--pooling", "mean", "--max-len", 100, *(word for text in texts for word in ("--text", text))]
    for dtype in DTYPES:
        ours = torch.tensor(there("embed", folder, *flags, "--dtype", dtype)["embeddings"])
        assert_as_near(ours, exact, narrow, dtype)
