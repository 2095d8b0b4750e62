"""What a chat with thoughts and tools teaches, under templates with the habits of published ones."""

import json

import pytest
from transformers import AutoTokenizer, GenerationConfig

from edit_cases import write
from training import write_lines

# As DeepSeek R1's: the prompt opens a thought, and every reply loses its own.
CUTS = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content.split('</think>')[-1] }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|><think>\n{% endif %}"
)
# As Qwen's: a thought has a key, and a reply without one gets an empty thought.
KEYED = (
    "{% for m in messages %}<|{{ m.role }}|>{% if m.role == 'assistant' and loop.last %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}<tool_call>{{ c.function.name }}</tool_call>{% endfor %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
PLAIN = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
# As GLM's: only the next header ends a reply.
OPEN = PLAIN.replace("<|end|>", "{% for c in m.tool_calls %}<tool_call>{{ c.function.name }}</tool_call>{% endfor %}")
# As Gemma 4's: results stand inside the turn that called, and the marker that opens one ends the call.
FOLDS = """
{%- macro result(body) %}<|result>{{ body }}<result|>{% endmacro %}
{%- for m in messages if m.role != 'tool' %}
    {%- if m.role != 'assistant' or loop.previtem.role != 'assistant' %}<|turn>{{ m.role + '\\n' }}{% endif %}
    {%- set seen = namespace(results=false) %}
    {%- for c in m.tool_calls %}<|call>{{ c.function.name }}<call|>{% endfor %}
    {%- for r in m.tool_responses %}{{ result(r.response) }}{% set seen.results = true %}{% endfor %}
    {%- for k in range(messages | length) if m.tool_calls %}
        {%- if messages[k].role == 'tool' %}{{ result(messages[k].content) }}{% set seen.results = true %}{% endif %}
    {%- endfor %}
    {{- m.content }}
    {%- if m.tool_calls and not seen.results %}<|result>
    {%- elif m.content %}<turn|>{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|turn>assistant{{ '\\n' }}{% endif %}"""

USER = {"role": "user", "content": "3x4?"}
CALL = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "mul", "arguments": {"a": 3}}}]}
RESULT = {"role": "tool", "content": "twelve"}
RESPONSES = {"tool_responses": [{"name": "mul", "response": "twelve"}]}


def reply(content="12", **keys):
    return {"role": "assistant", "content": content, **keys}


@pytest.fixture(scope="module")
def model_with(tg, tiny, tmp_path_factory):
    made = {}

    def make(template):
        if template not in made:
            folder = tmp_path_factory.mktemp("chat")
            file = write(folder / "t.jinja", template)
            tg.run("add-tokens", tiny("qwen3"), "--chat-template", file, "-o", folder / "m")
            made[template] = folder / "m"
        return made[template]

    return make


@pytest.fixture
def taught(tg, model_with, tmp_path):
    """Each chat as the model sees it, with ⟦ and ⟧ around what is scored."""

    def run(template, *chats):
        files = [write_lines(tmp_path / f"{n}.jsonl", [{"messages": chat}]) for n, chat in enumerate(chats)]
        result = tg.json("train", model_with(template), *(word for f in files for word in ("--data", f)), "--dry-run")
        return [example["text"] for example in result["first_examples"]]

    return run


def test_the_last_thought_is_learned_where_the_template_would_cut_it(taught):
    whole = reply("<think>Three fours.</think>12")
    inline, unopened, keyed, twice = taught(
        CUTS,
        [USER, whole],
        [USER, reply("Three fours.</think>12")],
        [USER, reply(reasoning="Three fours.")],
        [USER, whole, USER, whole],
    )
    asked = "<|user|>3x4?<|end|><|assistant|>"
    assert inline == unopened == asked + "⟦<think>\nThree fours.</think>12<|end|>⟧"
    assert keyed == asked + "⟦<think>\nThree fours.\n</think>\n\n12<|end|>⟧"
    assert twice == asked + "⟦12<|end|>⟧" + inline


def test_a_thought_moves_to_the_key_that_the_template_reads(taught, model_with):
    thought = "Three fours."
    replies = [reply(**{key: thought}) for key in ("reasoning_content", "reasoning", "Thinking", "thought")]
    replies += [reply(reasoning=thought, reasoning_content=other) for other in (thought, "", None)]
    replies.append(reply(f"<think>{thought}</think>12"))
    theirs = AutoTokenizer.from_pretrained(model_with(KEYED)).apply_chat_template([USER, replies[0]], tokenize=False)
    expected = theirs.replace("<|assistant|>", "<|assistant|>⟦") + "⟧"
    assert taught(KEYED, *([USER, one] for one in replies)) == [expected] * len(replies)


@pytest.mark.parametrize("opening, closing", [("<|channel>thought", "<channel|>"), ("<|analysis|>", "<|final|>")])
def test_a_thought_in_another_familys_markers_moves_too(taught, opening, closing):
    template = KEYED.replace("<think>", opening).replace("</think>", closing)
    inline, keyed = taught(template, [USER, reply("<think>\nSo.\n</think>\n\n12")], [USER, reply(reasoning="So.")])
    assert inline == keyed == f"<|user|>3x4?<|end|><|assistant|>⟦{opening}So.{closing}12<|end|>⟧"


def test_a_thought_takes_the_markers_of_a_template_that_has_no_key(taught):
    template = CUTS.replace("</think>", "<channel|>").replace("<think>\n", "")
    inline, keyed = taught(template, [USER, reply("<think>So.</think>\n\n12")], [USER, reply(reasoning="So.")])
    assert inline == keyed and inline.endswith("⟦<|channel>thought\nSo.\n<channel|>12<|end|>⟧")


