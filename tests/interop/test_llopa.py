import functools
import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from folders import copy_of, digest, read_json, weights
from llopa_reference import CHATS, MODES, TEMPLATE, Conversation, assistant_loss, chat, logits_of_turns
from training import distance, gradient_pairs, load, load_peft, write_lines

FAST = ["--threads", 1, "--no-sync"]
SIZES = ["--seq-len", 256, "--batch-size", 1]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("data") / "chats.jsonl", [{"messages": one} for one in CHATS])


@pytest.fixture(scope="module")
def chat_model(tiny, tmp_path_factory):
    @functools.cache
    def make(kind):
        folder = copy_of(tiny(kind), tmp_path_factory.mktemp("chat") / kind)
        (folder / "chat_template.jinja").write_text(TEMPLATE)
        return folder

    return make


def save_specials(folder, count, layers=3, width=64):
    tensors = list(torch.randn(layers, count, width, generator=torch.Generator().manual_seed(0)) / 3)
    content = {"llopa_num_specials": count, "llopa_num_layers": layers, "tensors": tensors}
    folder.mkdir(exist_ok=True)
    torch.save(content, folder / "llopa_specials.pt")
    return folder


SLOTS = ["--foreign-specials", "slots"]


def read_specials(folder):
    return torch.load(folder / "llopa_specials.pt", weights_only=True)["tensors"]


@pytest.fixture(scope="module")
def trained(tg, chat_model, chats, tmp_path_factory):
    """trained(kind, n) is an LLoPA folder with K = 1, LoRA and n specials, which start from a file of PyTorch's."""

    @functools.cache
    def make(kind, count):
        out = tmp_path_factory.mktemp("llopa")
        start = ["--adapter", save_specials(out / "start", count), "--specials", count, *SLOTS] if count else []
        flags = ["--lower-k", 1, "--lora-rank", 2, "--steps", 2, "--lr", 0.02, *SIZES, *FAST]
        tg.run("train", chat_model(kind), "--data", chats, "-o", out / "run", *start, *flags)
        return out / "run"

    return make


def conversations(folder, chats=CHATS):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return [Conversation(tokenizer, messages) for messages in chats]


@pytest.mark.parametrize(
    ("kind", "mode", "count"),
    [("llama", mode, count) for mode in MODES for count in (0, 3)]
    + [("gpt2", "full", 20), ("mistral", "full", 3), ("gemma3", "no_system", 3)],
)
def test_logits_and_gradients_match_dense_masks(tg, chat_model, trained, chats, tmp_path, kind, mode, count):
    base, adapter, ops = chat_model(kind), trained(kind, count), "tuned" if mode == "full" else "reference"
    model = load_peft(base, adapter / "lora", is_trainable=True)
    specials = [layer.requires_grad_() for layer in read_specials(adapter)] if count else []
    ours = [base, "--adapter", adapter, "--system-prefill", mode, "--ops", ops, *FAST]

    (tmp_path / "chat.json").write_text(json.dumps(CHATS[0]))
    tg.run("forward", *ours, "--messages", tmp_path / "chat.json", "-o", tmp_path / "out.safetensors")
    written = load_file(tmp_path / "out.safetensors")
    logits, positions = logits_of_turns(model, conversations(base)[0], 1, mode, specials)
    assert written["positions"].equal(positions)
    assert distance(written["logits"], logits.detach()) < 1e-4

    run = tg.json("train", *ours, "--data", chats, "-o", tmp_path / "run", "--steps", 1, "--lr", 0, "--clip", 0, *SIZES)
    loss = assistant_loss(model, conversations(base), 1, mode, specials)
    loss.backward()
    assert run["first_loss"] == pytest.approx(loss.item(), rel=1e-5)
    theirs = [parameter for parameter in [*model.parameters(), *specials] if parameter.requires_grad]
    for gradient, right in gradient_pairs(tmp_path / "run", theirs):
        assert (gradient - right).abs().max() <= 1e-3 * right.abs().max()  # Where a window hides the slots, both are 0.


def test_eval_scores_the_assistant_as_the_reference_does(tg, chat_model, chats):
    base = chat_model("llama")

    def score(*flags):
        return tg.json("eval", base, "--data", chats, "--threads", 1, *flags)["loss"]

    assert score("--lower-k", 3) == score()
    assert score("--lower-k", 3, "--seq-len", 16) == score("--seq-len", 16)
    expected = assistant_loss(load(base), conversations(base), 2, "no_system").item()
    assert score("--lower-k", 2, "--system-prefill", "no_system") == pytest.approx(expected, rel=1e-5)


