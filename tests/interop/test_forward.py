"""The decoder's logits and hidden states against transformers'."""

import dataclasses
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from families import FAMILIES
from make_checkpoint import KINDS, LONGROPE, YARN, make
from training import load, their_logits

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
        model = load(folder)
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


@pytest.mark.parametrize("kind", [*FAMILIES, "llama-untied-sharded"])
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
    "yarn": ("llama", dict(rope_parameters=YARN | dict(beta_fast=8, beta_slow=0.5, mscale=2.0, mscale_all_dim=0.5))),
    "yarn past the stated context, old": (
        "qwen3",
        OLD | dict(rope_scaling=dict(type="yarn", factor=8.0, attention_factor=1.5), max_position_embeddings=40),
    ),
    "dynamic, old": ("llama", OLD | dict(rope_scaling=dict(type="dynamic", factor=2.0), max_position_embeddings=40)),
    "short longrope": ("phi3", dict(original_max_position_embeddings=400, sliding_window=9)),
    "longrope, old": (
        "phi3",
        OLD
        | dict(
            rope_scaling={k: v for k, v in LONGROPE.items() if k.endswith(("t_factor", "g_factor"))}
            | dict(type="longrope")
        )
        | dict(partial_rotary_factor=0.75, rope_theta=300.0),
    ),
    "plain phi, old": ("phi3", OLD | dict(rope_scaling=None, partial_rotary_factor=ABSENT)),
    "listed rope": (
        "smollm3",
        dict(no_rope_layers=[0, 1, 0, 1], use_sliding_window=True, sliding_window=6, layer_types=ABSENT),
    ),
    "rope interval, old": ("smollm3", OLD | dict(no_rope_layers=ABSENT, no_rope_layer_interval=2)),
    "olmo 2, old": ("olmo2", OLD | dict(rope_theta=5e5, rms_norm_eps=0.1)),
    "olmo 3, old": ("olmo3", OLD | dict(rope_theta=5e5, rope_scaling=YARN | dict(rope_theta=5e5), layer_types=ABSENT)),
    "granite defaults": ("granite", OLD | dict.fromkeys(["logits_scaling", "attention_multiplier"], ABSENT)),
    "granite without rope": ("granite4", dict(position_embedding_type="nope", layer_types=["attention"] * 3)),
    "no caps": ("gemma2", dict(attn_logit_softcapping=None, final_logit_softcapping=None)),
    "default caps, old": (
        "gemma2",
        OLD
        | dict.fromkeys(["attn_logit_softcapping", "final_logit_softcapping", "layer_types"], ABSENT)
        | dict(query_pre_attn_scalar=1),
    ),
    "ministral window": ("ministral3", dict(sliding_window=7)),
    "glm, old": ("glm4", OLD | dict(partial_rotary_factor=0.25, rope_theta=50.0)),
    "serial pythia, old": (
        "pythia",
        OLD | dict(use_parallel_residual=False, rotary_pct=0.5, rotary_emb_base=70, hidden_act="gelu_fast"),
    ),
    "lfm2, old": (
        "lfm2",
        OLD | dict(layer_types=ABSENT, block_ff_dim=96, intermediate_size=ABSENT, norm_eps=0.1, rope_theta=80.0),
    ),
    "qwen 3.5 by interval": (
        "qwen3.5-text",
        OLD | dict(layer_types=ABSENT, full_attention_interval=2, partial_rotary_factor=0.5, hidden_act="gelu"),
    ),
    "gemma 4, first form": ("gemma4-text", dict(per_layer_config=ABSENT, global_head_dim=32, rope_parameters=ABSENT)),
    "unnormalised experts, old": (
        "qwen3-moe",
        OLD
        | dict(
            norm_topk_prob=False, num_experts=6, num_local_experts=ABSENT, use_sliding_window=True, sliding_window=5
        ),
    ),
    "all experts, old": ("mixtral", OLD | dict(num_experts_per_tok=4, sliding_window=11)),
    "gpt-oss, old": (
        "gpt-oss",
        OLD | dict(rope_scaling=YARN | dict(truncate=False), layer_types=ABSENT, swiglu_limit=7.0),
    ),
}


@pytest.mark.parametrize("option", OPTIONS)
def test_options_in_old_and_new_spellings_match_transformers(assert_parity, variant, option):
    kind, changes = OPTIONS[option]
    assert_parity(variant(kind, **changes))


