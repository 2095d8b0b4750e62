"""GGUF files as checkpoints. Those that llama.cpp's own `gguf` package writes here stand for other publishers'."""

import io
import json
import shutil
import struct

import gguf
import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import tokengraft
from folders import read_json
from gguf_edits import PROMPT, end_ids, rewritten, write_gguf
from make_checkpoint import GQA, Kind, make
from test_gguf import TEXT, llama_cpp, llama_ids, llama_logits
from training import distance, load, their_logits


def vocabulary(file, **keys):
    """A file with no tensors, which is enough for llama-tokenize."""
    return write_gguf(file, "llama", {f"tokenizer.ggml.{name}": value for name, value in keys.items()})


def our_ids(file, text):
    return tokengraft.load_tokenizer(file).encode(text)


@pytest.fixture(scope="module")
def plain(tiny, tmp_path_factory):
    tokengraft.convert(tiny("llama"), file := tmp_path_factory.mktemp("plain") / "m.gguf", dtype="f32")
    return file


def test_the_commands_that_read_take_the_file(tg, tiny, plain, tmp_path):
    llama_cpp("quantize", plain, file := tmp_path / "q.gguf", "q8_0", 1)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    report, name = tg.json("inspect", file), "model.layers.1.mlp.up_proj.weight"
    assert (report["format"], report["tensor_dtypes"][name]) == ("gguf", "Q8_0")
    assert report["stored_names"][name] == "blk.1.ffn_up.weight"
    assert report["total_bytes"] == sum(tensor.n_bytes for tensor in stored.values())
    assert report["metadata"]["llama.block_count"] == 3
    assert report["metadata"]["tokenizer.ggml.tokens"] == {"length": 700}

    def widened(name):
        return gguf.dequantize(stored[name].data, stored[name].tensor_type)

    values = tg.json("slice", file, name, "--start", 30, "--length", 70)["values"]
    assert values == widened("blk.1.ffn_up.weight").flatten()[30:100].tolist()
    tg.run("embeddings", "export", file, "--format", "npy", "-o", tmp_path / "table.npy")
    assert np.array_equal(np.load(tmp_path / "table.npy"), widened("token_embd.weight"))
    assert tg.json("embeddings", "neighbors", plain, "--token", "a") == tg.json(
        "embeddings", "neighbors", tiny("llama"), "--token", "a"
    )
    tg.run("convert", file, "-o", same := tmp_path / "same.gguf")
    assert same.read_bytes() == file.read_bytes()
    assert "0 errors" in tg.run("doctor", file).stdout
    changed = rewritten(plain, tmp_path / "c.gguf", tensors={"output_norm.weight": np.zeros(64, np.float32)})
    assert [each["name"] for each in tg.json("diff", plain, changed, code=1)["tensors"]] == ["model.norm.weight"]


