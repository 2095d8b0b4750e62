"""Checkpoints are broken here as transformers, tokenizers and PEFT let their users break them."""

import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from folders import copy_of, digest, read_json, update_json, update_weights, weights

TABLE = "model.embed_tokens.weight"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TINY_KINDS = "gpt2 llama llama-untied-sharded mistral qwen2-padded qwen3 gemma3 phi-head-bias bert t5-padded".split()


def findings_of(tg, *args, code=0):
    """But for the tiny models' own: among their 697 random tokens are some that an earlier merge always takes apart."""
    found = tg.json("doctor", *args, code=code)["findings"]
    return [f for f in found if f["code"] != "unreachable-tokens" or max(f["ids"]) >= 697]


def examine(tg, *args, errors=(), warnings=()):
    """Requires exactly those codes, and returns the findings by code."""
    findings = findings_of(tg, *args, code=1 if errors else 0)
    expected = {(code, "error") for code in errors} | {(code, "warning") for code in warnings}
    assert {(f["code"], f["severity"]) for f in findings} == expected, findings
    assert all(f["message"] and f["remedy"] for f in findings)
    return {f["code"]: f for f in findings}


def fix(tg, model, warnings=()):
    before, out = digest(model), model.with_name("fixed")
    examine(tg, model, "--fix", "-o", out, warnings=warnings)
    assert digest(model) == before
    return out


def load(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, dtype="auto", output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]
    return model


def add_with_transformers(folder, tokens, resize=True, special=False, **options):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), load(folder)
    tokenizer.add_tokens(tokens, special_tokens=special)
    tokenizer.save_pretrained(folder)
    if resize:
        torch.manual_seed(0)
        model.resize_token_embeddings(len(tokenizer), **options)
        model.save_pretrained(folder)


def make_chat_model(folder, **options):
    add_with_transformers(folder, ["<|im_start|>", "<|im_end|>"], special=True, **options)
    (folder / "chat_template.jinja").write_text(CHATML)
    update_json(folder / "generation_config.json", eos_token_id=701)


def edit_json(path, change):
    content = read_json(path)
    change(content)
    path.write_text(json.dumps(content), encoding="utf-8")


@pytest.fixture
def copy(tiny, tmp_path):
    return lambda kind="llama": copy_of(tiny(kind), tmp_path / "model")


@pytest.mark.parametrize("kind", TINY_KINDS)
def test_a_model_as_transformers_writes_it_has_no_error(tg, tiny, kind):
    examine(tg, tiny(kind))


def test_a_published_model_has_no_error_and_its_idle_rows_are_named(tg, real):
    found = tg.json("doctor", real("HuggingFaceTB/SmolLM2-135M-Instruct"))["findings"]
    idle = {i for f in found if f["code"] in ("twin-rows", "untrained-rows") for i in f["ids"]}
    assert set(range(7, 17)) <= idle and not {0, 1, 2} & idle  # <gh_stars> and on; not the chat's tokens.


def test_tokens_added_without_a_resize_get_rows(tg, copy):
    model = copy("qwen3")
    add_with_transformers(model, ["<a>", "<b>"], resize=False)
    assert examine(tg, model, errors=["ids-without-rows"])["ids-without-rows"]["ids"] == [700, 701]
    assert "ids-without-rows" in tg.run("doctor", model, "--quick", code=1).stdout
    fixed = load(fix(tg, model, warnings=["untrained-rows"]))
    assert fixed(torch.tensor([[700, 701]])).logits.shape[-1] == 702
    assert torch.equal(fixed.state_dict()[TABLE][:700], weights(model)[TABLE])


def test_a_resize_that_missed_the_config_the_head_and_its_bias(tg, copy):
    model = copy("phi-head-bias")
    add_with_transformers(model, ["<a>"], resize=False)
    old = weights(model)
    update_weights(model, {TABLE: torch.cat([old[TABLE], old[TABLE][:1] * 0.5])})
    examine(tg, model, errors=["config-vocab-size", "table-size"])
    head = load(fix(tg, model, warnings=["untrained-rows"])).lm_head
    assert torch.equal(head.weight[:700], old["lm_head.weight"]) and head.bias.shape == (701,)


