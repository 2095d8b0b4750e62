"""int8 and binary vectors are sentence-transformers', and `eval` finds with them what FAISS does."""

import random
import warnings

import faiss
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from sentence_transformers.util import quantize_embeddings

import tokengraft
from edit_cases import write
from embedding_models import WORDS, make_pipeline
from training import write_lines

DRAW = random.Random(0)
LINES = list(dict.fromkeys(" ".join(sorted(DRAW.sample(WORDS, 5))) for _ in range(90)))
PAIRS = [dict(anchor=start, positive=line) for start, line in {line.rsplit(" ", 2)[0]: line for line in LINES}.items()]


@pytest.fixture(scope="module")
def base(encoder, tmp_path_factory):
    """It does not normalise, so many numbers lie outside -1 to 1."""
    return make_pipeline(encoder("bert"), tmp_path_factory.mktemp("small") / "base")


def vectors_of(base, texts=LINES, **options):
    with warnings.catch_warnings(action="ignore"):
        return tokengraft.load_embedder(base, **options).embed(texts).numpy()


def assert_same(ours, theirs):
    np.testing.assert_array_equal(ours, theirs, strict=True)


def test_the_command_writes_and_prints_sentence_transformers_values(tg, base, tmp_path):
    lines, floats = write(tmp_path / "lines.txt", "\n".join(LINES)), vectors_of(base, dims=13)
    embed = ["embed", base, "--dims", 13, "--precision"]
    bits = quantize_embeddings(floats, "ubinary")
    assert tg.json(*embed, "Binary", "--data", lines, "-o", tmp_path / "bits.npy")["dims"] == 13
    assert_same(np.load(tmp_path / "bits.npy"), bits)
    assert tg.run(*embed, "binary", "--text", LINES[0]).stdout.split() == list(map(str, bits[0]))

    done = tg.run(*embed, "int8", "--data", lines, "-o", tmp_path / "bytes.safetensors")
    expected = quantize_embeddings(floats, "int8", ranges=np.array([[-1] * 13, [1] * 13]))
    assert_same(load_file(tmp_path / "bytes.safetensors")["embeddings"], expected)
    assert f"{(abs(floats) > 1).sum()} of {floats.size} numbers lie outside" in done.stderr

    sample = write(tmp_path / "sample.txt", "\n".join(LINES[:20]))
    result = tg.json(*embed, "int8", "--calibration", sample, "--data", lines, "-o", tmp_path / "bytes.npy")
    ranges = vectors_of(base, LINES[:20], dims=13)
    assert_same(np.load(tmp_path / "bytes.npy"), quantize_embeddings(floats, "int8", calibration_embeddings=ranges))
    assert result["clipped"] == ((floats < ranges.min(0)) | (floats > ranges.max(0))).sum() > 0


def test_ranges_come_from_vectors_in_any_form_and_never_from_the_batch(base, tmp_path):
    floats = vectors_of(base)
    sample = floats[:30].copy()
    sample[:, 3] = 0.25  # A range of no width.
    np.save(tmp_path / "sample.npy", sample.astype(np.float64))
    save_file(dict(ranges=np.stack([sample.min(0), sample.max(0)])), tmp_path / "ranges.safetensors")
    expected = quantize_embeddings(floats, "int8", calibration_embeddings=sample)
    for calibration in sample, torch.tensor(sample), *tmp_path.iterdir():
        assert_same(vectors_of(base, precision="int8", calibration=calibration), expected)
    alone = vectors_of(base, LINES[40], precision="int8", calibration=sample)
    assert abs(alone.astype(int) - expected[40]).max() <= 1 < len(set(alone))
    assert_same(vectors_of(base, precision="binary"), quantize_embeddings(floats, "ubinary"))
    assert vectors_of(base, [], precision="binary").shape == (0, 4)
    printed = tokengraft.embed(base, text=LINES, precision="int8", calibration=floats)
    assert printed["embeddings"] == quantize_embeddings(floats, "int8", calibration_embeddings=floats).tolist()
    assert printed["clipped"] == 0 and type(printed["embeddings"][0][0]) is int


