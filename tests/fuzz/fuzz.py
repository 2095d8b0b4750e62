"""Fuzzes the parsers that we wrote. The corpus grows from run to run, and any finding is left beside it."""

import argparse
import csv
import gzip
import io
import json
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA, WORK = ROOT / "tests/data", ROOT / "build/fuzz"


def safetensors_seeds():
    for file in [*DATA.glob("pickles/*.safetensors"), *DATA.glob("reframr/*.safetensors")]:
        content = file.read_bytes()
        end = 8 + int.from_bytes(content[:8], "little")
        yield content[8:end] + b"\n" + content[end:]


def pickle_seeds():
    import torch

    yield from (file.read_bytes() for file in DATA.glob("pickles/*.pt"))
    table = torch.arange(12.0).reshape(3, 4)
    for value in (table.T, {"a": [table[1:, ::2], table[0].expand(2, 4)], 1: {2.5, None}}, torch.nn.Parameter(table)):
        for zipped, protocol in ((False, 2), (False, 5), (True, 2)):
            torch.save(value, out := io.BytesIO(), pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
            yield out.getvalue()


def blzt_seeds():
    vocab = {"vocab": {"0": [97], "1": [98], "2": [97, 98], "3": [255]}, "merges": {"0,1": 2}}
    for file in DATA.glob("blzt/*.bin"):
        start = file.read_bytes()[:96] + struct.pack("<I", file.stat().st_size)
        yield from (start, start + json.dumps(vocab).encode(), start + (DATA / "blzt/vocab.json").read_bytes())


def gguf_seeds():
    """The header of a narrow model of each layout, with a vocabulary of a few tokens, of each kind in turn."""
    import itertools
    import tempfile

    import gguf

    from make_checkpoint import KINDS, make

    tokens = ["<unk>", "<s>", "</s>", "a", "b", "ab", "▁", "▁ab", "<0x20>"]
    kinds = ["llama", "gpt2", "pythia", "phi3", "gemma4-text", "gpt-oss", "granite4", "lfm2", "mixtral", "qwen3.5-text"]
    for kind, model in zip(kinds, itertools.cycle(["gpt2", "llama", "bert", "t5", "gemma4"])):
        with tempfile.TemporaryDirectory() as folder:
            make(KINDS[kind], source := Path(folder, "model"))
            command = [ROOT / "build/bin/tokengraft", "convert", source, "-o", file := Path(folder, "m.gguf")]
            subprocess.run([*command, "--dtype", "q4_0"], check=True, capture_output=True)
            reader = gguf.GGUFReader(file)
            writer = gguf.GGUFWriter(
                small := Path(folder, "small.gguf"), reader.fields["general.architecture"].contents()
            )
            for name, field in reader.fields.items():
                if name.startswith(writer.arch + "."):
                    writer.add_key_value(name, field.contents(), field.types[0])
            writer.add_tokenizer_model(model)
            writer.add_tokenizer_pre("qwen2")
            writer.add_token_list(tokens)
            writer.add_token_types([2, 3, 3, 1, 1, 1, 1, 4, 6])
            writer.add_token_scores([-float(i) for i in range(len(tokens))])
            writer.add_token_merges(["a b"])
            writer.add_unk_token_id(0)
            for tensor in reader.tensors:
                writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            writer.close()
            yield small.read_bytes()[4:]


def tokenizer_seeds():
    from sample_tokenizers import KINDS

    for make in KINDS.values():
        spec = json.loads(make().to_str())
        model = spec["model"]
        if isinstance(model["vocab"], list):
            model["vocab"] = model["vocab"][:24]
        else:
            model["merges"] = model.get("merges", [])[:6]
            parts = [part for a, b in model["merges"] for part in (a, b, a + b, a + b.removeprefix("##"))]
            kept = dict.fromkeys(["<unk>", "[UNK]", "<0x20>", "<0xC3>", "a", "b", "##b", *parts])
            model["vocab"] = {token: i for i, token in enumerate(kept)}
        spec["added_tokens"] = spec["added_tokens"][2:8:2]
        yield json.dumps(spec, ensure_ascii=False, separators=(",", ":")).encode()
    normalizer = {"type": "Precompiled", "precompiled_charsmap": "CAAAAAABAAABAAAAYQA="}
    yield json.dumps(spec | {"normalizer": normalizer}).encode()


def template_seeds():
    yield (DATA / "chat/tools.jinja").read_bytes()
    yield from (case["template"].encode() for case in json.loads((DATA / "chat/constructs.json").read_text())["cases"])


def table_seeds():
    call = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"a": None, "b": [{"c": 1}]}}]}
    tools = [{"name": "f", "parameters": {"properties": {"a": {"default": None}, "b": {"items": {}}, "c": None}}}]
    tables = [
        [["text"], ['Say "é",\ttwice'], [""], ["two\nlines"]],
        [["My data"], [], ["prompt", "completion", "label", "system"], ["a", "b", "0", ""], ["c", "d", "True", "e"]],
        [["anchor", "positive", "negatives", "score"], ["a", "b", ["c\x7f", "it's"], "1"]],
        [["sentence1", "sentence2", "score"], ["a", "b", "3,8"], ["c", "d", "+80 %"]],
        [["messages", "tools"], [json.dumps([{"role": "user", "content": "a"}, call]), json.dumps(tools)]],
        [["prompt", "completion"], [[{"role": "user", "content": "a"}], "b"]],
        [["instruction", "output", "history"], ["a", "b", [["c", "d"]]]],
        [["input_ids", "labels", "seq_lengths"], [[1, 2, 3], [-100, 2, 3], [1, 2]]],
    ]
    for rows in tables:
        for choice, separator in enumerate(",\t\t;;\t,|"):  # The first byte chooses the suffix: see parsers.cpp.
            csv.writer(out := io.StringIO(), delimiter=separator).writerows(rows)
            yield bytes([choice]) + out.getvalue().encode()
    yield b"\0" + "sep=;\ntext;id\né;1\n".encode("utf-16")
    yield b"\0" + gzip.compress(b"text\na\n", mtime=0) * 2


