"""Running and training on quantised GGUF files, which must keep the values that llama-quantize gave."""

import json
import os
import struct

import gguf
import pytest
import torch
from safetensors.torch import load_file

import tokengraft
from edit_cases import write
from make_checkpoint import make
from test_gguf import llama_cpp, llama_logits, varied
from test_gguf_opening import PROMPT, our_ids
from test_gguf_quantized import WIDENED
from training import load

WIDE = dict(hidden_size=256, intermediate_size=256, head_dim=64, num_hidden_layers=1, tie_word_embeddings=False)
# With those of tests/stress/test_gguf_grids.py, these give every type of block that llama-quantize writes.
MIXES = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k_m", "q4_k_m", "q5_k_m", "q6_k", "iq4_nl", "iq4_xs"]
MIXES += ["tq1_0", "tq2_0", "q1_0"]


def distance(a, b):
    return ((a - b).norm() / b.norm()).item()


def quantiser(folder):
    """Gives a function from a mix to a file of a Llama whose rows fill the blocks of every type."""
    make(varied("llama", **WIDE), folder / "model")
    tokengraft.convert(folder / "model", plain := folder / "plain.gguf", dtype="f32")

    def quantise(mix, *flags):
        if not (file := folder / f"{mix}.gguf").exists():
            llama_cpp("quantize", *flags, plain, file, mix, 1)
        return file

    return quantise


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    return quantiser(tmp_path_factory.mktemp("wide"))


def assert_runs_as_its_widened_folder(file, folder, tolerance=2e-5):
    """One token, a few and many take different kernels. transformers runs the folder."""
    tokengraft.convert(file, folder)
    model, theirs = tokengraft.load_model(file), load(folder)
    ids = torch.arange(11, 51)[None]
    expected = theirs(ids).logits
    for length in (1, 7, 40):
        assert distance(model.logits(ids[:, :length]), expected[:, :length]) < tolerance
    assert distance(tokengraft.load_model(file, ops="reference").logits(ids), expected) < tolerance
    return model


def assert_has_llama_cpps_values(model, file, folder, prompt=PROMPT, tolerance=1e-4):
    """llama.cpp rounds the activations that meet a quantised matrix, so it runs a copy that it has widened itself."""
    llama_cpp("quantize", "--allow-requantize", file, widened := folder / "widened.gguf", "f32", 1)
    ours, theirs = model.logits(torch.tensor([our_ids(file, prompt)]))[0, -1], llama_logits(widened, prompt)
    assert distance(ours - ours.mean(), theirs - theirs.mean()) < tolerance


@pytest.mark.parametrize("mix", MIXES)
def test_every_type_runs_with_the_values_that_llama_cpp_reads(quantised, tmp_path, mix):
    file = quantised(mix)
    assert_has_llama_cpps_values(assert_runs_as_its_widened_folder(file, tmp_path / "folder"), file, tmp_path)


@pytest.mark.parametrize(("instructions", "mix"), [("avx2", "q4_k_m"), ("default", "q5_1")])
def test_narrower_instructions_give_the_same_logits(tg, quantised, tmp_path, instructions, mix):
    expected = tokengraft.load_model(file := quantised(mix)).logits(torch.arange(11, 51)[None])[0]
    for length in (3, 40):
        flags = ["--ids", ",".join(map(str, range(11, 11 + length))), "-o", out := tmp_path / f"{length}.safetensors"]
        tg.run("forward", file, *flags, env=os.environ | {"ATEN_CPU_CAPABILITY": instructions})
        assert distance(load_file(out)["logits"], expected[:length]) < 2e-5


def test_llama_cpp_gives_our_logits_on_the_quantised_file_itself(quantised):
    file = quantised("q4_k_m")
    ids, expected = torch.tensor([our_ids(file, PROMPT)]), llama_logits(file, PROMPT)
    near = distance(tokengraft.load_model(file).logits(ids)[0, -1], expected)
    assert near < 0.25 * distance(tokengraft.load_model(file.with_name("plain.gguf")).logits(ids)[0, -1], expected)


