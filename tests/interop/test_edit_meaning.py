"""An edit leaves old text, old ids and the model's own markers meaning what they meant."""

import json

import pytest
import torch
import transformers
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer

import tokengraft
from edit_cases import ROBERTA, SMOL, ids_of, prose, write
from folders import copy_of, read_json, update_json, weights
from make_checkpoint import make_tokenizer

MINI, FLAN, WHISPER = "sentence-transformers/all-MiniLM-L6-v2", "google/flan-t5-small", "openai/whisper-tiny"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def flags(*tokens):
    return [word for token in tokens for word in ("--token", token)]


@pytest.mark.parametrize("name", [SMOL, MINI, FLAN, "gemma", "llama3"])
def test_a_word_matches_whole_words_by_default(tg, around, name, out):
    done = tg.run("add-tokens", around(name), *flags("zork"), "-o", out, "--json")
    new_id = json.loads(done.stdout)["added"]["zork"]
    old, new = AutoTokenizer.from_pretrained(around(name)), AutoTokenizer.from_pretrained(out)
    assert "warning" not in done.stderr
    for text in ["a bezorked hat", "the zorks", "bezork it"]:
        assert new.encode(text) == old.encode(text)
    for text in ["zork", "a zork here", "a zork, then"]:
        assert new_id in ids_of(new, text) and new.decode(ids_of(new, text)) == text
        assert tg.json("tokenize", out, "--text", text)["ids"] == new.encode(text)


def test_inside_words_and_unspaced_scripts_match_anywhere(tg, around, out, tmp_path):
    added = tg.json("add-tokens", around(SMOL), *flags("zork"), "--inside-words", "-o", out)["added"]
    added |= tg.json("add-tokens", out, *flags("東京"), "-o", tmp_path / "more")["added"]
    assert set(added.values()) <= set(AutoTokenizer.from_pretrained(tmp_path / "more").encode("bezorked 私は東京に"))


def test_a_letter_that_is_also_a_bytes_spelling_gets_a_row_of_its_own(tg, tiny, out):
    added = tg.json("add-tokens", tiny("gpt2"), *flags("<a>", "É", "<b>", "ł"), "-o", out)["added"]
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert ids_of(tokenizer, "<a>É<b>ł") == [700, 701, 702, 703] == sorted(added.values())
    assert tokenizer.decode([701, 703]) == "Éł" and tokenizer.eos_token_id == 698


def test_spellings_that_the_normalizer_joins_get_one_row(tg, around, out):
    words = ["NASA", "Résumé", "Blorft", "BLORFT"]
    report = tg.json("add-tokens", around(MINI), *flags(*words), "--single-word", "-o", out)
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert report["new_rows"] == report["old_rows"] + 1 and report["existing"]["NASA"] == 9274
    assert {word: [i] for word, i in (report["added"] | report["existing"]).items()} == {
        word: ids_of(tokenizer, word) for word in words
    }


@pytest.mark.parametrize("more", [flags("sourdough"), ["--special", *flags("[E1]")]])
def test_t5_keeps_the_ids_of_old_text_and_round_trips_new(tg, around, out, more):
    tg.run("add-tokens", around(FLAN), *more, "-o", out)
    old, new = AutoTokenizer.from_pretrained(around(FLAN)), AutoTokenizer.from_pretrained(out)
    for text in ["Bake <extra_id_0> for an hour", "two  spaces ", " a\nb", "x<extra_id_1>y"]:
        assert new.encode(text) == old.encode(text)
    text = f"Ask {more[-1]} Anna now"
    assert new.decode(ids_of(new, text)) == text


def test_a_word_added_to_whisper_is_text_and_timestamps_stay_timestamps(tg, real, out):
    source = real(WHISPER)
    added = tg.json("add-tokens", source, *flags("Kubernetes"), "-o", out)["added"]
    old, new = AutoTokenizer.from_pretrained(source), AutoTokenizer.from_pretrained(out)
    assert added == {"Kubernetes": old.eos_token_id}
    text = "<|0.00|>Run Kubernetes<|1.00|>"
    assert new.decode(ids_of(new, text), decode_with_timestamps=True) == text
    sound = torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0))
    models = [transformers.WhisperForConditionalGeneration.from_pretrained(folder) for folder in (source, out)]
    before, after = (m.generate(sound, language="de", return_timestamps=True, max_new_tokens=5)[0] for m in models)
    assert after.tolist() == [read_json(out / "id_map.json")["old_to_new"][i] for i in before]


