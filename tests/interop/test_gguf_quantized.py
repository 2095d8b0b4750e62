"""Quantised GGUF files, against llama.cpp's quantiser."""

import io
import struct

import numpy as np
import pytest

from families import FAMILIES
from folders import copy_of, update_weights, weights
from make_checkpoint import make
from test_gguf import llama_cpp, llama_logits, varied

NUMBERS = {0: "B", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q"}
# llama.cpp's quantiser refuses a row that is no multiple of 32.
WIDENED = {
    "gemma4-text": dict(hidden_size_per_layer_input=32),
    "granite4": dict(shared_intermediate_size=96),
    "qwen3-moe": dict(moe_intermediate_size=32),
}
WIDE = dict(hidden_size=256, intermediate_size=256)


def read_gguf(file):
    """Its settings, and each tensor's shape, type and bytes."""
    stream = io.BytesIO(file.read_bytes())

    def read(kind):
        if kind == 8:
            return stream.read(read(10))
        if kind == 9:
            inner = read(4)
            return [read(inner) for _ in range(read(10))]
        return struct.unpack("<" + NUMBERS[kind], stream.read(struct.calcsize(NUMBERS[kind])))[0]

    stream.seek(8)
    tensor_count, setting_count = read(10), read(10)
    settings = {read(8): read(read(4)) for _ in range(setting_count)}
    listed = [(read(8), [read(10) for _ in range(read(4))], read(4), read(10)) for _ in range(tensor_count)]
    stream.read(-stream.tell() % 32)
    data = np.frombuffer(stream.read(), np.uint8)
    parts = np.split(data, [offset for *_, offset in listed[1:]])
    return settings, {name: (shape, kind, part) for (name, shape, kind, _), part in zip(listed, parts, strict=True)}


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((varied(kind, **WIDENED.get(kind, {})), "q4_0") for kind in FAMILIES if kind != "gemma4"),
        (varied("llama-untied-sharded"), "q8_0"),
        (varied("gemma4-text", **WIDENED["gemma4-text"]), "q8_0"),
        (varied("qwen3", hidden_size=256), "q4_0"),
        (varied("mixtral", hidden_size=512, num_local_experts=8), "q4_0"),
        *((varied("llama-untied-sharded", **WIDE), dtype) for dtype in ("q4_k_m", "q5_k_m", "q6_k")),
        (varied("qwen3", hidden_size=256, intermediate_size=72), "q4_k_m"),
        (varied("llama", num_hidden_layers=12), "q5_k_m"),
        (varied("llama", num_hidden_layers=80), "q4_k_m"),
        (varied("qwen2-padded", num_hidden_layers=80), "q4_k_m"),
        (varied("mixtral", hidden_size=256, num_local_experts=8), "q4_k_m"),
        (varied("qwen3-moe", num_hidden_layers=8), "q5_k_m"),
        (varied("lfm2", num_hidden_layers=9, full_attn_idxs=[1, 4, 7, 8]), "q4_k_m"),
        *(
            (varied(kind, **WIDENED.get(kind, {})), "q4_k_m")
            for kind in ("qwen3.5", "gemma4-text", "gpt-oss", "gpt2", "phi3")
        ),
    ],
)
def test_the_file_is_what_llama_cpp_makes_of_the_unquantised_one(tg, tmp_path, kind, dtype):
    make(kind, folder := tmp_path / "model")
    plain, ours, theirs = (tmp_path / f"{name}.gguf" for name in ("plain", "ours", "theirs"))
    tg.run("convert", folder, "-o", plain)
    tg.run("convert", folder, "-o", ours, "--dtype", dtype.upper())
    llama_cpp("quantize", plain, theirs, dtype, 1)
    (settings, tensors), (their_settings, their_tensors) = read_gguf(ours), read_gguf(theirs)
    assert settings == their_settings
    assert {name: each[:2] for name, each in tensors.items()} == {
        name: each[:2] for name, each in their_tensors.items()
    }
    for name, (*_, content) in tensors.items():
        assert np.array_equal(content, their_tensors[name][2]), name


@pytest.mark.parametrize("kind", ["llama", "granite4"])
def test_llama_cpp_runs_it_also_with_rows_that_fill_no_blocks(tg, tiny, tmp_path, kind):
    for dtype in ("f32", "q8_0"):
        tg.run("convert", tiny(kind), "-o", tmp_path / f"{dtype}.gguf", "--dtype", dtype)
    exact, rounded = (llama_logits(tmp_path / f"{dtype}.gguf", "the rain in the north") for dtype in ("f32", "q8_0"))
    assert 0 < (rounded - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("value", [float("nan"), 1e9])
def test_what_cannot_be_quantised_is_refused(tg, tiny, tmp_path, value):
    base, name = copy_of(tiny("llama"), tmp_path / "base"), "model.layers.1.mlp.up_proj.weight"
    assert ".gguf" in tg.fails("convert", base, "-o", tmp_path / "out", "--dtype", "q8_0")
    assert "'q3_k_m'" in tg.fails("convert", base, "-o", tmp_path / "out.gguf", "--dtype", "q3_k_m")
    matrix = weights(base)[name]
    matrix[3, 40] = value
    update_weights(base, {name: matrix})
    assert "blk.1.ffn_up.weight" in tg.fails("convert", base, "-o", tmp_path / "out.gguf", "--dtype", "q8_0")
    assert list(tmp_path.iterdir()) == [base]
