"""`adapt --tokenizer`, and `--draft`."""

import json

import pytest
import torch
from transformers import AutoTokenizer

import tokengraft
from edit_cases import TABLE, prose, write
from folders import copy_of, digest, update_weights, weights
from html_page import Page
from make_checkpoint import GQA, Kind, make
from training import distance, load, their_logits, write_lines

HEAD = "lm_head.weight"
FLAGS = ["--seq-len", 32, "--threads", 1, "--no-sync"]


@pytest.fixture(scope="module")
def donor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("donor")
    make(Kind("llama", GQA, tokens=600, spare_rows=8), folder, seed=1)
    return folder


@pytest.fixture
def command(tiny, donor, tmp_path):
    def words(*more, model=None, tokenizer=donor):
        return ["adapt", model or tiny("qwen3"), "--tokenizer", tokenizer, "-o", tmp_path / "out", *FLAGS, *more]

    return words


def test_with_no_data_it_transplants_and_comes_nearer_to_the_source(tg, tiny, donor, command, tmp_path):
    result = tg.json(*command("--steps", 60))
    out, held_out = tmp_path / "out", tmp_path / "out.run/held-out.jsonl"
    assert AutoTokenizer.from_pretrained(out).get_vocab() == AutoTokenizer.from_pretrained(donor).get_vocab()
    for stage, model in ("before", tiny("qwen3")), ("after", out):
        score = tg.json("eval", model, "--data", held_out)["bits_per_byte"]
        assert result[stage]["bits_per_byte"] == pytest.approx(score, rel=1e-4)
    assert result["after"]["bits_per_byte"] < result["untrained"]["bits_per_byte"] and not result["worse"]
    assert result["acceptance"] is None and "The teacher wrote" in Page(tmp_path / "out.report.html").text
    assert not [f for f in result["findings"] if f["severity"] == "error"]


def test_a_corpus_shares_the_run_with_the_samples_and_a_donor_needs_no_weights(tg, donor, command, tmp_path):
    bare = copy_of(donor, tmp_path / "bare")
    (bare / "model.safetensors").unlink()
    corpus = write(tmp_path / "corpus.txt", prose())
    result = tg.json(*command("--steps", 10, "--corpus", corpus, tokenizer=bare))
    assert result["plan"]["objectives"] == [{"data": "the teacher's samples", "seq_len": 32, "share": 0.5}]
    assert corpus.read_text().endswith((tmp_path / "out.run/held-out.txt").read_text())


def test_rows_start_from_the_donors_only_where_that_is_better(tg, tiny, command, tmp_path):
    """A model that was pruned gets its tokens back, from a donor that knows them and from one that misleads."""
    whole = tiny("qwen3")
    tg.run("prune", whole, "--size", 500, "-o", tmp_path / "pruned")
    model = load(whole)
    torch.manual_seed(0)
    ids = model.generate(torch.tensor([[697]] * 16), max_new_tokens=48, do_sample=True, top_k=5)
    texts = AutoTokenizer.from_pretrained(whole).batch_decode(ids, skip_special_tokens=True)
    text = write(tmp_path / "text.jsonl", "".join(json.dumps({"text": each}) + "\n" for each in texts))
    misleading = copy_of(whole, tmp_path / "misleading")
    scale = torch.ones(700, 1).index_fill(0, torch.arange(497, 697), 30)
    update_weights(misleading, {name: weights(whole)[name] * scale for name in (TABLE, HEAD)})
    for donor, best in (whole, "linear"), (misleading, "auto"):
        flags = dict(steps=1, eval_data=text, force=True)
        tokengraft.adapt(tmp_path / "pruned", output=tmp_path / "out", tokenizer=donor, **flags)
        tg.run("transplant", tmp_path / "pruned", "--donor", donor, "--init", best, "-o", tmp_path / best)
        assert distance(weights(tmp_path / "out.run/extended")[HEAD], weights(tmp_path / best)[HEAD]) < 1e-5


def test_a_draft_learns_from_its_target_and_its_acceptance_is_transformers(tg, donor, command, tmp_path):
    result = tg.json(*command("--draft", "--steps", 100))
    assert result["new_rows"] == 608
    tg.run("doctor", tmp_path / "out", "--draft-for", donor, "--quick")
    answers = [json.loads(line) for line in (tmp_path / "out.run/answers.jsonl").read_text().splitlines()]

    def agreement(folder):
        model, hits = load(folder), []
        for answer in answers:
            labels = torch.tensor(answer["labels"][1:])
            hits.append((their_logits(model, answer["input_ids"]).argmax(1)[:-1] == labels)[labels != -100])
        return torch.cat(hits).double().mean().item()

    expected = {"before": agreement(tmp_path / "out.run/extended"), "after": agreement(tmp_path / "out")}
    assert agreement(donor) == 1 and result["acceptance"] == pytest.approx(expected, abs=0.003)
    assert expected["after"] > 2 * expected["before"] + 0.02


