"""Static models that are fitted, trained and stored in int8, against model2vec and sentence-transformers."""

import fcntl
import itertools
import os
import random

import numpy as np
import pytest
import torch
from model2vec import StaticModel
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses, modules
from tokenizers import AddedToken, Tokenizer, normalizers

import tokengraft
from embedding_models import TEXTS, WORDS, assert_close, theirs
from folders import copy_of, read_json
from training import write_lines

pytestmark = pytest.mark.filterwarnings("ignore::tokengraft.TokengraftWarning")


def sentences(count, seed=0):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(2, 9))) for _ in range(count)]


def translated(count, seed=0):
    """A positive has a letter for each word of its anchor, which only training can tell."""
    letters = dict(zip(WORDS, "BCDEFGHIJKLMN", strict=True))
    anchors = dict.fromkeys(" ".join(sorted(text.split())) for text in sentences(count, seed))
    return [dict(anchor=text, positive=" ".join(letters[word] for word in text.split())) for text in anchors]


def vectors(model, texts=TEXTS):
    return tokengraft.load_embedder(model).embed(texts)


def table(model):
    return load_file(model / "model.safetensors")["embeddings"]


def assert_peers_agree(model):
    assert_close(vectors(model), torch.tensor(StaticModel.from_pretrained(model).encode(TEXTS)))
    assert_close(vectors(model, TEXTS[:5]), theirs(model, TEXTS[:5]))


@pytest.fixture(scope="module")
def plain(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("static") / "plain"
    tokengraft.static_model(encoder("bert"), folder, dims=16)
    return folder


@pytest.fixture(scope="module")
def fitted(tg, encoder, tmp_path_factory):
    """The folder, the corpus and the result."""
    folder = tmp_path_factory.mktemp("static")
    corpus = folder / "corpus.txt"
    corpus.write_text("\n".join(sentences(600)))
    result = tg.json("embeddings", "static", encoder("bert"), "--corpus", corpus, "-o", folder / "fitted")
    return folder / "fitted", corpus, result


def test_a_fitted_table_agrees_better_with_the_teacher_on_new_texts(encoder, fitted, tmp_path):
    tokengraft.static_model(encoder("bert"), tmp_path / "plain")
    texts = sentences(150, seed=1)

    def likeness(made):
        centred = torch.nn.functional.normalize(made - made.mean(0))
        return (centred @ centred.T)[tuple(torch.triu_indices(len(texts), len(texts), 1))]

    wanted = likeness(torch.nn.functional.normalize(vectors(encoder("bert"), texts)))
    before, after = (
        np.corrcoef(likeness(vectors(model, texts)), wanted)[0, 1] for model in (tmp_path / "plain", fitted[0])
    )
    assert after > before + 0.1


def test_tokens_that_the_corpus_lacks_get_their_weight_from_the_teacher(plain, fitted):
    """A random teacher favours no token, but Zipf's law takes these early ids for common ones."""
    ids = read_json(plain / "tokenizer.json")["model"]["vocab"]

    def lacking_beside_held(model):
        lengths = table(model).norm(dim=1)
        return lengths[[ids[x] for x in "bcdefghijk"]].median() / lengths[[ids[x] for x in WORDS]].median()

    assert lacking_beside_held(plain) < 0.2 and 0.5 < lacking_beside_held(fitted[0]) < 2


def test_the_peers_load_a_fitted_table_and_the_result_tells_of_the_fit(fitted):
    model, corpus, result = fitted
    assert_peers_agree(model)
    fit = result["fit"]
    assert fit["lines"] == len(set(corpus.read_text().splitlines())) and fit["probes"] > 0
    assert fit["cosine_after"] > fit["cosine_before"] + 0.1


def test_the_order_the_repeats_and_the_form_of_a_corpus_change_nothing(encoder, fitted, tmp_path):
    model, corpus, result = fitted
    lines = corpus.read_text().splitlines()
    records = write_lines(tmp_path / "a.jsonl", [{"body": line} for line in reversed(lines[:400])])
    options = dict(corpus=records, columns={"text": "body"}, texts=["\r\n\r\n".join(lines[200:])])
    assert tokengraft.static_model(encoder("bert"), tmp_path / "out", **options) == result
    assert torch.equal(table(tmp_path / "out"), table(model))


def test_a_budget_samples_the_whole_corpus_and_long_lines_come_in_parts(tg, encoder, tmp_path):
    flags = ["embeddings", "static", encoder("bert"), "--corpus", "/dev/stdin", "--force", "-o", tmp_path / "out"]
    fit = tg.json(*flags, "--teacher-tokens", 2000, input="\n".join(sentences(3000)))["fit"]
    assert 1950 < fit["teacher_tokens"] <= 2000 and fit["lines"] > 100 and fit["probes"] > 50
    fit = tg.json(*flags, input=" ".join(random.Random(0).choices(WORDS, k=960)))["fit"]
    assert (fit["lines"], fit["cosine_after"]) == (10, None)


@pytest.mark.parametrize("kind", ["encoder", "llama"])
def test_one_line_is_enough_and_own_words_are_fitted_too(encoder, tiny, tmp_path, kind):
    base, words = encoder("bert") if kind == "encoder" else tiny(kind), ["zebras", "jumping frogs"]
    tokengraft.static_model(base, tmp_path / "out", texts=["two zebras"], vocabulary=words, teacher_tokens=4000)
    assert table(tmp_path / "out")[-2:].norm(dim=1).min() > 0
    assert_peers_agree(tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(texts=[" \n"]), "holds no text"),
        (dict(texts=["漢字"]), "can spell none of the corpus"),
        (dict(teacher_tokens=5000), "teacher_tokens needs corpus"),
        (dict(columns={"text": "body"}), "columns needs corpus"),
        (dict(texts=["a"], teacher_tokens=0), "at least 1000"),
        (dict(stored_dtype="bf16"), "model2vec loads f32, f16 and int8"),
    ],
)
def test_what_cannot_be_made_is_refused(encoder, tmp_path, options, message):
    with pytest.raises(tokengraft.Error) as refusal:
        tokengraft.static_model(encoder("bert"), tmp_path / "out", **options)
    assert message in str(refusal.value).replace("`", "")
    assert not list(tmp_path.iterdir())


