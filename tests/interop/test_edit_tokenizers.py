"""add-tokens: what happens to the tokenizer's files, as AutoTokenizer reads them."""

import json
import random

import pytest
import tokenizers
import torch
from transformers import AutoTokenizer, GenerationConfig

from folders import copy_of, digest, read_json, update_json, weights

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def llama(tiny, tmp_path):
    return copy_of(tiny("llama"), tmp_path / "llama")


@pytest.fixture
def with_tokenizer_of(real, tmp_path):
    """A published model's small files, around a narrow table."""

    def make(name, without=()):
        from safetensors.torch import save_file

        folder = tmp_path / "source"
        folder.mkdir()
        for file in real(name, weights=False).iterdir():
            if file.suffix in (".json", ".txt", ".model") and file.name not in without:
                (folder / file.name).write_bytes(file.read_bytes())
        rows = read_json(folder / "config.json")["vocab_size"]
        save_file({"wte.weight": torch.randn(rows, 2)}, folder / "model.safetensors")
        return folder

    return make


def round_trip(tokenizer, text):
    return tokenizer.decode(tokenizer.encode(text, add_special_tokens=False))


def test_a_token_that_exists_or_is_listed_twice_gets_no_new_row(tg, tiny, out):
    done = tg.run(
        "add-tokens", tiny("llama"), "-o", out, "--json", *"--token <a> --token <a> --token <|bos|> --token e".split()
    )
    report = json.loads(done.stdout)
    assert (report["added"], report["new_rows"], set(report["existing"])) == ({"<a>": 700}, 701, {"<|bos|>", "e"})
    assert "more than once" in done.stderr and "Already in the vocabulary" in done.stderr


def test_any_token_decodes_to_itself_in_a_byte_level_tokenizer(tg, tiny, tmp_path, out):
    rng = random.Random(0)
    tokens = {"café", "cafÃ©", "(é)+$", "a b é", "東京", "x\ty", "é\n"}
    tokens |= {"".join(rng.choices("aé×ĠÃ©.\\[*|^ü東 ", k=rng.randint(3, 6))) for _ in range(60)}
    for half, (source, target) in enumerate([(tiny("gpt2"), tmp_path / "half"), (tmp_path / "half", out)]):
        (tmp_path / "list.json").write_text(json.dumps(sorted(tokens)[half::2]))
        tg.run("add-tokens", source, "-o", target, "--tokens-file", tmp_path / "list.json")
    tokenizer = AutoTokenizer.from_pretrained(out)
    for token in tokens:
        assert len(tokenizer.encode(token, add_special_tokens=False)) == 1
        assert round_trip(tokenizer, f"<{token}> naïve") == f"<{token}> naïve"


def test_a_named_class_is_left_only_when_the_edit_needs_it(tg, with_tokenizer_of, tmp_path, out):
    source = with_tokenizer_of("openai-community/gpt2")
    tg.run("add-tokens", source, "-o", tmp_path / "plain", "--token", "<a>")
    assert type(AutoTokenizer.from_pretrained(tmp_path / "plain")).__name__ == "GPT2Tokenizer"
    tg.run("add-tokens", source, "-o", out, "--token", "café")
    assert read_json(out / "tokenizer_config.json")["tokenizer_class"] == "PreTrainedTokenizerFast"
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert round_trip(tokenizer, "un café noir") == "un café noir"
    assert tokenizer.bos_token == tokenizer.eos_token == tokenizer.unk_token == "<|endoftext|>"


def test_text_around_a_word_round_trips_with_a_prepending_normalizer(tg, llama, out):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate("▁abcdefgh,")}, []))
    backend.normalizer = tokenizers.normalizers.Sequence(
        [tokenizers.normalizers.Prepend("▁"), tokenizers.normalizers.Replace(" ", "▁")]
    )
    steps = tokenizers.decoders
    backend.decoder = steps.Sequence([steps.Replace("▁", " "), steps.Fuse(), steps.Strip(" ", 1, 0)])
    backend.save(str(llama / "tokenizer.json"))
    word = tg.json("add-tokens", llama, "-o", out, "--token", "face")["added"]["face"]
    tokenizer = AutoTokenizer.from_pretrained(out)
    for text in ["a face", "face a", "a face, a  face  b"]:
        assert word in tokenizer.encode(text)
        assert round_trip(tokenizer, text) == text


