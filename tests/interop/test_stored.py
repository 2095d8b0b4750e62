"""What each version of each format of our own looked like, which every release must open. Never write these again."""

import shutil

import pytest
from safetensors.torch import load_file

import tokengraft
from folders import cache_as, copy_of, read_json
from training import distance, metrics

MIX = ["--rows", "new", "--lora-rank", 1, "--engram-layers", 1, "--engram-heads", 1, "--engram-rows", 7]
TRAIN = ["train", "grown", "--data", "chats.jsonl", *MIX, "--lower-k", 1, "--specials", 1, "--lr", 0.02, "-o", "run"]
ADAPT = ["adapt", "stored/base", "--corpus", "corpus.txt", "--count", 4, "--lora-rank", 1, "--seq-len", 16, "-o", "new"]


@pytest.fixture
def stored(data, tmp_path, monkeypatch):
    """`adapt` records its model's name, so the base is put in a Hugging Face cache."""
    folder = copy_of(data / "stored/v1", tmp_path / "v1")
    cache_as("stored/base", folder / "base", tmp_path / "cache")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(folder)
    return folder


def test_the_record_of_new_ids_and_the_id_map(tg, stored):
    tg.run("train", "grown", "--data", "chats.jsonl", "--rows", "new", "-o", "rows")
    assert read_json(stored / "rows/adapter_config.json")["token_indices"] == [262]
    tg.run("prune", "base", "--size", 260, "-o", "pruned")
    assert read_json(stored / "pruned/id_map.json") == read_json(stored / "id_map.json")


def test_an_adapter_with_engram_and_llopa(tg, stored):
    tg.run("forward", "grown", "--adapter", "run", "--messages", "chat.json", "-o", "now.safetensors")
    assert distance(load_file("now.safetensors")["logits"], load_file("logits.safetensors")["logits"]) < 1e-4


def test_a_run_that_kept_its_best_step_resumes_with_it(tg, data, stored):
    """The state is that of 6 steps with `--eval-data held-out.jsonl --eval-every 1`."""
    shutil.copytree(data / "stored/0.3/best", stored / "run", dirs_exist_ok=True)
    losses = load_file("run/training_state.safetensors")["eval.loss"][:, 1].tolist()
    run = tg.json(*TRAIN, "--eval-data", "run/held-out.jsonl", "--resume")
    assert (run["first_eval_loss"], run["eval_loss"]) == (losses[0], min(losses))
    assert run["best_step"] == losses.index(min(losses)) < run["steps"] == 6
    written = tg.json("eval", "grown", "--adapter", "run", "--data", "run/held-out.jsonl")
    assert written["loss"] == pytest.approx(min(losses), rel=1e-4)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_run_resumes(tg, data, stored, version):
    if version > 1:  # The state of the same command.
        shutil.copy(data / f"stored/v{version}/training_state.safetensors", stored / "run")
    before = metrics(stored / "run")
    assert tg.json(*TRAIN, "--steps", 5, "--resume", "--dry-run")["steps_done"] == 4
    tg.run(*TRAIN, "--steps", 5, "--resume")
    after = metrics(stored / "run")
    assert (len(before), len(after), after[:4]) == (4, 5, before)
    assert after[4]["loss"] < before[3]["loss"]


@pytest.mark.parametrize("version", [1, 2])
def test_adapt_resumes(tg, data, stored, version):
    if version > 1:  # The record of the same command.
        shutil.copy(data / "stored/v2/adapt.json", stored / "new.run")
    before = metrics(stored / "new.run/adapter")
    assert tg.json(*ADAPT, "--steps", 3, "--resume", "--dtype", "f32")["steps"] == 3
    assert metrics(stored / "new.run/adapter")[:2] == before


def test_a_resumed_run_keeps_its_rows_and_its_share_of_retention(tg, stored):
    command = ["train", "grown", "--data", "chats.jsonl", "--lora-rank", 1, "--steps", 1, "--seq-len", 16, "-o", "now"]
    plan = tg.json(*command, "--rows", "none", "--retain", 0.3)["plan"]
    assert (plan["rows"], plan["shares"]) == ("none", {"retention": 0.3})
    assert tg.json(*command, "--dry-run")["plan"]["rows"] != "none"
    assert tg.json(*command, "--dry-run", "--resume")["plan"] == plan


