"""Many prompts in one pass give what each gives alone."""

import json

import pytest
import torch
from transformers import AutoTokenizer

import tokengraft
from edit_cases import write
from folders import copy_of, update_json
from training import load, write_lines

PROMPTS = ["the rain", "in the north " * 16, "a", "old stone roads, until noon", "the rain", "x y z " * 7]


@pytest.mark.parametrize("kind", ["gpt2", "gemma2", "gemma4", "gpt-oss", "lfm2", "phi3", "qwen3.5"])
def test_a_batch_that_refills_decodes_transformers_ids(tg, tiny, tmp_path, kind):
    model, tokenizer = load(tiny(kind)), AutoTokenizer.from_pretrained(tiny(kind))

    def greedy(prompt, end):
        ids = torch.tensor([tokenizer.encode(prompt)])
        options = dict(max_new_tokens=20, do_sample=False, use_cache=False, eos_token_id=end)
        return model.generate(ids, **options)[0, ids.shape[1] :].tolist()

    end = [698, greedy(PROMPTS[0], None)[3]]  # So that they end at different steps.
    folder = copy_of(tiny(kind), tmp_path / "model")
    update_json(folder / "generation_config.json", eos_token_id=end)
    theirs = [greedy(prompt, end) for prompt in PROMPTS]
    file = write(tmp_path / "prompts.txt", "\n".join(PROMPTS))
    for ops in "tuned", "reference":
        flags = ["--prompts", file, "--batch-size", 3, "--steps", 20, "--temp", 0, "--ops", ops, "--threads", 1]
        assert [result["ids"] for result in tg.json("generate", folder, *flags)["results"]] == theirs


@pytest.mark.parametrize("parts", [dict(engram_layers=[1]), dict(lower_k=1, specials=2)])
def test_samples_do_not_depend_on_their_neighbours_whatever_the_adapter(tiny, parts):
    model = tokengraft.load_model(tiny("qwen3"))
    torch.manual_seed(0)
    for parameter in model.attach(lora_rank=2, **parts).parameters():
        parameter.data.normal_(std=0.2)
    together = model.generate_all(PROMPTS, batch_size=4, steps=12, seed=3)
    assert together == [model.generate(prompt, steps=12, seed=3 + (i == 4)) for i, prompt in enumerate(PROMPTS)]
    assert together[0] != together[4]


def test_bf16_batches_follow_f32(tiny):
    exact, narrow = (tokengraft.load_model(tiny("llama"), dtype=dtype) for dtype in ("f32", "bf16"))
    for prompt, ids in zip(
        ([5, 6], [7] * 30), narrow.generate_all([[5, 6], [7] * 30], steps=12, temperature=0), strict=True
    ):
        logits = exact.logits(prompt + ids)[len(prompt) - 1 : -1]
        assert (logits.amax(1) - logits[range(len(ids)), ids]).max() < 0.1


def test_lines_and_records_give_the_same_in_the_files_order(tg, tiny, tmp_path):
    folder = copy_of(tiny("llama"), tmp_path / "model")
    write(
        folder / "chat_template.jinja",
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}",
    )
    (tmp_path / "saved.txt").write_bytes("\ufeffthe rain\r\n\r\n  \r\nin the north\r\n".encode())
    prompts = ["the rain", "in the north"]
    files = [
        tmp_path / "saved.txt",
        write_lines(tmp_path / "a.jsonl", [dict(prompt=prompt) for prompt in prompts]),
        write_lines(tmp_path / "b.jsonl", [dict(messages=[dict(role="user", content=prompt)]) for prompt in prompts]),
        write(tmp_path / "c.csv", "id,Prompt\n1,the rain\n2,in the north\n"),
        write(tmp_path / "d.json", json.dumps([dict(prompt=prompt, completion="no") for prompt in prompts])),
    ]
    command = ["generate", folder, "--chat", "--steps", 8]
    alone = [tg.json(*command, "--prompt", prompt) for prompt in prompts]
    for file in files:
        results = tg.json(*command, "--prompts", file)["results"]
        assert [(each["ids"], each["text"]) for each in results] == [(each["ids"], each["text"]) for each in alone]


def test_bad_requests_are_refused(tg, tiny, tmp_path):
    command = ["generate", tiny("gpt2"), "--prompts"]
    assert "Prompt 2 has" in tg.fails(*command, write(tmp_path / "long.txt", "a\n" + "é" * 600))
    assert "no prompts" in tg.fails(*command, write(tmp_path / "blank.txt", "\n \n"))
    assert "--batch-size" in tg.fails(*command, tmp_path / "long.txt", "--batch-size", 0)
    assert "Drop --prompt" in tg.fails(*command, tmp_path / "long.txt", "--prompt", "a")
