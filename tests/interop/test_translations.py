"""Teaching an embedding model a language from translations, judged through sentence-transformers."""

import contextlib
import random
import warnings

import pyarrow.parquet
import pytest
import torch
import transformers
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

import tokengraft
from embedding_models import SPECIALS, make_pipeline, theirs
from folders import read_json, weights
from training import write_lines

ENGLISH = (
    "cat dog bird fish horse river stone tree house road rain snow king child bread milk red green old small "
    "runs eats sees finds holds sleeps sings falls under near often never"
).split()
GEORGIAN, GREEK, HAN = "აბგდევზთიკლმნოპ", "ΑάβγδέζηθΊκλμνό", [chr(0x4E00 + 7 * i) for i in range(60)]
LATIN = "aeioustrnldhcgkm"
TABLE = "embeddings.word_embeddings.weight"


def corpus(letters, count=200, space=" "):
    """Each English word has a made-up one."""
    draw = random.Random(0)
    words = {word: "".join(draw.choices(letters, k=2 if letters is HAN else 5)) for word in ENGLISH}
    sentences = [draw.sample(ENGLISH, 5) for _ in range(count)]
    return [{"source": " ".join(each), "translation": space.join(map(words.get, each))} for each in sentences]


def tokenizer_of(kind):
    """It has the English words whole, Latin letters, and three Greek ones."""
    options = dict(special_tokens=list(SPECIALS.values()), show_progress=False)
    letters = [*"abcdefghijklmnopqrstuvwxyz", *"αβγ"]
    if kind == "BPE":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options)
        tokenizer.train_from_iterator(ENGLISH, trainer)
    elif kind == "Unigram":
        entries = [*SPECIALS.values(), "▁", *letters, *(f"▁{word}" for word in ENGLISH)]
        tokenizer = Tokenizer(models.Unigram([(entry, -5.0) for entry in entries], unk_id=entries.index("[UNK]")))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        entries = [*SPECIALS.values(), *letters, *(f"##{letter}" for letter in letters), *ENGLISH]
        tokenizer = Tokenizer(models.WordPiece({entry: i for i, entry in enumerate(entries)}, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=128, **SPECIALS)


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    """For each kind of tokenizer, a model whose vectors tell its words apart."""
    folders = {}
    for kind in "WordPiece", "Unigram", "BPE":
        folder, tokenizer = tmp_path_factory.mktemp(kind), tokenizer_of(kind)
        sizes = dict(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32)
        torch.manual_seed(0)
        model = transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), pad_token_id=1, **sizes))
        model.get_input_embeddings().weight.data *= 5
        model.save_pretrained(folder / "base")
        tokenizer.save_pretrained(folder / "base")
        folders[kind] = make_pipeline(folder / "base", folder / "model", later=[modules.Normalize()])
    return folders


def sides(model, records):
    """The vectors of the sources, and those of the translations."""
    return theirs(model, [record[key] for key in ("source", "translation") for record in records]).chunk(2)


def found(sources, translations):
    return ((translations @ sources.T).argmax(1) == torch.arange(len(sources))).double().mean().item()


def adapt(tg, model, records, out, *flags, steps=20):
    data = write_lines(out.with_suffix(".jsonl"), records)
    return tg.json("adapt", model, "--corpus", data, "--steps", steps, *flags, "-o", out)


@pytest.mark.parametrize(
    ("kind", "records"),
    [
        pytest.param("WordPiece", corpus(GEORGIAN), id="unknown words"),
        pytest.param("WordPiece", corpus(GREEK), id="accents and capitals"),
        pytest.param("WordPiece", corpus(HAN, space=""), id="no spaces"),
        pytest.param("WordPiece", corpus(LATIN), id="the same script"),
        pytest.param("Unigram", corpus(GEORGIAN), id="Unigram"),
        pytest.param("BPE", corpus(GEORGIAN), id="BPE"),
    ],
)
def test_translations_come_to_find_their_sources_which_keep_their_vectors(tg, english, tmp_path, kind, records):
    result = adapt(tg, english[kind], records, tmp_path / "out")
    (old, _), (sources, translations) = (sides(model, records[-20:]) for model in (english[kind], tmp_path / "out"))
    assert result["before"]["found"] <= 0.25 and found(sources, translations) >= 0.9
    assert result["after"]["found"] == pytest.approx(found(sources, translations))
    assert result["after"]["sources"] == 20 and not result["worse"]
    assert (translations * old).sum(1).mean() > 0.9
    assert torch.allclose(sources, old, atol=1e-6)
    assert result["after"]["source_cosine"] == pytest.approx(1, abs=1e-6)
    assert read_json(tmp_path / "out.run/adapt.json")["before"] == result["before"]


