"""The files of an LLoPA folder, saved from and loaded into our own Model."""

import pytest
import torch

import tokengraft
from embedding_models import assert_close
from folders import copy_of
from llopa_reference import TEMPLATE
from training import IDS, load, load_peft, their_logits

ROWS = [698, 5, 17]
CHAT = [{"messages": [{"role": "user", "content": "the rain"}, {"role": "assistant", "content": "a town"}]}]


def moved(adapter):
    for parameter in adapter.parameters():
        parameter.data.add_(torch.randn_like(parameter) * 0.1)
    return adapter


@pytest.mark.parametrize("weights", [None, "q8"])
@pytest.mark.parametrize("kind", ["llama", "llama-untied-sharded"])
def test_trained_rows_are_saved_and_load_with_or_without_an_adapter(tiny, tmp_path, kind, weights):
    model = tokengraft.load_model(tiny(kind), weights=weights)
    adapter = moved(model.attach(rows=ROWS))
    assert tokengraft.save_embedding_layer(model, tmp_path / "best") is True
    adapter.save(tmp_path / "adapter")
    peer, saved = (
        load_peft(tiny(kind), tmp_path / "adapter").merge_and_unload(),
        torch.load(tmp_path / "best/embeddings.pt"),
    )
    assert saved["input_embeddings"].equal(peer.get_input_embeddings().weight)
    assert saved.get("lm_head", saved["input_embeddings"]).equal(peer.get_output_embeddings().weight)

    trained, alone = model.logits(IDS), model.logits(IDS, adapter=None)
    assert tokengraft.load_embedding_layer(moved(adapter), tmp_path / "best") is True
    assert model.logits(IDS).equal(trained) and model.logits(IDS, adapter=None).equal(alone)
    for parts in (None, dict(lora_rank=2), dict(rows=[5, 6])):
        fresh = tokengraft.load_model(tiny(kind), weights=weights)
        if parts:
            fresh.attach(**parts)
        assert tokengraft.load_embedding_layer(fresh, tmp_path / "missing") is False
        assert tokengraft.load_embedding_layer(fresh, tmp_path / "best") is True
        assert_close(fresh.logits(IDS), trained, 0.01 if weights else 1e-4)


def test_a_model_without_an_adapter_takes_the_files_size(tiny, tmp_path):
    peer = load(tiny("llama"))
    peer.resize_token_embeddings(702, mean_resizing=False)
    tokengraft.save_embedding_layer(peer, tmp_path)
    model, ids = tokengraft.load_model(tiny("llama")), [*IDS, 701]
    adapter = model.attach(lora_rank=2)
    with pytest.raises(tokengraft.Error, match="702 rows"):
        tokengraft.load_embedding_layer(model, tmp_path)
    adapter.detach()
    assert tokengraft.load_embedding_layer(model, tmp_path) is True
    assert_close(model.logits(ids), their_logits(peer, ids))


def test_specials_are_saved_drawn_anew_and_loaded(tiny, tmp_path):
    base = copy_of(tiny("llama"), tmp_path / "base")
    (base / "chat_template.jinja").write_text(TEMPLATE)
    model = tokengraft.load_model(base)
    assert tokengraft.save_llopa_specials(model, tmp_path) is False
    adapter, batch = moved(model.attach(specials=3, lower_k=1)), model.batch(CHAT)
    trained = model.loss(batch)
    assert tokengraft.save_llopa_specials(model, tmp_path) is True
    assert torch.stack(torch.load(tmp_path / "llopa_specials.pt")["tensors"]).equal(torch.stack(adapter.parameters()))
    assert tokengraft.init_llopa_specials_with_mean(model) is True and model.loss(batch) != trained
    assert tokengraft.load_llopa_specials(adapter, tmp_path) is True and model.loss(batch) == trained
