"""The package's objects behave as a user of PyTorch expects."""

import inspect
import io
import pickle
import re
import shutil

import numpy
import pandas
import pytest
import torch
import transformers
from safetensors.torch import save_file

import tokengraft
from edit_cases import TABLE, prose
from folders import copy_of, digest, weights
from llopa_reference import CHATS, TEMPLATE
from training import IDS, distance, load, their_logits, write_lines

EXAMPLES = [{"messages": chat} for chat in CHATS]
PARTS = {
    "rows": dict(rows=[5, 17, 101]),
    "lora": dict(lora_rank=2),
    "engram": dict(engram_layers=[1], engram_heads=1, engram_rows=997),
    "llopa": dict(lower_k=1, specials=2),
}
PARTS["mixed"] = {name: value for part in PARTS.values() for name, value in part.items()}


@pytest.fixture(scope="module")
def base(tiny, tmp_path_factory):
    folder = copy_of(tiny("llama"), tmp_path_factory.mktemp("chat") / "base")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def adapted(base, kind="mixed"):
    model = tokengraft.load_model(base)
    return model, model.attach(**PARTS[kind])


def run(model, optimizer, steps, *, clear=None, before_step=lambda: None):
    for _ in range(steps):
        (clear or optimizer).zero_grad()
        model.loss(model.batch(EXAMPLES)).backward()
        before_step()
        optimizer.step()
    return model.loss(model.batch(EXAMPLES)).item()


@pytest.mark.parametrize("kind", PARTS)
def test_our_optimiser_and_pytorchs_train_every_kind_of_adapter_which_then_generates(base, kind):
    model, adapter = adapted(base, kind)
    start, ours = run(model, None, 0), run(model, tokengraft.AdamW(adapter, 1e-3), 3)
    parameters = adapter.parameters()
    theirs = run(
        model, torch.optim.AdamW(parameters), 3, before_step=lambda: torch.nn.utils.clip_grad_norm_(parameters, 1)
    )
    assert start > ours > theirs
    ids = model.generate(CHATS[0][:-1], steps=4, temperature=0)
    assert model.generate(CHATS[0][:-1], steps=4, temperature=0, as_text=True) == model.tokenizer.decode(ids)


@pytest.mark.parametrize("module_clears", [False, True])
def test_our_optimiser_is_pytorchs_adamw_and_sparse_adam_under_a_schedule(base, module_clears):
    (model, adapter), (peer, theirs) = adapted(base), adapted(base)
    ours = tokengraft.AdamW(adapter, 1e-3, rows_lr=3e-3, weight_decay=0.1, clip=0.01)
    dense = [{"params": theirs.get_submodule(part).parameters()} for part in ("lora", "specials")]
    dense.append({"params": theirs.rows.parameters(), "lr": 3e-3})
    table = theirs.get_parameter("engram.1.table")
    dense.append({"params": [each for each in theirs.engram.parameters() if each is not table], "lr": 1e-2})
    peers = [torch.optim.AdamW(dense, 1e-3, weight_decay=0.1), torch.optim.SparseAdam([table], 5e-2)]
    schedules = [torch.optim.lr_scheduler.ExponentialLR(each, 0.5) for each in (ours, *peers)]

    def clip_and_step_the_table():
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.01)
        table.grad = table.grad.to_sparse(1)
        peers[1].step()

    for _ in range(3):
        run(model, ours, 1, clear=adapter if module_clears else None)
        run(peer, peers[0], 1, clear=theirs, before_step=clip_and_step_the_table)
        for schedule in schedules:
            schedule.step()
    torch.testing.assert_close(adapter.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)
    ours.zero_grad()
    model.loss(model.batch(EXAMPLES)).backward()
    assert adapter.get_parameter("engram.1.table").grad.is_sparse


def test_state_dicts_resume_a_loop(base):
    (model, adapter), (other, resumed) = adapted(base), adapted(base)
    optimizer, second, file = tokengraft.AdamW(adapter), tokengraft.AdamW(resumed), io.BytesIO()
    run(model, optimizer, 2)
    torch.save([adapter.state_dict(), optimizer.state_dict()], file)
    for target, state in zip((resumed, second), torch.load(io.BytesIO(file.getvalue())), strict=True):
        target.load_state_dict(state)
    assert run(other, second, 2) == run(model, optimizer, 2)
    with pytest.raises(RuntimeError, match="Missing key"):
        resumed.load_state_dict(adapted(base, "lora")[1].state_dict())
    with pytest.raises(tokengraft.Error, match="saved state has no"):
        second.load_state_dict(tokengraft.AdamW(adapted(base, "lora")[1]).state_dict())


