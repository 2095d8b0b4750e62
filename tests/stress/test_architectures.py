"""Every architecture of transformers that has a text table: an edit or a merge is right, or is refused."""

import re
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

# Only these may be refused, and only so. Some of their ids cannot move:
FIXED_IDS = """
altclip camembert clap data2vec-text esm fsmt ibert kosmos-2.5 longformer luke m2m_100 markuplm mpnet nllb-moe
prophetnet roberta roberta-prelayernorm seamless_m4t seamless_m4t_v2 speech_to_text speecht5 trocr whisper xglm
xlm-roberta xlm-roberta-xl xmod
""".split()
# Their tables have other sizes than their vocabularies:
ODD_TABLES = "canine cpmant higgs_audio_v2 mllama moshi".split()
# transformers splits or rearranges some of their layers as it loads them:
REARRANGED = """
hrm_text inkling_mm_model kimi_k25 luke minimax_m3_vl qianfan_ocr tipsv2_text_model
""".split()
CAUSES = {
    "This architecture": FIXED_IDS,
    "--vocab-axis": ODD_TABLES,
    "--table": ODD_TABLES,
    "merge with PEFT": REARRANGED,
}


@pytest.fixture(scope="module")
def donor(tmp_path_factory):
    """Its tokens are the model's and some more, at other ids."""
    tiny = tiny_architectures.build("llama", make_tokenizer(tiny_architectures.TEXT_TOKENS + 20, 0))
    return tiny.save(tmp_path_factory.mktemp("donor"))


def runnable(model_type, folder):
    tiny = tiny_architectures.build(model_type)
    ids = [*tiny.tokenizer.encode(TEXT), tiny.tokenizer.eos_token_id]
    tiny.model = tiny.load(tiny.save(folder))  # Some zero their padding row as they load.
    states = tiny_architectures.outputs(tiny.load(tiny.save(folder)), ids)
    again = tiny_architectures.outputs(tiny.load(folder), ids)
    assert states and all(torch.equal(states[name], again[name]) for name in states), "It is not repeatable."
    return tiny, ids, states


def is_refused(tg, model_type, faults, *command):
    causes = [cause for cause, types in CAUSES.items() if model_type in types]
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
    chosen = names[0], names[len(names) // 2], names[-1]
    tuned = get_peft_model(model, LoraConfig(r=2, target_modules="|".join(map(re.escape, chosen))))
    with torch.no_grad():
        for parameter in filter(lambda one: one.requires_grad, tuned.parameters()):
            parameter.normal_(std=0.2)
    return tuned.eval()


@pytest.mark.parametrize("model_type", tiny_architectures.runnable_types())
def test_old_text_keeps_its_states_and_a_merge_has_pefts(tg, donor, tmp_path, model_type):
    base, faults = tmp_path / "base", []
    tiny, ids, states = runnable(model_type, base)
    edits = {
        "add-tokens": ["--token", "<new>"],
        "prune": ["--corpus", write(tmp_path / "corpus.txt", TEXT)],
        "transplant": ["--donor", donor],
    }
    for name, flags in edits.items():
        if is_refused(tg, model_type, faults, name, base, *flags, "-o", out := tmp_path / name):
            continue
        has_map = (out / "id_map.json").exists()
        moved = read_json(out / "id_map.json")["old_to_new"] if has_map else list(range(len(tiny.tokenizer)))
        model = tiny.load(out)
        after = tiny_architectures.outputs(model, [moved[i] for i in ids])
        faults += [f"{name}: {output} differs" for output in differences(states, after, moved)]
        if name == "add-tokens":
            new_id = AutoTokenizer.from_pretrained(out).convert_tokens_to_ids("<new>")
            tiny_architectures.outputs(model, [moved[i] for i in ids[:-1]] + [new_id, moved[ids[-1]]])
    tuned = lora_on(tiny.load(base))
    theirs = tiny_architectures.outputs(tuned.base_model.model, ids)
    tuned.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    command = ["merge", base, "--adapter", tmp_path / "adapter", "-o", tmp_path / "m"]
    if not is_refused(tg, model_type, faults, *command):
        merged = tiny_architectures.outputs(tiny.load(tmp_path / "m"), ids)
        faults += [f"merge: {output} differs" for output in differences(theirs, merged)]
    assert faults == []


def test_the_sweep_is_not_shrinking():
    assert len(tiny_architectures.runnable_types()) >= 300


def test_the_table_of_default_ids_is_transformers(data):
    assert (data.parents[1] / "surgery/src/architectures/default_ids.inc").read_text() == default_ids.table()
