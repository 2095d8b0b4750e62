"""Two processes on loopback, joined by Gloo."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import tokengraft
from folders import weights
from training import id_lists, metrics, write_ids

MIX = ["--rows", "5,17", "--lora-rank", 2, "--engram-layers", 1, "--engram-rows", 50, "--seq-len", 32, "--lr", 1e-3]


def torchrun(*args):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
    env = os.environ | {"PYTHONPATH": str(Path(tokengraft._core.__file__).parents[1]), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, *map(str, [*launch, "-m", "tokengraft", *args])]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8")


def trained(folder):
    return {name: t for name, t in weights(folder).items() if "lora" in name or "table" in name or "delta" in name}


@pytest.fixture
def train(tiny, tmp_path):
    return ["train", tiny("llama"), "--data", write_ids(tmp_path / "d.jsonl", id_lists(60)), *MIX]


def test_two_processes_are_one_with_twice_the_batch(tg, train, tmp_path):
    alone = tg.json(*train, "--steps", 6, "--batch-size", 4, "-o", tmp_path / "one")
    run = torchrun(*train, "--steps", 6, "--batch-size", 2, "-o", tmp_path / "two", "--json")
    out, errors = run.communicate()
    assert run.returncode == 0, errors
    assert json.loads(out)["tokens"] == alone["tokens"]
    assert any("table" in name for name in trained(tmp_path / "one"))
    torch.testing.assert_close(trained(tmp_path / "two"), trained(tmp_path / "one"), rtol=0, atol=2e-4)


def test_two_processes_keep_the_same_best_and_stop_together(tg, train, tmp_path):
    held_out = write_ids(tmp_path / "unlike.jsonl", [list(range(start, start + 30)) for start in range(100, 600, 100)])
    command = [*train, "--steps", 60, "--eval-data", held_out, "--eval-every", 10, "--patience", 2]
    alone = tg.json(*command, "--batch-size", 4, "-o", tmp_path / "one")
    run = torchrun(*command, "--batch-size", 2, "-o", tmp_path / "two", "--json")
    out, errors = run.communicate()
    assert run.returncode == 0, errors
    for key in "steps", "best_step", "first_eval_loss", "eval_loss", "eval_scores":
        assert json.loads(out)[key] == pytest.approx(alone[key], rel=1e-4)
    assert alone["best_step"] < alone["steps"] < 60 and (tmp_path / "two.report.html").exists()
    written = tg.json("eval", train[1], "--adapter", tmp_path / "two", "--data", held_out)
    assert written["loss"] == pytest.approx(json.loads(out)["eval_loss"], rel=1e-5)


def test_two_processes_that_diverge_write_their_best(tg, tiny, tmp_path):
    data = write_ids(tmp_path / "few.jsonl", id_lists(6))
    flags = ["--lora-rank", 2, "--lr", 0.01, "--weight-decay", 600, "--warmup", 0.1, "--steps", 400, "--seq-len", 64]
    command = ["train", tiny("llama"), "--data", data, "--eval-data", data, "--eval-every", 2, "--decay", "constant"]
    run = torchrun(*command, *flags, "--batch-size", 1, "-o", out := tmp_path / "out")
    assert "which did best" in run.communicate()[1] and run.returncode != 0
    best = min(line["eval_loss"] for line in metrics(out) if line.get("eval_loss"))
    assert tg.json("eval", tiny("llama"), "--adapter", out, "--data", data)["loss"] == pytest.approx(best)


def test_a_killed_process_costs_only_the_steps_since_the_checkpoint(train, tmp_path):
    out, command = tmp_path / "run", [*train, "--batch-size", 1, "--save-every", 10]
    run = torchrun(*command, "--steps", 10**5, "-o", out)
    while not (out / "metrics.jsonl").exists() or (out / "metrics.jsonl").read_text().count("\n") < 25:
        assert run.poll() is None, run.stderr.read()
        time.sleep(0.005)
    workers = [pid for file in Path(f"/proc/{run.pid}/task").glob("*/children") for pid in file.read_text().split()]
    os.kill(int(workers[-1]), signal.SIGKILL)
    run.communicate()
    assert run.returncode != 0
    before = metrics(out)

    run = torchrun(*command, "--steps", len(before) + 5, "-o", out, "--resume")
    errors = run.communicate()[1]
    assert run.returncode == 0, errors
    after, saved = metrics(out), (len(before) - 1) // 10 * 10
    assert [line["step"] for line in after] == list(range(1, len(before) + 6))
    assert after[:saved] == before[:saved]  # With their times, so these were not run again.
    assert after[saved]["loss"] == before[saved]["loss"]


def test_other_commands_are_refused(tiny):
    assert "Only 'train' runs in many processes" in torchrun("inspect", tiny("llama")).communicate()[1]
