"""The families that the decoder runs, as kinds of make_checkpoint.py, and what their tests share."""

import random
import re

import torch
from peft import LoraConfig, get_peft_model

FAMILIES = [
    "gemma2",
    "gemma3",
    "gemma3-vision",
    "gemma4",
    "gemma4-text",
    "glm",
    "glm4",
    "gpt-oss",
    "gpt2",
    "granite",
    "granite4",
    "lfm2",
    "llama",
    "ministral",
    "ministral3",
    "mistral",
    "mistral3",
    "mixtral",
    "olmo2",
    "olmo3",
    "phi3",
    "pythia",
    "qwen2-padded",
    "qwen3",
    "qwen3-moe",
    "qwen3.5",
    "qwen3.5-text",
    "smollm3",
]
EXPERTS = ["gpt-oss", "mixtral", "qwen3-moe"]
CASES = [(kind, False) for kind in FAMILIES] + [(kind, True) for kind in EXPERTS]

# Lengths on both sides of a convolution's reach, a window, the delta rule's chunk and LongRoPE's switch.
DRAW = random.Random(0)
EXAMPLES = [DRAW.choices(range(11, 60), k=length) for length in (2, 70, 9, 3, 40, 131)]
ROWS = [12, 40, 17]
TOWER = re.compile(r"vision|visual|multi_modal")


def table_names(model):
    """Those with a vocabulary axis, less a tied head."""
    tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    return [
        name
        for name, _ in model.named_modules()
        if re.search(r"embed_(tokens|in)|wte", name) or (name == "lm_head" and not tied)
    ]


def random_adapter(model, experts):
    torch.manual_seed(0)
    linear = [name for name, module in model.named_modules() if type(module).__name__ in ("Linear", "Conv1D")]
    config = LoraConfig(
        r=3,
        lora_alpha=2,
        target_modules=[name for name in linear if name != "lm_head" and not TOWER.search(name)],
        target_parameters=["experts.gate_up_proj", "experts.down_proj"] if experts else None,
        trainable_token_indices={name.split(".")[-1]: ROWS for name in table_names(model)},
        init_lora_weights=False,
    )
    peft = get_peft_model(model, config).eval()
    with torch.no_grad():
        for name, parameter in peft.named_parameters():
            if "trainable_tokens_delta" in name:
                parameter.normal_(std=0.1)
    return peft
