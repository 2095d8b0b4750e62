"""Every architecture of transformers with a tied head, merged with PEFT's copy of its table, its head, or both."""

import pytest
import torch
from peft import LoraConfig, get_peft_model

import tiny_architectures

IDS = [40, 41, 42, 43, 44]  # Funnel halves a text twice, and transformers fails on one of under five tokens.
CANNOT_LOAD_WHAT_THEY_SAVE = {"shieldgemma2"}
LEAST_MODELS = 100

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def is_tied(model):
    head = model.get_output_embeddings()
    return head is not None and getattr(head, "weight", None) is model.get_input_embeddings().weight


def tied_model(model_type, folder):
    """None unless a tiny one is tied."""
    tiny = tiny_architectures.build(model_type)
    if not is_tied(tiny.model):
        return None
    # Some zero their padding row as they load.
    tiny.model, loading = type(tiny.model).from_pretrained(tiny.save(folder), output_loading_info=True)
    assert bool(loading["missing_keys"]) == (model_type in CANNOT_LOAD_WHAT_THEY_SAVE), model_type
    if loading["missing_keys"]:
        return None
    tiny_architectures.outputs(tiny.load(tiny.save(folder)), IDS)
    return tiny


def with_copies(model, parts):
    names = {id(module): name for name, module in reversed(list(model.named_modules()))}
    layers = dict(table=model.get_input_embeddings(), head=model.get_output_embeddings())
    copied = [names[id(layers[part])] for part in parts]
    # transformers rearranges that tower's layers as it loads them, and routers read their weights past PEFT's wrapper.
    unfit = "vision_tower" if model.config.model_type == "kimi_k25" else "router"
    linear = next(
        name
        for name, module in model.named_modules()
        if type(module).__name__ in ("Linear", "Conv1D") and ".0." in name and unfit not in name
    )
    tuned = get_peft_model(model, LoraConfig(r=1, target_modules=[linear], modules_to_save=copied))
    with torch.no_grad():
        for name, parameter in tuned.named_parameters():
            if ".modules_to_save." in name:
                parameter.add_(torch.randn_like(parameter) * 0.1)
    return tuned.eval()


def faults_of(tg, tiny, base, parts):
    adapter, out = base.with_name("-".join(parts)), base.with_name("merged-" + "-".join(parts))
    try:
        tuned = with_copies(tiny.load(base), parts)
        theirs = tiny_architectures.outputs(tuned.base_model.model, IDS)
        tuned.save_pretrained(adapter, save_embedding_layers=False)
    except (ValueError, AttributeError, TypeError, StopIteration):  # PEFT cannot adapt those layers.
        return None
    try:
        tg.run("merge", base, "--adapter", adapter, "-o", out, "--no-sync")
    except AssertionError as refusal:
        return [str(refusal)[:300]]
    model, loading = type(tiny.model).from_pretrained(out, output_loading_info=True)
    ours = tiny_architectures.outputs(model, IDS)
    bound = {name: 1e-4 * value.nan_to_num(0, 0, 0).abs().max() for name, value in theirs.items()}
    wrong = [f"{name} differs" for name in theirs if not torch.allclose(ours[name], theirs[name], atol=bound[name])]
    return wrong + [f"{name} is missing" for name in loading["missing_keys"]]


@pytest.mark.timeout(3600)
def test_a_merge_has_pefts_outputs(tg, tmp_path):
    faults, tried = [], set()
    for model_type in tiny_architectures.runnable_types():
        if tiny := tied_model(model_type, base := tmp_path / model_type / "base"):
            for parts in (["table"], ["head"], ["table", "head"]):
                if (found := faults_of(tg, tiny, base, parts)) is not None:
                    tried.add(model_type)
                    faults += [f"{model_type}, {parts}: {fault}" for fault in found]
    assert not faults, "\n".join(faults)
    assert len(tried) >= LEAST_MODELS
