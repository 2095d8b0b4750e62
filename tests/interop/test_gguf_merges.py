"""merge and adapt to a GGUF file, judged by llama.cpp against PEFT."""

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

import tokengraft
from edit_cases import prose, write
from gguf_edits import PROMPT, TOKENS, Stored, plain_file, quantized, rewritten
from test_gguf import llama_ids, llama_logits
from training import distance, load, our_logits, their_logits, write_lines


@pytest.fixture(scope="module")
def plain(tg, tmp_path_factory):
    return plain_file(tg, tmp_path_factory.mktemp("gguf"), tied=True)


@pytest.fixture(scope="module")
def q4(plain):
    return quantized(plain, plain.with_name("q4.gguf"), "q4_k_m")


def random_lora(folder, out, size, modules, **options):
    """Gives the model with it."""
    torch.manual_seed(0)
    model = get_peft_model(load(folder), LoraConfig(r=4, target_modules=modules, **options))
    for name, parameter in model.named_parameters():
        if "lora_B" in name or "lora_embedding_A" in name or "trainable_tokens" in name:
            torch.nn.init.normal_(parameter, std=size)
    model.save_pretrained(out, save_embedding_layers=False)
    return model


def changed_types(source, merged):
    old, new = Stored(source), Stored(merged)
    assert all(new.raw(key) == old.raw(key) for key in old.fields if not key.startswith("tokengraft."))
    same = {name for name, tensor in old.tensors.items() if tensor.data.tobytes() == new.tensors[name].data.tobytes()}
    return {name: new.type_of(name) for name in new.tensors if name not in same}


def widened_logits(file):
    """llama.cpp rounds activations too for a quantised matrix, which would hide a small fine-tune."""
    return llama_logits(quantized(file, file.with_suffix(".wide.gguf"), "f32", "--allow-requantize"), PROMPT)


@pytest.mark.parametrize(("size", "kind"), [(0.005, "F16"), (0.06, "Q8_0")])
def test_a_changed_matrix_gets_the_narrowest_type_that_keeps_the_fine_tune(tg, q4, tmp_path, size, kind):
    tg.run("convert", q4, "-o", folder := tmp_path / "folder")
    ids, adapter, out = llama_ids(q4, PROMPT), tmp_path / "adapter", tmp_path / "out.gguf"
    tuned = their_logits(random_lora(folder, adapter, size, ["q_proj", "up_proj"]), ids)[-1]
    report = tg.json("merge", q4, "--adapter", adapter, "-o", out)
    assert changed_types(q4, out) == {f"blk.{n}.{name}.weight": kind for n in (0, 1) for name in ("attn_q", "ffn_up")}
    assert 0 < report["relative_rounding"] <= 0.1 and report["dtype"] == "Q6_K" and report["tensors_changed"] == 4
    effect = (widened_logits(q4) - tuned).norm()
    assert (widened_logits(out) - tuned).norm() < 0.1 * effect


@pytest.mark.parametrize(("kind", "dtype"), [("q8_0", "q8_0"), ("q4_0", "q8_0"), ("q4_0", "q4_0")])
def test_a_change_far_below_a_step_survives_in_q8_0_and_its_loss_in_another_type_is_told(
    tg, plain, tmp_path, kind, dtype
):
    source, out = quantized(plain, tmp_path / "source.gguf", kind), tmp_path / "out.gguf"
    model = random_lora(plain.with_name("model"), tmp_path / "a", 0.001, ["up_proj"])
    change = model.base_model.model.model.layers[0].mlp.up_proj.get_delta_weight("default").detach().numpy()
    told = tg.run("merge", source, "--adapter", tmp_path / "a", "-o", out, "--dtype", dtype).stderr
    assert set(changed_types(source, out).values()) == {dtype.upper()}
    stored = Stored(out).values("blk.0.ffn_up.weight") - Stored(source).values("blk.0.ffn_up.weight")
    share = (stored * change).sum() / (change * change).sum()
    assert abs(share - 1) < 0.1 if dtype == "q8_0" else share < 0.5
    assert ("Rounding takes back" in told) == (dtype != "q8_0")


def test_an_f16_file_keeps_its_other_tensors_and_a_tied_head_is_stored_apart(tg, plain, tmp_path):
    tg.run("convert", plain, "-o", folder := tmp_path / "folder")
    tuned = their_logits(random_lora(folder, tmp_path / "a", 0.02, ["k_proj", "lm_head"]), llama_ids(plain, PROMPT))[-1]
    tokengraft.merge(plain, tmp_path / "a", out := tmp_path / "out.gguf")
    assert changed_types(plain, out) == dict.fromkeys(
        ["blk.0.attn_k.weight", "blk.1.attn_k.weight", "output.weight"], "F16"
    )
    assert (llama_logits(out, PROMPT) - tuned).norm() < 0.1 * (llama_logits(plain, PROMPT) - tuned).norm()


