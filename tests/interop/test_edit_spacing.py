"""After an edit AutoTokenizer cuts text as we do, old text keeps its ids, and the spaces around new tokens stay."""

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokengraft
from edit_cases import ROBERTA, ids_of, write
from folders import copy_of, read_json, update_json

FLAN, MINI = "google/flan-t5-small", "sentence-transformers/all-MiniLM-L6-v2"
PLACES = ["a{}b", "a {} b", "a {}b", "a{} b", "{}b", "{} b", "a{}", "a {}", "{}", "a{0}{0}b", "a {0} {0} b"]
OLD_TEXTS = ["the rain", "a</s>b", "a </s> b", "a<unk>b", " two  spaces ", "<x> a", "a<mask>b", "a <mask> b"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def of_class(tiny, tmp_path):
    """of_class(name) is a tiny model with a small Unigram tokenizer, as that class of transformers saves it."""

    def make(name, **options):
        folder = copy_of(tiny("bert"), tmp_path / name)
        for file in ("tokenizer.json", "tokenizer_config.json"):
            (folder / file).unlink()
        first = {"Albert": ["<pad>", "<unk>", "[CLS]", "[SEP]"], "XLNet": ["<unk>"]}
        texts = [*first.get(name, ["<s>", "<pad>", "</s>", "<unk>"]), "[UNK]", "▁", "▁a", "▁b", "▁the"]
        vocab = [(text, 0.0 if text == "<unk>" else -1.0) for text in [*texts, *"abcdefghijklmnopqrstuvwxyz<>,"]]
        tokenizer = getattr(transformers, name + "Tokenizer")(vocab=vocab, **options)
        tokenizer.save_pretrained(folder)
        ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
        update_json(folder / "config.json", **ids)
        return folder

    return make


def check(source, out, tokens, places=PLACES):
    old, new = AutoTokenizer.from_pretrained(source), AutoTokenizer.from_pretrained(out)
    ours = tokengraft.load_tokenizer(out)
    for text in OLD_TEXTS:
        assert dict(new(text)) == dict(old(text)), text
    assert (new.special_tokens_map, new.padding_side) == (old.special_tokens_map, old.padding_side)
    for token in tokens:
        for text in (place.format(token) for place in places):
            ids = ids_of(new, text)
            assert new.convert_tokens_to_ids(token) in ids and new.decode(ids) == text
            assert ours.encode(text) == new.encode(text) and ours.decode(ids) == text
    return new


@pytest.mark.parametrize("special", [[], ["--special"]])
@pytest.mark.parametrize("name", [FLAN, "XLMRoberta", "DebertaV2", "Albert", "Pegasus", "XLNet", "XGLM"])
def test_a_marker_round_trips_wherever_it_stands(tg, around, of_class, name, special, out):
    source, tokens = around(name) if "/" in name else of_class(name), ["<m>", "[E1]", "東京", "\n", "①②"]
    done = tg.run("add-tokens", source, *special, *(f"--token={token}" for token in tokens), "-o", out)
    assert "warning" not in done.stderr
    new = check(source, out, tokens)
    if special:
        assert new.decode(ids_of(new, "a<m>[E1]b"), skip_special_tokens=True) == "ab"


def test_blocks_words_and_markers_round_trip_over_several_edits(tg, of_class, tmp_path, out):
    source = of_class("Albert")
    tg.run("add-tokens", source, "--range", "<A{}>", 3000, "--token", "zork", "-o", tmp_path / "first")
    tg.run("add-tokens", tmp_path / "first", "--special", "--token", "<A7>X", "--token", "<m>", "-o", out)
    new = check(source, out, ["<A0>", "<A2999>", "<A7>X", "<m>"])
    check(source, out, ["zork"], ["a {} b", "{}, b", "<m> {}<m>"])
    assert new.convert_tokens_to_ids("zork") not in new.encode("zorks")


def test_a_byte_level_tokenizer_that_prefixes_a_space_puts_none_after_new_tokens(tg, around, tmp_path, out):
    source = copy_of(around(ROBERTA), tmp_path / "source")
    AutoTokenizer.from_pretrained(source, add_prefix_space=True).save_pretrained(source)
    assert "warning" not in tg.run("add-tokens", source, "--token", "zork", "--token", "<m>", "-o", out).stderr
    old, new = AutoTokenizer.from_pretrained(source), AutoTokenizer.from_pretrained(out)
    assert [new.encode(text) for text in [*OLD_TEXTS, "zorks"]] == [old.encode(text) for text in [*OLD_TEXTS, "zorks"]]
    for text in " a zork, b", " a<m>b", " a <m> b":
        assert max(ids_of(new, text)) >= len(old) and new.decode(ids_of(new, text)) == text


def test_a_class_with_logic_stays_and_what_it_would_misread_is_refused(tg, of_class, out):
    source = of_class("MBart")
    assert "MBartTokenizer" in tg.fails("add-tokens", source, "--token", "zork", "-o", out) and not out.exists()
    tg.run("add-tokens", source, "--special", "--token", "<m>", "-o", out)
    new = AutoTokenizer.from_pretrained(out)
    assert type(new).__name__ == "MBartTokenizer"
    for text in (place.format("<m>") for place in PLACES):
        assert tg.json("tokenize", out, "--no-special", "--text", text)["ids"] == ids_of(new, text)


def test_whisper_takes_an_accented_word_only_in_a_form_that_its_class_decodes(tg, real, out):
    source = real("openai/whisper-tiny")
    assert "garble 'blörft'" in tg.fails("add-tokens", source, "--token", "blörft", "-o", out)
    tg.run("add-tokens", source, "--token", " blörft", "-o", out)
    new = AutoTokenizer.from_pretrained(out)
    assert len(ids_of(new, "a blörft")) == 2 and new.decode(ids_of(new, "a blörft")) == "a blörft"


def last_states(folder, ids):
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values())
    return model.model(torch.tensor([ids])).last_hidden_state