SHAPES = {
    "olmo3": dict(attention_bias=True, num_key_value_heads=1, tie_word_embeddings=True),
    "smollm3": dict(attention_bias=True, mlp_bias=True, tie_word_embeddings=False),
    "glm4": dict(attention_bias=False),
    "pythia": dict(attention_bias=False, tie_word_embeddings=True),
    "lfm2": dict(conv_bias=True, conv_L_cache=5, block_ffn_dim_multiplier=1.3),
    "qwen3.5-text": dict(
        linear_key_head_dim=70,
        linear_value_head_dim=12,
        linear_num_value_heads=6,
        linear_conv_kernel_dim=2,
        attention_bias=True,
    ),
    "gemma4-text": dict(
        attention_k_eq_v=True, num_global_key_value_heads=1, hidden_size_per_layer_input=0, num_kv_shared_layers=0
    ),
    "qwen3-moe": dict(mlp_only_layers=[1], num_experts_per_tok=1),
    "gpt-oss": dict(attention_bias=False, initializer_range=0.3),
}


@pytest.mark.parametrize("kind", SHAPES)
def test_options_that_change_the_tensors_match_transformers(assert_parity, tmp_path, kind):
    make(dataclasses.replace(KINDS[kind], config=KINDS[kind].config | SHAPES[kind]), tmp_path / "model")
    assert_parity(tmp_path / "model")


@pytest.mark.parametrize("kind", ["mixtral", "qwen3-moe", "gemma3-vision", "mistral3", "pythia"])
def test_the_layout_that_transformers_holds_in_memory_runs_too(forward, tiny, tmp_path, kind):
    load(tiny(kind)).save_pretrained(tmp_path / "model", save_original_format=False)
    assert set(load_file(tmp_path / "model/model.safetensors")) != set(load_file(tiny(kind) / "model.safetensors"))
    assert error(forward(tmp_path / "model", IDS)["logits"], forward(tiny(kind), IDS)["logits"]) < 1e-5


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


def test_pythia_matches_transformers_as_well_as_that_matches_itself(assert_parity, forward, real):
    folder = real("EleutherAI/pythia-160m")
    encode = AutoTokenizer.from_pretrained(folder).encode
    assert_parity(folder, encode("The capital of France is Paris, and the capital of Italy is"))
    # Its attention scores grow so large in a longer text that rounding shows.
    ids, model = encode("The committee met on Tuesday, and agreed that 3 + 4 = 7.\n" * 6), load(folder)
    exact = their_logits(load(folder).double(), ids).float()
    fused = their_logits(model, ids)
    model.set_attn_implementation("eager")
    their_error = max(error(fused, exact), error(their_logits(model, ids), exact))
    assert error(forward(folder, ids)["logits"], exact) < max(10 * their_error, 1e-4)


@pytest.mark.parametrize("kind", ["gpt2", "gemma3", "gemma4", "lfm2", "qwen3.5"])
def test_bf16_stays_as_near_f32_as_transformers_does(forward, tiny, kind):
    exact = forward(tiny(kind), IDS)["logits"]
    theirs = their_logits(load(tiny(kind)).bfloat16(), IDS).float()
    assert 1e-4 < error(forward(tiny(kind), IDS, "--dtype", "bf16")["logits"], exact) < 2 * error(theirs, exact)


@pytest.mark.parametrize(
    ("kind", "edit", "changes", "cause"),
    [
        ("llama", None, dict(model_type="phi"), "Supported: "),
        ("llama", None, dict(rope_parameters=dict(rope_type="axial", factor=2.0)), "rope_type is 'axial'"),
        ("gemma4-text", None, dict(enable_moe_block=True), "enable_moe_block"),
        ("gemma4-text", None, dict(per_layer_config={"2": dict(sliding_window=3)}), "per_layer_config.2"),
        ("gemma4-text", None, dict(num_kv_shared_layers=4), "num_kv_shared_layers"),
        ("granite4", None, dict(layer_types=["mamba"] * 3), "layer_types"),
        ("gpt-oss", None, dict(swiglu_limit=3), "swiglu_limit"),
        ("mixtral", None, dict(num_experts_per_tok=5), "num_experts_per_tok"),
        ("phi3", None, dict(rope_parameters=LONGROPE | dict(long_factor=[1.0])), "long_factor"),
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
        (["--ids", "1", "--dtype", "f16"], "f32, bf16 or int8"),
    ],
)
def test_bad_requests_are_refused(tg, tiny, tmp_path, flags, cause):
    assert cause in tg.fails("forward", tiny("gpt2"), "-o", tmp_path / "out.safetensors", *flags)