def test_trained_rows_and_their_tokens_join_the_file_that_lacked_them(tg, q4, tmp_path):
    grown, adapter, out = tmp_path / "grown.gguf", tmp_path / "adapter", tmp_path / "out.gguf"
    tg.run("add-tokens", q4, "--special", "--token", "<tool>", "-o", grown)
    data = write_lines(tmp_path / "data.jsonl", [{"prompt": PROMPT, "completion": "<tool>"}] * 4)
    tg.run("train", grown, "--data", data, "--rows", "new", "--steps", 8, "--rows-lr", 0.05, "-o", adapter)
    assert llama_logits(grown, PROMPT).argmax() != 700
    for base in grown, q4:
        tg.run("merge", base, "--adapter", adapter, "-o", out, "--force")
        assert llama_logits(out, PROMPT).argmax() == 700 and llama_ids(out, "<tool>")[-1] == 700
        table, old = (Stored(file).tensors["token_embd.weight"].data for file in (out, q4))
        assert table[:700].tobytes() == old.tobytes() and tokengraft.Checkpoint.open(out).new_ids == []


@pytest.fixture(scope="module")
def doubled(plain):
    """The tied model with its table twice, in two types, as many published files have it."""
    head = {"output.weight": np.array(Stored(plain).tensors["token_embd.weight"].data)}
    both = rewritten(plain, plain.with_name("both.gguf"), tensors=head)
    return quantized(both, plain.with_name("doubled.gguf"), "f16", "--token-embedding-type", "f32")


@pytest.mark.parametrize(
    ("modules", "options"),
    [
        (["v_proj"], dict(trainable_token_indices=list(range(40, 300)))),
        (["embed_tokens"], dict(ensure_weight_tying=True)),
    ],
)
def test_a_head_that_copies_the_table_follows_an_adapter_of_the_tied_model(tg, doubled, tmp_path, modules, options):
    ids, adapter, out, alone = llama_ids(doubled, PROMPT), tmp_path / "a", tmp_path / "out.gguf", tmp_path / "a.gguf"
    tuned = their_logits(random_lora(doubled.with_name("model"), adapter, 0.05, modules, **options), ids)[-1]
    tg.run("merge", doubled, "--adapter", adapter, "-o", out)
    tg.run("convert", adapter, "--base", doubled, "-o", alone)
    assert distance(our_logits(tg, doubled, adapter, ids)[-1], tuned) < 0.01
    assert distance(llama_logits(out, PROMPT), tuned) < 0.01
    assert distance(llama_logits(doubled, PROMPT, "--lora", alone), tuned) < 0.01


def test_that_head_stays_for_an_adapter_that_trained_with_it_apart(tg, doubled, tmp_path):
    tg.run("convert", doubled, "-o", folder := tmp_path / "folder")
    model = random_lora(folder, tmp_path / "a", 0.05, ["v_proj"], trainable_token_indices=list(range(40, 300)))
    assert distance(our_logits(tg, doubled, tmp_path / "a"), their_logits(model)) < 1e-4


def test_gemma_2_keeps_its_one_table_or_the_merge_is_refused(tg, tiny, tmp_path):
    base, file, out = tiny("gemma2"), tmp_path / "base.gguf", tmp_path / "out.gguf"
    tg.run("convert", base, "-o", file)
    random_lora(base, tmp_path / "head", 0.02, ["lm_head"])
    assert "always ties" in tg.fails("merge", file, "--adapter", tmp_path / "head", "-o", out) and not out.exists()
    # Beside rounded weights the head runs in 8 bits, which is no reason to store it apart.
    data = write_lines(tmp_path / "data.jsonl", [{"text": PROMPT}])
    tg.run("train", base, "--data", data, "--lora-rank", 2, "--weights", "q8", "--steps", 1, "-o", tmp_path / "a")
    expected = our_logits(tg, base, tmp_path / "a", llama_ids(file, PROMPT))[-1]
    for source in file, base:
        tg.run("merge", source, "--adapter", tmp_path / "a", "-o", out, "--dtype", "q8_0", "--force")
        assert distance(widened_logits(out), expected) < 0.05


