"""In the types that round, a text's result is the same in any batch."""

import random

import pytest
import torch

import tokengraft
from edit_cases import write
from embedding_models import TEXTS, ours
from families import EXAMPLES
from training import write_ids

HAS_INT8 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
DRAW = random.Random(0)
PROMPTS = [DRAW.choices(range(11, 600), k=length) for length in [1, 2, 5, 31, 32, 50] * 6]

pytestmark = [
    pytest.mark.parametrize("dtype", ["int8", "bf16"]),
    pytest.mark.skipif(not HAS_INT8, reason="no AVX2"),
]


@pytest.mark.parametrize(
    ("kind", "weights"),
    [("qwen3", "q4"), *((kind, None) for kind in ("gpt2", "qwen3", "gemma4", "granite", "qwen3.5", "mixtral"))],
)
def test_a_sample_with_an_adapter(tiny, kind, weights, dtype):
    model = tokengraft.load_model(tiny(kind), dtype=dtype, weights=weights)
    torch.manual_seed(0)
    for parameter in model.attach(lora_rank=2, engram_layers=[1]).parameters():
        parameter.data.normal_(std=0.2)
    together = model.generate_all(PROMPTS, batch_size=34, steps=12, seed=3)
    assert together == [model.generate(prompt, steps=12, seed=3) for prompt in PROMPTS]


def test_a_sample_of_a_published_model(tg, real, tmp_path, dtype):
    file = write(tmp_path / "prompts.txt", "\n".join(f"The story of number {i} begins" for i in range(33)))
    command = ["generate", real("HuggingFaceTB/SmolLM2-135M-Instruct"), "--dtype", dtype, "--steps", 6, "--temp", 1.5]
    together = tg.json(*command, "--prompts", file)["results"]
    for i in 0, 7, 31:
        assert together[i]["ids"] == tg.json(*command, "--prompt", f"The story of number {i} begins")["ids"]


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_a_vector(tg, encoder, family, dtype):
    together = ours(tg, encoder(family), "--dtype", dtype)
    for i in 0, 6:
        alone = ours(tg, encoder(family), "--dtype", dtype, texts=[TEXTS[i]])
        torch.testing.assert_close(alone[0], together[i], atol=1e-6, rtol=1e-6)


def test_a_score(tg, tiny, tmp_path, dtype):
    def nats(lists):
        result = tg.json("eval", tiny("qwen3"), "--data", write_ids(tmp_path / "d.jsonl", lists), "--dtype", dtype)
        return result["loss"] * result["tokens"]

    assert nats(EXAMPLES[:4]) == pytest.approx(sum(nats([ids]) for ids in EXAMPLES[:4]), rel=1e-6)
