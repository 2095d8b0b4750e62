"""Adapters that we write and adapters that PEFT writes, run by both and merged."""

import functools
import json

import peft
import pytest
import torch
from transformers import AutoTokenizer

from folders import copy_of, digest, read_json, update_json, weights
from training import (
    IDS,
    distance,
    gradient_pairs,
    id_lists,
    load,
    load_peft,
    metrics,
    our_logits,
    their_logits,
    their_loss,
    write_ids,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
FAST = ["--seq-len", 128, "--threads", 1, "--no-sync"]
KINDS = ["llama", "llama-untied-sharded", "gpt2"]
ROWS = [698, 5, 697]
"""Not the padding id, whose input row transformers gives no gradient."""
PARTS = {
    "both": ["--rows", "698,5,697", "--lora-rank", 4, "--weight-decay", 0.1],
    "rows": ["--rows", "698,5,697", "--weight-decay", 0.1],
    "rslora": ["--lora-rank", 4, "--lora-alpha", 3, "--rslora"],
    "tables": ["--rows", "all"],
    "tables-and-lora": ["--rows", "all", "--lora-rank", 2],
}
EXAMPLES = id_lists(12)


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    return write_ids(tmp_path_factory.mktemp("data") / "ids.jsonl", EXAMPLES)


@pytest.fixture(scope="module")
def trained(tg, tiny, lines, tmp_path_factory):
    @functools.cache
    def make(kind, parts="both"):
        out = tmp_path_factory.mktemp("trained") / "adapter"
        tg.run("train", tiny(kind), "--data", lines, "-o", out, *PARTS[parts], "--steps", 3, "--lr", 0.01, *FAST)
        return out

    return make


def assert_all_agree(tg, base, adapter, merged):
    theirs = their_logits(load_peft(base, adapter))
    assert distance(theirs, their_logits(load(base))) > 0.01
    assert distance(our_logits(tg, base, adapter), theirs) < 1e-4
    tg.run("merge", base, "--adapter", adapter, "-o", merged, "--dtype", "f32", "--no-sync")
    assert distance(their_logits(load(merged)), theirs) < 1e-4


@pytest.mark.parametrize("ops", ["tuned", "reference"])
@pytest.mark.parametrize("kind", KINDS)
def test_loss_and_gradients_equal_pefts(tg, tiny, trained, lines, tmp_path, kind, ops):
    flags = ["--ops", ops, "--steps", 1, "--lr", 0, "--clip", 0, "--batch-size", 1, "--seq-len", 512]
    tg.run("train", tiny(kind), "--adapter", trained(kind), "--data", lines, "-o", tmp_path, *flags)
    model = load_peft(tiny(kind), trained(kind), is_trainable=True)
    loss = their_loss(model, [(ids, 1) for ids in EXAMPLES])
    loss.backward()
    assert metrics(tmp_path)[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)

    for ours, theirs in gradient_pairs(tmp_path, [each for each in model.parameters() if each.grad is not None]):
        assert distance(ours, theirs) < 1e-4


def test_steps_follow_pytorchs_adamw_with_warm_up_decay_clipping_and_a_rate_for_rows(
    tg, tiny, trained, lines, tmp_path
):
    base, start = tiny("llama-untied-sharded"), trained("llama-untied-sharded")
    flags = ["--steps", 4, "--lr", 0.002, "--rows-lr", 0.01, "--warmup", 0.25, "--decay", "linear", "--clip", 0.1]
    sizes = ["--weight-decay", 0.5, "--batch-size", 1, "--seq-len", 512]
    tg.run("train", base, "--adapter", start, "--data", lines, "-o", tmp_path, *flags, *sizes)

    model = load_peft(base, start, is_trainable=True)
    named = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    groups = [
        {"params": [parameter for name, parameter in named.items() if ("lora_" in name) == is_lora], "lr": rate}
        for is_lora, rate in ((True, 0.002), (False, 0.01))
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.5)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, [1 / 2, 1, 2 / 3, 1 / 3, 0].__getitem__)
    for step in metrics(tmp_path):
        loss = their_loss(model, [(ids, 1) for ids in EXAMPLES])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(named.values(), 0.1).item()
        assert (step["loss"], step["gradient_norm"]) == pytest.approx((loss.item(), norm), rel=1e-4)
        assert norm > 0.1
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    assert distance(our_logits(tg, base, tmp_path), their_logits(model)) < 1e-4