def test_stale_special_ids_follow_the_tokenizer(tg, copy):
    model = copy()
    update_json(model / "config.json", bos_token_id=5, pad_token_id=9000)
    update_json(model / "generation_config.json", eos_token_id=[17, 18])
    edit_json(model / "tokenizer.json", lambda t: t["post_processor"]["special_tokens"]["<|bos|>"].update(ids=[3]))
    examine(tg, model, errors=["stale-special-id", "special-id-out-of-range", "stale-tokenizer-id"])
    out = fix(tg, model)
    config = load(out).config
    assert (config.bos_token_id, config.pad_token_id) == (697, 699)
    assert GenerationConfig.from_pretrained(out).eos_token_id == 698
    assert AutoTokenizer.from_pretrained(out).encode("") == [697]


def test_an_edit_reports_a_fault_that_it_carries_over(tg, copy, tmp_path):
    model = copy()
    assert "doctor" not in tg.run("add-tokens", model, "--token", "<a>", "-o", tmp_path / "a").stderr
    update_json(model / "config.json", bos_token_id=5)
    assert "[stale-special-id]" in tg.run("add-tokens", model, "--token", "<a>", "-o", tmp_path / "b").stderr


def test_a_new_end_token_must_stop_generation(tg, copy):
    model = copy()
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.eos_token = "<|pad|>"
    tokenizer.save_pretrained(model)
    examine(tg, model, errors=["end-token-ignored"], warnings=["stale-special-id"])
    assert GenerationConfig.from_pretrained(fix(tg, model, warnings=["stale-special-id"])).eos_token_id == [699, 698]


def test_side_files_left_from_before_an_edit(tg, copy):
    model = copy("gpt2")
    Tokenizer.from_file(str(model / "tokenizer.json")).model.save(str(model))
    examine(tg, model)
    edit_json(model / "vocab.json", lambda vocab: vocab.update({"a": vocab["b"], "b": vocab["a"]}))
    update_json(model / "added_tokens.json", **{"<|pad|>": 3})
    torch.save({"transformer.wte.weight": torch.ones(650, 64)}, model / "pytorch_model.bin")
    found = findings_of(tg, model, code=1)
    assert [(f["code"], f["message"].split()[0]) for f in found] == [
        ("stale-side-file", "vocab.json"),
        ("stale-side-file", "added_tokens.json"),
        ("stale-weights", "pytorch_model.bin"),
    ]
    assert not {"vocab.json", "added_tokens.json", "pytorch_model.bin"} & set(digest(fix(tg, model)))


def test_a_sentencepiece_model_must_hold_the_vocabulary(tg, real, copy):
    model, t5 = copy("t5-padded"), real("google-t5/t5-small", weights=False)
    (model / "spiece.model").write_bytes((t5 / "spiece.model").read_bytes())
    assert "32000 pieces" in examine(tg, model, warnings=["stale-side-file"])["stale-side-file"]["message"]


@pytest.mark.parametrize("first_id", [700, 697])
def test_merges_appended_past_added_tokens_move_them(tg, copy, first_id):
    model = copy("qwen2-padded")

    def append(tokenizer):
        tokenizer["model"]["vocab"]["QZ"] = first_id
        tokenizer["model"]["merges"].append(["Q", "Z"])

    edit_json(model / "tokenizer.json", append)
    assert Tokenizer.from_file(str(model / "tokenizer.json")).token_to_id("<|bos|>") == 698
    found = {f["code"]: f for f in tg.json("doctor", model, code=1)["findings"]}
    assert found["moved-added-token"]["fixable"] == (first_id == 700)
    if first_id == 697:
        assert not any(f["fixable"] for f in found.values())
    else:
        tokenizer = Tokenizer.from_file(str(fix(tg, model, warnings=["untrained-rows"]) / "tokenizer.json"))
        assert tokenizer.encode("QZ<|pad|>").ids == [697, 700, 699]


def test_a_stored_head_that_the_config_ties_is_untied(tg, copy):
    model = copy()
    table = weights(model)[TABLE]
    update_weights(model, {"lm_head.weight": table})
    examine(tg, model)
    update_weights(model, {"lm_head.weight": table.flip(0)})
    examine(tg, model, errors=["broken-tie"])
    fixed = load(fix(tg, model))
    assert not fixed.config.tie_word_embeddings and torch.equal(fixed.lm_head.weight, table.flip(0))
    update_weights(model, {"lm_head.weight": None})
    update_json(model / "config.json", tie_word_embeddings=False)
    examine(tg, model, errors=["missing-head"])