def fused(source, target):
    """With one tensor for queries, keys and values, as llama.cpp's converter writes for ChatGLM and GLM-4."""
    old, changes = Stored(source).tensors, {}
    for name in (name for name in old if ".attn_q." in name):
        parts = [name.replace("attn_q", f"attn_{letter}") for letter in "qkv"]
        whole = np.concatenate([old[part].data for part in parts])
        changes |= dict.fromkeys(parts) | {name.replace("attn_q", "attn_qkv"): whole}
    return rewritten(source, target, tensors=changes)


@pytest.mark.parametrize("kind", ["glm", "llama"])
def test_a_file_with_fused_projections_runs_and_takes_an_adapter(tg, tiny, tmp_path, kind):
    base, adapter, out, alone = tiny(kind), tmp_path / "a", tmp_path / "out.gguf", tmp_path / "a.gguf"
    tg.run("convert", base, "-o", tmp_path / "apart.gguf", "--dtype", "f32")
    file = fused(tmp_path / "apart.gguf", tmp_path / "fused.gguf")
    ids = llama_ids(file, PROMPT)
    small = quantized(file, tmp_path / "small.gguf", "q8_0")
    assert distance(our_logits(tg, small, ids=ids)[-1], widened_logits(small)) < 1e-4
    tuned = their_logits(random_lora(base, adapter, 0.2, ["q_proj", "v_proj"]), ids)[-1]
    tg.run("merge", file, "--adapter", adapter, "-o", out)
    tg.run("convert", adapter, "--base", file, "-o", alone)
    assert distance(llama_logits(out, PROMPT), tuned) < 1e-4
    assert distance(llama_logits(file, PROMPT, "--lora", alone), tuned) < 1e-4
    assert distance(llama_logits(file, PROMPT), tuned) > 0.01


def test_a_table_that_must_widen_for_one_row_keeps_its_other_rows_within_8_bits(tg, plain, tmp_path):
    source, out = quantized(plain, tmp_path / "q.gguf", "q4_0", "--token-embedding-type", "q2_k"), tmp_path / "out.gguf"
    random_lora(plain.with_name("model"), tmp_path / "a", 0.05, ["v_proj"], trainable_token_indices=[50])
    assert " KiB in place of " in tg.run("merge", source, "--adapter", tmp_path / "a", "-o", out).stderr
    old, new = (Stored(file).values("token_embd.weight")[51:] for file in (source, out))
    assert Stored(out).type_of("token_embd.weight") == "Q8_0" and np.linalg.norm(new - old) < 0.01 * np.linalg.norm(old)


def test_a_folder_is_merged_and_quantised_in_one_step(tg, plain, tmp_path):
    base, adapter, out = plain.with_name("model"), tmp_path / "adapter", tmp_path / "out.gguf"
    random_lora(base, adapter, 0.05, ["v_proj"]).merge_and_unload().save_pretrained(tmp_path / "theirs")
    for file in base.glob("tokenizer*"):
        (tmp_path / "theirs" / file.name).write_bytes(file.read_bytes())
    tg.run("convert", tmp_path / "theirs", "-o", tmp_path / "f32.gguf")
    theirs = Stored(quantized(tmp_path / "f32.gguf", tmp_path / "theirs.gguf", "q5_k_m"))
    report = tg.json("merge", base, "--adapter", adapter, "-o", out, "--dtype", "q5_k_m")
    assert report["dtype"] == "Q6_K" and 1e-3 < report["output_error"] < 0.3
    for name, tensor in Stored(out).tensors.items():
        assert (tensor.data != theirs.tensors[name].data).mean() < 0.01, name
    assert ".gguf" in tg.fails("merge", base, "--adapter", adapter, "-o", tmp_path / "folder", "--dtype", "q8_0")


@pytest.mark.parametrize(("source", "flags"), [("q4.gguf", []), ("model", ["--stored-dtype", "q8_0"])])
def test_adapt_writes_a_file_and_goes_on_from_it(tg, q4, tmp_path, source, flags):
    out, text = tmp_path / "out.gguf", prose(seed=1, lines=2)
    command = ["adapt", q4.with_name(source), "--corpus", write(tmp_path / "c.txt", prose(lines=60)), "-o", out, *flags]
    command += [
        "--count",
        20,
        "--lora-rank",
        2,
        "--seq-len",
        32,
        "--keep",
        write(tmp_path / "k.txt", f"{PROMPT}\n" * 40),
    ]
    result = tg.json(*command, "--steps", 3)
    assert result["stored_dtype"] == Stored(out).type_of("token_embd.weight") in ("Q6_K", "Q8_0")
    assert len(Stored(out)[TOKENS]) == 720 and len(llama_ids(out, text)) < len(llama_ids(q4, text))
    rows = tg.json(*command, "--steps", 4, "--resume", "--prune")["new_rows"]
    assert len(llama_logits(out, text)) == rows < 720