def test_a_calibration_that_gives_no_ranges_is_named_and_none_is_overwritten(base, tmp_path):
    floats, out = vectors_of(base), tmp_path / "out.npy"
    for options, cause in [
        (dict(precision="int4"), "f32, int8 and binary"),
        (dict(precision="binary", calibration=floats), "needs"),
        (dict(precision="int8", calibration=floats, dims=8), "vectors of 8 numbers"),
        (dict(precision="int8", calibration=floats.astype(np.int8)), "floating-point"),
        (dict(precision="int8", calibration=floats * np.nan), "not finite"),
        (dict(precision="int8", calibration=[dict(text="a cat")]), "no two vectors"),
        (dict(precision="int8", calibration=write(tmp_path / "empty.txt", "")), "no two vectors"),
    ]:
        with pytest.raises(tokengraft.Error, match=cause):
            tokengraft.embed(base, text="a", output=out, **options)
        assert not out.exists()
    np.save(out, floats)
    with pytest.raises(tokengraft.Error):
        tokengraft.embed(base, text="a", output=out, precision="int8", calibration=out, force=True)
    assert_same(np.load(out), floats)
    with pytest.raises(tokengraft.Error, match="for the vectors of pairs"):
        tokengraft.evaluate(base, [dict(text="a cat")], precision="binary")


def mrr_by_faiss(base, **options):
    queries, documents = (vectors_of(base, [pair[side] for pair in PAIRS], **options) for side in PAIRS[0])
    if queries.dtype == np.uint8:
        index = faiss.IndexBinaryFlat(8 * queries.shape[1])
    else:
        index = faiss.IndexFlatL2(queries.shape[1])
        queries, documents = queries.astype(np.float32), documents.astype(np.float32)
        faiss.normalize_L2(documents)
        faiss.normalize_L2(queries)
    index.add(documents)
    distances, found = index.search(queries, len(PAIRS))
    found = np.take_along_axis(found, np.lexsort((found, distances)), 1)  # Of those that tie, the first comes first.
    ranks = 1 + (found == np.arange(len(PAIRS))[:, None]).argmax(1)
    return pytest.approx(np.where(ranks <= 10, 1 / ranks, 0).mean())


def test_eval_finds_what_an_index_of_the_small_vectors_does(tg, base, tmp_path):
    data, seen = write_lines(tmp_path / "pairs.jsonl", PAIRS), {tokengraft.evaluate(base, PAIRS)["mrr_at_10"]}
    for options, size in [
        (dict(dims=5), 20),
        (dict(precision="binary", dims=29), 4),
        (dict(precision="int8", calibration=data), 32),
    ]:
        ours = tg.json("eval", base, "--data", data, *(f"--{key}={value}" for key, value in options.items()))
        assert (ours["mrr_at_10"], ours["vector_bytes"]) == (mrr_by_faiss(base, **options), size)
        assert tokengraft.evaluate(tokengraft.load_embedder(base, **options), data)["mrr_at_10"] == ours["mrr_at_10"]
        seen.add(ours["mrr_at_10"])
    assert len(seen) == 4


def test_evaluate_follows_an_embedders_settings_and_its_adapter(base):
    embedder = tokengraft.load_embedder(base, pooling="max", prompt="far ")
    before = tokengraft.evaluate(embedder, PAIRS)["mrr_at_10"]
    assert before == mrr_by_faiss(base, pooling="max", prompt="far ")
    adapter = embedder.model.attach(lora_rank=2)
    adapter.load_state_dict({name: value + 0.1 for name, value in adapter.state_dict().items()})
    after = tokengraft.evaluate(embedder, PAIRS)["mrr_at_10"]
    assert before != after == mrr_by_faiss(base, pooling="max", prompt="far ", adapter=adapter)


def test_evaluate_takes_a_static_embedder_and_keeps_the_ranges_that_it_was_loaded_with(tg, encoder, tmp_path):
    tg.run("embeddings", "static", encoder("bert"), "--dims", 16, "-o", tmp_path / "m")
    options, sample = dict(dims=4, precision="int8"), vectors_of(tmp_path / "m", dims=4)
    embedder = tokengraft.load_embedder(tmp_path / "m", calibration=(dict(text=line) for line in LINES), **options)
    np.testing.assert_allclose(embedder.ranges, [sample.min(0), sample.max(0)], atol=1e-6)
    small, whole = (tokengraft.evaluate(embedder, PAIRS, precision=precision) for precision in (None, "f32"))
    assert small["mrr_at_10"] == mrr_by_faiss(tmp_path / "m", calibration=embedder.ranges, **options)
    assert whole["mrr_at_10"] == mrr_by_faiss(tmp_path / "m", dims=4)
    assert (small["vector_bytes"], whole["vector_bytes"]) == (4, 16)
