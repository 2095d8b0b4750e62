"""Every command on every family, against transformers and PEFT. The logits are in test_forward.py."""

import re
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file

import embedding_models
from edit_cases import prose, write
from families import CASES, EXAMPLES, FAMILIES, ROWS, TOWER, random_adapter
from folders import read_json, update_json, weights
from make_checkpoint import KINDS
from training import (
    commas,
    distance,
    gradient_pairs,
    id_lists,
    load,
    load_peft,
    our_logits,
    swap_factors,
    their_logits,
    their_loss,
    write_ids,
    write_lines,
)

FAST = ["--threads", 1, "--no-sync"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_ids(tmp_path_factory.mktemp("families") / "ids.jsonl", EXAMPLES)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write(tmp_path_factory.mktemp("families") / "corpus.txt", prose(lines=60))


@pytest.mark.parametrize("kind", FAMILIES)
def test_cached_decoding_gives_transformers_ids(tg, tiny, kind):
    prompt, steps = EXAMPLES[1][:52], 24
    # Where LongRoPE switches, transformers drops its cache and reads only the last token again.
    options = dict(do_sample=False, max_new_tokens=steps, eos_token_id=None, use_cache=kind != "phi3")
    theirs = load(tiny(kind)).generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()
    for ops in "tuned", "reference":
        flags = ["--temp", 0, "--steps", steps, "--ignore-eos", "--ops", ops, "--threads", 1]
        assert tg.json("generate", tiny(kind), "--ids", commas(prompt), *flags)["ids"] == theirs


@pytest.mark.parametrize(("kind", "experts"), CASES)
def test_a_packed_batch_has_pefts_loss_and_gradients_for_its_examples_alone(tg, tiny, data, tmp_path, kind, experts):
    peft = random_adapter(load(tiny(kind)), experts)
    peft.save_pretrained(tmp_path / "start", save_embedding_layers=False)
    loss = their_loss(peft, [(ids, 1) for ids in EXAMPLES])
    loss.backward()
    theirs = [parameter for parameter in peft.parameters() if parameter.requires_grad]

    flags = ["--adapter", tmp_path / "start", "--data", data, "--seq-len", 256, "--threads", 1]
    assert tg.json("eval", tiny(kind), *flags)["loss"] == pytest.approx(loss.item(), rel=1e-5)
    for ops, more in ("tuned", []), ("reference", ["--checkpoint-activations"]):
        step = ["--steps", 1, "--batch-size", 1, "--lr", 0, "--clip", 0, "--ops", ops, "--no-sync", *more]
        tg.run("train", tiny(kind), *flags, *step, "-o", tmp_path / ops)
        assert max(distance(*pair) for pair in gradient_pairs(tmp_path / ops, theirs)) < 1e-4


@pytest.mark.parametrize(("kind", "experts"), CASES)
def test_what_trains_is_what_peft_and_transformers_load(tg, tiny, data, tmp_path, kind, experts):
    base, adapter, merged = tiny(kind), tmp_path / "adapter", tmp_path / "merged"
    targets = ["--lora-targets", "q_proj,experts"] if experts else []
    flags = ["--rows", commas(ROWS), "--lora-rank", 2, *targets, "--steps", 3, "--lr", 0.02, "--batch-size", 1]
    tg.run("train", base, "--data", data, *flags, "-o", adapter, *FAST)
    ids = EXAMPLES[4]
    ours = our_logits(tg, base, adapter, ids)
    assert distance(ours, their_logits(load(base), ids)) > 0.01
    peft = load_peft(base, adapter)
    assert distance(ours, their_logits(peft, ids)) < 1e-4
    stored = load_file(adapter / "adapter_model.safetensors")
    assert sum("lora_A" in name for name in stored) == sum("lora_A" in name for name, _ in peft.named_parameters())
    assert any("experts" in name for name in stored) == experts

    tg.run("merge", base, "--adapter", adapter, "-o", merged, "--dtype", "f32", "--no-sync")
    assert distance(ours, their_logits(load(merged), ids)) < 1e-4
    before, after = weights(base), weights(merged)
    assert before.keys() == after.keys()
    for name, tensor in before.items():
        if TOWER.search(name):
            assert after[name].equal(tensor)
        elif tensor.dim() == 2 and len(tensor) >= 700 and "wpe" not in name:
            assert (after[name] != tensor).any(1).nonzero().flatten().tolist() == sorted(ROWS)


@pytest.mark.parametrize("kind", FAMILIES)
def test_distilling_and_adapting_train_every_table(tg, tiny, corpus, tmp_path, kind):
    def grown(init):
        tg.run("extend", tiny(kind), "--corpus", corpus, "--count", 8, "--init", init, "-o", tmp_path / init, *FAST)
        return {
            name: t[700:708] for name, t in weights(tmp_path / init).items() if re.search("embed_(tokens|in)|wte", name)
        }

    pieces, distilled = grown("pieces"), grown("distill")
    assert pieces and not any(distilled[name].equal(rows) for name, rows in pieces.items())
    flags = ["--count", 8, "--steps", 12, "--seq-len", 32, "--lora-rank", 2, "--dtype", "f32", *FAST]
    result = tg.json("adapt", tiny(kind), "--corpus", corpus, "-o", tmp_path / "out", *flags)
    assert result["after"]["bits_per_byte"] < result["untrained"]["bits_per_byte"]
    ids = [697, *range(700, 708)]
    assert distance(our_logits(tg, tmp_path / "out", ids=ids), their_logits(load(tmp_path / "out"), ids)) < 1e-4


@pytest.mark.parametrize("kind", ["mixtral", "qwen3-moe"])
def test_experts_merge_into_stacks_too_also_from_the_form_of_peft_0_18(tg, tiny, data, tmp_path, kind):
    base, adapter = tmp_path / "stacked", tmp_path / "adapter"
    load(tiny(kind)).save_pretrained(base, save_original_format=False)
    flags = ["--lora-rank", 2, "--lora-targets", "gate_up_proj", "--steps", 3, "--lr", 0.02]
    tg.run("train", base, "--data", data, *flags, "-o", adapter, *FAST)
    ours = our_logits(tg, base, adapter)
    assert distance(ours, their_logits(load_peft(base, adapter))) < 1e-4

    swap_factors(adapter, rank=2)
    update_json(adapter / "adapter_config.json", peft_version="0.18.1")
    tg.run("merge", base, "--adapter", adapter, "-o", tmp_path / "merged")
    assert distance(ours, their_logits(load(tmp_path / "merged"))) < 1e-4
    assert "dropout" in tg.fails("train", base, "--data", data, *flags, "--lora-dropout", 0.1, "-o", tmp_path / "no")


def test_lora_in_a_tower_is_skipped_in_running_and_kept_in_a_merge(tg, tiny, tmp_path):
    base = tiny("gemma3-vision")
    peft = get_peft_model(load(base), LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)).eval()
    peft.save_pretrained(tmp_path / "adapter")
    assert distance(our_logits(tg, base, tmp_path / "adapter"), their_logits(peft)) < 1e-4
    tg.run("merge", base, "--adapter", tmp_path / "adapter", "-o", tmp_path / "merged")
    theirs = peft.merge_and_unload().state_dict()
    assert all(torch.allclose(t, theirs[name], atol=1e-6) for name, t in load(tmp_path / "merged").state_dict().items())

    data = write_ids(tmp_path / "d.jsonl", id_lists(4))
    tg.run("train", base, "--adapter", tmp_path / "adapter", "--data", data, "--steps", 1, "-o", tmp_path / "further")
    before, after = (load_peft(base, tmp_path / name).state_dict() for name in ("adapter", "further"))
    assert before.keys() == after.keys() and all(before[name].equal(after[name]) for name in before if "vision" in name)


