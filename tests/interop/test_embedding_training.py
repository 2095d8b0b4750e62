"""Training on pairs and on masked text, against sentence-transformers, transformers and PEFT."""

from pathlib import Path

import peft
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses, modules
from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer, PreTrainedModel

import tokengraft
from embedding_models import (
    FLAT_TEMPLATE,
    TEXTS,
    WORDS,
    assert_close,
    in_old_form,
    make_encoder,
    make_pipeline,
    ours,
    theirs,
    with_chat_template,
    with_token_past_table,
)
from folders import copy_of, read_json, update_json, weights
from training import metrics, write_lines

TRIPLES = [
    {"anchor": f"{word} zebra", "positive": f"the {word} " * (1 + i % 3) + "ran", "negative": f"{WORDS[i - 1]} vex"}
    for i, word in enumerate(WORDS[:8])
]
PAIRS = [{key: record[key] for key in ("anchor", "positive")} for record in TRIPLES]
BOTH = ["--lora-rank", 4, "--rows", "5-60", "--lr", 0.01]


def their_loss(model, records):
    columns = [model.preprocess([record[key] for record in records]) for key in records[0]]
    return losses.MultipleNegativesRankingLoss(model.eval())(columns, None)


@pytest.mark.parametrize("chunk_tokens", [2048, 20])
@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert"])
def test_the_loss_and_its_gradients_are_sentence_transformers_cached_or_not(encoder, tmp_path, family, chunk_tokens):
    base = make_pipeline(encoder(family), tmp_path / "base", later=[modules.Dense(32, 16)])
    embedder = tokengraft.load_embedder(base)
    adapter = embedder.model.attach(rows=range(5, 60), lora_rank=4)
    torch.manual_seed(0)
    for tensor in adapter.parameters():
        tensor.data += 0.05 * torch.randn_like(tensor)
    adapter.save(tmp_path / "adapter")
    vectors = embedder.forward([record[key] for key in TRIPLES[0] for record in TRIPLES], chunk_tokens=chunk_tokens)
    loss = tokengraft.contrastive_loss(vectors[:8], vectors[8:])
    loss.backward()

    peer = SentenceTransformer(str(base))
    wrapped = PeftModel.from_pretrained(peer[0].auto_model, tmp_path / "adapter", is_trainable=True)
    expected = their_loss(peer, TRIPLES)
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), abs=1e-4)
    gradients = {name: tensor.grad for name, tensor in wrapped.named_parameters() if tensor.requires_grad}
    assert len(gradients) == len(adapter.parameters())
    for name, tensor in adapter.named_parameters():
        part = "trainable_tokens_delta" if name == "rows.table" else f".{name[5:-2]}.lora_{name[-1].upper()}."
        assert_close(tensor.grad, next(gradient for key, gradient in gradients.items() if part in key))


def test_train_has_that_loss_and_the_same_step_cached_or_not(tg, encoder, tmp_path):
    base, pairs = encoder("roberta"), PAIRS
    table = tmp_path / "pairs.csv"
    table.write_text("Question;Answer\n" + "".join("{anchor};{positive}\n".format(**pair) for pair in pairs))
    triples = write_lines(tmp_path / "triples.jsonl", TRIPLES)
    runs = {
        "pairs": (pairs, [table, "--columns", "anchor=question,positive=answer"]),
        "whole": (TRIPLES, [triples]),
        "cached": (TRIPLES, [triples, "--chunk-tokens", 16]),
    }
    for name, (records, data) in runs.items():
        result = tg.json("train", base, "--data", *data, *BOTH, "--steps", 1, "--batch-size", 8, "-o", tmp_path / name)
        assert result["first_loss"] == pytest.approx(
            their_loss(SentenceTransformer(str(base)), records).item(), abs=1e-4
        )
    whole, cached = (load_file(tmp_path / name / "training_state.safetensors") for name in ("whole", "cached"))
    for name in (name for name in whole if name.startswith("mean.")):
        assert_close(cached[name], whole[name])


def train_on(tg, base, records, run, *flags):
    data = write_lines(run.with_suffix(".jsonl"), records)
    return tg.json("train", base, "--data", data, "--lora-rank", 2, *flags, "-o", run)


