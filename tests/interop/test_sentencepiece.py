"""A folder whose only tokenizer is a SentencePiece model gives transformers' ids, and can be edited."""

import io

import pytest
import sentencepiece
from transformers import AutoTokenizer

from edit_cases import T5, prose
from folders import copy_of, update_json
from sample_texts import SCRIPTS

TEXTS = [*prose(1, 2).splitlines(), " two  spaces ", "a\nb\tc", "<s>x</s> y", "", "ﬁne ①", *SCRIPTS.values()]
BPE = dict(model_type="bpe", byte_fallback=True, normalization_rule_name="identity", remove_extra_whitespaces=False)
T5_IDS = dict(pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
GEMMA_IDS = dict(pad_id=0, eos_id=1, bos_id=2, unk_id=3, bos_piece="<bos>", eos_piece="<eos>", add_dummy_prefix=False)
ALBERT_IDS = dict(pad_id=0, unk_id=1, bos_id=-1, eos_id=-1, control_symbols="[CLS],[SEP],[MASK]")
CASES = {
    "llama": ("llama", "tokenizer.model", dict(tokenizer_class="LlamaTokenizer", add_bos_token=True), BPE),
    "legacy": ("llama", "tokenizer.model", dict(tokenizer_class="LlamaTokenizer", legacy=True), BPE),
    "mistral": ("mistral", "tokenizer.model", dict(tokenizer_class="LlamaTokenizer", add_bos_token=True), BPE),
    "gemma": ("gemma3", "tokenizer.model", dict(tokenizer_class="GemmaTokenizer", add_bos_token=True), BPE | GEMMA_IDS),
    "t5": ("t5-padded", "spiece.model", dict(tokenizer_class="T5Tokenizer"), T5_IDS),
    "unigram": ("t5-padded", "tokenizer.model", dict(tokenizer_class="T5Tokenizer", extra_ids=0), T5_IDS),
    "xlm-r": ("bert", "sentencepiece.bpe.model", dict(tokenizer_class="XLMRobertaTokenizer"), {}),
    "camembert": ("bert", "sentencepiece.bpe.model", dict(tokenizer_class="CamembertTokenizer"), {}),
    "albert": (
        "bert",
        "spiece.model",
        dict(tokenizer_class="AlbertTokenizer"),
        ALBERT_IDS,
    ),
}


def check(tg, folder):
    theirs = AutoTokenizer.from_pretrained(folder)
    for text in TEXTS:
        assert tg.json("tokenize", folder, "--text", text)["ids"] == theirs.encode(text), text
    return theirs


@pytest.mark.parametrize("case", CASES)
def test_a_trained_model_has_transformers_ids_before_and_after_an_edit(tg, tiny, tmp_path, case):
    kind, file, config, options = CASES[case]
    folder, model = copy_of(tiny(kind), tmp_path / "m"), io.BytesIO()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    lines = iter([*prose().splitlines(), SCRIPTS["Latin"]])
    size = 500 if options.get("byte_fallback") else 150
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=model, vocab_size=size, minloglevel=2, **options
    )
    (folder / file).write_bytes(model.getvalue())
    update_json(folder / "tokenizer_config.json", **config)
    old = check(tg, folder)
    update_json(folder / "config.json", bos_token_id=old.bos_token_id, eos_token_id=old.eos_token_id, pad_token_id=None)
    (folder / "generation_config.json").unlink(missing_ok=True)
    added = tg.json("add-tokens", folder, "--special", "--token", "<new>", "-o", tmp_path / "out")["added"]
    new = AutoTokenizer.from_pretrained(tmp_path / "out")
    assert added == {"<new>": len(old)} and len(old) in new.encode("<new>")
    assert [new.encode(text) for text in TEXTS] == [old.encode(text) for text in TEXTS]
    tg.run("add-tokens", folder, "--token", "tystely", "-o", tmp_path / "word")
    new = AutoTokenizer.from_pretrained(tmp_path / "word")
    assert new.encode("me tystely, tystelyssä kätystely").count(len(old)) == 1
    assert new.decode(new.encode("mies tystely, sit", add_special_tokens=False)) == "mies tystely, sit"


def test_t5s_published_model_has_transformers_ids(tg, around, tmp_path):
    folder = copy_of(around(T5), tmp_path / "m")
    (folder / "tokenizer.json").unlink()
    check(tg, folder)
