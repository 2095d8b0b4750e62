import json
import math
import random
import re
import signal
import subprocess
import time

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from folders import copy_of, digest, update_json, weights
from html_page import Page
from training import commas

WORDS = "και το της να του την που για κοινοβούλιο επιτροπή πρόεδρε έκθεση είναι πρέπει".split()
OPTIONS = ["--count", 40, "--seq-len", 32, "--lora-rank", 4, "--threads", 1]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    rng = random.Random(0)
    path = tmp_path_factory.mktemp("corpus") / "greek.txt"
    path.write_text("".join(" ".join(rng.choices(WORDS, k=8)) + ".\n" for _ in range(150)), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def command(tiny, corpus):
    return lambda out, *more, text=corpus: ["adapt", tiny("qwen3"), "--corpus", text, "-o", out, *OPTIONS, *more]


@pytest.fixture(scope="module")
def adapted(tg, command, tmp_path_factory):
    out = tmp_path_factory.mktemp("adapted") / "greek"
    return out, tg.json(*command(out, "--steps", 60))


def test_the_figures_are_those_of_the_folder_that_ships(tg, tiny, corpus, adapted):
    out, result = adapted
    run = out.with_name("greek.run")
    held_out = (run / "held-out.txt").read_text(encoding="utf-8")
    assert (run / "training.txt").read_text(encoding="utf-8") + held_out == corpus.read_text(encoding="utf-8")
    for stage, model in (("before", tiny("qwen3")), ("after", out)):
        tokens = len(AutoTokenizer.from_pretrained(model).encode(held_out, add_special_tokens=False))
        assert result[stage]["tokens_per_word"] == pytest.approx(tokens / len(held_out.split()))
        score = tg.json("eval", model, "--data", run / "held-out.txt")
        assert result[stage]["bits_per_byte"] == pytest.approx(score["bits_per_byte"], rel=1e-4)
    assert result["after"]["bits_per_byte"] < result["untrained"]["bits_per_byte"] and not result["worse"]
    assert AutoModelForCausalLM.from_pretrained(out).lm_head.weight.shape[0] == result["new_rows"] == 740
    assert not [f for f in result["findings"] if f["severity"] == "error"]

    page = Page(out.with_suffix(".report.html"))
    assert f"{result['after']['bits_per_byte']:.2f}" in page.text and "polyline" in page.tags
    # Part of a character is shown as its byte, in hexadecimal.
    sentence = b"".join(bytes.fromhex(t) if re.fullmatch("[0-9A-F]{2}", t) else t.encode() for t in page.lines[1])
    assert sentence.decode() in held_out and len(page.lines[1]) < len(page.lines[0])
    assert len([row for row in page.rows if row]) == 12 + 40
    assert len(result["answers"]) == 3 and f"{result['kept']['after']:.2f}" in page.text
    for answer in result["answers"]:
        for stage, model in (("before", tiny("qwen3")), ("after", out)):
            ids = AutoTokenizer.from_pretrained(model).encode(answer["prompt"], add_special_tokens=False)
            text = tg.json("generate", model, "--ids", commas(ids), "--temp", 0, "--steps", 32)["text"]
            assert answer[stage].removesuffix("…") == re.sub(r"<\|\w+\|>", "", text)


def copying_bits(folder, lines):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder).float(), AutoTokenizer.from_pretrained(folder)
    nats = 0
    for line in lines:
        read, ids = len(tokenizer.encode(f"\n{line}\n")), torch.tensor(tokenizer.encode(f"\n{line}\n{line}"))
        logits = model(ids[None]).logits[0]
        nats += torch.nn.functional.cross_entropy(logits[read - 1 : -1], ids[read:], reduction="sum").item()
    return nats / math.log(2) / len("".join(lines).encode())


def test_each_file_to_judge_by_and_copying_are_scored_on_both_models(tg, tiny, command, tmp_path):
    out, files = tmp_path / "out", [tmp_path / name for name in ("first.txt", "<b>other.txt", "later.jsonl")]
    lines = [" ".join(WORDS[i : i + 3]) + " έκθεση κοινοβούλιο." for i in range(4)]
    files[0].write_text("\n".join([*lines, "", "και", lines[0]]), encoding="utf-8")
    files[1].write_text("The rain in the north stays on the old stone road.\n" * 3)
    files[2].write_text(json.dumps({"prompt": "Where is the rain?", "completion": " In the north."}))
    flags = [word for file in files for word in ("--eval-data", file)]

    printed = tg.run(*command(out, "--steps", 30, *flags[:4])).stdout
    result = tg.json(*command(out, "--steps", 30, *flags, "--resume"))
    assert [other["file"] for other in result["others"]] == list(map(str, files))
    for stage, model in (("before", tiny("qwen3")), ("after", out)):
        assert result[stage]["bits_per_byte"] == result["others"][0][stage]
        for file, other in zip(files, result["others"], strict=True):
            assert other[stage] == pytest.approx(tg.json("eval", model, "--data", file)["bits_per_byte"], rel=1e-4)
        tokens = AutoTokenizer.from_pretrained(model).encode(files[1].read_text(), add_special_tokens=False)
        assert result["others"][1][f"tokens_{stage}"] == len(tokens)
        assert result["copying"][stage] == pytest.approx(copying_bits(model, lines), rel=1e-4)

    page = Page(tmp_path / "out.report.html")
    for name, score in ((str(files[1]), result["others"][1]), ("copying", result["copying"])):
        assert f"{score['before']:8.3f}{score['after']:8.3f}  {name}" in printed
        assert f"{name}{score['before']:.2f} →{score['after']:.2f}" in page.text


