"""Batches, passes and training loops in Python."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors import safe_open

import tokengraft
from folders import copy_of
from llopa_reference import CHATS, TEMPLATE
from training import IDS, distance, id_lists, load, load_peft, metrics, their_logits, write_ids, write_lines

EXAMPLES = [{"messages": chat} for chat in CHATS]


@pytest.fixture(scope="module")
def base(tiny, tmp_path_factory):
    folder = copy_of(tiny("llama"), tmp_path_factory.mktemp("chat") / "base")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def moved(adapter):
    torch.manual_seed(0)
    for parameter in adapter.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return adapter


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_padded_batch_has_transformers_logits_and_loss(base, side):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base, padding_side=side)
    ids, mask = tokenizer(["the rain in spain stays", "one"], padding=True, return_tensors="pt").values()
    labels = ids.masked_fill((mask == 0) | (mask.cumsum(1) <= 2), -100)
    theirs = load(base)(ids, mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0), labels=labels)

    model = tokengraft.load_model(base)
    assert distance(model.logits(ids, attention_mask=mask), theirs.logits * mask[..., None]) < 1e-4
    assert distance(model.loss(ids, labels, attention_mask=mask), theirs.loss) < 1e-5
    each = torch.nn.functional.cross_entropy(theirs.logits[:, :-1].mT, labels[:, 1:], reduction="none")
    assert distance(model.loss(ids, labels, attention_mask=mask, reduction="none")[:, :-1], each) < 1e-4
    assert model.hidden([IDS, IDS[:3]]).shape == (2, len(IDS), 64) and model.hidden(torch.tensor(IDS)).dim() == 2
    with pytest.raises(tokengraft.Error, match="`labels` must have the shape"):
        model.loss(ids, labels[:, 1:])


@pytest.mark.parametrize("ops", ["tuned", "reference"])
def test_cross_entropy_plus_kl_has_the_gradients_of_peft(base, tmp_path, ops):
    model = tokengraft.load_model(base, ops=ops)
    adapter = moved(model.attach(lora_rank=2))
    adapter.save(tmp_path)
    student = model.forward(tokengraft.Batch(IDS), checkpoint_activations=True)
    (student.cross_entropy() + 0.5 * student.kl_divergence(student.without_adapter())).backward()

    peft, ids = load_peft(base, tmp_path, is_trainable=True), torch.tensor([IDS])
    with peft.disable_adapter():
        teacher = their_logits(peft)[:-1].log_softmax(1)
    out = peft(ids, labels=ids)
    kl = torch.nn.functional.kl_div(out.logits[0, :-1].log_softmax(1), teacher, reduction="batchmean", log_target=True)
    (out.loss + 0.5 * kl).backward()
    for name, ours in adapter.named_parameters():
        theirs = peft.get_parameter(f"base_model.model.{name[5:-2]}.lora_{name[-1].upper()}.default.weight")
        assert distance(ours.grad, theirs.grad) < 1e-4, name
    assert distance(model.logits(IDS, adapter=None), their_logits(load(base))) < 1e-4


def test_the_tokenizer_renders_chats_as_transformers_does(base):
    ours, theirs = tokengraft.load_tokenizer(base), transformers.AutoTokenizer.from_pretrained(base)
    options = dict(add_generation_prompt=True)
    assert ours.render_chat(CHATS[0], **options) == theirs.apply_chat_template(CHATS[0], tokenize=False, **options)
    assert ours.encode_chat(CHATS[0], **options) == theirs.apply_chat_template(CHATS[0], **options)["input_ids"]


def test_a_trainer_takes_engram_and_llopa_and_ends_where_the_command_does(tg, base, tmp_path):
    parts = dict(lora_rank=2, engram_layers=[1], engram_heads=1, engram_rows=7, lower_k=1, specials=2)
    tokengraft.train(base, EXAMPLES, tmp_path / "run", **parts, steps=3, lr=0.01)
    model = tokengraft.load_model(base)
    adapter = model.attach(**parts)
    losses = [step["loss"] for step in tokengraft.Trainer(adapter, model.data(EXAMPLES), steps=3, learning_rate=0.01)]
    assert losses == [step["loss"] for step in metrics(tmp_path / "run")]

    stored, file = tokengraft.load_model(base, adapter=tmp_path / "run"), write_lines(tmp_path / "chat", EXAMPLES[:1])
    assert stored.loss(stored.batch(EXAMPLES)).item() == pytest.approx(model.loss(model.batch(EXAMPLES)).item())
    flags = ["--adapter", tmp_path / "run", "--messages", file, "--steps", 5, "--temp", 0]
    assert model.generate(EXAMPLES[0], steps=5, temperature=0) == tg.json("generate", base, *flags)["ids"]
    with pytest.raises(tokengraft.Error, match="a prompt and an answer"):
        model.logits(IDS)


def test_own_batches_and_terms_resume(base, tmp_path):
    lists = id_lists(6)
    source = tokengraft.BatchSource(len(lists), lambda items: tokengraft.Batch([lists[item] for item in items]))
    size = tokengraft.LossTerm("size", lambda run: run.hidden.square().sum(), 0.01, lambda batch: len(batch.ids))

    def trainer(weight=1.0):
        objectives = [tokengraft.Objective(source), tokengraft.Objective(source, [tokengraft.kl_term(weight), size])]
        return tokengraft.Trainer(tokengraft.load_model(base).attach(lora_rank=2), objectives, steps=4)

    first, second = trainer(), trainer()
    assert first.step()["terms"].keys() == {"cross_entropy", "kl", "size"}
    first.save_state(tmp_path / "state.safetensors")
    second.restore(tmp_path / "state.safetensors")
    assert [step["loss"] for step in second] == [step["loss"] for step in first]
    with pytest.raises(tokengraft.Error, match="loss terms"):
        trainer(2).restore(tmp_path / "state.safetensors")
    assert "mean.lora.model.layers.0.mlp.up_proj.a" in safe_open(tmp_path / "state.safetensors", "pt").offset_keys()

    failing = tokengraft.LossTerm("failing", lambda run: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tokengraft.Trainer(tokengraft.load_model(base).attach(rows=[5]), source, [failing]).step()


def test_train_takes_examples_terms_and_a_callback_that_can_stop_it(base, tmp_path):
    lists, seen = id_lists(8), []
    options = dict(lora_rank=2, steps=5, terms=[tokengraft.cross_entropy_term(), tokengraft.kl_term()])
    examples = [{"input_ids": torch.tensor(ids)} for ids in lists]

    def callback(step):
        seen.append(step)
        return step["step"] == 2

    assert tokengraft.train(base, iter(examples), tmp_path / "a", **options, callback=callback)["stopped"]
    assert len(seen) == 2 and seen[1]["terms"]["kl"] > 0
    resumed = tokengraft.train(base, examples, tmp_path / "a", **options, resume=True)
    whole = tokengraft.train(base, write_ids(tmp_path / "d.jsonl", lists), tmp_path / "b", **options)
    assert resumed["last_loss"] == whole["last_loss"]
    with pytest.raises(tokengraft.Error, match="Example 2"):
        tokengraft.evaluate(base, [{"text": "a"}, {"input_ids": [1, 700]}])


def test_each_binding_spells_an_option_its_own_way(tg, base, tmp_path):
    data = write_ids(tmp_path / "d.jsonl", id_lists(2))
    assert "--lr must be" in tg.fails("train", base, "--data", data, "-o", tmp_path / "a", "--lr", -1)
    with pytest.raises(tokengraft.Error, match="^`lr` must be"):
        tokengraft.train(base, data, tmp_path / "a", lr=-1)
    model = tokengraft.load_model(base)
    with pytest.raises(tokengraft.Error, match="^`learning_rate` must be"):
        tokengraft.Trainer(model.attach(rows=[5]), model.data(data), learning_rate=-1)


def test_the_examples_agree_in_both_languages(example, base, tmp_path):
    data = write_ids(tmp_path / "d.jsonl", id_lists(4))
    script, package = Path(__file__).parents[2] / "examples/own_loss.py", Path(tokengraft._core.__file__).parents[1]
    printed = subprocess.check_output(
        [sys.executable, script, base, data, tmp_path / "a"], env=os.environ | {"PYTHONPATH": str(package)}, text=True
    )
    losses = [
        [float(line.split()[-1]) for line in out.splitlines()]
        for out in (printed, example("own_loss", base, data, tmp_path / "b"))
    ]
    assert losses[0] == pytest.approx(losses[1], abs=1e-3) and losses[0][-1] < losses[0][0]
