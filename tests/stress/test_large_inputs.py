"""Every command on a model with ten times the weights of SmolLM2-135M, and on ten times the usual text and tokens.

Those that stream get a third of the model's 2.4 GB as their memory.
"""

import shutil

import pytest
from capped import caps

from edit_cases import prose, write
from training import write_ids, write_lines

pytestmark = pytest.mark.timeout(3600)  # The caps judge time; this only ends a command that waits.

STREAMING = [
    "inspect {model}",
    "slice {model} model.norm.weight --start 0 --length 8",
    "diff {model} {model}",
    "doctor {model} --report {out}",
    "convert {model} --dtype f16 -o {out}",
    "convert {model} --format pt -o {out}",
    "convert {model} --format gguf -o {out}",
    "convert {model} --format gguf --dtype q8_0 -o {out}",
    "convert {model} --format gguf --dtype q4_0 -o {out}",
    "add-tokens {model} --tokens-file {tokens} -o {out}",
    "add-tokens {model} --range <code{{}}> 20000 -o {out}",
    "resize {model} --rows 200000 -o {out}",
    "extend {model} --corpus {corpus} --count 20000 -o {out}",
    "prune {model} --corpus {corpus} -o {out}",
    "transplant {model} --donor {donor} -o {out}",
    "embeddings export {model} -o {out}",
    "embeddings export {model} --format npy -o {out}",
    "embeddings stats {model}",
    "embeddings neighbors {model} --token e",
    "specials init {model} --count 40 -o {out}",
    "tokenize {model} --file {text}",
]
RUNNING = [
    "forward {model} --ids 1,2,3 -o {out}",
    "generate {model} --prompt the --steps 8",
    "generate {model} --prompts {line} --steps 2 --weights q4",
    "eval {model} --data {ids}",
    "embed {model} --data {line} -o {out}.npy",
    "train {model} --data {ids} --weights q8 --dtype int8 --lora-rank 16 --steps 1 -o {out}",
    "train {model} --data {pairs} --lora-rank 16 --steps 1 -o {out}",
    "adapt {model} --corpus {text} --eval-data {line} --count 100 --steps 1 --seq-len 32 -o {out}",
]


@pytest.fixture(scope="module")
def inputs(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    syllables = [[a + b for a in "ptkmnslrvh" for b in "aeiouyäö"]]
    text = "".join(prose(seed, 500, [syllables[0][seed % 40 :]]) for seed in range(120))
    yield dict(
        model=tiny("llama-1b"),
        donor=tiny("gpt2"),
        text=write(folder / "text.txt", text),
        line=write(folder / "line.txt", text[:60]),
        corpus=write(folder / "corpus.txt", text * 10),
        tokens=write(folder / "tokens.txt", "".join(f"<{number}>\n" for number in range(20_000))),
        ids=write_ids(folder / "ids.jsonl", [list(range(32))]),
        pairs=write_lines(folder / "pairs.jsonl", [{"anchor": word, "positive": word * 2} for word in "abcd"]),
    )
    shutil.rmtree(tiny("llama-1b"))


@pytest.fixture
def run(tg, inputs, tmp_path):
    def run(command, mebibytes):
        words = [word.format(out=tmp_path / "out", made=tmp_path / "made", **inputs) for word in command.split()]
        return tg.json(*words, **caps(mebibytes, 1200))

    yield run
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("command", STREAMING + RUNNING)
def test_a_command_finishes(run, tmp_path, command):
    assert run(command, 800 if command in STREAMING else 8000)
    assert (tmp_path / f"out{command.partition('{out}')[2]}").exists() == ("{out}" in command)


def test_what_one_command_makes_another_takes(run):
    assert run("train {model} --data {ids} --rows 5 --lora-rank 16 --steps 1 -o {made}", 8000)["steps"] == 1
    assert run("merge {model} --adapter {made} -o {out}", 800)["tensors_changed"] == 16 * 7 + 1
    run("embeddings export {model} -o {made}", 800)
    assert run("embeddings import --from {made} -o {out} --force", 800)["new_rows"] == 128256
