"""transplant --draft and doctor --draft-for, judged by llama.cpp and by transformers' assisted generation."""

import subprocess

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import tokengraft
from edit_cases import SMOL, TABLE
from folders import copy_of, read_json, update_json, weights
from make_checkpoint import GQA, Kind, make

PROMPT = "the rain in the north"


@pytest.fixture(scope="module")
def padded(tmp_path_factory):
    """It adds a start token, and has more spare rows than llama.cpp overlooks."""
    folder = tmp_path_factory.mktemp("padded")
    make(Kind("llama", GQA, tokens=900, spare_rows=252), folder, seed=1)
    update_json(folder / "generation_config.json", eos_token_id=[898, 899])
    return folder


def unframed(source, folder):
    update_json(copy_of(source, folder) / "tokenizer.json", post_processor=None)
    return folder


def llama_cpp_drafts(tg, draft, target, folder):
    """Whether it takes the pair, by its exit: it logs on a thread of its own, and may exit before the log is out."""
    files = [folder / "draft.gguf", folder / "target.gguf"]
    for model, file in zip([draft, target], files, strict=True):
        tg.run("convert", model, "-o", file, "--dtype", "f32", "--force")
    flags = ["-p", PROMPT, "-n", "12", "-c", "128", "-t", "1", "--temp", "0", "--spec-draft-p-min", "0"]
    command = ["llama-speculative-simple", "-md", files[0], "-m", files[1], *flags]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, encoding="utf-8", errors="replace")
    assert done.returncode == 0 or "what():  draft model vocab" in done.stderr, done.stderr[-2000:]
    return done.returncode == 0


def transformers_drafts(draft, target):
    """Whether it takes the pair. If so, the draft runs, and the target writes what it would alone."""
    small, large = (AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32) for folder in (draft, target))
    inputs = AutoTokenizer.from_pretrained(target)(PROMPT, return_tensors="pt")
    passes = []
    small.register_forward_hook(lambda *_: passes.append(1))
    try:
        assisted = large.generate(**inputs, assistant_model=small, max_new_tokens=8, do_sample=False)
    except ValueError as error:
        assert "different tokenizers" in str(error)
        return False
    assert passes and torch.equal(assisted, large.generate(**inputs, max_new_tokens=8, do_sample=False))
    return True


def draft_findings(tg, draft, target, code):
    found = tg.json("doctor", draft, "--draft-for", target, "--quick", code=code)["findings"]
    return {each["code"]: each for each in found if each["code"].startswith("draft-")}


@pytest.mark.parametrize(
    "base, donor",
    [
        ("unframed", "padded"),
        ("llama", "unframed-padded"),
        ("qwen2-padded", "llama2"),
        (SMOL, "padded"),
        ("gpt2", SMOL),
    ],
)
def test_both_programs_take_a_draft(tg, tiny, around, padded, base, donor, tmp_path):
    def model(name):
        if name.startswith("unframed"):
            return unframed(padded if "padded" in name else tiny("gpt2"), tmp_path / name)
        return padded if name == "padded" else around(name) if name in (SMOL, "llama2") else tiny(name)

    source, target, out = model(base), model(donor), tmp_path / "out"
    report = tg.json("transplant", source, "--donor", target, "--draft", "-o", out)
    assert report["new_rows"] == read_json(target / "config.json")["vocab_size"]
    ours, theirs = AutoTokenizer.from_pretrained(out), AutoTokenizer.from_pretrained(target)
    assert ours.get_vocab() == theirs.get_vocab() and ours.encode(PROMPT) == theirs.encode(PROMPT)
    assert ours.chat_template == theirs.chat_template
    ends = [torch.tensor(GenerationConfig.from_pretrained(each).eos_token_id).unique() for each in (out, target)]
    assert torch.equal(*ends)
    assert draft_findings(tg, out, target, 0).keys() <= {"draft-context"}
    assert transformers_drafts(out, target)
    assert llama_cpp_drafts(tg, out, target, tmp_path)


def test_a_model_that_drafts_for_a_padded_copy_of_itself_is_always_right(tg, tiny, tmp_path):
    source, target, out = tiny("qwen3"), tmp_path / "target", tmp_path / "out"
    tg.run("resize", source, "--rows", 1024, "-o", target)
    assert tg.json("transplant", source, "--donor", target, "--draft", "-o", out)["added"] == {}
    assert torch.equal(weights(out)[TABLE][:700], weights(source)[TABLE])
    small, large = (AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32) for folder in (out, target))
    greedy = dict(
        AutoTokenizer.from_pretrained(target)(PROMPT, return_tensors="pt"), max_new_tokens=12, do_sample=False
    )
    assert torch.equal(small.generate(**greedy), large.generate(**greedy))
    assert llama_cpp_drafts(tg, out, target, tmp_path)


def swap_tokens(folder, first, second):
    spec = read_json(folder / "tokenizer.json")
    swapped = {first: second, second: first}
    spec["model"]["vocab"] = {token: swapped.get(number, number) for token, number in spec["model"]["vocab"].items()}
    update_json(folder / "tokenizer.json", **spec)


def configured(**values):
    return lambda folder: update_json(folder / "config.json", **values)


