"""Each task and each search gives on the device what it gives on the CPU in f32, which tests/interop checks."""

import random

import pytest

from edit_cases import write
from tolerance import DTYPES
from training import write_lines

WORDS = "the cat dog sat on a mat ran far and".split()


def records(*keys):
    draw = random.Random(0)
    return [{key: " ".join(draw.choices(WORDS, k=draw.randint(2, 7))) for key in keys} for _ in range(24)]


PAIRS = records("anchor", "positive")
SCORED = [record | {"score": i % 5} for i, record in enumerate(records("sentence1", "sentence2"))]
TASKS = {
    "preferences": ("decoder", records("prompt", "chosen", "rejected"), []),
    "masked": ("encoder", records("text"), []),
    "pairs": ("encoder", PAIRS, []),
    "pairs in chunks": ("encoder", PAIRS, ["--chunk-tokens", 20]),
    "matryoshka": ("encoder", PAIRS, ["--matryoshka", "16,8"]),
    "scored pairs": ("encoder", SCORED, []),
}


@pytest.fixture
def bert(request):
    pytest.importorskip("embedding_models")
    return request.getfixturevalue("encoder")("bert")


def tolerance(dtype):
    return 1e-3 if dtype == "f32" else 0.05


@pytest.mark.parametrize("task", TASKS)
def test_a_task_has_the_cpus_losses(tg, there, tiny, request, tmp_path, task):
    kind, data, flags = TASKS[task]
    model = tiny("qwen3") if kind == "decoder" else request.getfixturevalue("bert")
    run = ["--lora-rank", 2, "--steps", 4, "--batch-size", 8, "--no-sync", *flags]
    command = ["train", model, "--data", write_lines(tmp_path / "data.jsonl", data), *run]
    expected = tg.json(*command, "--dtype", "f32", "-o", tmp_path / "cpu")["last_loss"]
    for dtype in DTYPES:
        ours = there(*command, "--dtype", dtype, "-o", tmp_path / dtype)["last_loss"]
        assert ours == pytest.approx(expected, rel=tolerance(dtype))


def test_a_static_model_has_the_cpus_loss(tg, there, bert, tmp_path):
    tg.run("embeddings", "static", bert, "-o", tmp_path / "static")
    command = ["train", tmp_path / "static", "--data", write_lines(tmp_path / "data.jsonl", PAIRS), "--steps", 4]
    expected = tg.json(*command, "-o", tmp_path / "cpu")["last_loss"]
    assert there(*command, "-o", tmp_path / "ours")["last_loss"] == pytest.approx(expected, rel=tolerance("f32"))


def test_translations_come_as_near_to_their_sources_as_on_the_cpu(tg, there, bert, tmp_path):
    georgian = str.maketrans("thecadogsnmrf", "აბგდევზთიკლმნ")
    pairs = [record | {"translation": record["source"].translate(georgian)} for record in records("source")]
    command = ["adapt", bert, "--corpus", write_lines(tmp_path / "data.jsonl", pairs), "--steps", 4, "--no-sync"]
    expected = tg.json(*command, "--dtype", "f32", "-o", tmp_path / "cpu")["after"]["cosine"]
    for dtype in DTYPES:
        ours = there(*command, "--dtype", dtype, "-o", tmp_path / dtype)["after"]["cosine"]
        assert 1 - ours == pytest.approx(1 - expected, abs=tolerance(dtype) / 10)


@pytest.mark.parametrize("kind", ["gemma3", "qwen3.5", "wide"])
def test_beams_over_choices_have_the_cpus_scores(tg, there, tiny, tmp_path, kind):
    choices = write(tmp_path / "choices.txt", "\n".join(f"{one} {other}" for one in WORDS[:2] for other in WORDS[:3]))
    command = ["generate", tiny(kind), "--prompt", "the rain in the north:", "--choices", choices, "--beams", 6]
    expected = {beam["text"]: beam["score"] for beam in tg.json(*command, "--dtype", "f32")["beams"]}
    assert len(expected) == 6
    for dtype in DTYPES:
        ours = {beam["text"]: beam["score"] for beam in there(*command, "--dtype", dtype)["beams"]}
        assert ours == pytest.approx(expected, rel=tolerance(dtype))
