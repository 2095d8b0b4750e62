"""extend, as AutoTokenizer and transformers read its result."""

import json
from collections import Counter
from itertools import pairwise

import pytest
import tokenizers
from transformers import AutoTokenizer

from edit_cases import BERT, GPT2, GREEK, ROBERTA, SMOL, T5, TABLE, TINY, faults, ids_of, prose, tokenizer_model, write
from folders import digest, read_json, weights


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "corpus.txt", prose())


@pytest.mark.parametrize("kind", TINY)
def test_transformers_finds_no_fault_in_any_kind(tg, tiny, kind, corpus, out):
    report = tg.json("extend", tiny(kind), "-o", out, "--corpus", corpus, "--count", 40)
    assert sorted(report["added"].values()) == list(range(700, 740))
    assert report["new_rows"] == max(740, report["old_rows"])
    assert read_json(out / "tokengraft.json")["new_ids"] == list(range(700, 740))
    assert faults(tiny(kind), out) == []


@pytest.mark.parametrize("name", [SMOL, GPT2, ROBERTA, BERT, T5, "llama2", "gemma", "llama3", "clip", "unigram-bytes"])
def test_old_ids_stay_new_tokens_are_reachable_and_unseen_text_gets_shorter(tg, around, name, corpus, out):
    source = around(name)
    added = tg.json("extend", source, "-o", out, "--corpus", corpus, "--count", 150)["added"]
    old, new = AutoTokenizer.from_pretrained(source), AutoTokenizer.from_pretrained(out)
    assert len(added) == 150 and new.get_vocab() == old.get_vocab() | added
    assert faults(source, out) == []
    for token, number in added.items():
        if name != "clip" or token.endswith("</w>"):
            assert [piece.id for piece in new.backend_tokenizer.model.tokenize(token.removesuffix("</w>"))] == [number]
    text = prose(seed=1, lines=20)
    assert ids_of(new, text) == tg.json("tokenize", out, "--text", text, "--no-special")["ids"]
    if old.unk_token_id not in ids_of(old, text) and "<unk>" not in old.tokenize(text):
        assert len(ids_of(new, text)) < 0.7 * len(ids_of(old, text))
        assert new.decode(ids_of(new, text)) == old.decode(ids_of(old, text))
    assert new.unk_token_id not in ids_of(new, text)


def test_each_merge_is_the_most_frequent_pair_as_tokenizers_cuts_the_corpus(tg, tiny, tmp_path, out):
    text = prose(syllables=[["aa", "a", "zq", "ab", "Xy", "the"]])
    tg.run("extend", tiny("llama"), "-o", out, "--corpus", write(tmp_path / "ascii.txt", text), "--count", 25)
    spec = read_json(out / "tokenizer.json")
    merges = spec["model"]["merges"]
    for count in range(len(merges) - 25, len(merges)):
        model = spec["model"] | {"merges": merges[:count]}
        partial = tokenizers.Tokenizer.from_str(json.dumps(spec | {"model": model}))
        words = Counter(word for word, _ in partial.pre_tokenizer.pre_tokenize_str(text))
        pairs = Counter()
        for word, times in words.items():
            for left, right in pairwise(piece.value for piece in partial.model.tokenize(word)):
                pairs[left, right] += times * (spec["model"]["vocab"].get(left + right, 700) >= 700)
        assert pairs[tuple(merges[count])] == max(pairs.values())


def test_byte_tokens_are_never_merged_and_missing_characters_become_entries(tg, around, tmp_path, out):
    text = "ꙮѬ ꙮѬꙮ 12 12 ꙮ, " * 30
    added = tg.json("extend", around("llama2"), "-o", out, "--corpus", write(tmp_path / "c.txt", text))["added"]
    assert {"ꙮ", "Ѭ", "▁ꙮѬꙮ"} <= set(added)
    assert not any("<0x" in token or "▁" in token[1:] or "," in token or "2" in token for token in added)
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer.decode(ids_of(tokenizer, text)) == text


@pytest.mark.parametrize("name", [SMOL, BERT])
def test_a_script_filter_leaves_other_text_as_it_was(tg, around, name, corpus, out):
    tg.run("extend", around(name), "-o", out, "--corpus", corpus, "--count", 100, "--script", "greek")
    old, new = AutoTokenizer.from_pretrained(around(name)), AutoTokenizer.from_pretrained(out)
    other = "".join(c for c in prose() if c not in "".join(GREEK))
    assert ids_of(new, other) == ids_of(old, other)
    assert len(ids_of(new, prose())) < len(ids_of(old, prose()))


def test_added_tokens_keep_their_ids_under_new_merges(tg, tiny, corpus, tmp_path, out):
    tg.run("add-tokens", tiny("qwen2-padded"), "-o", tmp_path / "first", "--token", "<tool>")
    tg.run("extend", tmp_path / "first", "-o", out, "--corpus", corpus, "--count", 10)
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert ids_of(tokenizer, "<|bos|><tool>") == [697, 700]
    assert tokenizer_model(tokenizer)["vocab"]["<tool>"] == 700
    assert (weights(out)[TABLE].float().norm(dim=1) > 0).tolist() == [True] * 711 + [False] * 57


def test_a_corpus_gives_the_same_model_however_it_is_saved(tg, tiny, tmp_path):
    text = prose(lines=800)  # Long enough to be read in several passages.
    half = text.index("\n", len(text) // 2) + 1
    rows = [{"text": text[:half]}, {"messages": [{"role": "user", "content": text[half:]}]}]
    forms = {
        "a.txt": text,
        "b.txt": "\ufeff" + text.replace("\n", "\r\n"),
        "c.jsonl": "\n\n".join(map(json.dumps, rows)),
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content.encode())
        tg.run("extend", tiny("gpt2"), "-o", tmp_path / name[0], "--corpus", tmp_path / name, "--count", 300)
    assert digest(tmp_path / "a") == digest(tmp_path / "b") == digest(tmp_path / "c")


def test_a_small_corpus_gives_fewer_tokens_and_says_so(tg, tiny, tmp_path, out):
    done = tg.run("extend", tiny("gpt2"), "-o", out, "--corpus", write(tmp_path / "c.txt", "QZ,QZ,XK"), "--json")
    assert list(json.loads(done.stdout)["added"]) == ["QZ"] and "only 1 new" in done.stderr


@pytest.mark.parametrize(
    "content, flags, cause",
    [(b"\n \n", [], "holds no text"), (b"caf\xe9", [], "not valid UTF-8"), (b"QZ", [], "nothing to learn"),
     (b"QZ,QZ", ["--script", "Elvish"], "Unknown script"), (b"QZ,QZ", ["--count", 0], "at least 1")],
)  # fmt: skip
def test_bad_input_is_refused_with_its_cause(tg, tiny, content, flags, cause, tmp_path, out):
    (tmp_path / "c.txt").write_bytes(content)
    assert cause in tg.fails("extend", tiny("gpt2"), "-o", out, "--corpus", tmp_path / "c.txt", *flags)
    assert not out.exists()


def test_the_corpus_is_never_written_over(tg, tiny, corpus):
    tg.fails("extend", tiny("gpt2"), "-o", corpus, "--corpus", corpus, "--force")
    assert corpus.read_text(encoding="utf-8") == prose()
