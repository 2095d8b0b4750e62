"""Input just past each limit in the docs is refused by name, soon and in little memory."""

import gzip
import json
import os
import struct

import pytest
import torch
from capped import caps

from folders import copy_of, read_json, update_json

MIB = 1 << 20
CHAT = json.dumps([{"role": "user", "content": "a"}])


def put(path, content, size=None):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    if size:
        os.truncate(path, size)
    return path


def safetensors(path, header):
    return put(path / "f.safetensors", struct.pack("<Q", len(header)) + header.encode() + b"\0")


def gguf(path, tensors, keys, rest=b""):
    return put(path / "f.gguf", b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest, 1 << 30)


def pt(path, value):
    torch.save(value, path / "f.pt")
    return path / "f.pt"


def nested(depth):
    return [nested(depth - 1)] if depth else []


def doubled(depth):
    return [doubled(depth - 1)] * 2 if depth else [0]


def blzt(path, layers, tokens):
    header = struct.pack("<10i", 0x424C5A54, 2, 0, 0, layers, tokens, 8, 8, 2, 8)
    return put(path / "f.bin", header, 96 + 12 * (layers * (7 * 64 + 16) + 8 + 8 * tokens))


def chat(model, template, messages=CHAT):
    put(model / "chat_template.jinja", template)
    return ["tokenize", model, "--chat", "--file", put(model / "chat.txt", messages)]


def tokenizer(model, /, **changes):
    update_json(model / "tokenizer.json", **changes)
    return ["tokenize", model]


def far_id(model):
    spec = read_json(model / "tokenizer.json")["model"]
    return [*tokenizer(model, model=spec | {"vocab": spec["vocab"] | {"far": 1 << 24}}), "--text", "a"]


def train(model, *flags):
    return ["train", model, "--data", put(model.parent / "d.txt", "the rain " * 50), "-o", model.parent / "out", *flags]


def engram(model, *flags):
    return train(model, "--engram-layers", 0, *flags)


def add(model, *flags):
    return ["add-tokens", model, *flags, "-o", model.parent / "out"]


def extend(model, *flags):
    return ["extend", model, "--corpus", put(model / "t.txt", "a"), *flags, "-o", model.parent / "out"]


def embed(model, text):
    return ["embed", model, "--data", put(model / "d.txt", text), "-o", model.parent / "v.npy"]


def bomb(path):
    return put(path / "d.jsonl.gz", gzip.compress(b"\n" * (16 * MIB)) * 20)