def documented_families():
    """Each `model_type` of the table in docs/running.md, with its row's cells by their headings."""
    section = (
        (Path(__file__).parents[2] / "docs/running.md")
        .read_text(encoding="utf-8")
        .split("## Families")[1]
        .split("\n## ")[0]
    )
    section = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", section)
    head, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line.startswith("|")
    )
    return {name: dict(zip(head, row, strict=True)) for row in rows for name in re.findall("`(.*?)`", row[1])}


def test_the_docs_list_the_families_that_run_and_that_are_tested(tg, tmp_path):
    write(tmp_path / "config.json", '{"model_type": "abacus"}')
    torch.save({}, tmp_path / "pytorch_model.bin")
    supported = set(re.search(r"Supported: (.*)\.", tg.fails("generate", tmp_path, "--ids", 1))[1].split(", "))
    tested = {KINDS[kind].model_type for kind in FAMILIES}
    encoders = {kind for kind, _ in embedding_models.FAMILIES.values()}
    assert set(documented_families()) == supported - {"moth", "blzt_plain"} - encoders == tested
    page = (Path(__file__).parents[2] / "docs/sentence-embeddings.md").read_text(encoding="utf-8")
    assert set(re.findall("`(.*?)`", re.search(r"\| An encoder: .*", page)[0])) == encoders <= supported


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_docs_say_where_engram_llopa_and_gguf_apply(tg, tiny, tmp_path, kind):
    row = documented_families()[read_json(tiny(kind) / "config.json")["model_type"]]
    assert row["Run, train, `adapt`, `merge`"] == row["Engram"] == row["GGUF"] == "yes"  # See test_gguf.py.
    data = write_lines(tmp_path / "data.jsonl", [dict(prompt="the rain in the north " * 3, completion="stays on")] * 2)
    train = ["train", tiny(kind), "--data", data, "--steps", 6, "--lr", 0.01, "--batch-size", 1, *FAST]

    def learns(*flags):
        tg.run(*train, *flags, "-o", tmp_path / "out", "--force")
        trained = tg.json("eval", tiny(kind), "--data", data, "--adapter", tmp_path / "out", "--threads", 1)["loss"]
        return trained < tg.json("eval", tiny(kind), "--data", data, "--threads", 1)["loss"]

    assert learns("--engram-layers", 1, "--engram-rows", 50)
    if row["LLoPA"] == "yes":
        assert learns("--lower-k", 1, "--specials", 2, "--lora-rank", 2)
    else:
        assert learns("--lower-k", 1, "--lora-rank", 2)
        for flags, cause in [
            (["--lower-k", 1, "--specials", 2], "a slot has none"),
            (["--lower-k", 1, "--rows", 5], "per-layer table"),
            (["--lower-k", 3, "--lora-rank", 2], "reads the keys of layer 1"),
        ]:
            assert cause in tg.fails(*train, *flags, "-o", tmp_path / "refused")