def test_rows_that_are_nan_zero_or_twins(tg, copy):
    model = copy()
    table = weights(model)[TABLE]
    table[10, 3], table[11, 0], table[20], table[699], table[31] = float("nan"), float("inf"), 0, 0, table[30]
    update_weights(model, {TABLE: table})
    found = examine(tg, model, errors=["non-finite-rows"], warnings=["zero-rows", "twin-rows"])
    assert [found[code]["ids"] for code in ("non-finite-rows", "zero-rows", "twin-rows")] == [[10, 11], [20], [31]]
    out = fix(tg, model, warnings=["twin-rows", "untrained-rows"])
    changed = (weights(out)[TABLE] != table).any(1).nonzero().flatten().tolist()
    assert changed == read_json(out / "tokengraft.json")["new_ids"] == [10, 11, 20]
    update_weights(out, {"model.norm.weight": torch.full((64,), float("nan"))})
    examine(tg, out, errors=["non-finite-weights"], warnings=["twin-rows", "untrained-rows"])


def test_tokens_on_spare_rows_that_nobody_initialised(tg, copy):
    model = copy("qwen2-padded")
    add_with_transformers(model, ["<a>"], resize=False)
    assert examine(tg, model, warnings=["zero-rows"])["zero-rows"]["ids"] == [700]


def test_rows_that_transformers_drew_at_random(tg, copy):
    model = copy()
    add_with_transformers(model, ["<a>", "<b>"], mean_resizing=False)
    assert examine(tg, model, warnings=["untrained-rows"])["untrained-rows"]["ids"] == [700, 701]


def test_pasted_tokens_are_unreachable(tg, copy):
    model = copy("qwen2-padded")
    edit_json(
        model / "tokenizer.json",
        lambda t: t["model"]["vocab"].update({a["content"]: a["id"] for a in t["added_tokens"]} | {"QZX": 700}),
    )
    bpe = Tokenizer.from_file(str(model / "tokenizer.json")).model
    theirs = [i for i in [*range(697), 700] if len(bpe.tokenize(bpe.id_to_token(i))) > 1]
    assert 700 in theirs
    assert examine(tg, model, warnings=["unreachable-tokens", "zero-rows"])["unreachable-tokens"]["ids"] == theirs


def test_an_added_word_with_an_accent_decodes_again(tg, copy):
    model = copy()
    add_with_transformers(model, ["café"])
    assert AutoTokenizer.from_pretrained(model).decode([700]) != "café"
    rest = ["matches-inside-words", "untrained-rows"]
    examine(tg, model, warnings=["round-trip", *rest])
    out = fix(tg, model, warnings=rest)
    assert AutoTokenizer.from_pretrained(out).decode([700]) == "café"
    update_json(out / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    assert AutoTokenizer.from_pretrained(out).decode([700]) != "café"
    examine(tg, out, warnings=["tokenizer-class", *rest])


def test_an_added_word_that_eats_its_space(tg, copy):
    from tokenizers import AddedToken

    model = copy()
    add_with_transformers(model, [AddedToken("graft", lstrip=True, single_word=True)])
    assert "'agraft a'" in examine(tg, model, warnings=["round-trip", "untrained-rows"])["round-trip"]["message"]


def test_a_chat_template_pasted_onto_a_base_model(tg, copy):
    model = copy()
    (model / "chat_template.jinja").write_text(CHATML)
    assert "<|im_end|>" in examine(tg, model, warnings=["chat-marker-split"])["chat-marker-split"]["message"]
    (model / "chat_template.jinja").write_text(CHATML.replace("im_start", "bos").replace("im_end", "pad"))
    examine(tg, model, errors=["end-token-ignored"], warnings=["pad-is-end-token"])


def test_untrained_chat_tokens_are_found_before_training_and_its_fix_clears_them(tg, copy, tmp_path):
    model, data, adapter = copy("qwen3"), tmp_path / "chats.jsonl", tmp_path / "adapter"
    make_chat_model(model)
    found = examine(tg, model, errors=["untrained-chat-token"], warnings=["untrained-rows"])
    assert found["untrained-chat-token"]["ids"] == [700, 701]

    data.write_text(json.dumps({"messages": [{"role": r, "content": "the rain"} for r in ("user", "assistant") * 2]}))
    train = ["train", model, "--data", data, "--lora-rank", 2, "--steps", 4, "--lr", 0.02]
    message = tg.fails(*train, "-o", adapter, "--rows", "3,700")
    assert "'<|im_end|>'" in message and "<|im_start|>" not in message and "--rows 3,700,701 " in message
    assert not adapter.exists()
    tg.run(*train, "-o", tmp_path / "lora", "--allow-untrained-tokens")
    examine(tg, tmp_path / "lora", errors=["untrained-chat-token"], warnings=["untrained-rows"])
    tg.run(*train, "-o", adapter, "--rows", "700,701")
    examine(tg, model, "--adapter", adapter)


def save_peft(model, folder, fill=0.01, **options):
    torch.manual_seed(0)
    peft = get_peft_model(load(model), LoraConfig(r=2, **{"target_modules": ["q_proj"]} | options))
    with torch.no_grad():
        for name, parameter in peft.named_parameters():
            if "lora_B" in name:
                parameter.fill_(fill)
            elif parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter) * 0.05)
    peft.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    "kind, options, errors, warnings",
    [
        ("llama", {}, [], []),
        ("llama", {"fill": 0}, [], ["adapter-untrained"]),
        ("llama", {"fill": float("nan")}, ["adapter-non-finite"], []),
        ("llama", {"modules_to_save": ["embed_tokens"]}, [], ["adapter-breaks-tie"]),
        ("llama", {"use_dora": True, "modules_to_save": ["norm"]}, [], []),
        ("qwen3", {"target_modules": ["embed_tokens"]}, [], []),
        ("llama", {"init_lora_weights": "olora"}, [], ["not-checked"]),
        ("qwen3", {"trainable_token_indices": [5]}, [], ["adapter-skips-head"]),
        (
            "phi-head-bias",
            {"trainable_token_indices": {"embed_tokens": [5], "lm_head": [5]}},
            [],
            ["adapter-head-bias"],
        ),
    ],
)
def test_adapters_that_peft_wrote(tg, tiny, tmp_path, kind, options, errors, warnings):
    adapter = save_peft(tiny(kind), tmp_path / "adapter", **options)
    examine(tg, tiny(kind), "--adapter", adapter, errors=errors, warnings=warnings)


