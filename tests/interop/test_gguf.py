"""GGUF files, judged by llama.cpp."""

import dataclasses
import json
import struct
import subprocess
import unicodedata

import pytest
import torch
import transformers
from tokenizers import Tokenizer

import tokengraft
from edit_cases import SMOL, prose, sample_model, write
from families import FAMILIES
from folders import copy_of, read_json, update_json
from make_checkpoint import GQA, KINDS, YARN, Kind, make
from sample_texts import CODE, SCRIPTS
from training import load

TEXT = "\n".join([*SCRIPTS.values(), *CODE, prose(seed=1, lines=10), "It's 1234567.89  \n\n\t x"])
LLAMA3_ROPE = dict(
    rope_type="llama3", rope_theta=500.0, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0,
    original_max_position_embeddings=32,
)  # fmt: skip


# llama.cpp's GELU is a table in f16, and it rounds the bounds of gpt-oss's YaRN.
COARSE = dict.fromkeys(["gemma2", "gemma3", "gemma3-vision", "gpt2", "pythia"], 2e-3) | dict.fromkeys(
    ["gemma4", "gemma4-text", "gpt-oss"], 1e-2
)


def varied(kind, **changes):
    return dataclasses.replace(KINDS[kind], config=KINDS[kind].config | changes)


def llama_cpp(program, *args):
    done = subprocess.run([f"llama-{program}", *map(str, args)], capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done.stdout.decode(errors="replace")


def llama_ids(file, text):
    prompt = file.with_suffix(".txt")
    prompt.write_bytes(text.encode())
    return json.loads(llama_cpp("tokenize", "-m", file, "-f", prompt, "--ids", "--no-escape", "--log-disable"))


def llama_text(file, prompt, steps):
    flags = ["--temp", 0, "-no-cnv", "--no-display-prompt", "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", 256]
    return llama_cpp("completion", "-m", file, "-p", prompt, "-n", steps, "-t", 2, *flags)


def llama_logits(file, prompt, *more):
    """At the prompt's last token."""
    flags = ["--save-logits", "--logits-output-dir", file.parent, "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", 256]
    llama_cpp("debug", "-m", file, "-p", prompt, "-t", 2, *flags, *more)
    return torch.frombuffer(bytearray((file.parent / f"llamacpp-{file.stem}.bin").read_bytes()), dtype=torch.float32)


def their_ids(folder, text):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


@pytest.mark.parametrize(
    ("kind", "dtype", "tolerance"),
    [
        *((kind, "f32", COARSE.get(kind, 1e-4)) for kind in FAMILIES if kind not in ("mistral", "ministral")),
        ("llama", "bf16", 3e-2),
        ("llama-untied-sharded", "f16", 4e-3),
        (varied("llama", rope_parameters=YARN | dict(beta_fast=4, attention_factor=1.5)), "f32", 1e-4),
        (varied("qwen3", rope_parameters=YARN | dict(attention_factor=1.5)), "f32", 1e-4),
        (varied("olmo3", rope_scaling=YARN | dict(rope_theta=5e5), tie_word_embeddings=True), "f32", 1e-4),
        (varied("granite4", position_embedding_type="nope"), "f32", 1e-4),
        (varied("gpt2", scale_attn_by_inverse_layer_idx=True), "f32", 2e-3),
        (varied("gemma2", query_pre_attn_scalar=5), "f32", 2e-3),
        (varied("gemma3", rope_scaling=dict(rope_type="linear", factor=8.0)), "f32", 2e-3),
        (varied("pythia", use_parallel_residual=False), "f32", 2e-3),
        (varied("gpt-oss", rope_parameters=YARN), "f32", 1e-4),
        (
            varied(
                "gemma4-text",
                attention_k_eq_v=True,
                num_global_key_value_heads=1,
                hidden_size_per_layer_input=0,
                num_kv_shared_layers=0,
            ),
            "f32",
            1e-2,
        ),
        ("qwen3.5", "bf16", 5e-2),
        (Kind("ministral", dict(GQA, sliding_window=2048, max_position_embeddings=2048)), "f32", 1e-4),
        (Kind("mistral", dict(GQA, sliding_window=None, head_dim=32)), "f32", 1e-4),
        (Kind("llama", dict(GQA, rope_parameters=LLAMA3_ROPE, attention_bias=True, mlp_bias=True)), "f32", 1e-4),
        (Kind("qwen2", dict(GQA, rope_parameters=dict(rope_type="linear", rope_theta=1e4, factor=4.0))), "f32", 1e-4),
    ],
)
def test_logits_are_transformers_there_and_back(tg, tiny, tmp_path, kind, dtype, tolerance):
    folder = tiny(kind) if isinstance(kind, str) else make(kind, tmp_path / "model") or tmp_path / "model"
    file, prompt = tmp_path / "m.gguf", "the rain in the north stays on the old stone roads until noon " * 3
    tg.run("convert", folder, "-o", file, "--dtype", dtype)
    ids = their_ids(folder, prompt)
    assert llama_ids(file, prompt) == ids
    expected = load(folder)(torch.tensor([ids])).logits[0, -1]
    logits = llama_logits(file, prompt)
    assert (logits - expected).abs().max() < tolerance * expected.abs().max()

    # And back: we run the file, and transformers runs the folder that we make of it.
    opened = tokengraft.load_model(file)
    assert opened.tokenizer.encode(prompt) == ids
    ours = opened.logits(torch.tensor([ids]))[0, -1]
    assert (ours - logits).abs().max() < tolerance * logits.abs().max()
    tokengraft.convert(file, tmp_path / "back")
    assert (load(tmp_path / "back")(torch.tensor([ids])).logits[0, -1] - ours).abs().max() < 1e-4 * ours.abs().max()


@pytest.mark.parametrize("kind", ["llama2", "mistral", "gemma", "llama3", "qwen", "qwen3.5", "olmo", "tekken"])
def test_an_extended_tokenizer_gives_the_same_ids(tg, tmp_path, kind):
    base = sample_model(kind, tmp_path / "base")
    spec = read_json(base / "tokenizer.json")
    plain = [
        token | dict(lstrip=False, rstrip=False, single_word=False, normalized=False) for token in spec["added_tokens"]
    ]
    update_json(base / "tokenizer.json", added_tokens=plain)
    grown, file = tmp_path / "grown", tmp_path / "m.gguf"
    added = tg.json("extend", base, "--corpus", write(tmp_path / "c.txt", prose()), "--count", 80, "-o", grown)["added"]
    assert ("other ids around" in tg.run("convert", grown, "-o", file).stderr) == (kind == "mistral")
    text = Tokenizer.from_file(str(base / "tokenizer.json")).normalizer.normalize_str(TEXT) if kind == "qwen" else TEXT
    if kind == "mistral":  # These are the added words that the warning is about.
        text = text.replace("pay", "").replace("ΟΔ", "")
    if kind == "tekken":  # llama.cpp takes no mark into a word.
        text = "".join(character for character in text if not unicodedata.category(character).startswith("M"))
    ids = their_ids(grown, text)
    assert len(set(ids) & set(added.values())) > 20
    assert llama_ids(file, text) == ids == tokengraft.load_tokenizer(file).encode(text)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_a_real_extended_model_writes_the_same_text(tg, real, tmp_path, dtype):
    extended, grown, file = tmp_path / "extended", tmp_path / "grown", tmp_path / "model"
    tg.run("extend", real(SMOL), "--corpus", write(tmp_path / "c.txt", prose()), "--count", 100, "-o", extended)
    tg.run("add-tokens", extended, "--token", "<tool>", "--special", "--multiple-of", 128, "-o", grown)
    tg.run("convert", grown, "-o", file, "--format", "gguf", "--dtype", dtype)
    assert llama_ids(file, TEXT + "<tool>") == their_ids(grown, TEXT + "<tool>")

    tokenizer = transformers.AutoTokenizer.from_pretrained(grown)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    answer = tg.json("generate", grown, "--chat", "--prompt", chat[0]["content"], "--temp", 0)
    assert answer["stop"] == "end_id"
    assert llama_text(file, prompt, 64).strip() == answer["text"] + " [end of text]"
    assert tokenizer.chat_template.encode() in file.read_bytes()[: 4 << 20]


def stored_number(file, key, form):
    """A key's type, in four bytes, lies between it and its value."""
    content = file.read_bytes()
    return struct.unpack_from(form, content, content.index(key.encode()) + len(key) + 4)[0]


def test_the_end_of_turn_is_the_templates_and_a_model_without_an_end_is_refused(tg, tiny, tmp_path):
    folder, file = tmp_path / "chatty", tmp_path / "m.gguf"
    template = write(tmp_path / "t.jinja", "{% for m in messages %}{{ m.role }}: {{ m.content }}<eot>{% endfor %}")
    tg.run("add-tokens", tiny("llama"), "--special", "--token", "<eom>", "--chat-template", template, "-o", folder)
    update_json(folder / "generation_config.json", eos_token_id=[698, 700, 701], temperature=0.5, do_sample=True)
    tg.run("convert", folder, "-o", file)
    ends = [stored_number(file, f"tokenizer.ggml.{role}_token_id", "<I") for role in ("eos", "eom", "eot")]
    assert ends == [698, 700, 701] and stored_number(file, "general.sampling.temp", "<f") == 0.5
    assert b"chatty" in file.read_bytes() and str(tmp_path).encode() not in file.read_bytes()
    endless = copy_of(tiny("llama"), tmp_path / "endless")
    update_json(endless / "tokenizer_config.json", eos_token=None)
    for name in ("config.json", "generation_config.json"):
        update_json(endless / name, eos_token_id=None)
    assert "no end token" in tg.fails("convert", endless, "-o", tmp_path / "endless.gguf")


def test_an_added_word_is_written_with_its_space(tg, around, tmp_path):
    tg.run("add-tokens", around("mistral"), "--token", "▁zork", "-o", tmp_path / "m")
    tg.run("convert", tmp_path / "m", "-o", file := tmp_path / "m.gguf")
    assert "' zork'" in llama_cpp("tokenize", "-m", file, "-p", "a zork", "--log-disable")


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (varied("smollm3", no_rope_layer_interval=2), "layer 1's use of RoPE"),
        (varied("qwen3", rope_parameters=YARN | dict(beta_fast=4)), "RoPE scaling"),
        (varied("qwen3.5-text", linear_key_head_dim=8), "linear head sizes"),
        (varied("qwen3-moe", norm_topk_prob=False), "norm_topk_prob"),
        (varied("qwen3-moe", mlp_only_layers=[1]), "mlp_only_layers"),
        (varied("olmo3", layer_types=["full_attention"] + ["sliding_attention"] * 3), "layer_types"),
        (varied("gemma2", attn_logit_softcapping=None), "soft cap"),
        (varied("lfm2", conv_bias=True), "biases"),
        (
            varied("gemma4-text", layer_types=["sliding_attention", "full_attention"] * 2 + ["full_attention"]),
            "num_kv_shared_layers",
        ),
    ],
)
def test_a_setting_that_the_file_cannot_carry_is_refused_by_name(tg, tmp_path, kind, cause):
    make(kind, tmp_path / "model")
    assert cause in tg.fails("convert", tmp_path / "model", "-o", tmp_path / "m.gguf")


def test_what_llama_cpp_would_run_otherwise_is_refused_or_told(tg, tiny, around, data, tmp_path):
    out = tmp_path / "m.gguf"
    assert "does not run moth" in tg.fails("convert", data / "moth/exported", "-o", out)
    assert "its pre-tokenizer" in tg.fails("convert", around("falcon"), "-o", out)
    assert "Unigram" in tg.fails("convert", around("albert"), "-o", out)
    assert "<0xE0>" in tg.fails("convert", around("some-bytes"), "-o", out)
    changed = copy_of(tiny("llama"), tmp_path / "changed")
    update_json(changed / "config.json", hidden_act="gelu")
    assert "activation" in tg.fails("convert", changed, "-o", out)
    update_json(changed / "config.json", hidden_act="silu", num_hidden_layers=2)
    assert "unexpected tensor" in tg.fails("convert", changed, "-o", out)
    assert not out.exists()
    assert "context of 8 tokens" in tg.run("convert", tiny("mistral"), "-o", out).stderr
    assert "other ids around" in tg.run("convert", around("llama3"), "-o", out, "--force").stderr