def test_in_int8_each_row_is_within_half_a_step_of_its_own(tg, encoder, plain, tmp_path):
    small, same, back = tmp_path / "small", tmp_path / "same", tmp_path / "back"
    tg.run("embeddings", "static", encoder("bert"), "--dims", 16, "--stored-dtype", "int8", "-o", small)
    tg.run("convert", plain, "--dtype", "int8", "-o", same)
    assert (small / "model.safetensors").read_bytes() == (same / "model.safetensors").read_bytes()
    assert table(small).dtype == torch.int8 and read_json(small / "config.json")["embedding_dtype"] == "int8"
    assert_peers_agree(small)
    assert [finding["code"] for finding in tg.json("doctor", small)["findings"]] == ["not-checked"]

    assert "convert" in tg.fails("add-tokens", small, "--token", "zebra", "-o", back)
    tokengraft.convert(small, back, dtype="f32")
    assert ((table(back) - table(plain)).abs() <= table(plain).abs().amax(1, keepdim=True) / 253).all()
    assert_peers_agree(back)
    assert "model2vec cannot load" in tg.fails("convert", plain, "--dtype", "bf16", "-o", tmp_path / "no")
    assert "static model" in tg.fails("convert", encoder("bert"), "--dtype", "int8", "-o", tmp_path / "no")


