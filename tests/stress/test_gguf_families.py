"""A merge into a quantised GGUF file of each family, against the file with the adapter beside it."""

import pytest

from families import FAMILIES
from test_gguf import llama_logits
from training import id_lists, our_logits, write_ids


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_merged_file_keeps_the_fine_tune(tg, tiny, tmp_path, kind):
    base, adapter, out = tmp_path / "base.gguf", tmp_path / "adapter", tmp_path / "out.gguf"
    tg.run("convert", tiny(kind), "-o", base, "--dtype", "q8_0")
    data = write_ids(tmp_path / "data.jsonl", [ids[:8] for ids in id_lists(8)])
    tg.run("train", base, "--data", data, "--rows", "5,17", "--lora-rank", 2, "--steps", 3, "--lr", 0.01, "-o", adapter)
    tg.run("merge", base, "--adapter", adapter, "-o", out)
    before, tuned, merged = (our_logits(tg, *model, ids=[697, 5, 17, 40]) for model in ([base], [base, adapter], [out]))
    assert (merged - tuned).norm() < 0.15 * (before - tuned).norm()
    assert llama_logits(out, "the rain").isfinite().all()
