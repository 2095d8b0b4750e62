"""The commands as Python functions, held to the command line."""

import inspect
import json
import os
import re
import signal

import pytest
import torch

import tokengraft
from edit_cases import prose, write
from folders import digest
from training import IDS, distance, id_lists, load_peft, metrics, their_logits, write_ids

COMMANDS = ["adapt", "convert", "embed", "evaluate", "merge", "train"]
EXAMPLES = [{"input_ids": ids} for ids in id_lists(8)]


def lasting(result):
    return {key: value for key, value in result.items() if "second" not in key and "speed" not in key}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_function_has_a_keyword_for_every_flag(tg, name):
    text = tg.run({"evaluate": "eval"}.get(name, name), "--help").stdout
    flags = {flag.replace("-", "_") for flag in re.findall(r"^ {2,10}(?:-\w, +)?--([\w-]+)", text, re.M)}
    keywords = inspect.signature(getattr(tokengraft, name)).parameters.keys()
    assert flags - {"help", "json", "threads", "config"} == keywords - {"model", "callback", "terms", "group"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_keyword_is_read(name, tmp_path):
    function = getattr(tokengraft, name)
    keywords = inspect.signature(function).parameters
    needed = {key: tmp_path / "absent" for key, each in keywords.items() if each.default is each.empty}
    for keyword in keywords:
        with pytest.raises(TypeError, match=f"as {keyword}\\."):
            function(**needed | {keyword: object()})


def test_train_gives_and_writes_what_the_command_does(tg, tiny, tmp_path):
    folder, data = tiny("llama"), write_ids(tmp_path / "d.jsonl", id_lists(8))
    options = dict(rows="5,17-19", lora_rank=2, lora_alpha=3, lora_targets="q_proj,v_proj", engram_layers="0,1")
    options |= dict(engram_rows=7, steps=3, batch_size=2, grad_accum=2, seq_len=32, lr=0.01, rows_lr=0.02, seed=4)
    options |= dict(engram_lr=0.03, warmup=0.4, decay="linear", weight_decay=0.1, clip=0.5, eval_every=2)
    flags = [word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)]
    theirs = tg.json("train", folder, "--data", data, "--eval-data", data, "-o", tmp_path / "theirs", *flags)
    lists = dict(rows=[5, "17-19"], lora_targets=["q_proj", "v_proj"], engram_layers=[0, 1])
    for model, spelled in (folder, {}), (tokengraft.Checkpoint.open(folder), lists):
        ours = tokengraft.train(model, data, tmp_path / "ours", eval_data=EXAMPLES, force=True, **options | spelled)
        assert lasting(ours) == lasting(theirs) | {"report": f"{tmp_path}/ours.report.html"}
    preview = tg.json("train", folder, "--data", data, "--dry-run", "--lora-rank", 2)
    assert tokengraft.train(folder, data, dry_run=True, lora_rank=2).keys() == preview.keys()


def test_the_other_functions_give_what_their_commands_do(tg, tiny, tmp_path):
    folder, text, out = tiny("llama"), write(tmp_path / "t.txt", prose()), tmp_path / "out"
    model = tokengraft.load_model(folder)
    adapter = model.attach(lora_rank=2)
    adapter.load_state_dict({name: value + 0.05 for name, value in adapter.state_dict().items()})
    adapter.save(stored := tmp_path / "adapter")
    scores = lasting(tg.json("eval", folder, "--data", text, "--adapter", stored))
    assert lasting(tokengraft.evaluate(model, text)) == pytest.approx(scores)
    alone = tokengraft.evaluate(model, text, adapter=None)["loss"]
    assert alone == pytest.approx(tokengraft.evaluate(folder, text)["loss"]) and alone != pytest.approx(scores["loss"])
    assert "is an adapter" in tg.fails("eval", stored, "--data", text)
    assert "drop them" in tg.fails("train", folder, "--data", text, "--adapter", stored, "--dora", "--dry-run")
    assert lasting(tokengraft.evaluate(tokengraft.Checkpoint.open(folder), text, adapter=adapter)) == pytest.approx(
        scores
    )
    assert tokengraft.embed(model, text="a cat") == tg.json("embed", folder, "--adapter", stored, "--text", "a cat")
    merging = tg.json("merge", folder, "--adapter", stored, "-o", out, "--dtype", "f32")
    weights = digest(out)["model.safetensors"]
    assert tokengraft.merge(model, adapter, out, dtype="f32", force=True) == merging
    assert digest(out)["model.safetensors"] == weights
    converted = tg.json("convert", folder, "-o", out, "--dtype", "f16", "--force")
    assert tokengraft.convert(tokengraft.Checkpoint.open(folder), out, dtype="f16", force=True) == converted
    with pytest.raises(tokengraft.Error, match="Give `dtype` to load_model"):
        tokengraft.evaluate(model, text, dtype="bf16")


def test_adapt_gives_what_the_command_does(tg, tiny, tmp_path):
    folder, text = tiny("llama"), write(tmp_path / "t.txt", prose(lines=200, syllables=[["ta", "lo", "ki", "mu"]]))
    flags = ["--count", 5, "--steps", 2, "--retain", 0, "--dtype", "f32", "--seed", 3, "--lora-rank", 2]
    theirs = tg.run("adapt", folder, "--corpus", text, "-o", tmp_path / "theirs", "--json", *flags)
    options = dict(count=5, steps=2, retain=0, dtype="f32", seed=3, lora_rank=2)
    ours = tokengraft.adapt(tokengraft.Checkpoint.open(folder), text, tmp_path / "ours", **options)
    assert lasting(ours) | {"report": None} == lasting(json.loads(theirs.stdout)) | {"report": None}


def test_a_live_model_trains_in_place(tiny, tmp_path):
    folder = tiny("llama")
    model, options = tokengraft.load_model(folder), dict(steps=3, lr=0.01, eval_data=EXAMPLES[:2])
    stored = tokengraft.train(folder, EXAMPLES, tmp_path, lora_rank=2, **options)
    assert tokengraft.train(model, EXAMPLES, lora_rank=2, **options)["eval_loss"] == stored["eval_loss"]
    assert distance(model.logits(IDS), their_logits(load_peft(folder, tmp_path))) < 1e-4
    adapter = model.adapter
    assert tokengraft.train(model, EXAMPLES, **options)["eval_loss"] < stored["eval_loss"]
    assert model.adapter is adapter


@pytest.mark.parametrize("where", ["callback", "term"])
def test_ctrl_c_in_the_users_own_code_saves_first_under_pythons_own_handler(tiny, tmp_path, where):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    calls = []

    def interrupt(place):
        calls.append(place)
        if place == where and calls.count(place) == 2:
            os.kill(os.getpid(), signal.SIGINT)
            torch.ones(1).sum()
            calls.append("went on")

    term = tokengraft.LossTerm("own", lambda run: interrupt("term") or run.cross_entropy("sum"))
    options = dict(lora_rank=2, steps=4, terms=[term])
    with pytest.raises(KeyboardInterrupt):
        tokengraft.train(tiny("llama"), EXAMPLES, tmp_path / "a", **options, callback=lambda _: interrupt("callback"))
    assert len(metrics(tmp_path / "a")) == 2 and "went on" not in calls
    resumed = tokengraft.train(tiny("llama"), EXAMPLES, tmp_path / "a", **options, resume=True)
    assert resumed["last_loss"] == tokengraft.train(tiny("llama"), EXAMPLES, tmp_path / "b", **options)["last_loss"]