@pytest.mark.parametrize("donor", [None, "llama2", "llama3"])
def test_qwen2_is_stored_as_an_equal_llama_if_its_class_would_misread_the_tokenizer(tg, tiny, around, donor, out):
    source, text = tiny("qwen2-padded"), "the café in 2024"
    edit = ["transplant", source, "--donor", around(donor)] if donor else ["add-tokens", source, "--token", "café"]
    assert "warning" not in tg.run(*edit, "-o", out).stderr
    old, new = AutoTokenizer.from_pretrained(source), AutoTokenizer.from_pretrained(out)
    assert new.encode(text) == tg.json("tokenize", out, "--text", text)["ids"]
    assert new.decode(ids_of(new, text)) == text
    before, after = (tokenizer.convert_tokens_to_ids(list("the")) * 4 for tokenizer in (old, new))
    torch.testing.assert_close(last_states(out, after), last_states(source, before))
    tg.run("generate", out, "--prompt", "the", "--steps", 1)


@pytest.mark.parametrize("word, model_type", [("café", "llama"), ("zebrafish", "qwen2")])
def test_so_is_one_that_an_adapter_or_an_embeddings_file_brings_such_a_tokenizer(tg, tiny, tmp_path, word, model_type):
    source, grown, adapter, text = tiny("qwen2-padded"), tmp_path / "grown", tmp_path / "a", f"the {word} in 2024"
    tg.run("add-tokens", source, "--token", word, "-o", grown)
    data = write(tmp_path / "d.txt", text)
    tg.run("train", grown, "--data", data, "--lora-rank", 1, "--rows", "new", "--steps", 1, "-o", adapter)
    tg.run("embeddings", "export", grown, "-o", tmp_path / "tables")
    AutoTokenizer.from_pretrained(grown).save_pretrained(tmp_path / "tables")
    tg.run("merge", source, "--adapter", adapter, "-o", tmp_path / "merged")
    tg.run("embeddings", "import", source, "--from", tmp_path / "tables", "-o", tmp_path / "imported")
    for out in tmp_path / "merged", tmp_path / "imported":
        tokenizer = AutoTokenizer.from_pretrained(out)
        assert read_json(out / "config.json")["model_type"] == model_type
        assert word in tokenizer.tokenize(text) and tokenizer.decode(ids_of(tokenizer, text)) == text