def test_it_names_text_to_judge_by_that_trains_and_a_first_one_that_changed(tg, command, corpus, tmp_path):
    seen, unseen = tmp_path / "seen.txt", tmp_path / "unseen.txt"
    seen.write_text("\n".join(corpus.read_text(encoding="utf-8").splitlines()[5:9]), encoding="utf-8")
    unseen.write_text("The rain in the north stays on the old stone road.\n")
    adapt = command(tmp_path / "out", "--steps", 30)
    said = tg.run(*adapt, "--eval-data", seen, "--eval-data", unseen).stderr
    assert "seen.txt' is mostly text that the corpus has too" in said and "unseen.txt" not in said
    assert "first --eval-data" in tg.fails(*adapt, "--eval-data", unseen, "--resume")


def test_it_says_what_the_end_of_the_corpus_speaks_for(tg, command, adapted, tmp_path):
    out, result = adapted
    assert result["others"] == [] and "end of the corpus, so it speaks only for text like it" in result["caveat"]
    assert result["caveat"] in Page(out.with_suffix(".report.html")).text and result["copying"]["after"] > 0
    assert result["caveat"] in tg.run(*command(tmp_path / "out", "--steps", 60)).stdout


@pytest.mark.parametrize("place", ["first", "second"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("missing.txt", None),
        ("blank.txt", b" \n\n"),
        ("latin.txt", b"caf\xe9 au lait\n"),
        ("ids.jsonl", b'{"input_ids": [1, 2]}'),
        ("empty.jsonl", b'{"text": ""}'),
        ("unanswered.jsonl", b'{"prompt": "Why?", "completion": ""}'),
    ],
)
def test_a_bad_file_to_judge_by_is_refused_before_any_work(tg, command, corpus, tmp_path, name, content, place):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    first, second = (tmp_path / name, corpus) if place == "first" else (corpus, tmp_path / name)
    done = tg.run(*command(tmp_path / "out", "--steps", 1, "--eval-data", first, "--eval-data", second), code=2)
    assert name in done.stderr and "Learning tokens" not in done.stderr and "out.run" not in done.stderr
    assert {path.name for path in tmp_path.iterdir()} <= {name}


def test_a_run_that_is_interrupted_resumes_to_the_same_weights(tg, command, tmp_path):
    whole, out = tmp_path / "whole", tmp_path / "out"
    tg.run(*command(whole, "--steps", 200))
    process = subprocess.Popen([tg.path, *map(str, command(out, "--steps", 200))], stdout=subprocess.DEVNULL)
    while not (tmp_path / "out.run/adapter/metrics.jsonl").exists() and process.poll() is None:
        time.sleep(0.002)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130 and not out.exists()

    assert "--resume" in tg.fails(*command(out, "--steps", 200))
    assert "--script" in tg.fails(*command(out, "--steps", 200, "--resume", "--script", "Greek"))
    tg.run(*command(out, "--steps", 200, "--resume"))
    assert digest(out)["model.safetensors"] == digest(whole)["model.safetensors"]

    (out / "notes.txt").write_text("mine")
    assert tg.json(*command(out, "--steps", 205, "--resume"))["steps"] == 205
    assert (out / "notes.txt").read_text() == "mine"
    assert not weights(out)["lm_head.weight"].equal(weights(whole)["lm_head.weight"])


def test_it_says_when_the_model_got_worse(tg, adapted, corpus, tmp_path):
    ruin = ["--count", 1, "--steps", 3, "--lr", 5, "--rows-lr", 5, "--seq-len", 32]
    done = tg.run("adapt", adapted[0], "--corpus", corpus, "-o", tmp_path / "out", *ruin, code=1)
    assert "got worse" in done.stdout and "got worse" in Page(tmp_path / "out.report.html").text
    assert (tmp_path / "out/model.safetensors").exists()