@pytest.mark.parametrize("kind", ["pairs", "widths", "scores"])
def test_steps_give_the_table_that_sentence_transformers_and_adamw_do(plain, tmp_path, kind):
    records = translated(24)
    scores = torch.arange(len(records)) % 5 / 4
    if kind == "scores":
        records = [
            dict(sentence1=a, sentence2=b, score=s)
            for (a, b), s in zip(map(dict.values, records), scores.tolist(), strict=True)
        ]
    options = dict(steps=3, lr=1e-3, warmup=0, decay="constant", clip=0, matryoshka=[4] if kind == "widths" else None)
    result = tokengraft.train(plain, records, tmp_path / "out", **options)

    peer = SentenceTransformer(str(plain))
    loss = (losses.CoSENTLoss if kind == "scores" else losses.MultipleNegativesRankingLoss)(peer)
    if kind == "widths":
        loss = losses.MatryoshkaLoss(peer, loss, [16, 4])
    optimizer, seen = torch.optim.AdamW(peer.parameters(), lr=1e-3, weight_decay=0), []
    for _ in range(3):
        optimizer.zero_grad()
        value = loss([peer.preprocess([record[key] for record in records]) for key in list(records[0])[:2]], scores)
        value.backward()
        optimizer.step()
        seen.append(value.item())
    assert [result["first_loss"], result["last_loss"]] == pytest.approx(seen[::2], abs=1e-4)
    assert_close(table(tmp_path / "out") - table(plain), peer[0].embedding.weight.detach() - table(plain), 1e-2)


def test_default_training_learns_in_batches_of_thousands_and_writes_a_model(tg, fitted, tmp_path):
    records, out = translated(5000), tmp_path / "out"
    random.Random(0).shuffle(records)
    data, test = write_lines(tmp_path / "a.jsonl", records[100:]), write_lines(tmp_path / "b.jsonl", records[:100])
    result = tg.json("train", fitted[0], "--data", data, "--eval-data", test, "-o", out)
    assert result["eval_scores"]["ndcg_at_10"] > result["first_eval_scores"]["ndcg_at_10"] + 0.3
    assert tg.json("eval", out, "--data", test)["ndcg_at_10"] == pytest.approx(result["eval_scores"]["ndcg_at_10"])
    assert_peers_agree(out)
    assert tg.json("train", out, "--data", data, "--batch-size", 3000, "--dry-run")["plan"]["batch_size"] == 3000


def test_a_stopped_run_keeps_its_lock_and_resumes_to_the_same_table(plain, tmp_path):
    records, options = translated(40), dict(steps=6, batch_size=8, save_every=1)
    tokengraft.train(plain, records, tmp_path / "whole", **options)

    def stop_at_three(step):
        folder = os.open(tmp_path / "out", os.O_RDONLY)
        with pytest.raises(BlockingIOError):
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.close(folder)
        return step["step"] == 3

    assert tokengraft.train(plain, records, tmp_path / "out", callback=stop_at_three, **options)["stopped"]
    with pytest.raises(tokengraft.Error, match="holds a run already"):
        tokengraft.train(plain, records, tmp_path / "out", **options)
    tokengraft.train(plain, records, tmp_path / "out", resume=True)
    assert torch.equal(table(tmp_path / "out"), table(tmp_path / "whole"))
    assert len((tmp_path / "out/metrics.jsonl").read_text().splitlines()) == 6


@pytest.mark.parametrize("maker", ["model2vec", "sentence-transformers"])
def test_the_named_rows_of_a_peers_model_train_and_it_loads_them(encoder, tmp_path, maker):
    tokenizer, draw = Tokenizer.from_file(str(encoder("bert") / "tokenizer.json")), np.random.default_rng(0)
    ids, base, out = tokenizer.get_vocab_size(), tmp_path / "base", tmp_path / "out"
    if maker == "model2vec":
        shared = dict(weights=draw.random(ids, np.float32), token_mapping=draw.integers(20, size=ids))
        StaticModel(draw.integers(-127, 128, (20, 8), np.int8), tokenizer, **shared).save_pretrained(base)
    else:
        stage = modules.StaticEmbedding(tokenizer, draw.random((ids, 8), np.float32))
        SentenceTransformer(modules=[stage]).save(str(base), create_model_card=False)
    tokengraft.train(base, translated(20), out, rows=[tokenizer.token_to_id("cat")], steps=2)
    assert (vectors(out, WORDS) != vectors(base, WORDS)).any(1).tolist() == [word == "cat" for word in WORDS]
    assert_close(vectors(out, WORDS), torch.tensor(StaticModel.from_pretrained(out).encode(WORDS)))
    assert_close(vectors(out, WORDS), theirs(out, WORDS))


