"""`eval` on pairs gives what sentence-transformers' InformationRetrievalEvaluator does."""

import random

import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

import tokengraft
from embedding_models import WORDS, make_pipeline
from folders import update_json
from training import write_lines

NAMES = dict(recall_at_1="recall@1", recall_at_10="recall@10", mrr_at_10="mrr@10", ndcg_at_10="ndcg@10")


def pairs(count, negatives=2):
    """Positives share words with their anchor. Some records repeat, and one anchor has 12 positives."""
    draw = random.Random(0)
    records = []
    for i in range(count):
        words = draw.sample(WORDS, 4) if i >= 12 else WORDS[:4]
        texts = [" ".join(draw.choices(WORDS, k=draw.randint(2, 6))) for _ in range(negatives)]
        records.append(dict(anchor=" ".join(words), positive=" ".join(words + draw.sample(WORDS, 2)), negatives=texts))
    return records + records[10:14] + [records[20] | dict(positive=records[21]["negatives"][0])]


def their_scores(folder, records):
    documents, relevant = {}, {}
    for record in records:
        for text in record["positive"], *record["negatives"]:
            documents.setdefault(text, f"{len(documents):06}")
        relevant.setdefault(record["anchor"], set()).add(documents[record["positive"]])
    corpus = {number: text for text, number in documents.items()}
    model = SentenceTransformer(str(folder))
    made = InformationRetrievalEvaluator({anchor: anchor for anchor in relevant}, corpus, relevant)(model)
    scores = {ours: made[f"{model.similarity_fn_name}_{name}"] for ours, name in NAMES.items()}
    assert 0 < scores["mrr_at_10"] < 1
    return pytest.approx(scores | dict(queries=len(relevant), documents=len(corpus)))


def lasting(scores):
    return {key: value for key, value in scores.items() if key != "seconds"}


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean", "manhattan"])
def test_scores_follow_the_folders_prompts_and_similarity(encoder, tmp_path, similarity):
    prompts, records = dict(query="query: ", document="passage: "), pairs(40)
    folder = make_pipeline(encoder("bert"), tmp_path / "m", prompts=prompts, similarity_fn_name=similarity)
    assert lasting(tokengraft.evaluate(folder, records)) == their_scores(folder, records)


def test_a_static_model_searches_many_blocks_from_a_file_or_a_pipe(tg, encoder, tmp_path):
    tg.run("embeddings", "static", encoder("bert"), "--dims", 16, "-o", tmp_path / "m")
    records = pairs(1200)
    # Spaces change no vector, so these tie with a positive: one before it, in an earlier block, and one after.
    for record in records:
        record["positive"] = " ".join(sorted(record["positive"].split()))
        record["negatives"] = [" ".join(sorted(text.split())) + " a." for text in record["negatives"]]
    records[0]["negatives"] += [record["positive"] + " " for record in records[600::7]]
    records[-1]["negatives"] = [record["positive"] + " " for record in records[:600:5]]
    data = write_lines(tmp_path / "pairs.jsonl", records)
    ours = lasting(tg.json("eval", tmp_path / "m", "--data", data))
    assert ours["queries"] > 1024 and ours["documents"] > 2048
    assert ours == their_scores(tmp_path / "m", records)
    assert lasting(tg.json("eval", tmp_path / "m", "--data", "/dev/stdin", input=data.read_text())) == ours


def test_an_adapter_scores_as_its_merge_does(encoder, tmp_path):
    base, records = make_pipeline(encoder("bert"), tmp_path / "m"), pairs(40)
    tokengraft.train(base, records, tmp_path / "run", lora_rank=4, steps=10, lr=0.01)
    tokengraft.merge(base, adapter=tmp_path / "run", output=tmp_path / "merged")
    ours = tokengraft.evaluate(base, records, adapter=tmp_path / "run")
    assert lasting(ours) == their_scores(tmp_path / "merged", records)
    assert ours["ndcg_at_10"] > tokengraft.evaluate(base, records)["ndcg_at_10"]


def test_a_pair_that_lacks_a_text_is_no_query_and_no_document(encoder, tmp_path):
    records, halves = pairs(40), [dict(anchor="", positive="the cat"), dict(anchor="a dog", positive="")]
    with pytest.warns(tokengraft.TokengraftWarning, match="Skipped 2 pairs that lack a text.* 4"):
        scores = tokengraft.evaluate(encoder("bert"), records[:3] + halves + records[3:])
    assert lasting(scores) == lasting(tokengraft.evaluate(encoder("bert"), records))
    options = dict(eval_data=halves + records, eval_every=1, lora_rank=2, steps=2, no_report=True)
    with pytest.warns(tokengraft.TokengraftWarning) as warned:
        first = tokengraft.train(encoder("bert"), records, tmp_path, **options)["first_eval_scores"]
    assert first["ndcg_at_10"] == pytest.approx(scores["ndcg_at_10"])
    assert sum("skipped 2" in str(warning.message).lower() for warning in warned) == 1


def test_what_cannot_be_searched_is_named(encoder, tmp_path):
    folder, pair = make_pipeline(encoder("bert"), tmp_path / "m"), dict(anchor="a", positive="cat")
    with pytest.raises(tokengraft.Error, match=r"2 is no .* pair"):
        tokengraft.evaluate(folder, [pair, dict(text="a")])
    update_json(folder / "config_sentence_transformers.json", similarity_fn_name="maxsim")
    with pytest.raises(tokengraft.Error, match="maxsim"):
        tokengraft.evaluate(folder, [pair])
