"""Every architecture of transformers that has a text table: an edit or a merge is right, or is refused."""

import subprocess

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoTokenizer

import default_ids
import tiny_architectures
from edit_cases import write
from folders import read_json
from make_checkpoint import make_tokenizer

TEXT = "the rain in a north town"

# Any other refusal is a fault.
CAUSES = (
    "counts positions from its padding id",
    "This architecture",
    "--vocab-axis",
    "--table",
)


# transformers splits or rearranges some of their layers as it loads them, so a merge into those is refused.
REARRANGED = "hrm_text jina_embeddings_v3 kimi_k25 luke minimax_m3_vl nomic_bert qianfan_ocr tipsv2_text_model".split()


@pytest.fixture(scope="module")
def donor(tmp_path_factory):
    """Its tokens are the model's and some more, at other ids."""
    tiny = tiny_architectures.build("llama", make_tokenizer(tiny_architectures.TEXT_TOKENS + 20, 0))
    return tiny.save(tmp_path_factory.mktemp("donor"))


def runnable(model_type, folder):
    try:
        tiny = tiny_architectures.build(model_type)
        ids = [*tiny.tokenizer.encode(TEXT), tiny.tokenizer.eos_token_id]
        tiny.model = tiny.load(tiny.save(folder))  # Some zero their padding row as they load.
        states = tiny_architectures.outputs(tiny.load(tiny.save(folder)), ids)
        again = tiny_architectures.outputs(tiny.load(folder), ids)
        assert states and all(torch.equal(states[name], again[name]) for name in states), "It is not repeatable."
    except Exception as error:
        pytest.skip(f"no tiny {model_type} runs in transformers: {type(error).__name__} {str(error)[:110]!r}")
    return tiny, ids, states


def is_refused(tg, faults, *command, causes=CAUSES):
    done = subprocess.run([tg.path, *map(str, command), "--no-sync"], capture_output=True, encoding="utf-8")
    if done.returncode != 0 and (done.returncode != 2 or not any(cause in done.stderr for cause in causes)):
        faults.append(f"{command[0]}: {done.stderr.strip()[-300:]}")
    return done.returncode != 0


def differences(before, after, moved=None):
    """The names of the outputs that differ. Those with a vocabulary axis are compared on the tokens that stayed."""
    for name, old in before.items():
        new = after[name]
        if moved and old.dim() > 0 and old.shape[-1] == len(moved):
            kept = [i for i, place in enumerate(moved) if place >= 0]
            old, new = old[..., kept], new[..., [moved[i] for i in kept]]
        if old.shape != new.shape or not torch.allclose(old, new, atol=1e-4 * old.nan_to_num(0, 0, 0).abs().max()):
            yield name


def lora_on(model):
    """On the first and last linear layers, the head among them, and on one in between."""
    names = [name for name, module in model.named_modules() if type(module).__name__ in ("Linear", "Conv1D")]
    # Routers, and MobileBERT's head, read their weights past PEFT's wrapper.
    unwrapped = "cls.predictions.de" if model.config.model_type == "mobilebert" else "router"
    names = [name for name in names if unwrapped not in name]
    tuned = get_peft_model(model, LoraConfig(r=2, target_modules=[names[0], names[len(names) // 2], names[-1]]))
    with torch.no_grad():
        for parameter in filter(lambda one: one.requires_grad, tuned.parameters()):
            parameter.normal_(std=0.2)
    return tuned.eval()


@pytest.mark.parametrize("model_type", tiny_architectures.model_types())
def test_old_text_keeps_its_states_and_a_merge_has_pefts(tg, donor, tmp_path, model_type):
    base, faults = tmp_path / "base", []
    tiny, ids, states = runnable(model_type, base)
    edits = {
        "add-tokens": ["--token", "<new>"],
        "prune": ["--corpus", write(tmp_path / "corpus.txt", TEXT)],
        "transplant": ["--donor", donor],
    }
    for name, flags in edits.items():
        if is_refused(tg, faults, name, base, *flags, "-o", out := tmp_path / name):
            continue
        has_map = (out / "id_map.json").exists()
        moved = read_json(out / "id_map.json")["old_to_new"] if has_map else list(range(len(tiny.tokenizer)))
        model = tiny.load(out)
        after = tiny_architectures.outputs(model, [moved[i] for i in ids])
        faults += [f"{name}: {output} differs" for output in differences(states, after, moved)]
        if name == "add-tokens":
            new_id = AutoTokenizer.from_pretrained(out).convert_tokens_to_ids("<new>")
            tiny_architectures.outputs(model, [moved[i] for i in ids[:-1]] + [new_id, moved[ids[-1]]])
    try:
        tuned = lora_on(tiny.load(base))
        theirs = tiny_architectures.outputs(tuned.base_model.model, ids)
        tuned.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    except (ValueError, AttributeError, TypeError, IndexError):  # PEFT cannot adapt those layers.
        tuned = None
    causes = CAUSES + ("merge with PEFT",) * (model_type in REARRANGED)
    command = ["merge", base, "--adapter", tmp_path / "adapter", "-o", tmp_path / "m"]
    if tuned and not is_refused(tg, faults, *command, causes=causes):
        merged = tiny_architectures.outputs(tiny.load(tmp_path / "m"), ids)
        faults += [f"merge: {output} differs" for output in differences(theirs, merged)]
    assert faults == []


def test_the_table_of_default_ids_is_transformers(data):
    assert (data.parents[1] / "surgery/src/architectures/default_ids.inc").read_text() == default_ids.table()
