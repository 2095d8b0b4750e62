"""GGUF files to edit, made by llama.cpp's tools, and what must hold between a file and its edit."""

import re
import subprocess

import gguf
import numpy as np
import torch

from edit_cases import write
from make_checkpoint import Kind, make
from test_gguf import llama_cpp, llama_ids, llama_logits

PROMPT = "the rain in the north stays on the old stone roads until noon"
TABLES = {"token_embd.weight", "output.weight", "output.bias", "per_layer_token_embd.weight"}
TOKENS, TYPES = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
ROWS_OF_256 = dict(
    hidden_size=256, intermediate_size=256, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2
)


class Stored:
    """A file as the package gguf reads it."""

    def __init__(self, path):
        self.path, reader = path, gguf.GGUFReader(path)
        self.fields = {name: field for name, field in reader.fields.items() if not name.startswith("GGUF.")}
        self.tensors = {tensor.name: tensor for tensor in reader.tensors}

    def __getitem__(self, key):
        return self.fields[key].contents()

    def raw(self, key):
        return b"".join(part.tobytes() for part in self.fields[key].parts)

    def type_of(self, name):
        return self.tensors[name].tensor_type.name

    def values(self, name):
        return gguf.dequantize(self.tensors[name].data, self.tensors[name].tensor_type)


def write_gguf(path, architecture, keys, tensors=None, alignment=None):
    """`keys` has plain values; an integer is stored as u32."""
    writer = gguf.GGUFWriter(path, architecture)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, value in keys.items():
        if value is not None and key != "general.architecture":
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for name, values in (tensors or {}).items():
        if values is not None:
            writer.add_tensor(name, np.asarray(values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def rewritten(source, target, architecture=None, keys=None, tensors=None):
    """A copy by another writer. A key or tensor that is given as None is left out."""
    reader = gguf.GGUFReader(source)
    own = reader.fields["general.architecture"].contents()
    values = {name: field.contents() for name, field in reader.fields.items() if not name.startswith("GGUF.")}
    values = {name.replace(f"{own}.", f"{architecture or own}."): value for name, value in values.items()}
    arrays = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
    return write_gguf(target, architecture or own, values | (keys or {}), arrays | (tensors or {}))


def plain_file(tg, folder, tied=False):
    """A Llama whose rows fill the blocks of every type. Its folder lies beside it."""
    make(Kind("llama", dict(ROWS_OF_256, tie_word_embeddings=tied)), folder / "model")
    tg.run("convert", folder / "model", "-o", folder / "plain.gguf", "--dtype", "f16")
    return folder / "plain.gguf"


def importance_matrix(plain):
    text, out = write(plain.with_name("text.txt"), PROMPT * 12), plain.with_name("imatrix.gguf")
    llama_cpp("imatrix", "-m", plain, "-f", text, "-o", out, "-c", 64, "-t", 1, "--process-output", "--no-ppl")
    return out


def quantized(plain, out, kind, *flags):
    llama_cpp("quantize", *flags, plain, out, kind, 1)
    return out


def end_ids(file):
    """Those on which llama.cpp stops."""
    done = subprocess.run(["llama-tokenize", "-m", file, "-p", "a"], capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-2000:]
    return {int(found) for found in re.findall(r"EOG token\s+= (\d+)", done.stderr)}


def require_kept(source, edited, requantized=()):
    """Kept tokens have their types, scores and rows, and all else its bytes. Gives their old ids and their new."""
    old, new = Stored(source), Stored(edited)
    places = {token: place for place, token in enumerate(new[TOKENS])}
    was, now = np.array([(place, places[token]) for place, token in enumerate(old[TOKENS]) if token in places]).T
    assert list(new.tensors) == list(old.tensors)
    for name, tensor in old.tensors.items():
        assert name not in TABLES or len(new.tensors[name].data) == len(places)
        if name in requantized:
            continue
        assert new.type_of(name) == old.type_of(name), name
        before, after = (was, now) if name in TABLES else (..., ...)
        assert new.tensors[name].data[after].tobytes() == tensor.data[before].tobytes(), name
    for key in old.fields:
        if key in (TYPES, "tokenizer.ggml.scores"):
            assert np.array_equal(np.array(new[key])[now], np.array(old[key])[was])
        elif key.endswith("_token_id"):
            assert new[TOKENS][new[key]] == old[TOKENS][old[key]], key
        elif key.endswith(".vocab_size"):
            assert new[key] == len(places)
        elif key not in (TOKENS, "tokenizer.ggml.merges", "tokenizer.ggml.suppress_tokens"):
            assert key.startswith("tokengraft.") or new.raw(key) == old.raw(key), key
    return torch.from_numpy(was), torch.from_numpy(now)


def require_edits_keep_logits(tg, source, folder, requantized=()):
    """Adds tokens to `source`, and prunes the result."""
    grown, pruned = folder / "grown.gguf", folder / "pruned.gguf"
    added = tg.json("add-tokens", source, "--special", "--token", "<tool>", "--token", "</tool>", "-o", grown)["added"]
    tg.run("prune", grown, "--corpus", write(folder / "corpus.txt", PROMPT), "-o", pruned)
    logits = llama_logits(source, PROMPT)
    for edited in grown, pruned:
        was, now = require_kept(source, edited, requantized)
        after = llama_logits(edited, PROMPT)
        assert after.isfinite().all()
        assert (after[now] - logits[was]).norm() <= (2e-2 if requantized else 1e-5) * logits[was].norm()
    assert len(now) < 0.6 * len(logits)
    assert llama_ids(grown, "<tool></tool>")[-2:] == [added["<tool>"], added["</tool>"]]
    text = f"<tool>{PROMPT}, and other words</tool>"
    assert llama_ids(pruned, text) == tg.json("tokenize", pruned, "--text", text)["ids"]
    return grown, pruned
