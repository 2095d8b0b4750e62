"""`embed` against sentence-transformers."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sentence_transformers.sentence_transformer import modules
from transformers import AutoModel, AutoTokenizer

import tokengraft
from embedding_models import (
    FAMILIES,
    FLAT_TEMPLATE,
    TEXTS,
    assert_close,
    in_old_form,
    make_pipeline,
    ours,
    theirs,
    with_chat_template,
)
from folders import copy_of, read_json, update_json

PROMPTS = {"query": "query: ", "passage": "passage: "}
REAL_TEXTS = [
    "",
    "Hello, world!",
    " Two  spaces\tand a tab ",
    "Η Βουλή ψήφισε χθες.",
    "東京は晴れです 🙂",
    "The committee met again. " * 150,
]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_plain_encoder_pools_by_the_mean(tg, encoder, family):
    assert_close(ours(tg, encoder(family)), theirs(encoder(family)))


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
        "FacebookAI/roberta-base",
    ],
)
def test_published_models(tg, real, name):
    assert_close(ours(tg, real(name), texts=REAL_TEXTS), theirs(real(name), REAL_TEXTS))


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_with_a_prompt(tg, encoder, tmp_path, include_prompt):
    modes = ("lasttoken", "cls", "weightedmean", "max", "mean_sqrt_len_tokens", "mean")
    model = make_pipeline(
        encoder("bert"), tmp_path, modes, (), include_prompt, prompts=PROMPTS, default_prompt_name="query"
    )
    assert_close(ours(tg, model), theirs(model))
    assert_close(ours(tg, model, "--prompt-name", "passage"), theirs(model, prompt_name="passage"))
    assert_close(ours(tg, model, "--prompt", ""), theirs(model, prompt=""))
    assert "'passage'" in tg.fails("embed", model, "--text", "a", "--prompt-name", "other")


def test_later_stages_and_the_flags_that_override_them(tg, encoder, tmp_path):
    later = [modules.Dense(32, 24), modules.Normalize(), modules.Dropout(), modules.LayerNorm(24)]
    later += [modules.Dense(24, 16, bias=False, activation_function=torch.nn.Identity()), modules.Normalize()]
    model = make_pipeline(encoder("mpnet"), tmp_path / "model", later=later)
    assert_close(ours(tg, model), theirs(model))
    assert_close(ours(tg, model, "--dims", 5), theirs(model, truncate_dim=5, normalize_embeddings=True))
    other = make_pipeline(encoder("mpnet"), tmp_path / "other", "cls", later[:-1])
    assert_close(ours(tg, model, "--pooling", "CLS", "--no-normalize"), theirs(other))
    assert_close(ours(tg, other, "--normalize"), theirs(other, normalize_embeddings=True))
    assert "16" in tg.fails("embed", model, "--text", "a", "--dims", 17)


@pytest.mark.parametrize("dims", [5, 99])
def test_a_folders_truncate_dim_cuts_last(tg, encoder, tmp_path, dims):
    model = make_pipeline(encoder("bert"), tmp_path, later=[modules.Normalize()], truncate_dim=dims)
    assert_close(ours(tg, model), theirs(model))
    assert_close(ours(tg, model, "--normalize"), theirs(model, normalize_embeddings=True))


@pytest.mark.parametrize("form", ["flat", "structured"])
def test_the_message_modality_puts_texts_through_the_chat_template(tg, tiny, tmp_path, form):
    template = FLAT_TEMPLATE.replace("m.content", "m.content[0].text") if form == "structured" else FLAT_TEMPLATE
    base = with_chat_template(tiny("llama"), tmp_path / "base", template)
    model = make_pipeline(base, tmp_path / "m", ("lasttoken", "mean"), include_prompt=False, prompts=PROMPTS)
    assert read_json(model / "sentence_bert_config.json")["modality_config"]["message"]["format"] == form
    update_json(model / "tokenizer_config.json", model_max_length=48)
    assert_close(ours(tg, model), theirs(model))
    assert_close(ours(tg, model, "--prompt-name", "query"), theirs(model, prompt_name="query"))
    update_json(
        model / "sentence_bert_config.json", processing_kwargs={"chat_template": {"add_generation_prompt": True}}
    )
    update_json(model / "tokenizer_config.json", truncation_side="left")
    assert_close(ours(tg, model), theirs(model))


def test_unknown_tokens_are_counted(tg, encoder, tmp_path):
    text, static = "a 漢字 cat ☃", tmp_path / "static"
    assert AutoTokenizer.from_pretrained(encoder("bert")).tokenize(text).count("[UNK]") == 3
    tg.run("embeddings", "static", encoder("bert"), "-o", static)
    for model, flags in [(encoder("bert"), []), (encoder("bert"), ["-o", tmp_path / "v.npy"]), (static, [])]:
        done = tg.run("embed", model, "--text", text, "--text", "a cat", "--json", *flags)
        assert json.loads(done.stdout)["unknown"] == 3 and "unknown token 3 times" in done.stderr
    with pytest.warns(tokengraft.TokengraftWarning, match="unknown token 3 times"):
        tokengraft.load_embedder(static).embed(text)


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_old_form_with_its_limit_and_lower_casing(tg, encoder, tmp_path, side):
    model = in_old_form(
        copy_of(encoder("bert"), tmp_path / "m"), ("mean_tokens", "cls_token"), max_seq_length=12, do_lower_case=True
    )
    update_json(model / "tokenizer_config.json", truncation_side=side)
    assert_close(ours(tg, model), theirs(model))


@pytest.mark.parametrize("kind", ["qwen3", "llama"])
def test_a_decoder_gives_its_last_token_with_or_without_its_head(tg, tiny, tmp_path, kind):
    texts = ["one text", "and a longer one than that"]
    model, tokenizer = (
        AutoModel.from_pretrained(tiny(kind), dtype=torch.float32),
        AutoTokenizer.from_pretrained(tiny(kind)),
    )
    states = [model(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0] for text in texts]
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    for folder in (tiny(kind), tmp_path):
        assert_close(ours(tg, folder, texts=texts), torch.stack([each[-1] for each in states]))
    assert_close(ours(tg, tmp_path, "--pooling", "mean", texts=texts), torch.stack([each.mean(0) for each in states]))


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("modules.json", {"type": "sentence_transformers.models.LSTM"}, "LSTM"),
        ("modules.json", {"type": "own_code.Normalize"}, "own_code.Normalize"),
        ("modules.json", {"path": "../elsewhere"}, "leaves the model's folder"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "transformer_task"),
        ("sentence_bert_config.json", {"modality_config": {"text": {"method": "get_text"}}}, "modality_config"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"max_length": 4}}}, "processing_kwargs.text"),
        ("sentence_bert_config.json", {"max_seq_length": "long"}, "max_seq_length"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "median"),
    ],
)
def test_what_we_lack_is_refused_by_name(tg, encoder, tmp_path, file, change, named):
    model = in_old_form(copy_of(encoder("bert"), tmp_path / "m"))
    content = read_json(model / file)
    (content[-1] if isinstance(content, list) else content).update(change)
    (model / file).write_text(json.dumps(content))
    assert named in tg.fails("embed", model, "--text", "a")


def test_a_file_streams_in_order_and_no_vector_depends_on_its_neighbours(tg, encoder, tmp_path):
    order = torch.randint(len(TEXTS), (2500,), generator=torch.Generator().manual_seed(0)).tolist()
    lines, records = tmp_path / "lines.txt", tmp_path / "records.jsonl"
    lines.write_bytes("\r\n".join([TEXTS[i] for i in [*order, 0]] + ["", " ", ""]).encode("utf-8-sig"))
    records.write_text("".join(json.dumps({"Body": TEXTS[i], "weight": 0}) + "\n" for i in [*order, 0]))
    embedder = tokengraft.load_embedder(encoder("modernbert"))
    with pytest.warns(tokengraft.TokengraftWarning, match="1 of 1 texts were cut|unknown token"):
        alone = torch.stack([embedder.embed(text) for text in TEXTS])[[*order, 0]]

    done = tg.run("embed", encoder("modernbert"), "--data", lines, "-o", tmp_path / "a.npy", "--json")
    assert json.loads(done.stdout).items() >= {"count": 2501, "dims": 32, "truncated": order.count(5)}.items()
    assert f"{order.count(1)} blank lines" in done.stderr
    assert_close(torch.tensor(np.load(tmp_path / "a.npy")), alone, 1e-5)
    with pytest.warns(tokengraft.TokengraftWarning, match="unknown token"):
        tokengraft.embed(encoder("modernbert"), records, tmp_path / "b.safetensors", columns="text=body")
    assert_close(load_file(tmp_path / "b.safetensors")["embeddings"], alone, 1e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", ["f32", "auto"])
@pytest.mark.filterwarnings("ignore::tokengraft.TokengraftWarning")
def test_threads_that_each_take_whole_texts_give_the_vectors_of_a_few(encoder, family, dtype, threads):
    embedder = tokengraft.load_embedder(encoder(family), dtype=dtype)
    few = embedder.embed(TEXTS)
    threads(3)
    assert_close(embedder.embed(list(TEXTS) * 200), few.repeat(200, 1), 1e-5)


def test_a_bad_record_late_in_a_file_leaves_nothing(tg, encoder, tmp_path):
    data = tmp_path / "data.jsonl"
    data.write_text('{"text": "a"}\n' * 3000 + '{"prompt": "a", "completion": "b"}\n')
    assert "line 3001" in tg.fails("embed", encoder("bert"), "--data", data, "-o", tmp_path / "out.npy")
    assert ".npy or .safetensors" in tg.fails("embed", encoder("bert"), "--data", data, "-o", tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [data]


def test_the_example_ranks_texts(example, encoder):
    texts = ["the cat sat", "zebras vex", "the cat sat on", "a dog"]
    vectors = theirs(encoder("bert"), texts, normalize_embeddings=True)
    expected = sorted(zip((vectors[1:] @ vectors[0]).tolist(), texts[1:], strict=True), reverse=True)
    printed = [line.split("\t") for line in example("embed_texts", encoder("bert"), *texts).splitlines()]
    assert [(pytest.approx(float(cosine), abs=1e-4), text) for cosine, text in printed] == expected
