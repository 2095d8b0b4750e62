"""What ships is what was trained."""

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

import tiny_architectures
import tokengraft
from edit_cases import write
from folders import copy_of, read_json, update_weights, weights
from training import distance, id_lists, load, load_peft, our_logits, their_logits, write_ids, write_lines


def test_a_light_fine_tune_of_a_bf16_model_survives_by_default(tg, tiny, tmp_path):
    base, adapter, data = tiny("llama"), tmp_path / "a", write_ids(tmp_path / "d.jsonl", id_lists(8))
    tg.run("train", base, "--data", data, "--lora-rank", 4, "--steps", 3, "-o", adapter)
    report = tg.json("merge", base, "--adapter", adapter, "-o", tmp_path / "m")
    assert report["dtype"] != "BF16" and report["relative_rounding"] <= 0.1
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "m").dtype != torch.bfloat16
    tuned = their_logits(load_peft(base, adapter))
    assert (their_logits(load(tmp_path / "m")) - tuned).norm() < 0.2 * (their_logits(load(base)) - tuned).norm()
    narrow = tg.json("merge", base, "--adapter", adapter, "-o", tmp_path / "n", "--dtype", "bf16")
    assert narrow["dtype"] == "BF16" and narrow["relative_rounding"] > 0.1


@pytest.mark.parametrize(
    "model_type, options",
    [
        ("t5", dict(target_modules=["q"], modules_to_save=["lm_head"])),
        ("bart", dict(target_modules=["q_proj", "lm_head"])),
        ("gemma3", dict(target_modules=["q_proj"])),
        ("gpt_neox", dict(target_modules=["dense", "lm_head", "embed_out"])),
        ("bert", dict(target_modules=["query", "decoder"])),
        *[
            (model_type, dict(target_modules=[linear], modules_to_save=[table]))
            for model_type, linear, table in [
                ("bert", "query", "word_embeddings"),
                ("roberta", "query", "word_embeddings"),
                ("distilbert", "q_lin", "word_embeddings"),
                ("whisper", "q_proj", "embed_tokens"),
                ("bart", "q_proj", "shared"),
                ("bart", "q_proj", "embed_tokens"),
                ("t5", "q", "embed_tokens"),
                ("bert", "query", "decoder"),
                ("roberta", "query", "lm_head"),
                ("phi", "q_proj", "lm_head"),
                ("llama", "q_proj", "norm"),
                ("t5gemma2", "q_proj", "text_model.embed_tokens"),
                ("t5gemma2", "q_proj", "embed_tokens"),
            ]
        ],
    ],
)
def test_a_merge_has_pefts_logits_whatever_is_tied_or_renamed(tg, tmp_path, model_type, options):
    tiny = tiny_architectures.build(model_type)
    base = tiny.save(tmp_path / "base")
    tuned = get_peft_model(tiny.load(base), LoraConfig(r=2, **options)).eval()
    with torch.no_grad():
        for parameter in filter(lambda one: one.requires_grad, tuned.parameters()):
            parameter.add_(torch.randn_like(parameter) * 0.1)
    tuned.save_pretrained(tmp_path / "a", save_embedding_layers=False)
    tg.run("merge", base, "--adapter", tmp_path / "a", "-o", tmp_path / "m")
    ours, theirs = (
        tiny_architectures.outputs(m, [40, 41, 42]) for m in (tiny.load(tmp_path / "m"), tuned.base_model.model)
    )
    assert distance(ours["logits"], theirs["logits"]) < 1e-4


