"""Checkpoints in FP8 and MXFP4, against transformers' own widening of them."""

import re

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file

from folders import copy_of, digest, read_json, update_json, update_weights, weights
from training import distance, id_lists, load, our_logits, their_logits, write_ids

FP8 = dict(quant_method="fp8", activation_scheme="dynamic", fmt="e4m3", weight_block_size=[8, 8])
STATIC_FP8 = dict(quant_method="fp8", activation_scheme="static", weight_block_size=None)


def in_fp8(name, matrix, block):
    height, width = block or matrix.shape
    tiles = matrix.float().unflatten(1, (-1, width)).unflatten(0, (-1, height))
    scales = tiles.abs().amax((1, 3), keepdim=True) / 448
    stored = {
        name: (tiles / scales).reshape(matrix.shape).to(torch.float8_e4m3fn),
        f"{name}_scale_inv": scales.squeeze(),
    }
    return stored if block else stored | {name.replace(".weight", ".activation_scale"): torch.tensor(0.5)}


def in_mxfp4(name, stack):
    """Random codes, of a size near the stack's."""
    experts, inputs, outputs = stack.shape
    return {
        f"{name}_blocks": torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8),
        f"{name}_scales": torch.randint(120, 123, (experts, outputs, inputs // 32), dtype=torch.uint8),
    }


def quantized(source, folder, settings):
    torch.manual_seed(0)
    tensors = {}
    for name, tensor in load_file(copy_of(source, folder) / "model.safetensors").items():
        tensor = tensor.bfloat16()
        if settings["quant_method"] == "fp8" and name.endswith("_proj.weight"):
            tensors |= in_fp8(name, tensor, settings["weight_block_size"])
        elif settings["quant_method"] == "mxfp4" and re.search(r"experts\.\w+_proj$", name):
            tensors |= in_mxfp4(name, tensor)
        else:
            tensors[name] = tensor
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    update_json(folder / "config.json", quantization_config=settings, dtype="bfloat16")
    return folder


CASES = {"qwen3": FP8, "qwen3-moe": FP8, "ministral3": STATIC_FP8, "gpt-oss": dict(quant_method="mxfp4")}


def widened(folder):
    settings = read_json(folder / "config.json")["quantization_config"] | {"dequantize": True}
    update_json(copy_of(folder, folder.with_name("theirs")) / "config.json", quantization_config=settings)
    return load(folder.with_name("theirs")).float()


@pytest.mark.parametrize("kind", CASES)
def test_they_run_train_and_merge_to_a_plain_model(tg, tiny, tmp_path, kind):
    base, adapter, merged = quantized(tiny(kind), tmp_path / "base", CASES[kind]), tmp_path / "run", tmp_path / "merged"
    before, model = digest(base), widened(base)
    start = their_logits(model)
    assert distance(our_logits(tg, base), start) < 1e-4

    flags = ["--rows", "5,17", "--lora-rank", 2, "--steps", 4, "--lr", 0.05, "--seq-len", 32]
    tg.run("train", base, "--data", write_ids(tmp_path / "d.jsonl", id_lists(20)), *flags, "-o", adapter)
    trained = their_logits(PeftModel.from_pretrained(model, adapter).eval())
    assert distance(our_logits(tg, base, adapter), trained) < 1e-4 and distance(trained, start) > 0.3

    tg.run("merge", base, "--adapter", adapter, "-o", merged)
    assert "quantization_config" not in read_json(merged / "config.json")
    assert {name: t.dtype for name, t in weights(merged).items()} == dict.fromkeys(weights(tiny(kind)), torch.bfloat16)
    assert distance(their_logits(load(merged)), trained) < 0.05
    tg.run("merge", base, "--adapter", adapter, "-o", merged, "--dtype", "f32", "--force")
    assert distance(their_logits(load(merged)), trained) < 1e-4
    assert digest(base) == before


def test_lora_on_mxfp4_experts_merges_and_the_model_exports(tg, tiny, tmp_path):
    base, adapter = quantized(tiny("gpt-oss"), tmp_path / "base", CASES["gpt-oss"]), tmp_path / "run"
    flags = ["--lora-targets", "experts", "--lora-rank", 2, "--steps", 3, "--lr", 0.05, "--weights", "q8"]
    tg.run("train", base, "--data", write_ids(tmp_path / "d.jsonl", id_lists(20)), *flags, "-o", adapter)
    tg.run("merge", base, "--adapter", adapter, "-o", tmp_path / "merged", "--dtype", "f32")
    assert distance(our_logits(tg, base, adapter), their_logits(load(tmp_path / "merged"))) < 1e-4
    tg.run("convert", base, "-o", tmp_path / "model.gguf")


def test_blocks_may_overhang_the_matrix(tg, tiny, tmp_path):
    fine = quantized(tiny("qwen3"), tmp_path / "fine", FP8)
    coarse, tensors = copy_of(fine, tmp_path / "coarse"), weights(fine)
    grids = {name: scales[::5, ::3].clone() for name, scales in tensors.items() if name.endswith("_scale_inv")}
    spread = {
        name: grid.repeat_interleave(5, 0).repeat_interleave(3, 1)[tuple(map(slice, tensors[name].shape))].contiguous()
        for name, grid in grids.items()
    }
    save_file(tensors | spread, fine / "model.safetensors", {"format": "pt"})
    save_file(tensors | grids, coarse / "model.safetensors", {"format": "pt"})
    assert "do not fit" in tg.fails("generate", coarse, "--ids", 1)
    update_json(coarse / "config.json", quantization_config=FP8 | dict(weight_block_size=[40, 24]))
    assert distance(our_logits(tg, coarse), their_logits(widened(fine))) < 1e-4


def test_a_missing_scale_and_another_method_are_named(tg, tiny, tmp_path):
    base, name = quantized(tiny("qwen3"), tmp_path / "base", FP8), "model.layers.1.mlp.up_proj.weight_scale_inv"
    save_file({key: tensor for key, tensor in weights(base).items() if key != name}, base / "model.safetensors")
    assert name in tg.fails("generate", base, "--ids", 1)
    update_json(base / "config.json", quantization_config=dict(quant_method="awq"))
    assert "FP8 or MXFP4" in tg.fails("generate", base, "--ids", 1)


def compressed(storage="float-quantized", **weights):
    return dict(quant_method="compressed-tensors", format=storage, config_groups={"group_0": {"weights": weights}})


@pytest.mark.parametrize(
    ("settings", "block", "dtype"),
    [
        (compressed(strategy="channel"), (1, None), torch.float8_e4m3fn),
        (compressed(strategy="tensor"), (None, None), torch.float8_e4m3fn),
        (compressed(strategy="block", block_structure=[8, 16]), (8, 16), torch.float8_e4m3fn),
        (compressed("int-quantized", strategy="group", group_size=16, symmetric=False), (1, 16), torch.int8),
        (dict(quant_method="fp8", activation_scheme="static"), (None, None), torch.float8_e4m3fn),
    ],
)
def test_a_weight_scale_multiplies_its_codes(tg, tiny, tmp_path, settings, block, dtype):
    stored, plain = copy_of(tiny("qwen3"), tmp_path / "stored"), copy_of(tiny("qwen3"), tmp_path / "plain")
    codes, values = {"model.layers.0.self_attn.k_scale": torch.ones(1)}, {}
    for name, matrix in weights(plain).items():
        if not name.endswith("_proj.weight"):
            continue
        height, width = (size or whole for size, whole in zip(block, matrix.shape, strict=True))
        tiles = matrix.unflatten(1, (-1, width)).unflatten(0, (-1, height))
        scales, zero = tiles.abs().amax((1, 3), keepdim=True) / 100, 5 if dtype == torch.int8 else 0
        rounded = (tiles / scales + zero).to(dtype)
        values[name] = ((rounded.float() - zero) * scales).reshape(matrix.shape)
        grid = scales[:, 0, :, 0].contiguous() if any(block) else scales.reshape(1)
        codes |= {name: rounded.reshape(matrix.shape), f"{name}_scale": grid}
        codes[name.replace(".weight", ".input_scale")] = torch.ones(1)
        if zero:
            codes[f"{name}_zero_point"] = torch.full(grid.shape, zero, dtype=dtype)
    update_weights(stored, codes)
    update_weights(plain, values)
    update_json(stored / "config.json", quantization_config=settings)
    assert distance(our_logits(tg, stored), their_logits(load(plain))) < 1e-4


@pytest.mark.parametrize("settings", [compressed("pack-quantized"), compressed() | {"transform_config": {"a": 1}}])
def test_compressed_tensors_that_need_more_than_scales_are_refused(tg, tiny, tmp_path, settings):
    update_json(copy_of(tiny("qwen3"), tmp_path / "model") / "config.json", quantization_config=settings)
    assert "quantization_config" in tg.fails("generate", tmp_path / "model", "--ids", 1)
