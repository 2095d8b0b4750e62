"""Beam search, beside transformers'."""

import json
import math
import random

import pytest
import torch

import tokengraft
from edit_cases import write
from folders import copy_of, update_json
from training import load, write_lines

DRAW = random.Random(0)
START = DRAW.choices(range(11, 600), k=20)
# Shorter and longer than a window, and two that begin alike.
PROMPTS = [[40], DRAW.choices(range(11, 600), k=6), [*START, 12, 13], [*START, 14, 15, 16]]
ENDS = [698, 30]
BEAMS, STEPS = 4, 10


def allowed(prompt, reply):
    """A few ids that depend on all that came before. Ends are so likely among them that beams stop at many lengths."""
    draw = random.Random(str((prompt, reply)))
    return draw.sample(range(31, 600), 5) + (ENDS if len(reply) > 1 else [])


@pytest.fixture
def ending(tiny, tmp_path):
    def make(kind):
        folder = copy_of(tiny(kind), tmp_path / kind)
        update_json(folder / "generation_config.json", eos_token_id=ENDS)
        return folder

    return make


def their_beams(model, prompt, rule, max_new_tokens=STEPS, **options):
    made = model.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        num_beams=BEAMS,
        num_return_sequences=BEAMS,
        max_new_tokens=max_new_tokens,
        do_sample=False,
        output_scores=True,
        return_dict_in_generate=True,
        prefix_allowed_tokens_fn=rule and (lambda _, ids: rule(PROMPTS.index(prompt), ids[len(prompt) :].tolist())),
        **options,
    )
    lengths = (made.beam_indices >= 0).sum(1)
    ids = [row[len(prompt) :][:length].tolist() for row, length in zip(made.sequences, lengths, strict=True)]
    return ids, made.sequences_scores.tolist()


def assert_same(beams, ids, scores):
    assert [beam.ids for beam in beams] == ids
    assert [beam.score for beam in beams] == pytest.approx(scores, rel=1e-4)


@pytest.mark.parametrize("kind", ["llama", "mistral", "lfm2", "qwen3.5-text"])
def test_beams_and_scores_are_transformers(ending, kind):
    folder = ending(kind)
    theirs = load(folder)
    for rule in None, allowed:
        expected = [their_beams(theirs, prompt, rule) for prompt in PROMPTS]
        for ops in "tuned", "reference":
            found = tokengraft.load_model(folder, ops=ops).search_beams(
                PROMPTS, BEAMS, steps=STEPS, allowed=rule, batch_size=3
            )
            for beams, (ids, scores) in zip(found, expected, strict=True):
                assert_same(beams, ids, scores)
    assert len({len(ids) for own, _ in expected for ids in own}) > 2


def test_the_length_penalty_and_early_stopping_are_transformers(ending):
    folder = ending("llama")
    ours, theirs, seen = tokengraft.load_model(folder), load(folder), set()
    for options in {}, dict(length_penalty=0.0), dict(length_penalty=2.0), dict(early_stopping=True):
        found = ours.search_beams(PROMPTS, BEAMS, steps=STEPS, allowed=allowed, **options)
        for prompt, beams in zip(PROMPTS, found, strict=True):
            assert_same(beams, *their_beams(theirs, prompt, allowed, **options))
        seen.add(str([beam.ids for beams in found for beam in beams]))
    assert len(seen) == 4


def assert_scored_as_in_one_pass(model, prompts, found):
    for prompt, beams in zip(prompts, found, strict=True):
        assert len({tuple(beam.ids) for beam in beams}) == BEAMS
        for beam in beams:
            logits = model.logits(prompt + beam.ids)[len(prompt) - 1 : -1]
            nats = torch.nn.functional.cross_entropy(logits, torch.tensor(beam.ids)).item()
            assert beam.score == pytest.approx(-nats, rel=1e-4)


@pytest.mark.parametrize("kind", ["gemma4-text", "gpt-oss", "gpt2"])
def test_shared_keys_experts_and_learned_positions_keep_their_scores(tiny, kind):
    model = tokengraft.load_model(tiny(kind))
    assert_scored_as_in_one_pass(model, PROMPTS, model.search_beams(PROMPTS, BEAMS, steps=STEPS))


def test_a_gguf_file_keeps_its_scores(tiny, tmp_path):
    tokengraft.run("convert", tiny("qwen3"), dtype="q8_0", output=tmp_path / "model.gguf")
    model = tokengraft.load_model(tmp_path / "model.gguf")
    assert_scored_as_in_one_pass(model, PROMPTS, model.search_beams(PROMPTS, BEAMS, steps=4))


def trained(model, **parts):
    torch.manual_seed(0)
    for parameter in model.attach(lora_rank=2, **parts).parameters():
        parameter.data.normal_(std=0.2)
    return model


def test_rows_and_engram_keep_their_scores(tiny):
    model = trained(tokengraft.load_model(tiny("qwen3")), rows=range(31, 90), engram_layers=[1])
    assert_scored_as_in_one_pass(model, PROMPTS, model.search_beams(PROMPTS, BEAMS, steps=STEPS))


def test_llopa_scores_a_choice_as_training_does(tiny):
    model = trained(tokengraft.load_model(tiny("qwen3")), lower_k=1, specials=2)
    prompts, choices = ["the rain", "in the north " * 4], [" stone roads", " stone", " old stone roads, until noon"]
    for prompt, beams in zip(prompts, model.search_beams(prompts, 5, choices=choices), strict=True):
        assert sorted(beam.text for beam in beams) == sorted(choices)
        for beam in beams:
            batch = model.batch([dict(prompt=prompt, completion=beam.text)])
            assert beam.score == pytest.approx(-model.loss(batch).item(), rel=1e-4)


