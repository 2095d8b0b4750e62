"""PEFT's other LoRAs: each runs, has PEFT's gradients, is written back, and merges."""

import shutil

import peft
import pytest
import torch
import transformers
from peft import LoraConfig
from safetensors.torch import load_file, save_file

import tokengraft
from edit_cases import prose, write
from folders import digest, read_json, update_json, weights
from training import (
    EXPERT_FORMS,
    distance,
    load,
    load_peft,
    metrics,
    our_logits,
    swap_factors,
    their_logits,
    their_loss,
    write_ids,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
DOCUMENTS = [[697, 5, 17, 698, 40, 41, 5, 17, 3, 12], [41, 3, 9]]
"""Without the padding id, whose input row transformers gives no gradient."""
IDS = DOCUMENTS[0]
FAST = ["--seq-len", 32, "--batch-size", 1, "--threads", 1, "--no-sync"]

DENSE, TIED, EXPERTS = "qwen3", "llama", "qwen3-moe"
QV = ["q_proj", "v_proj"]
PATTERNS = dict(rank_pattern={"v_proj": 5, r"^model\.layers\.1\..*": 2}, alpha_pattern={r"0\.self_attn\.[qk]_proj": 20})
SHARED = dict(target_modules=["embed_tokens", "v_proj"], ensure_weight_tying=True)
CASES = {
    **{f"dora-{kind}": (kind, dict(target_modules=[*QV, "o_proj"], use_dora=True)) for kind in (DENSE, TIED, EXPERTS)},
    "dora-transposed-with-biases": ("gpt2", dict(target_modules="all-linear", use_dora=True, bias="all")),
    "dora-table-and-head": (DENSE, dict(target_modules=["embed_tokens", "lm_head"], use_dora=True)),
    "dora-shared-with-head": (TIED, SHARED | dict(use_dora=True)),
    **{
        f"patterns-{kind}": (kind, dict(target_modules=[*QV, "k_proj"], use_rslora=kind == TIED, **PATTERNS))
        for kind in (DENSE, TIED, EXPERTS)
    },
    **{f"table-{kind}": (kind, dict(target_modules=["embed_tokens"])) for kind in (DENSE, TIED, EXPERTS)},
    "table-shared-with-head": (TIED, SHARED),
    "table-shared-at-another-rank": (TIED, SHARED | dict(rank_pattern={"embed_tokens": 5})),
    "table-shared-at-another-alpha": (TIED, SHARED | dict(alpha_pattern={"embed_tokens": 9})),
    "table-apart-from-tied-head": ("gpt2", dict(target_modules=["wte", "wpe", "lm_head"])),
    "table-beside-saved-head": (TIED, dict(target_modules=["embed_tokens"], modules_to_save=["lm_head"])),
    "tables-scaled": ("gemma4-text", dict(target_modules=["embed_tokens", "embed_tokens_per_layer"])),
    "experts-by-default": (EXPERTS, dict(target_modules="all-linear")),
    "experts-by-default-renamed": ("mixtral", dict(target_modules="all-linear")),
    "router-with-bias": ("gpt-oss", dict(target_modules=QV, target_parameters=["router.weight"], bias="lora_only")),
    "parameter-of-transposed-layer": ("gpt2", dict(target_modules=[], target_parameters=["attn.c_proj.weight"])),
    "biases-dense": ("pythia", dict(target_modules=["dense"], bias="all", modules_to_save=["layers.1.mlp"])),
    "biases-tied": ("gpt2", dict(target_modules=["c_fc"], bias="lora_only", lora_bias=True)),
    "biases-experts": ("gpt-oss", dict(target_modules=QV, bias="all", lora_bias=True)),
    "modules-dense": (DENSE, dict(target_modules=QV, modules_to_save=["norm", "q_norm", "k_proj", "layers.1"])),
    "modules-tied": ("gemma3", dict(target_modules=QV, modules_to_save=["norm", "input_layernorm", "mlp"])),
    "modules-transposed": ("gpt2", dict(modules_to_save=["ln_1", "wpe", "h.0.mlp"], trainable_token_indices=[5])),
    "modules-experts": ("mixtral", dict(target_modules=QV, modules_to_save=["norm", "layers.1.mlp"])),
    "modules-with-a-buffer": ("gemma4-text", dict(target_modules=QV, modules_to_save=["layers.0"])),
    "modules-stacked-experts": ("gpt-oss", dict(target_modules=QV, modules_to_save=["layers.0.mlp"])),
    "modules-with-sinks": ("gpt-oss", dict(target_modules=QV, modules_to_save=["layers.0.self_attn"])),
    "modules-convolution": ("lfm2", dict(target_modules=["in_proj"], modules_to_save=["conv.conv"])),
    "modules-delta-net": ("qwen3.5-text", dict(target_modules=["up_proj"], modules_to_save=["layers.0.linear_attn"])),
    "modules-delta-nets-taps": ("qwen3.5-text", dict(target_modules=["in_proj_qkv"], modules_to_save=["conv1d"])),
}


def moved(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        if parameter.requires_grad:
            parameter.data.add_(torch.randn(parameter.shape) * 0.05)
    return module


def made_by_peft(model, folder, **options):
    tuned = moved(peft.get_peft_model(model, LoraConfig(r=3, lora_alpha=4, **options))).eval()
    tuned.save_pretrained(folder)
    return tuned


def assert_same_gradients(adapter, tuned):
    """Values say which tensor is which. PEFT has two gradients for a factor that a tied head shares."""
    left = [each for each in tuned.parameters() if each.grad is not None]
    largest = max(each.grad.abs().max() for each in left)
    for name, ours in adapter.named_parameters():
        forms = EXPERT_FORMS if ours.dim() == 3 and name.startswith("lora.") else [torch.clone, torch.t]
        form, theirs = next(
            (form, each)
            for form in forms
            for each in left
            if each.shape == form(ours).shape and each.allclose(form(ours), atol=1e-6)
        )
        shared = [each for each in left if each.data_ptr() == theirs.data_ptr()]
        gradient = sum(each.grad if each is theirs else each.grad.T for each in shared)
        # A softmax ignores a bias on the keys, whose gradient is therefore noise.
        if gradient.abs().max() > 1e-6 * largest:
            assert distance(form(ours.grad), gradient) < 1e-4, name
        left = [each for each in left if each.data_ptr() != theirs.data_ptr()]
    assert not left


def assert_runs_trains_and_merges(base, tuned, folder, out):
    theirs = their_logits(tuned, IDS)
    their_loss(tuned, [(ids, 1) for ids in DOCUMENTS]).backward()
    for ops, checkpointed in ("tuned", False), ("reference", True):
        model = tokengraft.load_model(base, adapter=folder, ops=ops)
        assert distance(model.logits(IDS), theirs) < 1e-4
        model.forward(tokengraft.Batch(DOCUMENTS), checkpoint_activations=checkpointed).cross_entropy().backward()
        assert_same_gradients(model.adapter, tuned)
    untuned = their_logits(load(base), IDS)
    assert distance(theirs, untuned) > 0.01
    assert distance(model.logits(IDS, adapter=None), untuned) < 1e-4

    model.adapter.save(out / "ours")
    again = peft.PeftModel.from_pretrained(load(base), out / "ours").eval()
    assert distance(their_logits(again, IDS), theirs) < 1e-4
    assert distance(tokengraft.load_model(base, adapter=out / "ours").logits(IDS), theirs) < 1e-4
    assert tokengraft.merge(base, folder, out / "merged", dtype="f32", no_sync=True)["output_error"] < 1e-4
    assert distance(their_logits(load(out / "merged"), IDS), theirs) < 1e-4


@pytest.mark.parametrize("case", CASES)
def test_what_peft_writes_runs_trains_and_merges(tiny, tmp_path, case):
    kind, options = CASES[case]
    tuned = made_by_peft(load(tiny(kind)), tmp_path / "theirs", **options)
    assert_runs_trains_and_merges(tiny(kind), tuned, tmp_path / "theirs", tmp_path)
    if case == "table-shared-with-head":
        assert read_json(tmp_path / "merged/config.json")["tie_word_embeddings"]


@pytest.mark.parametrize("kind", [DENSE, TIED])
def test_the_tables_that_peft_saves_beside_their_lora_are_used_and_stay_frozen(tiny, tmp_path, kind):
    model = load(tiny(kind))
    for table in model.get_input_embeddings(), model.get_output_embeddings():
        table.weight.data[40:42].normal_(std=0.1)
    tuned = made_by_peft(model, tmp_path / "theirs", target_modules=["embed_tokens", "lm_head"], use_dora=True)
    assert_runs_trains_and_merges(tiny(kind), tuned, tmp_path / "theirs", tmp_path)


@pytest.mark.parametrize("added", [[], ["<a>"]])
def test_lora_on_tables_whose_spare_rows_were_cut_off(tiny, tmp_path, added):
    base = tiny("qwen2-padded")
    model, tokenizer = load(base), transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(added)
    assert len(tokenizer) < model.config.vocab_size
    model.resize_token_embeddings(len(tokenizer))
    theirs = their_logits(made_by_peft(model, tmp_path / "theirs", target_modules=["embed_tokens", "lm_head"]), IDS)
    if added:
        tokenizer.save_pretrained(tmp_path / "theirs")
    assert distance(tokengraft.load_model(base, adapter=tmp_path / "theirs").logits(IDS), theirs) < 1e-4
    tokengraft.merge(base, tmp_path / "theirs", tmp_path / "merged", dtype="f32", no_sync=True)
    assert distance(their_logits(load(tmp_path / "merged"), IDS), theirs) < 1e-4


@pytest.mark.parametrize(
    "change",
    [
        dict(target_modules=["v_proj", "1.self_attn.q_proj"]),
        dict(target_modules=r".*\.[01]\..*q_proj|v_proj"),
        dict(exclude_modules=["v_proj"]),
        dict(exclude_modules=r".*\.2\..*", target_modules="all-linear"),
        dict(layers_to_transform=0),
        dict(layers_to_transform=[1], target_modules=[*QV, "model.layers.2.self_attn.q_proj"]),
    ],
)
def test_lora_that_the_config_switches_off_is_not_used(tiny, tmp_path, change):
    base, folder = tiny(DENSE), tmp_path / "theirs"
    whole = their_logits(made_by_peft(load(base), folder, target_modules=QV), IDS)
    update_json(folder / "adapter_config.json", **change)
    theirs = their_logits(load_peft(base, folder), IDS)
    assert distance(whole, theirs) > 1e-3
    with pytest.warns(match="leaves out"):
        assert distance(tokengraft.load_model(base, adapter=folder).logits(IDS), theirs) < 1e-4
    tokengraft.merge(base, folder, tmp_path / "merged", dtype="f32", no_sync=True)
    assert distance(their_logits(load(tmp_path / "merged"), IDS), theirs) < 1e-4


@pytest.mark.parametrize(
    ("kind", "inner", "stacks", "version", "swapped"),
    [
        (EXPERTS, 32, ["gate_up_proj"], None, True),
        (EXPERTS, 32, ["gate_up_proj"], "0.19.0", True),
        (EXPERTS, 32, ["gate_up_proj"], "0.19.1", False),
        (EXPERTS, 32, ["gate_up_proj", "down_proj"], "0.18.1", False),  # Loaded and saved again by a later PEFT.
        ("gpt-oss", 64, ["down_proj"], "0.18.1", False),
        ("gpt-oss", 64, ["down_proj"], "0.19.0", True),
        ("gpt-oss", 64, ["gate_up_proj", "down_proj"], "0.22.0", True),  # With transformers 4.
    ],
)
def test_the_layout_of_experts_is_known_also_where_a_stack_is_square(
    tiny, tmp_path, kind, inner, stacks, version, swapped
):
    config = transformers.AutoConfig.from_pretrained(tiny(kind), intermediate_size=inner, moe_intermediate_size=inner)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).save_pretrained(tmp_path / "base")
    folder, targets = tmp_path / "theirs", [f"experts.{stack}" for stack in stacks]
    tuned = made_by_peft(load(tmp_path / "base"), folder, target_modules=[], target_parameters=targets)
    update_json(folder / "adapter_config.json", peft_version=version)
    if swapped:
        swap_factors(folder, rank=3)
    theirs = their_logits(tuned, IDS)
    model = tokengraft.load_model(tmp_path / "base", adapter=folder)
    assert distance(model.logits(IDS), theirs) < 1e-4 < distance(model.logits(IDS, adapter=None), theirs) / 10


def test_replacing_an_old_adapter_removes_its_second_copy(tiny, tmp_path):
    adapter = tokengraft.load_model(tiny(EXPERTS)).attach(lora_rank=2, lora_targets="experts")
    adapter.save(tmp_path)
    (tmp_path / "peft-0.19").mkdir()
    for name in "adapter_config.json", "adapter_model.safetensors":
        shutil.copy(tmp_path / name, tmp_path / "peft-0.19")
    tokengraft.load_model(tiny(EXPERTS), adapter=tmp_path)
    adapter.save(tmp_path, force=True)
    assert not list(tmp_path.glob("peft-0.19/*"))


def test_transformers_alone_loads_our_dora(tiny, tmp_path):
    model = tokengraft.load_model(tiny(DENSE))
    moved(model.attach(lora_rank=2, dora=True)).save(tmp_path)
    alone = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert distance(their_logits(alone, IDS), model.logits(IDS)) < 1e-4


def write_lora_of_each_expert(base, folder, **options):
    """As PEFT wrote it before transformers 5, when each expert's matrices were the modules that the files name."""
    torch.manual_seed(0)
    tensors = {}
    for name, weight in weights(base).items():
        if ".experts." in name or name.endswith((".gate.weight", "q_proj.weight")):
            module = "base_model.model." + name.removesuffix(".weight")
            tensors[f"{module}.lora_A.weight"] = torch.randn(2, weight.shape[1]) * 0.1
            tensors[f"{module}.lora_B.weight"] = torch.randn(weight.shape[0], 2) * 0.1
    targets = sorted({name.split(".")[-3] for name in tensors})
    LoraConfig(r=2, lora_alpha=5, target_modules=targets, **options).save_pretrained(folder)
    update_json(folder / "adapter_config.json", peft_version=None)
    save_file(tensors, folder / "adapter_model.safetensors")


@pytest.mark.parametrize(("kind", "stacked"), [("mixtral", False), (EXPERTS, False), ("mixtral", True)])
def test_lora_under_the_old_names_of_experts(tiny, tmp_path, kind, stacked):
    base, old = tmp_path / "stacked" if stacked else tiny(kind), tmp_path / "old"
    if stacked:
        load(tiny(kind)).save_pretrained(base, save_original_format=False)
    write_lora_of_each_expert(tiny(kind), old)
    tuned = load_peft(base, old, is_trainable=True)
    update_json(old / "adapter_config.json", lora_dropout=0.05)
    assert_runs_trains_and_merges(base, tuned, old, tmp_path)


def test_dora_on_single_experts_only_merges(tiny, tmp_path):
    base, module = tiny("mixtral"), "model.layers.1.block_sparse_moe.experts.2.w3"
    weight = weights(base)[f"{module}.weight"]
    torch.manual_seed(0)
    a, b, lengths = torch.randn(2, weight.shape[1]), torch.randn(len(weight), 2) * 0.01, torch.rand(len(weight))
    LoraConfig(r=2, lora_alpha=2, target_modules=["w3"], use_dora=True).save_pretrained(tmp_path / "old")
    parts = {"lora_A.weight": a, "lora_B.weight": b, "lora_magnitude_vector": lengths}
    save_file(
        {f"base_model.model.{module}.{name}": t for name, t in parts.items()},
        tmp_path / "old/adapter_model.safetensors",
    )
    with pytest.raises(tokengraft.Error, match="Merge it"):
        tokengraft.load_model(base, adapter=tmp_path / "old")
    tokengraft.merge(base, tmp_path / "old", tmp_path / "merged", no_sync=True)
    right = lengths[:, None] * torch.nn.functional.normalize(weight + b @ a)
    assert distance(weights(tmp_path / "merged")[f"{module}.weight"], right) < 1e-5


@pytest.mark.parametrize("kind", [DENSE, "gpt2", EXPERTS])
def test_dora_under_dropout_has_pefts_gradients(tiny, tmp_path, kind):
    targets = ["c_attn", "c_fc"] if kind == "gpt2" else ["v_proj", "o_proj"]
    tuned = made_by_peft(load(tiny(kind)), tmp_path, target_modules=targets, use_dora=True, lora_dropout=0.25)
    model = tokengraft.load_model(tiny(kind), adapter=tmp_path)
    model.adapter.train()
    loss = model.loss(IDS[:2])
    loss.backward()
    # Only the first token is scored, so its mask is where A has a gradient.
    for name, a in model.adapter.named_parameters():
        if name.endswith(".a"):
            kept = a.grad.any(0)
            assert 0.4 < kept.float().mean() < 1
            layer = tuned.base_model.model.get_submodule(name[len("lora.") : -len(".a")]).train()
            layer.lora_dropout["default"].forward = lambda x, kept=kept: x * kept / 0.75
    theirs = their_loss(tuned, [(IDS[:2], 1)])
    theirs.backward()
    assert distance(loss, theirs) < 1e-5
    assert_same_gradients(model.adapter, tuned)


@pytest.mark.parametrize("kind", [TIED, "gpt2"])
def test_dora_and_whole_modules_start_from_quantised_weights_and_merge_into_them(tiny, tmp_path, kind):
    model = tokengraft.load_model(tiny(kind), weights="q4")
    adapter = model.attach(lora_rank=2, dora=True, train_modules="norms,1.mlp")
    assert distance(model.logits(IDS), model.logits(IDS, adapter=None)) < 1e-5
    with torch.no_grad():
        model.logits(IDS)
        moved(adapter)
        ours = model.logits(IDS)
    tokengraft.merge(tiny(kind), adapter, tmp_path / "merged", dtype="f32", no_sync=True)
    assert distance(their_logits(load(tmp_path / "merged"), IDS), ours) < 1e-4


def test_the_bias_of_a_convolution_trains_as_any_other(tiny, tmp_path):
    config = transformers.AutoConfig.from_pretrained(tiny("lfm2"), conv_bias=True)
    moved(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)).save_pretrained(tmp_path / "base")
    tuned = made_by_peft(load(tmp_path / "base"), tmp_path / "theirs", target_modules=["in_proj"], bias="all")
    assert_runs_trains_and_merges(tmp_path / "base", tuned, tmp_path / "theirs", tmp_path)


