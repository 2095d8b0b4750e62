"""Models by name, fetched by the real `hf` from a mock of the Hub."""

import os
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from peft import LoraConfig, get_peft_model

from edit_cases import write
from embedding_models import in_old_form
from folders import copy_of, digest, read_json, update_json
from mock_hub import MockHub
from training import id_lists, load, write_ids

# Before 1.0, `hf` read its flags with argparse, so that only the last --include counted, and left no list of files.
OLD_HF = f"""#!{sys.executable}
import argparse, os, pathlib, shutil
from huggingface_hub import hf_hub_download, snapshot_download

parser = argparse.ArgumentParser()
for name in "command", "model", "--revision":
    parser.add_argument(name)
for name in "files", "--include", "--exclude":
    parser.add_argument(name, nargs="*")
parser.add_argument("--force-download", action="store_true")
given = parser.parse_args()
common = dict(revision=given.revision, force_download=given.force_download)
if len(given.files) == 1:
    hf_hub_download(given.model, given.files[0], **common)
else:
    snapshot_download(given.model, allow_patterns=given.files or given.include, **common)
for trees in pathlib.Path(os.environ["HF_HUB_CACHE"]).glob("*/trees"):
    shutil.rmtree(trees)
"""


@pytest.fixture
def mock():
    server = MockHub()
    yield server
    server.stop()


@pytest.fixture
def env(mock, tmp_path):
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGINGFACE_"))}
    places = {"HF_ENDPOINT": mock.url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": str(tmp_path / "hf/hub")}
    return kept | places | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}


def with_old_hf(env, tmp_path):
    (tmp_path / "bin").mkdir()
    write(tmp_path / "bin/hf", OLD_HF).chmod(0o755)
    return env | {"PATH": f"{tmp_path / 'bin'}:{env['PATH']}"}


def fetch_by_file(mock, env, name, files):
    """As transformers does."""
    for file in files:
        try:
            hf_hub_download(name, file, endpoint=mock.url, cache_dir=env["HF_HUB_CACHE"], token=False)
        except EntryNotFoundError:
            assert file not in mock.revisions[name, "main"][1]


NETWORK = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


@pytest.mark.parametrize(
    ("kind", "in_vain", "outage"), [("bert", [], "down"), ("qwen3", ["added_tokens.json"], "refusing")]
)
def test_a_partial_copy_is_refused_while_the_hub_is_out_of_reach(tg, tiny, mock, env, tmp_path, kind, in_vain, outage):
    mock.publish("org/embedder", in_old_form(copy_of(tiny(kind), tmp_path / "source")))
    fetch_by_file(mock, env, "org/embedder", NETWORK + in_vain)
    command = ["add-tokens", "org/embedder", "--token", "<a>", "-o", tmp_path / "out"]
    mock.refusing = True
    if outage == "down":
        mock.stop()
    message = tg.fails(*command, env=env)
    assert "lacks 'modules.json'" in message and "out of reach" in message and not (tmp_path / "out").exists()
    if outage == "refusing":
        assert "lacks 'modules.json'" in tg.fails(*command, env=env | {"HF_HUB_OFFLINE": "1"})
        mock.refusing = False
        tg.run(*command, env=env)
        assert {"modules.json", "1_Pooling/config.json"} <= set(digest(tmp_path / "out"))


def test_what_transformers_cached_to_generate_runs_without_the_hub(tg, tiny, mock, env):
    mock.publish("org/writer", tiny("qwen3"))
    fetch_by_file(mock, env, "org/writer", [*NETWORK, "generation_config.json", "added_tokens.json"])
    mock.refusing = True
    flags = ["--prompt", "a", "--steps", 3]
    assert (
        tg.json("generate", "org/writer", *flags, env=env)["ids"] == tg.json("generate", tiny("qwen3"), *flags)["ids"]
    )


@pytest.mark.parametrize("old", [False, True])
def test_shards_of_any_name_and_a_revision_are_fetched(tg, tiny, mock, env, tmp_path, old):
    source = copy_of(tiny("llama-untied-sharded"), tmp_path / "source")
    placed = read_json(source / "model.safetensors.index.json")["weight_map"]
    names = {shard: f"-part[{i}].safetensors" for i, shard in enumerate(sorted(set(placed.values())))}
    for shard, name in names.items():
        (source / shard).rename(source / name)
    update_json(source / "model.safetensors.index.json", weight_map={key: names[at] for key, at in placed.items()})
    for unwanted in "model.onnx", "consolidated.safetensors", ".gitattributes":
        write(source / unwanted, unwanted)
    mock.publish("org/model", tiny("gpt2"))
    commit = mock.publish("org/model", source, "refs/pr/1")

    env = with_old_hf(env, tmp_path) if old else env
    snapshot = Path(tg.json("inspect", "org/model@refs/pr/1", env=env)["path"])
    assert digest(source).items() - digest(snapshot).items() == {
        (file, digest(source)[file]) for file in ("model.onnx", "consolidated.safetensors")
    }
    mock.stop()
    assert tg.run("diff", f"org/model@{commit}", source, env=env).stderr == ""
    assert "no whole model" in tg.fails("inspect", "org/model", env=env | {"HF_HUB_OFFLINE": "1"})


def test_a_plain_encoder_comes_through_an_old_hf(tg, tiny, mock, env, tmp_path):
    """Nothing in its cached copy shows that it has no pipeline, but the Hub answers."""
    mock.publish("org/encoder", tiny("bert"))
    assert digest(Path(tg.json("inspect", "org/encoder", env=with_old_hf(env, tmp_path))["path"])) == digest(
        tiny("bert")
    )


def test_a_pickled_adapter_is_fetched(tg, tiny, mock, env, tmp_path):
    torch.manual_seed(0)
    config = LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    get_peft_model(load(tiny("qwen3")), config).save_pretrained(tmp_path / "lora", safe_serialization=False)
    mock.publish("org/lora", tmp_path / "lora")
    command = ["generate", tiny("qwen3"), "--ids", "5,6", "--temp", 0, "--steps", 8, "--adapter"]
    assert tg.json(*command, "org/lora", env=env)["ids"] == tg.json(*command, tmp_path / "lora")["ids"]


def test_an_adapter_by_name_has_all_its_parts(tg, tiny, mock, env, tmp_path):
    data, run = write_ids(tmp_path / "d.jsonl", id_lists(4)), tmp_path / "run"
    flags = ["--lora-rank", 1, "--engram-layers", 1, "--engram-rows", 64, "--steps", 3, "--lr", 0.01]
    tg.run("train", tiny("qwen3"), "--data", data, *flags, "-o", run)
    mock.publish("org/run", run)
    command = ["eval", tiny("qwen3"), "--data", data, "--adapter"]
    assert tg.json(*command, "org/run", env=env)["loss"] == tg.json(*command, run)["loss"]


def test_an_adapter_names_its_bases_revision_as_peft_does(tg, tiny, mock, env, tmp_path):
    mock.publish("org/model", tiny("qwen3"), "v2")
    data, run = write_ids(tmp_path / "d.jsonl", id_lists(4)), tmp_path / "run"
    tg.run("train", "org/model@v2", "--data", data, "--lora-rank", 1, "--steps", 1, "-o", run, env=env)
    config = LoraConfig.from_pretrained(run)
    assert (config.base_model_name_or_path, config.revision) == ("org/model", "v2")
    tg.run("doctor", run, env=env)
