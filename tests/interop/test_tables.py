"""Tables, folders and compressed files are read as their writers meant them."""

import bz2
import csv
import gzip
import io
import json
import subprocess
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from tokenizers import Tokenizer

from edit_cases import SMOL, prose, write
from training import write_lines


def written(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture
def texts(tg, tiny):
    """The texts that `tokenize --data` finds, which reads as `embed` does."""
    tokenizer = Tokenizer.from_file(str(tiny("gpt2") / "tokenizer.json"))

    def read(*arguments, **options):
        found = tg.json("tokenize", tiny("gpt2"), "--no-special", "--data", *arguments, **options)
        return tokenizer.decode_batch(found["ids"])

    return read


@pytest.fixture
def shown(tg, around):
    def read(*arguments):
        result = tg.json("train", around(SMOL), "--dry-run", "--data", *arguments)
        return [example["text"] for example in result["first_examples"]]

    return read


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.mark.parametrize(
    "name, content, tokens",
    [
        ("words.txt", "1,2-dichloroethane\n1,3-butadiene\n", ["1,2-dichloroethane", "1,3-butadiene"]),
        ("words", "1,2-dichloroethane\n1,3-butadiene\n", ["1,2-dichloroethane", "1,3-butadiene"]),
        ("words.txt", "&nbsp;\n&amp;\n", ["&nbsp;", "&amp;"]),
        ("words.csv", "&nbsp;\n&amp;\n", ["&nbsp;", "&amp;"]),
        ("markers.csv", "<|tool|>\n<|done|>\n", ["<|tool|>", "<|done|>"]),
        ("t.csv", "glioma|5\n<g>|3\n", ["glioma", "<g>"]),
        ("powershell.txt", "glioma\r\nnaïve\r\n".encode("utf-16"), ["glioma", "naïve"]),
        ("words.txt", "PAR1,2\nPAR3,4\n", ["PAR1,2", "PAR3,4"]),
        ("code.txt", '["\n("\n"]\n', ['["', '("', '"]']),
        ("words.txt", "glioma\ntoken\n", ["glioma", "token"]),
        ("counts", "glioma,50\n<g>,40\n", ["glioma", "<g>"]),
        ("t.tsv", 'token\tcount\nglioma\t50\n"<\t40\n', ["glioma", '"<']),
        ("t.txt", 'token\tcount\nglioma\t50\n"<\t40\n<"\t3\n', ["glioma", '"<', '<"']),
        ("t.csv", "text,token\nA tumour,<g>\n", ["<g>"]),
        ("t.jsonl", '{"text": "A tumour", "token": "<g>"}\n', ["<g>"]),
        ("t.csv", "word,tokens\nglioma,3\n", ["glioma"]),
        ("t.csv", "Glossary\ntoken\nglioma\n<g>\n", ["glioma", "<g>"]),
        ("t.csv", "glioma\n<g>\ntoken\n<h>\n", ["glioma", "<g>", "token", "<h>"]),
        ("t.csv", "Tokens\ntoken,count\nglioma,3\n", ["glioma"]),
        ("t.csv", "sep=;\ntoken\n1,3-butadiene\n", ["1,3-butadiene"]),
        ("t.csv", written([["token", "a\nnote"], ["<g>", "one,\ntwo"], ["<h>", ""]]), ["<g>", "<h>"]),
    ],
)
def test_a_token_list_gives_its_tokens(tg, tiny, tmp_path, name, content, tokens):
    file = put(tmp_path, {name: content}) / name
    added = tg.json("add-tokens", tiny("gpt2"), "--tokens-file", file, "-o", tmp_path / "out")["added"]
    assert sorted(added, key=added.get) == tokens


@pytest.mark.parametrize(
    "name, content, expected",
    [
        ("d.csv", 'text\nalpha\n""\ngamma\n', ["alpha", "", "gamma"]),
        ("d.csv", "text\nalpha\n\ntext\ngamma\n\n", ["alpha", "", "text", "gamma"]),
        ("d.csv", "text\r\r\nalpha\r\r\ngamma\r\r\n", ["alpha", "gamma"]),
        ("d.csv", "id,text\n1,alpha\n,\n\n3, \n4,gamma\n,\n", ["alpha", "", " ", "gamma"]),
        ("d.csv", "text,weight,system,prompt\nalpha,0.5,Linux,a\nbeta,0,,\n", ["alpha", "beta"]),
        ("d.csv", "Exported, March 2024\ntext,id\nalpha,1\n", ["alpha"]),
        ("d.csv", 'text, id\n"a, b", "1, 2"\n', ["a, b"]),
        ("d.tsv", 'id\ttext\n1\t"One\n2\ttwo\n3\tthree"\n', ['"One', "two", 'three"']),
        ("d.tsv", 'id\ttext\n1\t"One"\n2\t"Two," she said\n', ['"One"', '"Two," she said']),
        ("d.tsv", 'id\ttext\n1\t"One\ntwo\nthree"\n', ["One\ntwo\nthree"]),
        ("d.tsv", written([["text"], ["a\nb"], ["c\nd"]], delimiter="\t"), ["a\nb", "c\nd"]),
        ("excel.txt", written([["id", "text"], [1, "naïve"]], delimiter="\t").encode("utf-16"), ["naïve"]),
        ("d.json", json.dumps(['a "b" ]', "", "c\\"], indent=2), ['a "b" ]', "", "c\\"]),
        ("d.json", '["alpha","beta"]', ["alpha", "beta"]),
        ("d.jsonl", '"alpha"\n"{beta"\n', ["alpha", "{beta"]),
        ("plain.txt", "PAR1 is a receptor\n\ntext\n", ["PAR1 is a receptor", "", "text"]),
    ],
)
def test_result_i_is_row_i(texts, tmp_path, name, content, expected):
    assert texts(put(tmp_path, {name: content}) / name) == expected


def test_a_quote_is_text_however_late_in_a_tsv_it_comes(texts, tmp_path):
    file = write(tmp_path / "d.tsv", "note\ttext\n" + f"{'x' * 2000}\ta\n" * 600 + '1\t"One\n2\ttwo"\n')
    assert texts(file)[599:] == ["a", '"One', 'two"']


def test_embed_gives_a_vector_for_each_row(tg, encoder, tmp_path):
    cells = ["alpha", "", "description", "gamma"]
    alone = tg.json("embed", encoder("bert"), *(word for cell in cells for word in ("--text", cell)))["embeddings"]
    rows = [["description", "images", "system"], *([cell, "a.png", "Linux"] for cell in cells)]
    for table in (rows, [row[:1] for row in rows]):
        flags = ["--data", write(tmp_path / "d.csv", written(table)), "--columns", "text=description"]
        tg.run("embed", encoder("bert"), *flags, "-o", tmp_path / "v.npy", "--force")
        np.testing.assert_allclose(np.load(tmp_path / "v.npy"), alone, atol=1e-5)


def test_generate_answers_each_row(tg, around, tmp_path):
    command = ["generate", around(SMOL), "--steps", 3]
    file = write(tmp_path / "p.csv", "prompt,label,response,text,system\na,True,x,a x,\nb,False,y,b y,Be brief\n")
    for flags, system in [([], []), (["--chat"], ["--system", "Be brief"])]:
        alone = [tg.json(*command, *flags, "--prompt", *rest)["ids"] for rest in (["a"], ["b", *system])]
        assert [each["ids"] for each in tg.json(*command, *flags, "--prompts", file)["results"]] == alone


@pytest.mark.parametrize(
    "content",
    ["id,type,body\n1,text,Hello\n2,image,A cat\n", ",type,body\n0,text,Hello\n", "type\ntext\nimage\n",
     'Row id,Review body\n1,"one\ntext\nthree"\n'],
)  # fmt: skip
def test_a_row_of_data_is_not_taken_for_the_names(tg, tiny, tmp_path, content):
    message = tg.fails("train", tiny("gpt2"), "--dry-run", "--data", write(tmp_path / "d.csv", content))
    assert "line 1" in message and "--columns" in message


@pytest.mark.parametrize(
    "spell", [repr, lambda turns: json.dumps(turns, indent=1), lambda turns: str(np.array(turns, dtype=object))]
)
def test_a_cell_holds_messages_as_json_or_python_spells_them(shown, tmp_path, spell):
    asked = [{"role": "system", "content": 'It\'s "é"\n\x7f\xa0\\'}, {"role": "user", "content": "2+3?", "name": None}]
    record = {"prompt": asked, "completion": [{"role": "assistant", "content": "5"}]}
    file = write(tmp_path / "d.csv", written([record, map(spell, record.values())]))
    assert shown(file) == shown(write_lines(tmp_path / "d.jsonl", [record]))


def test_an_answer_that_is_json_stays_text(shown, tmp_path):
    answer = '[{"role": "admin", "name": "Al"}]'
    assert answer in shown(write(tmp_path / "d.csv", written([["prompt", "completion"], ["Who?", answer]])))[0]


def test_negatives_are_read_under_each_of_their_names(tg, encoder, tmp_path):
    def tokens(file, *flags):
        return tg.json("train", encoder("bert"), "--dry-run", "--data", file, *flags)["tokens"]

    def pairs(**keys):
        sides = [("the rain", "in the north"), ("a cat", "the cat")]
        return write_lines(tmp_path / "d.jsonl", [dict(anchor=a, positive=p, **keys) for a, p in sides])

    bad = ["bad one", "bad two"]
    expected = tokens(pairs(negative_1=bad[0], negative_2=bad[1]))
    assert tokens(pairs(neg=bad, score=1.0)) == tokens(pairs(hard_negative=bad, labels=[1, 0, 0])) == expected
    assert tokens(pairs(negatives=bad, score=0.9), "--columns", "score=") == expected
    assert tokens(pairs(neg='["Hello"] is a song [2001]')) > tokens(pairs(neg="Hello is a song"))
    for cell in (json.dumps(bad), repr(bad), str(np.array(bad))):
        rows = [["anchor", "positive", "negatives"], ["the rain", "in the north", cell], ["a cat", "the cat", cell]]
        assert tokens(write(tmp_path / "d.csv", written(rows))) == expected
    for key in ("score", "labels", "label", "similarity", "relevance", "is_duplicate"):
        assert f'"{key}"' in tg.fails("train", encoder("bert"), "--dry-run", "--data", pairs(**{key: 0}))


def arrow_stream(text):
    rows = pa.table({"text": [text]})
    with pa.ipc.new_stream(sink := io.BytesIO(), rows.schema) as writer:
        writer.write_table(rows)
    return sink.getvalue()


def test_a_folder_gives_every_data_file_and_names_the_rest(tg, tiny, texts, tmp_path):
    data = ["_extra.txt", "b2.txt", "data/contest.txt", "data/train.txt", "licensed_books.txt", "readme_corpus.txt"]
    others = [".gitattributes", "LICENSE-MIT", "README.md", "SHA256SUMS", "data/train.txt.md5", "download.sh"]
    state = json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]})
    saved = {"saved/state.json": state, "saved/data-00001-of-00002.arrow": arrow_stream("stale")}
    folder = put(tmp_path, {name: name for name in data + others} | saved)
    assert "is missing" in tg.fails("tokenize", tiny("gpt2"), "--data", folder)
    put(folder, {"saved/data-00000-of-00001.arrow": arrow_stream("saved")})
    assert texts(folder) == [*data, "saved"]
    said = tg.run("train", tiny("gpt2"), "--dry-run", "--data", folder).stderr
    assert [said.count(f"'{name}'") for name in [*others, *saved]] == [1] * 8


