"""transplant, as AutoTokenizer and transformers read its result."""

import pytest
import torch
from transformers import AutoTokenizer, GenerationConfig

import check_edit
from edit_cases import BERT, GPT2, ROBERTA, SMOL, T5, TABLE, TINY
from folders import copy_of, read_json, update_json, weights
from sample_texts import SCRIPTS

CHAT = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def load_checked(source, donor, out):
    """The old model and tokenizer, then the new, after the checks that hold for every transplant."""
    (old, old_tokenizer, old_report), (new, tokenizer, report) = check_edit.load(str(source)), check_edit.load(str(out))
    assert report == old_report and check_edit.is_tied(old) == check_edit.is_tied(new)
    theirs = AutoTokenizer.from_pretrained(donor)
    assert tokenizer.get_vocab().items() >= theirs.get_vocab().items()
    assert len(new.get_input_embeddings().weight) == len(tokenizer)
    for text in [SCRIPTS["Latin"], SCRIPTS["Greek"]]:
        assert tokenizer.encode(text, add_special_tokens=False) == theirs.encode(text, add_special_tokens=False)
    assert len(tokenizer.encode("")) == len(old_tokenizer.encode(""))
    assert tokenizer.eos_token_id in (None, new.config.eos_token_id)
    assert all(parameter.isfinite().all() for parameter in new.parameters())
    inputs = tokenizer("the rain", return_tensors="pt")
    new.generate(**inputs, max_new_tokens=1) if new.can_generate() else new(**inputs)
    return old, old_tokenizer, new, tokenizer


def row(model, number):
    return model.get_input_embeddings().weight[number]


@pytest.mark.parametrize("kind", TINY)
def test_any_kind_takes_a_byte_fallback_tokenizer(tg, tiny, around, kind, out):
    tg.run("transplant", tiny(kind), "-o", out, "--donor", around("llama2"))
    old, old_tokenizer, new, tokenizer = load_checked(tiny(kind), around("llama2"), out)
    pairs = [("<|bos|>", "<s>"), ("<|endoftext|>", "</s>"), ("Ġ", "▁"), ("e", "e"), ("ÿ", "<0xFF>")]
    before = old_tokenizer.convert_tokens_to_ids([pair[0] for pair in pairs])
    after = tokenizer.convert_tokens_to_ids([pair[1] for pair in pairs])
    assert [read_json(out / "id_map.json")["old_to_new"][i] for i in before] == after
    assert torch.equal(row(old, before), row(new, after))
    old_head, new_head = old.get_output_embeddings(), new.get_output_embeddings()
    assert torch.equal(old_head.weight[before], new_head.weight[after])
    if old_head.bias is not None:
        assert torch.equal(old_head.bias[before], new_head.bias[after])
    assert not torch.equal(new_head.weight[after[3]], new_head.weight[tokenizer.convert_tokens_to_ids("<0x65>")])


@pytest.mark.parametrize(
    "name, donor, pairs",
    [(GPT2, BERT, [("Ġrain", "rain"), ("ing", "##ing"), (",", ","), ("<|endoftext|>", "[SEP]")]),
     (BERT, ROBERTA, [("rain", "Ġrain"), ("##ing", "ing"), ("[CLS]", "<s>"), ("[MASK]", "<mask>"), ("[PAD]", "<pad>")]),
     (SMOL, T5, [("Ġrain", "▁rain"), ("Ã©", "é"), ("<|im_end|>", "</s>")]),
     (T5, GPT2, [("▁rain", "Ġrain"), ("</s>", "<|endoftext|>"), ("<pad>", "<pad>")])],
)  # fmt: skip
def test_tokens_match_by_bytes_and_by_role_across_kinds(tg, around, name, donor, pairs, out):
    tg.run("transplant", around(name), "-o", out, "--donor", around(donor))
    old, old_tokenizer, new, tokenizer = load_checked(around(name), around(donor), out)
    for was, now in pairs:
        assert torch.equal(row(old, old_tokenizer.get_vocab()[was]), row(new, tokenizer.get_vocab()[now])), was
    assert not {"vocab.json", "merges.txt", "vocab.txt", "spiece.model"} & {file.name for file in out.iterdir()}
    if name == T5:  # The decoder starts from a token that GPT-2 lacks.
        assert new.config.decoder_start_token_id == new.config.pad_token_id == tokenizer.pad_token_id == 50257