def test_a_copied_classifier_needs_its_place_and_is_no_part_of_a_vector(tg, encoder, tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "a"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(encoder("bert"))
    model.save_pretrained(base)
    tuned = get_peft_model(model, LoraConfig(r=2, target_modules=["query"], task_type="SEQ_CLS")).eval()
    for parameter in filter(lambda one: one.requires_grad, tuned.parameters()):
        parameter.data.add_(torch.randn_like(parameter) * 0.1)
    tuned.save_pretrained(adapter, save_embedding_layers=False)
    tg.run("merge", base, "--adapter", adapter, "-o", tmp_path / "m")
    ids = torch.tensor([[40, 41, 42]])
    assert distance(type(model).from_pretrained(tmp_path / "m")(ids).logits, tuned(ids).logits) < 1e-4
    assert "'classifier.bias'" in tg.fails("merge", encoder("bert"), "--adapter", adapter, "-o", tmp_path / "n")
    assert "is left out" in tg.run("embed", encoder("bert"), "--adapter", adapter, "--text", "a").stderr


def test_a_model_without_a_head_gains_none(tg, encoder, tmp_path):
    base, model = tmp_path / "base", transformers.AutoModel.from_pretrained(encoder("bert"))
    model.save_pretrained(base)
    tuned = get_peft_model(model, LoraConfig(r=2, target_modules=["query"], modules_to_save=["word_embeddings"])).eval()
    for parameter in filter(lambda one: one.requires_grad, tuned.parameters()):
        parameter.data.add_(torch.randn_like(parameter) * 0.1)
    tuned.save_pretrained(tmp_path / "a", save_embedding_layers=False)
    assert tg.json("merge", base, "--adapter", tmp_path / "a", "-o", tmp_path / "m")["output_error"] < 1e-4
    assert weights(tmp_path / "m").keys() == weights(base).keys()
    ids = torch.tensor([[40, 41, 42]])
    assert distance(transformers.AutoModel.from_pretrained(tmp_path / "m")(ids)[0], tuned(ids)[0]) < 1e-4


@pytest.mark.parametrize("gain, dtype", [(1, "F16"), (2**9, "F32")])
def test_f16_is_taken_only_where_the_activations_have_room(tg, tiny, tmp_path, gain, dtype):
    base, data = copy_of(tiny("llama"), tmp_path / "base"), write_ids(tmp_path / "d.jsonl", id_lists(8))
    # No weight is large, and the layer's output is of the same order. Only the product of gate and up grows.
    gains = dict(gate_proj=gain, up_proj=gain, down_proj=gain**-2)
    names = {f"model.layers.1.mlp.{part}.weight": factor for part, factor in gains.items()}
    update_weights(base, {name: weights(base)[name] * factor for name, factor in names.items()})
    lora = ["--lora-rank", 4, "--lora-targets", "q_proj,v_proj"]
    tg.run("train", base, "--data", data, *lora, "--steps", 3, "-o", tmp_path / "a")
    assert tg.json("merge", base, "--adapter", tmp_path / "a", "-o", tmp_path / "m")["dtype"] == dtype
    as_stored = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "m")
    assert distance(their_logits(as_stored), their_logits(load_peft(base, tmp_path / "a"))) < 0.02
    assert their_logits(as_stored.half()).isfinite().all() == (dtype == "F16")


def test_rows_that_the_data_never_held_stay_recorded_though_they_moved(tg, tiny, tmp_path):
    grown, tokens = tmp_path / "grown", ["<first>", "<second>", "<never>"]
    tg.run("add-tokens", tiny("qwen3"), *(f"--token={token}" for token in tokens), "-o", grown)
    for token, start, untrained in [
        ("<first>", ["--rows", "new"], [701, 702]),
        ("<second>", ["--adapter", tmp_path / "<first>"], [702]),
    ]:
        data = write_lines(tmp_path / "d.jsonl", [{"text": f"a {token} b"}])
        tg.run("train", grown, "--data", data, *start, "--steps", 2, "-o", tmp_path / token)
        for base in (grown, tiny("qwen3")):
            tg.run("merge", base, "--adapter", tmp_path / token, "-o", tmp_path / "m", "--force")
            assert tokengraft.Checkpoint.open(tmp_path / "m").new_ids == untrained


