"""extend --join-marks, as tokenizers and AutoTokenizer read its result."""

import unicodedata

import pytest
from tokenizers import Tokenizer
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

import tokengraft
from edit_cases import BERT, GPT2, ROBERTA, SMOL, T5, faults, ids_of, prose, write
from folders import copy_of, digest, read_json, update_json
from sample_texts import CODE, SCRIPTS
from sample_tokenizers import isolate

HINDI = ["कि", "ता", "बें", "मे", "री", "नी", "ली", "स्कू", "ल", "हैं", "प्र"]
ARABIC = ["كَ", "تَ", "بُ", "مِ", "نْ", "لَ", "سِ", "دُ", "رْ"]
TAMIL = ["த", "மி", "ழ்", "கு", "டி", "யா", "ன்"]


def words(syllables, **options):
    return prose(syllables=[syllables], **options)


def marks_of(text):
    return {c for c in text if unicodedata.category(c).startswith("M")}


def pieces(folder, text):
    return [
        word for word, _ in Tokenizer.from_file(str(folder / "tokenizer.json")).pre_tokenizer.pre_tokenize_str(text)
    ]


@pytest.fixture
def hindi(tmp_path):
    return write(tmp_path / "hindi.txt", words(HINDI))


@pytest.mark.parametrize(
    "name, syllables",
    [
        *((name, HINDI) for name in [GPT2, SMOL, ROBERTA, "llama3", "qwen", "olmo"]),
        (GPT2, ARABIC),
    ],
)
def test_words_stay_whole_and_other_text_keeps_its_ids(tg, around, name, syllables, tmp_path):
    source, corpus = around(name), write(tmp_path / "c.txt", words(syllables))
    plain, joined = tmp_path / "plain", tmp_path / "joined"
    script = ["--script", "Devanagari" if syllables is HINDI else "Arabic", "--count", 300]
    assert "--join-marks" in tg.run("extend", source, "--corpus", corpus, *script, "-o", plain).stderr
    said = tg.run("extend", source, "--corpus", corpus, *script, "--join-marks", "-o", joined).stderr
    assert "combining mark" not in said
    old, stalled, new = (AutoTokenizer.from_pretrained(folder) for folder in (source, plain, joined))
    text = words(syllables, seed=1, lines=20)
    assert len(ids_of(new, text)) < 0.7 * len(ids_of(stalled, text))
    assert new.decode(ids_of(new, text)) == old.decode(ids_of(old, text))

    backend = Tokenizer.from_file(str(joined / "tokenizer.json"))
    samples = [*SCRIPTS.values(), *CODE, words(TAMIL, lines=2), " It's e\u0301 ❤️ 1234", text, "".join(marks_of(text))]
    for sample in samples:
        assert new.encode(sample) == backend.encode(sample).ids == tokengraft.load_tokenizer(joined).encode(sample)
    others = [
        sample for sample in samples if not any("\u0600" <= c <= "\u06ff" or "\u0900" <= c <= "\u097f" for c in sample)
    ]
    before = Tokenizer.from_file(str(source / "tokenizer.json"))
    assert len(others) > 5 and [new.encode(each) for each in others] == [before.encode(each).ids for each in others]


def with_splitters(source, folder, *steps):
    backend = Tokenizer.from_file(str(copy_of(source, folder) / "tokenizer.json"))
    backend.pre_tokenizer = pre.Sequence(list(steps))
    backend.save(str(folder / "tokenizer.json"))
    return folder, backend


@pytest.mark.parametrize(
    "steps",
    [[pre.ByteLevel(add_prefix_space=True)], [pre.Punctuation(), pre.ByteLevel(add_prefix_space=False)]],
)
def test_a_leading_space_and_the_steps_around_byte_level_stay(tg, tiny, steps, hindi, tmp_path):
    (source, before), out = with_splitters(tiny("gpt2"), tmp_path / "source", *steps), tmp_path / "out"
    tg.run("extend", source, "--corpus", hindi, "--script", "Devanagari", "--count", 99, "--join-marks", "-o", out)
    new = AutoTokenizer.from_pretrained(out)
    for text in ["the rain", " the rain", "  it's", "a<|endoftext|>b <|pad|> c", *CODE]:
        assert new.encode(text) == before.encode(text).ids
    assert len(pieces(out, "किताबें")) == 1


