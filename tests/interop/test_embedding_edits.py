"""Edits of embedding models, and static models, against sentence-transformers and model2vec."""

import json

import numpy as np
import pytest
import torch
from model2vec import StaticModel
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer
from transformers import AutoModel, AutoTokenizer

from embedding_models import TEXTS, WORDS, assert_close, in_old_form, make_pipeline, ours, theirs, with_token_past_table
from folders import copy_of, update_json, weights

LINES = [f"{a} {b} zebra" for a in WORDS[:5] for b in WORDS[:5]]


def write_lines(path, lines):
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("edit", [["prune"], ["extend", "--count", 3]])
def test_an_edit_keeps_the_pipeline_and_reports_the_cosine(tg, encoder, tmp_path, edit):
    settings = dict(later=[modules.Dense(32, 8)], prompts={"query": "passage: "}, default_prompt_name="query")
    base, out = make_pipeline(encoder("roberta"), tmp_path / "base", **settings), tmp_path / "out"
    corpus, judged = write_lines(tmp_path / "corpus.txt", LINES), ["the zebra ran far", "a mat"]
    result = tg.json(
        edit[0], base, *edit[1:], "--corpus", corpus, "--eval-data", write_lines(tmp_path / "j.txt", judged), "-o", out
    )
    cosines = torch.cosine_similarity(theirs(base, judged), theirs(out, judged))
    assert (result["cosine"], result["least_cosine"]) == pytest.approx(
        (cosines.mean().item(), cosines.min().item()), abs=1e-5
    )
    assert result["cosine"] < 0.9999
    assert_close(theirs(out, ["the cat"]), theirs(base, ["the cat"]))


def test_lines_that_judge_a_prune_play_no_part_in_it_but_the_result_keeps_their_tokens(tg, encoder, tmp_path):
    lines = [f"zebra {word}" for word in WORDS if len(word) > 1]
    result = tg.json(
        "prune", encoder("bert"), "--corpus", write_lines(tmp_path / "c.txt", lines), "-o", tmp_path / "out"
    )
    assert result["held_out_lines"] == 1 and result["cosine"] < 0.9999
    assert_close(theirs(tmp_path / "out", lines), theirs(encoder("bert"), lines))


def test_an_edit_reads_its_corpus_in_lower_case_if_the_pipeline_does(tg, encoder, tmp_path):
    base = in_old_form(copy_of(encoder("bert"), tmp_path / "base"), do_lower_case=True)
    corpus = write_lines(tmp_path / "corpus.txt", ["THE CAT ZEBRA"] * 3)
    tg.run("prune", base, "--corpus", corpus, "-o", tmp_path / "pruned")
    assert_close(theirs(tmp_path / "pruned", ["THE CAT"]), theirs(base, ["THE CAT"]))
    assert "zebra" in tg.json("extend", base, "--corpus", corpus, "--count", 4, "-o", tmp_path / "extended")["added"]


def test_a_pipeline_that_we_cannot_run_is_still_edited(tg, encoder, tmp_path):
    base = in_old_form(copy_of(encoder("bert"), tmp_path / "base"))
    update_json(base / "1_Pooling/config.json", pooling_mode="median")
    done = tg.run("prune", base, "--corpus", write_lines(tmp_path / "c.txt", LINES), "-o", tmp_path / "out", "--json")
    assert "not measured" in done.stderr and "cosine" not in json.loads(done.stdout)


def test_script_drops_other_scripts_characters_unless_the_corpus_has_them(tg, encoder, tmp_path):
    def dropped(*flags):
        tg.run("prune", encoder("bert"), *flags, "-o", tmp_path / "out", "--force")
        return (
            AutoTokenizer.from_pretrained(encoder("bert")).vocab.keys()
            - AutoTokenizer.from_pretrained(tmp_path / "out").vocab.keys()
        )

    cyrillic = {prefix + letter for letter in "жщя" for prefix in ("", "##")}
    assert dropped("--script", "Latin", "--script", "greek") == cyrillic
    corpus = write_lines(tmp_path / "corpus.txt", ["the cat ж"])
    assert dropped("--script", "Latin", "--script", "Greek", "--corpus", corpus) == dropped(
        "--corpus", corpus
    ) | cyrillic - {"ж"}


def test_a_static_row_is_its_tokens_vector_reduced_and_weighed(tg, encoder, tmp_path):
    assert tg.json("embeddings", "static", encoder("bert"), "--dims", 6, "-o", tmp_path / "out")["dims"] == 6
    rows = weights(tmp_path / "out")["embeddings"]
    ids = torch.tensor([[0, token, 2] for token in range(len(rows))])
    vectors = AutoModel.from_pretrained(encoder("bert"))(ids).last_hidden_state.mean(1).detach()
    u, s, _ = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    zipf = 1 / torch.arange(2, len(rows) + 2)
    expected = (u * s)[:, :6] * (1e-4 / (1e-4 + zipf / zipf.sum()))[:, None]
    expected[3] = 0
    assert_close(rows, expected * (rows * expected).sum(0).sign(), 1e-3)


@pytest.mark.parametrize("kind", ["encoder", "llama", "gpt2"])
def test_model2vec_loads_a_static_model_and_gives_our_vectors(tg, encoder, tiny, tmp_path, kind):
    base = (
        in_old_form(copy_of(encoder("bert"), tmp_path / "base"), do_lower_case=True)
        if kind == "encoder"
        else tiny(kind)
    )
    out, words = tmp_path / "out", write_lines(tmp_path / "words.txt", ["zebras", "jumping frogs", "a", "zebras"])
    tg.run("embeddings", "static", base, "--vocabulary", words, "-o", out)
    peer, long = StaticModel.from_pretrained(out), ["the cat " * 500 + "dog " * 900, "αβ 漢 " * 300 + "a dog " * 400]
    assert {"zebras", "jumping frogs"} <= {peer.tokens[i] for i in peer.tokenize(TEXTS[-1:])[0]}
    assert_close(ours(tg, out, texts=TEXTS + long), torch.tensor(peer.encode(TEXTS + long)))
    assert_close(ours(tg, out, texts=TEXTS[:5]), theirs(out, TEXTS[:5]))