def test_training_refuses_what_needs_layers_and_replaces_no_model_unasked(plain, tmp_path):
    records, other = translated(8), copy_of(plain, tmp_path / "other")
    for data, output, options, message in [
        (records, tmp_path / "out", dict(lora_rank=4), "has no layers"),
        (records, tmp_path / "out", dict(dtype="bf16"), "has no layers"),
        (records, tmp_path / "out", dict(rows="none"), "only rows to train"),
        ([{"text": "the cat"}], tmp_path / "out", {}, "embeddings static MODEL --corpus"),
        ([{"text": "the cat"}], tmp_path / "out", {}, "does not begin with one"),
        (records, tmp_path / "out", dict(teacher=plain), "takes no `?teacher"),
        (records, other, {}, "holds a model"),
        (records, plain, dict(force=True), "source"),
    ]:
        with pytest.raises(tokengraft.Error, match=message):
            tokengraft.train(plain, data, output, **options)
    assert list(tmp_path.iterdir()) == [other] and torch.equal(table(other), table(plain))
    tokengraft.train(plain, records, other, force=True)
    assert not torch.equal(table(other), table(plain))


def test_a_run_keeps_the_users_files_and_refuses_those_that_a_checkpoint_would_drop(plain, tmp_path):
    for name in "vocab.txt", "notes.txt":
        (tmp_path / name).write_text("mine")
    options = dict(steps=2, save_every=1, no_report=True)
    for force in False, True:
        with pytest.raises(tokengraft.Error, match=r"vocab\.txt.* would be lost"):
            tokengraft.train(plain, translated(8), tmp_path, force=force, **options)
    (tmp_path / "vocab.txt").rename(tmp_path / "words.txt")
    tokengraft.train(plain, translated(8), tmp_path, **options)
    assert [(tmp_path / name).read_text() for name in ("words.txt", "notes.txt")] == ["mine", "mine"]


def test_adapt_says_how_a_static_model_learns(plain, tmp_path):
    with pytest.raises(tokengraft.Error, match="'train' trains it on pairs or translations"):
        tokengraft.adapt(plain, [dict(source="cat", translation="B")] * 9, tmp_path / "out", steps=1)


@pytest.mark.parametrize("stored", [np.int8, np.float32])
def test_a_table_with_shared_rows_gets_the_type_that_is_asked_for(encoder, tmp_path, stored):
    tokenizer, draw = Tokenizer.from_file(str(encoder("bert") / "tokenizer.json")), np.random.default_rng(0)
    ids, base, out = tokenizer.get_vocab_size(), tmp_path / "base", tmp_path / "out"
    shared = dict(weights=draw.random(ids, np.float32), token_mapping=draw.integers(20, size=ids))
    StaticModel(draw.integers(-127, 128, (20, 8)).astype(stored), tokenizer, **shared).save_pretrained(base)
    with pytest.raises(tokengraft.Error, match="model2vec cannot load"):
        tokengraft.convert(base, out, dtype="bf16")
    tokengraft.convert(base, out, dtype="f32")
    assert (table(out).dtype, len(table(out))) == (torch.float32, ids if stored is np.int8 else 20)
    assert_close(torch.tensor(StaticModel.from_pretrained(out).encode(WORDS)), vectors(base, WORDS))


@pytest.mark.parametrize("added", [["zeb", AddedToken("<x>", lstrip=True, rstrip=True)], ["cat sat"], ["漢"]])
def test_words_that_come_again_get_the_ids_that_tokenizers_gives(encoder, tmp_path, added):
    peer = Tokenizer.from_file(str(encoder("bert") / "tokenizer.json"))
    peer.normalizer = normalizers.BertNormalizer()
    peer.add_tokens([*added, AddedToken("ra", single_word=True)])
    peer.save(str(tmp_path / "tokenizer.json"))
    parts = [
        "cat",
        "Cat",
        "sat",
        "zeb",
        "ra",
        "<x>",
        "[MASK]",
        "漢",
        "é",
        "\u0301",
        "\x00",
        "\t",
        "\r\n",
        "\x0b",
        "catcatcatcatcat",
        "\xa0",
        ",",
        *" " * 6,
    ]
    draw = random.Random(0)
    texts = ["".join(draw.choices(parts, k=12)) for _ in range(300)] + ["cat sat " + "a" * 200]
    ours = tokengraft.load_tokenizer(tmp_path)
    assert [ours.encode(text) for text in texts] == [encoding.ids for encoding in peer.encode_batch(texts)]