def test_the_folder_has_the_tokenizer_the_template_and_the_end_ids(tg, tiny, tmp_path):
    chatty, file, folder = tmp_path / "chatty", tmp_path / "m.gguf", tmp_path / "folder"
    tg.run("add-tokens", tiny("qwen3"), "--chat-template", "chatml", "--multiple-of", 64, "-o", chatty)
    tokengraft.convert(chatty, file)
    tokengraft.convert(rewritten(file, tmp_path / "l.gguf", keys={"general.license": "mit"}), folder, dtype="bf16")
    before, after = (transformers.AutoTokenizer.from_pretrained(path) for path in (chatty, folder))
    chat = [{"role": "user", "content": TEXT}, {"role": "assistant", "content": "<tool_call>"}]
    assert after.apply_chat_template(chat) == before.apply_chat_template(chat)
    assert after.get_vocab() == before.get_vocab() and after.eos_token == before.eos_token
    ids = before.apply_chat_template(chat)["input_ids"]
    assert after.decode(ids, skip_special_tokens=True) == before.decode(ids, skip_special_tokens=True)
    ends = read_json(folder / "generation_config.json")["eos_token_id"]
    assert set(ends) == set(after.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"]))
    assert "license: mit" in (folder / "README.md").read_text().replace('"', "")


def test_a_split_file_is_one_model_and_needs_all_its_parts(tg, plain, tmp_path):
    llama_cpp("gguf-split", "--split-max-tensors", 12, plain, tmp_path / "m")
    first, second, third = sorted(tmp_path.glob("m-*.gguf"))
    assert tg.json("diff", plain, first)["equal"]
    tg.run("convert", first, "-o", joined := tmp_path / "joined.gguf")
    assert joined.read_bytes() == plain.read_bytes()
    assert first.name in tg.fails("inspect", second)
    shutil.copy(second, third)
    assert "is not part 3 of 3" in tg.fails("inspect", first)
    third.unlink()
    assert f'{third.name}" is missing' in tg.fails("inspect", first)
    assert "-00001-of-00003.gguf" in tg.fails("inspect", first.rename(tmp_path / "renamed.gguf"))


def llama3_divisors():
    turns = 8192 * 500_000.0 ** (-np.arange(8) / 8) / (2 * np.pi)
    kept = np.clip((turns - 1) / 3, 0, 1)
    return (1 / (kept + (1 - kept) / 32)).astype(np.float32)


OPTIONAL = ["vocab_size", "attention.key_length", "attention.value_length", "rope.dimension_count", "rope.freq_base"]


@pytest.mark.parametrize(
    ("keys", "divisors", "scaling"),
    [
        (dict.fromkeys(OPTIONAL), None, None),
        ({"rope.scale_linear": 4.0}, None, "linear"),
        ({"rope.scaling.type": "none", "rope.scaling.factor": 4.0}, None, None),
        ({"rope.scaling.attn_factor": 1.5, "rope.scaling.factor": 2.0}, None, "longrope"),
        ({"rope.freq_base": 500_000.0}, llama3_divisors(), "llama3"),
        ({}, np.float32([1, 3, 2, 5, 1, 9, 2, 2]), "longrope"),
    ],
)
def test_settings_of_other_converters_mean_what_they_do_in_llama_cpp(plain, tmp_path, keys, divisors, scaling):
    keys = {f"llama.{name}": value for name, value in keys.items()}
    file = rewritten(plain, tmp_path / "m.gguf", keys=keys, tensors={"rope_freqs.weight": divisors})
    ids, expected = torch.tensor([our_ids(file, PROMPT)]), llama_logits(file, PROMPT)
    tokengraft.convert(file, folder := tmp_path / "folder")
    assert read_json(folder / "config.json").get("rope_scaling", {}).get("rope_type") == scaling
    for logits in (tokengraft.load_model(file).logits(ids), load(folder)(ids).logits):
        assert (logits[0, -1] - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(architecture="mamba"), "'mamba'"),
        (dict(tensors={"blk.0.extra.weight": np.ones(4, np.float32)}), "blk.0.extra.weight"),
        (dict(tensors={"blk.2.ffn_up.weight": None}), "blk.2.ffn_up.weight"),
        (dict(tensors={"blk.1.attn_q.weight": np.ones((7, 64), np.float32)}), "[7, 64]"),
        (dict(keys={"llama.attention.causal": False}), "attention.causal"),
        (dict(architecture="gemma2", keys={"gemma2.rope.freq_base_swa": 5.0}), "freq_base_swa"),
        (dict(keys={"llama.context_length": None}), "context_length"),
        (dict(keys={"llama.expert_count": 1 << 30}), "expert_count"),
    ],
)
def test_a_model_that_we_cannot_run_still_has_its_tables_and_tokenizer(plain, tmp_path, changes, cause):
    file = rewritten(plain, tmp_path / "m.gguf", **changes)
    opened = tokengraft.Checkpoint.open(file)
    table = tokengraft.Checkpoint.open(plain).tensor("model.embed_tokens.weight")
    assert opened.tensor("token_embd.weight").equal(table) and our_ids(file, TEXT) == our_ids(plain, TEXT)
    for use in (tokengraft.load_model, lambda file: tokengraft.convert(file, tmp_path / "folder")):
        with pytest.raises(tokengraft.Error, match="cannot be run") as refusal:
            use(file)
        assert cause in str(refusal.value)


def test_a_file_that_holds_no_model_is_called_so(tg, tmp_path):
    file = write_gguf(tmp_path / "a.gguf", "llama", {"general.type": "adapter"}, {"x.lora_a": np.ones((2, 4), "f4")})
    assert "can be inspected, but" in tg.fails("forward", file, "--ids", 1, "-o", tmp_path / "out.safetensors")
    assert "no language model" in tg.fails("add-tokens", file, "--token", "a", "-o", tmp_path / "out.gguf")


