"""Training under torchrun on two hosts, which are network namespaces joined by one link. Making them needs root."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tokengraft
from embedding_models import WORDS, make_pipeline
from training import metrics, write_lines

ADDRESSES = ["192.0.2.1", "192.0.2.2"]  # Kept for examples, by RFC 5737. The hosts have no route to any other.
STEPS = 150
LORA = ["--lora-rank", 2, "--lora-dropout", 0.1, "--rows", "5,17"]


def ip(*args):
    subprocess.run(["ip", *args], check=True)


class Host:
    def __init__(self, name, rank):
        self.name, self.rank, self.run = name, rank, None

    def start(self, *args):
        where = ["--nnodes", 2, "--node-rank", self.rank, "--master-addr", ADDRESSES[0], "--master-port", 29500]
        launch = ["ip", "netns", "exec", self.name, sys.executable, "-m", "torch.distributed.run", *where]
        package = str(Path(tokengraft._core.__file__).parents[1])
        env = os.environ | {"PYTHONPATH": package, "GLOO_SOCKET_IFNAME": "wire", "OMP_NUM_THREADS": "1"}
        command = [*map(str, [*launch, "-m", "tokengraft", *args])]
        self.run = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def end(self):
        """The exit code, and the messages."""
        messages = self.run.communicate(timeout=300)[1]
        return self.run.returncode, messages

    def kill(self):
        for pid in subprocess.check_output(["ip", "netns", "pids", self.name]).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)


@pytest.fixture
def hosts():
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"], check=False).returncode != 0:
        pytest.skip("This needs iproute2, and the right to make network namespaces.")
    pair = [Host(f"tokengraft-{os.getpid()}-{rank}", rank) for rank in range(2)]
    with contextlib.ExitStack() as undo:
        for host in pair:
            ip("netns", "add", host.name)
            undo.callback(ip, "netns", "delete", host.name)
            undo.callback(host.kill)
        ip("-n", pair[0].name, "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", pair[1].name)
        for host, address in zip(pair, ADDRESSES, strict=True):
            ip("-n", host.name, "address", "add", f"{address}/24", "dev", "wire")
            for link in "wire", "lo":
                ip("-n", host.name, "link", "set", link, "up")
        yield pair


def train_on(hosts, *args):
    for host in hosts:
        host.start(*args)
    for host in hosts:
        code, messages = host.end()
        assert code == 0, messages


def records(*keys, **fixed):
    draw = random.Random(0)
    texts = [{key: " ".join(draw.choices(WORDS, k=draw.randint(2, 7))) for key in keys} for _ in range(90)]
    return [record | {key: make(draw) for key, make in fixed.items()} for record in texts]


@pytest.fixture(params=["next token", "teacher", "preferences", "masked", "pairs", "scored pairs", "static"])
def command(request, tg, tiny, encoder, tmp_path):
    def embedder():
        return make_pipeline(encoder("bert"), tmp_path / "embedder")

    def static():
        tg.run("embeddings", "static", embedder(), "-o", tmp_path / "static")
        return tmp_path / "static"

    model, data, flags = {
        "next token": lambda: (tiny("llama"), records("text"), [*LORA, "--engram-layers", 1, "--engram-rows", 50]),
        "teacher": lambda: (tiny("llama"), records("text"), [*LORA, "--teacher", tiny("qwen3")]),
        "preferences": lambda: (tiny("llama"), records("prompt", "chosen", "rejected"), LORA),
        "masked": lambda: (encoder("bert"), records("text"), LORA),
        "pairs": lambda: (embedder(), records("anchor", "positive"), LORA),
        "scored pairs": lambda: (embedder(), records("sentence1", "sentence2", score=random.Random.random), LORA),
        "static": lambda: (static(), records("anchor", "positive"), []),
    }[request.param]()
    run = ["--seq-len", 32, "--batch-size", 3, "--steps", STEPS, "--save-every", 10]
    return ["train", model, "--data", write_lines(tmp_path / "data.jsonl", data), *flags, *run]


def break_off(hosts, lost, step, out, *args):
    for host in hosts:
        host.start(*args, "-o", out)
    log = out / "metrics.jsonl"
    while not log.exists() or log.read_text().count("\n") < step:
        assert hosts[0].run.poll() is None, hosts[0].end()[1]
        time.sleep(0.002)
    hosts[lost].kill()
    for host in hosts:
        assert host.end()[0] != 0
    assert len(metrics(out)) < STEPS


def trained(folder):
    """Without the state, which holds times."""
    files = [file for file in folder.rglob("*.safetensors") if file.name != "training_state.safetensors"]
    assert files
    return {file.relative_to(folder): file.read_bytes() for file in files}


def test_a_run_that_loses_each_host_in_turn_ends_as_an_unbroken_one(hosts, command, tmp_path):
    train_on(hosts, *command, "-o", whole := tmp_path / "whole")
    break_off(hosts, 1, 25, out := tmp_path / "broken", *command)
    break_off(hosts, 0, len(metrics(out)) + 15, out, *command, "--resume")
    train_on(hosts, *command, "-o", out, "--resume")
    assert [line["loss"] for line in metrics(out)] == [line["loss"] for line in metrics(whole)]
    assert trained(out) == trained(whole)


@pytest.mark.parametrize("command", ["next token"], indirect=True)
def test_a_host_that_cannot_see_the_folder_does_not_start_from_nothing(hosts, command, tmp_path):
    break_off(hosts, 1, 25, out := tmp_path / "run", *command)
    before = metrics(out)
    for host, folder in zip(hosts, [out, tmp_path / "elsewhere"], strict=True):
        host.start(*command, "-o", folder, "--resume")
    assert "has no training_state.safetensors to resume from" in hosts[1].end()[1]
    assert hosts[0].end()[0] != 0 and metrics(out) == before
