"""Opening, inspecting, converting and comparing safetensors checkpoints, and failing safely."""

import json
import os
import resource
import signal
import subprocess
import time

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from folders import copy_of, digest, read_json, update_json, update_weights, weights


def test_inspect_and_convert_read_the_unaligned_reframr_file(tg, data, tmp_path):
    source = data / "reframr" / "checkpoint.safetensors"
    expected = read_json(data / "reframr" / "expected.json") | {"path": str(source)}
    report = tg.json("inspect", source)
    assert {key: report[key] for key in expected} == expected

    tg.run("convert", source, "-o", tmp_path / "flat.safetensors")
    assert {name: t.tolist() for name, t in load_file(tmp_path / "flat.safetensors").items()} == read_json(
        data / "reframr" / "values.json"
    )
    assert safe_open(tmp_path / "flat.safetensors", "pt").metadata() == safe_open(source, "pt").metadata()


@pytest.mark.parametrize(
    "target, label", [(0, "unknown"), (999_999, "999999"), (125 * 10**6, "125M"), (7 * 10**9, "7B")]
)
def test_inspect_gives_defaults_to_scripts_and_hides_them_from_people(tg, target, label, tmp_path):
    file = tmp_path / "f.safetensors"
    save_file({"x": torch.ones(2)}, file, metadata={"config": json.dumps({"effective_parameter_target": target})})
    report = tg.json("inspect", file)
    assert (report["model_size"], report["layout_profile"], report["lowercase"]) == (label, "rfm-base", False)
    assert "rfm-base" not in tg.run("inspect", file).stdout


def test_we_write_the_bytes_that_safetensors_writes(tg, tmp_path):
    tensors = {
        "b": torch.randn(3),
        "a": torch.randn(5).half(),
        "é": torch.arange(3),
        "c": torch.ones(3, dtype=torch.bool),
    }
    save_file(tensors, tmp_path / "theirs.safetensors", metadata={"k": "v"})
    tg.run("convert", tmp_path / "theirs.safetensors", "-o", tmp_path / "ours.safetensors")
    assert (tmp_path / "ours.safetensors").read_bytes() == (tmp_path / "theirs.safetensors").read_bytes()


def test_convert_casts_floats_and_the_config_and_refuses_overflow(tg, tiny, tmp_path):
    source = tiny("llama-untied-sharded")
    tg.run("convert", source, "-o", tmp_path / "out", "--dtype", "bf16")
    state = AutoModelForCausalLM.from_pretrained(tmp_path / "out", dtype="auto").state_dict()
    torch.testing.assert_close(dict(state), {name: t.bfloat16() for name, t in weights(source).items()}, atol=0, rtol=0)
    save_file({"big": torch.tensor([1e6])}, tmp_path / "big.safetensors")
    assert "'big' holds values too large" in tg.fails(
        "convert", tmp_path / "big.safetensors", "-o", tmp_path / "no", "--dtype", "f16"
    )


def test_diff_names_tensors_rows_and_tokens(tg, tiny, tmp_path):
    source, out = tiny("gpt2"), tmp_path / "out"
    assert tg.json("diff", source, source)["equal"]
    tg.run("add-tokens", source, "-o", out, "--token", "<a>")
    table = weights(out)["transformer.wte.weight"]
    table[[3, 9], 1] += 1
    update_weights(out, {"transformer.wte.weight": table, "extra": torch.ones(1)})
    report = tg.json("diff", source, out, code=1)
    assert [(t["name"], t["shape_b"], t["changed_rows"]) for t in report["tensors"]] == [
        ("transformer.wte.weight", [701, 64], [3, 9])
    ]
    assert (report["only_in_b"], report["tokens"]) == (["extra"], [{"token": "<a>", "id_a": -1, "id_b": 700}])