def test_qwen2_stays_with_its_own_kind_of_tokenizer_and_is_refused_where_no_llama_is_equal(tg, tiny, tmp_path, out):
    source = copy_of(tiny("qwen2-padded"), tmp_path / "source")
    AutoTokenizer.from_pretrained(source).save_pretrained(source)
    update_json(
        source / "config.json", use_sliding_window=True, sliding_window=8, layer_types=["sliding_attention"] * 3
    )
    assert "sliding window" in tg.fails("transplant", source, "--donor", tiny("gpt2"), "-o", out) and not out.exists()
    tg.run("transplant", source, "--donor", source, "-o", out)
    assert read_json(out / "config.json")["model_type"] == "qwen2"


def test_extend_spells_long_runs_of_thai_in_word_pieces(tg, around, tmp_path, out):
    words = ["ภาษา", "ไทย", "ประเทศ", "อาหาร", "โรงแรม", "ตลาด", "ทะเล", "สะพาน"]
    runs = ["".join(words[(n * n + start * n + start) % 8] for n in range(40)) for start in range(6)] + [
        "ภาษา" * 30 + "ฮ"
    ]
    tg.run("extend", around(MINI), "--corpus", write(tmp_path / "c.txt", "\n".join(runs)), "--count", 80, "-o", out)
    old, new = AutoTokenizer.from_pretrained(around(MINI)), AutoTokenizer.from_pretrained(out)
    assert dict(new("The naïve Rain", "b")) == dict(old("The naïve Rain", "b"))
    for run in [*runs, runs[0][1:] + runs[1]]:
        assert len(run) > 100 and new.decode(ids_of(new, run)) == run and len(ids_of(new, run)) < len(run)
        assert tg.json("tokenize", out, "--text", run)["ids"] == new.encode(run)


def test_extend_names_a_pre_tokenizer_that_cuts_at_marks(tg, tiny, tmp_path, out):
    corpus = write(tmp_path / "c.txt", "किताबें मेरी नीली हैं\n" * 20)
    said = tg.run("extend", tiny("gpt2"), "--corpus", corpus, "-o", out).stderr
    assert "cuts words at each combining mark" in said and "The corpus gives" not in said
    assert "combining mark" in tg.fails("extend", out, "--corpus", corpus, "-o", tmp_path / "again")


@pytest.mark.parametrize(
    "edit", [["prune", "--size", 400], ["add-tokens", "--token", "<a>"], ["resize"], ["transplant", "--donor"]]
)
def test_a_token_past_the_tables_end_gets_a_row_in_any_edit(tg, tiny, around, tmp_path, edit, out):
    source, image = copy_of(tiny("gemma3"), tmp_path / "source"), "<image_soft_token>"
    tokenizer = AutoTokenizer.from_pretrained(source)
    tokenizer.add_tokens([image], special_tokens=True)
    tokenizer.save_pretrained(source)
    update_json(source / "tokenizer_config.json", image_token=image)
    update_json(source / "config.json", image_token_index=700)
    tg.run(edit[0], source, *edit[1:], *([around("llama3")] if edit[0] == "transplant" else []), "-o", out)
    new, model = AutoTokenizer.from_pretrained(out), AutoModelForCausalLM.from_pretrained(out)
    assert len(new) == model.config.vocab_size and (edit[0] != "prune" or len(new) == 400)
    assert ids_of(new, image) == [model.config.image_token_index]
    assert model(**new(f"the {image}", return_tensors="pt")).logits.isfinite().all()


def test_a_huge_range_is_refused_at_once(tg, tiny, out):
    for ranges in [["<a{}>", 1 << 24], ["<a{}>", 1 << 22, "--range", "<b{}>", 1]]:
        assert "4194304" in tg.fails("add-tokens", tiny("gpt2"), "--range", *ranges, "-o", out, timeout=30)
