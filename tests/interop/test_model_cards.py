"""A result's README.md is its own, as the Hugging Face Hub's library and a Markdown parser read it."""

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from edit_cases import prose, write
from folders import cache_as, copy_of

CARD = """---
base_model: maker/its-own-base
license: other
license_name: makers-terms
license_link: https://example.org/terms#use
model-index:
- name: Best
  license: mit
pipeline_tag: text-generation
---
# The best model

![scores](scores.png)
"""


@pytest.fixture
def base(tiny, tmp_path):
    folder = copy_of(tiny("qwen3"), tmp_path / "base")
    for name, text in {"README.md": CARD, "README_zh.md": "best", "scores.png": "", "LICENSE": "terms"}.items():
        write(folder / name, text)
    return folder


def steps_of(folder):
    """Each step's parts, as Markdown reads them."""
    tokens = MarkdownIt().parse(ModelCard.load(folder / "README.md").text)
    return [tokens[at + 2].children for at, token in enumerate(tokens) if token.type == "list_item_open"]


def first_words(folder):
    return [step[0].content.split()[0] for step in steps_of(folder)]


def test_a_chain_of_results_keeps_the_first_base_and_lists_each_step(tg, base, tmp_path):
    corpus = write(tmp_path / "corpus.txt", prose())
    grown, adapter, merged, narrow = (tmp_path / name for name in ("grown", "adapter", "merged", "narrow"))
    tg.run("add-tokens", base, "-o", grown, "--token", "<a>")
    tg.run("train", grown, "--data", corpus, "--lora-rank", 1, "--steps", 1, "-o", adapter)
    tg.run("merge", grown, "--adapter", adapter, "-o", merged)
    tg.run("convert", merged, "-o", narrow, "--dtype", "bf16")
    assert first_words(adapter) == ["Added", "Trained"] and first_words(narrow) == ["Added", "Merged", "Stored"]
    for folder in (grown, adapter, merged, narrow):
        card = ModelCard.load(folder / "README.md")
        assert (card.data.base_model, card.data.license, card.data.license_name) == ("base", "other", "makers-terms")
        assert card.data.license_link == "https://example.org/terms#use"
        assert "best" not in card.content.lower() and str(tmp_path) not in card.content
        assert not (folder / "scores.png").exists() and not (folder / "README_zh.md").exists()
    assert (narrow / "LICENSE").read_text() == "terms"


def test_a_published_base_goes_by_its_name(tg, base, tmp_path, monkeypatch):
    cache_as("maker/best-1.5", base, tmp_path / "cache")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    tg.run("resize", "maker/best-1.5", "--rows", 704, "-o", tmp_path / "out")
    assert ModelCard.load(tmp_path / "out/README.md").data.base_model == "maker/best-1.5"


@pytest.mark.parametrize(
    "lines",
    [
        "license: 'it''s: mine' # why\nlicense_link: >-\n  https://example.org/a\n",
        'license: ["mit", apache-2.0] # both\nlicense_name: "a \\"b\\" \\u00e9"\n',
        "license: # both\n  - mit # one\n  - 'no'\nlicense_name: two\n  lines\n",
        "license:\n- 1.0a\nlicense_name: null\nextra_gated_prompt: |\n  license: none\n",
    ],
)
def test_the_licence_is_carried_however_yaml_spells_it(tg, base, tmp_path, lines):
    text = f"---\n{lines}---\nlicense: in the text\n"
    (base / "README.md").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    tg.run("resize", base, "--rows", 704, "-o", tmp_path / "out")
    given, written = ModelCard(text).data, ModelCard.load(tmp_path / "out/README.md").data
    assert given.license in (written.license, [written.license])
    assert (written.license_name, written.license_link) == (given.license_name, given.license_link)


def test_names_and_tokens_stay_text(tg, base, tmp_path):
    named = base.rename(tmp_path / "a: `b` #[c](d)")
    tokens = ["<script>", "``x`", "![a](b)", "a\n# b"]
    tg.run("add-tokens", named, "-o", tmp_path / "first", *(word for token in tokens for word in ("--token", token)))
    tg.run("resize", tmp_path / "first", "-o", tmp_path / "out", "--rows", 720)
    assert ModelCard.load(tmp_path / "out/README.md").data.base_model == named.name
    added, _ = steps_of(tmp_path / "out")
    assert {part.type for part in added} == {"text", "code_inline"}
    assert [part.content for part in added if part.type == "code_inline"] == [t.replace("\n", "\\n") for t in tokens]


def test_training_replaces_its_own_card_and_never_the_users(tg, base, tmp_path):
    train = ["train", base, "--data", write(tmp_path / "a.txt", prose()), "--steps", 1, "-o", tmp_path / "out"]
    card = tmp_path / "out/README.md"
    tg.run(*train, "--lora-rank", 1)
    tg.run(*train, "--lora-rank", 2, "--force")
    assert "LoRA of rank 2" in card.read_text()
    write(card, mine := card.read_text() + "\nIt scores 12.\n")
    tg.run(*train, "--lora-rank", 3, "--force")
    assert card.read_text() == mine


def test_a_static_model_has_the_licence_of_its_source(tg, encoder, tmp_path):
    source = copy_of(encoder("bert"), tmp_path / "source")
    write(source / "README.md", CARD)
    write(source / "LICENSE", "terms")
    tg.run("embeddings", "static", source, "-o", tmp_path / "out")
    card = ModelCard.load(tmp_path / "out/README.md").data
    assert (card.base_model, card.license, card.library_name) == ("source", "other", "model2vec")
    assert (tmp_path / "out/LICENSE").read_text() == "terms"
