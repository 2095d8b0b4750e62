"""Tiny encoders, and sentence-transformers folders around them."""

import json

import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from folders import copy_of

SIZES = dict(hidden_size=32, num_hidden_layers=3, num_attention_heads=4, intermediate_size=48)
FAMILIES = {
    "bert": ("bert", SIZES),
    "bert-untied": ("bert", SIZES | dict(tie_word_embeddings=False, hidden_act="relu", type_vocab_size=1)),
    "distilbert": ("distilbert", dict(dim=32, n_layers=2, n_heads=2, hidden_dim=40, sinusoidal_pos_embds=True)),
    "roberta": ("roberta", SIZES),
    "xlm-roberta": ("xlm-roberta", SIZES | dict(layer_norm_eps=1e-3)),
    "camembert": ("camembert", SIZES),
    "mpnet": ("mpnet", SIZES),
    "modernbert": ("modernbert", SIZES | dict(local_attention=14, global_attn_every_n_layers=2)),
    "modernbert-biased": (
        "modernbert",
        SIZES | dict(norm_bias=True, mlp_bias=True, attention_bias=True, classifier_bias=True, decoder_bias=False),
    ),
    "nomic": ("nomic_bert", SIZES),
    "jina": ("jina_embeddings_v3", SIZES),
    "eurobert": ("eurobert", SIZES | dict(num_key_value_heads=2, mask_token_id=4)),
    "eurobert-biased": (
        "eurobert",
        SIZES | dict(mlp_bias=True, attention_bias=True, head_dim=12, tie_word_embeddings=True, mask_token_id=4),
    ),
}
SPECIALS = dict(cls_token="[CLS]", pad_token="[PAD]", sep_token="[SEP]", unk_token="[UNK]", mask_token="[MASK]")
LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZαβγδεηικλμνοπρστυωжщя.,:?1"
WORDS = "the cat dog sat on a mat ran far and query Query passage".split()
TEXTS = [
    "the cat sat on a mat.",
    "",
    "The Dog ran FAR, and far?",
    "καλη μερα ж 漢字",
    "a [PAD] between [MASK] words",
    " ".join(WORDS * 30),
    "a",
    "zebras quietly vex jumping frogs, and the dog sat",
]

FLAT_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}{{ eos_token }}"
)


def word_pieces():
    entries = dict.fromkeys([*SPECIALS.values(), *LETTERS, *(f"##{letter}" for letter in LETTERS), *WORDS])
    tokenizer = Tokenizer(models.WordPiece({entry: i for i, entry in enumerate(entries)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.decoder = decoders.WordPiece()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=150, **SPECIALS)


def make_encoder(family, folder, auto=transformers.AutoModelForMaskedLM, **other_sizes):
    """Every weight is drawn, norms and biases too, and widely enough for attention to matter."""
    torch.manual_seed(0)
    tokenizer, (kind, sizes) = word_pieces(), FAMILIES[family]
    ids = dict(pad_token_id=1, bos_token_id=0, cls_token_id=0, eos_token_id=2, sep_token_id=2)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), max_position_embeddings=160, **ids, **sizes | other_sizes
    )
    model = auto.from_config(config)
    for weight in model.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def make_pipeline(base, folder, pooling="mean", later=(), include_prompt=True, **settings):
    """As today's sentence-transformers writes one."""
    first = modules.Transformer(str(base))
    pool = modules.Pooling(first.get_embedding_dimension(), pooling, include_prompt=include_prompt)
    SentenceTransformer(modules=[first, pool, *later], **settings).save(str(folder), create_model_card=False)
    return folder


def in_old_form(folder, pooling=("mean_tokens",), **first_stage):
    """Adds a pipeline to a model's folder, as releases up to 5 wrote it."""
    stages = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    listed = [
        dict(idx=i, name=str(i), path=path, type=f"sentence_transformers.models.{kind}")
        for i, (path, kind) in enumerate(stages.items())
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "sentence_bert_config.json").write_text(json.dumps(first_stage))
    (folder / "1_Pooling").mkdir()
    switches = {f"pooling_mode_{mode}": mode in pooling for mode in ("mean_tokens", "cls_token", "max_tokens")}
    (folder / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 32, **switches}))
    return folder


def with_token_past_table(base, folder):
    """As Gemma 3 1B has its image token."""
    copy_of(base, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rows = transformers.AutoConfig.from_pretrained(folder).vocab_size
    tokenizer.add_tokens([*(f"<unused{i}>" for i in range(rows - len(tokenizer))), "<image>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    return folder


def with_chat_template(base, folder, template):
    copy_of(base, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template, tokenizer.pad_token = template, tokenizer.pad_token or tokenizer.eos_token
    tokenizer.save_pretrained(folder)
    return folder


def ours(tg, model, *flags, texts=TEXTS):
    return torch.tensor(
        tg.json("embed", model, *(word for text in texts for word in ("--text", text)), *flags)["embeddings"]
    )


def theirs(model, texts=TEXTS, **options):
    return SentenceTransformer(str(model), model_kwargs={"dtype": torch.float32}).encode(
        texts, convert_to_tensor=True, **options
    )


def assert_close(a, b, share=1e-4):
    assert a.shape == b.shape
    assert (a - b).abs().max() <= share * b.abs().max()
