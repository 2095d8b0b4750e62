"""tokenize --stats and extend --dry-run, held to what tokenizers counts."""

import json
import random

import pytest
from tokenizers import Tokenizer

import tokengraft
from edit_cases import BERT, GPT2, SMOL, T5, prose, write


def their_ids(folder, text):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text, add_special_tokens=False).ids


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "corpus.txt", prose())


@pytest.mark.parametrize("name, unknown", [(GPT2, None), (BERT, 100), (T5, 2), (SMOL, None)])
def test_stats_count_a_long_text_as_tokenizers_does(tg, around, name, unknown, tmp_path):
    text = prose(lines=800) + "ꙮ\t the  end"
    ids, file = their_ids(around(name), text), write(tmp_path / "t.txt", text)
    expected = dict(tokens=len(ids), words=len(text.split()), bytes=len(text.encode()), unknown=ids.count(unknown))
    expected["tokens_per_word"] = len(ids) / len(text.split())
    assert unknown is None or expected["unknown"] > 0
    for flag in "--data", "--file":
        assert tg.json("tokenize", around(name), flag, file, "--stats") == expected
    assert tokengraft.token_stats(around(name), texts=[text]) == expected


def test_stats_count_the_text_of_records_and_refuse_what_is_no_text(tg, tiny, tmp_path):
    file = write(tmp_path / "d.jsonl", "\n".join(json.dumps({"body": text}) for text in ["the rain", "falls"]))
    stats = tg.json("tokenize", tiny("llama"), "--data", file, "--columns", "text=body", "--stats")
    tokens = len(their_ids(tiny("llama"), "the rain") + their_ids(tiny("llama"), "falls"))
    assert (stats["tokens"], stats["words"], stats["bytes"]) == (tokens, 3, 13)
    assert "2 words, 8 bytes" in tg.run("tokenize", tiny("llama"), "--text", "the rain", "--stats").stdout
    assert "holds no text" in tg.fails("tokenize", tiny("llama"), "--text", " ", "--stats")
    assert "--stats takes none" in tg.fails("tokenize", tiny("llama"), "--ids", "1", "--decode", "--stats")


@pytest.mark.parametrize("name", [GPT2, BERT, T5, "llama2"])
def test_each_saving_is_that_of_a_real_run_with_that_count(tg, around, name, corpus, tmp_path):
    source, text = around(name), prose(seed=1, lines=30)
    other = write(tmp_path / "other.txt", text)
    preview = tg.json("extend", source, "--corpus", corpus, "--count", 160, "--eval-data", other, "--dry-run")
    assert [row["count"] for row in preview["savings"]] == [0, 20, 40, 80, 160]
    assert ("cosine" in preview) == (name == BERT)
    assert preview["savings"][0]["tokens"] == len(their_ids(source, text))
    for row in preview["savings"][2::2]:
        out = tmp_path / str(row["count"])
        real = tg.json("extend", source, "--corpus", corpus, "--count", row["count"], "-o", out)
        assert row["tokens"] == len(their_ids(out, text))
    assert real["added"] == preview["added"]
    assert tokengraft.extend_savings(source, corpus, count=160, eval_data=other) == preview["savings"]


def test_the_counts_are_shares_of_what_can_be_learned(tg, tiny, corpus):
    preview = tg.json("extend", tiny("gpt2"), "--corpus", corpus, "--eval-data", corpus, "--count", 10**6, "--dry-run")
    assert [row["count"] for row in preview["savings"]] == [0, *(len(preview["added"]) // n for n in (8, 4, 2, 1))]


def test_the_text_that_is_held_out_is_not_learned_from(tg, tiny, tmp_path):
    """Each record has a character of its own, so only the bytes that they share can be learned of the others."""
    rng = random.Random(0)
    lines = [f" {chr(code)}" * 200 for code in rng.sample(range(0x4E00, 0x4E40), 40)]
    file = write(tmp_path / "c.jsonl", "\n".join(json.dumps({"text": line}) for line in lines))
    preview = tg.json("extend", tiny("gpt2"), "--corpus", file, "--count", 200, "--dry-run")
    first, last = preview["savings"][0], preview["savings"][-1]
    assert first["words"] == 4 * 200 and last["count"] < len(preview["added"])
    assert first["tokens_per_word"] == 4 and 2 <= last["tokens_per_word"] < 3.1


def test_a_dry_run_shows_readable_tokens_writes_nothing_and_reads_a_pipe(tg, tiny, corpus, tmp_path):
    flags = ["extend", tiny("gpt2"), "--count", 400, "--dry-run", "--corpus"]
    preview = tg.json(*flags, corpus, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == [corpus]
    assert tg.json(*flags, "/dev/stdin", input=prose()) == preview
    edit = tokengraft.extend(tiny("gpt2"), corpus, count=400)
    assert edit.texts == preview["texts"]
    tokengraft.save(tokengraft.apply(edit, tiny("gpt2")), tmp_path / "out")
    decoder = Tokenizer.from_file(str(tmp_path / "out" / "tokenizer.json"))
    for number, text in enumerate(edit.texts, 700):
        assert text == decoder.decode([number]) or ("\\x" in text and "\ufffd" in decoder.decode([number]))
    shown = tg.run(*flags, corpus).stdout
    assert (
        f"'{edit.texts[len(edit.texts) // 2]}'" in shown
        and "Ġ" not in shown
        and f" {preview['savings'][-1]['tokens']} " in shown
    )
    assert "--output is required" in tg.fails("extend", tiny("gpt2"), "--corpus", corpus)


def test_text_to_judge_by_gives_both_the_cosine_and_the_saving_from_a_pipe(tg, encoder, corpus, tmp_path):
    flags, text = ["extend", encoder("bert"), "--corpus", corpus, "--count", 40, "--dry-run"], prose(seed=1, lines=30)
    from_file = tg.json(*flags, "--eval-data", write(tmp_path / "other.txt", text))
    assert from_file["savings"] and "cosine" in from_file
    assert tg.json(*flags, "--eval-data", "/dev/stdin", input=text) == from_file


def test_a_corpus_of_one_long_line_is_measured_and_a_short_one_is_not(tg, tiny, tmp_path):
    flags = ["extend", tiny("gpt2"), "--count", 80, "--dry-run", "--corpus"]
    line = prose().replace("\n", " ")
    savings = tg.json(*flags, write(tmp_path / "long.txt", line))["savings"]
    assert 0.05 < savings[0]["bytes"] / len(line.encode()) < 0.15
    assert [row["tokens"] for row in savings] == sorted({row["tokens"] for row in savings}, reverse=True)
    short = write(tmp_path / "short.txt", "QZ,QZ")
    assert tg.json(*flags, short)["savings"] == [] and "too short" in tg.run(*flags, short).stdout
