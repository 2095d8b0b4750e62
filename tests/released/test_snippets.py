"""The snippets of the released docs run as they were printed."""

import sys
from pathlib import Path

import pytest

SNIPPETS = Path(__file__).parent / "snippets"

# What each page's shell snippets leave behind.
WRITTEN = {
    "readme": ["grown/model.safetensors", "greek/model.safetensors"],
    "doctor": ["report.html"],
    "editing": ["grown2/tokenizer.json", "padded/model.safetensors"],
    "embeddings": ["moments.safetensors", "table.tsv", "two.npy", "run/llopa_specials.pt", "restored/config.json"],
    "engram-adapter": ["memory/engram.safetensors"],
    "formats": ["folder/config.json", "pickled/pytorch_model.bin", "flat.safetensors", "llama/config.json"],
    "gguf": ["smol.gguf"],
    "llopa": ["run/llopa_specials.pt"],
    "running": ["out.safetensors"],
    "training": ["tuned/model.safetensors", "run/adapter_model.safetensors"],
    "vocabularies": ["extended/tokenizer.json", "pruned/id_map.json", "grafted/id_map.json"],
}
# What each page's function in snippets.cpp prints last.
PRINTED = {
    "readme": "2",
    "adapters": "1",
    "adapted-layers": "[3, 10]",
    "chat-templates": "31",
    "doctor": "1",
    "editing": "[104, 4]",
    "engram": "2880",
    "formats": "7",
    "running": "1 [5, 49152] 11",
    "tokenizer": " wörld",
}


@pytest.mark.parametrize("page", WRITTEN)
def test_shell(launch, desk, page):
    if page == "doctor":
        launch("tokengraft", "train", "MODEL", "--data", "domain.txt", "--lora-rank", 1, "-o", "DIR")
    # The one change: a test cannot spend twenty minutes.
    script = (SNIPPETS / f"{page}.sh").read_text(encoding="utf-8").replace("--minutes 20", "--minutes 0.02")
    launch("bash", "-ec", script)
    assert [name for name in WRITTEN[page] if not (desk / name).exists()] == []


def test_the_tokenizers_console(launch):
    assert (
        launch("bash", SNIPPETS / "tokenizer.sh")
        == "15496\t0-5\tHello\n266\t5-7\tĠw\n30570\t7-10\tÃ¶r\n335\t10-12\tld\n"
    )


def test_python(launch, desk):
    launch(sys.executable, SNIPPETS / "python.py")
    assert (desk / "merged/model.safetensors").exists() and (desk / "best/embeddings.pt").exists()


@pytest.mark.parametrize("page", PRINTED)
def test_cpp(launch, page):
    assert launch("released_snippets", page).splitlines()[-1] == PRINTED[page]
