"""Which tokens `adapt` gives an embedding model, and how many."""

import warnings

import pytest
from transformers import AutoTokenizer

import tokengraft
from edit_cases import FINNISH, ids_of, prose, write

TEXT = prose(lines=400, syllables=[FINNISH])


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write(tmp_path_factory.mktemp("corpus") / "corpus.txt", TEXT)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_count_follows_the_budget_and_a_resumed_run_keeps_its_tokens(tg, encoder, tmp_path, family):
    text = TEXT.replace("ä", "a").replace("ö", "o").replace(", 2024.", "")
    command = ["adapt", encoder(family), "--corpus", write(tmp_path / "corpus.txt", text), "--threads", 1]
    short, long = (tg.json(*command, "--steps", n, "-o", tmp_path / name) for name, n in (("short", 2), ("long", 100)))
    with warnings.catch_warnings(action="ignore"):  # Whether so short a run gains depends on the machine's speed.
        timed = tokengraft.adapt(encoder(family), tmp_path / "corpus.txt", tmp_path / "timed", minutes=0.02)
    assert 0 < len(short["added"]) < len(long["added"]) and timed["added"]
    for name in "short", "long", "timed":
        old, new = (len(ids_of(AutoTokenizer.from_pretrained(one), text)) for one in (encoder(family), tmp_path / name))
        assert 2 / 3 < new / old < 1

    longer = [*command, "--steps", 100, "--resume", "-o", tmp_path / "short"]
    assert f"--count (it was {len(short['added'])})" in tg.fails(*longer, "--count", 2000)
    resumed = tg.json(*longer)
    assert resumed["steps"] == 100 and resumed["added"] == short["added"]
    assert resumed["after"]["cosine"] > short["after"]["cosine"]


def test_word_pieces_seldom_end_inside_an_old_one(tg, real, corpus, tmp_path):
    model = real("sentence-transformers/all-MiniLM-L6-v2")
    flags = [model, "--corpus", corpus, "--count", 40]
    tg.run("extend", *flags, "-o", tmp_path / "extended")
    held_out = write(tmp_path / "held-out.txt", prose(seed=1, lines=8, syllables=[FINNISH]))
    result = tg.json("adapt", *flags, "--eval-data", held_out, "--steps", 1, "-o", tmp_path / "adapted")
    assert len(result["added"]) == 40

    def cuts(folder):
        return {
            end for _, end in AutoTokenizer.from_pretrained(folder)(TEXT, return_offsets_mapping=True).offset_mapping
        }

    old, plain, gentle = cuts(model), cuts(tmp_path / "extended"), cuts(tmp_path / "adapted")
    assert len(gentle - old) < len(plain - old) / 2
    assert len(old) - len(gentle) > 0.95 * (len(old) - len(plain))