def test_an_adapter_is_a_module_that_stays_joined_to_its_model(base, tmp_path):
    model = tokengraft.load_model(base)
    adapter = model.attach(lora_rank=2, lora_dropout=0.5)
    outer = torch.nn.Sequential(adapter).to("cpu")
    assert model.adapter is adapter and isinstance(next(adapter.parameters()), torch.nn.Parameter)
    assert "0.lora.model.layers.0.mlp.up_proj.a" in outer.state_dict()
    outer.load_state_dict({name: value + 0.1 for name, value in outer.state_dict().items()})
    assert outer.train()[0].training and not model.logits(IDS).equal(model.logits(IDS))
    assert not outer.eval()[0].training and model.logits(IDS).equal(model.logits(IDS))
    for misuse in (outer.half, lambda: adapter.load_state_dict(adapter.state_dict(), assign=True)):
        with pytest.raises(tokengraft.Error):
            misuse()
    adapter.detach()
    assert model.adapter is None

    model.attach(**PARTS["engram"]).save(tmp_path)
    served = tokengraft.load_model(base, adapter=tmp_path, low_memory=True)
    assert "engram_layers=[1]" in repr(served) and not served.loaded_adapter.training
    with pytest.raises(tokengraft.Error, match="read-only"):
        served.loaded_adapter.state_dict()


def test_a_live_model_stands_for_itself_with_its_adapter(base, tmp_path):
    model, adapter = adapted(base, "lora")
    run(model, tokengraft.AdamW(adapter, 1e-2), 2)
    tokengraft.save(tokengraft.apply(tokengraft.add_tokens(model, ["<a>"]), model), tmp_path / "grown")
    ours = model.logits(IDS)
    assert distance(their_logits(load(tmp_path / "grown"))[:, :600], ours[:, :600]) < 1e-2
    assert distance(tokengraft.load_model(model).logits(IDS), ours) < 1e-5


def test_objects_say_what_they_hold(base):
    model, adapter = adapted(base)
    batch, data, edit = tokengraft.Batch([IDS, IDS]), model.data(EXAMPLES), tokengraft.add_tokens(base, ["<a>"])
    shown = [
        (model, f"Model(name='{base}', layers={len(load(base).model.layers)}, width=64"),
        (adapter, "Adapter(rows=3, lora_rank=2, engram_layers=[1], lower_k=1, specials=2, attached=True"),
        (tokengraft.Checkpoint.open(base), f"values={sum(map(torch.numel, weights(base).values()))}"),
        (model.tokenizer, f"ids={len(model.tokenizer)}"),
        (edit, f"added={edit.added}"),
        (model.forward(batch, adapter=None), f"Pass(batch=Batch(documents=2, tokens={2 * len(IDS)}"),
        (data, f"examples={len(EXAMPLES)}"),
        (tokengraft.Trainer(adapter, data), "steps_done=0"),
        (tokengraft.load_embedder(base), "dims=64"),
        (tokengraft.Init("mvn"), "method='mvn'"),
    ]
    for each, text in shown:
        assert text in repr(each)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "qwen3"])
