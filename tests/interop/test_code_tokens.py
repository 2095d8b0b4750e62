"""`add-tokens --codes`, judged by transformers and llama.cpp."""

import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokengraft
from edit_cases import SMOL, TABLE, ids_of
from folders import digest, weights
from gguf_edits import Stored, require_kept
from test_codes import clumps
from test_edit_rows import DISTIL, TEXT
from test_gguf import llama_ids


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """Its vectors are as wide as the tiny models, and have collisions."""
    path = tmp_path_factory.mktemp("codes") / "F.jsonl"
    tokengraft.make_codes(clumps(300, width=64), size=12).save(path)
    return path


@pytest.fixture(scope="module")
def codes(file):
    return tokengraft.Codes.open(file)


def code_ids(codes, added):
    return [
        [added[f"<{'abcd'[level]}_{number}>"] for level, number in enumerate(code)] for code in codes.codes.tolist()
    ]


@pytest.mark.parametrize("kind", [SMOL, "llama2", "mistral", "gemma", "llama3", "albert"])
def test_a_code_is_exactly_its_tokens_and_decodes_to_itself(around, codes, tmp_path, kind):
    edit = tokengraft.add_tokens(around(kind), codes=codes)
    tokengraft.save(tokengraft.apply(edit, around(kind)), tmp_path / "out", sync=False)
    old, new = AutoTokenizer.from_pretrained(around(kind)), AutoTokenizer.from_pretrained(tmp_path / "out")
    texts, ids = codes.texts(), code_ids(codes, edit.added)
    assert list(edit.added) == codes.tokens() and {each for code in ids for each in code} == set(edit.new_ids)
    assert new(texts, add_special_tokens=False).input_ids == ids
    assert tokengraft.load_tokenizer(tmp_path / "out").encode_batch(texts, add_special_tokens=False) == ids
    assert new.batch_decode(ids, skip_special_tokens=True) == texts
    assert ids_of(new, texts[0] + texts[1]) == ids[0] + ids[1]
    assert ids_of(new, old_text := f"{TEXT} <a_> <a_12> a_1") == ids_of(old, old_text)


@pytest.mark.parametrize("kind", ["llama", "llama-untied-sharded", "phi-head-bias"])
def test_rows_lie_as_the_centroids_do_among_the_old_rows(tg, tiny, file, codes, tmp_path, kind):
    added = tg.json("add-tokens", tiny(kind), "--codes", file, "-o", tmp_path / "out")["added"]
    before, after = weights(tiny(kind)), weights(tmp_path / "out")
    assert all(torch.equal(after[name][: len(old)], old) for name, old in before.items())
    for name in {TABLE, "lm_head.weight"} & after.keys():
        old, table = before[name].float(), after[name].float()
        reach, new = (old - old.mean(0)).norm(dim=1), table[len(old) :]
        assert (new - old.mean(0)).norm(dim=1).max() < 2 * reach.mean()
        assert torch.pdist(new).min() > 0.1 * reach.mean()
        for level, centroids in zip("abc", codes.centroids, strict=True):
            rows = table[[added[f"<{level}_{number}>"] for number in range(12)]]
            assert torch.corrcoef(torch.stack([torch.pdist(rows), torch.pdist(centroids)]))[0, 1] > 0.95
    if kind == "phi-head-bias":
        assert torch.allclose(after["lm_head.bias"][min(added.values()) :], before["lm_head.bias"].mean())


@pytest.mark.parametrize("name, width", [(DISTIL, 768), ("EleutherAI/pythia-160m", 384)], ids=["tied", "untied"])
def test_old_text_keeps_its_predictions(real, name, width):
    """Vectors of the model's own width are no rows of it either."""
    model = AutoModelForCausalLM.from_pretrained(real(name), dtype=torch.float32)
    edit = tokengraft.add_tokens(real(name), codes=tokengraft.make_codes(clumps(1000, width)))
    edited = tokengraft.apply(edit, real(name))
    rows = edited.tensor("transformer.wte.weight" if name == DISTIL else "embed_out.weight")[edit.new_ids].float()
    with torch.no_grad():
        states = model.base_model(**AutoTokenizer.from_pretrained(real(name))(TEXT, return_tensors="pt"))[0][0]
        logits = torch.cat([model.get_output_embeddings()(states), states @ rows.T], 1)
    assert len(rows) >= 768 and logits.softmax(1)[:, -len(rows) :].sum(1).max() < 0.005


def test_one_far_vector_does_not_crowd_the_other_rows_together(tiny):
    vectors, folder = clumps(100), tiny("llama-untied-sharded")
    vectors[0] *= 100
    edit = tokengraft.add_tokens(folder, codes=tokengraft.make_codes(vectors, size=12))
    distances = torch.pdist(tokengraft.apply(edit, folder).tensor(TABLE)[edit.new_ids[:12]])
    assert distances.max() < 5 * distances.min()


def test_codes_join_other_tokens_and_follow_a_named_initialiser(tiny, file, codes):
    folder = tiny("qwen3")
    edit = tokengraft.add_tokens(folder, ["<item>"], vectors=torch.zeros(1, 64), codes=file, init="copy:a")
    table = tokengraft.apply(edit, folder).tensor(TABLE)
    assert list(edit.added) == ["<item>", *codes.tokens()] and not table[edit.new_ids[0]].any()
    assert (table[edit.new_ids[1:]] == table[tokengraft.load_tokenizer(folder).id_of("a")]).all()


def test_a_token_cannot_stand_for_two_things(tg, tiny, file, codes):
    grown = tokengraft.apply(tokengraft.add_tokens(tiny("llama"), ["<b_3>"]), tiny("llama"))
    with pytest.raises(tokengraft.Error, match="'<b_3>' is token 700 already"):
        tokengraft.add_tokens(grown, codes=codes)
    with pytest.raises(tokengraft.Error, match="'<a_0>' is one of the tokens of"):
        tokengraft.add_tokens(tiny("llama"), ranges=[("<a_{}>", 2)], codes=codes)
    before = digest(file.parent)
    assert "own source" in tg.fails("add-tokens", tiny("llama"), "--codes", file, "-o", file.parent, "--force")
    assert digest(file.parent) == before


def test_a_gguf_file_gets_the_rows_that_its_folder_does(tg, tiny, file, codes, tmp_path):
    folder, source, out = tiny("llama-untied-sharded"), tmp_path / "source.gguf", tmp_path / "out.gguf"
    tg.run("convert", folder, "-o", source, "--dtype", "f32")
    added = tg.json("add-tokens", source, "--codes", file, "-o", out)["added"]
    require_kept(source, out)
    ids = code_ids(codes, added)
    assert llama_ids(out, "".join(codes.texts()[:3]))[-12:] == ids[0] + ids[1] + ids[2]
    edited, stored = tokengraft.apply(tokengraft.add_tokens(folder, codes=codes), folder), Stored(out)
    for theirs, ours in ("token_embd.weight", TABLE), ("output.weight", "lm_head.weight"):
        assert stored.values(theirs) == pytest.approx(edited.tensor(ours).numpy(), abs=1e-5)


def test_the_example_recommends_ten_different_items(launch, desk):
    script = Path(__file__).parents[2] / "examples/recommend_items.py"
    lines = launch(sys.executable, script, "items.txt", "histories.txt", "out").splitlines()
    scores, items = zip(*(line.split("\t") for line in lines[-10:]), strict=True)
    assert len(set(items) & set((desk / "items.txt").read_text().splitlines())) == 10
    assert list(scores) == sorted(scores, key=float, reverse=True) and lines[0].startswith("Hit rate")
