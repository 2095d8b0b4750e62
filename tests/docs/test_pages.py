"""The docs' snippets run as printed, on tiny models. Those of the kind `shell` install things, and do not."""

import re
import sys
from pathlib import Path

import pytest

from edit_cases import prose, write
from embedding_models import make_pipeline
from folders import cache_as

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]


def blocks(page, kinds):
    return re.findall(rf"^```({kinds})\n(.*?)^```", PAGES[page], re.M | re.S)


def pages_with(kinds):
    return [page for page in PAGES if blocks(page, kinds)]


@pytest.fixture(scope="session")
def embedders(hub, encoder, tmp_path_factory):
    folder = make_pipeline(encoder("bert"), tmp_path_factory.mktemp("embedder") / "model")
    for name in EMBEDDERS:
        cache_as(name, folder, hub)


@pytest.fixture
def files(embedders, desk, launch):
    """What the pages name, and the released ones did not."""
    (desk / "books").mkdir()
    for name in "german.txt", "finnish.txt", "lines.txt", "books/one.txt":
        write(desk / name, prose(lines=60, syllables=[["ta", "lo", "ki", "mu"]]))
    write(desk / "terms.txt", "the cat\nzebra\n")
    write(desk / "faq.csv", "question,answer\nthe cat?,sat on a mat\nthe dog?,ran far\n")
    pyarrow = pytest.importorskip("pyarrow.json")
    pytest.importorskip("pyarrow.parquet").write_table(pyarrow.read_json(desk / "chats.jsonl"), desk / "chats.parquet")


def commands_of(kind, text):
    if kind == "python":
        return f"'{sys.executable}' - <<'PYTHON'\n{text}PYTHON\n"
    if kind == "console":
        text = "".join(re.findall(r"^\$ (.*\n)", text, re.M))
    return re.sub(r"--minutes (\d+)", lambda found: f"--minutes {int(found[1]) / 250}", text)  # The one change.


@pytest.mark.parametrize("page", pages_with("sh|console"))
def test_shell(launch, files, page):
    if page == "doctor":
        launch("tokengraft", "train", "MODEL", "--data", "domain.txt", "--lora-rank", 1, "-o", "DIR")
    kinds = "sh|console|python" if page == "tutorial" else "sh|console"
    launch("bash", "-exc", "".join(commands_of(*block) for block in blocks(page, kinds)))


@pytest.mark.parametrize("page", sorted(set(pages_with("python")) - {"tutorial"}))
def test_python(launch, files, page):
    launch(sys.executable, "-c", "".join(text for _, text in blocks(page, "python")))


@pytest.mark.parametrize("page", pages_with("cpp"))
def test_cpp(launch, page):
    program = Path(__file__).with_name("snippets.cpp").read_text(encoding="utf-8")
    for number, (_, text) in enumerate(blocks(page, "cpp"), 1):
        is_quoted = text in (ROOT / "core/src/config/qwen.cpp").read_text(encoding="utf-8")
        assert is_quoted or f'"{page}-{number}.inc"' in program
    launch("docs_snippets", page)


def test_the_tokenizers_page_shows_what_it_prints(launch):
    command, printed = blocks("tokenizer", "console")[0][1].split("\n", 1)
    assert launch("bash", "-c", command.removeprefix("$ ")) == printed


def test_every_flag_that_a_page_names_exists(tg):
    known = set(re.findall(r"'(--[\w-]+)'", tg.run("completion", "bash").stdout))
    others = {"--no-build-isolation", "--preset", "--build", "--install", "--prefix", "--nproc-per-node", "--ways"}
    others |= {"--jinja", "--no-display-prompt"}
    named = {flag for text in PAGES.values() for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", text)}
    assert named - known - others == set()