def test_lora_beside_a_lone_tensor_of_its_module_only_merges(tiny, tmp_path):
    """Older releases of PEFT train and store dt_bias as a bias."""
    base, folder = tiny("qwen3.5-text"), tmp_path / "theirs"
    tuned = made_by_peft(load(base), folder, target_modules=["in_proj_qkv"], bias="all")
    lone = {name: each.data for name, each in tuned.named_parameters() if name.endswith("dt_bias")}
    file = folder / "adapter_model.safetensors"
    save_file(load_file(file) | lone, file)
    assert distance(tokengraft.load_model(base, adapter=folder).logits(IDS), their_logits(tuned, IDS)) < 1e-4

    save_file(load_file(file) | {name: each.add_(1) for name, each in lone.items()}, file)
    with pytest.raises(tokengraft.Error, match="tokengraft merge"):
        tokengraft.load_model(base, adapter=folder)
    tokengraft.merge(base, folder, tmp_path / "merged", dtype="f32", no_sync=True)
    assert distance(their_logits(load(tmp_path / "merged"), IDS), their_logits(tuned, IDS)) < 1e-4


def test_an_encoders_dora_norms_and_biases(encoder, tmp_path):
    base = tmp_path / "base"
    transformers.AutoModel.from_pretrained(encoder("bert")).save_pretrained(base)
    options = dict(target_modules=["query", "dense"], use_dora=True, bias="all", modules_to_save=["LayerNorm"])
    tuned = made_by_peft(transformers.AutoModel.from_pretrained(base), tmp_path / "theirs", **options)
    ids = torch.tensor([[40, 41, 42]])
    theirs = tuned(ids)
    assert distance(tokengraft.load_model(base, adapter=tmp_path / "theirs").hidden(ids), theirs[0]) < 1e-4
    tokengraft.merge(base, tmp_path / "theirs", tmp_path / "merged", no_sync=True)
    assert distance(transformers.AutoModel.from_pretrained(tmp_path / "merged")(ids)[1], theirs[1]) < 1e-4


