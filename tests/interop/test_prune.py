"""prune, as AutoTokenizer and transformers read its result. It is the edit in which every id moves."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from edit_cases import BERT, GPT2, ROBERTA, SMOL, T5, TABLE, TINY, faults, ids_of, prose, tokenizer_model, write
from folders import copy_of, digest, read_json, update_json, update_weights, weights
from sample_texts import CODE, SCRIPTS

TEXT = prose(lines=10) + SCRIPTS["Latin"] + "\nthe rain in the north\n\n" + CODE[0]
UNSEEN = " ".join(SCRIPTS.values())


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "corpus.txt", TEXT)


def id_map(folder):
    return read_json(folder / "id_map.json")["old_to_new"]


@pytest.mark.parametrize("kind", TINY)
def test_transformers_finds_no_fault_in_any_kind(tg, tiny, kind, corpus, out):
    report = tg.json("prune", tiny(kind), "-o", out, "--corpus", corpus)
    assert 259 < report["new_rows"] < 400 and report["added"] == {}
    assert faults(tiny(kind), out) == []


@pytest.mark.parametrize("name", [SMOL, GPT2, ROBERTA, BERT, T5, "llama2", "gemma", "llama3", "clip", "unigram-bytes"])
def test_the_corpus_tokenizes_as_before_and_other_text_still_encodes(tg, around, name, corpus, out):
    report = tg.json("prune", around(name), "-o", out, "--corpus", corpus)
    old, new = AutoTokenizer.from_pretrained(around(name)), AutoTokenizer.from_pretrained(out)
    assert len(new) == report["new_rows"] < len(old)
    assert faults(around(name), out) == []
    moved = id_map(out)
    for text in [TEXT, *TEXT.splitlines()]:
        assert new.encode(text) == [moved[i] for i in old.encode(text)]
    assert new.encode(TEXT, TEXT) == [moved[i] for i in old.encode(TEXT, TEXT)]
    if name not in (BERT, T5, "clip"):
        known = " ".join(word for word in UNSEEN.split(" ") if "<unk>" not in old.decode(ids_of(old, word)))
        assert new.decode(ids_of(new, known)) == old.decode(ids_of(old, known))


@pytest.mark.parametrize("name, size", [(GPT2, 300), (GPT2, 5000), (BERT, 500), (T5, 400)])
def test_a_size_is_met_exactly_and_keeps_the_most_used_tokens(tg, around, name, size, corpus, out):
    write(corpus, TEXT + " the government" * 50)
    assert tg.json("prune", around(name), "-o", out, "--corpus", corpus, "--size", size)["new_rows"] == size
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert len(tokenizer) == size
    if name != BERT:  # Its characters alone are more, and go last.
        assert len(ids_of(tokenizer, " the government")) == 2
    if name == GPT2:
        backend = tokenizer.backend_tokenizer.model
        assert all(len(backend.tokenize(token)) == 1 for token in tokenizer.get_vocab() if token != "<|endoftext|>")
        assert tokenizer.decode(ids_of(tokenizer, UNSEEN)) == UNSEEN


def test_a_token_with_several_merges_keeps_the_one_that_makes_it(tg, tiny, tmp_path, out):
    source = copy_of(tiny("llama"), tmp_path / "source")
    model = read_json(source / "tokenizer.json")["model"]
    alphabet = {token: i for token, i in model["vocab"].items() if i < 256}
    merges = [["b", "c"], ["a", "b"], ["ab", "c"], ["a", "bc"]]
    model |= {"vocab": alphabet | {"bc": 256, "ab": 257, "abc": 258}, "merges": merges}
    update_json(source / "tokenizer.json", model=model, post_processor=None)
    tg.run("prune", source, "-o", out, "--corpus", write(tmp_path / "c.txt", "abc"))
    assert tokenizer_model(AutoTokenizer.from_pretrained(out))["merges"] == [["b", "c"], ["a", "bc"]]


def test_kept_tokens_have_the_logits_that_they_had(tg, tiny, corpus, out):
    source = tiny("phi-head-bias")
    tg.run("prune", source, "-o", out, "--corpus", corpus)
    old, new = (
        AutoModelForCausalLM.from_pretrained(f)(**AutoTokenizer.from_pretrained(f)(TEXT[-150:], return_tensors="pt"))
        for f in (source, out)
    )
    torch.testing.assert_close(new.logits, old.logits[..., torch.tensor(id_map(out)) >= 0])


def test_every_id_in_every_file_follows(tg, tiny, tmp_path, out):
    source = copy_of(tiny("llama"), tmp_path / "source")

    def settings(at):
        return {
            "eos_token_id": [at[698], at[650]],
            "suppress_tokens": [at[600]],
            "bad_words_ids": [[at[610], at[620]]],
            "forced_decoder_ids": [[300, at[630]]],
            "sequence_bias": [[[at[640]], 400]],
        }

    same = range(700)
    update_json(source / "generation_config.json", **settings(same))
    update_json(source / "config.json", extra={"image_token_index": 660, "vocab_size": 700})
    padding = {
        "strategy": "BatchLongest",
        "direction": "Right",
        "pad_id": 699,
        "pad_type_id": 0,
        "pad_token": "<|pad|>",
    }
    update_json(source / "tokenizer.json", padding=padding)
    update_json(source / "tokenizer_config.json", added_tokens_decoder={"699": {"content": "<|pad|>", "special": True}})
    update_json(source / "tokengraft.json", version=1, new_ids=[690, 699])
    write(source / "vocab.json", "{}")
    tg.run("prune", source, "-o", out, "--size", 300)
    at = id_map(out)
    assert min(at[i] for i in (600, 610, 620, 630, 640, 650, 660)) >= 256 and at[690] == -1
    assert read_json(out / "generation_config.json").items() >= settings(at).items()
    assert read_json(out / "config.json")["extra"] == {"image_token_index": at[660], "vocab_size": 300}
    assert read_json(out / "tokenizer.json")["padding"] == padding | {"pad_id": 299}
    listed = read_json(out / "tokenizer_config.json")["added_tokens_decoder"]
    assert {key: token["content"] for key, token in listed.items()} == {
        "297": "<|bos|>",
        "298": "<|endoftext|>",
        "299": "<|pad|>",
    }
    assert read_json(out / "tokengraft.json")["new_ids"] == [299]
    assert AutoTokenizer.from_pretrained(out).encode("") == [297]
    assert not (out / "vocab.json").exists()


def test_a_third_table_and_an_engram_id_map_follow(tg, tiny, corpus, tmp_path, out):
    source = copy_of(tiny("llama"), tmp_path / "source")
    extra = {"model.cid_map": torch.arange(700) // 2, "model.router": torch.randn(3, 700)}
    update_weights(source, extra)
    assert "model.router" in tg.fails("prune", source, "-o", out, "--corpus", corpus)
    tg.run("prune", source, "-o", out, "--corpus", corpus, "--vocab-axis", "model.router=1")
    kept = torch.tensor(id_map(out)) >= 0
    assert all(torch.equal(weights(out)[name], tensor[..., kept]) for name, tensor in extra.items())


def test_a_chat_is_spelled_as_before(tg, around, corpus, out):
    tg.run("prune", around(SMOL), "-o", out, "--corpus", corpus)
    chat = dict(conversation=[{"role": "user", "content": "the rain"}], add_generation_prompt=True, return_dict=False)
    old, new = (AutoTokenizer.from_pretrained(folder).apply_chat_template(**chat) for folder in (around(SMOL), out))
    assert new == [id_map(out)[i] for i in old]


def test_a_chat_with_tools_is_spelled_as_before(tg, around, tmp_path, out):
    tg.run("add-tokens", around(SMOL), "--chat-template", "chatml", "-o", source := tmp_path / "source")
    parameters = {"type": "object", "properties": {"minutes": {"type": "integer"}, "loud": {"type": "boolean"}}}
    tool = {"name": "timer", "description": "Rings after a while", "parameters": parameters}
    call = {"name": "timer", "arguments": {"minutes": 3, "loud": True}}
    tools = [{"type": "function", "function": tool}]
    messages = [
        {"role": "user", "content": "Wake me"},
        {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call}]},
        {"role": "tool", "content": "done"},
        {"role": "assistant", "content": "Good morning"},
    ]
    corpus = write(tmp_path / "chats.jsonl", json.dumps({"messages": messages, "tools": tools}))
    tg.run("prune", source, "-o", out, "--corpus", corpus)
    chat = dict(conversation=messages, tools=tools, return_dict=False)
    old, new = (AutoTokenizer.from_pretrained(folder).apply_chat_template(**chat) for folder in (source, out))
    assert new == [id_map(out)[i] for i in old]


def test_listed_ids_stay_with_their_parts_however_the_list_is_saved(tg, tiny, tmp_path):
    forms = ["690\n500\n", "\ufeff690\r\n\r\n500", "690, 500", json.dumps([690, 500])]
    for number, form in enumerate(forms):
        (tmp_path / "ids").write_bytes(form.encode())
        tg.run("prune", tiny("llama"), "-o", tmp_path / str(number), "--keep-ids", tmp_path / "ids")
        assert digest(tmp_path / str(number)) == digest(tmp_path / "0")
    old, new = AutoTokenizer.from_pretrained(tiny("llama")), AutoTokenizer.from_pretrained(tmp_path / "0")
    moved = id_map(tmp_path / "0")
    assert [ids_of(new, old.decode(i)) for i in (690, 500)] == [[moved[690]], [moved[500]]]
    assert torch.equal(weights(tmp_path / "0")[TABLE][moved[690]], weights(tiny("llama"))[TABLE][690])


@pytest.mark.parametrize(
    "ids, flags, cause",
    [(None, [], "Say what to keep"), (None, ["--size", 100], "259 tokens must stay"),
     (None, ["--size", 701], "700 rows"), ("id\n5", [], "line 1: 'id'"),
     ("700", [], "Cannot keep id 700"), ("\n", [], "lists no ids")],
)  # fmt: skip
def test_bad_input_is_refused_with_its_cause(tg, tiny, ids, flags, cause, tmp_path, out):
    listed = [] if ids is None else ["--keep-ids", write(tmp_path / "ids", ids)]
    assert cause in tg.fails("prune", tiny("llama"), "-o", out, *listed, *flags)
    assert not out.exists()