@pytest.mark.parametrize("parts", PARTS)
@pytest.mark.parametrize("kind", KINDS)
def test_we_peft_and_the_merge_give_the_same_logits(tg, tiny, trained, tmp_path, kind, parts):
    assert_all_agree(tg, tiny(kind), trained(kind, parts), tmp_path / "merged")


def test_peft_keeps_the_tie_of_whole_tables(tiny, trained):
    model = load_peft(tiny("llama"), trained("llama", "tables-and-lora"), is_trainable=True)
    assert model.get_input_embeddings().weight is model.get_output_embeddings().weight


def test_options_that_peft_ignores_change_nothing(tg, tiny, trained, tmp_path):
    adapter = copy_of(trained("llama"), tmp_path / "adapter")
    update_json(adapter / "adapter_config.json", fan_in_fan_out=True, corda_config={"corda_method": "kpm"})
    assert_all_agree(tg, tiny("llama"), adapter, tmp_path / "merged")


@pytest.mark.parametrize("kind", KINDS)
def test_untrained_rows_and_tensors_keep_their_bits_under_weight_decay(tg, tiny, trained, tmp_path, kind):
    report = tg.json("merge", tiny(kind), "--adapter", trained(kind, "rows"), "-o", tmp_path / "merged")
    old, new = weights(tiny(kind)), weights(tmp_path / "merged")
    changed = [name for name in old if not old[name].equal(new[name])]
    assert len(changed) == report["tensors_changed"] == (2 if "untied" in kind else 1)
    for name in changed:
        assert old[name].ne(new[name]).any(1).nonzero().flatten().tolist() == sorted(ROWS)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("llama", peft.LoraConfig(r=3, target_modules=r".*\.1\..*(q|down)_proj", trainable_token_indices=ROWS)),
        ("llama", peft.TrainableTokensConfig(token_indices=ROWS)),
        ("llama", peft.LoraConfig(r=2, modules_to_save=["lm_head"])),
        ("llama-untied-sharded", peft.LoraConfig(r=2, trainable_token_indices=ROWS)),
        ("llama-untied-sharded", peft.LoraConfig(r=2, trainable_token_indices={"embed_tokens": [5], "lm_head": [3]})),
        ("llama-untied-sharded", peft.LoraConfig(r=2, target_modules=["lm_head", "v_proj"], use_rslora=True)),
        ("llama", peft.LoraConfig(r=2, modules_to_save=["embed_tokens"], ensure_weight_tying=True)),
        ("llama", peft.LoraConfig(r=2, modules_to_save=["embed_tokens", "lm_head"], ensure_weight_tying=True)),
        ("gpt2", peft.LoraConfig(r=2, modules_to_save=["wte"], ensure_weight_tying=True)),
        ("gpt2", peft.LoraConfig(r=2, lora_alpha=5, target_modules="all-linear", fan_in_fan_out=True)),
        ("gemma3", peft.LoraConfig(r=2, layers_to_transform=[0, 2], target_modules=["k_proj", "up_proj"])),
    ],
)
def test_what_peft_writes_runs_and_merges(tg, tiny, tmp_path, kind, config):
    torch.manual_seed(0)
    model = peft.get_peft_model(load(tiny(kind)), config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.add_(torch.randn_like(parameter) * 0.1)
    model.save_pretrained(tmp_path / "adapter", safe_serialization=kind != "gpt2")
    assert_all_agree(tg, tiny(kind), tmp_path / "adapter", tmp_path / "merged")


@pytest.mark.parametrize("option", [{"init_lora_weights": "pissa"}, {"new": 1}])
def test_an_option_that_we_lack_is_refused_by_name(tg, tiny, trained, tmp_path, option):
    adapter = copy_of(trained("llama"), tmp_path / "adapter")
    update_json(adapter / "adapter_config.json", **option)
    assert f"'{next(iter(option))}'" in tg.fails("merge", tiny("llama"), "--adapter", adapter, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_merge_reports_its_rounding(tg, tiny, trained, tmp_path):
    base, command = tiny("llama"), ["merge", tiny("llama"), "--adapter", trained("llama"), "-o"]
    report = tg.json(*command, tmp_path / "bf16")
    assert tg.json(*command, tmp_path / "f32", "--dtype", "f32")["largest_rounding"] == 0
    old, rounded, exact = (
        torch.cat([tensor.flatten().double() for _, tensor in sorted(weights(folder).items())])
        for folder in (base, tmp_path / "bf16", tmp_path / "f32")
    )
    assert report["largest_rounding"] == pytest.approx((rounded - exact).abs().max().item())
    assert report["relative_rounding"] == pytest.approx(((rounded - exact).norm() / (exact - old).norm()).item(), 1e-3)


def test_rows_only_leaves_a_plain_lora_for_the_merged_base(tg, tiny, trained, tmp_path):
    base, adapter, out = tiny("llama"), trained("llama"), tmp_path / "out"
    tg.run("merge", base, "--adapter", adapter, "-o", out, "--rows-only", "--dtype", "f32")
    assert not read_json(out / "lora" / "adapter_config.json").get("trainable_token_indices")
    assert distance(their_logits(load_peft(out, out / "lora")), our_logits(tg, base, adapter)) < 1e-4


def test_merging_head_rows_keeps_the_heads_bias(tg, tiny, tmp_path):
    base = tiny("phi-head-bias")
    config = peft.LoraConfig(target_modules=["q_proj"], trainable_token_indices={"lm_head": [3]})
    model = peft.get_peft_model(load(base), config)
    (row,) = (p for name, p in model.named_parameters() if "trainable_tokens_delta" in name)
    row.data.fill_(0.5)
    model.save_pretrained(tmp_path / "adapter")
    assert "bias" in tg.run("merge", base, "--adapter", tmp_path / "adapter", "-o", tmp_path / "out").stderr
    merged = weights(tmp_path / "out")
    assert merged["lm_head.weight"][3].eq(0.5).all()
    assert merged["lm_head.bias"].equal(weights(base)["lm_head.bias"])


def test_an_adapter_grows_a_base_that_lacks_its_tokens_or_gives_both_sizes(tg, tiny, tmp_path):
    base, grown, ids = tiny("llama-untied-sharded"), tmp_path / "grown", [*IDS, 700, 5]
    tg.run("add-tokens", base, "-o", grown, "--role", "eos=<|done|>")
    train = ["train", grown, "--data", write_ids(tmp_path / "ids.jsonl", [ids]), "--lora-rank", 2, *FAST]
    tg.run(*train, "-o", tmp_path / "rows", "--rows", "new", "--lr", 0.01)
    before = digest(base)
    tg.run("merge", base, "--adapter", tmp_path / "rows", "-o", tmp_path / "merged")
    theirs = their_logits(load_peft(grown, tmp_path / "rows"), ids)
    assert distance(our_logits(tg, base, tmp_path / "rows", ids), theirs) < 1e-4
    assert distance(their_logits(load(tmp_path / "merged"), ids), theirs) < 1e-4
    assert AutoTokenizer.from_pretrained(tmp_path / "merged").eos_token_id == 700
    assert "700" in json.dumps(read_json(tmp_path / "merged" / "generation_config.json")["eos_token_id"])
    assert digest(base) == before
    resized = load(base)
    resized.resize_token_embeddings(len(AutoTokenizer.from_pretrained(tmp_path / "rows")))
    assert distance(their_logits(peft.PeftModel.from_pretrained(resized, tmp_path / "rows"), ids), theirs) < 1e-4

    tg.run(*train, "-o", tmp_path / "lora", "--rows", "none")
    message = tg.fails("merge", base, "--adapter", tmp_path / "lora", "-o", tmp_path / "refused")
    assert "701 tokens" in message and "of 700" in message


def test_whole_tables_are_refused_on_a_base_whose_ids_moved(tg, tiny, trained, tmp_path):
    pruned, adapter = tmp_path / "pruned", trained("llama", "tables")
    tg.run("prune", tiny("llama"), "--size", 400, "-o", pruned)
    message = tg.fails("merge", pruned, "--adapter", adapter, "-o", tmp_path / "out")
    assert "700 tokens" in message and "of 400" in message


def test_a_merge_refuses_rows_that_it_cannot_vouch_for(tg, tiny, lines, tmp_path):
    pruned, grown, adapter = (tmp_path / name for name in ("pruned", "grown", "adapter"))
    tg.run("add-tokens", tiny("llama"), "--token", "<a>", "--token", "<b>", "-o", grown)
    tg.run("train", grown, "--data", lines, "-o", adapter, "--rows", "5,700", "--steps", 1, *FAST)
    tg.run("prune", grown, "--size", 701, "-o", pruned)
    for file in adapter.glob("tokenizer*"):
        file.unlink()
    grown.rename(tmp_path / "moved")
    assert "moved this model's ids" in tg.fails("merge", pruned, "--adapter", adapter, "-o", tmp_path / "b")