def test_a_completion_starts_its_turn_at_the_prompts_last_token(tg, chat_model, tmp_path):
    base = chat_model("llama")
    tokenizer = AutoTokenizer.from_pretrained(base)
    (conversation,) = conversations(base, CHATS[1:])
    prompt = tokenizer("the rain in spain").input_ids
    conversation.ids = tokenizer("the rain in spain stays").input_ids
    conversation.turns = [(len(prompt) - 1, len(prompt), len(conversation.ids))]
    data = write_lines(tmp_path / "pairs.jsonl", [{"prompt": "the rain in spain", "completion": " stays"}])
    model = load(base)
    expected = assistant_loss(model, [conversation], 1, "full").item()
    assert tg.json("eval", base, "--data", data, "--lower-k", 1)["loss"] == pytest.approx(expected, rel=1e-5)

    made = tg.json("generate", base, "--prompt", "the rain in spain", "--lower-k", 1, "--temp", 0, "--steps", 1)
    assert made["ids"] == [logits_of_turns(model, conversation, 1, "full")[0][0].argmax()]


@torch.no_grad()
def test_generation_follows_the_folders_settings_with_a_smaller_cache(tg, chat_model, trained):
    base, adapter = chat_model("llama"), trained("llama", 3)
    question = ["--chat", "--system", "be short", "--prompt", "the rain in spain", "--temp", 0, "--ignore-eos"]
    made = tg.json("generate", base, "--adapter", adapter, *question, "--steps", 8)
    (conversation,) = conversations(base, [chat("the rain in spain", system="be short")])
    model = load_peft(base, adapter / "lora")
    for token in made["ids"]:
        assert logits_of_turns(model, conversation, 1, "full", read_specials(adapter))[0][-1].argmax() == token
        conversation.add(token)
    lower = len(conversation.ids) - 1 + 3
    upper = lower - (conversation.turns[0][0] - conversation.system_end)
    assert made["cache_bytes"] == (lower + 2 * upper) * 2 * 32 * 4


def test_a_run_writes_an_llopa_folder(tg, chat_model, chats, tmp_path):
    base, out = chat_model("llama-untied-sharded"), tmp_path / "run"
    flags = ["--lower-k", 2, "--system-prefill", "no_system", "--specials", 2, "--lora-rank", 2, "--rows", "698,5"]
    tg.run("train", base, "--data", chats, "-o", out, *flags, "--steps", 2, "--lr", 0.01, *SIZES, *FAST)
    assert read_json(out / "backbone.json") == {"backbone": str(base)}
    settings = dict(line.split("=") for line in (out / "tri_info.txt").read_text().splitlines())
    fixed = {"prefill_mode": "lower", "prefill_attn": "causal", "user_prefill": "full", "no_upper_attn": "false"}
    assert settings.items() >= (fixed | {"lower_k": "2", "system_prefill": "no_system"}).items()

    model = load_peft(base, out / "lora")
    tables = torch.load(out / "embeddings.pt", weights_only=True)
    for key, layer in ("input_embeddings", model.get_input_embeddings()), ("lm_head", model.get_output_embeddings()):
        assert set((tables[key] != layer.weight).any(1).nonzero().flatten().tolist()) in ({5, 698}, {698})
        layer.weight.data = tables[key]
    expected = assistant_loss(model, conversations(base), 2, "no_system", read_specials(out)).item()
    assert tg.json("eval", base, "--adapter", out, "--data", chats)["loss"] == pytest.approx(expected, rel=1e-5)

    (out / "embeddings.pt").rename(tmp_path / "embeddings.pt")
    assert "lacks 'embeddings.pt'" in tg.fails("eval", base, "--adapter", out, "--data", chats)
    (tmp_path / "embeddings.pt").rename(out / "embeddings.pt")

    # Nothing of a replaced run may be read with the new one.
    tg.run("train", base, "--data", chats, "-o", out, "--lora-rank", 2, "--steps", 1, "--force", *SIZES, *FAST)
    assert not {"tri_info.txt", "llopa_specials.pt", "embeddings.pt", "lora/adapter_config.json"} & set(digest(out))


