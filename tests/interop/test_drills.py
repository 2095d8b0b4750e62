"""`--drills`."""

import random

import pytest

import tokengraft
from folders import digest
from training import load, write_ids

DRAW = random.Random(0)
TEXTS = [DRAW.sample(range(100, 600), 61) for _ in range(40)]
FLAGS = ["--lora-rank", 2, "--seq-len", 64, "--threads", 1, "--no-sync", "--decay", "constant", "--warmup", 0]


@pytest.fixture
def data(tmp_path):
    return write_ids(tmp_path / "ids.jsonl", TEXTS)


def trained_on(base, data, folder, **options):
    """Each document's ids and labels, as a loss term meets them."""
    seen = []

    def term(step):
        batch = step.batch
        seen.extend(zip(batch.ids.split(batch.lengths), batch.labels.split(batch.lengths), strict=True))
        return step.cross_entropy("sum")

    options = dict(lora_rank=2, seq_len=64, epochs=1) | options
    tokengraft.train(base, data=data, output=folder, terms=[tokengraft.LossTerm("seen", term)], **options)
    return sorted((ids.tolist(), labels.tolist()) for ids, labels in seen)


def test_each_text_goes_on_with_stretches_of_itself_however_it_is_batched(tiny, data, tmp_path):
    documents = trained_on(tiny("qwen3"), data, tmp_path / "a", drills=0.3, batch_size=4)
    assert documents == trained_on(tiny("qwen3"), data, tmp_path / "b", drills=0.3, batch_size=1)
    for text, (ids, labels) in zip(sorted(TEXTS), documents, strict=True):
        assert (ids[:60], labels[:60]) == (text[:-1], text[1:])
        for start in range(60, len(ids), 12):
            first = text.index(ids[start])
            assert ids[start : start + 12] == text[first : first + 12]
            assert labels[start : start + 12] == [-100, *text[first + 2 : first + 13]]
    assert sum(len(ids) - 60 for ids, _ in documents) == pytest.approx(0.3 * 60 * len(TEXTS), rel=0.15)


def test_stretches_with_new_tokens_are_preferred(tg, tiny, tmp_path):
    """Drawn at random, a stretch would have the one new token as a label 11 times in 48."""
    (new,) = tg.json("add-tokens", tiny("qwen3"), "--token", "<new>", "-o", tmp_path / "grown")["added"].values()
    data = write_ids(tmp_path / "ids.jsonl", [[*text[:30], new, *text[31:]] for text in TEXTS])
    documents = trained_on(tmp_path / "grown", data, tmp_path / "run", drills=1)
    assert sum(labels[60:].count(new) for _, labels in documents) > 0.5 * 5 * len(TEXTS)


def test_drills_stay_within_the_context(tiny, tmp_path):
    base = tiny("gpt2")
    context = load(base).config.n_positions
    data = write_ids(tmp_path / "long.jsonl", [DRAW.choices(range(100, 600), k=size) for size in (context + 1, 2, 5)])
    lengths = sorted(len(ids) for ids, _ in trained_on(base, data, tmp_path / "run", drills=1, seq_len=context))
    assert lengths == [1, 8, context]


def test_a_run_resumes_to_the_same_bits_and_with_the_same_share_only(tg, tiny, data, tmp_path):
    train = ["train", tiny("qwen3"), "--data", data, *FLAGS, "--ngram-guide"]
    tg.run(*train, "--drills", 0.2, "--steps", 8, "-o", tmp_path / "whole")
    tg.run(*train, "--drills", 0.2, "--steps", 4, "-o", tmp_path / "parts")
    for share in 0, 0.1:
        assert "--drills (it was 0.2)" in tg.fails(*train, "--drills", share, "-o", tmp_path / "parts", "--resume")
    tg.run(*train, "--steps", 8, "-o", tmp_path / "parts", "--resume")
    weights = [digest(tmp_path / name)["adapter_model.safetensors"] for name in ("whole", "parts")]
    assert weights[0] == weights[1]


@pytest.mark.parametrize("share", [-0.1, 1.5])
def test_a_share_out_of_range_is_refused(tg, tiny, data, tmp_path, share):
    train = ["train", tiny("qwen3"), "--data", data, *FLAGS, "-o", tmp_path / "out"]
    assert "from 0 to 1" in tg.fails(*train, f"--drills={share}")