def npy_seeds():
    import numpy as np

    for dtype in ("f2", "f4", "f8"):
        for order, version in (("C", (1, 0)), ("F", (2, 0))):
            np.lib.format.write_array(out := io.BytesIO(), np.ones((2, 3), dtype, order), version)
            yield out.getvalue()


def sentencepiece_seeds():
    import sentencepiece

    for kind, fallback in (("bpe", False), ("bpe", True), ("unigram", False)):
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["the café is the best", "ab abc 12 the"]),
            model_writer=(out := io.BytesIO()),
            model_type=kind,
            vocab_size=24 + 256 * fallback,
            hard_vocab_limit=False,
            byte_fallback=fallback,
            normalization_rule_name="identity",
            user_defined_symbols=["<l>"],
            minloglevel=2,
        )
        yield out.getvalue()


SEEDS = {
    "safetensors": safetensors_seeds,
    "pickle": pickle_seeds,
    "blzt": blzt_seeds,
    "gguf": gguf_seeds,
    "tokenizer": tokenizer_seeds,
    "template": template_seeds,
    "table": table_seeds,
    "npy": npy_seeds,
    "sentencepiece": sentencepiece_seeds,
}


def fuzz(parser, minutes):
    corpus, log = WORK / parser, WORK / f"{parser}.log"
    if not corpus.exists():
        seeds = list(SEEDS[parser]())
        corpus.mkdir(parents=True)
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
    limits = [
        f"-max_total_time={round(60 * minutes)}",
        "-max_len=8192",
        "-timeout=60",
        "-rss_limit_mb=4096",
        "-print_funcs=0",
    ]
    limits.append("-detect_leaks=0")  # Leaks are still looked for once, at the end.
    with log.open("w") as out:
        command = [ROOT / "build/bin/tokengraft_fuzz", corpus, f"-artifact_prefix={corpus}.", *limits]
        settings = {
            "TOKENGRAFT_PARSER": parser,
            "OMP_NUM_THREADS": "1",
            "UBSAN_OPTIONS": "print_stacktrace=1",
            "LSAN_OPTIONS": "print_suppressions=0",
        }
        code = subprocess.run(command, stderr=out, env=os.environ | settings).returncode
    print(f"{parser}: {f'see {log}' if code else log.read_text().splitlines()[-1]}", flush=True)
    return code


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("parsers", nargs="*", choices=SEEDS, help="default: all")
    arguments.add_argument("--minutes", type=float, default=10, help="for each parser")
    args = arguments.parse_args()
    with ThreadPoolExecutor(int(os.environ.get("JOBS", os.cpu_count()))) as pool:
        sys.exit(any(list(pool.map(lambda parser: fuzz(parser, args.minutes), args.parsers or SEEDS))))
