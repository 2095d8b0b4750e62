"""Tiny random models with the configs, tensor names, kinds of tokenizer and stages of four published ones."""

import json

import torch
import transformers
from sentence_transformers.sentence_transformer import modules
from tokenizers import processors

import sample_tokenizers
from embedding_models import LETTERS, SIZES, WORDS, in_old_form, make_pipeline, word_pieces
from folders import copy_of, read_json, update_json, update_weights, weights

NOMIC_CODE = "nomic-ai/nomic-bert-2048--"
NOMIC = dict(
    activation_function="swiglu",
    auto_map={
        "AutoConfig": NOMIC_CODE + "configuration_hf_nomic_bert.NomicBertConfig",
        "AutoModel": NOMIC_CODE + "modeling_hf_nomic_bert.NomicBertModel",
        "AutoModelForMaskedLM": NOMIC_CODE + "modeling_hf_nomic_bert.NomicBertForPreTraining",
    },
    causal=False,
    layer_norm_epsilon=1e-12,
    max_trained_positions=64,
    mlp_fc1_bias=False,
    mlp_fc2_bias=False,
    n_embd=32,
    n_head=4,
    n_inner=48,
    n_layer=3,
    n_positions=128,
    pad_vocab_size_multiple=64,
    parallel_block=False,
    prenorm=False,
    qkv_proj_bias=False,
    rotary_emb_base=1000,
    rotary_emb_fraction=1.0,
    rotary_emb_interleaved=False,
    rotary_emb_scale_base=None,
    rotary_scaling_factor=None,
    use_rms_norm=False,
)
GEMMA_PROMPTS = {"query": "task: search result | query: ", "document": "title: none | text: "}


def framed(backend):
    backend.add_special_tokens(["<pad>", "<mask>"])
    ends = [(token, backend.token_to_id(token)) for token in ("<s>", "</s>")]
    backend.post_processor = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=ends)
    roles = dict(bos_token="<s>", eos_token="</s>", pad_token="<pad>", mask_token="<mask>")
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=128, **roles)


def save_model(kind, tokenizer, folder, auto=transformers.AutoModel, **settings):
    torch.manual_seed(0)
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
    usual = dict(vocab_size=len(tokenizer), max_position_embeddings=128, **SIZES, **ids)
    model = auto.from_config(transformers.AutoConfig.for_model(kind, **usual | settings))
    for weight in model.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def nomic(folder):
    """Its texts may be longer than max_position_embeddings."""
    save_model("nomic_bert", word_pieces(), folder, vocab_size=192, max_position_embeddings=64)
    update_json(folder / "config.json", **NOMIC)
    return in_old_form(folder, max_seq_length=128)


def gemma(folder, **sizes):
    tokenizer = framed(sample_tokenizers.KINDS["gemma"]())
    settings = dict(num_key_value_heads=1, head_dim=16, query_pre_attn_scalar=12, sliding_window_pattern=2, **sizes)
    bare = save_model(
        "gemma3_text", tokenizer, folder / "bare", use_bidirectional_attention=True, sliding_window=16, **settings
    )
    plain = dict(bias=False, activation_function=torch.nn.Identity())
    later = [modules.Dense(32, 64, **plain), modules.Dense(64, 32, **plain), modules.Normalize()]
    model = make_pipeline(bare, folder / "model", later=later, prompts=GEMMA_PROMPTS)
    assert read_json(model / "config.json")["sliding_window"] == 16
    update_json(model / "config.json", rope_parameters=None, rope_theta=1e6, rope_local_base_freq=50.0)
    return model


def jina(folder):
    """Its tensors have the prefix of a model with a head, though it has none."""
    pieces = [*((token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")), ("▁", -2.0), ("<mask>", 0.0)]
    pieces += [(letter, -4.0) for letter in LETTERS] + [(f"▁{word}", -3.0) for word in WORDS]
    save_model("jina_embeddings_v3", transformers.XLMRobertaTokenizer(vocab=pieces, model_max_length=128), folder)
    stored = weights(folder)
    assert "encoder.layers.0.mixer.Wqkv.bias" in stored
    update_weights(folder, dict.fromkeys(stored) | {f"roberta.{name}": tensor for name, tensor in stored.items()})
    update_json(folder / "config.json", rope_parameters=None, rotary_emb_base=2e4, position_embedding_type="rotary")
    update_json(folder / "config_sentence_transformers.json", prompts={"retrieval.query": "the query: "})
    return in_old_form(folder)


def with_jinas_stage(base, folder):
    """The published list names a first stage of Jina's own, which sentence-transformers runs only from that code."""
    stages = read_json(base / "modules.json")
    stages[0] |= dict(name="transformer", type="custom_st.Transformer", kwargs=["task"])
    (copy_of(base, folder) / "modules.json").write_text(json.dumps(stages))
    return folder


def eurobert(folder):
    tokenizer = framed(sample_tokenizers.KINDS["llama3"]())
    settings = dict(num_key_value_heads=2, mask_token_id=tokenizer.mask_token_id)
    save_model("eurobert", tokenizer, folder, transformers.AutoModelForMaskedLM, **settings)
    classes = {"AutoModel": "EuroBertModel", "AutoModelForMaskedLM": "EuroBertForMaskedLM"}
    code = {key: f"modeling_eurobert.{name}" for key, name in classes.items()}
    update_json(folder / "config.json", rope_parameters=None, rope_theta=250000, auto_map=code)
    return folder


LAYOUTS = {make.__name__: make for make in (nomic, gemma, jina, eurobert)}
