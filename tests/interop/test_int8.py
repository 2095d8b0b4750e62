"""`--dtype int8`, against transformers and PEFT in f32."""

import os

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer

import tokengraft
from families import EXAMPLES, FAMILIES, random_adapter
from training import gradient_pairs, id_lists, load, metrics, their_logits, their_loss, write_ids

pytestmark = pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="no AVX2")

CAPABILITIES = sorted({"avx2", torch.backends.cpu.get_cpu_capability().lower()})
STEP = ["--steps", 1, "--lr", 0, "--clip", 0, "--seq-len", 256, "--dtype", "int8"]
TEXTS = [
    "The committee met on Tuesday to discuss the budget for next year.",
    "Rain is expected in the north, while the south will stay dry and warm.",
    "She opened the door and found a small parcel on the step.",
    "Water boils at one hundred degrees at sea level.",
]


def error(ours, exact):
    return ((ours - exact).norm() / exact.norm()).item()


def gradient_error(run, peft):
    pairs = gradient_pairs(run, [each for each in peft.parameters() if each.requires_grad])
    return error(*(torch.cat([each.flatten() for each in side]) for side in zip(*pairs, strict=True)))


@pytest.mark.parametrize("kind", FAMILIES)
def test_many_tokens_are_rounded_a_little_and_few_not_at_all(tiny, kind):
    model, exact = tokengraft.load_model(tiny(kind), dtype="INT8"), their_logits(load(tiny(kind)), EXAMPLES[5])
    ours = model.logits(EXAMPLES[5])
    errors = [error(*pair) for pair in zip(ours, exact, strict=True)]
    assert 1e-3 < sum(errors) / len(errors) < 0.15
    if kind not in ("gpt-oss", "gemma4-text"):  # In these, any rounding to 7 bits moves a few tokens far.
        assert error(ours, exact) < 0.15
    if kind != "phi3":  # Its angles depend on the length.
        assert error(model.logits(EXAMPLES[5][:9]), exact[:9]) < 1e-4


@pytest.mark.parametrize("flags", [[], ["--weights", "q8"]])
@pytest.mark.parametrize("kind", ["gpt2", "wide"])
def test_gradients_are_near_pefts(tg, tiny, tmp_path, kind, flags):
    peft = random_adapter(load(tiny(kind)), experts=False)
    peft.save_pretrained(tmp_path / "start", save_embedding_layers=False)
    their_loss(peft, [(ids, 1) for ids in EXAMPLES]).backward()
    command = ["train", tiny(kind), "--data", write_ids(tmp_path / "d.jsonl", EXAMPLES), *STEP, *flags]
    command += ["--adapter", tmp_path / "start"]
    for capability in CAPABILITIES:
        tg.run(*command, "-o", tmp_path / capability, env=os.environ | {"ATEN_CPU_CAPABILITY": capability})
        assert gradient_error(tmp_path / capability, peft) < 0.15


def test_a_published_models_gradient_on_short_texts_is_near_pefts(tg, real, tmp_path):
    """Unlike a random model, it has outliers among its activations."""
    base = real("HuggingFaceTB/SmolLM2-135M-Instruct")
    texts = AutoTokenizer.from_pretrained(base)(TEXTS).input_ids
    torch.manual_seed(0)
    peft = get_peft_model(load(base), LoraConfig(r=4, target_modules="all-linear"))
    for name, parameter in peft.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=1e-3)
    peft.save_pretrained(tmp_path / "start")
    their_loss(peft, [(ids, 1) for ids in texts]).backward()
    command = ["train", base, "--data", write_ids(tmp_path / "d.jsonl", texts), "--adapter", tmp_path / "start", *STEP]
    for capability in CAPABILITIES:
        tg.run(*command, "-o", tmp_path / capability, env=os.environ | {"ATEN_CPU_CAPABILITY": capability})
        assert gradient_error(tmp_path / capability, peft) < 0.1


def test_a_run_ends_near_f32s_and_resumes_only_in_its_own_type(tg, tiny, tmp_path):
    command = ["train", tiny("qwen3"), "--data", write_ids(tmp_path / "d.jsonl", id_lists(60)), "--lora-rank", 4]
    command += ["--seq-len", 64, "--lr", 0.003, "--decay", "constant", "--warmup", 0, "--no-sync", "-o"]
    exact = tg.json(*command, tmp_path / "f32", "--steps", 20)
    whole = tg.json(*command, tmp_path / "whole", "--steps", 20, "--dtype", "int8")
    assert whole["dtype"] == "I8" and whole["last_loss"] == pytest.approx(exact["last_loss"], rel=0.01)
    tg.run(*command, tmp_path / "part", "--steps", 8, "--dtype", "int8", "--threads", 1)
    assert "--dtype" in tg.fails(*command, tmp_path / "part", "--steps", 20, "--resume")
    assert tg.json(*command, tmp_path / "part", "--steps", 20, "--dtype", "auto", "--resume")["dtype"] == "I8"
    resumed, straight = ([step["loss"] for step in metrics(tmp_path / name)] for name in ("part", "whole"))
    assert resumed == pytest.approx(straight, rel=1e-3)


def test_it_is_refused_where_it_cannot_run(tg, tiny):
    command = ["generate", tiny("qwen3"), "--ids", 1, "--steps", 1, "--dtype"]
    old_cpu = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    assert "AVX2" in tg.fails(*command, "int8", env=old_cpu)
    assert "tuned ops" in tg.fails(*command, "int8", "--ops", "reference")
    tg.run(*command, "auto", env=old_cpu)
