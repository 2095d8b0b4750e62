"""Makes a tiny random model of any architecture of transformers that has a text table, from its default config."""

import copy
import inspect
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from make_checkpoint import make_tokenizer

TEXT_TOKENS = 331  # No width or length of a tiny model is near it.
MOST_PARAMETERS = 8_000_000

# The first that has a class for a model type gives it.
KINDS = "IMAGE_TEXT_TO_TEXT MULTIMODAL_LM SEQ_TO_SEQ_CAUSAL_LM SPEECH_SEQ_2_SEQ MASKED_LM CAUSAL_LM".split()

SIZES = {
    r"(num_|n_)?(hidden_|encoder_|decoder_|enc_|dec_)?layers?|depth|num_(nextn_predict_)?blocks": 2,
    r"(num_|n_)(attention_|encoder_attention_|decoder_attention_|query_|kv_|key_value_)?heads?": 2,
    r"(en|de)coder_(num_)?(attention|key_value)_heads|(linear|index|swa)_n(um)?_\w*heads": 2,
    r"\w*hidden_(size|dim)|d_model|n_embd|dim|d_embed|emb_dim|\w*embed(ding)?_(dim|size)|\w*proj(ection)?_dim": 32,
    r"\w*(intermediate|ffn|mlp|ff)_(size|dim)\w*|d_ff|dff|d_inner|n_inner|\w*lora_rank|hidden_size_per\w*": 48,
    r"\w*head_(dim|size)|d_kv|d_head|kv_channels|rotary_dim|attention_dim": 16,
    r"(num|n|moe_num)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|moe_(top_?)?k|top_k_experts": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"max_(position_embeddings|seq_len|target_positions|source_positions)|n_positions": 512,
    r"(entity|ngram)_vocab_size\w*": 50,
}
VOCABULARY_KEY = re.compile(r"(src_|tgt_|encoder_|decoder_|text_|unpadded_)?vocab_size(_per_layer_input)?")
ID_KEY = re.compile(r"\w+_token_(id|index)|(bos|eos|pad|unk|mask)_index")
OTHER_MODALITY = re.compile("vision|visual|image|audio|speech|codec|vq_|talker|token2wav|depth_decoder|protein")
LAYER_LIST = re.compile(r"\w*layers?_\w*types?|layer_types|no_rope_layers|\w*_per_layer|\w*_pattern|indexer_types")
MROPE = re.compile("qwen2_(5_)?vl|qwen3_vl|qwen3_5|qwen4|glm4v|glm_ocr|glm_image|paddleocr")

# What a type needs beyond the rules above. A dict is merged into the nested config of its name.
MAMBA = dict(mamba_n_heads=4, mamba_d_head=16, mamba_d_state=8, mamba_chunk_size=8)
GEMMA3N = dict(num_kv_shared_layers=0, laurel_rank=4)
GEMMA4: dict[str, Any] = dict(per_layer_config={})
QWEN4 = dict(layer_types=["linear_attention", "linear_attention"])
SETTINGS: dict[str, dict[str, Any]] = {
    "bamba": MAMBA | dict(attn_layer_indices=[1]),
    "codegen": dict(n_head=4, rotary_dim=8),
    "deepseek_v2": dict(num_experts_per_tok=2),
    "dots1": dict(n_routed_experts=4, n_shared_experts=1, num_experts_per_tok=2),
    "falcon_h1": MAMBA | dict(mamba_d_ssm=64),
    "gemma3n_text": GEMMA3N,
    "gemma4": dict(text_config=GEMMA4),
    "gemma4_text": GEMMA4,
    "gemma4_unified": dict(text_config=GEMMA4),
    "gemma4_unified_text": GEMMA4,
    "granitemoehybrid": MAMBA | dict(layer_types=["linear_attention", "full_attention"]),
    "lfm2_moe": dict(layer_types=["conv", "full_attention"], num_dense_layers=1),
    "mamba2": dict(num_heads=4, chunk_size=8, n_groups=1),
    "mobilebert": dict(intra_bottleneck_size=32),
    "owlv2": dict(text_config=dict(max_position_embeddings=64)),
    "owlvit": dict(text_config=dict(max_position_embeddings=64)),
    "qwen4_exp": dict(text_config=QWEN4),
    "qwen4_exp_text": QWEN4,
    "recurrent_gemma": dict(lru_width=32),
    "xmod": dict(default_language="en_XX"),
}

