import csv
import json

import numpy
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import check_edit
from folders import copy_of, read_json, weights

TABLE = "model.embed_tokens.weight"
AWKWARD = ["a\tb", "two words", 'say "x"', "line\nend\r", "back\\n", "=1+1", "no\u00a0break\u2028"]


@pytest.mark.parametrize("kind", ["tied", "untied"])
def test_the_stored_llopa_folder_imports_and_exports_to_the_same_tensors(tg, data, kind, tmp_path):
    case = data / "llopa" / kind
    expected = load_file(case / "expected.safetensors")
    report = tg.json("embeddings", "import", case / "model", "--from", case / "best", "-o", tmp_path / "model")
    assert (report["old_rows"], report["new_rows"]) == (400, 405)
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype="auto")
    assert torch.equal(model.get_input_embeddings().weight, expected["input_embeddings"])
    assert torch.equal(model.lm_head.weight, expected.get("lm_head", expected["input_embeddings"]))
    assert check_edit.is_tied(model) == (kind == "tied")

    tg.run("embeddings", "export", tmp_path / "model", "-o", tmp_path / "again")
    ours, theirs = (
        torch.load(folder / "embeddings.pt", weights_only=True) for folder in (tmp_path / "again", case / "best")
    )
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["tied", "untied"])
def test_statistics_match_the_stored_ones(tg, data, kind, tmp_path):
    case = data / "llopa" / kind
    report = tg.json("embeddings", "stats", case / "model", "-o", tmp_path / "stats.safetensors")
    expected = load_file(case / "expected.safetensors")
    torch.testing.assert_close(
        load_file(tmp_path / "stats.safetensors"),
        {k: expected[k] for k in ("mean", "covariance")},
        atol=1e-12,
        rtol=1e-9,
    )
    assert report["spread"] == pytest.approx(expected["covariance"].trace().sqrt().item())
    assert report["max_norm"] == pytest.approx(weights(case / "model")[TABLE].double().norm(dim=1).max().item())


def test_a_grown_model_travels_through_its_backbone_with_bias_and_tokenizer(tg, tiny, tmp_path):
    base, grown, folder = tiny("phi-head-bias"), tmp_path / "grown", tmp_path / "llopa"
    tg.run("add-tokens", base, "-o", grown, "--token", "<a>", "--init", "copy:e")
    tg.run("embeddings", "export", grown, "-o", folder)
    assert set(torch.load(folder / "embeddings.pt", weights_only=True)) == {
        "input_embeddings",
        "lm_head",
        "lm_head_bias",
    }
    assert read_json(folder / "backbone.json") == {"backbone": str(grown)}
    (folder / "backbone.json").write_text(json.dumps({"backbone": str(base)}))
    AutoTokenizer.from_pretrained(grown).save_pretrained(folder)
    tg.run("embeddings", "import", "--from", folder, "-o", tmp_path / "out")
    tg.run("diff", grown, tmp_path / "out")


def test_an_import_that_does_not_fit_is_refused(tg, tiny, tmp_path):
    def refusal(content):
        torch.save(content, tmp_path / "embeddings.pt")
        return tg.fails("embeddings", "import", tiny("llama"), "--from", tmp_path, "-o", tmp_path / "out")

    assert "nothing to load" in tg.fails(
        "embeddings", "import", tiny("llama"), "--from", tmp_path, "-o", tmp_path / "out"
    )
    table = torch.randn(700, 64)
    assert "needs [700, 64]" in refusal({"input_embeddings": table[:, :32]})
    assert "at least 700 rows" in refusal({"input_embeddings": table[:600]})
    assert "head is tied" in refusal({"input_embeddings": table, "lm_head": table + 1})
    assert "row 9 holds NaN" in refusal({"input_embeddings": table.index_fill(0, torch.tensor(9), torch.nan)})
    assert not (tmp_path / "out").exists()


