"""add-tokens and resize: what happens to tensors and configs."""

import pytest
import torch
import transformers
from tokenizers import Tokenizer

import check_edit
from folders import copy_of, digest, read_json, update_json, update_weights, weights
from make_checkpoint import KINDS

TABLE = "model.embed_tokens.weight"
TOKENS = ["--token", "<tool>", "--token", "zorblax", "--token", "café"]
REAL = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-bert/bert-base-cased",
    "FacebookAI/roberta-base",
    "google-t5/t5-small",
    "google/flan-t5-small",
]


def faults(source, edited):
    return list(check_edit.faults(str(source), str(edited)))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def llama(tiny, tmp_path):
    return copy_of(tiny("llama"), tmp_path / "llama")


@pytest.mark.parametrize("kind", [name for name, kind in KINDS.items() if kind.tokens < 10_000])
def test_transformers_finds_no_fault_in_any_kind(tg, tiny, kind, tmp_path, out):
    before = digest(tiny(kind))
    added = tg.json("add-tokens", tiny(kind), "-o", out, *TOKENS)["added"]
    first = KINDS[kind].tokens
    assert added == {"<tool>": first, "zorblax": first + 1, "café": first + 2}
    assert faults(tiny(kind), out) == []
    assert tg.json("resize", tiny(kind), "-o", tmp_path / "big", "--rows", 1070, "--multiple-of", 8)["new_rows"] == 1072
    assert faults(tiny(kind), tmp_path / "big") == []
    assert digest(tiny(kind)) == before


@pytest.mark.parametrize("name", REAL)
def test_published_models_take_tokens_that_round_trip(tg, real, name, out):
    source = real(name)
    added = tg.json(
        "add-tokens", name, "-o", out, "--no-sync", "--token", "<tool>", "--token", "zorblax", "--token", "zéphyré"
    )["added"]
    assert faults(source, out) == []
    old, new = (transformers.AutoTokenizer.from_pretrained(folder) for folder in (source, out))
    old_file, new_file = (Tokenizer.from_file(str(folder / "tokenizer.json")) for folder in (source, out))
    assert new.convert_tokens_to_ids(list(added)) == list(added.values())
    text = "zorblax saw a zéphyré, and the zorblax left."
    ids = new.encode(text, add_special_tokens=False)
    assert (ids.count(added["zorblax"]), ids.count(added["zéphyré"])) == (2, 1)
    assert new.decode(ids) == text
    assert added["<tool>"] in new.encode("a<tool>b")
    for plain in [*check_edit.TEXTS, " It's over. ", "a <extra_id_0>b</s>c <mask> [MASK]"]:
        assert new(plain, plain).keys() == old(plain, plain).keys()
        assert new.encode(plain, plain) == old.encode(plain, plain)
        # Flan-T5's tokenizer.json and its class disagree on a final space, and the result follows the class.
        assert new_file.encode(plain, plain).ids in (old_file.encode(plain, plain).ids, old.encode(plain, plain))
    assert set(new.all_special_tokens) == set(old.all_special_tokens)


def test_a_padded_table_gives_its_spare_rows_to_new_tokens(tg, tiny, out):
    source = tiny("qwen2-padded")
    report = tg.json("add-tokens", source, "-o", out, "--token", "<a>", "--init", "mean")
    assert (report["old_rows"], report["new_rows"]) == (768, 768)
    old, new = weights(source)[TABLE], weights(out)[TABLE]
    assert torch.equal(new[700], old[:700].double().mean(0).half())
    assert torch.equal(new[701:], old[701:])


def test_resize_cuts_padding_but_never_tokens(tg, tiny, out):
    source = tiny("qwen2-padded")
    assert "at least 700 rows" in tg.fails("resize", source, "-o", out, "--rows", 699)
    assert "over the limit" in tg.fails("resize", source, "-o", out, "--rows", 10**15)
    tg.run("resize", source, "-o", out, "--rows", 700)
    assert faults(source, out) == []


def test_ids_past_the_end_of_the_table_get_rows(tg, llama, out):
    update_weights(llama, {TABLE: weights(llama)[TABLE][:698]})
    update_json(llama / "config.json", vocab_size=698)
    assert "2 ids past the table's end" in tg.run("add-tokens", llama, "-o", out, "--token", "<a>").stderr
    assert weights(out)[TABLE][698:].float().norm(dim=1).gt(0).tolist() == [True] * 3
    assert read_json(out / "tokengraft.json") == {"version": 1, "new_ids": [698, 699, 700]}


def test_a_tied_head_is_stored_as_it_was(tg, llama, tmp_path, out):
    tg.run("add-tokens", llama, "-o", tmp_path / "absent", *TOKENS)
    assert "lm_head.weight" not in weights(tmp_path / "absent")
    update_weights(llama, {"lm_head.weight": weights(llama)[TABLE]})
    tg.run("add-tokens", llama, "-o", out, "--epsilon", 1, *TOKENS)
    assert torch.equal(weights(out)["lm_head.weight"], weights(out)[TABLE])


def test_copies_that_differ_are_untied_whatever_the_config_says(tg, llama, out):
    head = weights(llama)[TABLE] + 1
    update_weights(llama, {"lm_head.weight": head})
    tg.run("add-tokens", llama, "-o", out, "--init", "mvn", *TOKENS)
    torch.testing.assert_close(weights(out)["lm_head.weight"][700].float(), head.float().mean(0), atol=0.01, rtol=0)