@pytest.mark.parametrize(
    "steps",
    [
        [isolate("[a-zक-ह]+"), pre.ByteLevel(add_prefix_space=False, use_regex=False)],
        [pre.ByteLevel(add_prefix_space=False), pre.Digits()],  # As Falcon's, it takes the bytes ¼, ½ and ¾ for digits.
    ],
)
def test_a_pre_tokenizer_that_would_still_cut_at_marks_is_refused(tg, tiny, steps, hindi, tmp_path):
    source, _ = with_splitters(tiny("gpt2"), tmp_path / "source", *steps)
    assert "cannot keep" in tg.fails("extend", source, "--corpus", hindi, "--join-marks", "--dry-run")


@pytest.mark.parametrize("kind", ["gpt2", "llama", "qwen2-padded", "qwen3", "phi3", "olmo2", "granite", "pythia"])
def test_no_architecture_gets_its_own_pre_tokenizer_back(tg, tiny, kind, hindi, tmp_path):
    source, out = copy_of(tiny(kind), tmp_path / "source"), tmp_path / "out"
    update_json(
        source / "tokenizer_config.json", tokenizer_class="Qwen2Tokenizer" if "qwen" in kind else "GPT2Tokenizer"
    )
    tg.run("extend", source, "--corpus", hindi, "--count", 200, "--join-marks", "-o", out)
    text = words(HINDI, seed=1, lines=3)
    theirs = Tokenizer.from_file(str(out / "tokenizer.json")).encode(text).ids
    assert AutoTokenizer.from_pretrained(out).encode(text) == theirs == tg.json("tokenize", out, "--text", text)["ids"]
    assert len(pieces(out, "किताबें")) == 1
    assert kind != "llama" or faults(source, out) == []


@pytest.mark.parametrize("name", [BERT, T5, "llama2", "tekken", "qwen3.5"])
def test_a_tokenizer_that_keeps_marks_in_words_is_left_as_it_is(tg, around, name, hindi, tmp_path):
    flags = [around(name), "--corpus", hindi, "--count", 50, "-o"]
    assert "--join-marks" not in tg.run("extend", *flags, tmp_path / "plain").stderr
    assert "changes nothing" in tg.run("extend", *flags, tmp_path / "joined", "--join-marks").stderr
    assert digest(tmp_path / "plain") == digest(tmp_path / "joined")


def test_only_the_marks_of_the_corpus_and_of_its_chosen_scripts_join(tg, tiny, tmp_path):
    def joined(source, text, *flags):
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        tg.run("extend", source, "--corpus", "/dev/stdin", "--count", 20, "--join-marks", "-o", out, *flags, input=text)
        return out, marks_of(str(read_json(out / "tokenizer.json")["pre_tokenizer"]))

    both = words(HINDI) + words(TAMIL) + "cafe\u0301 " + "ℹ️ 1\u20e3 " * 50
    assert joined(tiny("gpt2"), both)[1] == marks_of("".join(HINDI + TAMIL))
    first, marks = joined(tiny("gpt2"), both, "--script", "Tamil")
    assert marks == marks_of("".join(TAMIL)) and len(pieces(first, "किताबें")) > 1
    second, _ = joined(first, words(HINDI))
    assert len(pieces(second, "किताबें தமிழ்")) == 2


def test_gguf_and_a_class_with_a_pre_tokenizer_of_its_own_refuse(tg, tiny, around, hindi, tmp_path):
    for source in tiny("llama"), around("llama3"):
        edit = tokengraft.extend(source, hindi, count=20, join_marks=True)
        tokengraft.save(tokengraft.apply(edit, source), tmp_path / "out", force=True)
        assert "extended with --join-marks" in tg.fails("convert", tmp_path / "out", "-o", tmp_path / "out.gguf")
    assert not (tmp_path / "out.gguf").exists()
    bound = copy_of(tiny("gpt2"), tmp_path / "bound")
    update_json(bound / "tokenizer_config.json", tokenizer_class="WhisperTokenizer")
    assert "--join-marks" not in tg.run("extend", bound, "--corpus", hindi, "--dry-run").stderr
    assert "WhisperTokenizer" in tg.fails("extend", bound, "--corpus", hindi, "--dry-run", "--join-marks")


def test_adapt_joins_marks_and_a_resumed_run_must_too(tg, tiny, hindi, tmp_path):
    out = tmp_path / "out"
    flags = [tiny("llama"), "--corpus", hindi, "--count", 100, "--steps", 2, "--retain", 0, "-o", out]
    tokengraft.adapt(tiny("llama"), hindi, out, count=100, steps=2, retain=0, join_marks=True)
    assert len(pieces(out, "किताबें")) == 1
    assert "differs from this one in its --join-marks" in tg.fails("adapt", *flags, "--resume")
    tokengraft.adapt(tiny("llama"), hindi, out, count=100, steps=3, retain=0, join_marks=True, resume=True)
