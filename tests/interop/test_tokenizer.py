"""Our ids and decoded text against those of `tokenizers`."""

import itertools
import json
import random
import shutil

import pytest
from tokenizers import Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

from sample_texts import CODE, FIXED, SCRIPTS, random_texts
from sample_tokenizers import BYTES, KINDS

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
BERT = "google-bert/bert-base-cased"
ROBERTA = "FacebookAI/roberta-base"
T5 = "google-t5/t5-small"
XLMR = "FacebookAI/xlm-roberta-base"


@pytest.fixture
def each_line(tg, tmp_path):
    """each_line(model, key, values, *flags) runs `tokenize --jsonl`."""

    def run(model, key, values, *flags):
        file = tmp_path / "lines.jsonl"
        file.write_text("".join(json.dumps({key: value}) + "\n" for value in values))
        (results,) = tg.json("tokenize", model, "--jsonl", file, *flags).values()
        return results

    return run


def save(tokenizer, folder):
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def load(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def assert_same(inputs, ours, theirs):
    wrong = [row for row in zip(inputs, ours, theirs, strict=True) if row[1] != row[2]]
    assert not wrong, f"{len(wrong)} differ; the shortest, ours and theirs: {min(wrong, key=lambda row: len(row[0]))!a}"


def assert_runs_alike(each_line, folder, count):
    peer = load(folder)
    added = [token.content for token in peer.get_added_tokens_decoder().values()]
    texts = FIXED + random_texts(count, added)
    expected = [encoding.ids for encoding in peer.encode_batch_fast(texts)]
    assert_same(texts, each_line(folder, "text", texts), expected)

    rng = random.Random(1)
    size = peer.get_vocab_size()
    pools = [range(size), range(min(size, 300)), range(size - 270, size) if size > 270 else range(size)]
    lists = expected + [[rng.choice(rng.choice(pools)) for _ in range(rng.randint(1, 8))] for _ in range(count)]
    decoded = peer.decode_batch(lists, skip_special_tokens=False)
    assert_same(lists, each_line(folder, "input_ids", lists, "--decode"), decoded)


@pytest.mark.parametrize("name", [SMOL, GPT2, BERT, ROBERTA, T5, XLMR])
def test_a_published_tokenizer_encodes_and_decodes_alike(each_line, real, name):
    assert len(SCRIPTS) >= 20
    assert_runs_alike(each_line, real(name, weights=False), 3000)


@pytest.mark.parametrize("kind", KINDS)
def test_each_pipeline_encodes_and_decodes_alike(each_line, tmp_path, kind):
    assert_runs_alike(each_line, save(KINDS[kind](), tmp_path / kind), 1500)


def spelling_out(normalizer=None, splitter=None):
    """Its ids are the normalised text's bytes, with a mark on each word's last character."""
    vocab = {token: i for i, token in enumerate(BYTES)}
    tokenizer = Tokenizer(models.BPE(vocab, [], byte_fallback=True, end_of_word_suffix="|" if splitter else ""))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    return tokenizer


def assert_encodes_alike(each_line, tokenizer, folder, texts):
    expected = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
    assert_same(texts, each_line(save(tokenizer, folder), "text", texts), expected)


CHARACTER_TABLES = {
    "bert": lambda: spelling_out(normalizers.BertNormalizer(), pre.BertPreTokenizer()),
    "marks": lambda: spelling_out(normalizers.StripAccents(), pre.Digits()),
    "composed": lambda: spelling_out(normalizers.NFKC()),
}


@pytest.mark.parametrize("kind", CHARACTER_TABLES)
def test_every_character_has_the_same_class_and_normal_form(each_line, tmp_path, kind):
    # Left out: the insides of the large blocks of ideographs and syllables, and the empty planes.
    blocks = [(0, 0x3500), (0x4D00, 0x4F00), (0x9F00, 0xAD00), (0xD700, 0xD800), (0xF800, 0x17100), (0x1A000, 0x20100)]
    blocks += [(0x2A600, 0x2A800), (0x2B700, 0x2BA00), (0x2CE00, 0x2CF00), (0x2F800, 0x2FB00), (0xE0000, 0xE0200)]
    codes = [code for first, end in blocks for code in range(first, end)]
    around = "\u0345{}\u0334 " if kind == "composed" else "{}a"
    texts = ["".join(around.format(chr(code)) for code in codes[i : i + 8]) for i in range(0, len(codes), 8)]
    assert_encodes_alike(each_line, CHARACTER_TABLES[kind](), tmp_path / kind, texts)


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_treats_delimiters_alike(each_line, tmp_path, behavior, invert):
    rng = random.Random(2)
    texts = ["".join(rng.choices("ab-é,", k=rng.randint(1, 8))) for _ in range(400)]
    splitter = pre.Sequence([pre.Split(Regex("-|é+|(?=ab)"), behavior, invert), pre.Split(",", behavior)])
    assert_encodes_alike(each_line, spelling_out(splitter=splitter), tmp_path / "split", texts)


def test_regexes_mean_what_they_do_in_oniguruma(each_line, tmp_path):
    patterns = [r"\s", r"\S\S", r"\w+", r"[^\w\s]", r"\W\d", r"\b.", r".\B", r"\h\H", r"^.", r".$", r"\A."]
    patterns += [
        r"(?m:a.)",
        r"(?i)s|k",
        r"a(?i)b|'S",
        r"\d{1,2}+",
        r"a{2}?'",
        r"(a|\.){,2}\.",
        r"a*",
        r"\v|\u00e9|\x41",
    ]
    patterns += [r"\p{Han}", r"[\p{Katakana}\p{Greek}]", r"\p{^L}\P{N}", r" ?[^(\s|[.,!?…。，、।۔،])]+", r"[[:punct:]]"]
    # A text's last character says which pattern may match in it, so one run tries them all.
    tags = [chr(0xF0000 + i) for i in range(len(patterns))]
    steps = [
        normalizers.Replace(Regex(rf"(?:{p})(?=[^{tag}]*{tag})"), "#") for p, tag in zip(patterns, tags, strict=True)
    ]
    texts = [text + tag for text in FIXED + random_texts(100) for tag in tags]
    assert_encodes_alike(each_line, spelling_out(normalizers.Sequence(steps)), tmp_path / "regex", texts)


@pytest.mark.parametrize("name", [GPT2, BERT, T5])
def test_spans_are_the_offsets_in_bytes(tg, real, name):
    folder = real(name, weights=False)
    text = " ".join([SCRIPTS["Latin"], SCRIPTS["Greek"], SCRIPTS["Han"][:9], CODE[0], "<|endoftext|>[SEP]</s>"])
    encoding = load(folder).encode(text, add_special_tokens=False)
    offsets = [[len(text[:at].encode()) for at in pair] for pair in encoding.offsets]
    assert tg.json("tokenize", folder, "--text", text, "--spans", "--no-special") == {
        "ids": encoding.ids,
        "spans": offsets,
    }


def test_a_long_line_without_spaces_encodes_alike(tg, real, tmp_path):
    folder = real(GPT2, weights=False)
    text = "".join(random.Random(3).choices("etaoinshr", k=200_000)) + "a" * 50_001
    (tmp_path / "line.txt").write_text(text)
    assert tg.json("tokenize", folder, "--file", tmp_path / "line.txt")["ids"] == load(folder).encode(text).ids


def test_merges_in_any_order_apply_alike_to_short_and_long_words(each_line, tmp_path):
    rng = random.Random(4)
    tokens = ["".join(letters) for size in range(1, 6) for letters in itertools.product("ab", repeat=size)]
    merges = [(token[:cut], token[cut:]) for token in tokens for cut in range(1, len(token))]
    rng.shuffle(merges)
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    texts = ["".join(rng.choices("ab", k=size)) for size in [*range(100), 40_000]]
    assert_encodes_alike(each_line, tokenizer, tmp_path / "shuffled", texts)


@pytest.mark.parametrize(
    ("name", "keep_json", "settings"),
    [
        (BERT, False, {"do_lower_case": True, "additional_special_tokens": ["<x>"]}),
        (GPT2, False, {"add_bos_token": True, "pad_token": "<x>"}),
        (ROBERTA, False, {"add_prefix_space": True}),
        (GPT2, False, {"tokenizer_class": "Qwen2Tokenizer"}),
        (SMOL, True, {"added_tokens_decoder": {"49152": {"content": "<x>", "lstrip": True, "special": True}}}),
    ],
)
def test_vocabulary_and_config_files_are_read_as_transformers_reads_them(
    each_line, real, tmp_path, name, keep_json, settings
):
    from transformers import AutoTokenizer

    skipped = ["*.safetensors", "tokenizer_config.json", *([] if keep_json else ["tokenizer.json"])]
    folder = shutil.copytree(real(name, weights=False), tmp_path / "model", ignore=shutil.ignore_patterns(*skipped))
    defaults = {"tokenizer_class": "PreTrainedTokenizerFast"} if keep_json else {}
    (folder / "tokenizer_config.json").write_text(json.dumps(defaults | settings))
    (folder / "added_tokens.json").write_text(json.dumps({"Second": 70001, "First": 70000}))
    texts = FIXED + random_texts(300, ["<x>", "First", "second", "Second", "[MASK]", "<mask>", "<|endoftext|>"])
    assert_same(texts, each_line(folder, "text", texts), AutoTokenizer.from_pretrained(folder)(texts)["input_ids"])


def test_the_command_reads_text_files_and_ids(tg, real, tmp_path):
    folder = real(BERT, weights=False)
    assert tg.run("tokenize", folder, "--text", "Hello").stdout == "101\t[CLS]\n8667\tHello\n102\t[SEP]\n"
    file = tmp_path / "saved.jsonl"
    file.write_bytes(b'\xef\xbb\xbf{"text": "Hello"}\r\n\r\n{"text": ""}')
    assert tg.json("tokenize", folder, "--jsonl", file, "--no-special") == {"ids": [[8667], []]}
    assert tg.json("tokenize", folder, "--decode", "--ids", "[101, 8667]") == {"text": "[CLS] Hello"}
    assert tg.json("tokenize", folder, "--decode", "--ids", "101,8667", "--no-special") == {"text": "Hello"}


def test_the_command_applies_the_chat_template(tg, real):
    from transformers import AutoTokenizer

    folder = real(SMOL, weights=False)
    messages = [{"role": "user", "content": SCRIPTS["Greek"]}]
    expected = AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, add_generation_prompt=True)
    ours = tg.json("tokenize", folder, "--chat", "--generation-prompt", "--text", json.dumps(messages))
    assert ours["ids"] == expected["input_ids"]


def test_the_command_names_what_is_wrong_with_its_input(tg, real, tmp_path):
    folder = real(BERT, weights=False)
    file = tmp_path / "input"
    file.write_bytes(b"caf\xe9")
    assert "not valid UTF-8 at byte 3" in tg.fails("tokenize", folder, "--file", file)
    file.write_text('{"text": "a"}\n{"txt": "b"}\n')
    refusal = tg.fails("tokenize", folder, "--jsonl", file)
    assert "line 2 has none of the forms" in refusal and "--columns text=KEY" in refusal
    assert "'1.5' is not a token id" in tg.fails("tokenize", folder, "--decode", "--ids", "1,1.5")
    assert "No token has the id 28996" in tg.fails("tokenize", folder, "--decode", "--ids", "28996")
    assert "exactly one of" in tg.fails("tokenize", folder)
