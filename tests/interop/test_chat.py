import json
import shutil

import pytest

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOL = {"type": "function", "function": {"name": "rain", "description": 'Is it "wet" in <city>? ☔', "parameters": {}}}
CALL = {"type": "function", "function": {"name": "rain", "arguments": {"where": "Åre", "days": [1, 2.5], "all": None}}}
PLAIN = [
    {"role": "user", "content": "assistant\n日本語で 🙂"},
    {"role": "assistant", "content": "\n<think>hm</think> はい 🙂 "},
    {"role": "user", "content": ""},
    {"role": "assistant", "content": "<think>so</think> Done."},
]
WITH_TOOLS = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": "Rain?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL, CALL]},
    {"role": "tool", "content": "no"},
    {"role": "assistant", "content": "No."},
]


def load(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def with_generation_tags(template):
    return template.replace("{#- reply #}", "{%- generation %}").replace("{#- endreply #}", "{%- endgeneration %}")


@pytest.fixture
def model(real, tmp_path):
    """A copy of SmolLM2's tokenizer, to put other templates in."""
    return shutil.copytree(real(SMOLLM2, weights=False), tmp_path / "model", ignore=shutil.ignore_patterns("model.*"))


@pytest.fixture
def mark(example, tmp_path):
    def run(folder, messages, **variables):
        path = tmp_path / "messages.json"
        path.write_text(json.dumps(messages))
        return json.loads(example("mark_chat", folder, path, json.dumps(variables)))

    return run


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_the_recorded_constructs_are_what_transformers_renders(data):
    from transformers.utils.chat_template_utils import render_jinja_template

    recorded = json.loads((data / "chat" / "constructs.json").read_text())
    for case in recorded["cases"]:
        assert render_jinja_template([recorded["messages"]], chat_template=case["template"])[0] == [case["text"]]


def test_smollm2s_turns_are_found_after_its_default_system_prompt(real, mark):
    folder = real(SMOLLM2, weights=False)
    tokenizer = load(folder)
    ours = mark(folder, PLAIN)
    assert ours["ids"] == tokenizer.apply_chat_template(PLAIN)["input_ids"]

    def text(begin, end):
        return tokenizer.decode(ours["ids"][begin:end])

    assert text(0, ours["turns"][0]["whole"][0]).startswith("<|im_start|>system\n")
    for turn, message in zip(ours["turns"], PLAIN, strict=True):
        assert text(*turn["whole"]) == f"<|im_start|>{message['role']}\n{message['content']}<|im_end|>\n"
    assert text(*ours["turns"][3]["reply"]) == PLAIN[3]["content"] + "<|im_end|>"
    replies = [at for turn in ours["turns"] for at in range(*turn["reply"])]
    assert replies == [at for at, marked in enumerate(ours["assistant"]) if marked]


@pytest.mark.parametrize("tags", [False, True])
@pytest.mark.parametrize(
    ("messages", "variables"), [(PLAIN, {"enable_thinking": False}), (WITH_TOOLS, {"tools": [TOOL]})]
)
def test_ids_and_marks_equal_transformers_with_or_without_generation_tags(data, model, mark, tags, messages, variables):
    template = (data / "chat" / "tools.jinja").read_text()
    tagged = with_generation_tags(template)
    (model / "chat_template.jinja").write_text(tagged if tags else template)
    theirs = load(model).apply_chat_template(
        messages, chat_template=tagged, return_assistant_tokens_mask=True, **variables
    )
    ours = mark(model, messages, **variables)
    assert ours["ids"] == theirs["input_ids"]
    assert ours["assistant"] == [bool(flag) for flag in theirs["assistant_masks"]]
    assert any(ours["assistant"])


def test_a_named_list_of_templates_and_a_models_own_tokens_are_used_as_transformers_does(model, mark):
    path = model / "tokenizer_config.json"
    templates = {"default": "plain {{ tool_token }}", "tool_use": "{{ tools | length }} {{ pad_token }}", "rag": "{% x"}
    listed = [{"name": name, "template": template} for name, template in templates.items()]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chat_template": listed, "tool_token": "<repo_name>"}))
    tokenizer = load(model)
    for variables in ({}, {"tools": [TOOL]}, {"tool_token": "mine"}):
        theirs = tokenizer.apply_chat_template(PLAIN[:1], **variables)["input_ids"]
        assert mark(model, PLAIN[:1], **variables)["ids"] == theirs
