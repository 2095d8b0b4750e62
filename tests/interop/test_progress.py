"""What a long call shows while it works: lines in a log, a bar on a terminal or in Python, events in TensorBoard."""

import contextlib
import fcntl
import io
import json
import os
import pty
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tokengraft
from edit_cases import prose
from training import id_lists, metrics, write_ids

OFTEN = os.environ | {"TOKENGRAFT_PROGRESS_SECONDS": "0.002"}


@pytest.fixture(scope="module")
def ids(tmp_path_factory):
    return write_ids(tmp_path_factory.mktemp("progress") / "ids.jsonl", id_lists(40))


@pytest.fixture
def train(tiny, ids, tmp_path):
    return ["train", tiny("llama"), "--data", ids, "--eval-data", ids, "--lora-rank", 2, "--steps", 20, "-o", tmp_path]


def test_a_log_gets_plain_lines_with_the_step_and_the_scores(tg, train):
    done = tg.run(*train, "--json", env=OFTEN)
    assert json.loads(done.stdout)["steps"] == 20
    assert all(re.fullmatch(r"train \[0:\d\d:\d\d\] [ -~]+", line) for line in done.stderr.split("\n")[:-1])
    assert re.search(r"training \d+%, about 0:\d\d:\d\d left: step \d+/20, loss .* held-out loss \d", done.stderr)


def test_a_line_comes_while_a_command_waits_and_cannot_say_how_far_it_is(tg, tiny):
    command = [tg.path, "tokenize", tiny("llama"), "--data", "/dev/stdin", "--stats", "--json"]
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with subprocess.Popen(command, env=OFTEN, text=True, **pipes) as process:
        assert re.fullmatch(r"tokenize \[0:00:\d\d\] working\n", process.stderr.readline())
        assert json.loads(process.communicate("two words")[0])["words"] == 2


@pytest.mark.parametrize("reader", ["gone", "asleep"])
def test_a_log_that_nobody_reads_does_not_stop_the_work(tg, train, reader):
    out, log = os.pipe()
    if reader == "gone":
        os.close(out)
    else:
        os.write(log, bytes(fcntl.fcntl(log, fcntl.F_GETPIPE_SZ)))
    done = subprocess.run(
        [tg.path, *map(str, train), "--json"], env=OFTEN, stdout=subprocess.PIPE, stderr=log, timeout=300
    )
    assert (done.returncode, json.loads(done.stdout)["steps"]) == (0, 20)


def test_an_edit_says_how_far_it_has_read(tg, tiny, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text(prose(lines=2000) * 20, encoding="utf-8")
    said = tg.run("extend", tiny("gpt2"), "--corpus", corpus, "--count", 50, "-o", tmp_path / "out", env=OFTEN).stderr
    assert re.search(r"^extend \[.*\] reading the corpus [1-9]\d*%, about", said, re.M)


def test_streamed_text_is_not_cut_into_and_the_lines_can_be_switched_off(tg, tiny, train):
    assert tg.run("generate", tiny("llama"), "--prompt", "the", "--ignore-eos", "--steps", 20, env=OFTEN).stderr == ""
    assert tg.run(*train, env=os.environ | {"TOKENGRAFT_PROGRESS_SECONDS": "0"}).stderr == ""
    assert "not 'soon'" in tg.fails(*train, env=os.environ | {"TOKENGRAFT_PROGRESS_SECONDS": "soon"})


def test_a_terminal_gets_a_bar_that_is_cleared(tg, train):
    ours, theirs = pty.openpty()
    process = subprocess.Popen([tg.path, *map(str, train)], stdout=subprocess.DEVNULL, stderr=theirs, env=OFTEN)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while more := terminal.read(4096):
            shown += more
    assert process.wait() == 0
    assert b"step 1/20" in shown and b"\n" not in shown and shown.endswith(b"\r\33[K")


def test_python_draws_a_bar_on_a_notebooks_stream_unless_it_is_switched_off(tiny, ids, capfd, monkeypatch):
    model = tokengraft.load_model(tiny("llama"))
    monkeypatch.setenv("TOKENGRAFT_PROGRESS_SECONDS", "0.002")

    def shown(**options):
        capfd.readouterr()
        with contextlib.redirect_stderr(io.StringIO()) as stream:
            tokengraft.train(model, ids, steps=4, **options)
        return stream.getvalue(), capfd.readouterr().err

    bar, logged = shown(lora_rank=2)
    assert re.search(r"\rtraining: +25%\|.*step 1/4, loss", bar) and logged == ""
    tokengraft.train(model, ids, steps=20)
    assert re.search(r"^tokengraft \[.*\] training .* step \d+/20", capfd.readouterr().err, re.M)
    tokengraft.show_progress(False)
    try:
        assert shown() == ("", "")
    finally:
        tokengraft.show_progress()


def test_ctrl_c_while_python_draws_the_bar_still_saves(tiny, ids, tmp_path):
    class Interrupted(io.StringIO):
        def write(self, text):
            if "step 1/" in text:
                raise KeyboardInterrupt
            return super().write(text)

    with contextlib.redirect_stderr(Interrupted()), pytest.raises(KeyboardInterrupt):
        tokengraft.train(tiny("llama"), ids, tmp_path, lora_rank=2, steps=4)
    assert tokengraft.train(tiny("llama"), ids, tmp_path, lora_rank=2, resume=True, dry_run=True)["steps_done"] == 1


def test_the_example_sends_every_step_to_tensorboard(tiny, tmp_path, monkeypatch):
    data = write_ids(tmp_path / "ids.jsonl", id_lists(200))
    out, logs = tmp_path / "out", tmp_path / "logs"
    monkeypatch.setattr(sys, "argv", ["", *map(str, [tiny("llama"), data, data, out, logs])])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/tensorboard_log.py"), run_name="__main__")
    events = EventAccumulator(str(logs)).Reload()
    lines = [line | line.get("eval_scores", {}) for line in metrics(out)]
    for tag, key in {"train/loss": "loss", "eval/loss": "eval_loss", "eval/token_accuracy": "token_accuracy"}.items():
        expected = {line["step"]: line[key] for line in lines if key in line}
        assert len(expected) > 1 and {e.step: e.value for e in events.Scalars(tag)} == pytest.approx(expected)