def test_an_unknown_pre_tokenizer_is_refused_where_text_is_cut(tg, plain, tmp_path):
    file = rewritten(plain, tmp_path / "m.gguf", keys={"tokenizer.ggml.pre": "kimi-k2"})
    assert "'kimi-k2'" in tg.fails("generate", file, "--prompt", "a")
    assert "'kimi-k2'" in tg.fails("convert", file, "-o", tmp_path / "folder")
    answers = [tg.json("generate", each, "--ids", "5,6", "--steps", 3, "--temp", 0)["text"] for each in (plain, file)]
    assert answers[0] == answers[1]
    other = rewritten(plain, tmp_path / "r.gguf", keys={"tokenizer.ggml.model": "rwkv"})
    assert "'rwkv'" in tg.fails("tokenize", other, "--text", "a")


@pytest.fixture(scope="module")
def byte_pairs():
    """Its merges cross every boundary at which a pre-tokenizer might cut, and one word has no merge."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator([CUTS], trainers.BpeTrainer(initial_alphabet=alphabet, max_token_length=4))
    model = json.loads(tokenizer.to_str())["model"]
    tokens = [*sorted(model["vocab"], key=model["vocab"].get), "Ġunmerged", "<|s|>", "<b>"]
    types = [1] * (len(tokens) - 2) + [3, 4]
    merges = [" ".join(pair) for pair in model["merges"]]
    return dict(model="gpt2", tokens=tokens, token_type=types, merges=merges, bos_token_id=len(tokens) - 2)


CUTS = (
    "It's CamelCase, THEY'LL say: 1234567.89 + x_y<=3 (a|b)?!\n\n\t  path/to/\r\nfile   unmerged `q` $5 é ßa 漢字かな。"
    " 12ab 'S #include <b>a<|s|> end  \n"
)
PRE = ["llama-bpe", "dbrx", "tekken", "gpt-4o", "qwen2", "qwen35", "seed-coder", "starcoder", "olmo", "deepseek-v3"]


@pytest.mark.parametrize("name", [*PRE, "falcon", "bloom", "viking", None])
def test_each_way_of_splitting_gives_llama_cpps_ids(byte_pairs, tmp_path, name):
    file = vocabulary(tmp_path / "v.gguf", pre=name, **byte_pairs)
    assert our_ids(file, CUTS) == llama_ids(file, CUTS)


@pytest.mark.parametrize("keys", [{}, dict(add_space_prefix=False, add_eos_token=True)])
def test_sentencepieces_scores_give_llama_cpps_ids(tmp_path, keys):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT.split("\n") + [" " * n + "x" for n in range(20)]),
        model_writer=(out := io.BytesIO()),
        model_type="bpe",
        vocab_size=1200,
        byte_fallback=True,
        character_coverage=0.98,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        user_defined_symbols=["<b>"],
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=out.getvalue())
    ids = range(model.vocab_size())
    tokens = [model.id_to_piece(i) for i in ids]
    # As in Llama 2, all runs of spaces have one score.
    scores = [-1e9 if len(tokens[i]) > 1 and set(tokens[i]) == {"▁"} else model.get_score(i) for i in ids]
    types = [2, 3, 3, 4] + [6 if model.is_byte(i) else 1 for i in ids[4:]]
    file = vocabulary(tmp_path / "v.gguf", model="llama", tokens=tokens, scores=scores, token_type=types, **keys)
    text = TEXT + " a<b> b</s>c" + "".join(" " * n + "." for n in range(24))
    assert our_ids(file, text) == llama_ids(file, text)


def test_gemma_4s_merges_give_llama_cpps_ids(around, tmp_path):
    spec = read_json(around("gemma") / "tokenizer.json")
    ids = spec["model"]["vocab"] | {token["content"]: token["id"] for token in spec["added_tokens"]}
    tokens, added = sorted(ids, key=ids.get), {token["content"] for token in spec["added_tokens"]}
    types = [3 if token in added else 6 if token.startswith("<0x") else 1 for token in tokens]
    merges = [" ".join(pair) for pair in spec["model"]["merges"]]
    keys = dict(model="gemma4", tokens=tokens, token_type=types, merges=merges, bos_token_id=types.index(3))
    file, text = vocabulary(tmp_path / "v.gguf", **keys), TEXT.replace("\n", " ")
    assert our_ids(file, text) == llama_ids(file, text)


@pytest.mark.parametrize(
    "names", ["<|end|> <|eom_id|> </s> <|x|>", "<|end|> <|call|> <|return|> <|tool_response> </s>"]
)
def test_generation_ends_at_the_names_at_which_llama_cpp_ends_it(tg, plain, tmp_path, names):
    file = tmp_path / "m.gguf"
    tg.run("add-tokens", plain, "--special", *(f"--token={name}" for name in names.split()), "-o", file)
    tokengraft.convert(file, tmp_path / "folder")
    assert set(read_json(tmp_path / "folder/generation_config.json")["eos_token_id"]) == end_ids(file)


def test_a_qwen2_file_gives_a_folder_whose_tokenizer_transformers_reads(tg, around, tmp_path):
    make(Kind("qwen2", GQA), tmp_path / "base")
    tokengraft.convert(tmp_path / "base", file := tmp_path / "m.gguf")
    text = "It's 1234567.89  \n\n\t x"
    for donor, family in ("llama3", "llama"), ("qwen", "qwen2"):
        small = around(donor)
        if family == "qwen2":
            tg.run("add-tokens", small, "--special", "--token", "<|endoftext|>", "-o", small := tmp_path / "ended")
        for out in "grafted", "grafted.gguf":
            tg.run("transplant", file, "--donor", small, "-o", tmp_path / out, "--force")
        tg.run("convert", grafted := tmp_path / "grafted.gguf", "-o", tmp_path / "back", "--force")
        for folder in tmp_path / "grafted", tmp_path / "back":
            ids = transformers.AutoTokenizer.from_pretrained(folder).encode(text)
            assert ids == llama_ids(grafted, text) and read_json(folder / "config.json")["model_type"] == family
            assert distance(their_logits(load(folder), ids)[-1], llama_logits(grafted, text)) < 1e-4


def patched(content, marker, offset, form, value):
    """Writes a number at `offset` from the end of the first `marker`."""
    changed = bytearray(content)
    struct.pack_into(form, changed, content.index(marker) + len(marker) + offset, value)
    return changed


TABLE, NORM = b"token_embd.weight", b"blk.0.attn_norm.weight"


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ((b"GGUF", 0, "<I", 1), "version 1"),
        ((b"GGUF", 0, ">I", 3), "big-endian"),
        ((b"GGUF", 4, "<Q", 1 << 60), "The limits are"),
        ((b"GGUF", 12, "<Q", 1 << 17), "The limits are"),
        ((b"GGUF", 20, "<Q", (1 << 64) - 1), "truncated or damaged"),
        ((b"general.architecture", 0, "<I", 13), "unknown type 13"),
        ((b"tokenizer.ggml.tokens", 4, "<I", 9), "arrays within"),
        ((b"tokenizer.ggml.tokens", 8, "<Q", 1 << 61), "truncated or damaged"),
        ((b"tokenizer.ggml.token_type", 8, "<Q", 1 << 62), "truncated or damaged"),
        ((b"tokenizer.ggml.tokens", 24, "<B", 0xFF), "not UTF-8"),
        ((b"tokenizer.ggml.tokens", 24, "<c", b"a"), "are both 'a'"),
        ((b"tokenizer.ggml.eos_token_id", -12, "<c", b"b"), "twice"),
        ((b"tokenizer.ggml.eos_token_id", 0, "<I", 6), "whole numbers"),
        ((TABLE, 0, "<I", 5), "5 axes"),
        ((TABLE, 4, "<q", -64), "cannot have"),
        ((TABLE, 4, "<q", 1 << 60), "cannot have"),
        ((TABLE, 20, "<I", 12), "q4_k cannot have"),
        ((TABLE, 20, "<I", 4), "the number 4"),
        ((TABLE, 24, "<Q", 4), "multiple of 32"),
        ((TABLE, 24, "<Q", 32), "overlaps"),
        ((TABLE, 24, "<Q", (1 << 64) - 32), "past the end"),
        ((NORM, -18, "<c", b"1"), "twice"),
        ((NORM, -1, "<B", 27), "not plain text"),
    ],
)
def test_a_damaged_header_is_refused_with_its_fault(plain, tmp_path, patch, cause):
    (file := tmp_path / "m.gguf").write_bytes(patched(plain.read_bytes(), *patch))
    with pytest.raises(tokengraft.Error, match=cause):
        tokengraft.Checkpoint.open(file)


def test_a_file_that_is_cut_anywhere_is_refused(plain, tmp_path):
    content, file = plain.read_bytes(), tmp_path / "m.gguf"
    start = content.index(TABLE)
    for size in [*range(4, 80), *range(80, start, 997), *range(start, start + 120), len(content) // 2, -1]:
        file.write_bytes(content[:size])
        with pytest.raises(tokengraft.Error, match="truncated"):
            tokengraft.Checkpoint.open(file)