@pytest.mark.parametrize(
    "shard, cause",
    [("../x.safetensors", "outside"), ("/x.safetensors", "outside"), ("gone.safetensors", "No such file")],
)
def test_a_bad_shard_path_is_refused(tg, tiny, shard, cause, tmp_path):
    source = copy_of(tiny("llama-untied-sharded"), tmp_path / "model")
    index = source / "model.safetensors.index.json"
    update_json(index, weight_map=read_json(index)["weight_map"] | {"lm_head.weight": shard})
    assert cause in tg.fails("inspect", source)


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json"])
def test_a_git_lfs_pointer_is_named(tg, tiny, file, tmp_path):
    source = copy_of(tiny("gpt2"), tmp_path / "model")
    (source / file).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert "git lfs pull" in tg.fails("add-tokens", source, "-o", tmp_path / "out", "--token", "<a>")


def test_an_output_is_replaced_only_by_force_and_never_when_it_is_the_source(tg, tiny, tmp_path):
    source = copy_of(tiny("gpt2"), tmp_path / "model")
    before = digest(source)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "old").touch()
    assert "--force" in tg.fails("resize", source, "-o", tmp_path / "out")
    assert "own source" in tg.fails("resize", source, "-o", source, "--force")
    tg.run("resize", source, "-o", tmp_path / "out", "--force")
    assert digest(source) == before and digest(tmp_path / "out").keys() == {"old", *before}


def test_a_write_that_runs_out_of_room_leaves_nothing_and_a_rerun_works(tg, tiny, tmp_path):
    command = ["add-tokens", tiny("gpt2"), "-o", tmp_path / "out", "--token", "<a>"]
    assert "File too large" in tg.fails(
        *command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
    )
    assert list(tmp_path.iterdir()) == []
    tg.run(*command)


def test_a_kill_in_mid_write_leaves_no_output_and_a_rerun_works(tg, tiny, tmp_path):
    command = ["resize", tiny("gpt2"), "-o", tmp_path / "out", "--rows"]
    process = subprocess.Popen([tg.path, *command, "4000000"])
    while process.poll() is None and not list(tmp_path.rglob("model.safetensors")):
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert not (tmp_path / "out").exists()
    tg.run(*command, 701)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.fixture
def hub(tiny, tmp_path):
    """A cache whose snapshot of org/tiny has only config.json, and an `hf` that fills in the rest."""
    entry = tmp_path / "hub" / "models--org--tiny"
    snapshot = entry / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    copy_of(tiny("gpt2"), entry / "blobs")
    (entry / "blobs/README.md").touch()
    (entry / "refs").mkdir()
    (entry / "refs" / "main").write_text("abc")
    (snapshot / "config.json").symlink_to("../../blobs/config.json")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "hf").write_text(f'#!/bin/sh\necho "hf was given $2"\n/bin/ln -sf {entry}/blobs/* {snapshot}\n')
    (tmp_path / "bin" / "hf").chmod(0o755)
    return os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "PATH": str(tmp_path / "bin"), "TOKENGRAFT_PYTHON": ""}


def test_a_partial_snapshot_is_completed_by_hf_or_its_command_is_printed(tg, hub, tmp_path):
    assert "hf download org/tiny" in tg.fails("inspect", "org/tiny", env=hub | {"PATH": ""})
    done = tg.run("add-tokens", "org/tiny", "-o", tmp_path / "out", "--token", "<a>", "--json", env=hub)
    assert json.loads(done.stdout)["new_rows"] == 701 and "hf was given org/tiny" in done.stderr
    assert not any(path.is_symlink() for path in (tmp_path / "out").iterdir())
    assert tg.run("inspect", "org/tiny", env=hub).stderr == ""


def test_without_hf_on_the_path_the_packages_interpreter_fetches(tg, hub, tmp_path):
    done = tg.run("inspect", "org/tiny", env=hub | {"PATH": "", "TOKENGRAFT_PYTHON": str(tmp_path / "bin/hf")})
    assert "hf was given -m" in done.stderr


def test_what_cannot_be_a_name_never_reaches_hf(tg, hub):
    for name in ["./typo", "a/b/c", "model.safetensors", "org/x; y"]:
        assert (
            tg.fails("inspect", name, env=hub)
            == f"inspect: '{name}' does not exist: there is no such folder or file.\n"
        )


def test_weights_under_a_name_of_the_configs_are_refused(tg, tiny, tmp_path):
    folder = copy_of(tiny("llama"), tmp_path / "model")
    update_json(folder / "config.json", transformers_weights="other.safetensors")
    assert "transformers_weights" in tg.fails("inspect", folder)
