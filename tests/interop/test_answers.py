"""`eval --generate`: greedy answers, and how they are judged."""

import itertools
import json
import random
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer

import tokengraft
from edit_cases import write
from folders import copy_of, update_json
from training import load, load_peft, write_lines

STEPS = 14
TEMPLATE = (
    "{% for m in messages %}<|bos|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}"
    "<call>{{ c.function | tojson }}</call>{% endfor %}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}<|bos|>assistant\n{% endif %}"
)


def answered(model, data, tmp_path, **options):
    scores = tokengraft.evaluate(model, data, generate=True, output=tmp_path / "a.jsonl", force=True, **options)
    return scores, [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().split("\n")[:-1]]


def their_greedy(model, prompt, steps, ends):
    options = dict(max_new_tokens=steps, do_sample=False, use_cache=False, eos_token_id=ends)
    return model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()


def cases(greedy):
    """Prompts that begin alike, each with a reference that leaves its greedy answer at another place, or never."""
    draw = random.Random(0)
    start = draw.choices(range(600), k=56)
    prompts = [start[:shared] + draw.choices(range(600), k=own) for shared, own in [(0, 2), (5, 1), (9, 3), (9, 9)]]
    prompts += [start[:20], start[:20], start[:31], start, [7], start[:20] + prompts[3]]
    answers = [greedy(prompt) for prompt in prompts]
    references = [list(answer) for answer in answers]
    for reference, place in zip(references[1::2], (2, 9, 0, 5, 1), strict=True):
        reference.insert(min(place, len(reference) - 1), 601)
    records = [
        dict(input_ids=prompt + reply, labels=[-100] * len(prompt) + reply)
        for prompt, reply in zip(prompts, references, strict=True)
    ]
    return records, answers, references


def without_tokenizer(source, tmp_path, ends):
    """Its answers are shown as ids."""
    folder = copy_of(source, tmp_path / "model")
    for file in folder.glob("tokenizer*"):
        file.unlink()
    update_json(folder / "generation_config.json", eos_token_id=ends)
    return folder


def ids_in(line):
    return [int(word) for word in line["answer"].split(",") if word]


@pytest.mark.parametrize("kind", ["gpt2", "llama", "mistral", "gemma4-text", "lfm2", "phi3", "mixtral"])
def test_answers_are_transformers_greedy_ones_wherever_they_leave_the_reference(tiny, tmp_path, kind):
    model, ends = load(tiny(kind)), [698, *range(0, 600, 23)]
    records, theirs, references = cases(lambda prompt: their_greedy(model, prompt, STEPS, ends))
    folder = without_tokenizer(tiny(kind), tmp_path, ends)
    ended = [answer[-1] in ends for answer in theirs]
    exact = [ends_ and a == b for ends_, a, b in zip(ended, theirs, references, strict=True)]
    for options in {}, dict(batch_size=3), dict(ops="reference"):
        scores, lines = answered(folder, records, tmp_path, steps=STEPS, **options)
        assert [ids_in(line) for line in lines] == [[id for id in answer if id not in ends] for answer in theirs]
        assert (scores["replies"], scores["ended"], scores["exact_match"]) == (10, sum(ended) / 10, sum(exact) / 10)


def test_an_adapter_with_a_state_is_never_asked_to_take_a_token_back(tiny, tmp_path):
    model = tokengraft.load_model(without_tokenizer(tiny("qwen3"), tmp_path, [698]))
    torch.manual_seed(0)
    for parameter in model.attach(lora_rank=2, engram_layers=[1]).parameters():
        parameter.data.normal_(std=0.2)
    records, alone, _ = cases(lambda prompt: model.generate(prompt, steps=STEPS, temperature=0))
    lines = answered(model, records, tmp_path, steps=STEPS, batch_size=3)[1]
    assert [ids_in(line) for line in lines] == [[id for id in answer if id != 698] for answer in alone]


def call(name, **arguments):
    return dict(role="assistant", content="", tool_calls=[dict(function=dict(name=name, arguments=arguments))])


def chat(*turns):
    said = zip(itertools.cycle(["user", "assistant"]), turns)
    return dict(messages=[dict(role=role, content=turn) if isinstance(turn, str) else turn for role, turn in said])