def test_roles_reach_every_file(tg, with_tokenizer_of, out):
    source = with_tokenizer_of(SMOL)
    added = tg.json(
        "add-tokens", source, "-o", out, "--role", "eos=<end>", "--role", "pad=<pad>", "--token", "<x>", "--special"
    )["added"]
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert (tokenizer.eos_token_id, tokenizer.pad_token_id) == (added["<end>"], added["<pad>"])
    assert {"<x>", "<|im_start|>"} <= set(tokenizer.all_special_tokens)
    assert read_json(out / "special_tokens_map.json")["eos_token"] == "<end>"
    assert read_json(out / "config.json")["eos_token_id"] == added["<end>"]
    generation = GenerationConfig.from_pretrained(out)
    assert (generation.eos_token_id, generation.pad_token_id) == ([added["<end>"], 2], added["<pad>"])


def test_a_new_bos_frames_the_text(tg, tiny, out):
    tg.run("add-tokens", tiny("llama"), "-o", out, "--role", "bos=<start>")
    assert AutoTokenizer.from_pretrained(out).encode("") == [700]
    assert "Unknown role 'sep'" in tg.fails("add-tokens", tiny("llama"), "-o", out, "--force", "--role", "sep=x")


def test_the_padding_id_of_roberta_cannot_move(tg, with_tokenizer_of, out):
    source = with_tokenizer_of("FacebookAI/roberta-base")
    assert "counts positions" in tg.fails("add-tokens", source, "-o", out, "--role", "pad=<new>")


@pytest.mark.parametrize(
    "name, old",
    [(SMOL, "<|im_end|>"), ("google-bert/bert-base-cased", "[unused1]"), ("google-bert/bert-base-cased", "[CLS]"),
     ("google-t5/t5-small", "<extra_id_7>"), ("FacebookAI/roberta-base", "</s>")],
)  # fmt: skip
def test_a_renamed_slot_keeps_its_id_and_row_and_every_file_agrees(tg, with_tokenizer_of, name, old, out):
    source = with_tokenizer_of(name)
    report = tg.json("add-tokens", source, "-o", out, "--rename", f"{old}=<new=1>")
    assert report["old_rows"] == report["new_rows"]
    assert torch.equal(weights(out)["wte.weight"], weights(source)["wte.weight"])
    before, after = AutoTokenizer.from_pretrained(source), AutoTokenizer.from_pretrained(out)
    assert after.get_vocab() == {"<new=1>" if token == old else token: i for token, i in before.get_vocab().items()}
    assert after.encode("<new=1>", add_special_tokens=False) == [before.convert_tokens_to_ids(old)]
    assert after.encode("a", "b") == before.encode("a", "b")
    assert [file.name for file in out.iterdir() if old.encode() in file.read_bytes()] == []


def test_only_a_reserved_token_can_be_renamed(tg, tiny, out):
    for rename, cause in [("e=<x>", "not a reserved token"), ("<no>=<x>", "no such token"), ("<|bos|>=e", "already")]:
        assert cause in tg.fails("add-tokens", tiny("llama"), "-o", out, "--rename", rename)


@pytest.mark.parametrize("name", ["google-bert/bert-base-cased", "openai-community/gpt2", "FacebookAI/roberta-base"])
def test_vocabulary_files_serve_without_tokenizer_json(tg, with_tokenizer_of, name, out):
    source = with_tokenizer_of(name, without=["tokenizer.json"])
    added = tg.json("add-tokens", source, "-o", out, "--token", "<tool>")["added"]
    before, after = AutoTokenizer.from_pretrained(source), AutoTokenizer.from_pretrained(out)
    assert after.get_vocab() == before.get_vocab() | added
    assert after.encode("The naïve Rain") == before.encode("The naïve Rain")


def test_a_class_written_in_python_keeps_its_own_files(tg, tiny, tmp_path, out):
    source = copy_of(tiny("bert"), tmp_path / "esm")
    (source / "tokenizer.json").unlink()
    (source / "tokenizer_config.json").write_text('{"tokenizer_class": "EsmTokenizer"}')
    (source / "vocab.txt").write_text("<cls>\n<pad>\n<eos>\n<unk>\nL\nA\nG\n<mask>")
    assert tg.json("add-tokens", source, "-o", out, "--token", "<site>")["added"] == {"<site>": 8}
    assert AutoTokenizer.from_pretrained(out).encode("L<site>G") == [0, 4, 8, 6, 2]
    assert not (out / "tokenizer.json").exists()
    assert "EsmTokenizer" in tg.fails("tokenize", out, "--text", "LAG")