def close_texts(folder):
    frame = read_json(folder / "tokenizer.json")["post_processor"]
    frame["single"].append(frame["single"][0])
    update_json(folder / "tokenizer.json", post_processor=frame)


@pytest.mark.parametrize(
    "change, code, severity, said, in_llama_cpp, in_transformers",
    [
        (["resize", "--rows", 828], "rows", "error", "llama.cpp takes", True, False),
        (["resize", "--rows", 829], "rows", "error", "llama.cpp refuses", False, False),
        (lambda f: swap_tokens(f, 3, 4), "tokens", "warning", "id 3 is '$' in the draft, and '%'", True, True),
        (lambda f: swap_tokens(f, 4, 5), "tokens", "error", "id 5 is '&' in the draft, and '%'", False, True),
        (lambda f: update_json(f / "tokenizer.json", post_processor=None), "framing", "error", "Before", False, True),
        (close_texts, "framing", "error", "After a text, the draft puts nothing", False, True),
        (configured(eos_token_id=[698, 699]), "end-ids", "warning", "(699)", True, True),
        (configured(max_position_embeddings=10**5), "context", "warning", "100000", True, True),
    ],
)  # fmt: skip
def test_doctor_names_what_the_programs_refuse(
    tg, tiny, change, code, severity, said, in_llama_cpp, in_transformers, tmp_path
):
    draft, target = tiny("qwen3"), tmp_path / "target"
    change(copy_of(draft, target)) if callable(change) else tg.run(change[0], draft, *change[1:], "-o", target)
    ((name, finding),) = draft_findings(tg, draft, target, int(severity == "error")).items()
    assert (name, finding["severity"]) == (f"draft-{code}", severity) and said in finding["message"]
    assert llama_cpp_drafts(tg, draft, target, tmp_path) == in_llama_cpp
    assert transformers_drafts(draft, target) == in_transformers


def test_doctor_sees_another_kind_and_a_token_where_the_draft_has_padding(tg, tiny, around, tmp_path):
    assert "draft-tokenizer-kind" in draft_findings(tg, tiny("llama"), around("llama2"), 1)
    assert not llama_cpp_drafts(tg, tiny("llama"), around("llama2"), tmp_path)
    draft, target = tiny("qwen2-padded"), tmp_path / "target"
    tg.run("add-tokens", draft, "--token", "<think>", "--special", "-o", target)
    assert draft_findings(tg, draft, target, 1)["draft-tokens"]["ids"] == [700]
    assert not llama_cpp_drafts(tg, draft, target, tmp_path)


def test_the_target_needs_weights_only_if_its_config_gives_no_size(tg, tiny, padded, tmp_path):
    bare, unsized = copy_of(padded, tmp_path / "bare"), copy_of(padded, tmp_path / "unsized")
    (bare / "model.safetensors").unlink()
    update_json(unsized / "config.json", vocab_size=None)
    for target in bare, unsized:
        edit = tokengraft.transplant(tiny("gpt2"), target, draft=True)
        assert edit.new_rows == 1152 and max(edit.new_ids) < 900
        found = tokengraft.doctor(tokengraft.apply(edit, tiny("gpt2")), draft_for=target, quick=True)
        assert [each["code"] for each in found] == ["draft-context"]
    (bare / "config.json").unlink()
    assert "no config.json with a vocab_size" in tg.fails("doctor", tiny("gpt2"), "--draft-for", bare)


def test_a_model_with_no_generation_config_gets_the_end_ids_and_no_token_without_a_row(tg, tiny, padded, tmp_path):
    source, target, out = copy_of(tiny("llama"), tmp_path / "source"), copy_of(padded, tmp_path / "t"), tmp_path / "out"
    (source / "generation_config.json").unlink()
    update_json(source / "tokenizer_config.json", boi_token="<image>")
    update_json(target / "tokenizer_config.json", image_token="<soft>")
    update_json(target / "config.json", vocab_size=900)
    tg.run("transplant", source, "--donor", target, "--draft", "-o", out)
    assert GenerationConfig.from_pretrained(out).eos_token_id == [898, 899]
    assert len(AutoTokenizer.from_pretrained(out)) == len(weights(out)[TABLE]) == 900


def test_what_cannot_draft_is_refused(tg, tiny, padded, tmp_path):
    def refusal(source, donor, *flags):
        return tg.fails("transplant", source, "--donor", donor, "--draft", "-o", tmp_path / "out", *flags)

    assert "no multiple of 100" in refusal(tiny("gpt2"), padded, "--multiple-of", 100)
    assert "embedding model" in refusal(tiny("bert"), padded)
    assert "embedding model" in refusal(tiny("gpt2"), tiny("bert"))
    seeing = tmp_path / "seeing"
    tg.run("add-tokens", tiny("llama"), "--token", "<image>", "--special", "-o", seeing)
    update_json(seeing / "config.json", image_token_id=700)
    assert "image_token_id as 700" in refusal(seeing, padded)
    (seeing / "tokenizer.json").unlink()
    assert "has no tokenizer" in tg.fails("doctor", tiny("gpt2"), "--draft-for", seeing)
    assert not (tmp_path / "out").exists()
