"""The Python package on live transformers and PEFT models."""

import copy

import peft
import pytest
import torch
import transformers

import check_edit
import tokengraft
from edit_cases import GPT2, SMOL, TINY, faults, prose
from training import IDS, load, their_logits

pytestmark = pytest.mark.filterwarnings("ignore")
ADAPTERS = {
    "lora": {},
    "lora-on-tables": dict(target_modules=["embed_tokens", "lm_head", "q_proj"]),
    "whole-tables": dict(modules_to_save=["embed_tokens", "lm_head"]),
    "token-rows": dict(trainable_token_indices=[5, 17]),
}


def adapted(folder, name):
    """With an adapter that changes the logits."""
    torch.manual_seed(0)
    model = peft.get_peft_model(load(folder), peft.LoraConfig(**{"target_modules": ["q_proj"]} | ADAPTERS[name]))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    return model


def state(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("kind", TINY)
def test_adding_in_place_is_adding_to_the_folder(tg, tiny, tmp_path, kind):
    model, tokenizer, _ = check_edit.load(tiny(kind))
    table = model.get_input_embeddings().weight
    edit = tokengraft.add_tokens_in_place(model, tokenizer, ["<tool>", "raining"], multiple_of=32)
    assert model.get_input_embeddings().weight is table
    assert model.get_input_embeddings().num_embeddings == len(table) == edit.new_rows
    assert tokenizer.encode("<tool>raining", add_special_tokens=False) == list(edit.added.values()) == [700, 701]
    model.save_pretrained(tmp_path / "live")
    tokenizer.save_pretrained(tmp_path / "live")
    assert faults(tiny(kind), tmp_path / "live") == []
    tg.run(
        "add-tokens", tiny(kind), "--token", "<tool>", "--token", "raining", "--multiple-of", 32, "-o", tmp_path / "f"
    )
    torch.testing.assert_close(state(model), state(check_edit.load(tmp_path / "f")[0]))


PLANS = {
    "prune": lambda base, donor: tokengraft.prune(base, size=400),
    "transplant": lambda base, donor: tokengraft.transplant(base, donor),
    "extend": lambda base, donor: tokengraft.extend(base, texts=[prose()], count=20),
    "resize": lambda base, donor: tokengraft.resize(base, 720),
}


@pytest.mark.parametrize("kind", ["llama", "llama-untied-sharded"])
@pytest.mark.parametrize("name", PLANS)
def test_every_edit_does_to_a_live_model_what_it_does_to_the_folder(tiny, around, tmp_path, kind, name):
    folder, donor = tiny(kind), around(GPT2)
    tokengraft.save(tokengraft.apply(PLANS[name](folder, donor), folder), tmp_path / "stored")
    right, right_tokenizer, _ = check_edit.load(tmp_path / "stored")

    model, tokenizer, _ = check_edit.load(folder)
    assert tokengraft.apply(PLANS[name](tokengraft.checkpoint_of(model, tokenizer), donor), model, tokenizer) is model
    assert tokenizer.get_vocab() == right_tokenizer.get_vocab()
    for live in model, tokengraft.apply(PLANS[name](folder, donor), check_edit.load(folder)[0]):
        torch.testing.assert_close(state(live), state(right), atol=1e-2, rtol=1e-2)
        assert live.get_input_embeddings().padding_idx == right.get_input_embeddings().padding_idx
        assert live.generation_config.eos_token_id == right.generation_config.eos_token_id
        assert live.config.vocab_size == right.config.vocab_size


def test_a_peft_model_is_pruned_with_its_lora_unless_its_trained_rows_would_move(tiny):
    folder = tiny("llama-untied-sharded")
    edit, model = tokengraft.prune(folder, size=400), adapted(folder, "lora-on-tables")
    kept = [old for old, new in enumerate(edit.old_to_new) if new >= 0]
    before = their_logits(model, [697, 5])[:, kept]
    torch.testing.assert_close(their_logits(tokengraft.apply(edit, model), [edit.old_to_new[697], 5]), before)

    rows = peft.get_peft_model(load(folder), peft.LoraConfig(target_modules=["q_proj"], trainable_token_indices=[698]))
    with pytest.raises(tokengraft.Error, match="rows that PEFT trains"):
        tokengraft.apply(edit, rows)


def test_a_real_model_takes_a_new_end_token(real):
    model, tokenizer = load(real(SMOL)), transformers.AutoTokenizer.from_pretrained(real(SMOL))
    tokenizer.padding_side, template = "left", tokenizer.chat_template
    (end,) = tokengraft.add_tokens_in_place(model, tokenizer, [], roles={"eos": "<|stop|>"}).new_ids
    assert tokenizer.eos_token_id == model.config.eos_token_id == end == 49152
    assert model.generation_config.eos_token_id == [end, 2]
    assert (tokenizer.padding_side, tokenizer.chat_template) == ("left", template)
    batch = tokenizer("Hello<|stop|>", return_tensors="pt")
    model(**batch, labels=batch.input_ids).loss.backward()
    assert model.get_input_embeddings().weight.grad[end].any()


def test_a_further_table_grows_too(tiny, tmp_path):
    sizes = dict(d_model=16, encoder_layers=1, decoder_layers=1, encoder_ffn_dim=8, decoder_ffn_dim=8)
    model = transformers.BartForConditionalGeneration(transformers.BartConfig(vocab_size=700, **sizes))
    other = copy.deepcopy(model)
    tokengraft.add_tokens_in_place(model, transformers.AutoTokenizer.from_pretrained(tiny("llama")), ["<a>"])
    assert tokengraft.save_embedding_layer(model, tmp_path) and tokengraft.load_embedding_layer(other, tmp_path)
    assert other.final_logits_bias.shape == (1, 701)
    assert torch.equal(their_logits(other.eval(), [0, 700]), their_logits(model.eval(), [0, 700]))


@pytest.mark.parametrize("kind", ["llama", "llama-untied-sharded"])
@pytest.mark.parametrize("name", ADAPTERS)
def test_a_peft_model_grows_saves_and_loads(tiny, tmp_path, kind, name):
    model, other = adapted(tiny(kind), name), adapted(tiny(kind), name)
    before = their_logits(model)
    tokengraft.add_tokens_in_place(model, transformers.AutoTokenizer.from_pretrained(tiny(kind)), ["<a>", "<b>"])
    torch.testing.assert_close(their_logits(model)[:, :700], before)
    assert tokengraft.save_embedding_layer(model, tmp_path) and tokengraft.load_embedding_layer(other, tmp_path)
    ids = [*IDS, 701, 700]
    torch.testing.assert_close(their_logits(other, ids), their_logits(model, ids))
    other(torch.tensor([ids]), labels=torch.tensor([ids])).loss.backward()


def test_embeddings_that_do_not_fit_change_nothing(tiny, tmp_path):
    model = load(tiny("llama-untied-sharded"))
    before, file = state(model), tmp_path / "embeddings.pt"
    assert not tokengraft.load_embedding_layer(model, tmp_path)
    assert not tokengraft.save_embedding_layer(torch.nn.Linear(2, 2), tmp_path)
    for include, keys in [(True, ["input_embeddings", "lm_head"]), (False, ["input_embeddings"])]:
        assert tokengraft.save_embedding_layer(model, tmp_path, include_lm_head=include)
        assert list(torch.load(file, weights_only=True)) == keys
    torch.save({"input_embeddings": torch.ones(710, 64), "lm_head": torch.ones(710, 63)}, file)
    with pytest.raises(tokengraft.Error, match=r"\[710, 63\]"):
        tokengraft.load_embedding_layer(model, tmp_path)
    file.write_bytes(file.read_bytes()[:300])
    with pytest.raises(tokengraft.Error, match="embeddings.pt"):
        tokengraft.load_embedding_layer(model, tmp_path)
    torch.testing.assert_close(state(model), before, rtol=0, atol=0)
    assert model.config.vocab_size == 700


def give_specials(holder, count):
    holder.llopa_num_specials = count
    holder.llopa_specials = torch.nn.ParameterList(torch.zeros(count, 64) for _ in range(3))
    return holder.llopa_specials


@pytest.mark.parametrize("where", ["", "base_model", "base_model.model.model"])
def test_specials_are_drawn_saved_and_loaded(tiny, tmp_path, where):
    model, other = adapted(tiny("llama"), "lora"), load(tiny("gpt2"))
    assert not tokengraft.init_llopa_specials_with_mean(model) and not tokengraft.save_llopa_specials(model, tmp_path)
    specials = give_specials(model.get_submodule(where), 2)
    assert not tokengraft.load_llopa_specials(model, tmp_path)
    assert tokengraft.init_llopa_specials_with_mean(model, chunk_size=100)
    assert 0 < (specials[2] - model.get_input_embeddings().weight.mean(0)).abs().max() < 1e-4
    assert tokengraft.save_llopa_specials(model, tmp_path)
    stored = torch.load(tmp_path / "llopa_specials.pt", weights_only=True)
    torch.testing.assert_close(stored, {"llopa_num_specials": 2, "llopa_num_layers": 3, "tensors": list(specials)})

    assert not tokengraft.load_llopa_specials(other, tmp_path)
    wrong = give_specials(other.transformer, 5)
    with pytest.raises(tokengraft.Error, match=r"\[2, 64\]"):
        tokengraft.load_llopa_specials(other, tmp_path)
    assert not any(layer.any() for layer in wrong)
    right = give_specials(other.transformer, 2)
    assert tokengraft.load_llopa_specials(other, tmp_path)
    assert all(map(torch.equal, right, specials))


def test_the_backbone_is_named(tmp_path):
    tokengraft.write_backbone_ref(tmp_path, "")
    assert tokengraft.read_backbone_ref(tmp_path) is None
    for name in ("org/first", "org/módel"):
        tokengraft.write_backbone_ref(str(tmp_path), name)
        assert tokengraft.read_backbone_ref(tmp_path) == name
    (tmp_path / "backbone.json").write_text('{"backbone": ""}')
    assert tokengraft.read_backbone_ref(tmp_path) is None
    (tmp_path / "backbone.json").write_text("{")
    with pytest.raises(tokengraft.Error, match="backbone.json"):
        tokengraft.read_backbone_ref(tmp_path)


def test_a_module_of_ones_own_needs_only_its_getters(tiny, tmp_path):
    model = torch.nn.ModuleDict({"lookup": torch.nn.Embedding(700, 8), "guess": torch.nn.Linear(8, 700)})
    model.get_input_embeddings, model.get_output_embeddings = lambda: model.lookup, lambda: model.guess
    assert tokengraft.save_embedding_layer(model, tmp_path)
    before = state(model)
    tokengraft.add_tokens_in_place(model, transformers.AutoTokenizer.from_pretrained(tiny("llama")), ["<a>"])
    assert model.guess(model.lookup(torch.tensor(700))).shape == (model.guess.out_features,) == (701,)
    assert tokengraft.load_embedding_layer(model, tmp_path)
    torch.testing.assert_close(state(model), before, rtol=0, atol=0)
