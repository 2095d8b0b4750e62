"""Models and corpora for the tests of extend, prune, transplant and the initialisers."""

import json
import random

import torch
import transformers

import check_edit
import sample_tokenizers

TINY = "gpt2 llama llama-untied-sharded mistral qwen2-padded qwen3 gemma3 phi-head-bias bert t5-padded".split()
SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
BERT, ROBERTA, T5 = "google-bert/bert-base-cased", "FacebookAI/roberta-base", "google-t5/t5-small"
TABLE = "model.embed_tokens.weight"

GREEK = ["κα", "λο", "της", "πρό", "με", "να", "σύ", "δρο", "ει", "ψή", "φος"]
FINNISH = ["kä", "sit", "te", "ly", "ssä", "pu", "he", "mies", "ää", "nes", "tys"]


def prose(seed=0, lines=150, syllables=(GREEK, FINNISH)):
    """Made-up words, some far more frequent than others."""
    rng = random.Random(0)
    words = ["".join(rng.choices(rng.choice(syllables), k=rng.randint(1, 4))) for _ in range(300)]
    rng.seed(seed)
    weights = [1 / (rank + 3) for rank in range(len(words))]
    return "".join(" ".join(rng.choices(words, weights, k=12)) + ", 2024.\n" for _ in range(lines))


def write(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def faults(source, edited):
    return list(check_edit.faults(str(source), str(edited)))


def ids_of(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def narrow_model(published, folder, **other_sizes):
    """A published model's tokenizer and ids, by default on one layer of width 8."""
    config = transformers.AutoConfig.from_pretrained(published)
    sizes = dict(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8, num_key_value_heads=2)
    for key, value in (sizes | dict(head_dim=4, d_ff=8, d_kv=4, num_decoder_layers=1) | other_sizes).items():
        if hasattr(config, key):
            setattr(config, key, value)
    torch.manual_seed(0)
    getattr(transformers, config.architectures[0])(config).save_pretrained(folder)
    for file in published.iterdir():
        if file.suffix in (".json", ".txt", ".model") and file.name != "config.json":
            (folder / file.name).write_bytes(file.read_bytes())
    return folder


def sample_model(kind, folder):
    """A small Llama around one of sample_tokenizers' kinds."""
    backend = sample_tokenizers.KINDS[kind]()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")
    ids = dict(vocab_size=len(tokenizer), bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id)
    config = transformers.LlamaConfig(
        hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2, **ids
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def tokenizer_model(tokenizer):
    """The model of the tokenizer that transformers really built."""
    return json.loads(tokenizer.backend_tokenizer.to_str())["model"]
