"""Our own chat template, judged by transformers and by llama-server."""

import contextlib
import json
import socket
import subprocess
import time

import httpx
import pytest
from transformers import AutoTokenizer

from edit_cases import SMOL, write

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Today's <sky>", "parameters": CITY}}]
ASK = {"role": "user", "content": "Rain in Oslo and Łódź?"}


def call(city):
    return {"type": "function", "function": {"name": "weather", "arguments": {"city": city}}}


CALLS = {"role": "assistant", "content": "", "tool_calls": [call("Oslo"), call("Łódź")]}
RESULTS = [{"role": "tool", "content": "wet"}, {"role": "tool", "content": "dry"}]
CHAT = [ASK, CALLS, *RESULTS, {"role": "assistant", "content": "Only in Oslo."}]
WRITTEN = '<tool_call>\n{"name": "weather", "arguments": {"city": "%s"}}\n</tool_call>'
REPLY = f"{WRITTEN % 'Oslo'}\n{WRITTEN % 'Łódź'}<|im_end|>"


@pytest.fixture(scope="module")
def model(tg, around, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chatml") / "model"
    made = tg.json("add-tokens", around(SMOL), "--chat-template", "ChatML", "-o", folder)
    assert sorted(made["markers"]) == ["</tool_call>", "<tool_call>", "<|im_end|>", "<|im_start|>"]
    return folder


def test_calls_and_results_are_written_as_transformers_writes_them_and_only_replies_are_learned(tg, model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(model)
    messages = [{"role": "system", "content": "Be brief."}, *CHAT]
    text = tokenizer.apply_chat_template(messages, tools=TOOLS, tokenize=False)
    assert text.startswith("<|im_start|>system\nBe brief.\n\n") and json.dumps(TOOLS[0]["function"]) in text
    assert f"{REPLY}\n<|im_start|>tool\nwet<|im_end|>\n<|im_start|>tool\ndry<|im_end|>\n" in text
    assert tokenizer.decode(tokenizer.encode(REPLY), skip_special_tokens=True) == REPLY.removesuffix("<|im_end|>")

    chat = tokenizer.apply_chat_template(messages, tools=TOOLS, return_assistant_tokens_mask=True)
    marked = [token for token, is_marked in zip(chat["input_ids"], chat["assistant_masks"], strict=True) if is_marked]
    assert tokenizer.decode(marked) == f"{REPLY}Only in Oslo.<|im_end|>"

    data = write(tmp_path / "chat.jsonl", json.dumps({"messages": messages, "tools": TOOLS}))
    shown = tg.run("train", model, "--data", data, "--dry-run").stdout.replace("\n  ", "\n")
    assert text.replace(REPLY, f"⟦{REPLY}⟧").replace("Only in Oslo.<|im_end|>", "⟦Only in Oslo.<|im_end|>⟧") in shown


def test_every_shape_of_a_message_gives_the_same_text(model):
    render = AutoTokenizer.from_pretrained(model).apply_chat_template
    as_text = {"function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    other = [
        {"role": "user", "content": [{"type": "text", "text": "Rain in"}, {"type": "text", "text": "Oslo and Łódź?"}]},
        {"role": "assistant", "content": None, "tool_calls": [as_text, call("Łódź")["function"]]},
        {"role": "tool", "content": [{"mm": 3}]},
    ]
    plain = [{"role": "user", "content": "Rain in\nOslo and Łódź?"}, CALLS, {"role": "tool", "content": '[{"mm": 3}]'}]
    assert render(other, tokenize=False) == render(plain, tokenize=False)
    unusual = {"name": "weather", "input_schema": CITY}
    assert json.dumps(unusual) in render([ASK], tools=[unusual], tokenize=False)


def test_a_chat_starts_as_the_models_texts_do(tg, around, model, tmp_path):
    tg.run("add-tokens", around("llama3"), "--chat-template", "chatml", "-o", tmp_path / "with-bos")
    for folder, count in (tmp_path / "with-bos", 1), (model, 0):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        start = tokenizer.encode("") + [tokenizer.convert_tokens_to_ids("<|im_start|>")]
        assert len(start) == count + 1 and tokenizer.apply_chat_template([ASK])["input_ids"][: count + 1] == start


@contextlib.contextmanager
def served(file, log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        "llama-server",
        "-m",
        file,
        "--jinja",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "-c",
        "512",
        "-t",
        "1",
    ]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client:
                while True:
                    assert server.poll() is None, log.read_text()
                    with contextlib.suppress(httpx.ConnectError):
                        if client.get("/health").is_success:
                            break
                    time.sleep(0.1)
                yield client
        finally:
            server.kill()


def test_llama_server_gives_the_prompt_that_was_trained_and_parses_the_calls(tg, tiny, tmp_path):
    base, adapter, tuned, file = (tmp_path / name for name in ("base", "adapter", "tuned", "tuned.gguf"))
    tg.run("add-tokens", tiny("qwen3"), "--chat-template", "chatml", "-o", base)
    data = write(tmp_path / "chat.jsonl", json.dumps({"messages": CHAT, "tools": TOOLS}))
    flags = ["--rows", "all", "--lora-rank", 16, "--lr", 0.01, "--steps", 120, "--batch-size", 1]
    tg.run("train", base, "--data", data, *flags, "-o", adapter)
    tg.run("merge", base, "--adapter", adapter, "-o", tuned)
    tg.run("convert", tuned, "-o", file, "--dtype", "f32")

    with served(file, tmp_path / "log") as client:
        request = {"tools": TOOLS, "temperature": 0, "max_tokens": 200, "parallel_tool_calls": True}
        answer = client.post("/v1/chat/completions", json=request | {"messages": [ASK]}).json()["choices"][0]
        assert answer["finish_reason"] == "tool_calls" and not answer["message"]["content"]
        calls = [each["function"] for each in answer["message"]["tool_calls"]]
        assert [each | {"arguments": json.loads(each["arguments"])} for each in calls] == [
            each["function"] for each in CALLS["tool_calls"]
        ]
        request["messages"] = [ASK, answer["message"], *RESULTS]
        render = AutoTokenizer.from_pretrained(tuned).apply_chat_template
        trained = render(CHAT[:-1], tools=TOOLS, add_generation_prompt=True, tokenize=False)
        # It adds BOS as an id.
        assert "<|bos|>" + client.post("/apply-template", json=request).json()["prompt"] == trained
        last = client.post("/v1/chat/completions", json=request).json()["choices"][0]
        assert last["message"]["content"] == "Only in Oslo."

        # The server rewrites each of these before the template sees it.
        functions = [{"parameters": CITY, "strict": True, "name": "weather"}, {"description": "Now", "name": "time"}]
        parts = {"role": "user", "content": [{"type": "text", "text": text} for text in ("Rain?", "When?")]}
        brief = {"role": "developer", "content": "Be brief."}
        request = {"tools": [{"type": "function", "function": each} for each in functions]}
        request["messages"] = [brief, parts, brief, ASK]
        shown = "<|bos|>" + client.post("/apply-template", json=request).json()["prompt"]
        assert shown == render(request["messages"], tools=request["tools"], add_generation_prompt=True, tokenize=False)
        ours = tg.json("tokenize", tuned, "--chat", "--generation-prompt", "--text", json.dumps(request))
        assert AutoTokenizer.from_pretrained(tuned).decode(ours["ids"]) == shown


def test_lora_on_the_head_is_named_as_what_keeps_the_new_rows_from_training(tg, tiny, tmp_path):
    tg.run("add-tokens", tiny("llama-untied-sharded"), "--chat-template", "chatml", "-o", model := tmp_path / "model")
    turns = [dict(role="user", content="Rain?"), dict(role="assistant", content="No.")]
    (data := tmp_path / "chat.jsonl").write_text(json.dumps(dict(messages=turns)))
    flags = ["--lora-rank", 2, "--lora-targets", "q_proj,lm_head", "-o", tmp_path / "out"]
    assert "Leave the head out of --lora-targets" in tg.fails("train", model, "--data", data, *flags)
