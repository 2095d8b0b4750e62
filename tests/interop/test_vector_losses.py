"""Scored pairs and Matryoshka widths, against sentence-transformers and SciPy."""

import decimal
import random

import pandas as pd
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from scipy import stats
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import losses, modules
from sentence_transformers.sentence_transformer.evaluation import EmbeddingSimilarityEvaluator

import tokengraft
from embedding_models import WORDS, assert_close, make_pipeline
from training import metrics, write_lines


def scored_pairs(count):
    """The score is the share of words in common, so many tie."""
    draw, records = random.Random(0), []
    for i in range(count):
        words, shared = draw.sample(WORDS, 8), i % 4
        sides = " ".join(words[:4]), ", ".join(words[:shared] + words[4 + shared :])
        records.append(dict(sentence1=sides[0], sentence2=sides[1], score=shared / 4))
    return records


SCORED = scored_pairs(12)
PAIRS = [dict(anchor=record["sentence1"], positive=record["sentence2"]) for record in SCORED]


@pytest.fixture(scope="module")
def base(encoder, tmp_path_factory):
    """Its vectors have 16 numbers, and its states 32."""
    torch.manual_seed(0)
    later = [modules.Dense(32, 16), modules.Normalize()]
    return make_pipeline(encoder("bert"), tmp_path_factory.mktemp("losses") / "base", later=later)


@pytest.fixture(scope="module")
def start(base):
    """An adapter whose factors both get a gradient."""
    adapter = tokengraft.load_embedder(base).model.attach(lora_rank=2)
    torch.manual_seed(0)
    for tensor in adapter.parameters():
        tensor.data += 0.05 * torch.randn_like(tensor)
    adapter.save(base.parent / "start")
    return base.parent / "start"


@pytest.mark.parametrize(
    ("records", "options"),
    [
        (SCORED, {}),
        (SCORED, dict(matryoshka="4,16,8,4", chunk_tokens=70)),
        (PAIRS, dict(matryoshka=[8, 4])),
    ],
)
def test_a_step_has_sentence_transformers_loss_and_gradients(base, start, tmp_path, records, options):
    result = tokengraft.train(base, records, tmp_path, adapter=start, steps=1, clip=0, no_report=True, **options)

    peer = SentenceTransformer(str(base))
    wrapped = PeftModel.from_pretrained(peer[0].auto_model, start, is_trainable=True)
    loss = (losses.CoSENTLoss if records is SCORED else losses.MultipleNegativesRankingLoss)(peer.eval())
    if options:
        loss = losses.MatryoshkaLoss(peer, loss, [16, 8, 4])
    columns = [peer.preprocess([record[key] for record in records]) for key in list(records[0])[:2]]
    expected = loss(columns, torch.tensor([record["score"] for record in SCORED]))
    expected.backward()
    assert result["first_loss"] == pytest.approx(expected.item(), abs=1e-4)

    # After one step, Adam's mean is a tenth of the gradient.
    state = load_file(tmp_path / "training_state.safetensors")
    ours = {name.removeprefix("mean."): 10 * mean for name, mean in state.items() if name.startswith("mean.")}
    theirs = {name: tensor.grad for name, tensor in wrapped.named_parameters() if tensor.requires_grad}
    assert len(ours) == len(theirs)
    for name, gradient in ours.items():
        part = f".{name[5:-2]}.lora_{name[-1].upper()}."
        assert_close(gradient, next(other for key, other in theirs.items() if part in key))


@pytest.mark.parametrize("scores", [[3, 1, 1, 2, 3, -1], [1] * 6])
def test_cosent_loss_is_sentence_transformers_with_ties(scores):
    torch.manual_seed(0)
    vectors = torch.randn(2, 6, 5, requires_grad=True)
    ours = tokengraft.cosent_loss(*vectors, scores)
    theirs = losses.CoSENTLoss(None).compute_loss_from_embeddings(list(vectors), torch.tensor(scores))
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-5)
    expected = torch.autograd.grad(theirs, vectors)[0] if len(set(scores)) > 1 else torch.zeros_like(vectors)
    assert_close(torch.autograd.grad(ours, vectors)[0], expected)
    with pytest.raises(tokengraft.Error, match="and a score"):
        tokengraft.cosent_loss(*vectors, scores[1:])


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean", "manhattan"])
def test_eval_correlates_as_sentence_transformers_does(encoder, tmp_path, similarity):
    settings = dict(prompts=dict(query="query: ", other="far "), default_prompt_name="other")
    folder = make_pipeline(encoder("bert"), tmp_path / "m", similarity_fn_name=similarity, **settings)
    records = scored_pairs(40)
    theirs = EmbeddingSimilarityEvaluator(*map(list, zip(*(record.values() for record in records), strict=True)))(
        SentenceTransformer(str(folder))
    )
    ours = tokengraft.evaluate(folder, records)
    assert ours["pairs"] == 40
    for name in "spearman", "pearson":
        assert ours[name] == pytest.approx(theirs[f"{name}_{similarity}"], abs=1e-5)


def test_ties_on_both_sides_rank_as_in_scipy_across_blocks(encoder):
    records, embedder = scored_pairs(600), tokengraft.load_embedder(encoder("bert"))
    first, second = (embedder.embed(record[key] for record in records) > 0 for key in ("sentence1", "sentence2"))
    expected = stats.spearmanr((first == second).sum(1), [record["score"] for record in records]).statistic
    assert tokengraft.evaluate(embedder, records, precision="binary")["spearman"] == pytest.approx(expected, abs=1e-9)


