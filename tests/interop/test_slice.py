import json

import pytest
from safetensors import safe_open


def test_slice_prints_the_values_of_an_alias_and_the_whole_tensor_s_form(tg, data):
    bank = data / "shared-bank"
    expected = json.loads((bank / "expected.json").read_text())
    for bits in (False, True):
        case = next(c for c in expected["slices"] if c["name"].endswith("views.1") and c["bits"] == bits and c["start"])
        flags = ["--start", case["start"], "--length", case["length"]] + ["--bits"] * bits
        assert tg.json("slice", bank, case["name"], *flags) == expected["info"][case["name"]] | {
            "values": case["values"]
        }


def test_slice_reads_any_safetensors_file(tg, data):
    path = data / "pickles/mixed.safetensors"
    with safe_open(path, "pt") as file:
        values = file.get_tensor("model.bf16").view(-1)[3:9].tolist()
    assert tg.json("slice", path, "model.bf16", "--start", 3, "--length", 6)["values"] == values


@pytest.mark.parametrize(("start", "length", "cause"), [(-1, 1, "negative"), (400, 8, "out of range")])
def test_bad_bounds_exit_with_their_cause(tg, data, start, length, cause):
    assert cause in tg.fails("slice", data / "shared-bank", "shared_bank.weight", "--start", start, "--length", length)


def test_a_bank_is_compared_through_its_aliases_and_its_bytes_are_no_table(tg, data, tmp_path):
    bank = data / "shared-bank"
    tg.run("convert", bank, "-o", tmp_path / "copy")
    assert tg.json("diff", bank, tmp_path / "copy")["equal"]
    tg.run("convert", bank, "-o", tmp_path / "flat.safetensors")
    aliases = tg.json("inspect", bank)["aliases"]
    assert tg.json("diff", bank, tmp_path / "flat.safetensors", code=1)["only_in_a"] == sorted(aliases)
    assert "'shared_bank.weight' (U8)" in tg.fails("embeddings", "stats", bank, "--table", min(aliases))
