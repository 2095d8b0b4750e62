"""`--weights`, against transformers and PEFT."""

import pytest
import torch
from peft import PeftModel

import tokengraft
from edit_cases import prose, write
from embedding_models import assert_close, ours, theirs
from families import FAMILIES
from folders import on_the_grid, read_json, weights
from training import IDS, gradient_pairs, id_lists, load, our_logits, their_logits, write_ids

LONG = IDS * 3


@pytest.mark.parametrize("kind", FAMILIES)
def test_weights_that_need_no_rounding_give_transformers_logits(tiny, tmp_path, kind):
    base = on_the_grid(tiny(kind), tmp_path / "base")
    expected = load(base)(torch.tensor([LONG])).logits[0]
    for width in ("q8", "q4"):
        model = tokengraft.load_model(base, weights=width)
        assert_close(model.logits(LONG), expected)
        assert_close(model.logits(LONG[:3]), expected[:3])


@pytest.mark.parametrize("kind", ["llama", "gpt2", "qwen3-moe"])
def test_rounding_is_real_and_is_the_same_in_every_way_to_run(tiny, kind):
    exact, errors = load(tiny(kind))(torch.tensor([LONG])).logits[0], []
    for width in ("q8", "Q4"):
        model = tokengraft.load_model(tiny(kind), weights=width)
        logits = model.logits(LONG)
        assert_close(tokengraft.load_model(tiny(kind), weights=width, ops="reference").logits(LONG), logits)
        assert_close(model.logits(LONG[:3]), logits[:3])
        errors.append(((logits - exact).norm() / exact.norm()).item())
    assert 1e-3 < errors[0] < 0.05 and 2 * errors[0] < errors[1] < 0.5


@pytest.mark.parametrize("ops", ["tuned", "reference"])
def test_gradients_are_pefts(tg, tiny, tmp_path, ops):
    base, run = on_the_grid(tiny("qwen3"), tmp_path / "base"), tmp_path / "run"
    flags = ["--data", write_ids(tmp_path / "d.jsonl", [LONG]), "--weights", "q4", "--ops", ops]
    tg.run("train", base, *flags, "--lora-rank", 4, "--steps", 3, "--lr", 0.01, "-o", tmp_path / "start")
    tg.run("train", base, *flags, "--adapter", tmp_path / "start", "--steps", 1, "--lr", 0, "--clip", 0, "-o", run)
    peer = PeftModel.from_pretrained(load(base), run, is_trainable=True)
    peer(torch.tensor([LONG]), labels=torch.tensor([LONG])).loss.backward()
    for gradient, expected in gradient_pairs(run, [each for each in peer.parameters() if each.requires_grad]):
        assert_close(gradient, expected)


@pytest.mark.parametrize("kind", ["qwen3", "llama-untied-sharded"])
def test_rows_start_as_stored_and_run_unrounded(tiny, kind):
    model, stored = tokengraft.load_model(tiny(kind), weights="q8"), load(tiny(kind))
    adapter = model.attach(rows=[5, 699])
    head = stored.get_output_embeddings().weight[[5, 699]]
    assert torch.equal(adapter.parameters()[-1], head)
    assert_close(model.logits(LONG)[:, [5, 699]], model.hidden(LONG) @ head.T, 1e-5)


def test_a_run_resumes_only_at_its_width_and_can_merge_into_the_source(tg, tiny, tmp_path):
    base, run = tiny("qwen3"), tmp_path / "run"
    data = write_ids(tmp_path / "d.jsonl", id_lists(8))
    command = ["train", base, "--data", data, "--lora-rank", 4, "--rows", "5,17", "--lr", 0.01, "-o", run]
    result = tg.json(*command, "--weights", "q4", "--steps", 10)
    assert result["last_loss"] < result["first_loss"]
    for other in (["--weights", "q8"], []):
        assert "--weights (it was 4)" in tg.fails(*command, *other, "--steps", 12, "--resume")
    assert tg.json(*command, "--weights", "q4", "--steps", 12, "--resume")["steps"] == 12
    tg.run("merge", base, "--adapter", run, "--dtype", "f32", "--weights", "none", "-o", tmp_path / "merged")
    expected = PeftModel.from_pretrained(load(base), run).merge_and_unload().state_dict()
    for name, tensor in weights(tmp_path / "merged").items():
        assert_close(tensor, expected[name], 1e-5)
    assert "'q5'" in tg.fails(*command, "--weights", "q5", "--force")


