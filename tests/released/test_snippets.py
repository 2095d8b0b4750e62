"""The snippets of the released docs run as they were printed."""

from pathlib import Path

import pytest

from pages import Pages

PAGES = Pages((Path(__file__).parent / "pages").glob("*.md"))

# What each page's shell snippets leave behind.
WRITTEN = {
    "README": ["grown/model.safetensors"],
    "adapting": ["greek/model.safetensors", "greek.report.html"],
    "cli": [],
    "data": ["adapter/adapter_model.safetensors"],
    "doctor": ["report.html"],
    "editing": ["grown2/tokenizer.json", "padded/model.safetensors", "chat/chat_template.jinja"],
    "embeddings": ["moments.safetensors", "table.tsv", "two.npy", "run/llopa_specials.pt", "restored/config.json"],
    "engram-adapter": ["memory/engram.safetensors"],
    "formats": ["folder/config.json", "pickled/pytorch_model.bin", "flat.safetensors", "llama/config.json"],
    "gguf": ["smol.gguf"],
    "gpu": ["adapter/adapter_model.safetensors"],
    "llopa": ["run/llopa_specials.pt"],
    "quantising": ["merged/model.safetensors", "quick/adapter_model.safetensors"],
    "running": ["out.safetensors"],
    "sentence-embeddings": ["vectors.npy", "finnish/modules.json", "tuned/modules.json", "static/model.safetensors"],
    "shrink-an-embedding-model": ["small/id_map.json", "latin/id_map.json", "vectors.npy"],
    "teach-a-language": ["greek/model.safetensors"],
    "tokenizer": [],
    "training": ["tuned/model.safetensors", "run/adapter_model.safetensors"],
    "tutorial": ["tuned/model.safetensors", "tuned.gguf"],
    "vocabularies": ["extended/tokenizer.json", "pruned/id_map.json", "grafted/id_map.json"],
}


@pytest.mark.parametrize("page", PAGES.having("sh|console"))
def test_shell(launch, desk, page):
    PAGES.run_shell(launch, page)
    assert [name for name in WRITTEN[page] if not (desk / name).exists()] == []


def test_python(launch, desk):
    PAGES.run_python(launch, "sentence-embeddings")
    PAGES.run_python(launch, "python")
    assert (desk / "merged/model.safetensors").exists() and (desk / "best/embeddings.pt").exists()


@pytest.mark.parametrize("page", PAGES.having("cpp"))
def test_cpp(launch, desk, page):
    printed = launch("released_snippets", page)
    assert printed.endswith({"chat-templates": "31", "tokenizer": " wörld"}.get(page, ""))
    assert (desk / {"editing": "grown", "formats": "table.pt", "own-loop": "merged"}.get(page, "")).exists()
