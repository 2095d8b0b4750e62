"""Edits of a GGUF file in every type that llama-quantize offers."""

import re
import subprocess

import pytest

from gguf_edits import importance_matrix, plain_file, quantized, require_edits_keep_logits

HELP = subprocess.run(["llama-quantize", "--help"], capture_output=True, text=True).stdout
KINDS = re.findall(r"^ +\d+ +or +(\w+) +: (?!alias)", HELP, re.M)


@pytest.fixture(scope="module")
def plain(tg, tmp_path_factory):
    file = plain_file(tg, tmp_path_factory.mktemp("gguf"))
    return file, importance_matrix(file)


def test_the_list_of_types_was_read():
    assert {"Q4_K_M", "IQ1_S", "F16"} < set(KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_kept_text_has_its_old_logits(tg, plain, tmp_path, kind):
    source = quantized(plain[0], tmp_path / "source.gguf", kind, "--imatrix", plain[1])
    require_edits_keep_logits(tg, source, tmp_path)