def test_its_own_tokenizer_changes_no_row(tg, tiny, out):
    assert tg.json("transplant", tiny("phi-head-bias"), "-o", out, "--donor", tiny("gpt2"))["added"] == {}
    assert list(check_edit.faults(str(tiny("phi-head-bias")), str(out))) == []


def test_the_donors_chat_template_comes_along_and_generation_stops_on_its_end_token(tg, tiny, around, out):
    tg.run("transplant", tiny("llama"), "-o", out, "--donor", around(SMOL))
    old, _, new, tokenizer = load_checked(tiny("llama"), around(SMOL), out)
    assert tokenizer.apply_chat_template(CHAT) == AutoTokenizer.from_pretrained(around(SMOL)).apply_chat_template(CHAT)
    ends = GenerationConfig.from_pretrained(out).eos_token_id
    assert tokenizer.convert_ids_to_tokens(ends) == ["<|im_end|>", "<|endoftext|>"]  # Both have the old end's row.
    assert torch.equal(row(new, 2), row(old, 698))


def test_its_own_chat_template_is_respelled_and_keeps_the_markers_that_have_no_role(tg, tiny, around, tmp_path, out):
    source = tmp_path / "source"
    tg.run("add-tokens", tiny("llama"), "-o", source, "--token", "<turn>", "--special", "--epsilon", 1)
    template = "{{ bos_token }}{% for m in messages %}<turn>{{ m.content + '<|endoftext|>' }}{% endfor %}"
    (source / "chat_template.jinja").write_text(template)
    assert "'<turn>'" in tg.run("transplant", source, "-o", out, "--donor", around("llama2")).stderr
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer.apply_chat_template(CHAT, tokenize=False) == "<s><turn>Hello</s>"
    turn = tokenizer.apply_chat_template(CHAT, return_dict=False)[1]
    assert turn == len(tokenizer) - 1 and torch.equal(weights(out)[TABLE][turn], weights(source)[TABLE][700])


def test_ids_that_mean_nothing_in_the_new_tokenizer_leave_the_configs(tg, tiny, around, tmp_path, out):
    source = copy_of(tiny("llama"), tmp_path / "source")
    letter = AutoTokenizer.from_pretrained(source).convert_tokens_to_ids("e")
    update_json(source / "generation_config.json", suppress_tokens=[letter, 690])
    tg.run("transplant", source, "-o", out, "--donor", around("llama2"))
    generation = GenerationConfig.from_pretrained(out)
    assert generation.suppress_tokens == [AutoTokenizer.from_pretrained(out).convert_tokens_to_ids("e")]
    assert generation.pad_token_id is None


def test_what_cannot_work_is_refused(tg, tiny, around, tmp_path, out):
    assert "counts positions" in tg.fails("transplant", around(ROBERTA), "-o", out, "--donor", around(BERT))
    donor = copy_of(tiny("gpt2"), tmp_path / "donor")
    tg.fails("transplant", tiny("llama"), "-o", donor, "--donor", donor, "--force")
    (donor / "tokenizer.json").unlink()
    assert "has no tokenizer" in tg.fails("transplant", tiny("llama"), "-o", out, "--donor", donor)


def test_unknown_text_gives_a_warning(tg, tiny, around, tmp_path, out):
    tg.run("transplant", tiny("llama"), "-o", out, "--donor", around(T5))
    for text, unknown in ("the rain", False), (SCRIPTS["Greek"], True):
        (tmp_path / "text.txt").write_text(text, encoding="utf-8")
        assert ("unknown token, '<unk>'" in tg.run("eval", out, "--data", tmp_path / "text.txt").stderr) == unknown
