"""New rows can be told apart, and do not outweigh the old ones in a head."""

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import tokengraft
from edit_cases import SMOL, TABLE
from folders import copy_of, update_json, update_weights, weights

DISTIL = "distilbert/distilgpt2"
TEXT = "It was late in the year, and the farmers had brought in most of their wheat before the first frost came."


def table_of(folder):
    return next(t for name, t in weights(folder).items() if name.endswith(("wte.weight", TABLE))).float()


def swamping(tg, folder, code=0):
    return [f for f in tg.json("doctor", folder, code=code)["findings"] if f["code"] == "swamping-rows"]


@pytest.mark.parametrize(
    "name, count, width", [(DISTIL, 16, 32), (DISTIL, 16, 768), (DISTIL, 900, 1024), (SMOL, 16, 576)]
)
def test_vectors_in_a_tied_head_leave_old_text_alone_and_keep_their_neighbours(tg, real, tmp_path, name, count, width):
    vectors, out = torch.randn(count, width, generator=torch.Generator().manual_seed(0)), tmp_path / "out"
    vectors[count // 2 :] = vectors[: count // 2] + 0.3 * vectors[count // 2 :]
    np.save(tmp_path / "v.npy", vectors.numpy())
    tg.run("add-tokens", real(name), "--range", "<a{}>", count, "--vectors", tmp_path / "v.npy", "-o", out)
    model = AutoModelForCausalLM.from_pretrained(out, dtype=torch.float32)
    with torch.no_grad():
        logits = model(**AutoTokenizer.from_pretrained(out)(TEXT, return_tensors="pt")).logits[0]
    assert logits.softmax(1)[:, -count:].sum(1).max() < 0.005
    ratios = torch.pdist(table_of(out)[-count:]) / torch.pdist(vectors)
    assert ratios.max() / ratios.min() < (1.02 if count < 768 else 1.2)


def test_vectors_that_suit_a_tied_head_are_taken_as_they_are(real):
    table = table_of(real(DISTIL))
    vectors = (table[30000:30008] + table[40000:40008]) / 2
    edit = tokengraft.add_tokens(real(DISTIL), ranges=[("<a{}>", 8)], vectors=vectors)
    assert torch.equal(tokengraft.apply(edit, real(DISTIL)).tensor("transformer.wte.weight")[-8:], vectors)


def test_doctor_finds_rows_that_swamp_the_rest(tg, real, tmp_path):
    grown = tmp_path / "grown"
    tg.run("add-tokens", real(DISTIL), "--range", "<a{}>", 16, "-o", grown)
    assert swamping(tg, grown) == []
    table = table_of(grown)
    table[-16:] = table.mean(0) + table.std() * torch.randn(16, 768, generator=torch.Generator().manual_seed(0))
    update_weights(grown, {"transformer.wte.weight": table})
    (grown / "tokengraft.json").unlink()  # As if another tool had added them.
    [found] = swamping(tg, grown, code=1)
    assert found["severity"] == "error" and found["ids"] == list(range(50257, 50273))


def test_a_model_that_cannot_run_is_judged_by_where_its_rows_lie(tg, tiny, tmp_path):
    source, out = copy_of(tiny("llama"), tmp_path / "source"), tmp_path / "out"
    update_json(source / "config.json", model_type="cohere")
    vectors = 3 * torch.randn(4, 64, generator=torch.Generator().manual_seed(0))
    np.save(tmp_path / "v.npy", vectors.numpy())
    tg.run("add-tokens", source, "--range", "<a{}>", 4, "--vectors", tmp_path / "v.npy", "-o", out)
    assert swamping(tg, out) == []
    update_weights(out, {TABLE: torch.cat([table_of(source), vectors]).bfloat16()})
    assert [(f["severity"], f["ids"]) for f in swamping(tg, out)] == [("warning", [700, 701, 702, 703])]


def test_pieces_of_a_tokenizer_that_cannot_run_are_refused_only_if_asked_for(tg, tiny, tmp_path):
    source, out = copy_of(tiny("llama"), tmp_path / "source"), tmp_path / "out"
    update_json(source / "tokenizer.json", pre_tokenizer={"type": "UnicodeScripts"})
    adding = ("add-tokens", source, "--token", "zebrafish", "-o", out)
    assert "UnicodeScripts" in tg.fails(*adding, "--init", "pieces") and not out.exists()
    assert "blend" in tg.run(*adding).stderr
    assert len(table_of(out)) == len(table_of(source)) + 1


def test_a_row_just_off_the_point_where_unmet_rows_lie_was_trained(tg, tiny, tmp_path):
    """As Granite 4's role tokens are."""
    folder = copy_of(tiny("llama"), tmp_path / "model")
    table = table_of(folder)
    table[600:640] = table[600]
    table[639] += 0.06 * (table[1] - table.mean(0))
    update_weights(folder, {TABLE: table.bfloat16()})
    named = {i for f in tg.json("doctor", folder)["findings"] if f["code"].endswith("-rows") for i in f["ids"]}
    assert named == set(range(600, 639))


@pytest.mark.parametrize("kind", ["llama", "llama-untied-sharded"])
def test_runs_of_one_character_get_rows_of_their_own(tg, tiny, tmp_path, kind):
    merges = [(c * n, c * n) for c in "Ġ=Ċ" for n in (1, 2, 4)] + [("Ġ" * 4, "="), ("Ġ" * 8, "=")]
    texts = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    backend = Tokenizer(models.BPE({text: i for i, text in enumerate(texts)}, merges))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>").save_pretrained(tmp_path / "donor")
    tg.run("transplant", tiny(kind), "--donor", tmp_path / "donor", "-o", tmp_path / "out")
    for name, table in weights(tmp_path / "out").items():
        if name in (TABLE, "lm_head.weight"):
            rows = table[: len(texts)].float()
            assert torch.pdist(rows).min() > 0.1 * (rows - rows.mean(0)).norm(dim=1).median()
