import argparse
import collections
import datetime
import json
import os
import pathlib
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32]
DTYPES += [torch.uint64, torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
DTYPES += [torch.float8_e4m3fn, torch.float8_e5m2]


class Settings(dict):
    pass


class Call:
    def __reduce__(self):
        return os.mkdir, ("was-run",)


def assert_same(found, expected):
    def stored(tensor):
        flat = tensor.detach().clone(memory_format=torch.contiguous_format).reshape(-1)
        return tensor.dtype, tensor.shape, flat.view(torch.uint8).numpy().tobytes()

    assert found.keys() == expected.keys()
    assert [name for name in found if stored(found[name]) != stored(expected[name])] == []


def flattened(tg, source):
    target = source.with_name(source.stem + "-flat.safetensors")
    tg.run("convert", source, "-o", target)
    return load_file(target)


def every_dtype():
    return {str(dtype): torch.arange(6).view(2, 3).to(dtype) for dtype in DTYPES}


@pytest.mark.parametrize(("protocol", "zipped"), [(2, True), (3, True), (4, False), (5, True), (2, False)])
def test_what_torch_saves_is_read(tg, tmp_path, protocol, zipped):
    base = torch.randn(4, 5, 6)
    tagged = torch.ones(2)
    tagged.note = "kept beside the data"
    tensors = every_dtype() | {
        **{f"{name}.T": tensor.T for name, tensor in every_dtype().items()},
        "permuted": base.permute(2, 0, 1),
        "stepped": base[1:, ::2, 1::3],
        "expanded": base[0, 0].expand(3, 6),
        "windows": base.view(-1).unfold(0, 4, 2),
        "scalar": base[3, 4, 5],
        "empty": torch.zeros(0, 3),
        "parameter": torch.nn.Parameter(base[2]),
        "tagged": tagged,
    }
    beside = [argparse.Namespace(a=1), np.arange(3), np.float32(1), b"\xff", b"", {1}, frozenset(), 2**80, 1j, range(3)]
    beside += [datetime.datetime.now(datetime.UTC), pathlib.Path("a"), torch.device("cpu"), torch.float16, len]
    beside += [collections.Counter("ab"), bytearray(b"a"), "\ud800", {(1, 2): None}]
    nested = Settings(state={0: (base,)}, more=collections.defaultdict(list, x=[base]))
    value = tensors | {"beside": beside, "nested": nested}
    torch.save(value, tmp_path / "x.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_same(flattened(tg, tmp_path / "x.pt"), tensors | {"nested.state.0.0": base, "nested.more.x.0": base})


def test_views_of_a_large_storage_are_gathered_in_parts(tg, tmp_path):
    base = torch.randn(1501, 2003)
    views = {"transposed": base.T, "column": base[:, 7], "corner": base[::3, 1000:]}
    torch.save(views, tmp_path / "x.pt")
    assert_same(flattened(tg, tmp_path / "x.pt"), views)


def test_torch_loads_what_is_written_with_weights_only(tg, tmp_path):
    tensors = every_dtype() | {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3), "é": torch.ones(3, 1, 2)}
    save_file(tensors, tmp_path / "x.safetensors")
    tg.run("convert", tmp_path / "x.safetensors", "-o", tmp_path / "x.pt")
    assert zipfile.ZipFile(tmp_path / "x.pt").testzip() is None
    for mmap in (False, True):
        assert_same(torch.load(tmp_path / "x.pt", weights_only=True, mmap=mmap), tensors)
    assert "--format pt" in tg.fails("convert", tmp_path / "x.pt", "-o", tmp_path / "y.safetensors", "--format", "pt")


def test_tied_tensors_stay_tied(tg, tmp_path):
    table = torch.randn(3, 4)
    torch.save({"embed": table, "head": table, "equal": table.clone()}, tmp_path / "x.pt")
    tg.run("convert", tmp_path / "x.pt", "-o", tmp_path / "y.pt")
    loaded = torch.load(tmp_path / "y.pt", weights_only=True)
    assert loaded["embed"].data_ptr() == loaded["head"].data_ptr() != loaded["equal"].data_ptr()


def test_model_folders_go_to_pytorch_bins_and_back(tg, tiny, tmp_path):
    from transformers import AutoModelForCausalLM

    def state(folder):
        return AutoModelForCausalLM.from_pretrained(folder).state_dict()

    source, bins = tiny("gpt2"), tmp_path / "bins"
    tg.run("convert", source, "-o", bins, "--format", "pt")
    assert not list(bins.glob("*.safetensors"))
    assert_same(state(bins), state(source))
    assert tg.json("inspect", bins)["format"] == "pt"
    tg.run("diff", source, bins)

    tensors = torch.load(bins / "pytorch_model.bin")
    (bins / "pytorch_model.bin").unlink()
    places = {name: f"pytorch_model-0000{i % 2 + 1}-of-00002.bin" for i, name in enumerate(tensors)}
    for file in set(places.values()):
        torch.save({name: tensors[name] for name in tensors if places[name] == file}, bins / file)
    (bins / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    tg.run("convert", bins, "-o", tmp_path / "back")
    assert not list((tmp_path / "back").glob("pytorch_model*"))
    assert_same(state(tmp_path / "back"), state(source))


@pytest.mark.parametrize("save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value))])
def test_a_pickle_that_asks_for_a_call_is_refused_and_not_run(tg, tmp_path, save):
    save({"x": Call()}, tmp_path / "x.pt")
    assert "asks to call 'posix.mkdir'" in tg.fails("convert", "x.pt", "-o", "out", cwd=tmp_path)
    assert os.listdir(tmp_path) == ["x.pt"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (torch.nn.Linear(2, 2), "state_dict()"),
        (torch.eye(2).to_sparse(), "dense"),
        (torch.empty(2, device="meta"), "with data"),
        (torch.ones(2, dtype=torch.complex128), "ComplexDouble"),
        (torch.ones(2, dtype=torch.complex64).conj(), "resolve_conj"),
    ],
)
def test_what_cannot_be_read_is_named(tg, tmp_path, value, cause):
    torch.save(value, tmp_path / "x.pt")
    assert cause in tg.fails("inspect", tmp_path / "x.pt")


def test_tensors_inside_an_unknown_object_are_reported(tg, tmp_path):
    torch.save({"a": torch.ones(1), "module": torch.nn.Linear(2, 2)}, tmp_path / "x.pt")
    assert "2 of its stored tensors" in tg.run("inspect", tmp_path / "x.pt").stderr


@pytest.mark.parametrize(
    ("changes", "method", "cause"),
    [
        ({"data/0": None}, zipfile.ZIP_STORED, "lacks 'data/0'"),
        ({"data/0": b"1234"}, zipfile.ZIP_STORED, "should have 112"),
        ({"byteorder": b"big"}, zipfile.ZIP_STORED, "big-endian"),
        ({"constants.pkl": b""}, zipfile.ZIP_STORED, "TorchScript"),
        ({"version": b"x"}, zipfile.ZIP_STORED, "not from torch.save"),
        ({}, zipfile.ZIP_DEFLATED, "compressed"),
    ],
)
def test_an_altered_archive_is_refused(tg, data, tmp_path, changes, method, cause):
    with zipfile.ZipFile(data / "pickles/state_dict.pt") as source:
        records = {name.split("/", 1)[1]: source.read(name) for name in source.namelist()} | changes
    with zipfile.ZipFile(tmp_path / "x.pt", "w", method) as target:
        for name, content in records.items():
            if content is not None:
                target.writestr(f"x/{name}", content)
    assert cause in tg.fails("inspect", tmp_path / "x.pt")


@pytest.mark.parametrize("name", ["snapshot.pt", "snapshot-meta.pt"])
def test_a_moth_snapshot_converts_to_its_export(tg, data, tmp_path, name):
    shutil.copy(data / "moth" / name, tmp_path)
    shutil.copy(data / "engram/tokenizer.json", tmp_path)
    out, expected = tmp_path / "out", data / "moth/exported"
    tg.run("convert", tmp_path / name, "-o", out, "--dtype", "bf16")
    assert_same(load_file(out / "model.safetensors"), load_file(expected / "model.safetensors"))
    assert json.loads((out / "config.json").read_text()) == json.loads((expected / "config.json").read_text())
    assert (out / "tokenizer.json").read_bytes() == (tmp_path / "tokenizer.json").read_bytes()


def test_only_moth_tensors_make_a_file_a_moth_snapshot(tg, tmp_path):
    torch.save({"model": {"wte": torch.ones(1)}, "config": {}}, tmp_path / "other.pt")
    assert tg.json("inspect", tmp_path / "other.pt")["tensor_names"] == ["model.wte"]
    torch.save({"model": {"_orig_mod.cid_map": torch.ones(1)}, "config": {}}, tmp_path / "compiled.pt")
    assert tg.json("inspect", tmp_path / "compiled.pt")["tensor_names"] == ["cid_map"]
