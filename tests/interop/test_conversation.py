"""generate --chat with no prompt."""

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from folders import copy_of, update_json
from training import write_lines

FLAGS = ["--chat", "--temp", 0, "--steps", 6, "--system", "Be brief."]


@pytest.fixture(scope="module")
def model(tg, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("conversation") / "model"
    tg.run("add-tokens", tiny("qwen3"), "--chat-template", "chatml", "-o", folder)
    return folder


def their_reply(folder, messages):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    ids = AutoModelForCausalLM.from_pretrained(folder).float().generate(**prompt, do_sample=False, max_new_tokens=6)
    return tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :])


def test_each_line_is_answered_after_all_that_came_before(tg, model):
    typed = "Hello\r\n\n  \nAnd then?"
    messages = tg.json("generate", model, *FLAGS, input=typed)["messages"]
    assert [each["content"] for each in messages if each["role"] != "assistant"] == ["Be brief.", "Hello", "And then?"]
    replies = [their_reply(model, messages[:2]), their_reply(model, messages[:4])]
    assert [each["content"] for each in messages[2::2]] == replies
    assert tg.run("generate", model, *FLAGS, input=typed).stdout.splitlines() == "\n".join(replies).splitlines()


def test_a_full_context_forgets_the_oldest_turns_but_not_the_system_message(tg, model, tmp_path):
    short = copy_of(model, tmp_path / "short")
    update_json(short / "config.json", max_position_embeddings=100)
    done = tg.run("generate", short, *FLAGS, "--json", input="one two three four five six seven\n" * 6)
    assert done.stderr.count("does not see the oldest turns") == 1 and "is full." not in done.stderr
    assert done.stdout.count('"assistant"') == 6


def test_a_reply_in_channels_goes_back_as_its_final_message(tg, tiny, tmp_path):
    # gpt-oss's template refuses a content with channels in the same way.
    base = copy_of(tiny("llama-untied-sharded"), tmp_path / "base")
    (base / "chat_template.jinja").write_text(
        "{% for m in messages if '<|channel|>' in m.content %}{{ raise_exception('channels') }}{% endfor %}"
        "<|bos|>{{ messages[-1].content }}"
    )
    reply = "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>salt"
    data = write_lines(tmp_path / "data.jsonl", [dict(prompt="sea:", completion=reply)])
    tg.run(
        "train",
        base,
        "--data",
        data,
        "--lora-rank",
        16,
        "--rows",
        "all",
        "--steps",
        100,
        "--lr",
        0.01,
        "-o",
        out := tmp_path / "out",
    )
    said = tg.json("generate", base, "--adapter", out, "--chat", "--temp", 0, "--steps", 99, input="sea:\nsea:\n")
    assert [each["content"] for each in said["messages"]] == ["sea:", "salt"] * 2


def test_no_message_and_no_template_are_refused(tg, model, around):
    assert "no message" in tg.fails("generate", model, "--chat", input="\n")
    assert "template chatml" in tg.fails("generate", around("openai-community/gpt2"), "--chat", input="Hello\n")
