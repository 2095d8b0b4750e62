"""Codes from vectors, judged by NumPy and FAISS."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import tokengraft
from folders import digest


def clumps(count, width=24, seed=0):
    """Forty overlapping clumps of unequal sizes, far from the origin, sorted by clump."""
    rng = np.random.default_rng(seed)
    homes = np.sort(rng.zipf(1.3, count) % 40)
    return (20 + rng.normal(size=(40, width))[homes] + rng.normal(size=(count, width))).astype(np.float32)


def saved(path, vectors):
    np.save(path, vectors)
    return path


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_level_has_the_centroid_nearest_to_what_is_left(tg, tmp_path):
    vectors = clumps(3000)
    vectors[[7, 2000]] = vectors[5]
    made = tg.json("embeddings", "codes", saved(tmp_path / "v.npy", vectors), "-o", tmp_path / "F.jsonl")
    lines, centroids = lines_of(tmp_path / "F.jsonl"), load_file(tmp_path / "F.centroids.safetensors")
    codes, left = np.array([line["codes"] for line in lines]), vectors.astype(np.float64)
    assert [(name, rows.shape) for name, rows in sorted(centroids.items())] == [(name, (256, 24)) for name in "abc"]
    for level, name in enumerate("abc"):
        distances = torch.cdist(torch.from_numpy(left), torch.from_numpy(centroids[name]).double()).numpy()
        left = left - centroids[name][codes[:, level]]
        assert np.linalg.norm(left, axis=1) == pytest.approx(distances.min(1), abs=1e-4)
        assert made["errors"][level] == pytest.approx(np.square(left).mean(0).sum() / vectors.var(0).sum(), rel=1e-3)
    for line in lines:
        assert line == {"codes": line["codes"], "text": "<a_{}><b_{}><c_{}><d_{}>".format(*line["codes"])}
    assert len({line["text"] for line in lines}) == made["count"] == 3000
    assert codes[[5, 7, 2000]].tolist() == [[*codes[5, :3], number] for number in range(3)]
    assert made["collisions"] == 3000 - len(np.unique(codes[:, :3], axis=0))
    assert made["sizes"] == [256, 256, 256, 3] and made["tokens"] == 771


def even_clumps(count, spread):
    """In so many dimensions that all lie about equally far apart."""
    rng = np.random.default_rng(0)
    return (rng.normal(size=(count, 256))[np.arange(4000) % count] + rng.normal(0, spread, (4000, 256))).astype("f")


@pytest.mark.parametrize(
    "vectors", [clumps(4000), even_clumps(128, 1), even_clumps(640, 0.3)], ids=["uneven", "many", "small and tight"]
)
def test_the_error_is_below_that_of_faiss(vectors):
    faiss = pytest.importorskip("faiss")
    theirs, left = [], vectors - vectors.mean(0)
    for _ in range(3):
        clusters = faiss.Kmeans(vectors.shape[1], 32)
        clusters.train(left)
        left = left - clusters.centroids[clusters.assign(left)[1]]
        theirs.append(np.square(left).mean(0).sum() / vectors.var(0).sum())
    assert (np.array(tokengraft.make_codes(vectors, size=32).errors) < theirs).all()


def test_clusters_that_lie_apart_are_all_found():
    homes = np.arange(2000) % 50
    rng = np.random.default_rng(0)
    vectors = 10 * rng.normal(size=(50, 16))[homes] + rng.normal(size=(2000, 16))
    first = tokengraft.make_codes(vectors, levels=1, size=50).codes[:, 0].numpy()
    assert len(set(first)) == 50 and (first == first[homes]).all()


def test_a_seed_gives_its_codes_with_any_threads_and_from_python(tg, tmp_path):
    vectors = clumps(5003, width=37)
    file = saved(tmp_path / "v.npy", vectors)
    for threads in 1, 3:
        flags = "--size", 50, "--seed", 5, "--threads", threads
        tg.run("embeddings", "codes", file, *flags, "-o", tmp_path / f"{threads}/F.jsonl")
    made = tokengraft.make_codes(torch.from_numpy(vectors), size=50, seed=5)
    made.save(tmp_path / "python/F.jsonl")
    assert digest(tmp_path / "1") == digest(tmp_path / "3") == digest(tmp_path / "python")
    opened = tokengraft.Codes.open(tmp_path / "1/F.jsonl")
    assert opened.texts() == made.texts() and all(map(torch.equal, opened.centroids, made.centroids))
    for seed in 6, 5 + 2**32:
        assert tokengraft.make_codes(file, size=50, seed=seed).texts() != made.texts()


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_the_scale_plays_no_part(scale):
    vectors = clumps(200)
    assert tokengraft.make_codes(vectors * scale, size=8).texts() == tokengraft.make_codes(vectors, size=8).texts()


@pytest.mark.parametrize("distinct, copies", [(1, 1), (5, 1), (256, 1), (1, 4), (9, 30)])
def test_few_distinct_vectors_get_a_cluster_each(distinct, copies):
    vectors = np.tile(clumps(distinct), (copies, 1))
    made = tokengraft.make_codes(vectors)
    assert [len(level) for level in made.centroids] == [distinct, 1, 1]
    assert made.codes.shape == (len(vectors), 3 if copies == 1 else 4) and len(set(made.texts())) == len(vectors)
    assert made.centroids[0][made.codes[:, 0]].numpy() == pytest.approx(vectors, rel=1e-6)


def test_rare_vectors_among_many_equal_ones_get_the_clusters():
    vectors = np.concatenate([np.zeros((20_000, 24), np.float32), clumps(15)])
    with pytest.warns(tokengraft.TokengraftWarning, match="20000 vectors, such as number 19999, are alike"):
        made = tokengraft.make_codes(vectors, levels=1, size=16)
    assert len(made.centroids[0]) == 16 and made.errors[0] < 1e-9


@pytest.mark.parametrize(
    "vectors, options, cause",
    [
        (np.array([[1, 2], [3, 4], [5, np.nan]]), {}, "Vector 2, counted from 0, holds NaN"),
        (np.array([[1, 2], [-np.inf, 4]], np.float16), {}, "Vector 1, .* infinity"),
        (np.array([[1e300, 2]]), {}, "Vector 0, .* too large for f32"),
        (np.ones((3, 2), np.int8), {}, "quantised"),
        (np.ones((3, 2), np.uint8), {}, "packed"),
        (np.ones((0, 2)), {}, r"\[0, 2\]"),
        (np.ones(3), {}, "matrix"),
        (np.ones((3, 2)), {"levels": 0}, "levels.* from 1 to 25"),
        (np.ones((3, 2)), {"levels": 26}, "levels.* from 1 to 25"),
        (np.ones((3, 2)), {"size": 1}, "size.* from 2 to 65536"),
    ],
)
def test_what_cannot_be_clustered_is_refused_by_name(tmp_path, vectors, options, cause):
    save_file({"embeddings": vectors}, tmp_path / "v.safetensors")
    for given in vectors, saved(tmp_path / "v.npy", vectors), tmp_path / "v.safetensors":
        with pytest.raises(tokengraft.Error, match=cause):
            tokengraft.make_codes(given, **options)


def test_a_refusal_writes_neither_file(tg, tmp_path):
    source = tmp_path / "F.centroids.safetensors"
    save_file({"embeddings": clumps(20)}, source)
    (tmp_path / "G.centroids.safetensors").mkdir()
    before, command = digest(tmp_path), ("embeddings", "codes", source, "--force", "-o")
    assert "over its own source" in tg.fails(*command, tmp_path / "F.jsonl")
    assert "is a folder" in tg.fails(*command, tmp_path / "G.jsonl")
    assert "End its name in .jsonl" in tg.fails(*command, tmp_path / "H.npy")
    with pytest.raises(tokengraft.Error, match="exists already"):
        tokengraft.make_codes(clumps(20)).save(tmp_path / "F.jsonl")
    assert digest(tmp_path) == before


@pytest.fixture
def file(tmp_path):
    tokengraft.make_codes(clumps(30), levels=2, size=4).save(tmp_path / "F.jsonl")
    return tmp_path / "F.jsonl"


@pytest.mark.parametrize(
    "line, cause",
    [
        ("<a_1><b_1><c_0>", "line 31"),
        ('{"text": "<a_1><b_1><c_0>"}', 'line 31 has no "codes"'),
        ('{"codes": [1, -1, 0]}', 'line 31 has no "codes"'),
        ('{"codes": [1, 1]}', "line 31 has 2 codes, but the lines before it have 3"),
        ('{"codes": [1, 1, 0], "text": "<x_1>"}', "line 31 .* spell <a_1><b_1><c_0>"),
        ('{"codes": [1, 4, 0]}', "<b_4>, but that level has only 4 centroids"),
    ],
)
def test_a_bad_line_is_named(file, line, cause):
    file.write_text(file.read_text() + line)
    with pytest.raises(tokengraft.Error, match=cause):
        tokengraft.Codes.open(file)


def test_lines_may_be_reordered_dropped_and_given_more_keys(file):
    lines = [line | {"name": "é"} for line in reversed(lines_of(file))]
    file.write_text("".join(json.dumps(line) + "\r\n\r\n" for line in lines), encoding="utf-8-sig")
    assert tokengraft.Codes.open(file).texts() == [line["text"] for line in lines]
    file.write_text(json.dumps(lines[0]))
    with pytest.warns(tokengraft.TokengraftWarning, match="written with 30"):
        assert "".join(tokengraft.Codes.open(file).tokens()) == lines[0]["text"]


@pytest.mark.filterwarnings("ignore:.* are alike at every level")
def test_centroids_that_are_not_the_files_own_are_refused(file):
    beside, one = file.with_suffix(".centroids.safetensors"), {"version": "1"}
    tokengraft.make_codes(clumps(30), levels=2, size=4, seed=1).save(file.with_name("G.jsonl"))
    tokengraft.make_codes(clumps(30), levels=3, size=3).save(file.with_name("H.jsonl"))
    file.with_name("G.centroids.safetensors").replace(beside)
    for spoil, cause in [
        (lambda: None, "written with other codes"),
        (lambda: file.with_name("H.centroids.safetensors").replace(beside), "written with other codes"),
        (lambda: save_file({"a": np.full((4, 2), np.nan, "f"), "b": np.ones((4, 2), "f")}, beside, one), "finite"),
        (lambda: save_file({"b": np.ones((4, 2), "f")}, beside, one), "in place of the centroids of level a"),
        (lambda: save_file({"a": np.ones((4, 2), "f")}, beside, {"version": "2"}), "version '2'"),
        (beside.unlink, "F.centroids.safetensors.*does not exist"),
    ]:
        spoil()
        with pytest.raises(tokengraft.Error, match=cause):
            tokengraft.Codes.open(file)
