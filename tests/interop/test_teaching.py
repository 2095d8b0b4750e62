"""With no rate or budget given, a model learns its new tokens. transformers judges the merged result."""

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

import tokengraft
from edit_cases import GPT2, SMOL, TABLE, ids_of, write
from folders import weights
from training import load, write_lines

CITIES = "Paris Lima Oslo Cairo Tokyo Rome Quito Delhi Bern Accra Hanoi Dublin".split()
UNSEEN = ["Madrid", "Nairobi", "Seoul"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def chat(question, answer=None):
    return [{"role": "user", "content": question}] + [{"role": "assistant", "content": answer}] * bool(answer)


def taught(tg, grown, records, work, *flags):
    data = write_lines(work / "d.jsonl", records)
    result = tg.json("train", grown, "--data", data, "--lora-rank", 8, *flags, "-o", work / "adapter")
    tg.run("merge", grown, "--adapter", work / "adapter", "-o", work / "merged")
    return work / "merged", result["new_tokens"]


def answers(folder, questions):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), load(folder)
    for question in questions:
        prompt = tokenizer.apply_chat_template(chat(question), add_generation_prompt=True, return_tensors="pt")
        written = model.generate(**prompt, max_new_tokens=20, do_sample=False)
        yield tokenizer.decode(written[0, prompt["input_ids"].shape[1] :])


def test_smollm2_writes_tool_markers_and_stops(tg, real, tmp_path):
    tg.run("add-tokens", real(SMOL), "--special", "--token", "<tool>", "--token", "</tool>", "-o", tmp_path / "grown")
    records = [{"messages": chat(f"Weather in {city}?", f"<tool>weather {city}</tool>")} for city in CITIES[:4]]
    merged, scores = taught(tg, tmp_path / "grown", records, tmp_path)
    assert scores == {token: {"due": 4, "predicted": 4} for token in ("<tool>", "</tool>")}
    replies = list(answers(merged, [f"Weather in {city}?" for city in UNSEEN]))
    assert replies == [f"<tool>weather {city}</tool><|im_end|>" for city in UNSEEN]


def test_gpt2_takes_a_chat_template_and_ends_its_turn(tg, real, tmp_path):
    template = write(tmp_path / "chatml.jinja", CHATML)
    report = tg.json("add-tokens", real(GPT2), "--chat-template", template, "-o", tmp_path / "grown")
    assert report["markers"] == ["<|im_start|>", "<|im_end|>"] and report["new_rows"] == 50259
    records = [{"messages": chat(f"What is {city}?", f"{city} is a city.")} for city in CITIES[:6]]
    merged, _ = taught(tg, tmp_path / "grown", records, tmp_path)
    for reply in answers(merged, [f"What is {city}?" for city in UNSEEN]):
        assert reply.endswith(".<|im_end|>") and reply.count("<|") == 1


def nearest(rows):
    return torch.cdist(rows, rows).fill_diagonal_(torch.inf).argmin(1)


def test_a_block_of_vectors_keeps_its_neighbours_and_is_told_apart(tg, real, tmp_path):
    draw = torch.Generator().manual_seed(0)
    kinds = torch.arange(8000) % 4
    vectors = 2 * torch.randn(4, 16, generator=draw)[kinds] + torch.randn(8000, 16, generator=draw)
    np.save(tmp_path / "v.npy", vectors.numpy())
    grown = tmp_path / "grown"
    tg.run("add-tokens", real(GPT2), "--range", "<a{}>", 8000, "--vectors", tmp_path / "v.npy", "-o", grown)
    rows = next(tensor for name, tensor in weights(grown).items() if name.endswith("wte.weight"))[-8000:]
    assert (nearest(rows) == nearest(vectors)).float().mean() > 0.99
    words = [" red", " blue", " green", " gold"]
    records = [{"prompt": f"Code <a{n}> is", "completion": words[n % 4]} for n in range(16)]
    merged, _ = taught(tg, grown, records, tmp_path)
    tokenizer, unseen = AutoTokenizer.from_pretrained(merged), range(7900, 8000)
    with torch.no_grad():
        prompts = tokenizer([f"Code <a{n}> is" for n in unseen], return_tensors="pt")
        chosen = load(merged)(**prompts, logits_to_keep=1).logits[:, -1].argmax(1)
    assert sum(tokenizer.decode([i]) == words[n % 4] for n, i in zip(unseen, chosen, strict=True)) >= 85


def test_vectors_of_the_tables_width_are_taken_as_they_are(tg, tiny, tmp_path):
    vectors = torch.randn(3, 64)
    edit = tokengraft.add_tokens(tiny("qwen3"), ranges=[("<a{}>", 3)], vectors=vectors)
    assert torch.equal(tokengraft.apply(edit, tiny("qwen3")).tensor(TABLE)[700:], vectors)
    with pytest.raises(tokengraft.Error, match="3 vectors for 2 tokens"):
        tokengraft.add_tokens(tiny("qwen3"), ["<a>", "<b>"], vectors=vectors)


def test_a_described_token_starts_from_the_pieces_of_its_description(tg, tiny, tmp_path):
    tg.run("add-tokens", tiny("qwen3"), "--special", "--describe", "<w>=weather", "-o", tmp_path / "out")
    table, pieces = weights(tmp_path / "out")[TABLE], ids_of(AutoTokenizer.from_pretrained(tiny("qwen3")), "weather")
    torch.testing.assert_close(table[700], table[pieces].mean(0))


def test_a_template_comes_from_another_model_with_its_markers(tg, tiny, around, tmp_path):
    tg.run("add-tokens", tiny("qwen3"), "--chat-template", around(SMOL), "-o", tmp_path / "out")
    ours, theirs = AutoTokenizer.from_pretrained(tmp_path / "out"), AutoTokenizer.from_pretrained(around(SMOL))
    assert ours.chat_template == theirs.chat_template
    assert ids_of(ours, "<|im_end|>")[0] in load(tmp_path / "out").generation_config.eos_token_id


@pytest.mark.parametrize("form", ["npy", "safetensors"])
def test_an_exported_table_is_imported_by_its_tokens(tg, tiny, tmp_path, form):
    file = tmp_path / f"rows.{form}"
    tg.run("embeddings", "export", tiny("mistral"), "--format", form, "--token", "b", "--token", "a", "-o", file)
    tg.run("embeddings", "import", tiny("gpt2"), "--from", file, "-o", tmp_path / "out")
    expected, ids = weights(tiny("gpt2"))["transformer.wte.weight"], [64, 65]
    expected[ids] = weights(tiny("mistral"))[TABLE][ids]
    assert torch.equal(weights(tmp_path / "out")["transformer.wte.weight"], expected)
