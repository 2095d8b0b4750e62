"""Nomic BERT, EmbeddingGemma, Jina v3 and EuroBERT, as their folders are published."""

import functools

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer
from transformers import AutoModel

import tokengraft
from edit_cases import write
from embedding_models import TEXTS, assert_close, theirs
from folders import copy_of, read_json, update_json, weights
from published_layouts import LAYOUTS, with_jinas_stage
from test_embedding_training import TRIPLES, their_loss
from training import write_lines

EACH = pytest.mark.parametrize("name", LAYOUTS)
pytestmark = pytest.mark.filterwarnings("ignore:.*(cut to the length|unknown token|a pooler)")
KEPT = ["the cat sat on a mat.", "a dog ran far"]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return functools.cache(lambda name: LAYOUTS[name](tmp_path_factory.mktemp(name)))


def ours(model, texts=TEXTS, **options):
    return tokengraft.load_embedder(model, **options).embed(texts)


def shapes(folder):
    return {name: tensor.shape for name, tensor in weights(folder).items()}


@EACH
def test_the_vectors_are_sentence_transformers(published, name):
    peer = SentenceTransformer(str(published(name)))
    assert peer.max_seq_length == 128 < max(len(peer.tokenizer.encode(text)) for text in TEXTS)
    for prompt in [None, *(key for key, text in peer.prompts.items() if text)]:
        expected = peer.encode(TEXTS, prompt_name=prompt, convert_to_tensor=True)
        for ops in ("tuned", "reference"):
            assert_close(ours(published(name), prompt_name=prompt, ops=ops), expected)


def test_nomic_without_a_stated_length_stops_where_it_was_trained_and_may_have_loaded_names(published, tmp_path):
    model = copy_of(published("nomic"), tmp_path / "model")
    update_json(model / "sentence_bert_config.json", max_seq_length=None)
    assert "encoder.layers.0.attn.Wqkv.weight" in weights(model)
    save_file(AutoModel.from_pretrained(published("nomic")).state_dict(), model / "model.safetensors", {"format": "pt"})
    assert_close(ours(model), theirs(model))


@pytest.mark.parametrize("rope", [None, dict(rope_type="dynamic", rope_theta=1000.0, factor=2.0)])
def test_nomics_rope_stretches_as_in_transformers(published, tmp_path, rope):
    model, long = copy_of(published("nomic"), tmp_path / "model"), [max(TEXTS, key=len)]
    update_json(model / "config.json", rotary_scaling_factor=2, rope_parameters=rope)
    assert_close(ours(model, long), theirs(model, long))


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
        assert_close(vectors := theirs(out, texts), ours(out, texts))
        assert_close(vectors[:-1], expected)
        config = read_json(out / "config.json")
        assert config["vocab_size"] % config.get("pad_vocab_size_multiple", 1) == 0
    assert [one for one in tg.json("doctor", tmp_path / "prune")["findings"] if one["severity"] == "error"] == []


@EACH
def test_pairs_train_as_in_sentence_transformers_and_the_merge_keeps_the_layout(tg, published, tmp_path, name):
    base, run, merged = published(name), tmp_path / "run", tmp_path / "merged"
    data, texts = write_lines(tmp_path / "data.jsonl", TRIPLES), [record["anchor"] for record in TRIPLES]
    rows = f"5-{read_json(base / 'config.json')['vocab_size'] - 1}"
    parts = ["--lora-rank", 4, "--rows", rows, "--train-modules", "norms"]
    result = tg.json("train", base, "--data", data, *parts, "--lr", 0.01, "--steps", 8, "-o", run)
    peer = SentenceTransformer(str(base))
    prompts = {key: peer.prompts.get("query" if key == "anchor" else "document") or "" for key in TRIPLES[0]}
    prompted = [{key: prompts[key] + text for key, text in record.items()} for record in TRIPLES]
    assert result["first_loss"] == pytest.approx(their_loss(peer, prompted).item(), abs=1e-4)

    PeftModel.from_pretrained(peer[0].auto_model, run)
    assert their_loss(peer, prompted) < result["first_loss"] / 2
    expected = peer.encode(texts, convert_to_tensor=True)
    assert_close(ours(base, texts, adapter=run), expected)
    assert tg.json("merge", base, "--adapter", run, "-o", merged)["output_error"] < 1e-4
    assert shapes(merged) == shapes(base)
    assert_close(theirs(merged, texts), expected)