def test_scores_are_read_as_programs_save_them(base, tmp_path):
    table, embedder = pd.DataFrame(SCORED), tokengraft.load_embedder(base)
    table.to_csv(tmp_path / "pandas.csv")
    table.to_csv(tmp_path / "german.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    table.rename(columns=str.title).iloc[:, ::-1].to_csv(tmp_path / "excel.txt", sep="\t", encoding="utf-16")
    table.assign(score=table.score.map("{:.0%}".format)).to_csv(tmp_path / "percent.tsv", sep="\t", index=False)
    table.assign(score=table.score.map(" {:+E}".format), label=False).to_json(tmp_path / "text.json", orient="records")
    table.rename(columns=dict(score="similarity_score")).to_json(tmp_path / "other.jsonl", orient="records", lines=True)
    for kind in "float16", "float32":
        table.astype(dict(score=kind)).to_parquet(tmp_path / f"{kind}.parquet")
    table.assign(score=table.score.map(decimal.Decimal)).to_parquet(tmp_path / "decimal.parquet")
    table.assign(score=(4 * table.score).astype("int8")).to_parquet(tmp_path / "grades.parquet")
    expected = pytest.approx(tokengraft.evaluate(embedder, SCORED)["pearson"])
    for file in tmp_path.iterdir():
        assert tokengraft.evaluate(embedder, file)["pearson"] == expected, file
    named = table.set_axis(["text", "other", "label"], axis=1)
    columns = "sentence1=text,sentence2=other,score=label"
    assert tokengraft.evaluate(embedder, named, columns=columns)["pearson"] == expected
    yes_or_no = [tokengraft.evaluate(embedder, table.assign(score=(table.score > 0).astype(t))) for t in (int, bool)]
    assert yes_or_no[0]["spearman"] == yes_or_no[1]["spearman"]


def test_a_row_of_totals_is_not_scored(base):
    with pytest.warns(tokengraft.TokengraftWarning, match="Skipped 1 pairs that lack a text.* 13"):
        scores = tokengraft.evaluate(base, [*SCORED, dict(sentence1="Total", sentence2="", score=4.5)])
    assert (scores["pairs"], scores["pearson"]) == (12, tokengraft.evaluate(base, SCORED)["pearson"])


def test_what_cannot_be_learned_from_scores_is_named(base, tmp_path):
    texts = dict(sentence1="a", sentence2="cat")
    for records, options, cause in [
        *(([*SCORED, texts | dict(score=bad)], {}, "13.* must be a number") for bad in ("", "nan", "4/5", [1])),
        ([*SCORED, texts | dict(score=None)], {}, '13 has no "score", or it is null'),
        (write_lines(tmp_path / "inf.jsonl", [texts | dict(score=float("inf"))]), {}, "not 'Infinity'"),
        ([texts | dict(label=0)], {}, "score=label"),
        ([texts | dict(similarity=1, relevance=0)], {}, "has both"),
        ([texts | dict(score=1, negative="dog")], {}, "no place for"),
        ([record | dict(score=1) for record in SCORED], {}, "no two pairs with different scores"),
        (SCORED + PAIRS, {}, "13 is no .*sentence1"),
        (PAIRS, dict(eval_data=SCORED), "1 is no .*anchor"),
        (SCORED, dict(batch_size=1), "at least 2"),
        (SCORED, dict(matryoshka=17), "from 1 to the model's 16, not 17"),
        (PAIRS, dict(matryoshka=[0]), "not 0"),
        ([dict(text="a cat")], dict(matryoshka=8), "It is for pairs"),
    ]:
        with pytest.raises(tokengraft.Error, match=cause):
            tokengraft.train(base, records, tmp_path / "run", lora_rank=2, **options)
        assert not (tmp_path / "run").exists()
    with pytest.raises(tokengraft.Error, match="no two pairs with different scores"):
        tokengraft.evaluate(base, SCORED[::4])


def test_the_command_learns_scores_by_default_and_reports_them(tg, base, tmp_path):
    data = write_lines(tmp_path / "scored.jsonl", scored_pairs(65))
    flags = ["--lora-rank", 4, "--epochs", 3, "--matryoshka", "8,4", "--eval-data", data, "--eval-every", 3]
    result = tg.json("train", base, "--data", data, *flags, "-o", tmp_path / "run")
    assert result["plan"]["matryoshka"] == [4, 8] and result["plan"]["batch_size"] == 32
    assert result["eval_scores"]["spearman"] > result["first_eval_scores"]["spearman"]
    scores = tg.json("eval", base, "--data", data, "--adapter", tmp_path / "run")
    assert {name: scores[name] for name in ("spearman", "pearson")} == pytest.approx(result["eval_scores"])


def test_a_pair_that_an_epoch_leaves_alone_is_still_compared(base, tmp_path):
    tokengraft.train(base, SCORED[:3], tmp_path, lora_rank=2, batch_size=2, no_report=True)
    assert [step["loss"] > 0 for step in metrics(tmp_path)] == [True, True]


def test_a_run_resumes_with_its_widths_and_scores_and_no_others(base, tmp_path):
    options = dict(lora_rank=2, steps=4, batch_size=4, no_report=True)
    whole = tokengraft.train(base, SCORED, tmp_path / "whole", matryoshka=8, **options)
    tokengraft.train(base, SCORED, tmp_path / "run", matryoshka=8, callback=lambda step: step["step"] == 2, **options)
    rescored = [record | dict(score=-record["score"]) for record in SCORED]
    for records, widths, cause in (SCORED, 4, "matryoshka"), (SCORED, 16, "matryoshka"), (rescored, 8, "its data"):
        with pytest.raises(tokengraft.Error, match=cause):
            tokengraft.train(base, records, tmp_path / "run", resume=True, matryoshka=widths, **options)
    assert tokengraft.train(base, SCORED, tmp_path / "run", resume=True, **options)["last_loss"] == whole["last_loss"]