def test_export_and_specials_share_a_folder_and_replace_nothing_unasked(tg, tiny, tmp_path):
    source = tiny("llama-untied-sharded")
    (tmp_path / "notes.txt").write_text("mine")
    tg.run("embeddings", "export", source, "-o", tmp_path, "--no-lm-head")
    tg.run("specials", "init", source, "-o", tmp_path, "--count", 4)
    assert list(torch.load(tmp_path / "embeddings.pt", weights_only=True)) == ["input_embeddings"]
    specials = torch.load(tmp_path / "llopa_specials.pt", weights_only=True)
    assert (specials["llopa_num_specials"], specials["llopa_num_layers"]) == (4, 3)
    mean = weights(source)[TABLE].mean(0)
    torch.testing.assert_close(torch.stack(specials["tensors"]), mean.expand(3, 4, 64), atol=2e-5, rtol=0)
    assert len(torch.cat(specials["tensors"]).unique(dim=0)) == 12

    assert "exists already" in tg.fails("embeddings", "export", source, "-o", tmp_path)
    (tmp_path / "embeddings.pt").unlink()
    assert "backbone.json" in tg.fails("embeddings", "export", tiny("gpt2"), "-o", tmp_path)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["backbone.json", "llopa_specials.pt", "notes.txt"]


def read_export(path, form):
    if form == "safetensors":
        with safe_open(path, "pt") as file:
            return json.loads(file.metadata()["tokens"]), file.get_tensor("embeddings").float()
    if form == "npy":
        return read_json(path.with_suffix(".tokens.json"))["tokens"], torch.from_numpy(numpy.load(path))
    lines = path.read_text(encoding="utf-8").splitlines()
    if form == "word2vec":
        assert lines.pop(0) == f"{len(lines)} 64"
    rows = [line.split() for line in lines] if form == "word2vec" else list(csv.reader(lines, delimiter="\t"))
    assert form == "word2vec" or not any(row[0][0] in "=+-@" for row in rows)
    return [json.loads(f'"{row[0]}"') for row in rows], torch.tensor([[float(x) for x in row[1:]] for row in rows])


@pytest.mark.parametrize("form", ["safetensors", "npy", "word2vec", "tsv"])
def test_every_format_gives_back_the_tokens_and_their_rows(tg, tiny, form, tmp_path):
    model = tmp_path / "model"
    tg.run("add-tokens", tiny("llama"), "-o", model, "--epsilon", 1, *(f"--token={token}" for token in AWKWARD))
    table = weights(model)[TABLE].float()
    tg.run("embeddings", "export", model, "-o", tmp_path / "all.out", "--format", form)
    tokens, rows = read_export(tmp_path / "all.out", form)
    assert tokens == AutoTokenizer.from_pretrained(model).convert_ids_to_tokens(range(707))
    assert torch.equal(rows, table)

    tg.run(
        "embeddings", "export", model, "-o", tmp_path / "two.out", "--format", form, "--token", "a\tb", "--token", " "
    )
    chosen, rows = read_export(tmp_path / "two.out", form)
    assert chosen == ["a\tb", "Ġ"]
    assert torch.equal(rows, table[[700, tokens.index("Ġ")]])


def test_neighbors_are_the_nearest_rows_by_cosine_without_padding(tg, tiny):
    source = tiny("qwen2-padded")
    report = tg.json("embeddings", "neighbors", source, "--token", "e", "-k", 5)
    table = weights(source)[TABLE][:700].double()
    cosines, ids = torch.cosine_similarity(table, table[report["id"]][None]).topk(6)
    assert [n["id"] for n in report["neighbors"]] == ids[1:].tolist()
    assert [n["cosine"] for n in report["neighbors"]] == pytest.approx(cosines[1:].tolist())
    assert "not one token" in tg.fails("embeddings", "neighbors", source, "--token", "no such")


def test_the_examples_extract_save_and_restore(example, tiny, tmp_path):
    source = copy_of(tiny("llama"), tmp_path / "model")
    example("extract_embeddings", source, "e", tmp_path / "table.npy")
    assert torch.equal(torch.from_numpy(numpy.load(tmp_path / "table.npy")), weights(source)[TABLE].float())

    before, trained, restored = (
        float(line.split()[-1]) for line in example("own_training_loop", tmp_path / "run").splitlines()
    )
    assert restored == trained < before / 4
    assert torch.load(tmp_path / "run" / "embeddings.pt", weights_only=True)["input_embeddings"].shape == (104, 16)