def test_the_result_of_an_old_adapt_run_is_replaced_with_its_report(tg, stored):
    out = copy_of(stored / "new.run/extended", stored / "new")
    resume = [*ADAPT, "--resume", "--dtype", "f32", "--steps"]
    assert "a model that this run did not write" in tg.fails(*resume, 3)
    for name in "report.html", "notes.txt":
        (out / name).write_text("0.1 wrote the first, and the user the second.")
    tg.run(*resume, 3)
    assert (out / "notes.txt").exists() and not (out / "report.html").exists()
    (out / "report.html").write_text("The user's, this time.")
    tg.run(*resume, 4)
    assert (out / "report.html").exists()


def test_an_old_adapt_run_whose_corpus_reads_differently_goes_on_with_its_own_copy(tg, stored):
    copy = (stored / "new.run/training.txt").read_bytes()
    (stored / "corpus.txt").write_bytes(copy * 2)
    assert "read it differently" in tg.run(*ADAPT, "--steps", 3, "--resume", "--dtype", "f32").stderr
    assert (stored / "new.run/training.txt").read_bytes() == copy
    (stored / "corpus.txt").write_bytes(copy * 3)
    assert "in its --corpus or first --eval-data." in tg.fails(*ADAPT, "--steps", 4, "--resume", "--dtype", "f32")


def test_codes_and_their_centroids(tg, data, stored):
    """They are those of the points 0, 1, 10, 11 and 11 on a line, in two levels of two."""
    file = data / "stored/0.3/codes.jsonl"
    codes = tokengraft.Codes.open(file)
    points = sum(rows[codes.codes[:, level]] for level, rows in enumerate(codes.centroids))
    assert points[:, 0].tolist() == pytest.approx([0, 1, 10, 11, 11], abs=0.2)
    added = tg.json("add-tokens", "base", "--codes", file, "-o", "coded")["added"]
    assert sorted(added) == ["<a_0>", "<a_1>", "<b_0>", "<b_1>", "<c_0>", "<c_1>"]


def test_a_static_model(tg, data, tmp_path):
    stored, out = data / "stored/0.2", tmp_path / "vectors.safetensors"
    tg.run("embed", stored / "static", "--data", stored / "corpus.txt", "-o", out)
    assert distance(load_file(out)["embeddings"], load_file(stored / "static-vectors.safetensors")["embeddings"]) < 1e-5


@pytest.mark.parametrize("recorded", [False, True])
def test_an_adapter_that_trained_on_four_bits_merges_into_those(tg, data, tmp_path, recorded):
    base, adapter = data / "stored/0.2/models/decoder", copy_of(data / "stored/0.2/q4", tmp_path / "q4")
    if recorded:  # 0.2.0 kept the width in the training state alone.
        (adapter / "training_state.safetensors").unlink()
        shutil.copy(data / "stored/0.3/tokengraft_adapter.json", adapter)
    tg.run("merge", base, "--adapter", adapter, "--dtype", "f32", "-o", tmp_path / "merged")
    tg.run("forward", base, "--adapter", adapter, "--weights", "q4", "--ids", "5,17,40", "-o", tmp_path / "trained")
    tg.run("forward", tmp_path / "merged", "--ids", "5,17,40", "-o", tmp_path / "shipped")
    assert distance(load_file(tmp_path / "shipped")["logits"], load_file(tmp_path / "trained")["logits"]) < 1e-4


def test_a_damaged_state_beside_an_adapter_is_refused_until_it_is_replaced(tg, data, tmp_path):
    base, adapter = data / "stored/0.2/models/decoder", copy_of(data / "stored/0.2/q4", tmp_path / "q4")
    state = adapter / "training_state.safetensors"
    state.write_bytes(state.read_bytes()[:100])
    merge = ["merge", base, "--adapter", adapter, "-o", tmp_path / "merged"]
    assert str(state) in tg.fails(*merge)
    assert not (tmp_path / "merged").exists()
    corpus = data / "stored/0.2/corpus.txt"
    tg.run("train", base, "--data", corpus, "--lora-rank", 1, "--steps", 1, "--force", "-o", adapter)
    tg.run(*merge)
