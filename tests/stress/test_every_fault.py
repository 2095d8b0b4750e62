"""A failed write and a kill at every call that changes a file, in every command that writes."""

import pytest

from edit_cases import prose, write
from embedding_models import make_pipeline
from faults import check_whole_or_absent, faulty_runs
from folders import digest
from make_checkpoint import Kind, make
from training import write_lines

pytestmark = pytest.mark.parametrize("kill", [False, True], ids=["full-disk", "kill"])
WHOLE = [
    "add-tokens {model} --token <a> -o out",
    "resize {model} --rows 320 -o out",
    "extend {model} --corpus {corpus} --count 5 -o out",
    "prune {model} --size 280 -o out",
    "transplant {model} --donor {donor} -o out",
    "merge {model} --adapter {adapter} -o out",
    "doctor {model} --fix -o out",
    "doctor {model} --report out.html",
    "embeddings import {model} --from {tables} -o out",
    "embeddings export {model} --format tsv -o out.tsv",
    "embeddings stats {model} -o out.safetensors",
    "convert {model} --dtype bf16 -o out",
    "convert {model} -o out.pt",
    "convert {model} -o out.gguf",
    "forward {model} --ids 1,2 -o out.safetensors",
    "merge {model} --adapter {adapter} -o out.gguf",
    "embed {embedder} --data {corpus} -o out.npy",
    "embeddings static {embedder} --dims 4 -o out",
    "prune {embedder} --script Latin -o out",
]
BY_FILE = [
    "embeddings export {model} -o out",
    "embeddings export {model} --format npy -o out.npy",
    "embeddings codes {vectors} --size 4 -o out.jsonl",
    "specials init {model} --count 2 -o out",
]
RESUMABLE = [
    "train {model} --data {corpus} --rows 5 --lora-rank 1 --seq-len 16 --steps 2 --save-every 1 -o out",
    "train {model} --data {pairs} --rows 5 --lora-rank 1 --engram-layers 0 --specials 1 --steps 1 -o out",
    "adapt {model} --corpus {corpus} --count 5 --lora-rank 1 --seq-len 16 --steps 1 --dtype f32 -o out",
    "train {embedder} --data {matches} --lora-rank 1 --steps 1 -o out",
    "adapt {embedder} --corpus {latin} --count 5 --steps 1 -o out",
]


@pytest.fixture(scope="module")
def words(tg, tiny, encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    paths = {name: folder / name for name in ("model", "adapter", "tables")}
    sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
    make(Kind("llama", sizes, tokens=300), paths["model"])
    corpus = write(folder / "corpus.txt", prose(lines=30))
    pairs = write_lines(folder / "pairs.jsonl", [{"prompt": "the rain", "completion": " stays"}])
    tg.run("train", paths["model"], "--data", pairs, "--lora-rank", 1, "-o", paths["adapter"])
    tg.run("embeddings", "export", paths["model"], "-o", paths["tables"])
    paths |= dict(corpus=corpus, pairs=pairs, donor=tiny("gpt2"))
    paths["embedder"] = make_pipeline(encoder("bert"), folder / "embedder")
    paths["latin"] = write(folder / "latin.txt", prose(lines=30, syllables=[["ta", "lo", "ki"]]).replace(", 2024", ""))
    paths["matches"] = write_lines(folder / "matches.jsonl", [{"anchor": a, "positive": a * 2} for a in "abcd"])
    paths["vectors"] = folder / "vectors.npy"
    tg.run("embed", paths["embedder"], "--data", paths["latin"], "-o", paths["vectors"])
    before = digest(folder)
    yield lambda command: [word.format(**paths) for word in [*command.split(), "--threads", "1"]]
    assert digest(folder) == before


@pytest.mark.parametrize("command", WHOLE + BY_FILE)
def test_output_is_whole_or_absent(tg, words, tmp_path, command, kill):
    check_whole_or_absent(tg, words(command), tmp_path, kill, by_file=command in BY_FILE)


@pytest.mark.parametrize("command", RESUMABLE)
def test_a_run_goes_on_to_the_same_weights(tg, words, tmp_path, command, kill):
    def weights_in(files):
        return {
            n: c
            for n, c in files.items()
            if n.startswith("out/") and n.endswith((".pt", "model.safetensors", "engram.safetensors"))
        }

    clean, folder = tmp_path / "clean", tmp_path / "work"
    clean.mkdir()
    folder.mkdir()
    tg.run(*words(command), cwd=clean)
    expected, tried = weights_in(digest(clean)), set()
    assert expected
    for left in faulty_runs(tg, words(command), folder, kill):
        if (names := frozenset(left)) not in tried:
            tried.add(names)
            tg.run(*words(command), *(["--resume"] if left else []), cwd=folder)
            assert weights_in(digest(folder)) == expected, sorted(left)