@pytest.mark.parametrize("stored_end", [2, None])
def test_clip_pools_at_its_end_token_after_any_edit(tg, tmp_path, stored_end):
    source, text = tmp_path / "clip", "a photo of a cat"
    sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
    clip = transformers.CLIPTextConfig(vocab_size=49409, pad_token_id=49408, **sizes)
    transformers.CLIPTextModel(clip).save_pretrained(source)
    tokenizer = make_tokenizer(49409, 0)  # Its start and end have CLIP's ids.
    frame = [("<|bos|>", 49406), ("<|endoftext|>", 49407)]
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<|bos|> $A <|endoftext|>", special_tokens=frame)
    tokenizer.save_pretrained(source)
    config = {key: value for key, value in read_json(source / "config.json").items() if key != "eos_token_id"}
    write(source / "config.json", json.dumps(config | ({"eos_token_id": stored_end} if stored_end else {})))
    tg.run("add-tokens", source, *flags("<toy>"), "-o", tmp_path / "grown")
    tg.run("prune", source, "--corpus", write(tmp_path / "c.txt", text), "-o", tmp_path / "pruned")
    for name, prompt in [("grown", "a <toy> here"), ("pruned", text)]:
        inputs = AutoTokenizer.from_pretrained(tmp_path / name)(prompt, return_tensors="pt")
        states = transformers.CLIPTextModel.from_pretrained(tmp_path / name)(**inputs)
        assert torch.equal(states.pooler_output, states.last_hidden_state[:, -1])


def test_a_new_end_token_reaches_robertas_post_processor(tg, around, out):
    new_id = tg.json("add-tokens", around(ROBERTA), "--role", "eos=<end>", "-o", out)["added"]["<end>"]
    assert AutoTokenizer.from_pretrained(out).encode("a")[-1] == new_id
    assert tg.json("tokenize", out, "--text", "a")["ids"][-1] == new_id


def test_a_processor_follows_a_rename_and_its_tokens_outlive_a_transplant(tg, tiny, around, tmp_path, out):
    source = tmp_path / "source"
    tg.run("add-tokens", tiny("gemma3"), "--special", *flags("[IMG]"), "-o", source)
    update_json(source / "processor_config.json", image_token="[IMG]")
    update_json(source / "tokenizer_config.json", boi_token="[IMG]")
    tg.run("add-tokens", source, "--rename", "[IMG]=[PHOTO]", "-o", out)
    assert read_json(out / "processor_config.json") == {"image_token": "[PHOTO]"}
    tg.run("transplant", out, "--donor", around("llama3"), "-o", tmp_path / "grafted")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "grafted")
    assert tokenizer.boi_token == "[PHOTO]" and len(ids_of(tokenizer, "[PHOTO]")) == 1


