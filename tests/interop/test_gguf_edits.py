"""Edits from a GGUF file to a GGUF file, judged by llama.cpp and the package gguf."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer

import tokengraft
from edit_cases import GPT2, SMOL, prose, sample_model, write
from folders import read_json, update_json
from gguf_edits import (
    PROMPT,
    TOKENS,
    TYPES,
    Stored,
    end_ids,
    importance_matrix,
    plain_file,
    quantized,
    require_edits_keep_logits,
    require_kept,
    write_gguf,
)
from test_gguf import llama_cpp, llama_ids, llama_logits, their_ids

NORMAL, CONTROL, USER_DEFINED, UNUSED = 1, 3, 4, 5


@pytest.fixture(scope="module")
def plain(tg, tmp_path_factory):
    return plain_file(tg, tmp_path_factory.mktemp("gguf"))


@pytest.fixture(scope="module")
def q4(plain):
    return quantized(plain, plain.with_name("q4.gguf"), "q4_k_m")


@pytest.mark.parametrize("kind", ["q4_k_m", "q5_0", "bf16"])
def test_kept_text_has_its_old_logits(tg, plain, tmp_path, kind):
    """tests/stress/test_gguf_types.py tries every type."""
    source = quantized(plain, tmp_path / "source.gguf", kind)
    content = source.read_bytes()
    require_edits_keep_logits(tg, source, tmp_path)
    assert source.read_bytes() == content


def test_a_new_row_is_made_of_the_widened_old_ones(tg, q4, tmp_path):
    tg.run("add-tokens", q4, "--token", "<a>", "--init", "mean", "-o", out := tmp_path / "out.gguf")
    for name, rounding in ("token_embd.weight", 0.1), ("output.weight", 0.03):
        mean = Stored(q4).values(name).mean(0)
        assert np.linalg.norm(Stored(out).values(name)[-1] - mean) < rounding * np.linalg.norm(mean)
    assert Stored(out)[TYPES][-1] == USER_DEFINED


def test_a_table_that_needs_an_importance_matrix_takes_new_rows_in_q8_0(tg, plain, tmp_path):
    flags = "--imatrix", importance_matrix(plain), "--output-tensor-type", "iq2_xxs"
    source = quantized(plain, tmp_path / "source.gguf", "q4_0", *flags)
    grown, _ = require_edits_keep_logits(tg, source, tmp_path, requantized=["output.weight"])
    assert (Stored(source).type_of("output.weight"), Stored(grown).type_of("output.weight")) == ("IQ2_XXS", "Q8_0")
    tg.run("prune", source, "--size", 400, "-o", tmp_path / "only-pruned.gguf")
    require_kept(source, tmp_path / "only-pruned.gguf")


def test_a_per_layer_table_follows(tg, tiny, tmp_path):
    tg.run("convert", tiny("gemma4-text"), "-o", source := tmp_path / "source.gguf", "--dtype", "q8_0")
    assert "per_layer_token_embd.weight" in Stored(source).tensors
    require_edits_keep_logits(tg, source, tmp_path)


def phi2_file(path, vocabulary, **more):
    """An architecture that only llama.cpp runs, with a bias in its head."""
    draw = np.random.default_rng(0)
    sizes = dict(context_length=64, embedding_length=32, feed_forward_length=32, block_count=1, vocab_size=700)
    sizes |= {"attention.head_count": 2, "attention.layer_norm_epsilon": 1e-5, "rope.dimension_count": 8}
    keys = {f"phi2.{key}": value for key, value in sizes.items()}
    keys |= {key: vocabulary[key] for key in vocabulary.fields if key.startswith("tokenizer.")}
    shapes = {"output_norm": (32,), "output": (700, 32), "blk.0.attn_norm": (32,), "blk.0.attn_qkv": (96, 32)}
    shapes |= {f"blk.0.{name}": (32, 32) for name in ("attn_output", "ffn_up", "ffn_down")}
    tensors = {"token_embd.weight": (700, 32)} | {f"{name}.weight": shape for name, shape in shapes.items()}
    tensors |= {f"{name}.bias": shape[:1] for name, shape in shapes.items()}
    tensors = {name: draw.normal(0, 0.3, shape).astype(np.float32) for name, shape in tensors.items()}
    return write_gguf(path, "phi2", keys | more, tensors, alignment=256)


def test_an_architecture_that_we_cannot_run_with_its_own_alignment_and_keys(tg, plain, tmp_path):
    more = {"tokenizer.ggml.suppress_tokens": [699, 650, 7], "tokenizer.ggml.fim_pad_token_id": 699, "my.notes": ["a"]}
    source = phi2_file(tmp_path / "source.gguf", Stored(plain), **more)
    _, pruned = require_edits_keep_logits(tg, source, tmp_path)
    after = Stored(pruned)
    assert after["tokenizer.ggml.suppress_tokens"] == [after[TOKENS].index("<|pad|>"), 7]
    assert all(tensor.data_offset % 256 == 0 for tensor in after.tensors.values())
    assert "cannot be run or converted" in tg.fails("add-tokens", source, "--token", "<a>", "-o", tmp_path / "folder")
    corpus = write(tmp_path / "corpus.txt", prose(lines=60))
    assert "'phi2', is not one" in tg.fails(
        "adapt", source, "--corpus", corpus, "--steps", 1, "-o", tmp_path / "a.gguf"
    )


def test_a_way_of_splitting_that_we_do_not_know_is_no_obstacle(tg, plain, tmp_path):
    source = phi2_file(tmp_path / "source.gguf", Stored(plain), **{"tokenizer.ggml.pre": "chameleon"})
    grown, pruned = tmp_path / "grown.gguf", tmp_path / "pruned.gguf"
    template = write(tmp_path / "t.jinja", "{% for m in messages %}{{ m.role }}: {{ m.content }}<over>{% endfor %}")
    added = tg.json("add-tokens", source, "--token", "zork", "--chat-template", template, "-o", grown)["added"]
    assert llama_ids(grown, "zork")[-1] == added["zork"] and added["<over>"] in end_ids(grown)
    ids = write(tmp_path / "ids.txt", "\n".join(map(str, llama_ids(source, PROMPT))))
    tg.run("prune", grown, "--keep-ids", ids, "-o", pruned)
    was, now = require_kept(source, pruned)
    assert llama_logits(pruned, PROMPT)[now].allclose(llama_logits(source, PROMPT)[was], atol=1e-5)
    assert "chameleon" in tg.fails("prune", source, "--corpus", ids, "-o", tmp_path / "no.gguf")


def test_a_split_source_gives_one_file(tg, q4, tmp_path):
    llama_cpp("gguf-split", "--split-max-tensors", 8, q4, tmp_path / "part")
    first, *_, last = sorted(tmp_path.glob("part-*"))
    for source, name in (first, "joined.gguf"), (q4, "whole.gguf"):
        tg.run("add-tokens", source, "--token", "<a>", "-o", tmp_path / name)
    assert (tmp_path / "joined.gguf").read_bytes() == (tmp_path / "whole.gguf").read_bytes()
    assert "its own source" in tg.fails("add-tokens", first, "--token", "<a>", "-o", last, "--force")


@pytest.mark.parametrize("kind", ["llama2", "llama3"])
def test_an_extended_and_pruned_tokenizer_gives_the_ids_of_tokenizers(tg, tmp_path, kind):
    base, corpus = sample_model(kind, tmp_path / "base"), write(tmp_path / "corpus.txt", prose())
    added = read_json(base / "tokenizer.json")["added_tokens"]
    rules = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], False)
    update_json(base / "tokenizer.json", added_tokens=[token | rules for token in added])
    tg.run("convert", base, "-o", source := tmp_path / "base.gguf")
    text = prose(seed=1, lines=10) + "Line one\nand \N{SNOWMAN} two"
    for command, *flags in ("extend", "--count", 80), ("prune",):
        folder, file = tmp_path / command, tmp_path / f"{command}.gguf"
        tg.run(command, source, "--corpus", corpus, *flags, "-o", file)
        tg.run(command, source, "--corpus", corpus, *flags, "-o", folder)
        require_kept(source, file)
        assert llama_ids(file, text) == their_ids(folder, text) != llama_ids(source, text)
        source = file


def test_word_pieces_and_the_ids_that_llama_cpp_assumes(tg, real, tmp_path):
    pieces = Tokenizer.from_file(str(real("google-bert/bert-base-uncased", weights=False) / "tokenizer.json"))
    texts = [pieces.id_to_token(place) for place in range(2200)]
    tokens = [text if text[0] + text[-1] == "[]" else ("▁" + text).removeprefix("▁##") for text in texts]
    tokens += sorted(set("abcdefghijklmnopqrstuvwxyz") - set(tokens))
    types = [CONTROL if place in (0, 100, 101, 102, 103) else NORMAL for place in range(len(tokens))]
    keys = {"tokenizer.ggml.model": "bert", TOKENS: tokens, TYPES: types}
    table = np.random.default_rng(0).normal(size=(len(tokens), 8)).astype(np.float32)
    files = [write_gguf(tmp_path / "0.gguf", "bert", keys, {"token_embd.weight": table})]
    corpus = write(tmp_path / "corpus.txt", "the zorkmids of the blorfts\n" * 50)
    for command in (
        ("add-tokens", "--token", "Quux", "--token", "<x>"),
        ("extend", "--corpus", corpus, "--count", 6),
        ("prune", "--corpus", corpus),
    ):
        files.append(tmp_path / f"{len(files)}.gguf")
        tg.run(command[0], files[-2], *command[1:], "-o", files[-1])
        require_kept(*files[-2:])
    text = "The zorkmids of QUUX<x> the blorfts"
    assert {"▁quux", "<x>"} < {Stored(files[1])[TOKENS][place] for place in llama_ids(files[1], text)}
    assert len(llama_ids(files[2], text)) < len(llama_ids(files[1], text))
    ids = llama_ids(files[3], text)
    assert ids == tg.json("tokenize", files[3], "--text", text)["ids"]
    assert [Stored(files[3])[TOKENS][place] for place in (ids[0], ids[-1])] == ["[CLS]", "[SEP]"] and ids[0] != 101


def test_llama_cpp_stops_on_a_new_end_token_and_at_the_end_of_a_new_templates_turn(tg, q4, tmp_path):
    template = write(tmp_path / "t.jinja", "{% for m in messages %}<{{ m.role }}>{{ m.content }}<over>{% endfor %}")
    chat, ended = tmp_path / "chat.gguf", tmp_path / "ended.gguf"
    turn = tg.json("add-tokens", q4, "--chat-template", template, "-o", chat)["added"]["<over>"]
    assert Stored(chat)["tokenizer.chat_template"] == template.read_text() and Stored(chat)[TYPES][turn] == CONTROL
    assert end_ids(chat) == end_ids(q4) | {turn}
    added = tg.json("add-tokens", chat, "--role", "eos=<stop>", "--role", "bos=<go>", "-o", ended)["added"]
    assert Stored(ended)["tokenizer.ggml.eos_token_id"] == added["<stop>"]
    assert end_ids(ended) == end_ids(chat) | {added["<stop>"]} and llama_ids(ended, "a")[0] == added["<go>"]


def test_a_renamed_token_keeps_its_roles_though_llama_cpp_knew_it_by_name(tg, q4, tmp_path):
    named, renamed = tmp_path / "named.gguf", tmp_path / "renamed.gguf"
    assert "whatever its role" in tg.run("add-tokens", q4, "--token", "<|im_end|>", "--special", "-o", named).stderr
    tg.run("add-tokens", named, "--rename", "<|im_end|>=<over>", "--rename", "<|bos|>=<go>", "-o", renamed)
    assert end_ids(renamed) == end_ids(named) and llama_ids(renamed, "<over>") == llama_ids(named, "<|im_end|>")


def test_spare_rows_are_unused_tokens_which_the_next_edit_takes(tg, q4, tmp_path):
    padded, grown, cut = (tmp_path / f"{name}.gguf" for name in ("padded", "grown", "cut"))
    tg.run("resize", q4, "--multiple-of", 64, "-o", padded)
    assert Stored(padded)[TYPES][700:] == [UNUSED] * 4 and len(llama_logits(padded, PROMPT)) == 704
    assert tg.json("add-tokens", padded, "--token", "<a>", "-o", grown)["added"] == {"<a>": 700}
    assert Stored(grown)[TOKENS][700:] == ["<a>", "[PAD701]", "[PAD702]", "[PAD703]"]
    tg.run("resize", padded, "--rows", 700, "-o", cut)
    assert cut.read_bytes() == q4.read_bytes()


def test_the_file_records_new_ids_and_moved_ones(tg, q4, data, tmp_path):
    _, pruned = require_edits_keep_logits(tg, q4, tmp_path)
    tokens, grown = Stored(pruned)[TOKENS], Stored(tmp_path / "grown.gguf")[TOKENS]
    assert [tokens[place] for place in tokengraft.Checkpoint.open(pruned).new_ids] == ["<tool>", "</tool>"]
    moved = json.loads(Stored(pruned)["tokengraft.file.id_map.json"])["old_to_new"]
    assert moved == [tokens.index(token) if token in tokens else -1 for token in grown]
    tg.run("add-tokens", pruned, "--token", "<a>", "-o", tmp_path / "later.gguf")
    assert "tokengraft.file.id_map.json" not in Stored(tmp_path / "later.gguf").fields
    assert tokengraft.Checkpoint.open(data / "stored/0.3/edited.gguf").new_ids == [259]


@pytest.mark.parametrize("donor", ["llama2", GPT2])
def test_a_transplant_brings_the_donors_rules_and_keeps_shared_rows(tg, q4, around, tmp_path, donor):
    tg.run("prune", around(donor), "--size", 500, "-o", small := tmp_path / "donor")
    for out in "grafted", "grafted.gguf":
        tg.run("transplant", q4, "--donor", small, "-o", tmp_path / out)
    file, text = tmp_path / "grafted.gguf", PROMPT + ", 12 more\nlines"
    assert llama_ids(file, text) == their_ids(tmp_path / "grafted", text)
    assert llama_logits(file, text).isfinite().all()
    old, new = Stored(q4), Stored(file)
    rows = [each.tensors["output.weight"].data[each[TOKENS].index("t")].tobytes() for each in (old, new)]
    assert rows[0] == rows[1] and new["tokenizer.ggml.eos_token_id"] in end_ids(file)


def test_doctor_mends_a_row_and_leaves_the_others(tg, q4, tmp_path):
    head, content = Stored(q4).tensors["output.weight"], bytearray(q4.read_bytes())
    start = head.data_offset + 300 * head.data[0].nbytes
    content[start : start + head.data[0].nbytes] = b"\xff" * head.data[0].nbytes
    (broken := tmp_path / "broken.gguf").write_bytes(content)
    tg.run("doctor", broken, code=1)
    assert "NaN" in tg.fails("add-tokens", broken, "--token", "<a>", "--init", "mean", "-o", tmp_path / "no.gguf")
    tg.run("doctor", broken, "--fix", "-o", fixed := tmp_path / "fixed.gguf")
    differs = (Stored(fixed).tensors["output.weight"].data != head.data).any(1)
    assert differs.nonzero()[0].tolist() == [300] and llama_logits(fixed, PROMPT).isfinite().all()
    assert not (tmp_path / "no.gguf").exists()


def test_what_a_file_cannot_hold_is_refused_also_in_a_dry_run(tg, q4, tmp_path):
    out, corpus = tmp_path / "out.gguf", write(tmp_path / "hindi.txt", "भारत में हिन्दी किताबें पढ़ी जाती हैं\n" * 40)
    assert "--join-marks" in tg.fails(
        "extend", q4, "--corpus", corpus, "--count", 9, "--join-marks", "--dry-run", "-o", out
    )
    assert "--single-word" in tg.fails("add-tokens", q4, "--token", "zork", "--single-word", "-o", out)
    assert "its own source" in tg.fails("add-tokens", q4, "--token", "zork", "-o", q4, "--force")
    assert list(tmp_path.iterdir()) == [corpus]
    assert "cut longer words" in tg.run("add-tokens", q4, "--token", "zork", "-o", out).stderr
    assert llama_ids(out, "a zork, zorks") == tg.json("tokenize", out, "--text", "a zork, zorks")["ids"]


def test_python_chains_edits_in_memory(q4, tmp_path):
    model = tokengraft.Checkpoint.open(q4)
    model = tokengraft.apply(tokengraft.add_tokens(model, ["<a>"]), model)
    tokengraft.save(tokengraft.apply(tokengraft.prune(model, size=400), model), out := tmp_path / "out.gguf")
    require_kept(q4, out)
    assert llama_ids(out, "<a>")[-1] == 399


def test_a_real_model_keeps_its_logits(tg, real, tmp_path):
    tg.run("convert", real(SMOL), "-o", tmp_path / "plain.gguf", "--no-sync")
    source = quantized(tmp_path / "plain.gguf", tmp_path / "source.gguf", "q4_0")
    grown, pruned = tmp_path / "grown.gguf", tmp_path / "pruned.gguf"
    tg.run("add-tokens", source, "--special", "--token", "<tool>", "-o", grown, "--no-sync")
    tg.run("prune", grown, "--corpus", write(tmp_path / "c.txt", PROMPT), "--size", 9000, "-o", pruned, "--no-sync")
    tg.run("prune", real(SMOL), "--corpus", tmp_path / "c.txt", "--size", 8999, "-o", tmp_path / "folder", "--no-sync")
    kept = np.array(read_json(tmp_path / "folder/id_map.json")["old_to_new"]) >= 0
    assert llama_ids(pruned, PROMPT + "<tool>") == [*their_ids(tmp_path / "folder", PROMPT), 8999]
    assert llama_logits(pruned, PROMPT)[:-1].allclose(llama_logits(source, PROMPT)[kept], atol=1e-4)