def masked(folder):
    return transformers.AutoModelForMaskedLM.from_pretrained(folder).eval()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", dict(target_modules="all-linear", use_dora=True)),
        ("bert", dict(target_modules=["query", "position_embeddings"], bias="all")),
        ("bert", dict(modules_to_save=["LayerNorm", "token_type_embeddings"])),
        ("bert", dict(modules_to_save=["cls", "embeddings"])),
        ("distilbert", dict(target_modules=["vocab_transform"], modules_to_save=["vocab_layer_norm"])),
        ("mpnet", dict(target_modules=["q"], modules_to_save=["relative_attention_bias"])),
    ],
)
def test_the_layers_before_and_after_an_encoders_run_train_and_merge(encoder, tmp_path, family, options):
    base, ids = encoder(family), [5, 40, 41, 17]
    tuned = made_by_peft(masked(base), tmp_path / "theirs", **options)
    theirs = their_logits(tuned, ids)
    their_loss(tuned, [(ids, 1)]).backward()
    model = tokengraft.load_model(base, adapter=tmp_path / "theirs")
    assert distance(model.logits(ids), theirs) < 1e-4
    model.forward(tokengraft.Batch([ids])).cross_entropy().backward()
    assert_same_gradients(model.adapter, tuned)
    model.adapter.save(tmp_path / "ours")
    assert distance(their_logits(peft.PeftModel.from_pretrained(masked(base), tmp_path / "ours"), ids), theirs) < 1e-4
    merged = tokengraft.merge(base, tmp_path / "theirs", tmp_path / "merged", dtype="f32", no_sync=True)
    assert merged["output_error"] < 1e-4
    assert distance(their_logits(masked(tmp_path / "merged"), ids), theirs) < 1e-4