@pytest.mark.parametrize("stored", [np.int8, np.float32])
def test_many_texts_on_many_threads_get_model2vecs_vectors(encoder, tmp_path, stored, threads):
    tokenizer, draw = Tokenizer.from_file(str(encoder("bert") / "tokenizer.json")), np.random.default_rng(0)
    ids = tokenizer.get_vocab_size()
    rows, weights = draw.integers(-127, 128, (ids, 21)).astype(stored), draw.random(ids, np.float32)
    peer = StaticModel(rows, tokenizer, weights=weights, normalize=True)
    peer.save_pretrained(tmp_path)
    texts = [*sentences(2000), "", "é" * 9000 + " cat", "cat " * 9000, *sentences(300, seed=1)]
    embedder = tokengraft.load_embedder(tmp_path)
    alone = embedder.embed(texts)
    assert_close(alone, torch.tensor(peer.encode(texts)))
    threads(3)
    with pytest.warns(tokengraft.TokengraftWarning, match=f"2 of {len(texts)} texts were cut"):
        assert torch.equal(embedder.embed(texts), alone)
    with pytest.raises(tokengraft.Error, match="Text 701 is not valid UTF-8 at byte 2"):
        embedder.embed([*texts[:700], b"ab\xff", *texts, b"\xc3"])
    with pytest.raises(TypeError, match="Text 2 must be a str, not NoneType"):
        embedder.embed(["cat", None])
    with pytest.raises(tokengraft.Error, match="Text 2 is not valid UTF-8: it has a lone surrogate"):
        embedder.embed(["cat", "\ud83d"])


def test_a_table_of_texts_is_not_taken_for_the_names_of_its_columns(plain):
    import pandas as pd

    embedder, table = tokengraft.load_embedder(plain), {"text": sentences(3)}
    for whole in table, pd.DataFrame(table):
        with pytest.raises(TypeError, match=f"Give one column of the {type(whole).__name__}"):
            embedder.embed(whole)
    assert torch.equal(embedder.embed(pd.DataFrame(table)["text"]), embedder.embed(table["text"]))


def test_all_three_programs_cut_a_long_text_before_they_drop_its_unknown_tokens(plain):
    texts = ["☃ " * 511 + "a b", "☃ a " * 300 + "b " * 100, "a " * 512 + "b " * 100]
    with pytest.warns(tokengraft.TokengraftWarning, match="3 of 3 texts were cut|unknown token"):
        vectors = tokengraft.load_embedder(plain).embed(texts)
    assert_close(vectors, torch.tensor(StaticModel.from_pretrained(plain).encode(texts)))
    assert_close(vectors, theirs(plain, texts))


def test_a_table_too_large_to_copy_gets_model2vecs_vectors(encoder, tmp_path):
    tokenizer = Tokenizer.from_file(str(encoder("bert") / "tokenizer.json"))
    ids = tokenizer.get_vocab_size()
    peer = StaticModel(np.random.default_rng(0).random((ids, 16 * (2**20 // ids + 1)), np.float32), tokenizer)
    peer.save_pretrained(tmp_path)
    assert_close(tokengraft.load_embedder(tmp_path).embed(sentences(5)), torch.tensor(peer.encode(sentences(5))))


def test_the_bytes_that_are_refused_are_those_that_python_cannot_decode(plain):
    edges = [0x00, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC1, 0xC2, 0xDF, 0xE0, 0xE1, 0xEC, 0xED, 0xEE, 0xEF]
    edges += [0xF0, 0xF1, 0xF3, 0xF4, 0xF5, 0xFF]
    embedder = tokengraft.load_embedder(plain)
    for first, second, more in itertools.product(edges, edges, range(3)):
        text = b"a" * (253 + (first + second) % 4) + bytes([first, second, *[0x80] * more]) + b"b" * (second % 2)
        try:
            text.decode()
        except UnicodeDecodeError as error:
            with pytest.raises(tokengraft.Error, match=f"not valid UTF-8 at byte {error.start}\\."):
                embedder.embed([text])
        else:
            assert len(embedder.embed([text])) == 1
