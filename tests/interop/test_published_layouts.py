"""Nomic BERT, EmbeddingGemma, Jina v3 and EuroBERT, as their folders are published."""

import functools

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

import tokengraft
from edit_cases import write
from embedding_models import TEXTS, assert_close, ours, theirs
from folders import copy_of, read_json, update_json, weights
from published_layouts import LAYOUTS
from test_embedding_training import BOTH, TRIPLES, their_loss
from training import write_lines

EACH = pytest.mark.parametrize("name", LAYOUTS)
KEPT = ["the cat sat on a mat.", "a dog ran far"]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return functools.cache(lambda name: LAYOUTS[name](tmp_path_factory.mktemp(name)))


def shapes(folder):
    return {name: tensor.shape for name, tensor in weights(folder).items()}


@EACH
def test_the_vectors_are_sentence_transformers(published, name):
    peer = SentenceTransformer(str(published(name)))
    assert peer.max_seq_length == 128 < max(len(peer.tokenizer.encode(text)) for text in TEXTS)
    for prompt in [None, *(key for key, text in peer.prompts.items() if text)]:
        expected = peer.encode(TEXTS, prompt_name=prompt, convert_to_tensor=True)
        for ops in ("tuned", "reference"):
            assert_close(tokengraft.load_embedder(published(name), prompt_name=prompt, ops=ops).embed(TEXTS), expected)


def test_nomic_without_a_stated_length_stops_where_it_was_trained_and_may_have_loaded_names(tg, published, tmp_path):
    model = copy_of(published("nomic"), tmp_path / "model")
    update_json(model / "sentence_bert_config.json", max_seq_length=None)
    assert "encoder.layers.0.attn.Wqkv.weight" in weights(model)
    save_file(AutoModel.from_pretrained(published("nomic")).state_dict(), model / "model.safetensors", {"format": "pt"})
    assert_close(ours(tg, model), theirs(model))


def test_nomic_with_dynamic_rope(tg, published, tmp_path):
    model, long = copy_of(published("nomic"), tmp_path / "model"), [max(TEXTS, key=len)]
    rope = dict(rope_type="dynamic", rope_theta=1000.0, factor=2.0)
    update_json(model / "config.json", rotary_scaling_factor=2, rope_parameters=rope)
    assert_close(ours(tg, model, texts=long), theirs(model, long))


@EACH
def test_old_text_keeps_its_vector_through_each_edit(tg, published, tmp_path, name):
    base, corpus = published(name), write(tmp_path / "corpus.txt", "\n".join([*KEPT, *["zebras vex"] * 9]))
    expected = theirs(base, KEPT)
    for edit, *flags in [
        ["add-tokens", "--token", "zebra"],
        ["extend", "--corpus", write(tmp_path / "new.txt", "zyxwv zyxwv\n" * 9), "--count", 3],
        ["prune", "--corpus", corpus],
        ["transplant", "--donor", tmp_path / "prune"],
    ]:
        tg.run(edit, base, *flags, "-o", out := tmp_path / edit)
        assert shapes(out).keys() == shapes(base).keys()
        texts = [*KEPT, "a zebra zyxwv"]
        assert_close(vectors := theirs(out, texts), ours(tg, out, texts=texts))
        assert_close(vectors[:-1], expected)
        config = read_json(out / "config.json")
        assert config["vocab_size"] % config.get("pad_vocab_size_multiple", 1) == 0
    assert [one for one in tg.json("doctor", tmp_path / "prune")["findings"] if one["severity"] == "error"] == []


@EACH
def test_pairs_train_as_in_sentence_transformers_and_the_merge_keeps_the_layout(tg, published, tmp_path, name):
    base, run, merged = published(name), tmp_path / "run", tmp_path / "merged"
    data, texts = write_lines(tmp_path / "data.jsonl", TRIPLES), [record["anchor"] for record in TRIPLES]
    result = tg.json("train", base, "--data", data, *BOTH, "--train-modules", "norms", "--steps", 8, "-o", run)
    peer = SentenceTransformer(str(base))
    prompts = {key: peer.prompts["query" if key == "anchor" else "document"] for key in TRIPLES[0]}
    prompted = [{key: prompts[key] + text for key, text in record.items()} for record in TRIPLES]
    assert result["first_loss"] == pytest.approx(their_loss(peer, prompted).item(), abs=1e-4)

    PeftModel.from_pretrained(peer[0].auto_model, run)
    assert their_loss(peer, prompted) < result["first_loss"] / 2
    expected = peer.encode(texts, convert_to_tensor=True)
    assert_close(ours(tg, base, "--adapter", run, texts=texts), expected)
    assert tg.json("merge", base, "--adapter", run, "-o", merged)["output_error"] < 1e-4
    assert shapes(merged) == shapes(base)
    assert_close(theirs(merged, texts), expected)