@pytest.mark.parametrize("family", ["bert", "modernbert"])
@pytest.mark.parametrize(
    "options",
    [dict(rows=[5], train_modules="bias"), dict(all_rows=True, train_modules="bias"), dict(all_rows=True, lora_rank=2)],
)
def test_peft_loads_the_bias_of_a_head_that_has_rows(encoder, tmp_path, family, options):
    base, ids = encoder(family), [5, 40, 41]
    model = tokengraft.load_model(base)
    moved(model.attach(**options)).save(tmp_path)
    theirs = their_logits(peft.PeftModel.from_pretrained(masked(base), tmp_path), ids)
    assert distance(model.logits(ids), theirs) < 1e-4
    assert distance(tokengraft.load_model(base, adapter=tmp_path).logits(ids), theirs) < 1e-4


def test_an_ending_does_not_name_the_layer_in_a_masked_head(encoder):
    def names(target):
        adapter = tokengraft.load_model(encoder("bert")).attach(lora_rank=2, lora_targets=target)
        return " ".join(name for name, _ in adapter.named_parameters())

    assert "transform" not in names("dense") and "transform" in names("cls.predictions.transform.dense")


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    return write_ids(tmp_path_factory.mktemp("data") / "ids.jsonl", DOCUMENTS)


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        (TIED, ["--lora-rank", 2, "--dora", "--lora-dropout", 0.1, "--train-modules", "norms,layers.0", "--rows", 5]),
        ("gpt2", ["--lora-rank", 2, "--lora-targets", "wte,c_fc", "--train-modules", "bias"]),
        (EXPERTS, ["--train-modules", "norms,gate", "--rows", "all"]),
        ("qwen3.5-text", ["--lora-rank", 2, "--train-modules", "layers.0", "--checkpoint-activations"]),
        ("gpt-oss", ["--lora-rank", 2, "--train-modules", "0.self_attn.sinks"]),
    ],
)
def test_the_flags_train_resume_and_write_what_peft_loads(tg, tiny, lines, tmp_path, kind, flags):
    base, before = tiny(kind), digest(tiny(kind))
    train = ["train", base, "--data", lines, "--lr", 0.01, "--decay", "constant", "--warmup", 0, *FAST, *flags]
    tg.run(*train, "--steps", 3, "-o", tmp_path / "whole")
    tg.run(*train, "--steps", 2, "-o", tmp_path / "parts")
    place = train.index("--train-modules")
    others = [*train[: place + 1], "norms", *train[place + 2 :]]
    assert "--train-modules" in tg.fails(*others, "--steps", 3, "-o", tmp_path / "parts", "--resume")
    tg.run(*train, "--steps", 3, "-o", tmp_path / "parts", "--resume")
    name = "adapter_model.safetensors"
    assert digest(tmp_path / "parts")[name] == digest(tmp_path / "whole")[name]
    assert metrics(tmp_path / "whole")[-1]["loss"] < metrics(tmp_path / "whole")[0]["loss"]
    theirs = their_logits(load_peft(base, tmp_path / "whole"), IDS)
    assert distance(our_logits(tg, base, tmp_path / "whole", IDS), theirs) < 1e-4
    assert digest(base) == before