def test_alignment_alone_teaches_much_unless_another_start_is_asked_for(tg, english, tmp_path):
    aligned, plain = (
        adapt(tg, english["WordPiece"], corpus(GEORGIAN), tmp_path / init, "--init", init, steps=1)["after"]["found"]
        for init in ("auto", "mvn")
    )
    assert aligned >= 0.9 and plain <= 0.5


def test_of_the_old_rows_only_those_of_another_script_change(tg, english, tmp_path):
    draw, base = random.Random(1), english["WordPiece"]
    records = [
        each | {"translation": f"{each['translation']} {draw.choice('αβq')}"} for each in corpus(GEORGIAN, count=100)
    ]
    adapt(tg, base, records, tmp_path / "out")
    old, new = weights(base)[TABLE], weights(tmp_path / "out")[TABLE]
    changed = (old != new[: len(old)]).any(1).nonzero().flatten().tolist()
    assert transformers.AutoTokenizer.from_pretrained(base).convert_ids_to_tokens(changed) == ["α", "β"]


@pytest.mark.parametrize("kind", ["WordPiece", "Unigram", "BPE"])
def test_no_token_is_learned_that_would_cut_the_sources_anew(tg, english, tmp_path, kind):
    records = [{key: f"{text} zurich" for key, text in each.items()} for each in corpus(LATIN, count=40)]
    assert adapt(tg, english[kind], records, tmp_path / "out", steps=2)["added"]
    old, new = (Tokenizer.from_file(str(model / "tokenizer.json")) for model in (english[kind], tmp_path / "out"))
    assert all(old.encode(each["source"]).ids == new.encode(each["source"]).ids for each in records)


def test_a_table_in_a_pipe_is_judged_on_each_file_and_reported(tg, english, tmp_path):
    records, out = corpus(GEORGIAN, count=130), tmp_path / "out"
    table = "en;ka;id\n" + "".join("{source};{translation};7\n".format(**each) for each in records[:100]) + "cat;;8\n"
    files = [write_lines(tmp_path / "a.jsonl", records[100:110]), write_lines(tmp_path / "b.jsonl", records[110:])]
    (tmp_path / "c.txt").write_text("old king\nred fish\n")
    judged = [word for file in (*files, tmp_path / "c.txt") for word in ("--eval-data", file)]
    flags = ["--corpus", "/dev/stdin", "--columns", "source=en,translation=ka", *judged, "--steps", 5, "-o", out]
    done = tg.run("adapt", english["WordPiece"], *flags, input=table)
    assert "Skipped 1 of 101" in done.stderr
    share = found(*sides(out, records[110:]))
    assert f"{share:.3f}  {files[1]} (among 20 sources)" in done.stdout
    assert f"1.000   1.000  the sources in {files[0]}" in done.stdout
    assert f"1.000   1.000  {tmp_path / 'c.txt'}" in done.stdout
    assert (tmp_path / "out.report.html").read_text().count("Translations that find their source") == 2


def test_a_run_that_is_stopped_resumes_to_the_same_weights(english, tmp_path):
    def run(name, **options):
        return tokengraft.adapt(english["WordPiece"], corpus(GREEK, count=60), tmp_path / name, steps=12, **options)

    def stop(step):
        if step["step"] == 6:
            raise KeyboardInterrupt

    whole = run("whole")
    with pytest.raises(KeyboardInterrupt):
        run("parts", callback=stop)
    parts = run("parts", resume=True)
    assert (parts["before"], parts["after"]) == (whole["before"], whole["after"])
    assert weights(tmp_path / "parts")[TABLE].equal(weights(tmp_path / "whole")[TABLE])


def test_with_lora_the_sources_are_held_near_their_vectors_and_eval_finds_as_many(tg, english, tmp_path):
    base, records, out = english["WordPiece"], corpus(LATIN, count=100), tmp_path / "out"
    after = adapt(tg, base, records, out, "--lora-rank", 4, "--lr", 0.01)["after"]
    (old, _), (sources, translations) = (sides(model, records[-10:]) for model in (base, out))
    assert not torch.allclose(sources, old, atol=1e-4)
    assert 0.99 < after["source_cosine"] == pytest.approx((sources * old).sum(1).mean().item(), abs=1e-5)
    assert after["cosine"] == pytest.approx((translations * old).sum(1).mean().item(), abs=1e-5)
    scores = tg.json("eval", out, "--data", write_lines(tmp_path / "held.jsonl", records[-10:]))
    assert scores["recall_at_1"] == pytest.approx(after["found"])