# The rules here do not shrink these, or they do not run on text alone. Any other that fails to build fails its tests.
NO_TINY_MODEL = """
align blip blip-2 blt bridgetower bros canary chameleon clvp cohere_asr cohere_compass cohere_compass_text csm dbrx
deepseek_ocr2 dia diffusion_gemma emu3 encoder-decoder ernie4_5_vl_moe fast_vlm fastspeech2_conformer_with_hifigan
florence2 fun_asr_nano gemma3n gemma4_assistant gemma4_unified_assistant granite4_vision grounding-dino hunyuan_vl
hunyuan_vl_text idefics instructblip instructblipvideo janus kosmos-2 kyutai_speech_to_text layoutlmv2 layoutlmv3 lilt
llama4 lxmert mimo_v2_flash mistral4 mm-grounding-dino moonshine moonshine_streaming musicgen musicgen_melody
nemotron3_5_asr nemotron_asr_streaming neomme omdet-turbo parakeet_rnnt parakeet_tdt pe_audio pe_audio_video pe_video
perceiver perception_lm pi0 pix2struct pp_formulanet qwen2_5_omni_thinker qwen3_omni_moe_thinker reformer
speech-encoder-decoder step3p7 t5gemma2_encoder tipsv2 tvp udop vibevoice vibevoice_asr vilt vision-encoder-decoder
vision-text-dual-encoder vits voxtral_realtime zamba zamba2
""".split()


def model_class(model_type: str) -> Any:
    for kind in (*(f"MODEL_FOR_{kind}" for kind in KINDS), "MODEL"):
        if names := getattr(modeling_auto, f"{kind}_MAPPING_NAMES").get(model_type):
            return getattr(transformers, names if isinstance(names, str) else names[0])
    return None


def model_types() -> list[str]:
    """Those with a model that reads token ids."""

    def reads_ids(model_type: str) -> bool:
        try:
            found = model_class(model_type)
            return found is not None and any(
                "input_ids" in name for name in inspect.signature(found.forward).parameters
            )
        except (ImportError, AttributeError):  # It needs a package that is not installed.
            return False

    return [model_type for model_type in transformers.CONFIG_MAPPING if reads_ids(model_type)]


def runnable_types() -> list[str]:
    return [model_type for model_type in model_types() if model_type not in NO_TINY_MODEL]


def parts_of(config: Any, is_text: bool = True) -> list[tuple[Any, bool]]:
    """A config and those nested in it, each with whether its ids are the text's."""
    parts = [(config, is_text)]
    for key, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            parts += parts_of(value, is_text and not OTHER_MODALITY.match(key))
    return parts


def shrink(part: Any) -> None:
    layers = getattr(part, "num_hidden_layers", None)
    for key, value in vars(part).items():
        size = next((size for pattern, size in SIZES.items() if re.fullmatch(pattern, key)), None)
        if size and type(value) is int:
            vars(part)[key] = min(value, size)
        elif value is None and key in ("head_dim", "num_key_value_heads"):
            vars(part)[key] = size
        elif isinstance(value, list) and value and (len(value) == layers or LAYER_LIST.fullmatch(key)):
            vars(part)[key] = [value[0], next((other for other in value if other != value[0]), value[0])]
    if "qk_rope_head_dim" in vars(part) and "qk_head_dim" in vars(part):
        part.qk_head_dim = part.qk_rope_head_dim + part.qk_nope_head_dim
    rope = getattr(part, "rope_parameters", None) or {}
    if "mrope_section" in rope or (rope and MROPE.match(part.model_type) and "vision" not in part.model_type):
        rope.update(mrope_section=[2, 3, 3], partial_rotary_factor=1.0)