def test_specials_start_from_the_fit_or_from_a_file_in_the_folder(tg, chat_model, chats, tmp_path):
    base = chat_model("llama")
    command = ["train", base, "--data", chats, "--specials", 2, "--steps", 1, "--lr", 0, *SIZES, *FAST]
    tg.run(*command, "-o", tmp_path / "drawn")
    mean = weights(base)["model.embed_tokens.weight"].float().mean(0)
    assert 0 < (torch.stack(read_specials(tmp_path / "drawn")) - mean).abs().max() < 1e-4

    out = save_specials(tmp_path / "given", 2)
    tg.run("embeddings", "export", base, "-o", out)
    given, before = torch.stack(read_specials(out)), digest(out)
    assert "--force" in tg.fails(*command, "-o", out)
    assert digest(out) == before
    tg.run(*command, "-o", out, "--force")
    assert torch.stack(read_specials(out)).equal(given)
    assert digest(out)["embeddings.pt"] == before["embeddings.pt"]


@pytest.mark.parametrize("kind", ["tied", "untied"])
def test_another_programs_folder_opens_and_grows_the_model(tg, data, tmp_path, kind):
    base, best = data / "llopa" / kind / "model", copy_of(data / "llopa" / kind / "best", tmp_path / "best")
    info = "\ufeffLower_K = 1\r\n\r\nsystem_prefill=No_Bos_System\r\nno_upper_attn=0\r\nreplay_module=none"
    (best / "tri_info.txt").write_text(info, encoding="utf-8")
    model = load(base)
    tables = torch.load(best / "embeddings.pt", weights_only=True)
    model.resize_token_embeddings(405, mean_resizing=False)
    model.get_input_embeddings().weight.data = tables["input_embeddings"].float()
    model.get_output_embeddings().weight.data = tables.get("lm_head", tables["input_embeddings"]).float()
    conversation = Conversation.__new__(Conversation)
    conversation.ids, conversation.system_end, conversation.turns = [7, 404, 9, 401], 0, [(3, 4, 4)]
    flags = ["--ids", "7,404,9,401", "--temp", 0, "--steps", 4, "--ignore-eos"]
    assert "--foreign-specials" in tg.fails("generate", base, "--adapter", best, *flags)
    for token in tg.json("generate", base, "--adapter", best, *flags, *SLOTS)["ids"]:
        assert logits_of_turns(model, conversation, 1, "no_bos_system", read_specials(best))[0][-1].argmax() == token
        conversation.add(token)


@pytest.mark.parametrize("line", ["prefill_mode=periodic", "no_upper_attn=True", "replay_module=self", "lower_k=two"])
def test_a_setting_that_we_lack_is_refused_by_name(tg, chat_model, chats, tmp_path, line):
    (tmp_path / "tri_info.txt").write_text(f"system_prefill=full\n{line}\n")
    assert line.split("=")[0] in tg.fails("eval", chat_model("llama"), "--adapter", tmp_path, "--data", chats)


def test_what_does_not_fit_is_refused_before_anything_is_written(tg, chat_model, chats, tmp_path):
    base, out = chat_model("llama"), tmp_path / "out"
    mixed = write_lines(tmp_path / "mixed.jsonl", [{"messages": CHATS[1]}, {"text": "no turns"}])
    train = ["train", base, "-o", out, "--lora-rank", 2, *SLOTS]
    assert "line 2 has no prompt and answer" in tg.fails(*train, "--data", mixed, "--lower-k", 1)
    assert "line 2 has no prompt and answer" in tg.fails("eval", base, "--data", mixed, "--lower-k", 1)
    assert "a prompt and an answer" in tg.fails("forward", base, "--ids", "1,2", "-o", out, "--lower-k", 1)
    assert "3 layers, not 4" in tg.fails(*train, "--data", chats, "--lower-k", 4)
    assert "needs --lower-k" in tg.fails(*train, "--data", chats, "--system-prefill", "full")
    assert "holds 2" in tg.fails(
        *train, "--data", chats, "--specials", 3, "--adapter", save_specials(tmp_path / "a", 2)
    )
    assert "width 32" in tg.fails(*train, "--data", chats, "--adapter", save_specials(tmp_path / "b", 2, width=32))
    assert "for 5 layers" in tg.fails(
        "merge", base, "-o", out, *SLOTS, "--adapter", save_specials(tmp_path / "c", 2, layers=5)
    )
    assert not out.exists()


def test_examples(example, chat_model, chats, tmp_path):
    base = chat_model("llama")
    whole, lower = (line.split() for line in example("llopa_generate", base, 1, "the rain " * 30).split("\nLLoPA,"))
    assert int(lower[0]) < int(whole[2])
    printed = example("llopa_specials", base, 2, chats, tmp_path)
    before, after = (float(line.split()[-1]) for line in printed.splitlines())
    assert after < before
    assert len(read_specials(tmp_path)) == 3
