"""An adapter that ships alone: for llama.cpp's --lora, and as a plain LoRA for PEFT."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file

import tokengraft
from edit_cases import write
from embedding_models import assert_close
from families import EXPERTS, TOWER, table_names
from folders import read_json
from make_checkpoint import make
from test_gguf import COARSE, llama_ids, llama_logits, their_ids, varied
from test_gguf_encoders import LONG, llama_vector, uncased
from test_gguf_quantized import read_gguf
from training import distance, load, load_peft, our_logits, their_logits, write_lines

PROMPT = "the rain in the north stays on the old stone roads until noon " * 3


def drawn(base, folder, rows=(), experts=False, targets=(), **options):
    """By PEFT: LoRA on every linear layer and on `targets`, and `rows` of every table."""
    torch.manual_seed(0)
    model = load(base)
    linear = [name for name, module in model.named_modules() if type(module).__name__ in ("Linear", "Conv1D")]
    linear = [name for name in linear if not TOWER.search(name) and name not in ("lm_head", "embed_out")]
    # llama.cpp cannot apply these.
    left_out = ["o_proj", "down_proj"] if model.config.model_type == "glm4" else ["per_layer_model_projection"]
    config = LoraConfig(
        r=3,
        lora_alpha=2,
        target_modules=[name for name in linear if name.split(".")[-1] not in left_out] + list(targets),
        target_parameters=["experts.gate_up_proj", "experts.down_proj"] if experts else None,
        trainable_token_indices={name.split(".")[-1]: list(rows) for name in table_names(model)} if rows else None,
        init_lora_weights=False,
        **options,
    )
    peft = get_peft_model(model, config).eval()
    with torch.no_grad():
        for name, parameter in peft.named_parameters():
            if "trainable_tokens_delta" in name or "lora_embedding" in name:
                parameter.normal_(std=0.1)
    peft.save_pretrained(folder)
    return peft


def some_rows(base):
    return sorted(set(their_ids(base, PROMPT)[-4:]))


def assert_serves(file, adapter, expected, tolerance=1e-4):
    assert distance(llama_logits(file, PROMPT, "--lora", adapter), expected) < tolerance
    assert distance(llama_logits(file, PROMPT), expected) > max(10 * tolerance, 0.05)


# One of each layout: turned pairs, fused, transposed and split matrices, experts, hybrids, scaled tables and heads.
LAYOUTS = "llama gemma3 glm4 gpt-oss gpt2 granite4 lfm2 mixtral phi3 pythia qwen3.5 gemma2 gemma4-text".split()


@pytest.mark.parametrize("kind", LAYOUTS)
def test_llama_cpp_gives_pefts_logits(tg, tiny, tmp_path, kind):
    base, adapter, file, out = tiny(kind), tmp_path / "adapter", tmp_path / "base.gguf", tmp_path / "a.gguf"
    tg.run("convert", base, "-o", file, "--dtype", "f32")
    rows = () if kind in ("gemma2", "gemma4-text") else some_rows(base)
    peft = drawn(base, adapter, rows, experts=kind in EXPERTS)
    expected = their_logits(peft, their_ids(base, PROMPT))[-1]
    command = ["convert", adapter, "--base", base if kind == "granite4" else file, "-o", out]
    if rows and "output.weight" not in map(bytes.decode, read_gguf(file)[1]):
        assert "--new-base EDITED.gguf" in tg.fails(*command) and not out.exists()
        command += ["--new-base", file := tmp_path / "apart.gguf"]
    tg.run(*command)
    assert_serves(file, out, expected, COARSE.get(kind, 1e-4))


@pytest.mark.parametrize(
    "options",
    [
        dict(use_rslora=True, rank_pattern={"q_proj": 5}, alpha_pattern={"down_proj": 7}),
        dict(targets=["embed_tokens", "lm_head"]),
        dict(modules_to_save=["embed_tokens", "lm_head"]),
    ],
)
def test_scales_and_every_way_to_change_a_table_reach_llama_cpp(tg, tiny, tmp_path, options):
    base, adapter, out = tiny("llama-untied-sharded"), tmp_path / "adapter", tmp_path / "a.gguf"
    peft = drawn(base, adapter, **options)
    with torch.no_grad():
        for name, parameter in peft.named_parameters():
            if "modules_to_save" in name:
                parameter += 0.05 * torch.randn_like(parameter)
    peft.save_pretrained(adapter)
    tg.run("convert", base, "-o", file := tmp_path / "base.gguf")
    tokengraft.convert(adapter, out, base=base)
    assert_serves(file, out, their_logits(peft, their_ids(base, PROMPT))[-1])
    # A whole table's change takes no more room than the table.
    assert max(shape[0] for shape, *_ in read_gguf(out)[1].values()) <= 2 * 64


def test_a_scale_that_the_file_folds_into_the_queries_is_folded_into_their_lora(tg, tmp_path):
    make(varied("gpt2", scale_attn_by_inverse_layer_idx=True), base := tmp_path / "base")
    peft = drawn(base, adapter := tmp_path / "adapter")
    tg.run("convert", base, "-o", file := tmp_path / "base.gguf")
    tg.run("convert", adapter, "--base", base, "-o", out := tmp_path / "a.gguf", "--dtype", "f16")
    assert_serves(file, out, their_logits(peft, their_ids(base, PROMPT))[-1], COARSE["gpt2"])


def test_new_tokens_get_a_base_that_then_serves_any_adapter_of_the_tied_model(tg, tiny, tmp_path):
    edited, adapter, file, new = (tmp_path / name for name in ("edited", "adapter", "base.gguf", "new.gguf"))
    tg.run("convert", tiny("llama"), "-o", file, "--dtype", "q8_0")
    tg.run("add-tokens", tiny("llama"), "--token", "<tool>", "-o", edited)
    data = write_lines(tmp_path / "d.jsonl", [{"text": PROMPT + "<tool>" + PROMPT}])
    rates = ["--lr", 0.02, "--rows-lr", 0.1]
    tg.run("train", edited, "--data", data, "--lora-rank", 2, "--steps", 4, *rates, "-o", adapter)
    assert "lacks" in (message := tg.fails("convert", adapter, "--base", file, "-o", tmp_path / "a.gguf"))
    assert "--new-base" in message and "a file each" in tg.fails(
        "convert", adapter, "--base", file, "-o", new, "--new-base", new
    )
    tg.run("convert", adapter, "--base", file, "-o", tmp_path / "a.gguf", "--new-base", new)
    tg.run("convert", adapter, "--base", new, "-o", tmp_path / "b.gguf")

    before, after = read_gguf(file)[1], read_gguf(new)[1]
    assert all(bytes(after[name][2]) == bytes(part) for name, (*_, part) in before.items() if name.startswith(b"blk"))
    ids = their_ids(edited, prompt := PROMPT + "<tool>")
    assert llama_ids(new, prompt) == ids
    expected = our_logits(tg, edited, adapter, ids)[-1]
    for name in ("a.gguf", "b.gguf"):
        assert distance(llama_logits(new, prompt, "--lora", tmp_path / name), expected) < 0.03
    assert distance(llama_logits(new, prompt), expected) > 0.3


def test_an_encoder_takes_an_adapter_too(tg, encoder, tmp_path):
    base, adapter = uncased(encoder("bert"), tmp_path / "base"), tmp_path / "adapter"
    flags = ["--lora-rank", 2, "--rows", "5-60", "--steps", 3, "--lr", 0.05]
    tg.run("train", base, "--data", write(tmp_path / "t.txt", LONG), *flags, "-o", adapter)
    tg.run("convert", base, "-o", file := tmp_path / "base.gguf")
    tg.run("convert", adapter, "--base", base, "-o", out := tmp_path / "a.gguf")
    expected = torch.tensor(tg.json("embed", base, "--adapter", adapter, "--normalize", "--text", LONG)["embeddings"])
    assert_close(llama_vector(file, LONG, "--lora", out), expected, 2e-3)
    assert distance(llama_vector(file, LONG), expected) > 0.05


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("llama", dict(use_dora=True), "use_dora"),
        ("llama", dict(modules_to_save=["model.norm"]), "model.norm.weight"),
        ("gpt2", dict(targets=["wpe"]), "wpe"),
        ("glm4", dict(targets=["o_proj"]), "o_proj"),
        ("glm4", dict(targets=["down_proj"]), "down_proj"),
        ("gemma2", dict(rows=[5]), "always ties"),
        ("gemma4-text", dict(rows=[5]), "embed_tokens_per_layer"),
        ("gemma4-text", dict(targets=["per_layer_model_projection"]), "per_layer_model_projection"),
    ],
)
def test_what_llama_cpp_cannot_apply_is_refused_by_name(tg, tiny, tmp_path, kind, options, cause):
    peft = drawn(tiny(kind), adapter := tmp_path / "adapter", **options)
    for name, parameter in peft.named_parameters():
        if "modules_to_save" in name:
            parameter.data += 1
    peft.save_pretrained(adapter)
    outputs = ["-o", tmp_path / "a.gguf", "--new-base", tmp_path / "b.gguf"]
    assert cause in tg.fails("convert", adapter, "--base", tiny(kind), *outputs)
    assert list(tmp_path.iterdir()) == [adapter]


def test_a_gemma_2_with_a_head_of_its_own_has_no_gguf_form(tg, tmp_path):
    make(varied("gemma2", tie_word_embeddings=False), base := tmp_path / "base")
    assert "not tied" in tg.fails("convert", base, "-o", tmp_path / "m.gguf")


def test_a_wrong_request_is_answered_with_the_right_one(tg, tiny, tmp_path):
    base, out = tiny("llama"), tmp_path / "a.gguf"
    drawn(base, adapter := tmp_path / "adapter")
    assert "--base" in tg.fails("convert", adapter, "-o", out)
    assert "--base" in tg.fails("convert", base, "-o", out, "--new-base", tmp_path / "b.gguf")
    assert ".gguf" in tg.fails("convert", adapter, "--base", base, "-o", tmp_path / "a")
    assert "f32, f16 or bf16" in tg.fails("convert", adapter, "--base", base, "-o", out, "--dtype", "q8_0")
    assert "trained on" in tg.fails("convert", adapter, "--base", tiny("phi3"), "-o", out)
    assert "no token rows" in tg.fails("merge", base, "--adapter", adapter, "--rows-as-lora", "-o", tmp_path / "a")
    assert list(tmp_path.iterdir()) == [adapter]


@pytest.mark.parametrize(
    ("kind", "rows", "options"),
    [
        ("llama", [12, 40], {}),
        ("llama-untied-sharded", [3, 5, 12, 17, 40], dict(use_rslora=True)),
        ("gpt2", range(3, 90), {}),
        ("gemma4-text", [3, 5, 12, 17, 40], {}),
    ],
)
def test_rows_as_lora_give_the_same_logits_in_peft(tg, tiny, tmp_path, kind, rows, options):
    base, adapter, out = tiny(kind), tmp_path / "adapter", tmp_path / "plain"
    expected = their_logits(drawn(base, adapter, rows, **options))
    assert tg.json("merge", base, "--adapter", adapter, "--rows-as-lora", "-o", out)["adapter"] == str(out)
    assert all(".lora_" in name for name in load_file(out / "adapter_model.safetensors"))
    config = read_json(out / "adapter_config.json")
    assert not config.get("trainable_token_indices") and bool(config["rank_pattern"]) == (len(rows) > 3)
    assert distance(their_logits(load_peft(base, out)), expected) < 1e-4
    assert distance(our_logits(tg, base, out), expected) < 1e-4


def test_rows_alone_become_a_lora_for_the_edited_model(tg, tiny, tmp_path):
    edited, adapter, out = tmp_path / "edited", tmp_path / "adapter", tmp_path / "plain"
    tg.run("add-tokens", tiny("qwen3"), "--token", "<tool>", "--special", "-o", edited)
    data = write_lines(tmp_path / "d.jsonl", [{"text": "a<tool>b<tool>"}])
    tg.run("train", edited, "--data", data, "--rows", "new", "--steps", 3, "--rows-lr", 0.1, "-o", adapter)
    assert "--rows-only" in tg.fails("merge", tiny("qwen3"), "--adapter", adapter, "--rows-as-lora", "-o", out)
    tokengraft.merge(edited, adapter, out, rows_as_lora=True)
    ids = their_ids(edited, "a<tool>b")
    expected = our_logits(tg, edited, adapter, ids)
    assert distance(their_logits(load_peft(edited, out), ids), expected) < 1e-4
    assert distance(our_logits(tg, edited, None, ids), expected) > 0.05