def test_stale_files_are_left_out_with_a_notice_and_others_are_carried(tg, llama, out):
    stale = ["vocab.json", "merges.txt", "tokenizer.model", "pytorch_model.bin", "tf_model.h5", "onnx/model.onnx"]
    kept = ["NOTICE", "LICENSE"]
    for name in [*stale, *kept, "id_map.json", "onnx/config.json"]:
        (llama / name).parent.mkdir(exist_ok=True)
        (llama / name).write_text(name)
    (llama / "added_tokens.json").write_text('{"<|pad|>": 699}')
    notices = tg.run("add-tokens", llama, "-o", out, "--token", "<a>").stderr
    for name in [*stale, "added_tokens.json"]:
        assert name.split("/")[0] in notices and not (out / name.split("/")[0]).exists()
    assert [(out / name).read_text() for name in kept] == kept
    assert not (out / "id_map.json").exists()


def test_a_vocabulary_with_gaps_gives_new_tokens_free_ids(tg, llama, out):
    model = {"type": "WordLevel", "vocab": {"a": 0, "b": 3, "?": 2}, "unk_token": "?"}
    update_json(llama / "tokenizer.json", model=model, added_tokens=[], post_processor=None)
    (llama / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    assert tg.json("add-tokens", llama, "-o", out, "--token", "<x>")["added"] == {"<x>": 4}
    assert AutoTokenizer.from_pretrained(out).encode("<x>b") == [4, 3]


def test_400000_tokens_are_added_and_the_result_can_be_edited_again(tg, with_tokenizer_of, tmp_path, out):
    (tmp_path / "list").write_text("".join(f"<t{i}>\n" for i in range(400_000)))
    report = tg.json(
        "add-tokens", with_tokenizer_of(SMOL), "-o", tmp_path / "big", "--tokens-file", tmp_path / "list", "--special"
    )
    assert (report["new_rows"], report["added"]["<t399999>"]) == (449_152, 449_151)
    assert tg.json("add-tokens", tmp_path / "big", "-o", out, "--token", "<last>")["added"] == {"<last>": 449_152}
    assert read_json(out / "tokenizer_config.json")["added_tokens_decoder"]["449152"]["content"] == "<last>"
    assert len(read_json(out / "tokengraft.json")["new_ids"]) == 400_001


@pytest.mark.parametrize(
    "content",
    ["[PAD]\r\n two words \r\né é\r\n", "\ufeff[PAD]\n\n \n two words \né é", "[PAD]\r two words \ré é\r",
     '\ufeff ["[PAD]", " two words ",\r\n"\\u00e9 é"]\n'],
)  # fmt: skip
def test_a_token_list_as_users_save_it_equals_the_flags(tg, tiny, content, tmp_path, out):
    (tmp_path / "list").write_bytes(content.encode())
    said = tg.run("add-tokens", tiny("gpt2"), "-o", out, "--tokens-file", tmp_path / "list").stderr
    assert ("spaces at a line's end" in said) == ('"' not in content)
    flags = ["--token", "[PAD]", "--token", " two words ", "--token", "é é"]
    assert list(tg.json("add-tokens", tiny("gpt2"), "-o", tmp_path / "clean", *flags)["added"]) == [
        " two words ",
        "[PAD]",
        "é é",
    ]
    assert digest(out) == digest(tmp_path / "clean")


@pytest.mark.parametrize(
    "content, cause",
    [(b"caf\xe9\n", "not valid UTF-8 at byte 3"), (b'["a", 1]', "array of strings"), (b'["a",', "not valid JSON"),
     (b"\n\n", "lists no tokens"), (b'[""]', "cannot be empty"), (b"x" * 5000, "limit of 4096")],
)  # fmt: skip
def test_a_bad_token_list_is_refused_with_its_cause(tg, tiny, content, cause, tmp_path, out):
    (tmp_path / "list").write_bytes(content)
    assert cause in tg.fails("add-tokens", tiny("gpt2"), "-o", out, "--tokens-file", tmp_path / "list")