def save_lora(folder, tensors, **settings):
    LoraConfig(r=2, lora_alpha=1, **settings).save_pretrained(folder)
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder


def test_jinas_task_adapters_run_and_merge(tg, published, tmp_path):
    """Their names are half loaded and half stored, and they reach both tables and the pooler."""
    targets = "word_embeddings token_type_embeddings q_proj k_proj v_proj o_proj fc1 fc2 dense".split()
    torch.manual_seed(0)
    config = LoraConfig(r=2, target_modules=targets, init_lora_weights=False)
    tensors = {
        name.replace("base_model.model.", "roberta.")
        .replace(".layers.", ".encoder.layers.")
        .replace("self_attn.o_proj", "mixer.out_proj")
        .replace(".default", ""): 0.3 * tensor.detach()
        for name, tensor in get_peft_model(AutoModel.from_pretrained(published("jina")), config).named_parameters()
        if ".lora_" in name
    }
    base, texts = with_jinas_stage(published("jina"), tmp_path / "base"), [*KEPT, " a cat\n"]
    adapter = save_lora(base / "retrieval_query", tensors, target_modules=targets)
    peer = SentenceTransformer(str(published("jina")))
    plain = peer.encode(texts, convert_to_tensor=True)
    assert_close(ours(base, texts), plain)
    peer[0].auto_model.load_adapter(str(adapter))
    expected = peer.encode(texts, convert_to_tensor=True)
    assert (expected - plain).abs().max() > 0.01
    assert_close(ours(base, texts, adapter=adapter), expected)
    tg.run("merge", base, "--adapter", adapter, "-o", merged := tmp_path / "merged")
    assert_close(ours(merged, texts), expected)
    ids = torch.tensor([peer.tokenizer.encode(KEPT[0])])
    assert_close(AutoModel.from_pretrained(merged)(ids).pooler_output, peer[0].auto_model(ids).pooler_output)
    findings = tg.json("doctor", base, "--adapter", adapter)["findings"]
    assert [one["code"] for one in findings if one["code"] in ("adapter-mismatch", "not-checked")] == []


def test_lora_that_was_trained_with_nomics_own_code_runs_and_merges(tg, published, tmp_path):
    torch.manual_seed(0)
    base, module, a, b = published("nomic"), "encoder.layers.1.attn.Wqkv", torch.randn(2, 32), torch.randn(96, 2) / 5
    factors = {f"base_model.model.{module}.lora_{side}.weight": value for side, value in (("A", a), ("B", b))}
    adapter = save_lora(tmp_path / "adapter", factors, target_modules=["Wqkv"])
    tg.run("merge", base, "--adapter", adapter, "-o", merged := tmp_path / "merged")
    assert_close(weights(merged)[f"{module}.weight"], weights(base)[f"{module}.weight"] + b @ a / 2)
    assert_close(ours(base, adapter=adapter), theirs(merged))


def test_embedding_gemma_has_no_head(tg, published, tmp_path):
    base, text = published("gemma"), write(tmp_path / "text.txt", "a cat\n")
    assert "next token" in tg.fails("generate", base, "--prompt", "a")
    assert "masked-language head" in tg.fails("train", base, "--data", text, "--lora-rank", 2, "-o", tmp_path / "run")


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
        ("nomic", dict(n_head=2), "num_attention_heads"),
        ("nomic", dict(activation_function="geglu"), "hidden_act"),
        ("nomic", code("some/one--modeling_hf_nomic_bert.NomicBertModel"), "stock_architecture"),
        ("gemma", dict(is_causal=False), "is_causal"),
        ("eurobert", dict(is_decoder=True), "is_decoder"),
        ("jina", dict(model_type="new", **code("Alibaba-NLP/new-impl--modeling.NewModel")), "GTE v1.5"),
        ("jina", dict(model_type="gte", architectures=["GteModel"]), "GTE v1.5"),
        ("jina", dict(model_type="bert", **code("modeling_bert.JinaBertModel")), "Jina v2"),
        ("jina", dict(model_type=None, **code("modeling_lora.XLMRobertaLoRA")), "jina-embeddings-v3-hf"),
    ],
)
def test_what_needs_other_code_is_refused_by_name(published, tmp_path, name, settings, cause):
    model = (with_jinas_stage if name == "jina" else copy_of)(published(name), tmp_path / "model")
    update_json(model / "config.json", **settings)
    with pytest.raises(tokengraft.Error, match=cause):
        ours(model)