def loss_without_copies(base, records, anchor_prompt=None, candidate_prompt=None):
    anchors = [record["anchor"] for record in records]
    candidates = [record[key] for key in ("positive", "negative") for record in records if key in record]
    model = SentenceTransformer(str(base), model_kwargs={"dtype": torch.float32})
    scores = 20 * model.similarity(
        model.encode(anchors, prompt=anchor_prompt), model.encode(candidates, prompt=candidate_prompt)
    )
    for i, anchor in enumerate(anchors):
        matches = {anchor} | {record["positive"] for record in records if record["anchor"] == anchor}
        scores[i, [j for j, text in enumerate(candidates) if j != i and text in matches]] = -torch.inf
    return torch.nn.functional.cross_entropy(scores, torch.arange(len(anchors))).item()


COPIES = [
    *({"anchor": f"{word} zebra", "positive": ["the cat", "a dog"][i % 2]} for i, word in enumerate(WORDS[:4])),
    {"anchor": "the zebra", "positive": "far away"},
    {"anchor": "a dog", "positive": "ran far", "negative": "the cat"},
]


def test_a_copy_of_a_pairs_own_text_is_no_negative(tg, encoder, tmp_path):
    result = train_on(tg, encoder("bert"), COPIES, tmp_path / "run", "--steps", 1)
    assert result["first_loss"] == pytest.approx(loss_without_copies(encoder("bert"), COPIES), abs=1e-4)


def test_a_small_file_is_not_repeated_to_fill_the_batch(tg, encoder, tmp_path):
    expected = their_loss(SentenceTransformer(str(encoder("bert"))), PAIRS[:4]).item()
    for i, flags in enumerate([["--steps", 3], ["--epochs", 3], ["--epochs", 3, "--batch-size", 6]]):
        train_on(tg, encoder("bert"), PAIRS[:4], tmp_path / f"run{i}", "--lr", 0, *flags)
        assert [step["loss"] for step in metrics(tmp_path / f"run{i}")] == pytest.approx([expected] * 3, abs=1e-4)


def test_a_pair_that_an_epoch_leaves_alone_still_has_a_negative(tg, encoder, tmp_path):
    train_on(tg, encoder("bert"), PAIRS, tmp_path / "run", "--batch-size", 7)
    assert [step["loss"] > 0 for step in metrics(tmp_path / "run")] == [True, True]


def test_pairs_without_any_negative_are_refused(tg, encoder, tmp_path):
    for records, flags, cause in [
        (PAIRS, ["--batch-size", 1, "--grad-accum", 8], "--batch-size 1"),
        (PAIRS[:1], [], "nothing can serve as a negative"),
        ([pair | {"positive": "a cat"} for pair in PAIRS], [], "only one positive"),
    ]:
        data = write_lines(tmp_path / "data.jsonl", records)
        assert cause in tg.fails("train", encoder("bert"), "--data", data, *BOTH, *flags, "-o", tmp_path / "run")
        assert not (tmp_path / "run").exists()
    assert train_on(tg, encoder("bert"), TRIPLES, tmp_path / "run", "--batch-size", 1)["steps"] == 8


def test_a_run_on_pairs_resumes_only_with_its_own_batch(encoder, tmp_path):
    run, options = (encoder("bert"), PAIRS, tmp_path / "run"), dict(lora_rank=2, steps=4)
    tokengraft.train(*run, callback=lambda step: step["step"] == 2, **options)
    for other in [dict(batch_size=2, grad_accum=4), dict(grad_accum=4)]:
        with pytest.raises(tokengraft.Error, match="decides each pair's negatives"):
            tokengraft.train(*run, resume=True, **other, **options)
    assert tokengraft.train(*run, resume=True, batch_size=32, **options)["steps"] == 4


@pytest.mark.parametrize(
    ("prompts", "include_prompt", "expected"),
    [
        ({"query": "query: ", "document": "a passage: ", "other": "far "}, True, ("query: ", "a passage: ")),
        ({"query": "query: ", "passage": "a passage: ", "other": "far "}, False, ("query: ", "a passage: ")),
        ({"query": "query: ", "other": "far "}, False, ("query: ", "")),
        ({"other": "far "}, True, ("far ", "far ")),
    ],
)
def test_each_side_of_a_pair_has_its_own_prompt(tg, encoder, tmp_path, prompts, include_prompt, expected):
    settings = dict(include_prompt=include_prompt, prompts=prompts, default_prompt_name="other")
    base = make_pipeline(encoder("bert"), tmp_path / "base", **settings)
    result = train_on(tg, base, COPIES, tmp_path / "run", "--steps", 1)
    assert result["first_loss"] == pytest.approx(loss_without_copies(base, COPIES, *expected), abs=1e-4)


