"""Reads and alters model folders for tests."""

import hashlib
import json
import shutil

from safetensors.torch import load_file, save_file


def copy_of(source, target):
    return shutil.copytree(source, target, copy_function=shutil.copyfile)


def cache_as(name, folder, cache):
    """Puts a copy of `folder` in the Hugging Face cache `cache`, as the model `name`."""
    entry, commit = cache / f"models--{name.replace('/', '--')}", "0" * 40
    copy_of(folder, entry / "snapshots" / commit)
    (entry / "refs").mkdir()
    (entry / "refs/main").write_text(commit)


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def update_json(path, **values):
    path.write_text(json.dumps((read_json(path) if path.exists() else {}) | values), encoding="utf-8")


def weights(folder):
    return {name: t.clone() for file in folder.glob("*.safetensors") for name, t in load_file(file).items()}


def update_weights(folder, tensors):
    merged = {name: t.clone() for name, t in (weights(folder) | tensors).items() if t is not None}
    save_file(merged, folder / "model.safetensors", metadata={"format": "pt"})


def digest(folder):
    return {
        str(p.relative_to(folder)): hashlib.sha256(p.read_bytes()).digest() for p in folder.rglob("*") if p.is_file()
    }


def on_the_grid(source, folder):
    """A copy whose matrices both widths hold exactly: each weight is 0, or 127 steps of q8 and 7 of q4."""
    for file in copy_of(source, folder).glob("*.safetensors"):
        tensors = {name: tensor.float() for name, tensor in load_file(file).items()}
        for name, tensor in tensors.items():
            if tensor.dim() > 1 and not name.endswith("bias"):
                tensors[name] = (tensor / tensor.std()).round().sign() * 7 * 127 / 2**13
        save_file(tensors, file, {"format": "pt"})
    return folder