def test_a_static_model_matches_words_as_add_tokens_does(tg, encoder, tmp_path):
    words = ["机器学习", "☃", "naïve", "zebras", "C++"]
    listed, text = write_lines(tmp_path / "words.txt", words), "我爱机器学习的☃, naïve zebras, subzebras and C++."
    tg.run("embeddings", "static", encoder("bert"), "--vocabulary", listed, "-o", tmp_path / "static")
    tg.run("add-tokens", encoder("bert"), "--tokens-file", listed, "-o", tmp_path / "grown")
    peer = StaticModel.from_pretrained(tmp_path / "static")
    ids = peer.tokenizer.encode(text, add_special_tokens=False).ids
    assert ids == AutoTokenizer.from_pretrained(tmp_path / "grown").encode(text, add_special_tokens=False)
    assert [peer.tokens[i] for i in ids if peer.tokens[i] in words] == words
    assert np.abs(peer.embedding[-len(words) :]).sum(1).all()


def test_a_static_model_leaves_out_a_token_past_the_table(tg, tiny, tmp_path):
    base, words = with_token_past_table(tiny("gemma3"), tmp_path / "base"), write_lines(tmp_path / "w.txt", ["zebras"])
    tg.run("embeddings", "static", base, "--vocabulary", words, "-o", tmp_path / "out")
    peer = StaticModel.from_pretrained(tmp_path / "out")
    assert "<image>" not in peer.tokens and len(peer.tokens) - 1 in peer.tokenize(["two zebras ran"])[0]
    assert_close(ours(tg, tmp_path / "out"), torch.tensor(peer.encode(TEXTS)))


@pytest.mark.parametrize("maker", ["ours", "ours from a decoder", "model2vec", "sentence-transformers"])
def test_a_static_model_is_edited_and_checked(tg, encoder, tiny, tmp_path, maker):
    base, corpus = tmp_path / "base", write_lines(tmp_path / "corpus.txt", LINES)
    tokenizer, random = Tokenizer.from_file(str(encoder("bert") / "tokenizer.json")), np.random.default_rng(0)
    rows = random.random((tokenizer.get_vocab_size(), 8), np.float32)
    if maker == "model2vec":
        StaticModel(rows, tokenizer, weights=random.random(len(rows), np.float32)).save_pretrained(base)
    elif maker == "sentence-transformers":
        SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer, rows)]).save(str(base), create_model_card=False)
    else:
        tg.run("embeddings", "static", encoder("bert") if maker == "ours" else tiny("llama"), "-o", base)
    of_the_tokenizer = {"unreachable-tokens"} if maker == "ours from a decoder" else set()
    assert {finding["code"] for finding in tg.json("doctor", base)["findings"]} == of_the_tokenizer
    edits = [
        ["add-tokens", "--token", "quietly"],
        ["prune", "--corpus", corpus],
        ["extend", "--corpus", corpus, "--count", 2],
    ]
    for command, *flags in edits:
        out, texts = tmp_path / command, ["the cat", "quietly the zebra"]
        result = tg.json(command, base, *flags, "-o", out)
        peer = StaticModel.from_pretrained(out)
        assert len(peer.tokens) == result["new_rows"] != result["old_rows"]
        assert_close(ours(tg, out, texts=texts), torch.tensor(peer.encode(texts)))
        assert_close(ours(tg, out, texts=texts), theirs(out, texts))
        assert_close(theirs(out, texts[:1]), theirs(base, texts[:1]))
        assert {finding["code"] for finding in tg.json("doctor", out)["findings"]} <= of_the_tokenizer


def test_an_edit_that_model2vec_could_not_load_is_refused(tg, encoder, tmp_path):
    flags = ["--token", "zebra", "-o", tmp_path / "out"]
    tg.run("embeddings", "static", encoder("bert"), "-o", tmp_path / "own")
    assert "one row for each token" in tg.fails("add-tokens", tmp_path / "own", *flags, "--multiple-of", 1024)
    peer = StaticModel.from_pretrained(tmp_path / "own")
    shared = StaticModel(peer.embedding[:20], peer.tokenizer, token_mapping=np.arange(len(peer.tokens)) % 20)
    shared.save_pretrained(tmp_path / "shared")
    assert "share rows" in tg.fails("add-tokens", tmp_path / "shared", *flags)


def test_embed_runs_static_models_that_the_peers_wrote(tg, encoder, tmp_path):
    tokenizer, random = Tokenizer.from_file(str(encoder("bert") / "tokenizer.json")), np.random.default_rng(0)
    ids = tokenizer.get_vocab_size()
    shared = dict(weights=random.random(ids, np.float32), token_mapping=random.integers(20, size=ids))
    peer = StaticModel(random.random((20, 8), np.float32), tokenizer, normalize=False, max_length=9, **shared)
    peer.save_pretrained(tmp_path / "model2vec")
    assert_close(ours(tg, tmp_path / "model2vec"), torch.tensor(peer.encode(TEXTS)))
    SentenceTransformer(modules=[modules.StaticEmbedding(tokenizer, embedding_dim=8)]).save(
        str(tmp_path / "other"), create_model_card=False
    )
    assert_close(ours(tg, tmp_path / "other"), theirs(tmp_path / "other"))