@pytest.mark.parametrize(
    "data, others",
    [
        (["a.txt"], ["a.txt~", "a.txt.bak", "b.txt.crdownload", "dataset-metadata.json"]),
        (["a.txt"], ["prepare.py", "requirements.txt"]),
        (["a.py", "b.py", "requirements.txt"], ["README.md"]),
    ],
    ids=["leftovers", "a script and its needs", "code"],
)
def test_what_lies_beside_the_data_is_left_out(texts, tmp_path, data, others):
    assert texts(put(tmp_path, {name: name for name in data + others})) == data


@pytest.mark.parametrize(
    "names",
    [
        ["wiki.train.txt", "wiki.test.txt"],
        ["imdb-train.arrow", "imdb-test.arrow"],
        ["training.jsonl", "evaluation.jsonl"],
        ["Train1.csv", "my dev.csv"],
        ["train/a.txt", "data/val_set/a.txt"],
        ["train/a.txt", "test.txt"],
        ["trainset.jsonl", "testset.jsonl"],
        ["TrainData.txt", "ValData.txt"],
        ["corpus.txt", "heldout.txt"],
        ["corpus.jsonl", "evaluation.jsonl"],
        ["imdb.jsonl", "imdb-test.jsonl"],
        ["data/wiki.txt", "data/Eval_wiki.txt"],
        ["data/sft-00000-of-00001.parquet", "data/gen-00000-of-00001.parquet"],
        ["seen/a.arrow", "unseen/a.arrow", "dataset_dict.json"],
    ],
)
def test_a_folder_of_two_splits_is_refused(tg, tiny, tmp_path, names):
    message = tg.fails("train", tiny("gpt2"), "--dry-run", "--data", put(tmp_path, dict.fromkeys(names, "a")))
    assert "two splits" in message and names[0] in message and names[1] in message


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def tarred():
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return sink.getvalue()


