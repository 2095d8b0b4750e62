"""What a GGUF file says beside the weights: pooling, token types, the tokens around a text, and the card."""

import struct

import pytest
import torch
from sentence_transformers.sentence_transformer import modules
from tokenizers import AddedToken, Tokenizer, processors

from edit_cases import write
from embedding_models import assert_close, make_pipeline, theirs
from folders import copy_of
from test_gguf import llama_cpp, llama_ids, their_ids

NORMAL, CONTROL, USER_DEFINED = 1, 3, 4


def settings_of(file):
    with open(file, "rb") as stream:

        def number(form):
            return struct.unpack("<" + form, stream.read(struct.calcsize(form)))[0]

        def value(kind):
            if kind == 8:
                return stream.read(number("Q")).decode()
            if kind == 9:
                inner = number("I")
                return [value(inner) for _ in range(number("Q"))]
            return number({4: "I", 5: "i", 6: "f", 7: "?"}[kind])

        stream.seek(16)
        return {value(8): value(number("I")) for _ in range(number("Q"))}


def exported(tg, folder):
    tg.run("convert", folder, "-o", file := folder.with_suffix(".gguf"))
    return file


def change_tokenizer(folder, frame=None, added=()):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(list(added))
    if frame:
        marks = [(word, tokenizer.token_to_id(word)) for word in frame.split() if word != "$A"]
        tokenizer.post_processor = processors.TemplateProcessing(single=frame, special_tokens=marks)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.mark.parametrize("pooling", ["lasttoken", "mean", "cls"])
def test_llama_cpp_gives_the_vectors_of_sentence_transformers(tg, tiny, tmp_path, pooling):
    """As Qwen3-Embedding, it has no head."""
    model = make_pipeline(tiny("qwen3"), tmp_path / "model", pooling, [modules.Normalize()])
    text = "the rain in the north"
    # From a file, as llama-embedding can exit before it has printed all.
    flags = ["--save-logits", "--logits-output-dir", tmp_path, "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", 64]
    llama_cpp("debug", "--embedding", "-m", exported(tg, model), "-p", text, "-t", 1, *flags)
    vector = bytearray((tmp_path / "llamacpp-model-embeddings.bin").read_bytes())
    assert_close(torch.frombuffer(vector, dtype=torch.float32)[None], theirs(model, [text]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (dict(later=[modules.Dense(64, 8)]), "Dense"),
        (dict(pooling="max"), "its pooling"),
        (dict(include_prompt=False, prompts={"query": "q: "}), "include_prompt"),
    ],
)
def test_a_pipeline_that_the_file_cannot_carry_is_refused(tg, tiny, tmp_path, options, cause):
    model = make_pipeline(tiny("qwen3"), tmp_path / "model", **options)
    assert cause in tg.fails("convert", model, "-o", tmp_path / "m.gguf") and not (tmp_path / "m.gguf").exists()


PARSED = ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", '<|"|>']


@pytest.mark.parametrize(
    ("kind", "special", "plain"),
    [
        ("gemma4-text", dict.fromkeys(PARSED, USER_DEFINED) | {"<|turn>": CONTROL}, {"<b>": USER_DEFINED}),
        (
            "qwen3",
            {"<|im_start|>": CONTROL},
            {"<tool_call>": USER_DEFINED} | dict.fromkeys(["<|fim_prefix|>", "<｜User｜>", "<unused7>"], CONTROL),
        ),
    ],
)
def test_tokens_have_the_types_of_llama_cpps_converter(tg, tiny, tmp_path, kind, special, plain):
    def flags(tokens):
        return [word for token in tokens for word in ("--token", token)]

    tg.run("add-tokens", tiny(kind), "--special", *flags(special), "-o", tmp_path / "half")
    tg.run("add-tokens", tmp_path / "half", *flags(plain), "-o", model := tmp_path / "model")
    settings = settings_of(file := exported(tg, model))
    types = dict(zip(settings["tokenizer.ggml.tokens"], settings["tokenizer.ggml.token_type"], strict=True))
    assert (special | plain | {"a": NORMAL}).items() <= types.items()
    text = "a".join(special | plain)
    assert llama_ids(file, text) == their_ids(model, text)


def test_two_tokens_before_a_text_are_left_to_the_prompt_as_for_glm(tg, tiny, tmp_path):
    model = change_tokenizer(copy_of(tiny("glm4"), tmp_path / "model"), "<|bos|> <|pad|> $A")
    assert "'<|bos|><|pad|>'" in tg.run("convert", model, "-o", file := tmp_path / "m.gguf").stderr
    assert llama_ids(file, "<|bos|><|pad|>the rain") == their_ids(model, "the rain")


def test_a_closing_token_leaves_the_end_token_its_jobs(tg, tiny, tmp_path):
    model = change_tokenizer(copy_of(tiny("qwen3"), tmp_path / "model"), "<|bos|> $A <|pad|>")
    write(model / "chat_template.jinja", "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}")
    settings = settings_of(file := exported(tg, model))
    assert llama_ids(file, "the rain") == their_ids(model, "the rain")
    assert settings["tokenizer.ggml.eot_token_id"] == 698
    assert settings["tokenizer.chat_template"].startswith('{% set eos_token = "<|endoftext|>" %}{% for')


def test_gemma_3s_image_token_needs_no_row_and_any_other_does(tg, tiny, tmp_path):
    model = change_tokenizer(
        copy_of(tiny("gemma3"), tmp_path / "model"), added=[AddedToken("<image_soft_token>", special=True)]
    )
    assert llama_ids(exported(tg, model), "the rain") == their_ids(model, "the rain")
    change_tokenizer(model, added=[AddedToken("<tool>", special=True)])
    assert "only 700 rows" in tg.fails("convert", model, "-o", tmp_path / "other.gguf")


def test_the_card_goes_into_the_file(tg, tiny, tmp_path):
    base = copy_of(tiny("qwen3"), tmp_path / "models--org--base/snapshots/abc")
    write(base / "README.md", "---\nlicense: other\nlicense_name: own\nlicense_link: LICENSE\n---\nThe best.\n")
    tg.run("add-tokens", base, "--token", "<tool>", "-o", tmp_path / "model")
    settings = settings_of(exported(tg, tmp_path / "model"))
    expected = {"license": "other", "license.name": "own", "license.link": "LICENSE", "base_model.count": 1}
    expected |= {"base_model.0.organization": "org", "base_model.0.name": "base"}
    assert {key: settings[f"general.{key}"] for key in expected} == expected
    assert "<tool>" in settings["general.description"] and "The best" not in settings["general.description"]