@pytest.mark.parametrize("form", ["stages", "messages", "plain decoder"])
def test_sentence_transformers_loads_the_adapter_and_the_merge_alike(tg, encoder, tiny, tmp_path, monkeypatch, form):
    if peft.__version__.startswith("0.18."):  # transformers' own loader needs a later one.
        monkeypatch.setattr(
            PreTrainedModel, "load_adapter", lambda model, folder, **_: PeftModel.from_pretrained(model, folder)
        )
    if form == "stages":
        settings = dict(prompts={"query": "query: "}, default_prompt_name="query")
        base = make_pipeline(
            encoder("bert"), tmp_path / "base", "cls", [modules.Dense(32, 8), modules.Normalize()], **settings
        )
    else:
        base = with_chat_template(tiny("llama"), tmp_path / "chat", FLAT_TEMPLATE)
        base = make_pipeline(base, tmp_path / "base", "lasttoken") if form == "messages" else base
    run, merged, texts = tmp_path / "run", tmp_path / "merged", [pair["anchor"] for pair in PAIRS]
    train_on(tg, base, PAIRS, run, "--steps", 5, "--lr", 0.01, "--dtype", "f32")
    tg.run("merge", base, "--adapter", run, "-o", merged, "--dtype", "f32")
    trained = ours(tg, base, "--adapter", run, texts=texts)
    assert_close(theirs(run, texts), trained)
    assert_close(theirs(merged, texts), trained)

    train_on(tg, encoder("roberta"), PAIRS, run, "--force")
    assert_close(theirs(run, texts), ours(tg, encoder("roberta"), "--adapter", run, texts=texts))


def test_a_run_on_pairs_that_ignored_the_prompts_goes_on_with_them(tg, tmp_path, monkeypatch):
    runs = copy_of(Path(__file__).parents[1] / "data/stored/0.2", tmp_path / "runs")
    monkeypatch.chdir(runs)
    update_json(runs / "models/embedder/config_sentence_transformers.json", prompts={"query": "query "})
    flags = read_json(runs / "commands.json")["pairs"][2:]
    assert "read its data differently" in tg.run("train", "models/embedder", *flags, "--resume").stderr
    assert len(metrics(runs / "pairs")) == 24


def test_a_token_past_the_table_matters_only_where_the_data_holds_it(tg, tiny, tmp_path):
    base = with_token_past_table(tiny("gemma3"), tmp_path / "base")
    expected = train_on(tg, tiny("gemma3"), PAIRS, tmp_path / "plain")["first_loss"]
    assert train_on(tg, base, PAIRS, tmp_path / "run")["first_loss"] == pytest.approx(expected, abs=1e-4)
    data = write_lines(tmp_path / "data.jsonl", [*PAIRS, {"anchor": "<image>", "positive": "a cat"}])
    assert "line 9 holds '<image>'" in tg.fails("train", base, "--data", data, *BOTH, "-o", tmp_path / "other")


def test_adapt_learns_nothing_from_text_that_the_model_reads_as_unknown(tg, encoder, tmp_path):
    corpus, lines = tmp_path / "corpus.txt", [f"{word} zebras quietly vex jumping frogs" for word in WORDS] * 3
    command = ["adapt", encoder("bert"), "--corpus", corpus, "--count", 60, "--steps", 2, "-o", tmp_path / "out"]
    corpus.write_text("\n".join(line + " 机器学习" for line in lines))
    assert "unknown token, [UNK], beginning with '机'" in tg.fails(*command)
    assert list(tmp_path.iterdir()) == [corpus]
    corpus.write_text("\n".join(line + " ☃" * (i % 4 == 0) for i, line in enumerate(lines)))
    added = tg.json(*command)["added"]
    assert "zebras" in added and "☃" not in "".join(added)


