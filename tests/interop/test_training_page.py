"""The page that `train` writes beside its output."""

import json
import re

import pytest

from html_page import Page
from training import write_lines

HOSTILE = ["<script>alert(1)</script>", "</td></table><img/src=x/onerror=alert(1)>", "\"'><b>&amp;<!--"]


@pytest.fixture
def train(tiny, tmp_path):
    records = [{"prompt": f"{text}?", "completion": f" no {text}"} for text in [*HOSTILE, "fourth"]]
    data = write_lines(tmp_path / "<iframe>.jsonl", records)
    return ["train", tiny("llama"), "--data", data, "--lora-rank", 4, "--lr", 0.02, "--no-sync"]


def test_it_shows_the_scores_the_best_step_and_evals_answers_as_text(tg, tiny, train, tmp_path):
    out, data = tmp_path / "<u>out", train[3]
    run = tg.json(*train, "--eval-data", data, "--steps", 24, "--eval-every", 8, "-o", f"{out}/")
    assert run["report"] == f"{out}.report.html"
    page = Page(tmp_path / "<u>out.report.html")
    assert not {"script", "img", "iframe", "link", "u"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    shown = re.search(r"Held-out loss([\d.]+) →(\d+\.\d\d)", page.text).groups()
    assert list(map(float, shown)) == pytest.approx([run["first_eval_loss"], run["eval_loss"]], abs=0.01)
    assert f"→{run['eval_scores']['token_accuracy']:.3f}" in page.text
    assert f"mark step {run['best_step']}, the best" in page.text
    assert re.findall(r"Step (\d+): ", page.text) == ["0", "8", "16", "24"] * 2
    assert all(f"{text}?" in page.text and f" no {text}" in page.text for text in HOSTILE)
    assert "fourth" not in page.text

    def beginnings(*flags):
        answering = ["--data", data, "--generate", "--steps", 96, "-o", file := tmp_path / "answers.jsonl", "--force"]
        tg.run("eval", tiny("llama"), *answering, *flags)
        return [re.match(r"[ -~]*", json.loads(line)["answer"])[0] for line in file.read_text().split("\n")[:3]]

    before, after = beginnings(), beginnings("--adapter", out)
    assert any(before) and before != after
    for text, first, last in zip(HOSTILE, before, after, strict=True):
        assert re.search(rf"{re.escape(text)}\?\n{re.escape(first)}.*\n{re.escape(last)}", page.text, re.S)


def test_answers_stop_at_the_first_text_or_long_prompt(tg, tiny, tmp_path):
    short, later = {"prompt": "first?", "completion": " yes"}, {"prompt": "later?", "completion": " no"}
    for between in {"text": "no prompt"}, {"prompt": "long " * 4000, "completion": " no"}:
        data = write_lines(tmp_path / "data.jsonl", [short, between, later])
        flags = ["--lora-rank", 1, "--steps", 1, "--force", "-o", tmp_path / "out"]
        assert "Did not answer" not in tg.run("train", tiny("llama"), "--data", data, *flags).stderr
        text = Page(tmp_path / "out.report.html").text
        assert "first?" in text and "later?" not in text


def test_it_replaces_a_report_but_no_other_file_and_can_be_left_out(tg, train, tmp_path):
    report = tmp_path / "out.report.html"
    report.write_text("<h1>Mine</h1>")
    assert "is no report" in tg.fails(*train, "--steps", 1, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert tg.json(*train, "--steps", 1, "--no-report", "-o", tmp_path / "out")["report"] is None
    assert report.read_text() == "<h1>Mine</h1>"
    tg.run(*train, "--steps", 1, "--force", "-o", ".", cwd=tmp_path / "out")
    assert "1 step on" in Page(report).text and "No data was held out" in Page(report).text
    tg.run(*train, "--steps", 2, "--resume", "-o", tmp_path / "out")
    assert "2 steps on" in Page(report).text and HOSTILE[0] in Page(report).text
