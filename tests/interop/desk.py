"""The models and files that the docs name, now and as released."""

import json
import os
import random
import subprocess

import pytest
import torch

from edit_cases import BERT, GPT2, SMOL, narrow_model, prose, write
from folders import cache_as, copy_of, read_json, update_json
from training import write_lines

CAPITALS = {"Peru": "Lima", "Norway": "Oslo", "Italy": "Rome"}
EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]


def made_up_text(letters, lines):
    rng = random.Random(0)
    words = ["".join(rng.choices(letters, k=rng.randint(3, 9))) for _ in range(1500)]
    return "".join(" ".join(rng.choices(words, k=12)) + ".\n" for _ in range(lines))


def word_for_word(count):
    """Translations that a few steps can learn: the embedder has each source word whole, and they all recur."""
    rng = random.Random(0)
    greek = {word: "".join(rng.choices("αεικλμνοστ", k=5)) for word in "the cat dog sat on a mat ran far and".split()}
    sentences = (rng.sample(list(greek), 4) for _ in range(count))
    return [{"source": " ".join(words), "translation": " ".join(map(greek.get, words))} for words in sentences]


@pytest.fixture(scope="session")
def hub(real, tmp_path_factory):
    """A Hugging Face cache in which the published names are narrow models with the published tokenizers."""
    # Every test loads this plugin, and few need sentence-transformers.
    from embedding_models import make_encoder, make_pipeline

    cache, scratch = tmp_path_factory.mktemp("hub"), tmp_path_factory.mktemp("narrow")
    deep = dict(num_hidden_layers=24, hidden_size=32, intermediate_size=32, head_dim=16)  # A snippet names layer 22.
    deep["pad_token_id"] = None  # It would zero the row of SmolLM2's end token.
    for name, sizes in {SMOL: deep, GPT2: {}, BERT: {}}.items():
        cache_as(name, narrow_model(real(name, weights=False), scratch / name, **sizes), cache)
    encoder = make_encoder("bert", scratch / "encoder", hidden_size=128)  # A snippet keeps so many numbers.
    embedder = make_pipeline(encoder, scratch / "embedder")
    uncased = read_json(embedder / "tokenizer.json")["normalizer"] | {"lowercase": True}
    update_json(embedder / "tokenizer.json", normalizer=uncased)  # As MiniLM is, which GGUF export needs.
    for name in EMBEDDERS:
        cache_as(name, embedder, cache)
    return cache


@pytest.fixture
def desk(hub, data, tmp_path):
    """A user's folder, with every file that a snippet reads."""
    copy_of(next(hub.glob("models--HuggingFaceTB*/snapshots/*")), tmp_path / "MODEL")
    write(tmp_path / "greek.txt", made_up_text("αβγδεζηθικλμνξοπρστυφχψω", 400))
    for name in "english.txt", "domain.txt", "held-out.txt":
        write(tmp_path / name, "".join(f"The capital of {land} is {city}.\n" for land, city in CAPITALS.items()))
    write_lines(tmp_path / "translations.jsonl", word_for_word(300))
    write(tmp_path / "words.txt", "blorft\nzorkmid\n")
    (tmp_path / "books").mkdir()
    write(tmp_path / "finnish.txt", prose(lines=600, syllables=[["ta", "lo", "ki", "mu"]]))
    for name in "german.txt", "lines.txt", "books/one.txt":
        write(tmp_path / name, prose(lines=60, syllables=[["ta", "lo", "ki", "mu"]]))
    write(tmp_path / "items.txt", prose(lines=40, syllables=[["ta", "lo", "ki", "mu"]]))
    write(tmp_path / "histories.txt", "".join(f"{item} {item + 1} {item + 2}\n" for item in range(20)))
    write(tmp_path / "terms.txt", "the cat\nzebra\n")
    write(tmp_path / "faq.csv", "question,answer\nthe cat?,sat on a mat\nthe dog?,ran far\n")
    write(tmp_path / "scored.csv", "sentence1,sentence2,score\nthe cat,a cat,4.5\nthe dog,a mat,0\na dog,the cat,2\n")
    lines = prose(lines=40, syllables=[["ta", "lo", "ki", "mu"]]).splitlines()
    for name, part in ("pairs.jsonl", lines[:32]), ("held-out-pairs.jsonl", lines[32:]):
        write_lines(tmp_path / name, [{"anchor": line[:20], "positive": line} for line in part])
    answers = [{"prompt": f"The capital of {land} is", "completion": f" {city}"} for land, city in CAPITALS.items()]
    write_lines(tmp_path / "answers.jsonl", answers)
    preferences = [{"prompt": each["prompt"], "chosen": each["completion"], "rejected": " Paris"} for each in answers]
    for name in "preferences.jsonl", "held-out-preferences.jsonl":
        write_lines(tmp_path / name, preferences)
    chats = [
        [{"role": "user", "content": f"{land}?"}, {"role": "assistant", "content": f"<tool>{city}"}]
        for land, city in CAPITALS.items()
    ]
    for name in "chats.jsonl", "held-out.jsonl":
        write_lines(tmp_path / name, [{"messages": chat} for chat in chats])
    write(tmp_path / "cities.txt", "".join(f"{city} {city}\n" for city in CAPITALS.values()))
    for name in "weather.jsonl", "test.jsonl":
        write_lines(tmp_path / name, [{"messages": chat} for chat in chats[:1]])
    table = pytest.importorskip("pyarrow.json").read_json(tmp_path / "chats.jsonl")
    pytest.importorskip("pyarrow.parquet").write_table(table, tmp_path / "chats.parquet")
    write(tmp_path / "messages.json", json.dumps(chats[0]))
    for name in "run.pt", "any.pt":
        torch.save({"step": 7, "model": {"embed.weight": torch.ones(3, 2)}}, tmp_path / name)
    for name, source in (
        ("snapshot.pt", "moth/snapshot.pt"),
        ("ckpt.bin", "blzt/v4.bin"),
        ("vocab.json", "blzt/vocab.json"),
    ):
        (tmp_path / name).write_bytes((data / source).read_bytes())
    return tmp_path


@pytest.fixture
def launch(tg, hub, desk):
    """launch(*command) runs a program at the desk, with the build on its paths, and returns what it printed."""
    env = os.environ | {
        "PATH": f"{tg.path.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(tg.path.parents[1] / "python"),
        "HF_HUB_CACHE": str(hub),
        "HF_HUB_OFFLINE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "PET_LOCAL_ADDR": "127.0.0.1",
    }

    def run(*command):
        done = subprocess.run(
            list(map(str, command)), cwd=desk, env=env, capture_output=True, encoding="utf-8", errors="replace"
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