@pytest.mark.parametrize("form", ["pipeline", "masked", "decoder"])
def test_what_pairs_train_is_what_ships(tg, encoder, tiny, tmp_path, form):
    base = {
        "pipeline": lambda: in_old_form(make_encoder("bert", tmp_path / "base", AutoModel)),
        "masked": lambda: encoder("distilbert"),
        "decoder": lambda: tiny("llama"),
    }[form]()
    data, run, merged = write_lines(tmp_path / "data.jsonl", TRIPLES), tmp_path / "run", tmp_path / "merged"
    result = tg.json(
        "train", base, "--data", data, "--eval-data", data, *BOTH, "--steps", 40, "--batch-size", 8, "-o", run
    )
    assert result["eval_loss"] < result["first_loss"] / 2
    tg.run("merge", base, "--adapter", run, "-o", merged, "--dtype", "f32")
    texts = [record["anchor"] for record in TRIPLES]
    trained = ours(tg, base, "--adapter", run, texts=texts)
    assert_close(ours(tg, merged, texts=texts), trained)
    if form != "decoder":
        assert_close(theirs(merged, texts), trained)
    ids = torch.tensor([AutoTokenizer.from_pretrained(base).encode(texts[0])])
    wrapped = PeftModel.from_pretrained(AutoModel.from_pretrained(base, dtype=torch.float32), run)
    assert_close(wrapped(input_ids=ids).last_hidden_state, AutoModel.from_pretrained(merged)(ids).last_hidden_state)


@pytest.mark.parametrize("data", ["pairs", "text"])
def test_a_stopped_run_resumes_to_the_same_bits(encoder, tmp_path, data):
    records = TRIPLES if data == "pairs" else [{"text": text} for text in TEXTS]
    options = dict(lora_rank=2, lora_dropout=0.1, steps=9, batch_size=3, seq_len=32, chunk_tokens=30)
    tokengraft.train(encoder("bert"), records, tmp_path / "whole", **options)
    assert tokengraft.train(
        encoder("bert"), records, tmp_path / "parts", callback=lambda step: step["step"] == 4, **options
    )["stopped"]
    tokengraft.train(encoder("bert"), records, tmp_path / "parts", resume=True, **options)
    whole, parts = ((tmp_path / name / "adapter_model.safetensors").read_bytes() for name in ("whole", "parts"))
    assert whole == parts


def test_masking_is_berts_and_its_loss_is_transformers(encoder):
    model, tokenizer = tokengraft.load_model(encoder("bert")), AutoTokenizer.from_pretrained(encoder("bert"))
    text = " ".join(WORDS[:10] * 4)
    data = model.data([{"text": text}] * 400, seq_len=42)
    batch, original = data.batch(range(len(data))), torch.tensor(tokenizer.encode(text)).expand(400, -1)
    ids, labels = batch.ids.view(400, -1), batch.labels.view(400, -1)
    chosen = labels != -100
    assert (chosen.sum(1) == 6).all() and not chosen[:, [0, -1]].any() and chosen[:, 1:-1].any(0).all()
    assert torch.equal(labels[chosen], original[chosen]) and torch.equal(ids[~chosen], original[~chosen])
    assert (ids[chosen] == tokenizer.mask_token_id).float().mean() == pytest.approx(0.8, abs=0.03)
    assert (ids[chosen] == original[chosen]).float().mean() == pytest.approx(0.1, abs=0.03)
    run = AutoModelForMaskedLM.from_pretrained(encoder("bert"))(ids, labels=labels)
    expected = run.loss
    assert model.loss(batch).item() == pytest.approx(expected.item(), abs=1e-4)
    scores = tokengraft.evaluate(model, [{"text": text}] * 400, seq_len=42)
    hits = (run.logits.argmax(2) == labels).sum().item()
    assert (scores["tokens"], scores["token_accuracy"]) == (2400, hits / 2400) and hits > 0
    assert scores["loss"] == pytest.approx(expected.item(), abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "bert-untied", "modernbert", "nomic", "eurobert"])
