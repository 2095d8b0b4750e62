import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def greedy(folder, ids, steps):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model.generate(torch.tensor([ids]), max_new_tokens=steps, do_sample=False)[0, len(ids) :].tolist()


@pytest.mark.parametrize("kind", ["gpt2", "mistral", "qwen3"])
def test_greedy_ids_and_text_match_transformers(tg, tiny, kind):
    tokenizer = AutoTokenizer.from_pretrained(tiny(kind))
    ours = tg.json("generate", tiny(kind), "--prompt", "the rain in", "--temp", 0, "--steps", 24)
    assert ours["ids"] == greedy(tiny(kind), tokenizer.encode("the rain in"), 24)
    assert ours["text"] == tokenizer.decode([i for i in ours["ids"] if i != tokenizer.eos_token_id])


def test_a_real_model_answers_a_chat_and_stops_also_with_added_tokens(tg, real, tmp_path):
    question = "What is the capital of France?"
    tokenizer = AutoTokenizer.from_pretrained(real(SMOLLM))
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
    ours = tg.json("generate", real(SMOLLM), "--chat", "--prompt", question, "--temp", 0)
    assert ours["ids"] == greedy(real(SMOLLM), prompt["input_ids"], 64)
    assert ours["stop"] == "end_id" and "Paris" in ours["text"] and "<|im_end|>" not in ours["text"]

    tg.run("add-tokens", real(SMOLLM), "--token", "<tool>", "--special", "-o", tmp_path / "grown", "--no-sync")
    assert tg.json("generate", tmp_path / "grown", "--chat", "--prompt", question, "--temp", 0)["ids"] == ours["ids"]


def test_the_seed_decides_the_text_streamed_or_not(tg, tiny):
    command = ["generate", tiny("llama"), "--ids", "5,6", "--top-k", 50, "--top-p", 0.9, "--seed"]
    text = tg.json(*command, 1)["text"]
    assert tg.run(*command, 1).stdout.splitlines() == (text + "\n").splitlines()
    assert tg.json(*command, 2)["text"] != text


def test_any_end_id_stops_it_and_no_tokenizer_is_needed(tg, tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*"))
    command = ["generate", folder, "--ids", "5,6", "--steps", 12]
    ids = tg.json(*command)["ids"]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [699, ids[5]]}))
    stopped = tg.json(*command)
    assert (stopped["ids"], stopped["text"]) == (ids[: ids.index(ids[5]) + 1], None)
    assert tg.run(*command, "--ignore-eos").stdout == ",".join(map(str, ids)) + "\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [([], "either --prompt or --ids"), (["--ids", "1", "--chat"], "need --prompt"), (["--ids", ""], "no tokens")],
)
def test_bad_requests_are_refused(tg, tiny, flags, cause):
    assert cause in tg.fails("generate", tiny("llama"), *flags)


def test_moth_decodes_its_own_programs_ids_in_low_memory(tg, data):
    expected = json.loads((data / "moth" / "expected.json").read_text())
    flags = ["--ids", ",".join(map(str, expected["prompt_ids"])), "--temp", 0, "--steps", 16, "--low-mem"]
    assert tg.json("generate", data / "moth" / "exported", *flags)["ids"] == expected["greedy_ids"]
