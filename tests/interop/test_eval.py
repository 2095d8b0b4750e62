import json
import math
import random
import shutil

import pytest
import torch
from tokenizers import pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer

from folders import update_weights

TEMPLATE = "{% for m in messages %}<|bos|>{{ m.role }}\n{{ m.content }}<|endoftext|>{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|bos|>assistant\n{% endif %}"


def words(count):
    pool = ["the ", "rain", " in", "\n", "  ", "café ", "你好", "🙂", "state", "ment", ". "]
    return "".join(random.Random(count).choices(pool, k=count))


class Reference:
    """Scores one token at a time from the window that it is first seen in."""

    def __init__(self, folder):
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.bos = [self.tokenizer.bos_token_id]

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    @torch.no_grad()
    def losses(self, ids, window=2048):
        """Of ids[1:]."""
        losses = []
        for begin in range(0, len(ids), window // 2):
            if len(losses) == len(ids) - 1:
                break
            part = torch.tensor(ids[begin : begin + window])
            logits = self.model(part[None]).logits[0, :-1]
            losses += torch.nn.functional.cross_entropy(logits, part[1:], reduction="none")[
                len(losses) - begin :
            ].tolist()
        return losses


def assert_score(ours, losses, size):
    assert (ours["tokens"], ours["bytes"]) == (len(losses), size)
    assert ours["loss"] == pytest.approx(sum(losses) / len(losses), rel=1e-6)
    assert ours["bits_per_byte"] == pytest.approx(sum(losses) / math.log(2) / size, rel=1e-6)


@pytest.fixture
def score(tg, tiny, tmp_path):
    def run(content, *flags, name="data.txt", model=None):
        (tmp_path / name).write_bytes(content.encode())
        result = tg.json("eval", model or tiny("llama"), "--data", tmp_path / name, *flags)
        del result["seconds"]
        return result

    return run


@pytest.mark.parametrize(("count", "window"), [(5, 64), (60, 2), (200, 33)])
def test_every_token_is_scored_once_in_windows_that_overlap_by_half(score, tiny, count, window):
    reference, text = Reference(tiny("llama")), words(count)
    losses = reference.losses(reference.bos + reference.encode(text), window)
    assert_score(score(text, "--seq-len", window), losses, len(text.encode()))


def test_token_accuracy_is_the_share_of_first_choices_and_a_tie_goes_to_the_lower_id(score, tiny, tmp_path):
    model = Reference(tiny("llama")).model
    ids = model.generate(torch.tensor([[5, 6]]), max_new_tokens=12, do_sample=False)[0].tolist() + [7, 0, 8]
    hits = (model(torch.tensor([ids])).logits[0, :-1].argmax(1) == torch.tensor(ids[1:])).sum().item()
    record = json.dumps({"input_ids": ids})
    assert hits >= 12 and score(record, name="data.jsonl")["token_accuracy"] == hits / 16
    flat = shutil.copytree(tiny("llama"), tmp_path / "flat")
    update_weights(flat, {"model.norm.weight": torch.zeros(64)})
    assert score(record, name="data.jsonl", model=flat)["token_accuracy"] == ids.count(0) / 16


def test_a_file_of_many_pieces_is_one_document(score, tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    text = words(36_000)
    whole = score(json.dumps({"text": text}), "--seq-len", 32, name="data.jsonl", model=folder)
    assert whole["bytes"] == len(text.encode()) > 2 * 65536
    assert score("\ufeff" + text.replace("\n", "\r\n"), "--seq-len", 32, model=folder) == whole


def test_the_four_forms_score_their_own_tokens(score, tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE + PROMPT)
    reference = Reference(folder)
    encode, bos = reference.encode, reference.bos
    lines = [
        {"text": "the café"},
        {"prompt": "a question:", "completion": " an answer", "text": None},
        {"messages": [{"role": "user", "content": "hello"}, {"role": "assistant", "content": "good day"}]},
        {"input_ids": encode(" a") + encode(" statement")},
    ]
    scored = [
        (bos, "the café"),
        (bos + encode("a question:"), " an answer"),
        (encode("<|bos|>user\nhello<|endoftext|><|bos|>assistant\n"), "good day<|endoftext|>"),
        (lines[3]["input_ids"][:1], reference.tokenizer.decode(lines[3]["input_ids"][1:])),
    ]
    losses = [loss for head, tail in scored for loss in reference.losses(head + encode(tail))[len(head) - 1 :]]
    size = sum(len(tail.removesuffix("<|endoftext|>").encode()) for _, tail in scored)
    content = "\ufeff" + "\r\n \r\n".join(map(json.dumps, lines))
    assert_score(score(content, name="DATA.JSONL", model=folder), losses, size)


def test_ids_without_a_tokenizer_have_a_loss_but_no_bytes(score, data):
    result = score('{"input_ids": [1, 2, 3]}', name="data.jsonl", model=data / "moth" / "exported")
    assert (result["tokens"], result["bytes"], result["bits_per_byte"]) == (2, 0, None)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", b'{"text": "a"}\n\n{"text": ', "line 3"),
        ("a.jsonl", b'{"body": "a"}', "line 1 has none of the forms"),
        ("a.csv", b"question,answer\na,b\n", "or for pairs anchor=question,positive=answer"),
        ("a.csv", b"source,target\na,b\n", "source=en,translation=de"),
        ("a.jsonl", b'{"text": "a", "input_ids": [1]}', "more than one"),
        ("a.jsonl", b'{"completion": "a"}', '"prompt" must be a string'),
        ("a.jsonl", b'\n{"input_ids": [1, 700]}', "line 2: Id 700 is out of range"),
        ("a.txt", b"one\ntwo \xff", "line 2 is not valid UTF-8, at offset 4"),
        ("a.json", b'[{"text": "a"}, "b"]', "line 1 is not a JSON object"),
        ("a.txt", b"", "nothing to score"),
    ],
)
def test_bad_data_is_reported_with_its_line(tg, tiny, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in tg.fails("eval", tiny("llama"), "--data", tmp_path / name)