def test_a_byte_level_tokenizer_loses_llamas_class(tg, tiny, tmp_path, out):
    source = copy_of(tiny("llama"), tmp_path / "source")
    update_json(source / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast")
    tg.run("add-tokens", source, *flags("<a>"), "-o", out)
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer.decode(ids_of(tokenizer, "the rain <a>")) == "the rain <a>" and len(tokenizer) == 701


def test_a_transplant_keeps_the_models_framing_and_banned_words(tg, tiny, around, tmp_path, out):
    source = copy_of(tiny("qwen3"), tmp_path / "source")
    update_json(
        source / "generation_config.json", bad_words_ids=[ids_of(AutoTokenizer.from_pretrained(source), " rainy")]
    )
    tg.run("transplant", source, "--donor", around(ROBERTA), "-o", out)
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer.encode("a") == [tokenizer.bos_token_id, *ids_of(tokenizer, "a")]
    assert read_json(out / "generation_config.json")["bad_words_ids"] == [ids_of(tokenizer, " rainy")]


def test_a_spare_row_that_the_config_names_is_not_given_away(tg, tiny, tmp_path, out):
    source = copy_of(tiny("qwen2-padded"), tmp_path / "source")
    update_json(source / "config.json", image_token_id=700)
    new_id = tg.json("add-tokens", source, *flags("<a>"), "-o", out)["added"]["<a>"]
    assert read_json(out / "config.json")["image_token_id"] != new_id


@pytest.mark.parametrize(
    "config, command",
    [
        (dict(model_type="gemma3n_text", vocab_size_per_layer_input=600), ["prune", "--size", 400]),
        (dict(model_type="qwen4_exp_text", ple_layer_ids=[1]), ["prune", "--size", 400]),
        (dict(model_type="idefics", additional_vocab_size=2), ["add-tokens", "--token", "<a>"]),
    ],
)
def test_an_edit_that_the_architecture_cannot_follow_is_refused(tg, tiny, tmp_path, out, config, command):
    source = copy_of(tiny("qwen3"), tmp_path / "source")
    update_json(source / "config.json", **config)
    assert "This architecture" in tg.fails(command[0], source, *command[1:], "-o", out)
    assert not out.exists()


def test_ids_in_a_vision_config_and_an_unpadded_size_follow(tg, tiny, tmp_path, out):
    source = copy_of(tiny("qwen3"), tmp_path / "source")
    update_json(source / "config.json", vision_config={"image_token_id": 699}, unpadded_vocab_size=700)
    tg.run("prune", source, "--size", 400, "-o", out)
    tg.run("add-tokens", out, *flags("<a>"), "-o", tmp_path / "grown")
    config = read_json(tmp_path / "grown/config.json")
    assert (config["vision_config"]["image_token_id"], config["unpadded_vocab_size"]) == (399, 401)


def test_prune_drops_unused_characters_before_used_words(tg, around, tmp_path, out):
    text = "the government met again on a cold morning in the north\n"
    report = tg.json("prune", around(MINI), "--corpus", write(tmp_path / "c.txt", text), "--size", 200, "-o", out)
    assert AutoTokenizer.from_pretrained(out).tokenize(text) == text.split()
    assert report["corpus_tokens"] == {"before": 11, "after": 11}


def test_an_edit_applies_only_to_the_vocabulary_it_was_planned_for(tg, tiny, tmp_path):
    for name in ("a", "b"):
        tg.run("add-tokens", tiny("gpt2"), *flags(f"<{name}>"), "-o", tmp_path / name)
    with pytest.raises(tokengraft.Error, match="another vocabulary"):
        tokengraft.apply(tokengraft.add_tokens(tmp_path / "a", ["<c>"]), tmp_path / "b")


def test_new_markers_differ_and_leave_greedy_text_alone(tg, real, out):
    done = tg.run("add-tokens", real(SMOL), "--special", "--range", "<m{}>", 64, "-o", out)
    assert "warning" not in done.stderr
    table = weights(out)["model.embed_tokens.weight"].float()
    assert torch.pdist(table[-64:]).min() > 0.2 * (table[:-64] - table.mean(0)).norm(dim=1).median()
    command = ["--chat", "--prompt", prose(lines=1), "--temp", 0, "--steps", 12]
    assert tg.json("generate", out, *command)["ids"] == tg.json("generate", real(SMOL), *command)["ids"]


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", "token,count\r\ncafé,12\r\n<b>,3\r\n"),
        ("a.csv", "\ufeffCount;Token\n12;café\n3;<b>\n;\n"),
        ("a.csv", "My tokens,\n\n Token , count\ncafé,12\n<b>,3\n"),
        ("a.tsv", "café\t12\n<b>\t3\n"),
        ("a.jsonl", '{"token": "café"}\n"<b>"\n'),
        ("L.JSON", '["café", "<b>"]'),
        ("joined.txt", "\ufeffcafé\n\ufeff<b>\n"),
    ],
)
def test_a_tokens_file_is_read_as_people_save_it(tg, tiny, tmp_path, out, name, content):
    report = tg.json("add-tokens", tiny("gpt2"), "--tokens-file", write(tmp_path / name, content), "-o", out)
    assert report["added"] == {"café": 700, "<b>": 701}


@pytest.mark.parametrize("content, cause", [("['<a>', '<b>']", "Python list"), ("<a>, <b>", "on one line")])
def test_an_ambiguous_tokens_file_is_refused(tg, tiny, tmp_path, out, content, cause):
    assert cause in tg.fails("add-tokens", tiny("gpt2"), "--tokens-file", write(tmp_path / "t", content), "-o", out)
