"""Runs that a release left at a Ctrl-C go on, with their stored settings, to the weights that it ended on.

Those of 0.1.0 are in tests/data/stored/interrupted, and use the models of `v1`. Those of 0.2.0 are in `0.2`. In each,
`commands.json` has each run's command, and `ends/` the weights of the same command when nothing stopped it. Never
write these again.
"""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from folders import cache_as, copy_of, read_json
from training import distance, metrics

STORED = Path(__file__).parents[1] / "data/stored"
RUNS = {
    name: (folder, command)
    for folder in (STORED / "interrupted", STORED / "0.2")
    for name, command in read_json(folder / "commands.json").items()
}
STEPS = 24
# 0.1.0 ignored `labels`, and cut long texts short. 0.2.0 dropped `tool_responses`.
MISREAD = ["masked", "long", "responses"]
ROUNDED_OTHERWISE = ["int8"]


@pytest.fixture
def runs(name, tmp_path, monkeypatch):
    for model in STORED / "v1/base", STORED / "v1/grown", *STORED.glob("0.2/models/*"):
        cache_as(f"stored/{model.name}", model, tmp_path / "cache")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(copy_of(RUNS[name][0], tmp_path / "runs"))
    return tmp_path / "runs"


def tensors(file):
    if file.suffix == ".safetensors":
        return load_file(file)
    content = torch.load(file)
    values = content.get("tensors", content.values())
    return {index: value for index, value in enumerate(values) if torch.is_tensor(value)}


def resume(tg, runs, name):
    command = RUNS[name][1]
    log = runs / (f"{name}.run/adapter" if command[0] == "adapt" else name)
    before = metrics(log)
    done = tg.run(*command, "--resume")
    after = metrics(log)
    assert 0 < len(before) < len(after) == STEPS and after[: len(before)] == before
    return done


def ends(runs, name):
    """Each tensor that the run ended on, with the release's."""
    files = [file for file in (runs / "ends" / name).rglob("*") if file.is_file()]
    assert files
    for file in files:
        theirs, ours = tensors(file), tensors(runs / file.relative_to(runs / "ends" / name))
        assert ours.keys() == theirs.keys()
        yield from ((key, ours[key], tensor) for key, tensor in theirs.items())


@pytest.mark.parametrize("name", sorted(RUNS.keys() - {*MISREAD, *ROUNDED_OTHERWISE}))
def test_a_run_ends_on_the_released_weights(tg, runs, name):
    assert "differently" not in resume(tg, runs, name).stderr
    for key, ours, theirs in ends(runs, name):
        assert ours.equal(theirs) or distance(ours, theirs) < 1e-4, key


@pytest.mark.parametrize("name", ["rows-and-lora", "pairs"])
def test_a_run_that_kept_no_best_starts_to(tg, runs, name):
    command = RUNS[name][1]
    command = [*command, "--eval-data", command[command.index("--data") + 1]]
    run = tg.json(*command, "--resume")
    assert run["eval_loss"] < run["first_eval_loss"] == tg.json(*command, "--force")["first_eval_loss"]


@pytest.mark.parametrize("name", ROUNDED_OTHERWISE)
def test_a_run_whose_rounding_has_changed_ends_near_the_released_weights(tg, runs, name):
    resume(tg, runs, name)
    _, ours, theirs = zip(*ends(runs, name), strict=True)
    ours, theirs = (torch.cat([tensor.flatten() for tensor in side]) for side in (ours, theirs))
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


@pytest.mark.parametrize("name", MISREAD)
def test_a_run_that_misread_its_data_goes_on_with_the_right_reading(tg, runs, name):
    assert "read its data differently" in resume(tg, runs, name).stderr


@pytest.mark.parametrize("name", ["lora"])
def test_a_run_refuses_another_model_with_the_same_shapes(tg, runs, name):
    other = copy_of(STORED / "v1/grown", runs / "other")
    weights = load_file(other / "model.safetensors")
    weights["model.layers.1.mlp.up_proj.weight"] *= 2
    save_file(weights, other / "model.safetensors")
    assert "in its model." in tg.fails("train", other, *RUNS[name][1][2:], "--resume")
