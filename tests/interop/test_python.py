"""The Python package's operations on stored models."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
import transformers

import tokengraft
from edit_cases import TABLE, faults, prose, write
from folders import copy_of, digest, weights
from training import IDS, distance, id_lists, load, load_peft, metrics, their_logits, write_ids

PACKAGE = Path(tokengraft._core.__file__).parent


def python(*args, path=PACKAGE.parent):
    command, env = [sys.executable, *map(str, args)], os.environ | {"PYTHONPATH": str(path)}
    return subprocess.run(command, env=env, capture_output=True, encoding="utf-8")


def test_edits_write_what_the_commands_write(tg, tiny, tmp_path):
    source, donor, corpus = tiny("llama"), tiny("gpt2"), write(tmp_path / "c.txt", prose())
    base = tokengraft.Checkpoint.open(source)
    cases = [
        (tokengraft.add_tokens(base, ["<a>"], special=True, roles={"eos": "<a>"}), "add-tokens --role eos=<a>"),
        (tokengraft.resize(source, 720, init=tokengraft.Init("mvn", seed=3)), "resize --rows 720 --init mvn --seed 3"),
        (tokengraft.extend(base, corpus, count=20), f"extend --corpus {corpus} --count 20"),
        (tokengraft.prune(base, size=400), "prune --size 400"),
        (tokengraft.transplant(base, donor), f"transplant --donor {donor}"),
        (
            tokengraft.distill(tokengraft.extend(base, [corpus], count=5, init="pieces"), base, corpus, snippets=4),
            f"extend --corpus {corpus} --count 5 --init distill --snippets 4",
        ),
    ]
    for edit, command in cases:
        tokengraft.save(tokengraft.apply(edit, base), tmp_path / "ours", force=True)
        result = tg.json(*command.split(), source, "-o", tmp_path / "theirs", "--force")
        assert (edit.added, edit.old_rows, edit.new_rows) == (result["added"], result["old_rows"], result["new_rows"])
        assert digest(tmp_path / "ours") == digest(tmp_path / "theirs"), command
    assert faults(source, tmp_path / "ours") == []
    assert tokengraft.doctor(tmp_path / "ours") == tg.json("doctor", tmp_path / "ours")["findings"]


def test_an_edit_never_writes_over_its_donor_or_corpus(tiny, tmp_path):
    base, donor = tiny("llama"), copy_of(tiny("gpt2"), tmp_path / "donor")
    corpus = write(donor / "corpus.txt", prose())
    for edit in (
        tokengraft.transplant(base, donor),
        tokengraft.extend(base, corpus, count=5),
        tokengraft.prune(base, corpus),
    ):
        with pytest.raises(tokengraft.Error, match="its own source"):
            tokengraft.save(tokengraft.apply(edit, base), donor, force=True)


def test_a_tensor_is_a_private_mapping_of_its_file(tiny):
    base = tokengraft.Checkpoint.open(tiny("llama"))
    table = base.tensor(TABLE)
    assert torch.equal(table, weights(base.path)[TABLE])
    assert base.shapes[TABLE] == base.inspect()["tensor_shapes"][TABLE] == [base.config()["vocab_size"], 64]
    mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines() if "model.safet" in line]
    assert any(int(a, 16) <= table.data_ptr() < int(b, 16) for a, b in (fields[0].split("-") for fields in mappings))
    table.zero_()
    assert base.tensor(TABLE).any()


def test_a_loop_in_python_trains_what_peft_then_loads(tiny, tmp_path):
    folder = tiny("qwen3")
    model, tokenizer = tokengraft.load_model(folder), tokengraft.load_tokenizer(folder)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert tokenizer.encode_batch(["the rain"]) == [theirs.encode("the rain")] == [tokenizer.encode("the rain")]
    assert tokenizer.decode(IDS) == theirs.decode(IDS)
    greedy = load(folder).generate(torch.tensor([IDS]), max_new_tokens=8, do_sample=False)
    assert model.generate(IDS, steps=8, temperature=0) == greedy[0, len(IDS) :].tolist()

    adapter, first = model.attach(rows=[5, 17], lora_rank=4), model.loss([IDS]).item()
    optimizer = torch.optim.AdamW(adapter.parameters(), 1e-2)
    for _ in range(10):
        optimizer.zero_grad()
        model.loss([IDS]).backward()
        optimizer.step()
    assert model.loss([IDS]) < first / 2
    adapter.save(tmp_path)
    assert distance(model.logits(IDS), their_logits(load_peft(folder, tmp_path))) < 1e-4
    assert distance(tokengraft.load_model(folder, adapter=tmp_path).logits(IDS), model.logits(IDS)) < 1e-5


def test_commands_take_keywords(tg, tiny, tmp_path):
    folder, data = tiny("llama"), write_ids(tmp_path / "d.jsonl", id_lists(8))
    result = tokengraft.train(folder, data, tmp_path / "a", rows=[5, 17], lora_rank=2, steps=3, lr=1e-2, rslora=True)
    flags = ["--rows", "5,17", "--lora-rank", 2, "--steps", 3, "--lr", 1e-2, "--rslora"]
    assert result["last_loss"] == tg.json("train", folder, "--data", data, "-o", tmp_path / "b", *flags)["last_loss"]
    tokengraft.merge(folder, tmp_path / "a", tmp_path / "merged", dtype="f32")
    adapted = tokengraft.evaluate(folder, data, adapter=tmp_path / "a")["loss"]
    assert tokengraft.evaluate(tmp_path / "merged", data)["loss"] == pytest.approx(adapted, abs=1e-4)
    for text in ("", "--json", "a,b"):
        assert tokengraft.run("tokenize", folder, text=text)["ids"] == tokengraft.load_tokenizer(folder).encode(text)
    assert len(tokengraft.run("embeddings neighbors", folder, token="e", k=3)["neighbors"]) == 3
    for flags, message in [({"stepz": 1}, "stepz"), ({"steps": 1.5}, "1.5 as steps"), ({"force": "no"}, "as force")]:
        with pytest.raises(TypeError, match=message):
            tokengraft.train(folder, data, tmp_path / "c", **flags)
    with pytest.raises(TypeError, match="needs MODEL"):
        tokengraft.run("eval", data=data)


def test_errors_and_warnings_are_pythons(tiny, tmp_path):
    with pytest.raises(tokengraft.Error, match="truncated") as caught:
        tokengraft.Checkpoint.open(write(tmp_path / os.fsdecode(b"\xff.safetensors"), "\x10" + "\0" * 7 + "{"))
    assert pickle.loads(pickle.dumps(caught.value)).kind == "damaged"
    with pytest.warns(tokengraft.TokengraftWarning, match="Already in the vocabulary") as warned:
        tokengraft.add_tokens(tiny("llama"), ["a"])
    assert warned[0].filename == __file__
    with pytest.raises(TypeError):
        tokengraft.add_tokens(tiny("llama"), "<one string>")


def interrupt_when(ready):
    """The thread can see `ready` only if the call in progress has released the GIL."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A script's background jobs inherit SIG_IGN.

    def wait():
        while not ready():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=wait, daemon=True).start()