def test_pefts_lora_on_jinas_tables_pooler_and_part_of_a_fused_matrix_runs_and_merges(tg, published, tmp_path):
    base, adapter = published("jina"), tmp_path / "adapter"
    torch.manual_seed(0)
    targets = ["word_embeddings", "token_type_embeddings", "k_proj", "fc2", "dense"]
    config = LoraConfig(r=2, lora_alpha=1, target_modules=targets, init_lora_weights=False)
    peer = get_peft_model(AutoModel.from_pretrained(base), config).eval()
    peer.save_pretrained(adapter, save_embedding_layers=False)
    ids = torch.tensor([AutoTokenizer.from_pretrained(base).encode(KEPT[0])])
    expected = peer(input_ids=ids)
    assert_close(ours(tg, base, "--adapter", adapter, "--no-normalize", texts=KEPT[:1]), expected[0].mean(1))
    tg.run("merge", base, "--adapter", adapter, "-o", tmp_path / "merged")
    assert_close(AutoModel.from_pretrained(tmp_path / "merged")(ids).pooler_output, expected.pooler_output)
    findings = tg.json("doctor", base, "--adapter", adapter)["findings"]
    assert [one["code"] for one in findings if one["code"] in ("adapter-mismatch", "not-checked")] == []


def test_lora_that_was_trained_with_nomics_own_code_merges(tg, published, tmp_path):
    module, a, b = "encoder.layers.1.attn.Wqkv", torch.linspace(-1, 1, 32)[None], torch.linspace(0, 1, 96)[:, None]
    factors = {f"base_model.model.{module}.lora_{side}.weight": value for side, value in (("A", a), ("B", b))}
    LoraConfig(r=1, lora_alpha=1, target_modules=["Wqkv"]).save_pretrained(tmp_path / "adapter")
    save_file(factors, tmp_path / "adapter/adapter_model.safetensors")
    tg.run("merge", published("nomic"), "--adapter", tmp_path / "adapter", "-o", tmp_path / "merged")
    name = f"{module}.weight"
    assert_close(weights(tmp_path / "merged")[name], weights(published("nomic"))[name] + b @ a)


def test_embedding_gemma_has_no_head_and_no_gguf_form(tg, published, tmp_path):
    base, text = published("gemma"), write(tmp_path / "text.txt", "a cat\n")
    assert "next token" in tg.fails("generate", base, "--prompt", "a")
    assert "masked-language head" in tg.fails("train", base, "--data", text, "--lora-rank", 2, "-o", tmp_path / "run")
    assert "EmbeddingGemma" in tg.fails("convert", base, "-o", tmp_path / "m.gguf")


def code(name):
    return {"auto_map": {"AutoModel": name}}


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("nomic", dict(moe_every_n_layers=2, activation_function="gelu"), "Nomic Embed v2"),
        ("nomic", dict(prenorm=True), "prenorm"),
        ("nomic", dict(rotary_emb_fraction=0.5), "rotary_emb_fraction"),
        ("nomic", dict(rotary_emb_interleaved=True), "rotary_emb_interleaved"),
        ("nomic", dict(rotary_emb_base=10000), "rotary_emb_base"),
        ("nomic", dict(rotary_scaling_factor=2), "rotary_scaling_factor"),
        ("nomic", dict(n_head=2), "num_attention_heads"),
        ("nomic", dict(activation_function="geglu"), "hidden_act"),
        ("nomic", code("some/one--modeling_hf_nomic_bert.NomicBertModel"), "--stock-architecture"),
        ("gemma", dict(is_causal=False), "is_causal"),
        ("jina", dict(model_type="new", **code("Alibaba-NLP/new-impl--modeling.NewModel")), "GTE v1.5"),
        ("jina", dict(model_type="gte", architectures=["GteModel"]), "GTE v1.5"),
        ("jina", dict(model_type="bert", **code("modeling_bert.JinaBertModel")), "Jina v2"),
        ("jina", dict(model_type=None, **code("modeling_lora.XLMRobertaLoRA")), "jina-embeddings-v3-hf"),
    ],
)
def test_what_needs_other_code_is_refused_by_name(tg, published, tmp_path, name, settings, cause):
    model = copy_of(published(name), tmp_path / "model")
    update_json(model / "config.json", **settings)
    assert cause in tg.fails("embed", model, "--text", "a")