def update(config: Any, settings: dict[str, Any]) -> None:
    for key, value in settings.items():
        if isinstance(inner := getattr(config, key, None), transformers.PreTrainedConfig):
            update(inner, value)
        else:
            setattr(config, key, copy.deepcopy(value))


def share_vocabulary(config: Any, tokenizer: Any) -> None:
    """Gives every id of the config a special token, and every text table the tokenizer's size."""
    parts = parts_of(config)
    for part, is_text in parts:
        for key, value in list(vars(part).items()):
            if not ID_KEY.fullmatch(key) or not (is_text or key in ("image_token_id", "audio_token_id")):
                continue
            role = re.sub(r"^forced_|(_token)?_(id|index)$", "", key).replace("decoder_start", "bos")
            if role not in ("bos", "eos", "pad") and value is None:
                continue
            token = tokenizer.special_tokens_map.get(f"{role}_token", f"<{role}>")
            tokenizer.add_tokens([token], special_tokens=True)
            token_id = tokenizer.convert_tokens_to_ids(token)
            vars(part)[key] = [token_id] if isinstance(value, list) else token_id
    for part, is_text in parts:
        for key in filter(VOCABULARY_KEY.fullmatch, vars(part) if is_text else ()):
            vars(part)[key] = len(tokenizer)
        for key in {"suppress_tokens", "begin_suppress_tokens"} & vars(part).keys():
            vars(part)[key] = None


@dataclass
class Tiny:
    model: Any
    tokenizer: Any

    def save(self, folder: Path) -> Path:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        return folder

    def load(self, folder: Path) -> Any:
        """The model of that folder, of the same class."""
        return type(self.model).from_pretrained(folder)


def outputs(model: Any, ids: list[int]) -> dict[str, torch.Tensor]:
    """What the model computes of one text, with no image, and with fixed noise for a sound."""
    tokens = torch.tensor([ids])
    takes = inspect.signature(model.forward).parameters
    inputs = {key: tokens for key in ("input_ids", "decoder_input_ids") if key in takes}
    run = model
    if hasattr(model, "get_text_features") and not model.can_generate():
        run, inputs = model.get_text_features, {"input_ids": tokens}
    elif "input_ids" not in takes:
        noise = torch.randn(1, 4, model.config.hidden_size, generator=torch.Generator().manual_seed(0))
        inputs["encoder_outputs"] = transformers.modeling_outputs.BaseModelOutput(noise)
    if "use_cache" in takes or model.can_generate():
        inputs["use_cache"] = False
    with torch.no_grad():
        result = run(**inputs, attention_mask=torch.ones_like(tokens) if "input_ids" in inputs else None)
    found = result if isinstance(result, dict) else {"output": result}
    return {name: value for name, value in found.items() if torch.is_tensor(value) and value.is_floating_point()}


def build(model_type: str, tokenizer: Any = None, **settings: Any) -> Tiny:
    """Raises whatever transformers does, if the rules here do not suit the architecture."""
    tokenizer = tokenizer or make_tokenizer(TEXT_TOKENS, 0)
    config = transformers.AutoConfig.for_model(model_type)
    for part, _ in parts_of(config):
        shrink(part)
    update(config, SETTINGS.get(model_type, {}))
    share_vocabulary(config, tokenizer)
    update(config, settings)
    with torch.device("meta"):
        size = model_class(model_type)(copy.deepcopy(config)).num_parameters()
    if size > MOST_PARAMETERS:
        raise ValueError(f"It still has {size} parameters.")
    torch.manual_seed(0)
    model = model_class(model_type)(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():  # Stock biases are 0 and norm weights 1, which would hide mistakes.
            if parameter.is_floating_point():
                parameter.add_(torch.randn_like(parameter) * 0.05)
    return Tiny(model, tokenizer)
