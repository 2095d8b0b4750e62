"""The same examples in every container and form give the same tokens and labels."""

import bz2
import csv
import gzip
import io
import json
import lzma
import subprocess

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from edit_cases import SMOL, prose, write
from folders import digest
from training import write_lines

PAIRS = [("2+3?", "5"), ('Say "é", twice;\nslowly', "é,\té"), ("Name a city", "Αθήνα")]
COMPLETIONS = [{"prompt": prompt, "completion": answer} for prompt, answer in PAIRS]


def turns(prompt, answer, wrap=lambda text: text):
    return [{"role": "user", "content": wrap(prompt)}, {"role": "assistant", "content": wrap(answer)}]


CHATS = [{"messages": turns(*pair)} for pair in PAIRS]


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def table(records, delimiter=",", title="", encoding="utf-8"):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(records[0])
    writer.writerows([v if isinstance(v, str) else json.dumps(v) for v in record.values()] for record in records)
    return (title + text.getvalue()).encode(encoding)


def arrow(write_table):
    def content(records):
        sink = io.BytesIO()
        write_table(pa.Table.from_pylist(records), sink)
        return sink.getvalue()

    return content


def write_stream(rows, sink):
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows, max_chunksize=2)


CONTAINERS = {
    "array.json": lambda records: json.dumps(records, indent=2).encode(),
    "lines.txt": lines,
    "WINDOWS.JSONL": lambda records: b"\xef\xbb\xbf" + lines(records).replace(b"\n", b"\r\n\r\n"),
    "d.csv": table,
    "excel.csv": lambda records: table(records, ";", encoding="utf-8-sig") + b";" * (len(records[0]) - 1) + b"\r\n",
    "titled.csv": lambda records: table(records, title="My data,\r\n\r\n"),
    "d.tsv": lambda records: table(records, "\t"),
    "unicode.tsv": lambda records: table(records, "\t", encoding="utf-16"),
    "d.jsonl.gz": lambda records: gzip.compress(lines(records[:1])) + gzip.compress(lines(records[1:])),
    "d.csv.xz": lambda records: lzma.compress(table(records)),
    "d.jsonl.bz2": lambda records: bz2.compress(lines(records)),
    "d.jsonl.zst": lambda records: pa.compress(lines(records), "zstd", asbytes=True),
    "d.parquet": arrow(lambda rows, sink: pa.parquet.write_table(rows, sink, row_group_size=2)),
    "file.arrow": arrow(pa.feather.write_feather),
    "stream.arrow": arrow(write_stream),
}


@pytest.fixture
def reading(tg, around):
    def read(*arguments):
        result = tg.json("train", around(SMOL), "--dry-run", "--data", *arguments)
        return [example["text"] for example in result["first_examples"]], result["tokens"], result["scored"]

    return read


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_reads_as_the_clean_file(reading, tmp_path, name):
    for records in (COMPLETIONS, CHATS):
        (tmp_path / name).write_bytes(CONTAINERS[name](records))
        assert reading(tmp_path / name) == reading(write_lines(tmp_path / "clean.jsonl", records))


FORMS = {
    "sharegpt": lambda q, a: {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]},
    "alpaca": lambda q, a: {"instruction": q, "input": "", "output": a},
    "capitals": lambda q, a: {"Instruction": q, "OUTPUT": a, "id": 7},
    "trl": lambda q, a: {"prompt": turns(q, a)[:1], "completion": turns(q, a)[1:]},
    "parts": lambda q, a: {"messages": turns(q, a, lambda text: [{"type": "text", "text": text}])},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_chat_reads_as_messages(reading, tmp_path, form):
    clean = reading(write_lines(tmp_path / "clean.jsonl", CHATS))
    assert clean[0][0].endswith("<|im_start|>user\n2+3?<|im_end|>\n<|im_start|>assistant\n⟦5<|im_end|>⟧")
    assert reading(write_lines(tmp_path / "d.jsonl", [FORMS[form](*pair) for pair in PAIRS])) == clean


def test_a_table_typed_with_spaces_after_its_commas(reading, tmp_path):
    typed = write(tmp_path / "typed.csv", 'prompt, completion\n2+3?, 5\nName, "Al"\n')
    assert reading(typed) == reading(write(tmp_path / "clean.csv", "prompt,completion\n2+3?,5\nName,Al\n"))


def test_an_input_follows_its_instruction_after_a_blank_line(reading, tmp_path):
    alpaca = write_lines(tmp_path / "a.jsonl", [{"instruction": "Add", "input": "2, 3", "output": "5"}])
    assert reading(alpaca) == reading(write_lines(tmp_path / "b.jsonl", [{"messages": turns("Add\n\n2, 3", "5")}]))


def test_sharegpt_tool_roles_become_calls_and_results(tg, around, data, tmp_path):
    tg.run("add-tokens", around(SMOL), "--chat-template", data / "chat/tools.jinja", "-o", tmp_path / "m")
    function = {"name": "add", "arguments": {"a": 2}}
    said = [("human", "2+3?"), ("function_call", json.dumps(function)), ("observation", "5"), ("gpt", "Five")]
    user, answer = turns("2+3?", "Five")
    call = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": function}]}
    records = [
        {"conversations": [{"from": role, "value": text} for role, text in said]},
        {"messages": [user, call, {"role": "tool", "content": "5"}, answer]},
    ]
    result = tg.json("train", tmp_path / "m", "--dry-run", "--data", write_lines(tmp_path / "d.jsonl", records))
    first, second = (example["text"] for example in result["first_examples"])
    assert first == second and first.count("⟦") == 2