def test_ctrl_c_stops_a_long_call(tiny, tmp_path):
    os.mkfifo(corpus := tmp_path / "endless.txt")
    reading = threading.Event()

    def feed():
        with pytest.raises(BrokenPipeError), corpus.open("w") as pipe:
            while pipe.write(prose()):
                reading.set()

    threading.Thread(target=feed, daemon=True).start()
    interrupt_when(reading.is_set)
    with pytest.raises(KeyboardInterrupt):
        tokengraft.extend(tiny("llama"), corpus)


def test_ctrl_c_saves_a_training_run_first(tiny, tmp_path):
    folder, data, out = tiny("llama"), write_ids(tmp_path / "d.jsonl", id_lists(8)), tmp_path / "run"
    interrupt_when(lambda: (out / "metrics.jsonl").exists())
    with pytest.raises(KeyboardInterrupt):
        tokengraft.train(folder, data, out, lora_rank=2, steps=10**6)
    steps = len(metrics(out)) + 2
    with pytest.warns(tokengraft.TokengraftWarning, match="another curve"):
        result = tokengraft.train(folder, data, out, lora_rank=2, steps=steps, resume=True)
    assert (result["steps"], result["stopped"]) == (steps, False)


def test_the_module_is_the_command_line(tg, tiny):
    arguments = ["tokenize", tiny("llama"), "--text", "naïve"]
    assert python("-m", "tokengraft", *arguments).stdout == tg.run(*arguments).stdout
    failed = python("-m", "tokengraft", "inspect", "./absent")
    assert (failed.returncode, failed.stderr) == (2, tg.fails("inspect", "./absent"))


def test_another_torch_is_named(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "tokengraft", symlinks=True)
    write(package / "_build.py", 'VERSION = "0.1.0"\nTORCH = "2.11.0+cu128"\n')
    message = python("-c", "import tokengraft", path=tmp_path).stderr
    assert f"built with torch 2.11.0+cu128, but torch {torch.__version__} is installed" in message


def test_the_example_trains_its_tokens(tiny, tmp_path):
    done = python(Path(__file__).parents[2] / "examples/add_tokens.py", tiny("qwen3"), tmp_path)
    losses = [float(line.split()[1]) for line in done.stdout.splitlines()]
    assert done.returncode == 0 and losses[-1] < losses[0], done.stderr
    assert faults(tiny("qwen3"), tmp_path / "merged") == []
