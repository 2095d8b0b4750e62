"""Small tokenizers, trained on the spot, with the pipelines of published families and every other component."""

import json

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from sample_texts import CODE, SCRIPTS

CORPUS = [*list(SCRIPTS.values())[::2], *CODE, "." * 9, "a" * 40, " " * 20] * 3
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LLAMA3 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
QWEN35 = LLAMA3.replace("{1,3}", "").replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

ADDED = [
    AddedToken("<l>", lstrip=True, normalized=False),
    AddedToken("<r>", rstrip=True, normalized=False),
    AddedToken("<lr>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("<l>x", normalized=False),
    AddedToken("Café", normalized=True),
    AddedToken("pay", single_word=True, normalized=True),
    AddedToken("ΟΔ", single_word=True, normalized=False),
    AddedToken("New York", normalized=False),
]


def build(model, trainer, normalizer=None, splitter=None, decoder=None, frame="<s> $A", edit=None):
    """`edit` changes the trained model's JSON."""
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, splitter, decoder
    tokenizer.train_from_iterator(CORPUS, trainer)
    if edit:
        spec = json.loads(tokenizer.to_str())
        edit(spec["model"])
        tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.add_tokens(ADDED)
    ends = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    template = processors.TemplateProcessing(single=frame, special_tokens=ends)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), template])
    return tokenizer


def bpe_trainer(**options):
    return trainers.BpeTrainer(vocab_size=900, show_progress=False, special_tokens=["<unk>"], **options)


def byte_level(splitters, normalizer=None, edit=None, decoder=None):
    splitter = pre.Sequence([*splitters, pre.ByteLevel(add_prefix_space=not splitters, use_regex=not splitters)])
    trainer = bpe_trainer(initial_alphabet=pre.ByteLevel.alphabet())
    return build(models.BPE(), trainer, normalizer, splitter, decoder or decoders.ByteLevel(), edit=edit)


def isolate(pattern):
    return pre.Split(Regex(pattern), "isolated")


def ignore_merges(model):
    model.update(ignore_merges=True, merges=model["merges"][:300])


def byte_fallback(normalizer, splitter, strip=1, tokens=BYTES):
    def add_bytes(model):
        model["vocab"].update({token: len(model["vocab"]) + i for i, token in enumerate(tokens)})

    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", strip, 0)]
    model = models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    return build(model, bpe_trainer(), normalizer, splitter, decoders.Sequence(steps), edit=add_bytes)


def unigram(normalizer, scheme, edit=None):
    trainer = trainers.UnigramTrainer(vocab_size=600, show_progress=False, special_tokens=["<unk>"], unk_token="<unk>")
    splitter, decoder = pre.Metaspace(prepend_scheme=scheme), decoders.Metaspace(prepend_scheme=scheme)
    if edit is unigram_bytes:
        decoder = decoders.Sequence([decoders.ByteFallback(), decoder])
    return build(models.Unigram(), trainer, normalizer, splitter, decoder, "$A </s>", edit)


def unigram_bytes(model):
    model.update(byte_fallback=True, vocab=model["vocab"] + [[token, 0.0] for token in BYTES[:0xE8]])


def word_piece(normalizer, splitter):
    trainer = trainers.WordPieceTrainer(vocab_size=900, show_progress=False, special_tokens=["[UNK]"])
    return build(
        models.WordPiece(unk_token="[UNK]"), trainer, normalizer, splitter, decoders.WordPiece(), "<s> $A </s>"
    )


def marked_bpe(unknown, **marks):
    normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Lowercase()]
    )
    model = models.BPE(unk_token=unknown, **marks)
    return build(model, bpe_trainer(**marks), normalizer, pre.Whitespace(), decoders.BPEDecoder())


RESPELLINGS = [
    decoders.Replace(Regex(r"\ACafé\z"), "CafÃ©"),
    decoders.Replace(Regex(r"\ANew\ York\z"), "<l>"),
    decoders.Replace(Regex(r"\A<l>\z"), "New York"),
    decoders.Replace(Regex(r"\A.\z"), "one"),
    decoders.Replace(Regex(r"^pay$"), "Ġpaid"),
]

KINDS = {
    "llama2": lambda: byte_fallback(
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]), None
    ),
    "mistral": lambda: byte_fallback(None, pre.Metaspace(prepend_scheme="first", split=False)),
    "gemma": lambda: byte_fallback(normalizers.Replace(" ", "▁"), pre.Split(" ", "merged_with_previous"), strip=0),
    "some-bytes": lambda: byte_fallback(normalizers.Strip(), pre.Metaspace(prepend_scheme="first"), 2, BYTES[:0xE0]),
    "llama3": lambda: byte_level([isolate(LLAMA3)], edit=ignore_merges),
    "qwen": lambda: byte_level([isolate(LLAMA3.replace("{1,3}", ""))], normalizers.NFC()),
    "qwen3.5": lambda: byte_level([isolate(QWEN35)]),
    "olmo": lambda: byte_level([pre.Split(Regex(LLAMA3), "removed", invert=True)]),
    "tekken": lambda: byte_level([isolate(TEKKEN)]),
    "falcon": lambda: byte_level([pre.Punctuation("contiguous"), pre.ByteLevel(), pre.Digits(), isolate("[0-9]{3}")]),
    "respelled": lambda: byte_level([], decoder=decoders.Sequence([*RESPELLINGS, decoders.ByteLevel()])),
    "clip": lambda: marked_bpe("<unk>", end_of_word_suffix="</w>"),
    "prefixed-bpe": lambda: marked_bpe(None, continuing_subword_prefix="##"),
    "albert": lambda: unigram(normalizers.Sequence([normalizers.NFKD(), normalizers.StripAccents()]), "always"),
    "unigram-bytes": lambda: unigram(
        normalizers.Sequence([normalizers.Nmt(), normalizers.NFKC()]), "never", unigram_bytes
    ),
    "uncased-bert": lambda: word_piece(normalizers.BertNormalizer(), pre.BertPreTokenizer()),
    "word-level": lambda: build(
        models.WordLevel(unk_token="<unk>"),
        trainers.WordLevelTrainer(show_progress=False, special_tokens=["<unk>"]),
        splitter=pre.CharDelimiterSplit(" "),
    ),
}