def test_a_thought_stays_in_the_content_if_the_template_knows_none(taught):
    assert taught(PLAIN, [USER, reply("<think>So.</think>12")])[0].endswith("⟦<think>So.</think>12<|end|>⟧")


@pytest.mark.parametrize(
    "template, last, cause",
    [
        (PLAIN, reply(reasoning="Three fours."), 'does not write the "reasoning"'),
        (KEYED, reply(reasoning="One.", reasoning_content="Another."), 'does not write the "reasoning"'),
        (CUTS.replace("think", "muse"), reply("<muse>Three fours.</muse>12"), "cuts a part out of message 2"),
    ],
    ids=["no place", "two thoughts", "unknown markers"],
)
def test_a_thought_that_would_be_lost_is_refused(tg, model_with, tmp_path, template, last, cause):
    data = write_lines(tmp_path / "d.jsonl", [{"messages": [USER, last]}])
    assert cause in tg.fails("train", model_with(template), "--data", data, "--dry-run")


def test_a_call_and_its_end_are_learned_and_never_the_result(taught, model_with):
    chats = [
        [USER, CALL | RESPONSES | {"content": "12"}],
        [USER, CALL | RESPONSES, reply()],
        [USER, CALL, RESULT, reply()],
        [USER, CALL | {"content": "12"}, RESULT],
        [USER, CALL, RESULT, RESULT, reply()],
        [USER, CALL | {"weight": 0}, RESULT, reply()],
    ]
    *same, two, unweighted = shown = taught(FOLDS, *chats)
    called = "<|turn>user\n3x4?<turn|><|turn>assistant\n⟦<|call>mul<call|><|result>⟧twelve<result|>"
    assert same == [called + "⟦12<turn|>⟧"] * 4
    assert two == called + "<|result>twelve<result|>⟦12<turn|>⟧"
    assert unweighted.count("⟦") == 1 and unweighted.endswith("⟦12<turn|>⟧")
    theirs = AutoTokenizer.from_pretrained(model_with(FOLDS)).apply_chat_template(chats, tokenize=False)
    assert [text.replace("⟦", "").replace("⟧", "") for text in shown] == theirs


def test_responses_become_messages_for_a_template_that_reads_no_other(taught):
    beside, apart = taught(KEYED, [USER, CALL | RESPONSES | {"content": "12"}], [USER, CALL, RESULT, reply()])
    assert beside == apart and "⟧<|tool|>twelve<|end|><|assistant|>⟦" in apart


def test_a_final_call_ends_with_the_header_of_its_result(taught):
    final, answered = taught(OPEN, [USER, CALL], [USER, CALL, RESULT])
    assert final == answered == "<|user|>3x4?<|assistant|>⟦<tool_call>mul</tool_call><|tool|>⟧"


def specials(folder):
    added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    return {token["content"]: token["special"] for token in added}


def test_only_what_frames_turns_is_special(tg, tiny, model_with, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(model_with(KEYED))
    ids = tokenizer.apply_chat_template([USER, CALL | {"reasoning_content": "So."}])["input_ids"]
    assert tokenizer.decode(ids, skip_special_tokens=True) == "3x4?<think>So.</think><tool_call>mul</tool_call>"
    inside = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    frame = ["<|system|>", "<|user|>", "<|assistant|>", "<|tool|>", "<|end|>"]
    expected = {token: token in frame for token in inside + frame}
    assert expected.items() <= specials(model_with(KEYED)).items()

    file = write(tmp_path / "t.jinja", KEYED)
    tg.run("add-tokens", tiny("qwen3"), "--chat-template", file, "--token", "<tool_call>", "-o", tmp_path / "named")
    assert expected.items() <= specials(tmp_path / "named").items()

    tg.run("add-tokens", tiny("qwen3"), "--special", "--token", "<tool_call>", "-o", donor := tmp_path / "donor")
    write(donor / "chat_template.jinja", KEYED)
    tg.run("add-tokens", tiny("llama"), "--chat-template", donor, "-o", tmp_path / "taken")
    assert specials(tmp_path / "taken")["<tool_call>"] is False


@pytest.mark.parametrize(
    "template, markers",
    [
        (CUTS, ["<think>", "</think>"]),
        (
            PLAIN.replace("{{ m.c", "{% if m.reasoning_content %}<|thought>.<thought|>{% endif %}{{ m.c"),
            ["<|thought>", "<thought|>"],
        ),
    ],
)
def test_both_markers_of_a_thought_become_tokens(model_with, template, markers):
    assert [specials(model_with(template))[marker] for marker in markers] == [False, False]


# As gpt-oss's: a call has an end of its own.
HARMONY = PLAIN.replace(
    "<|end|>", "{% if m.tool_calls %}{{ m.tool_calls[0].function.name }}<|call|>{% else %}<|end|>{% endif %}"
)


@pytest.mark.parametrize(
    "template, ends",
    [
        (HARMONY, {"<|end|>", "<|call|>"}),
        (FOLDS, {"<turn|>", "<|result>"}),
        (OPEN, {"<|user|>", "<|tool|>"}),
        (KEYED, {"<|end|>"}),
    ],
)
def test_generation_stops_where_a_reply_or_a_call_ends(model_with, tiny, template, ends):
    model = model_with(template)
    old, new = (GenerationConfig.from_pretrained(folder).eos_token_id for folder in (tiny("qwen3"), model))
    added = set(new) - set(old if isinstance(old, list) else [old])
    assert set(AutoTokenizer.from_pretrained(model).convert_ids_to_tokens(list(added))) == ends