def test_a_first_step_on_a_tied_table_moves_the_logits_as_one_on_the_head_does(tiny):
    def moved_by(target):
        model = tokengraft.load_model(tiny(TIED))
        optimizer = tokengraft.AdamW(model.attach(lora_rank=8, lora_targets=target))
        model.loss(IDS).backward()
        optimizer.step()
        return (model.logits(IDS) - model.logits(IDS, adapter=None)).norm()

    assert 0.3 < moved_by("embed_tokens") / moved_by("lm_head") < 3


def test_whole_matrices_take_a_tenth_of_the_rate_of_norms(tiny, lines, tmp_path):
    tokengraft.train(tiny(DENSE), lines, tmp_path, train_modules=["model.norm", "0.mlp.up_proj"], steps=1, no_sync=True)
    trained, old = load_file(tmp_path / "adapter_model.safetensors"), weights(tiny(DENSE))
    steps = {
        name: (values - old[name.removeprefix("base_model.model.")]).abs().max() for name, values in trained.items()
    }
    assert sorted(steps.values()) == pytest.approx([5e-5, 5e-4], rel=0.01)


def test_a_rate_for_a_part_that_does_not_train_gets_a_warning(tg, tiny, lines, tmp_path):
    rates = ["--rows-lr", "--engram-lr", "--modules-lr"]
    train = ["train", tiny(DENSE), "--data", lines, "--steps", 1, *FAST, *(f"{rate}=0.001" for rate in rates)]
    idle = tg.run(*train, "--train-modules", "norms", "-o", tmp_path / "norms").stderr
    assert [rate for rate in rates if f"{rate} has no effect" in idle] == rates
    used = tg.run(*train, "--rows", 5, "--train-modules", "o_proj", "-o", tmp_path / "more").stderr
    assert [rate for rate in rates if f"{rate} has no effect" in used] == ["--engram-lr"]