def test_a_tokenizer_pickles_without_its_folder(tiny, tmp_path, kind):
    folder = copy_of(tiny(kind), tmp_path / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    theirs, stored = transformers.AutoTokenizer.from_pretrained(folder), pickle.dumps(tokengraft.load_tokenizer(folder))
    shutil.rmtree(folder)
    ours = pickle.loads(stored)
    assert ours.encode(prose()) == theirs.encode(prose())
    assert ours.render_chat(CHATS[0]) == theirs.apply_chat_template(CHATS[0], tokenize=False)


def test_text_comes_back_as_the_command_gives_it(tg, base):
    model, options = tokengraft.load_model(base), dict(steps=6, temperature=0, as_text=True)
    text = tg.json("generate", base, "--prompt", "the rain", "--steps", 6, "--temp", 0)["text"]
    assert [model.generate("the rain", **options)] == model.generate_all(["the rain"], **options) == [text]


def test_arrays_serve_as_tensors(base):
    model, ids = tokengraft.load_model(base), numpy.array(IDS[::-1], numpy.int32)[::-1]
    assert model.logits(ids[None], attention_mask=numpy.ones((1, len(IDS)), bool))[0].equal(model.logits(IDS))
    assert model.generate(ids, steps=numpy.int64(3)) == model.generate(IDS, steps=3)
    assert model.tokenizer.decode(ids) == model.tokenizer.decode(torch.tensor(IDS)) == model.tokenizer.decode(IDS)
    assert "rows=2" in repr(model.attach(rows=numpy.array([5, 17])))
    vectors = numpy.random.default_rng(0).normal(0, 0.001, (2, 64))[::-1]
    edits = [tokengraft.add_tokens(base, ["<a>", "<b>"], vectors=v) for v in (vectors, torch.tensor(vectors.copy()))]
    assert torch.equal(*(tokengraft.apply(edit, base).tensor(TABLE) for edit in edits))
    scores = 20 * torch.cosine_similarity(torch.tensor(vectors.copy())[:, None], torch.tensor(vectors.copy()), dim=2)
    wanted = torch.nn.functional.cross_entropy(scores, torch.arange(2)).item()
    assert tokengraft.contrastive_loss(vectors, vectors).item() == pytest.approx(wanted, abs=1e-6)


def test_a_dict_serves_as_columns(base, tmp_path):
    model, records = tokengraft.load_model(base), [{"a,b=c": line} for line in prose().splitlines()]
    columns, plain = {"text": "a,b=c"}, [{"text": record["a,b=c"]} for record in records]
    assert model.batch(records, columns=columns).ids.equal(model.batch(plain).ids)
    learned = tokengraft.extend(base, write_lines(tmp_path / "c.jsonl", records), columns=columns, count=5)
    assert learned.added == tokengraft.extend(base, texts=[record["text"] for record in plain], count=5).added
    with pytest.raises(tokengraft.Error, match="`columns` takes our key"):
        model.data(records, columns={"question": "prompt"})


def test_a_pandas_table_serves_as_records(base):
    records = [{"prompt": "é/b", "completion": " c", "id": 1}, {"prompt": "d", "completion": " e f"}]
    for rows in (records, EXAMPLES):
        assert tokengraft.evaluate(base, pandas.DataFrame(rows))["loss"] == tokengraft.evaluate(base, rows)["loss"]
    model = tokengraft.load_model(base)
    assert model.generate_all(pandas.DataFrame(records), steps=2) == model.generate_all(records, steps=2)


def test_one_prompt_is_not_taken_for_many(base):
    model = tokengraft.load_model(base)
    for prompt in ("hello", EXAMPLES[0]):
        assert model.generate_all(prompt, steps=2) == [model.generate(prompt, steps=2)]


def test_what_holds_no_numbers_is_a_type_error(base):
    with pytest.raises(TypeError, match="dict"):
        tokengraft.add_tokens(base, ["<x>"], vectors={"<x>": numpy.ones(64)})


def test_edits_take_table_hints(tg, tiny, tmp_path):
    folder, tensors = copy_of(tiny("llama"), tmp_path / "odd"), weights(tiny("llama"))
    tensors |= {"odd.lookup": tensors.pop(TABLE), "odd.counts": torch.ones(3, 700)}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(tokengraft.Error, match="`table=NAME`"):
        tokengraft.resize(folder, 710)
    hints = dict(table="odd.lookup", vocab_axis={"odd.c*": 1})
    tokengraft.save(tokengraft.apply(tokengraft.resize(folder, 710, **hints), folder), tmp_path / "ours")
    flags = ["--table", "odd.lookup", "--vocab-axis", "odd.c*=1"]
    tg.json("resize", folder, "--rows", 710, "-o", tmp_path / "theirs", *flags)
    assert digest(tmp_path / "ours") == digest(tmp_path / "theirs")
    assert tokengraft.doctor(folder, **hints) == tg.json("doctor", folder, *flags)["findings"]
    for edit in (
        tokengraft.add_tokens(folder, ["<a>"], **hints),
        tokengraft.extend(folder, texts=[prose()], count=3, **hints),
        tokengraft.prune(folder, size=400, **hints),
        tokengraft.transplant(folder, tiny("gpt2"), **hints),
    ):
        assert tokengraft.apply(edit, folder).shapes["odd.counts"] == [3, edit.new_rows]


def public_functions():
    for name in set(tokengraft.__all__) - {"__version__", "StepReport", "TokengraftWarning"}:
        value = getattr(tokengraft, name)
        if not inspect.isclass(value):
            yield name, value, value.__doc__
            continue
        maker = value.__new__ if issubclass(value, tuple) else value.__init__
        yield name, maker, f"{maker.__doc__}\n{value.__doc__}"
        for method in vars(value).keys() - {"count", "index"}:
            if not method.startswith("_") and callable(function := getattr(value, method)):
                yield f"{name}.{method}", function, function.__doc__


def test_each_argument_is_documented():
    lacking, checked = [], 0
    for name, function, text in public_functions():
        if inspect.isfunction(function):
            arguments = inspect.signature(function).parameters
        else:  # pybind11 puts the signature on the first line.
            arguments = re.findall(r"[( ](\w+): ", function.__doc__.partition("\n")[0])
        wanted = {each for each in arguments if each not in ("self", "args", "kwargs") and not each.startswith("_")}
        lacking += [f"{name}({each})" for each in wanted - set(re.findall(r"^ {4,}\**(\w+): \S", text or "", re.M))]
        checked += len(wanted)
    assert lacking == [] and checked > 400