@pytest.mark.parametrize("kind", [*FAMILIES, "llama-untied-sharded"])
def test_an_adapter_runs_and_merges_on_the_weights_that_it_trained_on(tiny, tmp_path, kind):
    model = tokengraft.load_model(tiny(kind), weights="q4")
    adapter = model.attach(rows=[5, 17], lora_rank=2)
    for parameter in adapter.parameters():
        parameter.data.add_(torch.randn_like(parameter) * 0.03)
    adapter.save(tmp_path / "a")
    trained = model.logits(IDS)
    assert_close(tokengraft.load_model(tiny(kind), adapter=tmp_path / "a").logits(IDS), trained)
    report = tokengraft.merge(tiny(kind), tmp_path / "a", tmp_path / "m", dtype="f32")
    assert report["weights"] == "q4" and report["output_error"] < 1e-4
    assert_close(their_logits(load(tmp_path / "m")), trained)


def test_by_default_what_trained_on_four_bits_is_run_trained_further_and_merged(tg, tiny, tmp_path):
    base, run = tiny("qwen3"), tmp_path / "run"
    train = ["train", base, "--data", write_ids(tmp_path / "d.jsonl", id_lists(8)), "--steps", 3]
    tg.run(*train, "--weights", "q4", "--lora-rank", 4, "--lora-targets", "v_proj", "--lr", 0.01, "-o", run)
    trained, unrounded = (tokengraft.load_model(base, adapter=run, weights=w).logits(IDS) for w in ("q4", "none"))
    assert_close(unrounded, their_logits(PeftModel.from_pretrained(load(base), run)))
    assert_close(our_logits(tg, base, run), trained)
    tg.run("merge", base, "--adapter", run, "-o", tmp_path / "m")
    assert (their_logits(load(tmp_path / "m")) - trained).norm() < 0.1 * (unrounded - trained).norm()
    assert weights(tmp_path / "m").keys() == weights(base).keys()
    tg.run(*train, "--adapter", run, "-o", tmp_path / "further")
    assert read_json(tmp_path / "further/tokengraft_adapter.json")["weights"] == "q4"

    tokengraft.load_model(base, adapter=run, weights="none").loaded_adapter.save(run, force=True)
    assert_close(our_logits(tg, base, run), unrounded)


def test_a_merge_that_needs_f32_keeps_the_tied_heads_rounding_too(tg, tiny, tmp_path):
    base, run, data = tmp_path / "base", tmp_path / "run", write_ids(tmp_path / "d.jsonl", id_lists(8))
    tg.run("convert", tiny("gemma3"), "--dtype", "bf16", "-o", base)
    tg.run("train", base, "--data", data, "--steps", 3, "--weights", "q4", "--lora-rank", 4, "-o", run)
    assert tg.json("merge", base, "--adapter", run, "-o", tmp_path / "m")["dtype"] == "F32"
    assert_close(their_logits(load(tmp_path / "m")), our_logits(tg, base, run))


def test_weights_are_rounded_alike_whatever_the_dtype(tiny, tmp_path):
    base = tmp_path / "base"
    model = load(tiny("llama"))
    for parameter in model.parameters():
        parameter.data.mul_(1 + torch.randn_like(parameter) * 0.01)
    model.save_pretrained(base)
    wide, narrow, plain_wide, plain_narrow = (
        tokengraft.load_model(base, weights=width, dtype=dtype).hidden(LONG).float()
        for width in ("q4", "none")
        for dtype in ("f32", "bf16")
    )
    assert (wide - narrow).norm() < 1.5 * (plain_wide - plain_narrow).norm()


def test_an_encoder_embeds(tg, encoder, tmp_path):
    base = on_the_grid(encoder("bert"), tmp_path / "base")
    assert_close(ours(tg, base, "--weights", "q4"), theirs(base))


def test_adapt_trains_on_quantised_weights_and_ships_those(tg, tiny, tmp_path):
    corpus, out = write(tmp_path / "corpus.txt", prose(seed=1, lines=200)), tmp_path / "out"
    flags = ["--corpus", corpus, "--count", 8, "--steps", 6, "--lora-rank", 0, "--weights", "q4", "-o", out]
    result = tg.json("adapt", tiny("llama"), *flags)
    assert result["after"]["bits_per_byte"] < result["untrained"]["bits_per_byte"]
    trained = tokengraft.load_model(tiny("llama"), weights="q4").hidden(IDS)
    source = tokengraft.load_model(tiny("llama")).hidden(IDS)
    assert (tokengraft.load_model(out).hidden(IDS) - trained).norm() < 0.1 * (source - trained).norm()