@pytest.mark.parametrize("name", ["d.csv", "d.parquet", "array.json"])
def test_columns_map_other_names(tg, around, reading, tmp_path, name):
    (file := tmp_path / name).write_bytes(CONTAINERS[name]([{"Question": q, "answer": a} for q, a in PAIRS]))
    assert "'Question', 'answer'" in tg.fails("train", around(SMOL), "--dry-run", "--data", file)
    clean = reading(write_lines(tmp_path / "clean.jsonl", COMPLETIONS))
    assert reading(file, "--columns", "prompt=question,completion=answer") == clean


def test_a_folder_of_shards_is_read_in_name_order(tg, around, reading, tmp_path):
    (shards := tmp_path / "shards").mkdir()
    (shards / "b.parquet").write_bytes(CONTAINERS["d.parquet"](CHATS[1:]))
    (shards / "a.jsonl.gz").write_bytes(gzip.compress(lines(CHATS[:1])))
    write(shards / "README.md", "# A data set")
    assert reading(shards) == reading(write_lines(tmp_path / "clean.jsonl", CHATS))
    write_lines(shards / "train-0.jsonl", CHATS), write_lines(shards / "test-0.jsonl", CHATS)
    assert "two splits" in tg.fails("train", around(SMOL), "--dry-run", "--data", shards)


def test_every_command_reads_through_the_one_reader(tg, tiny, tmp_path):
    texts = prose().splitlines()
    clean = write_lines(tmp_path / "clean.jsonl", [{"text": text} for text in texts])
    (other := tmp_path / "d.parquet").write_bytes(CONTAINERS["d.parquet"]([{"body": text} for text in texts]))

    def results(name, *data):
        model, out = tiny("qwen3"), tmp_path / name
        tg.run("extend", model, "--count", 20, "-o", out / "extended", "--corpus", *data)
        tg.run("prune", model, "-o", out / "pruned", "--corpus", *data)
        tg.run("adapt", model, "--count", 20, "--steps", 2, "-o", out / "adapted", "--corpus", *data)
        trained = tg.json("train", model, "--lora-rank", 1, "--steps", 2, "-o", out / "run", "--data", *data)
        return (
            [digest(out / folder) for folder in ("extended", "pruned", "adapted")],
            trained["last_loss"],
            tg.json("eval", model, "--data", *data)["bits_per_byte"],
            tg.json("tokenize", model, "--data", *data),
        )

    assert results("a", clean) == results("b", other, "--columns", "text=body")


def test_pipes_are_read(tg, tiny, tmp_path):
    corpus = write(tmp_path / "c.txt", prose())
    command = ["extend", tiny("qwen3"), "--count", "20", "--json", "--dry-run", "-o", tmp_path / "out", "--corpus"]
    piped = subprocess.run(["bash", "-c", '"$@" <(cat "$0")', corpus, tg.path, *command], capture_output=True)
    assert json.loads(piped.stdout) == json.loads(tg.run(*command, corpus).stdout)
    added = tg.json("add-tokens", tiny("qwen3"), "--tokens-file", "/dev/stdin", "-o", tmp_path / "o", input="<a>\n")
    assert added["added"] == {"<a>": 700}


def test_mix_gives_each_file_its_share_of_the_tokens(tg, tiny, tmp_path):
    tg.run("add-tokens", tiny("qwen3"), "--token", "<a>", "--token", "<b>", "-o", tmp_path / "m")
    a = write_lines(tmp_path / "a.jsonl", [{"input_ids": [700] * 10}] * 4)
    b = write_lines(tmp_path / "b.jsonl", [{"input_ids": [701] * 10}] * 20)
    command = ["train", tmp_path / "m", "--dry-run", "--data", a, "--data", b]
    assert tg.json(*command)["new_tokens"] == {"<a>": 40, "<b>": 200}
    assert tg.json(*command, "--mix", "3,1")["new_tokens"] == {"<a>": 600, "<b>": 200}
    assert "each of the 2 --data" in tg.fails(*command, "--mix", "1")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "b.jsonl", "m"]


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("d.txt", "the rain".encode("utf-16-le"), "NUL"),
        ("d.txt", b"the rain\n" + "in Spain".encode("utf-16-le"), "line 2 holds a NUL"),
        ("d.csv", b"prompt,completion\na,b\nc,d,e\n", "line 3 has 3 cells"),
        ("d.csv", b'prompt,completion\na,"b\n', "line 2 opens a quote"),
        ("d.csv", "text\ncafé\n".encode("cp1252"), "UTF-8"),
        ("d.json", b'[{"text": "a"},\n{"text": "b"}', "cut short"),
        ("d.jsonl.gz", gzip.compress(lines([{"text": prose()}]))[:-200], "Cannot read"),
        ("d.parquet", CONTAINERS["d.parquet"](CHATS)[:-20], "Cannot read"),
        ("d.parquet", CONTAINERS["d.parquet"]([{"text": "a"}, {"text": None}]), "row 2"),
        ("d.txt.bz2", bz2.compress(b"a" * (16 << 20)) * 64, "1000 times its size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tg, tiny, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    message = tg.fails("train", tiny("qwen3"), "--data", tmp_path / name, "--lora-rank", 1, "-o", tmp_path / "a")
    assert cause in message and name in message
    assert not (tmp_path / "a").exists()