def test_adapt_trains_and_merges_the_modules_that_it_is_given(tg, tiny, tmp_path):
    corpus, out = write(tmp_path / "corpus.txt", prose(lines=60)), tmp_path / "out"
    flags = ["--count", 8, "--steps", 3, "--lora-rank", 0, "--train-modules", "model.norm", "--retain", 0]
    tg.run("adapt", tiny(DENSE), "--corpus", corpus, "-o", out, *flags, *FAST)
    old, new = weights(tiny(DENSE)), weights(out)
    changed = {name for name in old if not old[name].equal(new[name])}
    assert changed == {"model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"}


@pytest.mark.parametrize("targets", [QV, ".*vision.*v_proj"])
def test_an_adapter_trains_further_and_keeps_what_its_tower_has(tiny, lines, tmp_path, targets):
    base = tiny("gemma3-vision")
    options = dict(target_modules=targets, use_dora=True, rank_pattern={"v_proj": 5}, bias="lora_only")
    tuned = made_by_peft(load(base), tmp_path / "theirs", modules_to_save=["norm", "post_layernorm"], **options)
    tokengraft.train(base, lines, tmp_path / "further", adapter=tmp_path / "theirs", steps=1, lr=0, no_sync=True)
    before, after = tuned.state_dict(), load_peft(base, tmp_path / "further").state_dict()
    assert before.keys() == after.keys()
    assert all(before[name].allclose(after[name], atol=1e-6) for name in before)