@pytest.mark.parametrize("init", ["mvn", "mean", "zeros", "copy:<|bos|>"])
def test_each_initialiser_fills_table_head_and_bias(tg, tiny, init, out):
    source = tiny("phi-head-bias")
    tg.run("add-tokens", source, "-o", out, "--token", "<a>", "--init", init)
    for name in (TABLE, "lm_head.weight", "lm_head.bias"):
        old = weights(source)[name]
        expected = {"zeros": old[0] * 0, "copy:<|bos|>": old[697]}.get(init, old.mean(0))
        torch.testing.assert_close(weights(out)[name][700], expected, atol=2e-5 if init == "mvn" else 1e-7, rtol=0)


@pytest.mark.parametrize("count", [40, 4000], ids=["mixed", "factored"])
def test_new_rows_have_the_spread_that_epsilon_asks_for(tg, tiny, count, out):
    source = tiny("qwen3")
    tg.run("resize", source, "-o", out, "--rows", 700 + count, "--epsilon", 0.25)
    old, new = weights(source)[TABLE], weights(out)[TABLE][700:]
    assert (new - old.mean(0)).square().mean() / old.var(0).mean() == pytest.approx(0.25, rel=0.1)


def test_the_same_seed_gives_the_same_bytes(tg, tiny, tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        tg.run("add-tokens", tiny("qwen3"), "-o", tmp_path / name, "--init", "mvn", "--seed", seed, *TOKENS)
    assert digest(tmp_path / "a") == digest(tmp_path / "b") != digest(tmp_path / "c")


def test_an_unknown_tensor_of_vocabulary_size_is_refused_until_explained(tg, llama, tmp_path, out):
    mystery = torch.randn(3, 700)
    update_weights(llama, {"extra.lookup": mystery})
    assert "--vocab-axis extra.lookup=1" in tg.fails("add-tokens", llama, "-o", out, *TOKENS)
    assert "axis 0" in tg.fails("add-tokens", llama, "-o", out, "--vocab-axis", "extra.lookup=0", *TOKENS)
    tg.run("add-tokens", llama, "-o", out, "--vocab-axis", "extra.*=1", "--init", "mean", *TOKENS)
    expected = torch.cat([mystery, mystery.mean(1, keepdim=True).expand(3, 3)], dim=1)
    torch.testing.assert_close(weights(out)["extra.lookup"], expected)
    tg.run("add-tokens", llama, "-o", tmp_path / "none", "--vocab-axis", "extra.lookup=none", *TOKENS)
    assert torch.equal(weights(tmp_path / "none")["extra.lookup"], mystery)


def test_a_table_with_an_unknown_name_can_be_named(tg, llama, out):
    update_weights(llama, {"model.lexicon": weights(llama)[TABLE], TABLE: None})
    assert "--table NAME" in tg.fails("add-tokens", llama, "-o", out, *TOKENS)
    tg.run("add-tokens", llama, "-o", out, "--table", "model.lexicon", *TOKENS)
    assert len(weights(out)["model.lexicon"]) == 703


def test_a_quantised_table_is_refused_and_other_quantised_tensors_copy_through(tg, llama, tmp_path, out):
    packed = torch.randint(-128, 127, (64, 96), dtype=torch.int8)
    update_weights(llama, {"model.layers.0.mlp.down_proj.weight": packed})
    tg.run("add-tokens", llama, "-o", out, "--init", "mvn", *TOKENS)
    assert torch.equal(weights(out)["model.layers.0.mlp.down_proj.weight"], packed)
    update_weights(llama, {"lm_head.qweight": torch.zeros(8, 700, dtype=torch.int32)})
    assert "quantised" in tg.fails("add-tokens", llama, "-o", tmp_path / "no", *TOKENS)
    update_weights(llama, {"lm_head.qweight": None, TABLE: torch.zeros(700, 64, dtype=torch.int8)})
    assert "quantised" in tg.fails("add-tokens", llama, "-o", tmp_path / "no", *TOKENS)


@pytest.mark.parametrize("init", ["auto", "mvn", "mean", "pieces"])
def test_a_row_that_is_not_finite_is_named_and_nothing_is_written(tg, llama, tmp_path, out, init):
    table = weights(llama)[TABLE]
    table[123, 4] = float("inf")
    update_weights(llama, {TABLE: table})
    assert f"'{TABLE}': Row 123" in tg.fails("add-tokens", llama, "-o", out, *TOKENS, "--init", init)
    assert list(tmp_path.iterdir()) == [llama]


def test_link_shares_untouched_shards_only(tg, tiny, tmp_path, out):
    source = copy_of(tiny("llama-untied-sharded"), tmp_path / "source")
    before = digest(source)
    tg.run("add-tokens", source, "-o", out, "--link", *TOKENS)
    index = read_json(out / "model.safetensors.index.json")
    touched = {index["weight_map"][name] for name in (TABLE, "lm_head.weight")}
    shards = set(index["weight_map"].values())
    assert {shard for shard in shards if (out / shard).samefile(source / shard)} == shards - touched != set()
    assert index["metadata"]["total_size"] == sum(t.nbytes for t in weights(out).values())
    assert digest(source) == before
    assert faults(source, out) == []


def test_a_dry_run_reports_and_writes_nothing(tg, tiny, tmp_path, out):
    assert tg.json("add-tokens", tiny("gpt2"), "-o", out, "--dry-run", "--multiple-of", 64, *TOKENS)["new_rows"] == 704
    assert list(tmp_path.iterdir()) == []


def test_the_examples_edit_a_model(example, tiny, tmp_path, out):
    assert "<tool> has id 700" in example("add_tokens", tiny("gpt2"), out)
    assert "[700, 64] -> [704, 64]" in example("resize_vocabulary", tiny("bert"), tmp_path / "padded")
    assert faults(tiny("gpt2"), out) == faults(tiny("bert"), tmp_path / "padded") == []
