import json
import os
import subprocess

import pytest
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from folders import copy_of, digest, weights
from llopa_reference import CHATS, TEMPLATE, blocks_of
from training import IDS, commas, distance, id_lists, load, our_logits, their_logits, write_ids, write_lines

FAST = ["--seq-len", 128, "--threads", 1, "--no-sync"]
SMALL = ["--engram-layers", "2,0", "--engram-orders", "1,3", "--engram-heads", 2, "--engram-rows", 100]


def read_engram(folder):
    with safe_open(folder / "engram.safetensors", "pt") as file:
        return json.loads(file.metadata()["layers"]), load_file(folder / "engram.safetensors"), file.metadata()


def memory_of(config, tensors, ids, hidden):
    """One layer's output, from nothing but the file."""
    w = {name.split(".")[2]: t for name, t in tensors.items() if name.startswith(f"layers.{config['layer']}.")}
    span, primes = max(config["orders"]), config["primes"]
    padded = [config["pad_id"]] * span + w["id_map"][ids].tolist()

    def address(t, head):
        mix = 0
        for k in range(config["orders"][head * len(config["orders"]) // len(primes)]):
            mix ^= padded[span + t - k] * config["multipliers"][head * span + k]
        return sum(primes[:head]) + mix % primes[head]

    def rms(x, weight, epsilon=2**-23):
        return F.rms_norm(x, x.shape[-1:], weight, epsilon)

    e = w["table"][torch.tensor([[address(t, head) for head in range(len(primes))] for t in range(len(ids))])].flatten(
        1
    )
    key = rms(F.linear(e, w["key"], w["key_bias"]), w["key_norm"])
    s = (rms(hidden, w["hidden_norm"]) * key).sum(-1, keepdim=True) / config["width"] ** 0.5
    u = (s.sign() * s.abs().clamp_min(1e-6).sqrt()).sigmoid() * F.linear(e, w["value"], w["value_bias"])
    past = F.pad(rms(u, w["conv_norm"], 1e-5).T, (3 * span, 0))
    return u + F.silu(F.conv1d(past, w["conv"], dilation=span, groups=config["width"]).T)


def reference_logits(base, adapter, ids):
    model = load(base)
    layers, tensors, _ = read_engram(adapter)
    for config in layers:
        blocks_of(model)[config["layer"]].register_forward_pre_hook(
            lambda _, args, config=config: (args[0] + memory_of(config, tensors, ids, args[0][0]), *args[1:])
        )
    return their_logits(model, ids)


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    return write_ids(tmp_path_factory.mktemp("data") / "ids.jsonl", id_lists(30))


@pytest.fixture(scope="module")
def memory(tg, tiny, lines, tmp_path_factory):
    out = tmp_path_factory.mktemp("engram") / "run"
    run = tg.json("train", tiny("qwen2-padded"), "--data", lines, "-o", out, *SMALL, "--steps", 10, *FAST)
    assert run["last_loss"] < run["first_loss"]
    return out


def test_the_file_alone_reproduces_the_memory_and_serves_mapped(tg, tiny, memory, tmp_path):
    base = tiny("qwen2-padded")
    logits = our_logits(tg, base, memory)
    assert distance(logits, their_logits(load(base))) > 0.01
    assert distance(logits, reference_logits(base, memory, IDS)) < 1e-4
    tg.run(
        "forward", base, "--adapter", memory, "--low-mem", "--ids", commas(IDS), "-o", tmp_path / "mapped.safetensors"
    )
    assert load_file(tmp_path / "mapped.safetensors")["logits"].equal(logits)

    flags = ["--ids", commas(IDS), "--temp", 0, "--steps", 12, "--ignore-eos", "--low-mem"]
    made = tg.json("generate", base, "--adapter", memory, *flags)["ids"]
    assert reference_logits(base, memory, IDS + made)[len(IDS) - 1 : -1].argmax(-1).tolist() == made


def test_it_keeps_working_after_the_base_gains_tokens(tg, tiny, memory, tmp_path):
    grown = tmp_path / "grown"
    more = [word for i in range(80) for word in ("--token", f"<t{i}>")]  # Past the spare rows.
    added = tg.json("add-tokens", tiny("qwen2-padded"), "-o", grown, "--token", "É", "--token", " E ", *more)["added"]
    before = our_logits(tg, tiny("qwen2-padded"), memory)
    assert distance(our_logits(tg, grown, memory)[:, :700], before[:, :700]) < 1e-6

    # The new spelling of "e" reads the rows that "e" does.
    (letter,) = tg.json("tokenize", grown, "--text", "e", "--no-special")["ids"]
    tg.run("train", grown, "--adapter", memory, "--data", write_ids(tmp_path / "new.jsonl", [[5, added["<t79>"], 7]]),
           "-o", tmp_path / "again", "--steps", 1, *FAST)  # fmt: skip
    old, new = (read_engram(folder)[1]["layers.0.id_map"] for folder in (memory, tmp_path / "again"))
    assert new[:700].equal(old[:700])
    assert new[added[" E "]] == old[letter]
    assert new[added["<t79>"]] > old.max()


def test_the_table_follows_pytorchs_sparse_adam(tg, tiny, memory, tmp_path):
    base, ids = tiny("qwen2-padded"), id_lists(1, seed=5)[0]
    flags = [
        "--steps",
        3,
        "--batch-size",
        1,
        "--engram-lr",
        0.002,
        "--decay",
        "constant",
        "--warmup",
        0,
        "--clip",
        0.05,
    ]
    data = write_ids(tmp_path / "one.jsonl", [ids])
    tg.run("train", base, "--adapter", memory, "--data", data, "-o", tmp_path / "run", *flags, *FAST)

    layers, tensors, _ = read_engram(memory)
    floats = {name: t.clone().requires_grad_() for name, t in tensors.items() if t.is_floating_point()}
    tables = [t for name, t in floats.items() if name.endswith(".table")]
    others = [t for name, t in floats.items() if not name.endswith(".table")]
    optimizers = [torch.optim.SparseAdam(tables, 0.01), torch.optim.AdamW(others, 0.002, weight_decay=0)]
    model = load(base).requires_grad_(False)
    for config in layers:
        blocks_of(model)[config["layer"]].register_forward_pre_hook(
            lambda _, args, config=config: (args[0] + memory_of(config, tensors | floats, ids, args[0][0]), *args[1:])
        )
    for _ in range(3):
        model(torch.tensor([ids]), labels=torch.tensor([ids])).loss.backward()
        assert torch.nn.utils.clip_grad_norm_(floats.values(), 0.05) > 0.05
        for table in tables:
            table.grad = table.grad.to_sparse(1)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    ours = read_engram(tmp_path / "run")[1]
    for name in "layers.0.table", "layers.2.table", "layers.0.value":
        assert distance(ours[name] - tensors[name], floats[name].detach() - tensors[name]) < 0.01
    untouched = (floats["layers.0.table"] == tensors["layers.0.table"]).all(1)
    assert untouched.sum() > 300
    assert ours["layers.0.table"][untouched].equal(tensors["layers.0.table"][untouched])


def test_moths_own_tables_train_and_merge_into_it(tg, data, tmp_path):
    moth, out, ids = data / "moth" / "exported", tmp_path / "run", [5, 17, 3, 40, 41, 5]
    command = ["train", moth, "--data", write_ids(tmp_path / "ids.jsonl", [ids]), "--engram-layers", 3, *FAST]
    assert "--low-mem" in tg.fails(*command, "-o", out, "--low-mem")
    run = tg.json(*command, "-o", out, "--steps", 5)
    assert run["last_loss"] < run["first_loss"]
    assert tg.json("merge", moth, "--adapter", out, "-o", tmp_path / "merged", "--dtype", "f32")["adapter"] is None
    old, new = weights(moth), weights(tmp_path / "merged")
    changed = {name for name in old if not new[name].equal(old[name].to(new[name].dtype))}
    assert changed == {f"blocks.3.engram.{part}.weight" for part in ("table", "w_k", "w_v")}
    tg.run("forward", tmp_path / "merged", "--ids", commas(ids), "-o", tmp_path / "merged.safetensors")
    assert distance(load_file(tmp_path / "merged.safetensors")["logits"], our_logits(tg, moth, out, ids)) < 1e-5


@pytest.fixture(scope="module")
def chat_setup(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mix")
    base = copy_of(tiny("llama"), folder / "base")
    (base / "chat_template.jinja").write_text(TEMPLATE)
    return base, write_lines(folder / "chats.jsonl", [{"messages": one} for one in CHATS * 3])


ROWS, LORA, SPECIALS = ["--rows", "698,699"], ["--lora-rank", 2], ["--lower-k", 1, "--specials", 2]


@pytest.mark.parametrize("parts", [ROWS + LORA + SMALL + SPECIALS, ROWS + SMALL, SPECIALS], ids=["all", "two", "one"])
def test_a_mix_resumes_exactly_and_survives_a_merge(tg, chat_setup, tmp_path, parts):
    base, chats = chat_setup
    flags = ["--data", chats, "--batch-size", 1, "--grad-accum", 2, "--decay", "constant", "--warmup", 0, *FAST]
    run = tg.json("train", base, *parts, *flags, "-o", tmp_path / "whole", "--steps", 4, "--eval-data", chats)
    tg.run("train", base, *parts, *flags, "-o", tmp_path / "split", "--steps", 2)
    tg.run("train", base, *parts, *flags, "-o", tmp_path / "split", "--steps", 4, "--resume")
    whole, split = digest(tmp_path / "whole"), digest(tmp_path / "split")
    assert {name for name in whole if whole[name] != split[name]} <= {"metrics.jsonl", "training_state.safetensors"}

    merged = tmp_path / "merged"
    said = tg.run("merge", base, "--adapter", tmp_path / "whole", "-o", merged, "--dtype", "f32").stderr
    assert "cannot be folded" in said
    assert not {"embeddings.pt", "adapter_config.json", "lora"} & {file.name for file in (merged / "adapter").iterdir()}
    for model, adapter in (base, tmp_path / "whole"), (merged, merged / "adapter"):
        score = tg.json("eval", model, "--adapter", adapter, "--data", chats, "--threads", 1)
        assert score["loss"] == pytest.approx(run["eval_loss"], rel=1e-5)


def test_a_memory_that_does_not_fit_or_is_damaged_is_refused(tg, tiny, memory, lines, data, tmp_path):
    base, out = tiny("qwen2-padded"), tmp_path / "out"
    train = ["train", base, "--data", lines, "-o", out]
    assert "no layer 3" in tg.fails(*train, "--engram-layers", 3)
    assert "order" in tg.fails(*train, "--engram-layers", 1, "--engram-orders", 0)
    assert "read-only" in tg.fails(*train, "--adapter", memory, "--low-mem")
    assert "width 64, but the model has 32" in tg.fails(
        "merge", data / "moth" / "exported", "--adapter", memory, "-o", out
    )

    _, tensors, metadata = read_engram(memory)
    damaged = copy_of(memory, tmp_path / "damaged")
    for change, new_metadata, cause in [
        ({"layers.0.table": tensors["layers.0.table"][1:]}, {}, "'table' must be"),
        ({"layers.0.key": tensors["layers.0.key"] * float("nan")}, {}, "NaN"),
        ({}, {"version": "2"}, "version '2'"),
        ({}, {"layers": '[{"layer": 0}]'}, "orders"),
    ]:
        save_file(tensors | change, damaged / "engram.safetensors", metadata | new_metadata)
        assert cause in tg.fails("forward", base, "--adapter", damaged, "--ids", "1", "-o", out)
    assert not out.exists()


def test_examples(tg, example, chat_setup, data, tmp_path):
    base, chats = chat_setup
    (tmp_path / "text.txt").write_text("the rain in spain stays on the plain\n" * 10)
    printed = example("engram_adapter", base, tmp_path / "text.txt", tmp_path / "memory")
    before, after, mapped = (float(line.split()[-1]) for line in printed.splitlines())
    assert mapped == after < before

    script = data.parents[1] / "examples" / "mix_adapters.sh"
    environment = os.environ | {"PATH": f"{tg.path.parent}:{os.environ['PATH']}"}
    done = subprocess.run([script, base, chats, tmp_path], capture_output=True, text=True, env=environment)
    assert "bits per byte" in done.stdout, done.stderr