def test_new_tokens_rows_join_an_adapter_that_trains_further_where_lora_leaves_them_out(tg, tiny, tmp_path):
    base, start, out = tmp_path / "grown", tmp_path / "theirs", tmp_path / "further"
    tg.run("add-tokens", tiny(DENSE), "--token", "<a>", "-o", base, "--no-sync")
    options = dict(target_modules=["embed_tokens", "v_proj"], use_dora=True, modules_to_save=["norm"])
    tuned = made_by_peft(load(base), start, **options)
    data, same = [{"input_ids": [5, 700, 17]}], dict(adapter=start, lr=0, rows_lr=0, no_sync=True)
    tokengraft.train(base, data, out, steps=1, **same)
    tokengraft.train(base, data, out, steps=2, resume=True, **same)
    assert read_json(out / "adapter_config.json")["trainable_token_indices"] == {"lm_head": [700]}
    assert distance(their_logits(load_peft(base, out), [5, 700]), their_logits(tuned, [5, 700])) < 1e-5


def test_the_rounding_of_a_norm_is_not_hidden_by_rows(tiny, tmp_path):
    model = tokengraft.load_model(tiny(TIED))
    adapter = model.attach(rows=[5], train_modules="model.norm")
    for name, parameter in adapter.named_parameters():
        parameter.data += 1 if name.startswith("rows") else 1e-3
    assert tokengraft.merge(tiny(TIED), adapter, tmp_path / "merged", no_sync=True)["dtype"] != "BF16"