def test_kept_text_is_judged_on_its_end_and_pruning_keeps_what_both_texts_use(tg, tiny, command, corpus, tmp_path):
    out, kept = tmp_path / "out", tmp_path / "kept.txt"
    kept.write_text("".join(f"the rain in the north stays on the old stone road {i}\n" for i in range(60)))
    result = tg.json(*command(out, "--steps", 20, "--keep", kept, "--prune"))
    parts = [tmp_path / f"out.run/kept/{part}.txt" for part in ("training", "held-out")]
    assert "".join(part.read_text() for part in parts) == kept.read_text()
    for stage, model in (("before", tiny("qwen3")), ("after", out)):
        bits = tg.json("eval", model, "--data", parts[1])["bits_per_byte"]
        assert result["kept"][stage] == pytest.approx(bits, rel=1e-4)
    pruned, whole = (AutoTokenizer.from_pretrained(folder) for folder in (out, tmp_path / "out.run/extended"))
    assert AutoModelForCausalLM.from_pretrained(out).lm_head.weight.shape[0] == result["new_rows"] == len(pruned) < 400
    for text in parts[0].read_text(), (tmp_path / "out.run/training.txt").read_text(encoding="utf-8"):
        assert pruned.tokenize(text) == whole.tokenize(text)
    assert len(result["added"]) == 40 and sorted(result["added"].values()) == list(range(len(pruned) - 40, len(pruned)))
    assert "--keep" in tg.fails(*command(out, "--steps", 21, "--resume"))


def test_a_budget_in_minutes_ends_the_run_and_the_rate_follows_it(tg, tiny, corpus, tmp_path):
    train = ["train", tiny("llama"), "--data", corpus, "--lora-rank", 2, "--seq-len", 16, "-o", tmp_path / "out"]
    first = tg.json(*train, "--minutes", 0.02, "--decay", "linear", "--warmup", 0)
    steps = [json.loads(line) for line in (tmp_path / "out/metrics.jsonl").read_text().splitlines()]
    spent = 0
    for done, step in enumerate(steps):
        assert spent < 1.2
        assert step["learning_rate"] == pytest.approx(5e-4 * (1 - spent / 1.2), abs=5e-4 / max(done, 1))
        spent += step["seconds"]
    assert spent + spent / len(steps) > 1.2
    assert tg.json(*train, "--minutes", 0.02, "--decay", "linear", "--warmup", 0, "--resume")["steps"] == first["steps"]
    assert "--minutes" in tg.fails(*train, "--minutes", 1, "--steps", 1)


def test_json_lines_and_line_ends(tg, command, corpus, adapted, tmp_path):
    lines = corpus.read_text(encoding="utf-8").splitlines()
    windows, documents = tmp_path / "windows.txt", tmp_path / "documents.jsonl"
    windows.write_bytes("".join(line + "\r\n" for line in lines).encode("utf-8-sig"))
    assert tg.json(*command(tmp_path / "a", "--steps", 1, text=windows))["before"] == adapted[1]["before"]
    documents.write_text("".join(json.dumps({"text": line}) + "\n\n" for line in lines))
    assert tg.json(*command(tmp_path / "b", "--minutes", 0.01, text=documents))["steps"] >= 1
    kept = [(tmp_path / f"b.run/{part}.jsonl").read_text(encoding="utf-8") for part in ("training", "held-out")]
    assert kept[1] and [json.loads(line)["text"] for line in "".join(kept).splitlines()] == lines


def test_bad_input_is_refused_and_leaves_nothing(tg, tiny, command, corpus, tmp_path):
    out, ids = tmp_path / "out", tmp_path / "ids.jsonl"
    ids.write_text('{"text": "a"}\n{"input_ids": [1, 2]}\n')
    assert "budget" in tg.fails(*command(out))
    assert "ids.jsonl' line 2" in tg.fails(*command(out, "--steps", 1, text=ids))
    assert "t5" in tg.fails("adapt", tiny("t5-padded"), "--corpus", corpus, "--steps", 1, "-o", out)
    assert [path.name for path in tmp_path.iterdir()] == ["ids.jsonl"]
    (tmp_path / "out.run").mkdir()
    assert "something else" in tg.fails(*command(out, "--steps", 1, "--force"))


def test_sequences_and_snippets_fit_a_short_context(tg, tiny, corpus, tmp_path):
    model = copy_of(tiny("qwen3"), tmp_path / "model")
    update_json(model / "config.json", max_position_embeddings=100)
    command = ["adapt", model, "--corpus", corpus, "--count", 20, "--steps", 2, "-o", tmp_path / "out"]
    assert "from 2 to 100" in tg.fails(*command, "--seq-len", 101)
    assert tg.json(*command, "--init", "distill")["steps"] == 2
