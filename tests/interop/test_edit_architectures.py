"""Surgery on architectures that name or lay out their tables in ways of their own."""

import pytest
import torch
import transformers

import check_edit
from folders import read_json, update_json, weights
from make_checkpoint import GQA, TINY, make_tokenizer

IDS = dict(vocab_size=300, bos_token_id=297, eos_token_id=298, pad_token_id=299)
BART = dict(d_model=32, encoder_layers=1, decoder_layers=1, encoder_attention_heads=2, decoder_attention_heads=2,
            encoder_ffn_dim=48, decoder_ffn_dim=48, decoder_start_token_id=298)  # fmt: skip
GPT = dict(n_embd=32, n_layer=1, n_head=2)
T5GEMMA = dict(GQA, **IDS)
VISION = dict(TINY, image_size=16, patch_size=8)

ARCHITECTURES = {
    "AlbertForMaskedLM": dict(TINY, embedding_size=16),
    "BartForConditionalGeneration": BART,
    "BertForSequenceClassification": TINY,
    "BertModel": dict(TINY, intermediate_size=300, max_position_embeddings=300),
    "BioGptForCausalLM": TINY,
    "BloomForCausalLM": dict(hidden_size=32, n_layer=1, n_head=2),
    "CTRLLMHeadModel": dict(GPT, dff=48),
    "DebertaV2ForMaskedLM": TINY,
    "DistilBertForMaskedLM": dict(dim=32, n_layers=1, n_heads=2, hidden_dim=48),
    "ElectraForMaskedLM": TINY,
    "Gemma3ForConditionalGeneration": dict(text_config=dict(GQA, **IDS), vision_config=VISION, mm_tokens_per_image=4),
    "Gemma4ForCausalLM": dict(GQA, vocab_size_per_layer_input=300, hidden_size_per_layer_input=8, global_head_dim=16),
    "GPT2LMHeadModel": dict(n_embd=100, n_layer=1, n_head=2, n_positions=300),
    "GPTJForCausalLM": dict(GPT, rotary_dim=8),
    "GPTNeoXForCausalLM": TINY,
    "LlavaForConditionalGeneration": dict(text_config=dict(GQA, model_type="llama", **IDS), vision_config=VISION),
    "Mamba2ForCausalLM": dict(hidden_size=32, num_hidden_layers=1, num_heads=4, head_dim=16, n_groups=1),
    "MarianMTModel": BART,
    "MixtralForCausalLM": dict(GQA, num_local_experts=2),
    "MobileBertForMaskedLM": dict(TINY, embedding_size=16, intra_bottleneck_size=16),
    "ModernBertForMaskedLM": dict(TINY, cls_token_id=297, sep_token_id=298),
    "OpenAIGPTLMHeadModel": GPT,
    "OPTForCausalLM": dict(TINY, ffn_dim=48, word_embed_proj_dim=16),
    "RwkvForCausalLM": dict(hidden_size=32, num_hidden_layers=2),
    "T5GemmaForConditionalGeneration": dict(encoder=T5GEMMA, decoder=T5GEMMA),
    "XLMWithLMHeadModel": dict(emb_dim=32, n_layers=1, n_heads=2),
    "XLNetLMHeadModel": dict(d_model=32, n_layer=1, n_head=2, d_inner=48),
}


def make(architecture, folder):
    torch.manual_seed(0)
    model_class = getattr(transformers, architecture)
    settings = ARCHITECTURES[architecture]
    model = model_class(model_class.config_class(**(settings if "text_config" in settings else settings | IDS)))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.05)
    model.save_pretrained(folder)
    make_tokenizer(300, 0).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_transformers_finds_no_fault(tg, architecture, tmp_path):
    source = make(architecture, tmp_path / "source")
    assert tg.json("add-tokens", source, "-o", tmp_path / "out", "--token", "<a>", "--token", "<b>")["new_rows"] == 302
    assert list(check_edit.faults(str(source), str(tmp_path / "out"))) == []


def test_a_nested_config_gets_its_size_and_ids_where_they_belong(tg, tmp_path):
    source = make("Gemma3ForConditionalGeneration", tmp_path / "source")
    text = read_json(source / "config.json")["text_config"]
    del text["vocab_size"]
    update_json(source / "config.json", text_config=text)
    tg.run("add-tokens", source, "-o", tmp_path / "out", "--role", "eos=<end>")
    config = read_json(tmp_path / "out" / "config.json")
    assert (config["text_config"]["vocab_size"], config["text_config"]["eos_token_id"]) == (301, 300)
    assert "vocab_size" not in config


def test_pickled_weights_with_shared_copies_are_edited_and_stay_tied(tg, tmp_path):
    source = make("BartForConditionalGeneration", tmp_path / "source")
    state = transformers.BartForConditionalGeneration.from_pretrained(source).state_dict()
    torch.save(state, source / "pytorch_model.bin")
    (source / "model.safetensors").unlink()
    tg.run("add-tokens", source, "-o", tmp_path / "out", "--token", "<a>", "--epsilon", 1)
    assert list(check_edit.faults(str(source), str(tmp_path / "out"))) == []
    assert weights(tmp_path / "out")["final_logits_bias"].shape == (1, 301)
