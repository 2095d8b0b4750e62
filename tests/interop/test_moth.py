"""moth under the ordinary commands: export, surgery and the embedding files."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import make_checkpoint
from folders import copy_of, read_json, weights
from training import commas, distance, our_logits

OLD_IDS = [287, 15, 60, 201, 161, 56, 106, 15, 60]
CARRIED = {"embed.weight", "head.weight", "cid_map"}


@pytest.fixture(scope="module")
def moth(data, tmp_path_factory):
    """The stored snapshots and export, each with a tokenizer."""
    folder = copy_of(data / "moth", tmp_path_factory.mktemp("moth") / "moth")
    tokenizer = make_checkpoint.make_tokenizer(300, seed=0).backend_tokenizer
    for place in folder, folder / "exported":
        tokenizer.save(str(place / "tokenizer.json"))
    return folder


def assert_grown(tg, base, grown, rows):
    old, new = weights(base), weights(grown)
    assert {name for name in old if not old[name].equal(new[name])} == CARRIED
    for name in CARRIED:
        assert len(new[name]) == read_json(grown / "config.json")["vocab_size"] == rows
        assert new[name][:300].equal(old[name])
    assert distance(our_logits(tg, grown, ids=OLD_IDS)[:, :300], our_logits(tg, base, ids=OLD_IDS)) < 1e-6
    assert our_logits(tg, grown, ids=[rows - 1, 15, 300]).isfinite().all()


@pytest.mark.parametrize("snapshot", ["snapshot.pt", "snapshot-meta.pt"])
def test_convert_is_moths_export(tg, data, tmp_path, snapshot):
    tg.run("convert", data / "moth" / snapshot, "--dtype", "bf16", "-o", tmp_path / "out")
    ours, theirs = weights(tmp_path / "out"), weights(data / "moth" / "exported")
    assert ours.keys() == theirs.keys()
    assert all(ours[name].dtype == theirs[name].dtype and ours[name].equal(theirs[name]) for name in ours)


@pytest.mark.parametrize("name", ["blocks.1.engram.w_v.weight", "blocks.0.engram.w_v.weight"])
def test_a_snapshot_with_a_missing_or_unexpected_tensor_is_not_exported(tg, data, tmp_path, name):
    snapshot = torch.load(data / "moth" / "snapshot.pt", weights_only=True)
    if snapshot["model"].pop(name, None) is None:
        snapshot["model"][name] = torch.zeros(2)
    torch.save(snapshot, tmp_path / "snapshot.pt")
    assert name in tg.fails("convert", tmp_path / "snapshot.pt", "--dtype", "bf16", "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_resize_needs_no_tokenizer_and_gives_fresh_compressed_ids(tg, data, tmp_path):
    base = data / "moth" / "exported"
    tg.run("resize", base, "--rows", 304, "-o", tmp_path / "out")
    assert_grown(tg, base, tmp_path / "out", 304)
    ids = weights(tmp_path / "out")["cid_map"]
    assert ids[300:].tolist() == [ids[:300].max() + i for i in range(1, 5)]


def test_added_tokens_share_or_get_compressed_ids_and_travel_through_embeddings_pt(tg, moth, tmp_path):
    base, grown = moth / "exported", tmp_path / "grown"
    added = tg.json("add-tokens", base, "-o", grown, "--token", " É ", "--token", "<tool>")["added"]
    assert_grown(tg, base, grown, 302)
    ids = weights(grown)["cid_map"]
    folded = {tg.json("tokenize", base, "--text", letter, "--no-special")["ids"][0] for letter in "eE"}
    assert ids[added[" É "]] in ids[list(folded)]
    assert ids[added["<tool>"]] > ids[:300].max()

    tg.run("embeddings", "export", grown, "-o", tmp_path / "tables")
    shutil.copy(grown / "tokenizer.json", tmp_path / "tables")
    tg.run("embeddings", "import", base, "--from", tmp_path / "tables", "-o", tmp_path / "imported")
    assert tg.json("diff", grown, tmp_path / "imported")["equal"]


def test_pruning_keeps_each_tokens_compressed_id(tg, moth, tmp_path):
    tg.run("prune", moth / "exported", "--size", 270, "-o", tmp_path / "out")
    moves = read_json(tmp_path / "out" / "id_map.json")["old_to_new"]
    kept = [old for old, new in enumerate(moves) if new >= 0]
    assert weights(tmp_path / "out")["cid_map"].equal(weights(moth / "exported")["cid_map"][kept])


@pytest.mark.parametrize("source", ["moth/snapshot.pt", "moth/exported", "blzt/v4.bin"])
def test_snapshots_exports_and_blzt_files_take_diff_and_the_embedding_commands(tg, data, tmp_path, source):
    tg.run("convert", data / source, "-o", tmp_path / "copy")
    assert tg.json("diff", data / source, tmp_path / "copy")["tensors"] == []
    tg.run("embeddings", "export", data / source, "--format", "safetensors", "-o", tmp_path / "e.safetensors")
    rows = load_file(tmp_path / "e.safetensors")["embeddings"]
    assert any(len(rows) <= len(t) and rows.equal(t[: len(rows)]) for t in weights(tmp_path / "copy").values())
    assert tg.json("embeddings", "stats", data / source)["rows"] == len(rows)


def test_the_example_serves_a_grown_snapshot_as_the_ordinary_load_does(tg, example, moth, tmp_path):
    printed = example("grow_engram_model", moth / "snapshot.pt", tmp_path / "out", "the <tool>rain", "the rain")
    new, old = map(json.loads, printed.splitlines())
    assert 300 in new["prompt_ids"]
    assert_grown(tg, moth / "exported", tmp_path / "out", 302)
    for answer in new, old:
        flags = ["--ids", commas(answer["prompt_ids"]), "--temp", 0, "--steps", 16, "--ignore-eos"]
        assert tg.json("generate", tmp_path / "out", *flags)["ids"] == answer["ids"]