@pytest.fixture(scope="module")
def parrot(tiny, tmp_path_factory):
    """A base, and an adapter that has learned three chats by heart."""
    folder = tmp_path_factory.mktemp("parrot")
    base = copy_of(tiny("llama-untied-sharded"), folder / "base")
    write(base / "chat_template.jinja", TEMPLATE)
    chats = [chat("rain", call("f", a=1, b="x")), chat("one", "north", "two", "stone"), chat("sun", "noon")]
    tokengraft.train(base, chats, folder / "adapter", lora_rank=16, rows="all", steps=120, lr=0.01)
    return base, folder / "adapter"


def test_every_reply_of_a_chat_is_answered_and_calls_are_compared_as_json(tg, parrot, tmp_path):
    base, adapter = parrot
    chats = [
        chat("one", "north", "two", "road"),
        chat("one", dict(role="assistant", content="north", weight=0), "two", "stone"),
        chat("rain", call("f", a=1, b="x")),
        chat("rain", call("f", b="x", a=1.0)),
        chat("rain", call("f", a="1", b="x")),
        chat("rain", call("g", a=1, b="x")),
        chat("sun", call("f")),
        chat("sun", " noon\n"),
    ]
    data, out = write_lines(tmp_path / "chats.jsonl", chats), tmp_path / "out.jsonl"
    scores = tg.json("eval", base, "--adapter", adapter, "--data", data, "--generate", "-o", out)
    del scores["seconds"]
    assert scores == dict(
        replies=9, exact_match=4 / 9, ended=1, tool_calls=5, tool_name_match=3 / 5, tool_arguments_match=2 / 5
    )
    lines = [json.loads(line) for line in out.read_text().splitlines()]
    assert [line["line"] for line in lines] == [1, 1, 2, 3, 4, 5, 6, 7, 8]
    assert [line["reference"] for line in lines[:3]] == ["north", "road", "stone"]
    assert lines[4]["answer_calls"] == [dict(name="f", arguments=dict(a=1, b="x"))]

    model, tokenizer = load_peft(base, adapter), AutoTokenizer.from_pretrained(base)
    for line, turns in (lines[1], chats[0]["messages"][:3]), (lines[3], chats[2]["messages"][:1]):
        assert line["prompt"] == tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        prompt = tokenizer.encode(line["prompt"], add_special_tokens=False)
        assert line["answer"] + "<|endoftext|>" == tokenizer.decode(their_greedy(model, prompt, 64, [698]))

    live = tokengraft.load_model(base, adapter=adapter)
    assert answered(live, data, tmp_path, max_replies=3)[1] == lines[:3]
    cut = answered(live, data, tmp_path, steps=1)[0]
    assert (cut["ended"], cut["exact_match"], cut["tool_name_match"]) == (0, 0, 0)


@pytest.mark.parametrize("options", [{}, dict(lower_k=1)], ids=["plain", "llopa"])
def test_a_completion_gets_what_generate_gives_its_prompt(tiny, tmp_path, options):
    model = tokengraft.load_model(tiny("llama"), **options)
    records = [dict(prompt="the rain in the north:", completion=" yes"), dict(prompt="why", completion=" no" * 40)]
    lines = answered(model, records, tmp_path)[1]
    tokenizer = AutoTokenizer.from_pretrained(tiny("llama"))
    for record, line in zip(records, lines, strict=True):
        steps = max(64, 2 * len(tokenizer.encode(record["completion"], add_special_tokens=False)))
        assert line["answer"] == model.generate(record["prompt"], steps=steps, temperature=0, as_text=True)
        assert line["reference"] == record["completion"]


CALL_TEMPLATES = """deepseekv3 gemma4 glm4moe gptoss inkling lfm2_v2 llama3_1 minicpm5
mistral_7b_v0_3 mistral_medium_3_5 olmo3_instruct_v2 qwen2_5 qwen3_coder_v2""".split()
ARGUMENTS = dict(city="Rome, (IT): {a}", days=[1, dict(low=-2.5, dry=True)], unit=None)


@pytest.mark.parametrize("name", CALL_TEMPLATES)
def test_calls_are_read_as_a_published_template_writes_them(tiny, tmp_path, name):
    templates = Path(pytest.importorskip("trl").__file__).parent / "chat_templates"
    folder = copy_of(tiny("llama"), tmp_path / "model")
    write(folder / "chat_template.jinja", (templates / f"{name}.jinja").read_text())
    update_json(folder / "config.json", max_position_embeddings=4096)
    wanted = [[dict(name="get_weather", arguments=ARGUMENTS)], [dict(name="now", arguments={})]]
    if name not in ("gptoss", "llama3_1"):  # Those make one call at a time.
        wanted.append(wanted[1] + wanted[0])
    made = [[dict(id="abcdefghi", type="function", function=each) for each in calls] for calls in wanted]
    replies = [dict(role="assistant", content="", tool_calls=calls) for calls in made]
    chats = [chat("hi", reply) for reply in [*replies, "It is (fine).", '{"name": "Ada"}']]
    scores, lines = answered(folder, chats, tmp_path, steps=1)
    assert [line.get("reference_calls") for line in lines] == [*wanted, None, None]
    assert "malformed_tool_calls" not in scores