MEMBER = gzip.compress(b"the rain in Spain\n", compresslevel=0)
STREAM = bz2.compress(b"the rain in Spain\n")


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("d.txt.gz", flipped(MEMBER, 20), "damaged"),
        ("d.txt.gz", MEMBER + flipped(MEMBER, 0), "damaged"),
        ("d.txt.gz", MEMBER + MEMBER[:1], "cut short"),
        ("d.txt.gz", MEMBER + MEMBER[:6], "cut short"),
        ("d.txt.bz2", STREAM + STREAM[:6], "cut short"),
        ("d.txt.zst", (pa.compress(b"the rain\n", "zstd", asbytes=True) * 2)[:-16], "cut short"),
        ("d.tar.gz", tarred(), "tar archive"),
        ("d.jsonl", b'{"text": "a"}\n{"text": null}\n', 'line 2: "text" is null'),
        ("d.txt.gz", gzip.compress(b"a" * (66 << 20), compresslevel=1), "64 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused_with_its_cause(tg, tiny, tmp_path, name, content, cause):
    assert cause in tg.fails("tokenize", tiny("gpt2"), "--data", put(tmp_path, {name: content}) / name)


def test_whole_members_are_read_with_their_padding(texts, tmp_path):
    for name, content in {"d.gz": MEMBER * 2 + bytes(9), "d.bz2": STREAM * 2}.items():
        assert texts(put(tmp_path, {name: content}) / name) == ["the rain in Spain"] * 2


@pytest.mark.parametrize("command, flag", [("train", "--data"), ("adapt", "--corpus")])
def test_columns_reach_a_runs_other_files_where_they_have_them(tg, tiny, tmp_path, command, flag):
    lines = prose().splitlines()
    table = write(tmp_path / "b.csv", written([["body", "system"], *([line, "Linux"] for line in lines)]))
    clean = write_lines(tmp_path / "c.jsonl", [{"text": line} for line in lines])
    plain = write(tmp_path / "e.txt", prose(lines=5))

    def weights(name, data, *flags):
        size = ["--lora-rank", 1, "--keep-last"] if command == "train" else ["--count", 5]
        files = [flag, data, "--keep", data, "--eval-data", plain, "-o", tmp_path / name]
        tg.run(command, tiny("qwen3"), *size, "--steps", 2, *files, *flags)
        return next((tmp_path / name).glob("*model.safetensors")).read_bytes()

    assert weights("a", table, "--columns", "text=body") == weights("b", clean)


def test_only_parquet_and_arrow_need_arrow(tg, tiny, tmp_path, monkeypatch):
    assert "libarrow" not in subprocess.run(["ldd", tg.path], capture_output=True, text=True).stdout
    pa.parquet.write_table(pa.table({"text": ["a"]}), tmp_path / "d.parquet")
    write(tmp_path / "libtokengraft_arrow.so", "")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "pip install 'tokengraft[parquet]'" in tg.fails("tokenize", tiny("gpt2"), "--data", tmp_path / "d.parquet")
    tg.run("tokenize", tiny("gpt2"), "--data", write(tmp_path / "d.csv", "text\na\n"))
