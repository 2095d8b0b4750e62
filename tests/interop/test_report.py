import torch
from transformers import AutoTokenizer

from folders import copy_of, update_weights, weights
from html_page import Page

HOSTILE = ["<script>alert(1)</script>", "</title></svg><img/src=x/onerror=alert(1)>", "\"'><b>&amp;", "<!--"]


def test_tokens_and_names_stay_text_and_nothing_is_fetched(tg, tiny, tmp_path):
    model, report = tmp_path / "<iframe>", tmp_path / "report.html"
    tg.run("add-tokens", tiny("llama"), "--special", *(f"--token={token}" for token in HOSTILE), "-o", model)
    tg.run("doctor", model, "--report", report, "--text", "".join(HOSTILE))
    page = Page(report)
    assert not {"script", "img", "iframe", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert "url(" not in page.text and "@import" not in page.text
    assert page.lines[1] == [row[0] for row in page.rows] == HOSTILE
    assert str(model) in page.text and "untrained-rows" in page.text
    assert "exists" in tg.fails("doctor", model, "--report", report)


def test_the_sentence_and_the_neighbours_are_those_of_transformers_and_torch(tg, tiny, tmp_path):
    model, report, text = tmp_path / "model", tmp_path / "report.html", "the <tool> rain"
    tg.run("add-tokens", tiny("qwen3"), "--token", "<tool>", "--init", "mvn", "--epsilon", 1, "-o", model)
    tg.run("doctor", model, "--report", report, "--text", text)
    page = Page(report)
    for line, folder in zip(page.lines, (tiny("qwen3"), model), strict=True):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        assert line == [tokenizer.decode([i]) for i in tokenizer.encode(text, add_special_tokens=False)]
    table = weights(model)["model.embed_tokens.weight"]
    table -= table.mean(0)
    cosines, nearest = torch.cosine_similarity(table, table[700:]).topk(6)
    for shown, i, cosine in zip(page.rows[0][1:], nearest[1:], cosines[1:], strict=True):
        token = tokenizer.decode([i])
        assert f"{cosine:.2f}" in page.text and (shown == token or not (token.isascii() and token.isprintable()))


def test_a_broken_model_still_gets_its_report(tg, tiny, tmp_path):
    model, report = copy_of(tiny("llama"), tmp_path / "model"), tmp_path / "report.html"
    update_weights(model, {"model.embed_tokens.weight": torch.full((690, 64), float("nan"))})
    tg.run("doctor", model, "--report", report, code=1)
    assert "non-finite-rows" in Page(report).text and "ids-without-rows" in Page(report).text
    assert "nan" not in report.read_text(encoding="utf-8").replace(str(model), "")
