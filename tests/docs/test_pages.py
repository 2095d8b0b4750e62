"""The docs' snippets run as printed, on tiny models."""

import re
from pathlib import Path

import pytest

from pages import Pages

ROOT = Path(__file__).parents[2]
PAGES = Pages([ROOT / "README.md", *ROOT.glob("docs/*.md")])


@pytest.mark.parametrize("page", PAGES.having("sh|console"))
def test_shell(launch, page):
    PAGES.run_shell(launch, page)


@pytest.mark.parametrize("page", sorted(set(PAGES.having("python")) - {"tutorial"}))
def test_python(launch, page):
    PAGES.run_python(launch, page)


@pytest.mark.parametrize("page", PAGES.having("cpp"))
def test_cpp(launch, page):
    program = Path(__file__).with_name("snippets.cpp").read_text(encoding="utf-8")
    for number, (_, text) in enumerate(PAGES.blocks(page, "cpp"), 1):
        is_quoted = text in (ROOT / "core/src/config/qwen.cpp").read_text(encoding="utf-8")
        assert is_quoted or f'"{page}-{number}.inc"' in program
    launch("docs_snippets", page)


def test_the_cpp_loop_libtorchs_adamw_and_generate_take_every_kind_of_adapter(launch):
    lines = [line.split() for line in launch("docs_snippets", "every-adapter").splitlines()]
    assert len(lines) == 5
    for kinds, start, after_ours, after_theirs, generated in lines:
        assert float(start) > float(after_ours) > float(after_theirs) and int(generated) > 0, kinds


def test_the_tokenizers_page_shows_what_it_prints(launch):
    command, printed = PAGES.blocks("tokenizer", "console")[0][1].split("\n", 1)
    assert launch("bash", "-c", command.removeprefix("$ ")) == printed


def test_every_flag_that_a_page_names_exists(tg):
    known = set(re.findall(r"'(--[\w-]+)'", tg.run("completion", "bash").stdout))
    others = {"--no-build-isolation", "--preset", "--build", "--install", "--prefix", "--nproc-per-node", "--ways"}
    others |= {"--jinja", "--no-display-prompt", "--embd-normalize", "--model", "--lora", "--exclude", "--local-dir"}
    others |= {"--nnodes", "--node-rank", "--master-addr"}
    named = {flag for text in PAGES.texts.values() for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", text)}
    assert named - known - others == set()