@pytest.mark.parametrize(
    ("option", "word"),
    [
        *(
            ({"init_lora_weights": name}, name)
            for name in ["pissa_niter_4", "olora", "corda", "loftq", "astra", "lora_ga"]
        ),
        ({"alora_invocation_tokens": [5]}, "alora_invocation_tokens"),
        ({"use_qalora": True}, "use_qalora"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        *(
            ({name: {"set": 1}}, name)
            for name in ["arrow_config", "kasa_config", "monteclora_config", "velora_config", "use_bdlora"]
        ),
        ({"bias": "some"}, "bias"),
        ({"use_dora": True}, "use_dora"),
        ({"lora_bias": True}, "lora_bias"),
        ({"rank_pattern": {"v_proj": 3}}, "gives rank 3"),
        ({"rank_pattern": {"(": 2}}, "rank_pattern"),
        ({"alpha_pattern": {"v_proj": "2"}}, "alpha_pattern"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(tiny, tmp_path, option, word):
    tokengraft.load_model(tiny(TIED)).attach(lora_rank=2).save(tmp_path)
    update_json(tmp_path / "adapter_config.json", **option)
    with pytest.raises(tokengraft.Error, match=word):
        tokengraft.load_model(tiny(TIED), adapter=tmp_path)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        (dict(train_modules="layers.7"), "layers.0 to layers.2"),
        (dict(train_modules="lm_head"), "rows=all"),
        (dict(dora=True), "lora_rank"),
        (dict(lora_rank=2, lora_targets="gate", dora=True), "takes no DoRA"),
        (dict(lora_rank=2, lora_targets="embed_tokens", rows=[5]), "both LoRA and token rows"),
        (dict(lora_rank=2, lora_targets="q_proj", train_modules="self_attn"), "train whole"),
    ],
)
def test_parts_that_do_not_fit_are_refused(tiny, options, word):
    with pytest.raises(tokengraft.Error, match=word):
        tokengraft.load_model(tiny(EXPERTS)).attach(**options)