def test_without_a_form_in_the_template_calls_are_hermes_strict_json(tiny, tmp_path):
    texts = [
        'Wait.\n<tool_call>\n{"arguments" : "{\\"a\\": \\"}\\"}",\n"name":"f"}\n</tool_call>',
        '{"name": "f", "arguments": {}}',
        "<tool_call>{'name': 'f', 'arguments': {}}</tool_call>",
        '<tool_call>{"name": "f", "arguments": {}}</tool_call><tool_call>{"name": "f"',
        '<tool_call>{"name": "f", "arguments": ' + "[" * 70 + "]" * 70 + "}",
    ]
    with pytest.warns(match="tool calls of 3 replies.* Example 3"):
        scores, lines = answered(
            tiny("llama"), [dict(prompt="a", completion=text) for text in texts], tmp_path, steps=1
        )
    assert (scores["tool_calls"], scores["malformed_tool_calls"]) == (1, 3)
    assert [line.get("reference_calls") for line in lines] == [[dict(name="f", arguments=dict(a="}"))], *[None] * 4]


def test_what_cannot_be_answered_is_named(tg, tiny, tmp_path):
    model, reply, out = tiny("gpt2"), dict(prompt="a", completion="b"), tmp_path / "out.jsonl"
    data = write_lines(tmp_path / "d.jsonl", [reply, dict(text="a"), dict(prompt="é" * 600, completion="b")])
    done = tg.run("eval", model, "--data", data, "--generate", "--steps", 2, "--json")
    assert json.loads(done.stdout)["replies"] == 1
    assert "1 texts" in done.stderr and "line 2" in done.stderr and "context" in done.stderr and "line 3" in done.stderr
    for records, options, cause in [
        ([dict(text="a")], dict(generate=True, output=out), "no reply"),
        ([dict(prompt="a", chosen="b", rejected="c")], dict(generate=True), "preferences"),
        ([dict(anchor="a", positive="b")], dict(generate=True), "pairs"),
        ([reply], dict(output=out), "needs `?generate"),
        ([reply], dict(steps=2), "needs `?generate"),
        ([reply], dict(generate=True, batch_size=0), "at least 1"),
        ([reply], dict(generate=True, seq_len=8), "seq_len"),
        (data, dict(generate=True, output=data, force=True), "d.jsonl"),
    ]:
        with pytest.raises(tokengraft.Error, match=cause):
            tokengraft.evaluate(model, records, **options)
    assert list(tmp_path.iterdir()) == [data]


def test_a_thought_is_neither_compared_nor_searched_for_calls(tiny, tmp_path):
    made = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'
    learned = dict(
        rain="<think>hm</think>north",
        sun="hm</think> noon",
        cat="<think>north",
        dog=f"<think><tool_call></think>{made}",
    )
    learned["sea"] = "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>salt"
    model = tokengraft.load_model(tiny("llama-untied-sharded"))
    records = [dict(prompt=f"{prompt}:", completion=text) for prompt, text in learned.items()]
    tokengraft.train(model, records, lora_rank=16, rows="all", steps=150, lr=0.01)
    references = [
        ("rain", "<think>well</think>\n\nnorth", True),
        ("rain", "north", True),
        ("rain", "<think>hm</think>south", False),
        ("sun", "well</think>noon", True),
        ("cat", "north", False),
        ("cat", "<think>south", False),
        ("sea", "<|channel|>final<|message|>salt", True),
        ("dog", f"<think>no</think>{made}", True),
    ]
    records = [dict(prompt=f"{prompt}:", completion=text) for prompt, text, _ in references]
    scores, lines = answered(model, records, tmp_path, steps=100)
    assert [line["answer"] for line in lines] == [learned[prompt] for prompt, *_ in references]
    assert [line["exact_match"] for line in lines] == [is_right for *_, is_right in references]
    assert (scores["tool_calls"], scores["tool_arguments_match"]) == (1, 1)