LOOPS = "{% for a in range(100000) %}{% for b in range(100000) %}{% endfor %}{% endfor %}"
GROWTH = {"type": "Replace", "pattern": {"String": "a"}, "content": "a" * 2000}
BACKTRACKS = {"type": "Split", "pattern": {"Regex": "(a+)+\\d"}, "behavior": "Isolated", "invert": False}
MANY_KEYS = json.dumps([{"role": "user", "content": ""} | dict.fromkeys(map(str, range(5000)))])
LONG_HEADER = struct.pack("<Q", 10**8 + 1) + b"{"
RANK = json.dumps({"t": {"dtype": "U8", "shape": [1] * 65, "data_offsets": [0, 1]}})
LONG_ARRAY = struct.pack("<Q20sIQ4s", 20, b"tokenizer.ggml.model", 8, 4, b"gpt2") + struct.pack(
    "<Q21sIIQ", 21, b"tokenizer.ggml.tokens", 9, 8, (1 << 24) + 1
)
CASES = {
    "header bytes": (lambda m: ["inspect", put(m / "f.safetensors", LONG_HEADER, 2 * 10**8)], "100000000"),
    "json depth": (lambda m: ["inspect", safetensors(m, '{"a":' + "[" * 10**6)], "64"),
    "axes": (lambda m: ["inspect", safetensors(m, RANK)], "64"),
    "pickle bytes": (lambda m: ["inspect", pt(m, "a" * (10**8 + 1))], "100000000"),
    "pickle text": (lambda m: ["inspect", pt(m, ["a" * MIB] * 100)], "100000000"),
    "pickle values": (lambda m: ["inspect", pt(m, list(range(2_000_001)))], "2000000"),
    "shared values": (lambda m: ["inspect", pt(m, doubled(40))], "2000000"),
    "pickle depth": (lambda m: ["inspect", pt(m, nested(70))], "64"),
    "expanded view": (lambda m: ["inspect", pt(m, torch.zeros(1).expand(1 << 29))], "limit"),
    "text file": (lambda m: ["tokenize", put(m / "tokenizer.json", "{", 2**30 + 1).parent, "--text", "a"], "limit"),
    "gguf header": (lambda m: ["inspect", gguf(m, 0, 1, struct.pack("<Q", 256 * MIB))], "256 MiB"),
    "gguf keys": (lambda m: ["inspect", gguf(m, 0, 65537)], "65536"),
    "gguf tensors": (lambda m: ["inspect", gguf(m, 262145, 0)], "262144"),
    "gguf items": (lambda m: ["inspect", gguf(m, 0, 2, LONG_ARRAY)], "16777216"),
    "blzt layers": (lambda m: ["inspect", blzt(m, 4097, 8)], "4096"),
    "blzt tokens": (lambda m: ["inspect", blzt(m, 1, (1 << 22) + 1)], "4194304"),
    "slice": (lambda m: ["slice", m, "model.norm.weight", "--start", 0, "--length", 1_000_001], "1000000"),
    "token bytes": (lambda m: add(m, "--token", "a" * 4097), "4096"),
    "token range": (lambda m: add(m, "--range", "<a{}>", 1 << 24), "16777216"),
    "learned tokens": (lambda m: extend(m, "--count", (1 << 24) + 1), "16777216"),
    "listed rows": (lambda m: train(m, "--rows", f"0-{1 << 24}"), "16777216"),
    "rows": (lambda m: ["resize", m, "--rows", (1 << 24) + 1, "-o", m.parent / "out"], "16777216"),
    "specials": (lambda m: ["specials", "init", m, "--count", 4097, "-o", m.parent / "out"], "4096"),
    "template bytes": (lambda m: chat(m, "a" * (MIB + 1)), "limit"),
    "template depth": (lambda m: chat(m, "{{" + "(" * 10**5 + "}}"), "200"),
    "recursion": (lambda m: chat(m, "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), "200"),
    "range": (lambda m: chat(m, "{{ range(100001) | length }}"), "100000"),
    "string": (lambda m: chat(m, "{{ ('a' * 1000) * 70000 }}"), "64 MiB"),
    "work": (lambda m: chat(m, LOOPS), "work"),
    "keys": (lambda m: chat(m, "a", MANY_KEYS), "4096"),
    "token id": (far_id, "16777216"),
    "unsplit text": (lambda m: ["tokenize", m, "--file", put(m / "t.txt", "a" * (256 * MIB + 1))], "limit"),
    "normalised text": (lambda m: [*tokenizer(m, normalizer=GROWTH), "--file", put(m / "t.txt", "a" * MIB)], "limit"),
    "backtracking": (lambda m: [*tokenizer(m, pre_tokenizer=BACKTRACKS), "--text", "a" * 100 + "b1"], "limit"),
    "json line": (lambda m: ["eval", m, "--data", put(m / "d.jsonl", json.dumps({"text": "a " * 33 * MIB}))], "64 MiB"),
    "csv row": (lambda m: ["eval", m, "--data", put(m / "d.csv", "text\n" + "a " * 33 * MIB)], "64 MiB"),
    "line to embed": (lambda m: embed(m, "a " * 33 * MIB), "64 MiB"),
    "prompt line": (lambda m: ["generate", m, "--prompts", put(m / "d.txt", "a " * 33 * MIB)], "64 MiB"),
    "expansion": (lambda m: ["eval", m, "--data", bomb(m)], "1000"),
    "pass tokens": (lambda m: train(m, "--rows", 5, "--batch-size", 4096, "--seq-len", 512), "1048576"),
    "engram order": (lambda m: engram(m, "--engram-orders", 33), "32"),
    "engram heads": (lambda m: engram(m, "--engram-heads", 8193), "8192"),
    "engram rows": (lambda m: engram(m, "--engram-rows", (1 << 32) + 1), "4294967296"),
}  # fmt: skip
MEBIBYTES = {"unsplit text": 2048, "normalised text": 3072}


@pytest.mark.parametrize("name", CASES)
def test_input_past_a_limit_is_refused(tg, tiny, tmp_path, name):
    command, words = CASES[name]
    message = tg.fails(*command(copy_of(tiny("llama"), tmp_path / "model")), **caps(MEBIBYTES.get(name, 768), 20))
    assert words in message.replace(str(tmp_path), "")
    assert not (tmp_path / "out").exists()


def test_a_batch_that_memory_cannot_hold_says_what_to_lower(tg, tiny, tmp_path):
    (data := tmp_path / "d.txt").write_text("the rain in the north " * 2000)
    command = ["train", tiny("qwen3"), "--data", data, "--lora-rank", 1, "--steps", 1, "-o", tmp_path / "run"]
    assert "Lower --batch-size" in tg.fails(*command, "--batch-size", 2048, **caps(1024, 120))
    assert tg.json(*command)["steps"] == 1
