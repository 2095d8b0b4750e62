"""The decoder's logits and hidden states against transformers'."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

IDS = torch.randint(700, (300,), generator=torch.Generator().manual_seed(0)).tolist()
ABSENT = object()
LLAMA3 = dict(
    rope_type="llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64
)


def listed(ids):
    return ",".join(map(str, ids))


def error(ours, theirs):
    assert ours.shape == theirs.shape and ours.dtype == torch.float32
    return ((ours - theirs).abs().max() / theirs.abs().max()).item()


@pytest.fixture
def forward(tg, tmp_path):
    def run(folder, ids, *flags):
        tg.run("forward", folder, "--ids", listed(ids), "-o", tmp_path / "out.safetensors", "--force", *flags)
        return load_file(tmp_path / "out.safetensors")

    return run


@pytest.fixture
def assert_parity(forward):
    def check(folder, ids=IDS):
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        with torch.no_grad():
            theirs = model(torch.tensor([ids]), output_hidden_states=True)
        for ops in "tuned", "reference":
            ours = forward(folder, ids, "--hidden", "--ops", ops)
            assert error(ours["logits"], theirs.logits[0]) < 1e-4
            assert error(ours["hidden"], theirs.hidden_states[-1][0]) < 1e-4

    return check


@pytest.fixture
def variant(tiny, tmp_path):
    """variant(kind, edit_tensors, **config) is a changed copy of a tiny model."""

    def make(kind, edit_tensors=None, **changes):
        folder = shutil.copytree(tiny(kind), tmp_path / kind)
        config = json.loads((folder / "config.json").read_text()) | changes
        (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not ABSENT}))
        if edit_tensors:
            tensors = load_file(tiny(kind) / "model.safetensors")
            edit_tensors(tensors)
            save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return folder

    return make


@pytest.mark.parametrize(
    "kind", ["gpt2", "llama", "llama-untied-sharded", "mistral", "qwen2-padded", "qwen3", "gemma3"]
)
def test_every_family_matches_transformers(assert_parity, tiny, kind):
    assert_parity(tiny(kind))


OLD = dict(rope_parameters=ABSENT, dtype=ABSENT, torch_dtype="bfloat16")
OPTIONS = {
    "llama 3 scaling": ("llama", dict(rope_parameters=LLAMA3 | dict(rope_theta=500.0))),
    "llama 3 scaling, old": ("llama", OLD | dict(rope_scaling=LLAMA3, rope_theta=500.0, head_dim=ABSENT)),
    "linear scaling, old": ("llama", OLD | dict(rope_scaling=dict(type="linear", factor=4.0), hidden_act="gelu")),
    "no window": ("mistral", dict(sliding_window=None)),
    "some windows": ("mistral", dict(layer_types=["full_attention", "sliding_attention", "full_attention"])),
    "upper windows, old": (
        "qwen2-padded",
        OLD | dict(use_sliding_window=True, sliding_window=5, max_window_layers=1, layer_types=ABSENT),
    ),
    "gemma, old": (
        "gemma3",
        OLD
        | dict(layer_types=ABSENT, sliding_window_pattern=3, rope_theta=900.0, rope_local_base_freq=50.0)
        | dict(rope_scaling=dict(rope_type="linear", factor=8.0), final_logit_softcapping=2.0, query_pre_attn_scalar=5),
    ),
    "scale by depth": ("gpt2", dict(scale_attn_by_inverse_layer_idx=True, scale_attn_weights=False)),
}


@pytest.mark.parametrize("option", OPTIONS)
def test_options_in_old_and_new_spellings_match_transformers(assert_parity, variant, option):
    kind, changes = OPTIONS[option]
    assert_parity(variant(kind, **changes))


def test_llama_biases_are_added(assert_parity, variant):
    def add_biases(tensors):
        torch.manual_seed(0)
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            tensors[name.replace("weight", "bias")] = torch.randn(len(tensors[name])).bfloat16()

    assert_parity(variant("llama", add_biases, attention_bias=True, mlp_bias=True))


def test_a_stored_head_that_differs_from_the_table_is_used_whatever_the_config_says(forward, variant, tiny):
    folder = variant("llama", lambda tensors: tensors.update({"lm_head.weight": -tensors["model.embed_tokens.weight"]}))
    assert torch.equal(forward(folder, IDS)["logits"], -forward(tiny("llama"), IDS)["logits"])


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_models_match_transformers(assert_parity, real, name):
    text = "The committee met on Tuesday, and agreed that 3 + 4 = 7.\n\tdef café(x): return x  # 你好\n" * 3
    assert_parity(real(name), AutoTokenizer.from_pretrained(real(name)).encode(text))


@pytest.mark.parametrize("kind", ["gpt2", "gemma3"])
def test_bf16_stays_near_f32(forward, tiny, kind):
    exact = forward(tiny(kind), IDS)["logits"]
    assert 1e-4 < error(forward(tiny(kind), IDS, "--dtype", "bf16")["logits"], exact) < 0.05


@pytest.mark.parametrize(
    ("kind", "edit", "changes", "cause"),
    [
        ("llama", None, dict(model_type="phi"), "Supported: "),
        ("llama", None, dict(rope_parameters=dict(rope_type="yarn", factor=2.0)), "rope_type is 'yarn'"),
        ("llama", None, dict(vocab_size=701), "has shape [700, 64], but the config calls for [701, 64]"),
        ("llama", None, dict(num_hidden_layers=2), "unexpected tensor, 'model.layers.2."),
        ("llama", None, dict(tie_word_embeddings=False), "lm_head.weight"),
        ("llama", lambda tensors: tensors.pop("model.norm.weight"), {}, "model.norm.weight"),
        (
            "qwen3",
            lambda tensors: tensors.update({"lm_head.weight": tensors["lm_head.weight"].char()}),
            {},
            "quantised",
        ),
        ("gpt2", None, dict(n_layer=10**9), "n_layer"),
    ],
)
def test_a_model_that_cannot_be_run_as_stored_is_refused(tg, variant, tmp_path, kind, edit, changes, cause):
    out = tmp_path / "out.safetensors"
    assert cause in tg.fails("forward", variant(kind, edit, **changes), "--ids", "1", "-o", out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ids", "1,700"], "Id 700 is out of range"),
        (["--ids", listed([1] * 1025)], "context holds 1024"),
        (["--ids", "1", "--device", "abacus"], "'abacus' is not available"),
        (["--ids", "1", "--dtype", "f16"], "f32 or bf16"),
    ],
)
def test_bad_requests_are_refused(tg, tiny, tmp_path, flags, cause):
    assert cause in tg.fails("forward", tiny("gpt2"), "-o", tmp_path / "out.safetensors", *flags)