def test_a_draft_with_the_targets_tokenizer_only_trains(tiny, tmp_path):
    result = tokengraft.adapt(tiny("qwen3"), output=tmp_path / "out", tokenizer=tiny("gpt2"), draft=True, steps=30)
    assert result["added"] == {} and result["last_loss"] < result["first_loss"]


def with_template(source, folder, user, assistant):
    text = (
        "{{ bos_token }}{% for m in messages %}{{ 'USER' if m.role == 'user' else 'BOT' }}\n{{ m.content }}"
        "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}BOT\n{% endif %}"
    )
    write(copy_of(source, folder) / "chat_template.jinja", text.replace("USER", user).replace("BOT", assistant))
    return folder


@pytest.fixture
def chats(tmp_path):
    lines = prose(lines=40).splitlines()
    turns = ([{"role": "user", "content": "Go on."}, {"role": "assistant", "content": line}] for line in lines)
    return write_lines(tmp_path / "chats.jsonl", [{"messages": messages} for messages in turns])


def test_the_result_answers_the_sources_questions_in_its_own_template(tg, tiny, donor, command, tmp_path):
    source = with_template(tiny("qwen3"), tmp_path / "source", "U", "A")
    result = tg.json(*command("--steps", 2, model=source, tokenizer=with_template(donor, tmp_path / "d", "Me", "You")))
    model, tokenizer = load(tmp_path / "out"), AutoTokenizer.from_pretrained(tmp_path / "out")
    for answer in result["answers"][:2]:
        question = answer["prompt"].removeprefix("<|bos|>U\n").removesuffix("<|endoftext|>A\n")
        chat = [{"role": "user", "content": question}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=False)
        written = model.generate(ids, max_new_tokens=32, do_sample=False)[0, ids.shape[1] :]
        assert answer["after"].removesuffix("…") == tokenizer.decode(written, skip_special_tokens=True)


def test_a_draft_with_no_template_learns_its_targets_chats(tg, donor, command, chats, tmp_path):
    target = with_template(donor, tmp_path / "target", "Me", "You")
    result = tg.json(*command("--draft", "--steps", 30, "--corpus", chats, "--keep", chats, tokenizer=target))
    score = tg.json("eval", tmp_path / "out", "--data", tmp_path / "out.run/held-out.jsonl")["bits_per_byte"]
    assert result["after"]["bits_per_byte"] == pytest.approx(score, rel=1e-4)
    assert result["before"]["bits_per_byte"] is None and result["kept"]["before"] is None


def test_chats_that_the_result_will_have_no_template_for_are_refused_at_once(tg, tiny, command, chats, tmp_path):
    source, text = with_template(tiny("qwen3"), tmp_path / "source", "U", "A"), write(tmp_path / "t.txt", prose())
    said = tg.fails(*command("--draft", "--steps", 1, "--eval-data", text, "--eval-data", chats, model=source))
    assert "chats.jsonl' is no text to judge by. Record 1" in said and "chat template" in said
    assert not (tmp_path / "out.run").exists()


def test_it_resumes_with_the_same_donor_and_source_only(tg, tiny, command, tmp_path):
    tg.run(*command("--steps", 20))
    first = digest(tmp_path / "out")
    again = ["--steps", 30, "--resume"]
    assert "--tokenizer" in tg.fails(*command(*again, tokenizer=tiny("gpt2")))
    assert "--draft" in tg.fails(*command(*again, "--draft"))
    assert "--eval-data" in tg.fails(*command(*again, "--eval-data", write(tmp_path / "text.txt", prose())))
    assert "model's weights" in tg.fails(*command(*again, model=tiny("llama")))
    assert digest(tmp_path / "out") == first
    assert tg.json(*command(*again))["steps"] == 30 and digest(tmp_path / "out") != first


def test_bad_requests_are_refused(tg, tiny, encoder, command, tmp_path):
    for flags in ["--count", 10], ["--prune"], ["--script", "Greek"], ["--retain", 0.5], ["--drills", 0.1]:
        assert flags[0] in tg.fails(*command("--steps", 1, *flags))
    assert "has that --tokenizer already" in tg.fails(*command("--steps", 1, tokenizer=tiny("qwen3")))
    assert "predicts the next token" in tg.fails(*command("--steps", 1, model=encoder("bert")))
    assert "is an encoder" in tg.fails(*command("--steps", 1, "--draft", tokenizer=encoder("bert")))
    plain = ["adapt", tiny("qwen3"), "--steps", 1, "-o", tmp_path / "out"]
    assert "--corpus is required" in tg.fails(*plain)
    assert "--draft needs --tokenizer" in tg.fails(*plain, "--draft")
    assert list(tmp_path.iterdir()) == []