def test_one_beam_is_greedy_also_where_the_angles_switch(tiny):
    model = tokengraft.load_model(tiny("phi3"))
    switch = json.loads((tiny("phi3") / "config.json").read_text())["original_max_position_embeddings"]
    prompts = [(START * switch)[: switch - 3], START]
    greedy = model.generate_all(prompts, steps=8, temperature=0)
    assert [beams[0].ids for beams in model.search_beams(prompts, 1, steps=8)] == greedy


def test_prompts_share_no_keys_where_the_angles_follow_their_lengths(tiny, tmp_path):
    folder = copy_of(tiny("llama"), tmp_path / "model")
    rope = dict(rope_type="dynamic", rope_theta=100.0, factor=8.0)
    update_json(folder / "config.json", max_position_embeddings=8, rope_parameters=rope)
    prompts = [[*START, 12], [*START, 14, *START]]
    found = tokengraft.load_model(folder).search_beams(prompts, BEAMS, steps=3)
    for prompt, beams in zip(prompts, found, strict=True):
        assert_same(beams, *their_beams(load(folder), prompt, None, max_new_tokens=3))


def test_fewer_prompts_run_at_once_if_their_replies_could_outgrow_the_memory(tiny, tmp_path):
    folder = copy_of(tiny("llama"), tmp_path / "model")
    update_json(folder / "config.json", max_position_embeddings=1 << 20)
    model = tokengraft.load_model(folder)

    def order(steps):
        asked = []
        model.search_beams(
            [[40], [41], [42]], 64, steps=steps, allowed=lambda n, reply: asked.append(n) or [698 if reply else 50]
        )
        return asked

    assert order(8) == [0, 1, 2] * 2
    assert order(1 << 19) == [0, 0, 1, 1, 2, 2]


def test_the_commands_give_beams_and_score_them(tg, tiny, tmp_path):
    items = [f" {a} {b}" for a in ("old", "stone", "rain") for b in ("roads", "north", "noon")]
    choices = write_lines(tmp_path / "items.jsonl", [dict(codes=[i], text=item) for i, item in enumerate(items)])
    prompts = ["the rain", "in the north", "until noon", "x y z"]
    flags = ["--choices", choices, "--beams", 3]
    results = tg.json("generate", tiny("llama"), "--prompts", write(tmp_path / "p.txt", "\n".join(prompts)), *flags)
    model = tokengraft.load_model(tiny("llama"))
    found = model.search_beams(prompts, 3, choices=choices)
    for result, beams in zip(results["results"], found, strict=True):
        assert_same(beams, *([beam[key] for beam in result["beams"]] for key in ("ids", "score")))
        assert [beam["text"] for beam in result["beams"]] == [beam.text for beam in beams]
        assert (result["ids"], result["text"]) == beams[0][:2]
    lines = tg.run("generate", tiny("llama"), "--prompt", prompts[0], *flags).stdout.splitlines()
    assert [line.split("\t")[1] for line in lines] == [beam.text for beam in found[0]]

    missed = next(item for item in items if item not in [beam.text for beam in found[3]])
    references = [found[0][0].text, found[1][1].text, found[2][2].text, missed]
    records = [dict(prompt=prompt, completion=text) for prompt, text in zip(prompts, references, strict=True)]
    data, output = write_lines(tmp_path / "data.jsonl", records), tmp_path / "answers.jsonl"
    expected = dict(beams=3, exact_match=1 / 4, hit_rate=3 / 4, ndcg=(1 + 1 / math.log2(3) + 1 / 2) / 4)
    for scores in (
        tg.json("eval", tiny("llama"), "--data", data, "--generate", *flags, "-o", output),
        tokengraft.evaluate(model, records, generate=True, choices=items, beams=3),
    ):
        assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert [json.loads(line)["rank"] for line in output.read_text().splitlines()] == [1, 2, 3, None]
    assert "its own source" in tg.fails(
        "eval", tiny("llama"), "--data", data, "--generate", *flags, "-o", choices, "--force"
    )
    with pytest.raises(tokengraft.Error, match="its own source"):
        tokengraft.evaluate(model, records, generate=True, choices=choices, output=choices, force=True)

    greedy = model.generate_all(prompts, choices=items, temperature=0, as_text=True)
    records = [dict(prompt=prompt, completion=text) for prompt, text in zip(prompts, greedy, strict=True)]
    assert tokengraft.evaluate(model, records, generate=True, choices=items)["exact_match"] == 1


@pytest.mark.filterwarnings("error:The choices lack")
def test_a_choice_is_a_hit_although_the_tokenizer_respells_it(around):
    records = [dict(prompt="a", completion=" e\u0301")]
    scores = tokengraft.evaluate(around("qwen"), records, generate=True, choices=[" e", " e\u0301"], beams=2)
    assert scores["hit_rate"] == 1


def test_bad_searches_are_refused(tg, tiny):
    model = tokengraft.load_model(tiny("llama"))
    for message, options in {
        "from 1 to 4096": dict(beams=0),
        "at least 1": dict(beams=2, steps=0),
        "length_penalty": dict(beams=2, length_penalty=math.nan),
    }.items():
        with pytest.raises(tokengraft.Error, match=message):
            model.search_beams(PROMPTS, **options)
    with pytest.raises(tokengraft.Error, match="needs `generate`"):
        tokengraft.evaluate(model, [dict(text="a")], beams=2)
    assert "draws nothing" in tg.fails("generate", tiny("llama"), "--prompt", "a", "--beams", 2, "--top-k", 3)