def test_an_adapter_for_another_model(tg, tiny, copy, tmp_path):
    grown = copy()
    add_with_transformers(grown, ["<a>"])
    adapter = save_peft(grown, tmp_path / "adapter", trainable_token_indices=[700])
    update_json(adapter / "adapter_config.json", base_model_name_or_path="elsewhere")
    message = examine(tg, tiny("llama"), "--adapter", adapter, errors=["adapter-mismatch"])["adapter-mismatch"][
        "message"
    ]
    assert "701" in message and "700" in message
    examine(tg, tiny("gpt2"), "--adapter", save_peft(grown, tmp_path / "lora"), errors=["adapter-mismatch"])


def test_what_cannot_be_read_is_a_finding_and_the_rest_is_still_checked(tg, copy):
    model = copy()
    (model / "tokenizer.json").write_text("{")
    update_json(model / "config.json", vocab_size=5)
    examine(tg, model, errors=["damaged-file", "config-vocab-size"])
    update_weights(model, {TABLE: torch.zeros(700, 64, dtype=torch.int8)})
    assert (
        "quantised" in examine(tg, model, errors=["damaged-file"], warnings=["not-checked"])["not-checked"]["message"]
    )


def test_bad_usage_writes_nothing(tg, copy, tmp_path):
    model = copy()
    before = digest(tmp_path)
    assert "-o" in tg.fails("doctor", model, "--fix")
    assert "--fix" in tg.fails("doctor", model, "-o", tmp_path / "out")
    tg.fails("doctor", model, "--fix", "-o", model, "--force")
    tg.fails("doctor", model, "--report", model / "config.json", "--force")
    assert "nowhere" in tg.fails("doctor", model, "--adapter", tmp_path / "nowhere")
    assert digest(tmp_path) == before


def test_a_config_is_not_restated_for_a_table_that_was_cut(tg, copy):
    model = copy("qwen3")
    update_weights(model, {TABLE: weights(model)[TABLE][:697]})
    found = {f["code"]: f for f in findings_of(tg, model, code=1)}
    assert not found["config-vocab-size"]["fixable"]


def test_an_adapters_folder_alone_is_checked_with_the_base_that_it_names(tg, tiny, tmp_path):
    (tmp_path / "pairs.jsonl").write_text('{"prompt": "the rain", "completion": " in spain"}')
    train = ["train", tiny("qwen3"), "--data", tmp_path / "pairs.jsonl", "--lr", 0, "-o"]
    tg.run(*train, tmp_path / "llopa", "--lower-k", 1, "--lora-rank", 2)
    examine(tg, tmp_path / "llopa", warnings=["adapter-untrained"])
    tg.run(*train, tmp_path / "engram", "--engram-layers", 1)
    assert "--adapter" in tg.fails("doctor", tmp_path / "engram")
