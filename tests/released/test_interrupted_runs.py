"""Runs that release 0.1.0 left at a Ctrl-C go on, with their stored settings, to the weights that it ended on.

In tests/data/stored/interrupted, `commands.json` has each run's command, and `ends/` the weights of the same command
when nothing stopped it. The models are those of tests/data/stored/v1. Never write these again.
"""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from folders import cache_as, copy_of, read_json
from training import distance, metrics

STORED = Path(__file__).parents[1] / "data/stored"
COMMANDS = read_json(STORED / "interrupted/commands.json")
STEPS = 24
MISREAD = ["masked", "long"]  # It ignored `labels`, and cut long texts short.


@pytest.fixture
def runs(tmp_path, monkeypatch):
    for model in "base", "grown":
        cache_as(f"stored/{model}", STORED / "v1" / model, tmp_path / "cache")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(copy_of(STORED / "interrupted", tmp_path / "runs"))
    return tmp_path / "runs"


def tensors(file):
    if file.suffix == ".safetensors":
        return load_file(file)
    content = torch.load(file)
    values = content.get("tensors", content.values())
    return {index: value for index, value in enumerate(values) if torch.is_tensor(value)}


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - set(MISREAD)))
def test_a_run_ends_on_the_released_weights(tg, runs, name):
    log = runs / ("adapt.run/adapter" if name == "adapt" else name)
    before = metrics(log)
    tg.run(*COMMANDS[name], "--resume")
    after = metrics(log)
    assert 0 < len(before) < len(after) == STEPS and after[: len(before)] == before

    ends = [file for file in (runs / "ends" / name).rglob("*") if file.is_file()]
    assert ends
    for file in ends:
        theirs, ours = tensors(file), tensors(runs / file.relative_to(runs / "ends" / name))
        assert ours.keys() == theirs.keys()
        for key, tensor in theirs.items():
            assert ours[key].equal(tensor) or distance(ours[key], tensor) < 1e-4, (file.name, key)


@pytest.mark.parametrize("name", MISREAD)
def test_a_run_that_misread_its_data_goes_on_with_the_right_reading(tg, runs, name):
    before = metrics(runs / name)
    done = tg.run(*COMMANDS[name], "--resume")
    after = metrics(runs / name)
    assert "read its data differently" in done.stderr
    assert 0 < len(before) < len(after) == STEPS and after[: len(before)] == before


def test_a_run_refuses_another_model_with_the_same_shapes(tg, runs):
    other = copy_of(STORED / "v1/grown", runs / "other")
    weights = load_file(other / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"] *= 2
    save_file(weights, other / "model.safetensors")
    assert "in its model." in tg.fails("train", other, *COMMANDS["lora"][2:], "--resume")
