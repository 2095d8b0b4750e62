"""No output has the name of one format and the content of another."""

import pytest

from edit_cases import prose, write

FOLDERS = [
    ("e.onnx", "convert"),
    ("E.TFLITE", "convert --format pt"),
    ("m.tar.gz", "convert"),
    ("m.gguf", "add-tokens --token <a>"),
    ("m.safetensors", "resize --multiple-of 64"),
    ("m.pt", "doctor --fix"),
    ("m.pt", "adapt --corpus c.txt --count 5 --steps 1"),
    ("lora.safetensors", "train --data c.txt --lora-rank 1 --steps 1"),
    ("s.pt", "specials init --count 2"),
    ("e.npz", "embeddings export"),
]
FILES = [
    ("e.onnx", "convert --format gguf"),
    ("logits.npy", "forward --ids 1"),
    ("moments.json", "embeddings stats"),
    ("e.safetensors", "embeddings export --format npy"),
    ("e.bin", "embeddings export --format word2vec"),
    ("e.csv", "embeddings export --format tsv"),
]


@pytest.mark.parametrize(("name", "command"), FOLDERS + FILES)
def test_a_name_that_promises_another_format_is_refused(tg, tiny, tmp_path, name, command):
    write(tmp_path / "c.txt", prose())
    assert "is named like a" in tg.fails(*command.split(), tiny("qwen3"), "-o", name, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["c.txt"]


def test_a_report_is_named_as_html(tg, tiny, tmp_path):
    assert "named like a .pdf" in tg.fails("doctor", tiny("qwen3"), "--report", tmp_path / "r.pdf")


def test_an_ending_that_names_no_format_is_free(tg, tiny, tmp_path):
    tg.run("convert", tiny("qwen3"), "-o", tmp_path / "model-v1.5")
    tg.run("forward", tmp_path / "model-v1.5", "--ids", 1, "-o", tmp_path / "logits.out")
    assert (tmp_path / "model-v1.5/model.safetensors").is_file() and (tmp_path / "logits.out").is_file()


@pytest.mark.parametrize("dtype", ["q3_k_m", "IQ4_XS", "int4"])
def test_an_unknown_dtype_is_answered_with_the_names_in_the_help(tg, tiny, tmp_path, dtype):
    message = tg.fails("convert", tiny("qwen3"), "-o", tmp_path / "m.gguf", "--dtype", dtype)
    assert all(word in message for word in (dtype, "bf16", "q8_0", "q4_0", "llama-quantize"))
    assert "f32, bf16, int8 and auto" in tg.fails("generate", tiny("qwen3"), "--ids", 1, "--dtype", "q4_k_m")


def test_int8_for_a_gguf_file_is_answered_with_ggufs_name_for_it(tg, tiny, tmp_path):
    assert "q8_0" in tg.fails("convert", tiny("qwen3"), "-o", tmp_path / "m.gguf", "--dtype", "int8")
