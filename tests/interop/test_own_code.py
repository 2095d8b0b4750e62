"""Models whose config names code of their own."""

import pytest

from folders import copy_of, read_json, update_json

FLAGS = ["--ids", "5,6,7", "--steps", 4]


def generated(tg, model, *flags):
    return tg.json("generate", model, *FLAGS, *flags)["ids"]


@pytest.mark.parametrize(
    ("kind", "classes"),
    [
        ("qwen2-padded", {"AutoModel": "modeling_qwen.Qwen2Model"}),
        ("llama", {"AutoModelForCausalLM": "some/one--modeling_llama.LlamaForCausalLM"}),
        ("phi3", {"AutoModelForCausalLM": "some/one--modeling_phi3.Phi3ForCausalLM"}),
        ("phi3", {"AutoModel": "modeling_phi3.Phi3Model"}),
    ],
)
def test_it_runs_as_the_stock_architecture_only_if_the_user_says_so(tg, tiny, tmp_path, kind, classes):
    model, stock = copy_of(tiny(kind), tmp_path / "model"), tmp_path / "stock"
    update_json(model / "config.json", auto_map=classes)
    for command in ["generate", *FLAGS], ["embed", "--text", "a"], ["convert", "-o", tmp_path / "m.gguf"]:
        message = tg.fails(command[0], model, *command[1:])
        assert next(iter(classes.values())) in message and "--stock-architecture" in message
    expected = generated(tg, tiny(kind))
    assert generated(tg, model, "--stock-architecture") == expected

    tg.run("add-tokens", model, "--token", "<a>", "-o", tmp_path / "edited")
    assert read_json(tmp_path / "edited/config.json")["auto_map"] == classes
    tg.run("convert", model, "--stock-architecture", "-o", stock)
    assert generated(tg, stock) == expected


@pytest.mark.parametrize("owner", ["", "microsoft/Phi-3-mini-4k-instruct--"])
def test_the_code_that_transformers_took_over_is_known(tg, tiny, tmp_path, owner):
    model = copy_of(tiny("phi3"), tmp_path / "model")
    classes = {"AutoConfig": "configuration_phi3.Phi3Config", "AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}
    update_json(model / "config.json", auto_map={key: owner + name for key, name in classes.items()})
    assert generated(tg, model) == generated(tg, tiny("phi3"))