@pytest.mark.parametrize(
    ("kind", "mix"),
    [
        *(
            (varied(kind, **WIDENED.get(kind, {})), "q4_1")
            for kind in ("gpt2", "pythia", "lfm2", "gemma4-text", "phi3")
        ),
        (varied("granite4", position_embedding_type="nope", **WIDENED["granite4"]), "q5_0"),
        (varied("gpt-oss", rope_parameters=dict(rope_type="default", rope_theta=1e4)), "mxfp4_moe"),
        (varied("mixtral"), "q8_0"),
        # Its heads move in whole blocks, or within them.
        (varied("qwen3.5-text", linear_key_head_dim=32, linear_value_head_dim=32), "q5_1"),
        (varied("qwen3.5-text"), "q4_0"),
    ],
)
def test_each_layout_is_undone_in_its_blocks(tmp_path, kind, mix):
    make(kind, tmp_path / "model")
    tokengraft.convert(tmp_path / "model", plain := tmp_path / "plain.gguf", dtype="f32")
    llama_cpp("quantize", plain, file := tmp_path / "q.gguf", mix, 1)
    assert_runs_as_its_widened_folder(file, tmp_path / "folder", 1e-4)


@pytest.mark.parametrize("mix", ["q4_k_m", "iq4_xs"])
def test_training_is_that_on_the_widened_folder(tg, quantised, tmp_path, mix):
    tokengraft.convert(file := quantised(mix), folder := tmp_path / "folder")
    data = write(tmp_path / "d.jsonl", json.dumps({"text": PROMPT * 4}))
    flags = ["--data", data, "--steps", 3, "--batch-size", 1, "--lora-rank", 2, "--rows", "11-20"]
    runs = {
        name: tg.json("train", base, *flags, "--dtype", dtype, "-o", tmp_path / name)
        for name, base, dtype in [("file", file, "f32"), ("plain", folder, "f32"), ("fast", file, "auto")]
    }
    assert runs["file"]["last_loss"] == pytest.approx(runs["plain"]["last_loss"], rel=1e-4)
    assert runs["fast"]["last_loss"] == pytest.approx(runs["plain"]["last_loss"], rel=2e-2)
    assert runs["file"]["last_loss"] < runs["file"]["first_loss"]
    score = tg.json("eval", file, "--adapter", tmp_path / "file", "--data", data)["loss"]
    assert score == pytest.approx(
        tg.json("eval", folder, "--adapter", tmp_path / "plain", "--data", data)["loss"], rel=1e-4
    )


def test_a_run_does_not_resume_on_another_quantisation(tg, quantised, tmp_path):
    data = write(tmp_path / "d.jsonl", json.dumps({"text": PROMPT}))
    flags = ["--data", data, "--batch-size", 1, "--lora-rank", 2, "--save-every", 1, "-o", tmp_path / "run"]
    tg.run("train", quantised("q4_k_m"), *flags, "--steps", 1)
    flags += ["--steps", 2]
    assert "model" in tg.fails("train", quantised("q5_k_m"), *flags, "--resume")
    tg.run("train", quantised("q4_k_m"), *flags, "--resume")


def test_weights_rounds_the_files_values_again_as_it_does_a_folders(quantised, tmp_path):
    tokengraft.convert(file := quantised("q8_0"), folder := tmp_path / "folder")
    ids = torch.arange(11, 20)[None]
    ours, theirs = (tokengraft.load_model(each, weights="q4").logits(ids) for each in (file, folder))
    assert ours.equal(theirs)


def test_a_scale_that_is_no_number_is_refused(quantised, tmp_path):
    source = quantised("q8_0")
    place = next(tensor.data_offset for tensor in gguf.GGUFReader(source).tensors if "ffn_up" in tensor.name)
    struct.pack_into("<e", content := bytearray(source.read_bytes()), place, float("nan"))
    (file := tmp_path / "m.gguf").write_bytes(content)
    with pytest.raises(tokengraft.Error, match=r"ffn_up\.weight' has a scale that is not finite"):
        tokengraft.load_model(file)


def test_a_real_model_in_q4_k_m_has_llama_cpps_logits(real, tmp_path):
    tokengraft.convert(real("distilbert/distilgpt2"), file := tmp_path / "m.gguf", dtype="q4_k_m")
    # llama.cpp's GELU is a table in f16.
    assert_has_llama_cpps_values(tokengraft.load_model(file), file, tmp_path, "The capital of France is", 2e-3)
