"""What belongs to a model folder: nothing else travels with it, and nothing else is replaced with it."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from huggingface_hub import ModelCard
from transformers import AutoTokenizer

from edit_cases import prose, write
from folders import cache_as, copy_of, digest, read_json, update_json, update_weights, weights
from training import id_lists, load, write_ids

PRIVATE = (
    ".env .netrc .venv/bin/python wandb/run.json data/train.jsonl training_args.bin rng_state.pth notes.txt".split()
)


def put(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write(folder / name, f"the user's {name}")


@pytest.fixture(scope="module")
def writers(tg, tiny, tmp_path_factory):
    """The arguments, after MODEL, of each command that writes a model."""
    work = tmp_path_factory.mktemp("writers")
    corpus = write(work / "corpus.txt", prose())
    tg.run("train", tiny("qwen3"), "--data", corpus, "--lora-rank", 1, "--steps", 1, "-o", work / "adapter")
    tg.run("embeddings", "export", tiny("qwen3"), "-o", work / "table")
    return {
        "add-tokens": ["--token", "<a>"],
        "resize": ["--rows", 704],
        "extend": ["--corpus", corpus, "--count", 5],
        "prune": ["--corpus", corpus],
        "transplant": ["--donor", tiny("gpt2")],
        "convert": ["--dtype", "bf16"],
        "merge": ["--adapter", work / "adapter"],
        "doctor": ["--fix"],
        "adapt": ["--corpus", corpus, "--count", 5, "--steps", 1],
        "embeddings import": ["--from", work / "table"],
    }


COMMANDS = [*"add-tokens resize extend prune transplant convert merge doctor adapt".split(), "embeddings import"]


@pytest.mark.parametrize("command", COMMANDS)
def test_private_files_neither_travel_nor_get_lost(tg, tiny, writers, tmp_path, command):
    source = copy_of(tiny("qwen3"), tmp_path / "source")
    put(source, [*PRIVATE, "README.md", "LICENSE"])
    out = copy_of(tiny("llama-untied-sharded"), tmp_path / "out")
    put(out, kept := [".git/HEAD", "notes/thesis.tex", "todo.txt"])
    done = tg.run(*command.split(), source, *writers[command], "-o", out, "--force")
    files = set(digest(out))
    assert {"README.md", "LICENSE"} <= files and not files & set(PRIVATE)
    assert not [name for name in files if "-of-" in name or "index" in name or name.endswith(".html")]
    assert all((out / name).read_text() == f"the user's {name}" for name in kept)
    assert done.stderr.count("'.env'") == 1
    card = ModelCard.load(out / "README.md")
    assert card.data.base_model == "source" and "the user's" not in card.text and str(tmp_path) not in card.content
    assert ("\n1. " in card.text) == (command != "doctor")  # It finds nothing to repair.
    assert load(out).config.model_type == "qwen3"


def test_force_spares_a_file_that_only_has_a_models_name(tg, tiny, tmp_path):
    put(tmp_path / "out", ["config.json"])
    assert "no part of a model" in tg.fails("resize", tiny("qwen3"), "--rows", 704, "-o", tmp_path / "out", "--force")
    assert (tmp_path / "out/config.json").read_text() == "the user's config.json"


def test_code_and_pipeline_stages_travel(tg, tiny, tmp_path):
    source = copy_of(tiny("bert"), tmp_path / "source")
    put(source, ["own.py", "helper.py", "upload.py", "1_Pooling/config.json", "1_Pooling/.env"])
    write(source / "own.py", "from .helper import f\n")
    write(source / "modules.json", json.dumps([{"path": ""}, {"path": "1_Pooling"}]))
    update_json(source / "config.json", auto_map={"AutoModel": "own.Model"})
    tg.run("add-tokens", source, "--token", "<a>", "-o", tmp_path / "out")
    assert set(digest(source)) - set(digest(tmp_path / "out")) == {"upload.py", "1_Pooling/.env"}


def test_no_output_replaces_another_model_or_an_input(tg, tiny, tmp_path):
    other, data = copy_of(tiny("gpt2"), tmp_path / "other"), write_ids(tmp_path / "d.jsonl", id_lists(4))
    messages = write(tmp_path / "m.json", '{"text": "a"}')
    before = digest(tmp_path)
    assert "holds a model" in tg.fails("train", tiny("qwen3"), "--data", data, "--lora-rank", 1, "-o", other, "--force")
    assert "m.json" in tg.fails("forward", tiny("qwen3"), "--messages", messages, "-o", messages, "--force")
    assert digest(tmp_path) == before


def test_adapt_resumes_only_over_its_own_output_and_base(tg, tiny, tmp_path):
    base, out = copy_of(tiny("qwen3"), tmp_path / "base"), tmp_path / "ap"
    command = ["adapt", base, "--corpus", write(tmp_path / "c.txt", prose()), "--count", 5, "-o", out]
    tg.run(*command, "--steps", 1)
    assert (tmp_path / "ap.report.html").exists()
    shutil.rmtree(out)
    before = digest(copy_of(tiny("gpt2"), out))
    assert "did not write" in tg.fails(*command, "--steps", 2, "--resume")
    assert digest(out) == before
    shutil.rmtree(out)
    name = "model.layers.1.mlp.up_proj.weight"
    update_weights(base, {name: weights(base)[name] + 1})
    assert name in tg.fails(*command, "--steps", 2, "--resume")


def test_an_adapter_names_its_base_as_the_user_did(tg, tiny, tmp_path):
    copy_of(tiny("qwen3"), tmp_path / "m")
    write_ids(tmp_path / "d.jsonl", id_lists(4))
    tg.run("train", "./m", "--data", "d.jsonl", "--lora-rank", 1, "--steps", 1, "-o", "a", cwd=tmp_path)
    assert read_json(tmp_path / "a/adapter_config.json")["base_model_name_or_path"] == "./m"
    assert not [file for file in (tmp_path / "a").iterdir() if str(tmp_path).encode() in file.read_bytes()]


def signalled(tg, command, ready, number):
    def restore():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    process = subprocess.Popen([tg.path, *map(str, command)], preexec_fn=restore)
    while process.poll() is None and not ready():
        time.sleep(0.002)
    process.send_signal(number)
    return process.wait()


def test_ctrl_c_removes_an_unfinished_output(tg, tiny, tmp_path):
    size = 8 << 30
    header = json.dumps({"w": {"dtype": "F32", "shape": [size // 4096, 1024], "data_offsets": [0, size]}}).encode()
    with (tmp_path / "sparse.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + size)
    command = ["convert", file.name, "--dtype", "bf16", "-o", tmp_path / "out.safetensors"]
    assert signalled(tg, command, lambda: any(tmp_path.glob(".*/new")), signal.SIGINT) == -signal.SIGINT
    assert os.listdir(tmp_path) == ["sparse.safetensors"]


def test_a_killed_run_has_a_checkpoint_by_the_clock(tg, tiny, tmp_path):
    data, out = write_ids(tmp_path / "d.jsonl", id_lists(4)), tmp_path / "a"
    command = ["train", tiny("qwen3"), "--data", data, "--lora-rank", 1, "-o", out]
    ready = (out / "training_state.safetensors").exists
    assert signalled(tg, [*command, "--steps", 10**6, "--save-minutes", 0.005], ready, signal.SIGKILL) < 0
    steps = len((out / "metrics.jsonl").read_text().splitlines()) + 1
    assert tg.json(*command, "--steps", steps, "--resume")["steps"] == steps


def test_a_run_that_saved_nothing_does_not_block_its_retry(tg, tiny, tmp_path):
    data = write_ids(tmp_path / "d.jsonl", id_lists(4))
    command = ["train", tiny("qwen3"), "--data", data, "--lora-rank", 1, "--steps", 9, "-o", tmp_path / "a"]
    assert "finite" in tg.fails(*command, "--lr", 1e30)
    assert tg.json(*command)["steps"] == 9


def test_a_byte_order_mark_is_found_and_does_not_travel(tg, tiny, tmp_path):
    source = copy_of(tiny("qwen3"), tmp_path / "source")
    write(source / "tokenizer_config.json", "\ufeff" + (source / "tokenizer_config.json").read_text())
    write(source / "chat_template.jinja", "\ufeff{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}")
    assert [found["code"] for found in tg.json("doctor", source, code=1)["findings"]].count("byte-order-mark") == 2
    tg.run("resize", source, "--rows", 704, "-o", tmp_path / "out")
    assert AutoTokenizer.from_pretrained(tmp_path / "out").chat_template.startswith("{%")


def test_a_stale_index_opens_if_nothing_is_missing(tg, tiny, tmp_path):
    source = copy_of(tiny("llama-untied-sharded"), tmp_path / "source")
    placed = read_json(source / "model.safetensors.index.json")["weight_map"]
    stale = dict(zip(placed, reversed(placed.values()), strict=True))
    stale["model.layers.0.self_attn.rotary_emb.inv_freq"] = placed["lm_head.weight"]
    update_json(source / "model.safetensors.index.json", weight_map=stale)
    tg.run("diff", source, tiny("llama-untied-sharded"))


def offline(home):
    names = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGINGFACE_"))}
    return names | {"HOME": str(home), "HF_HOME": "~/hf", "HF_HUB_OFFLINE": "1"}


def test_the_cache_is_found_under_a_tilde_and_a_partial_one_is_refused(tg, tiny, tmp_path):
    source = copy_of(tiny("bert"), tmp_path / "source")
    cache_as("some/whole", source, tmp_path / "hf/hub")
    write(source / "modules.json", json.dumps([{"path": "1_Pooling"}]))
    cache_as("some/part", source, tmp_path / "hf/hub")
    assert "models--some--whole" in tg.json("inspect", "some/whole", env=offline(tmp_path))["path"]
    assert "lacks '1_Pooling/'" in tg.fails("inspect", "some/part", env=offline(tmp_path))
    assert "no such folder" in tg.fails("inspect", "source/typo", cwd=tmp_path)


def test_a_cache_that_transformers_filled_is_completed(tg, real, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    partial = real(name, weights=False)
    entry = tmp_path / "hub" / partial.parents[1].name
    copy_of(partial.parents[1] / "refs", entry / "refs")
    (snapshot := entry / "snapshots" / partial.name).mkdir(parents=True)
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(partial / file, snapshot / file)
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub")}
    tg.run("add-tokens", name, "--token", "blorft", "-o", tmp_path / "out", env=env)
    assert {"modules.json", "1_Pooling/config.json", "sentence_bert_config.json"} <= set(digest(tmp_path / "out"))
