"""What stands before a text and what ends one is the same in `train`, `eval` and `generate`."""

import json

import pytest
import torch
from tokenizers import Tokenizer, processors
from transformers import AutoTokenizer

from edit_cases import write
from folders import copy_of, read_json, update_json
from training import load, write_lines

PROMPT, ANSWER = "The rain in", " the state"


@pytest.fixture(scope="module", params=[[], ["<|bos|>"], ["[gMASK]", "<sop>"]], ids=["none", "one", "two"])
def led(request, tg, tiny, tmp_path_factory):
    """A model, and the tokens that its tokenizer puts before a text."""
    folder = tmp_path_factory.mktemp("led") / "m"
    tg.run("add-tokens", tiny("llama"), "--special", "--token", "[gMASK]", "--token", "<sop>", "-o", folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    named = [(token, tokenizer.token_to_id(token)) for token in request.param]
    tokenizer.post_processor = processors.TemplateProcessing([*request.param, "$A"], special_tokens=named)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, "".join(request.param)


@torch.no_grad()
def loss_of(folder, before, scored):
    return load(folder)(
        torch.tensor([before + scored]), labels=torch.tensor([[-100] * len(before) + scored])
    ).loss.item()


def test_a_prompt_begins_as_the_tokenizer_begins_it(tg, led, tmp_path):
    folder, start = led
    tokenizer = AutoTokenizer.from_pretrained(folder)
    before, scored = tokenizer.encode(PROMPT), tokenizer.encode(ANSWER, add_special_tokens=False)
    assert tokenizer.decode(before) == start + PROMPT
    records = [{"prompt": own + PROMPT, "completion": ANSWER} for own in ("", start)]
    data = write_lines(tmp_path / "d.jsonl", records)
    trained = tg.json("train", folder, "--data", data, "--lora-rank", 1, "--steps", 1, "-o", tmp_path / "a")
    assert trained["first_loss"] == pytest.approx(loss_of(folder, before, [*scored, tokenizer.eos_token_id]), abs=1e-4)
    assert tg.json("eval", folder, "--data", data)["loss"] == pytest.approx(loss_of(folder, before, scored), abs=1e-4)
    flags = ["--temp", 0, "--steps", 4]
    expected = tg.json("generate", folder, "--ids", ",".join(map(str, before)), *flags)["ids"]
    assert tg.json("generate", folder, "--prompt", start + PROMPT, *flags)["ids"] == expected


def test_a_text_follows_all_of_its_start(tg, led, tmp_path):
    folder, start = led
    start = start or "<|bos|>"
    data = write_lines(tmp_path / "d.jsonl", [{"text": PROMPT}, {"text": start + PROMPT}])
    shown = tg.json("train", folder, "--data", data, "--data", write(tmp_path / "d.txt", PROMPT), "--dry-run")
    assert [example["text"] for example in shown["first_examples"]] == [f"{start}⟦{PROMPT}<|endoftext|>⟧"] * 3


def test_eval_gives_a_long_prompt_whole_to_its_answer(tg, tiny, tmp_path):
    folder = copy_of(tiny("llama"), tmp_path / "m")
    update_json(folder / "config.json", max_position_embeddings=4096)
    tokenizer, prompt = AutoTokenizer.from_pretrained(folder), "q" * 1000 + "z" * 1200
    before, scored = tokenizer.encode(prompt), tokenizer.encode(ANSWER, add_special_tokens=False)
    assert len(before) > 2048
    data = write_lines(tmp_path / "d.jsonl", [{"prompt": prompt, "completion": ANSWER}])
    assert tg.json("eval", folder, "--data", data)["loss"] == pytest.approx(loss_of(folder, before, scored), abs=1e-4)


def test_generation_stops_at_an_end_id_that_only_the_text_config_has(tg, tiny, tmp_path):
    folder = copy_of(tiny("qwen3.5"), tmp_path / "m")
    (folder / "generation_config.json").unlink(missing_ok=True)
    run = ["generate", folder, "--ids", "11,12,13", "--temp", 0, "--steps", 6]
    free = tg.json(*run, "--ignore-eos")["ids"]
    config = read_json(folder / "config.json")
    config.pop("eos_token_id", None)
    config["text_config"]["eos_token_id"] = free[1]
    write(folder / "config.json", json.dumps(config))
    assert tg.json(*run)["ids"] == free[: free.index(free[1]) + 1]


def test_the_unknown_token_is_not_learned(tg, around, tmp_path):
    folder = copy_of(around("albert"), tmp_path / "m")
    update_json(folder / "tokenizer_config.json", unk_token="<unk>")
    shown = tg.json(
        "train", folder, "--data", write(tmp_path / "a.txt", "the rain in the ᚠ state of the rain"), "--dry-run"
    )
    assert "⟧<unk>⟦" in shown["first_examples"][0]["text"]
    runes = write(tmp_path / "b.txt", "ᚠᚢ ᚦᚠ ᚢᚦ the")
    assert "cannot spell" in tg.fails("train", folder, "--data", runes, "--lora-rank", 1, "-o", tmp_path / "a")
    assert not (tmp_path / "a").exists()