def test_a_merge_writes_the_format_that_its_output_names(tg, tiny, tmp_path):
    base, data = tiny("qwen3"), write_ids(tmp_path / "d.jsonl", id_lists(8))
    tg.run("train", base, "--data", data, "--lora-rank", 4, "--rows", 5, "--steps", 2, "-o", tmp_path / "a")
    merge = ["merge", base, "--adapter", tmp_path / "a", "-o"]
    tg.run(*merge, tmp_path / "m")
    for name in ("m.gguf", "m.safetensors"):
        tg.run(*merge, tmp_path / name)
        tg.run("convert", tmp_path / "m", "-o", tmp_path / "converted" / name)
    # The header has the source's name, so only the tensors after it are the same.
    direct, converted = ((folder / "m.gguf").read_bytes() for folder in (tmp_path, tmp_path / "converted"))
    assert direct.startswith(b"GGUF") and direct.endswith(converted[len(converted) // 5 :])
    assert (tmp_path / "m.safetensors").read_bytes() == (tmp_path / "converted/m.safetensors").read_bytes()
    assert "one file" in tg.fails(*merge, tmp_path / "rows.gguf", "--rows-only")
    assert not (tmp_path / "rows.gguf").exists()


def test_rows_never_go_to_other_tokens(tg, tiny, tmp_path):
    for name in ("sql", "json"):
        tg.run("add-tokens", tiny("gpt2"), "--token", f"<{name}>", "-o", tmp_path / name)
    data = write_lines(tmp_path / "d.jsonl", [{"text": "a <sql> b"}])
    tg.run("train", tmp_path / "sql", "--data", data, "--rows", "new", "--steps", 1, "-o", tmp_path / "a")
    tg.run("prune", tmp_path / "sql", "--size", 300, "-o", tmp_path / "pruned")
    for other in (tmp_path / "json", tmp_path / "pruned"):
        assert "adapter" in tg.fails("merge", other, "--adapter", tmp_path / "a", "-o", tmp_path / "m")
        findings = tg.json("doctor", other, "--adapter", tmp_path / "a", code=1)["findings"]
        assert "adapter-mismatch" in [finding["code"] for finding in findings]


def test_new_rows_in_the_data_train_and_the_others_stay_recorded(tg, tiny, tmp_path):
    grown, data = tmp_path / "grown", write_lines(tmp_path / "d.jsonl", [{"text": "a <used> b"}])
    tg.run("add-tokens", tiny("qwen3"), "--token", "<used>", "--token", "<unused>", "-o", grown)
    for flags, untrained in [([], [701]), (["--rows", "none"], [700, 701]), (["--rows", "699-700"], [701])]:
        tg.run("train", grown, "--data", data, "--lora-rank", 4, "--steps", 2, *flags, "-o", tmp_path / "a", "--force")
        tg.run("merge", grown, "--adapter", tmp_path / "a", "-o", tmp_path / "m", "--force")
        before, after = (weights(folder)["model.embed_tokens.weight"] for folder in (grown, tmp_path / "m"))
        assert [i for i in (700, 701) if torch.equal(before[i], after[i])] == untrained
        assert read_json(tmp_path / "m/tokengraft.json")["new_ids"] == untrained


def test_a_model_stops_at_the_token_that_its_template_ends_turns_with(tg, tiny, tmp_path):
    grown, chat = tmp_path / "grown", [{"role": "user", "content": "ping"}, {"role": "assistant", "content": "pong"}]
    tg.run("add-tokens", tiny("mistral"), "--special", "--token", "<eot>", "-o", grown)
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}<eot>{% endfor %}"
    write(grown / "chat_template.jinja", template + "{% if add_generation_prompt %}assistant: {% endif %}")
    data = write_lines(tmp_path / "d.jsonl", [{"messages": chat}] * 4)
    tg.run("train", grown, "--data", data, "--lora-rank", 8, "--lr", 0.02, "--steps", 80, "-o", tmp_path / "a")
    tg.run("merge", grown, "--adapter", tmp_path / "a", "-o", tmp_path / "m")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "m")
    prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, return_tensors="pt")
    written = load(tmp_path / "m").generate(**prompt, max_new_tokens=12, do_sample=False)
    assert tokenizer.decode(written[0, prompt["input_ids"].shape[1] :]) == "pong<eot>"


def test_a_merged_engram_part_runs_unasked(tg, tiny, tmp_path):
    base, data = tiny("qwen3"), write_ids(tmp_path / "d.jsonl", id_lists(8))
    flags = ["--engram-layers", 1, "--engram-rows", 64, "--steps", 5, "--lr", 0.01]
    tg.run("train", base, "--data", data, *flags, "-o", tmp_path / "a")
    tg.run("merge", base, "--adapter", tmp_path / "a", "-o", tmp_path / "m")
    tuned = our_logits(tg, base, tmp_path / "a")
    assert distance(our_logits(tg, tmp_path / "m"), tuned) < 1e-5 < distance(our_logits(tg, base), tuned)
    assert "Engram" in tg.fails("convert", tmp_path / "m", "-o", tmp_path / "m.gguf")


@pytest.mark.parametrize(
    "weight, state",
    [
        (torch.uint8, ["weight.absmax", "weight.quant_map", "weight.nested_absmax"]),
        (torch.int8, ["SCB"]),
        (torch.float8_e4m3fn, ["weight_scale_inv", "input_scale"]),
    ],
)
def test_convert_leaves_the_scales_of_quantised_weights(tg, tiny, tmp_path, weight, state):
    source, layer = copy_of(tiny("qwen3"), tmp_path / "source"), "model.layers.0.mlp.up_proj."
    packed = {layer + "weight": torch.ones(96, 64).to(weight)} | {layer + name: torch.rand(4) for name in state}
    save_file(weights(source) | packed, source / "model.safetensors")
    tg.run("convert", source, "--dtype", "bf16", "-o", tmp_path / "out")
    dtypes = {name: tensor.dtype for name, tensor in load_file(tmp_path / "out/model.safetensors").items()}
    assert dtypes == {name: packed[name].dtype if name in packed else torch.bfloat16 for name in dtypes}
