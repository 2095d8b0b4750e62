"""Encoders against transformers."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoModelForMaskedLM

import tokengraft
from embedding_models import FAMILIES, assert_close, make_encoder
from folders import copy_of, read_json, update_json, update_weights, weights

IDS = [0, *torch.randint(5, 150, (70,), generator=torch.Generator().manual_seed(0)).tolist(), 1, *range(5, 80), 2]


def forward(tg, model, tmp_path, *flags):
    out = tmp_path / "out.safetensors"
    tg.run("forward", model, "--ids", ",".join(map(str, IDS)), "-o", out, "--force", *flags)
    return load_file(out)


@pytest.mark.parametrize("family", FAMILIES)
def test_states_and_logits_are_transformers(tg, encoder, tmp_path, family):
    model = AutoModelForMaskedLM.from_pretrained(encoder(family))
    for ops in ("tuned", "reference"):
        result = forward(tg, encoder(family), tmp_path, "--ops", ops)
        assert_close(result["hidden"], model.base_model(torch.tensor([IDS])).last_hidden_state[0])
        assert_close(result["logits"], model(torch.tensor([IDS])).logits[0])


@pytest.mark.parametrize("ops", ["tuned", "reference"])
@pytest.mark.parametrize("family", ["roberta", "mpnet", "modernbert", "eurobert"])
def test_packed_documents_have_the_states_and_gradients_that_they_have_alone(encoder, family, ops):
    documents = [IDS[:length] for length in (140, 1, 75, 9, 100, 8)]
    model, peer = tokengraft.load_model(encoder(family), ops=ops), AutoModel.from_pretrained(encoder(family))
    rows = model.attach(rows=range(5, 150)).parameters()[0]
    hidden = model.hidden(tokengraft.Batch(documents))
    expected = torch.cat([peer(torch.tensor([ids])).last_hidden_state[0] for ids in documents])
    direction = torch.randn(hidden.shape, generator=torch.Generator().manual_seed(0))
    for states in (hidden, expected):
        states.backward(direction)
    assert_close(hidden, expected)
    assert_close(rows.grad, peer.get_input_embeddings().weight.grad[5:150])


def test_a_model_without_a_head_gives_states_alone_and_old_names_load(tg, tmp_path):
    base = make_encoder("bert", tmp_path / "base", AutoModel)
    expected = AutoModel.from_pretrained(base)(torch.tensor([IDS])).last_hidden_state[0]
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t
        for name, t in weights(base).items()
    }
    update_weights(base, dict.fromkeys(weights(base)) | old | {"embeddings.position_ids": torch.arange(160)[None]})
    result = forward(tg, base, tmp_path)
    assert result.keys() == {"hidden"}
    assert_close(result["hidden"], expected)


def test_modernberts_config_as_transformers_4_wrote_it(tg, encoder, tmp_path):
    base = copy_of(encoder("modernbert"), tmp_path / "base")
    update_json(
        base / "config.json", layer_types=None, rope_parameters=None, global_rope_theta=500.0, local_rope_theta=20.0
    )
    assert read_json(base / "config.json")["global_attn_every_n_layers"] == 2
    assert_close(
        forward(tg, base, tmp_path)["logits"], AutoModelForMaskedLM.from_pretrained(base)(torch.tensor([IDS])).logits[0]
    )


@pytest.mark.parametrize("setting", [{"is_decoder": True}, {"position_embedding_type": "relative_key"}])
def test_other_arithmetic_is_refused_by_name(tg, encoder, tmp_path, setting):
    base = copy_of(encoder("bert"), tmp_path / "base")
    update_json(base / "config.json", **setting)
    assert next(iter(setting)) in tg.fails("embed", base, "--text", "a")


def test_what_needs_a_next_token_refuses_an_encoder(tg, encoder, tmp_path):
    text, out, base = tmp_path / "text.txt", tmp_path / "out", encoder("bert")
    text.write_text("zebra zebra\n" * 9)
    for command in (
        ["generate", base, "--prompt", "a"],
        ["extend", base, "--corpus", text, "--init", "distill", "-o", out],
        ["train", base, "--data", text, "--lora-rank", 2, "--retain", 0.2, "-o", out],
        ["train", base, "--data", text, "--engram-layers", 1, "-o", out],
    ):
        assert "next token" in tg.fails(*command)
    assert list(tmp_path.iterdir()) == [text]