def test_a_form_of_a_word_that_the_corpus_lacks_is_read_by_its_stem(tg, english, tmp_path):
    def with_endings(records, endings):
        draw = random.Random(0)
        inflected = (" ".join(word + draw.choice(endings) for word in each["translation"].split()) for each in records)
        return [each | {"translation": text} for each, text in zip(records, inflected, strict=True)]

    records = corpus(GEORGIAN)
    adapt(tg, english["WordPiece"], with_endings(records[:-20], "ჟრ"), tmp_path / "out")
    unseen = with_endings(records[-20:], [""])
    assert found(*sides(tmp_path / "out", unseen)) >= 0.9


def test_the_languages_of_a_data_set_are_read_from_json_and_parquet(tg, english, tmp_path):
    records, base = corpus(LATIN, count=12), english["WordPiece"]
    nested = [{"id": 1, "translation": {"xx": each["translation"], "en": each["source"]}} for each in records]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(nested), tmp_path / "nested.parquet")
    plain = tg.json("eval", base, "--data", write_lines(tmp_path / "plain.jsonl", records))
    for file in write_lines(tmp_path / "nested.jsonl", nested), tmp_path / "nested.parquet":
        scores = tg.json("eval", base, "--data", file, "--columns", "source=en,translation=xx")
        assert scores | {"seconds": 0} == plain | {"seconds": 0}
        assert "source=en,translation=de" in tg.fails("eval", base, "--data", file)


def test_a_side_that_is_null_is_named(tg, english, tmp_path):
    for record, flags, key in [
        (dict(source=None, translation="x"), [], "source"),
        (dict(translation=dict(en=None, xx="x")), ["--columns", "source=en,translation=xx"], "en"),
        (dict(translation=dict(en="cat", xx=None)), ["--columns", "source=en,translation=xx"], "xx"),
    ]:
        data = write_lines(tmp_path / "data.jsonl", [record])
        assert f'"{key}" is null' in tg.fails("eval", english["WordPiece"], "--data", data, *flags)


def test_what_cannot_learn_from_translations_or_be_judged_by_them_is_refused(tg, english, tiny, tmp_path):
    base, records = english["WordPiece"], corpus(LATIN, count=20)
    data, text = write_lines(tmp_path / "data.jsonl", records), tmp_path / "text.txt"
    text.write_text("".join(each["translation"] + "\n" for each in records))
    mixed = write_lines(tmp_path / "mixed.jsonl", [*records, {"text": "cat"}])
    for model, flags, message in [
        (tiny("llama"), [data], "text=translation"),
        (base, [data, "--eval-data", text], "must hold translations"),
        (base, [text, "--eval-data", data], "It holds translations"),
        (base, [mixed], "line 21 differs in form"),
        (base, [write_lines(tmp_path / "two.jsonl", records[:2])], "too little text"),
    ]:
        assert message in tg.fails("adapt", model, "--corpus", *flags, "--steps", 1, "-o", tmp_path / "out")
        assert not list(tmp_path.glob("out*"))
    assert "completion=translation" in tg.fails("train", tiny("llama"), "--data", data, "--lora-rank", 2, "--dry-run")


@pytest.mark.parametrize("letters", [GEORGIAN, LATIN])
def test_sides_that_seem_swapped_are_warned_of(english, tmp_path, letters):
    def warns(name, **options):
        with warnings.catch_warnings(record=True) as given, contextlib.suppress(tokengraft.Error):
            warnings.simplefilter("always")
            tokengraft.adapt(english["WordPiece"], corpus(letters, count=30), tmp_path / name, steps=1, **options)
        return sum("may be swapped" in str(warning.message) for warning in given)

    assert warns("swapped", columns=dict(source="translation", translation="source")) == 1
    assert warns("right") == 0
    assert (tmp_path / "right").is_dir()


def test_a_table_with_other_names_is_refused_by_its_header_and_not_its_title(tg, english, tmp_path):
    data, rows = tmp_path / "data.csv", "English;French\r\nred cat;chat, rouge\r\ndog;chien\r\n"
    for text, line, names in [
        ("Debates;\r\n;\r\n" + rows, 3, "'English', 'French'"),
        ("Debates\r\n" + rows, 2, "'English', 'French'"),
        ("English\r\nred, green\r\ndog\r\n", 1, "'English'"),
    ]:
        data.write_text(text)
        error = tg.fails("eval", english["WordPiece"], "--data", data)
        assert f"line {line}," in error and f"It has {names}." in error
    flags = "--data", data, "--columns", "source=English,translation=english"
    assert "to both source and translation" in tg.fails("eval", english["WordPiece"], *flags)


def test_a_source_beside_another_form_is_only_a_label(tg, english, tmp_path):
    data = write_lines(tmp_path / "data.jsonl", [{"text": "red cat", "source": {"site": "wiki"}, "translation": "x"}])
    assert tg.json("tokenize", english["WordPiece"], "--data", data, "--stats")["tokens"] == 2