def test_plain_text_teaches_an_encoder_a_new_token(tg, encoder, tmp_path, family):
    grown, run, merged, text = (tmp_path / name for name in ("grown", "run", "merged", "text.txt"))
    text.write_text("the zebra sat\na dog ran\n" * 40)
    new = tg.json("add-tokens", encoder(family), "--token", "zebra", "-o", grown)["added"]["zebra"]
    tg.run("train", grown, "--data", text, "--lora-rank", 4, "--lr", 0.01, "--steps", 120, "--seq-len", 64, "-o", run)
    tg.run("merge", grown, "--adapter", run, "-o", merged)
    ids = AutoTokenizer.from_pretrained(merged).encode("the [MASK] sat")
    logits = AutoModelForMaskedLM.from_pretrained(merged)(torch.tensor([ids])).logits[0]
    assert logits[2].argmax() == new
    assert_close(tokengraft.load_model(grown, adapter=run).logits(ids), logits)
    wrapped = PeftModel.from_pretrained(AutoModelForMaskedLM.from_pretrained(grown), run)
    assert_close(
        ours(tg, grown, "--adapter", run, texts=["the [MASK] sat"])[0],
        wrapped.get_base_model().base_model(torch.tensor([ids])).last_hidden_state[0].mean(0),
    )


def test_data_that_cannot_train_is_named(tg, encoder, tiny, tmp_path):
    headless, flags = make_encoder("bert", tmp_path / "base", AutoModel), ["--lora-rank", 2, "-o", tmp_path / "run"]
    for base, records, cause in [
        (headless, [{"text": "a cat"}], "masked-language head"),
        (headless, [TRIPLES[0], {"text": "a cat"}], "line 2 is no"),
        (headless, [TRIPLES[0] | {"label": 0}], 'the "label"'),
        (headless, [TRIPLES[0] | {"negative_1": 3}], "negative_1"),
        (encoder("bert"), [{"prompt": "a", "completion": "b"}], "is not text"),
        (tiny("llama"), [{"text": "a cat"}, TRIPLES[0]], "line 2"),
    ]:
        assert cause in tg.fails("train", base, "--data", write_lines(tmp_path / "data.jsonl", records), *flags)
    assert not (tmp_path / "run").exists()


def test_adapt_trains_only_the_new_rows_and_lines_keep_their_vectors(tg, encoder, tmp_path):
    base, corpus, held_out = (
        in_old_form(copy_of(encoder("bert"), tmp_path / "base")),
        tmp_path / "corpus.txt",
        tmp_path / "held.txt",
    )
    words = [*WORDS[:6], "zebra", "quietly", "jumping", "frogs"]
    draws = torch.randint(len(words), (330, 7), generator=torch.Generator().manual_seed(0))
    lines = list(dict.fromkeys(" ".join(words[i] for i in row) for row in draws))
    corpus.write_text("\n".join(lines[30:]))
    held_out.write_text("\n".join(lines[:30]))
    command = ["adapt", base, "--corpus", corpus, "--eval-data", held_out, "--count", 8, "-o", tmp_path / "out"]
    result = tg.json(*command, "--steps", 40)
    cosine = torch.cosine_similarity(theirs(base, lines[:30]), theirs(tmp_path / "out", lines[:30])).mean().item()
    assert result["after"]["cosine"] == pytest.approx(cosine, abs=1e-5)
    assert 1 - cosine < 0.8 * (1 - result["untrained"]["cosine"])
    assert result["after"]["tokens"] < result["before"]["tokens"]
    new = weights(tmp_path / "out")
    assert all(torch.equal(new[name][: len(tensor)], tensor) for name, tensor in weights(base).items())
    longer = tg.json(*command, "--steps", 45, "--resume", "--eval-data", corpus)
    assert longer["untrained"] == result["untrained"] and longer["copying"] is None
    for other, text in zip(longer["others"], (lines[:30], lines[30:]), strict=True):
        cosine = torch.cosine_similarity(theirs(base, text), theirs(tmp_path / "out", text)).mean().item()
        assert (other["before"], other["after"]) == pytest.approx((1, cosine), abs=1e-5)


def test_a_dry_run_shows_each_text_of_a_pair_under_its_title(tg, encoder, tmp_path):
    record = {"anchor": "the cat", "positive": "a cat", "negatives": ["the rain", "a dog"]}
    command = ["train", encoder("bert"), "--data", write_lines(tmp_path / "d.jsonl", [record]), "--dry-run"]
    shown = tg.json(*command)["first_examples"]
    assert [one["place"].split(", ")[-1] for one in shown] == ["anchor", "positive", "negative", "negative"]
    for one, text in zip(shown, ["the cat", "a cat", "the rain", "a dog"], strict=True):
        assert text in one["text"]
    assert "⟦" not in tg.run(*command).stdout
