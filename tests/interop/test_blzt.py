import json
import random
import struct

import pytest
import torch
from safetensors.torch import load_file

PROMPT = "The café is"


@pytest.fixture(scope="module")
def blzt(data):
    return data / "blzt"


@pytest.fixture(scope="module")
def expected(blzt):
    return json.loads((blzt / "expected.json").read_text()) | load_file(blzt / "expected.safetensors")


def assert_close(logits, expected):
    assert (logits - expected).abs().max() <= 1e-4 * expected.abs().max()


def llama_logits(folder, ids):
    from transformers import AutoModelForCausalLM

    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model(ids[None]).logits[0].detach()


def own_logits(tg, model, ids, *flags, out):
    tg.run("forward", model, "--ids", ",".join(map(str, ids.tolist())), "-o", out, *flags)
    return load_file(out)["logits"]


def write_grouped(path, heads, kv_heads, head_dim, dim=12, hidden=10, vocab=20):
    """Writes a version 4 file of one layer, with NaN for Adam's state, and returns its weights."""
    q, kv = heads * head_dim, kv_heads * head_dim
    layer = [(q, dim), (kv, dim), (kv, dim), (dim, q), (hidden, dim), (dim, hidden), (hidden, dim), (dim,), (dim,)]
    torch.manual_seed(0)
    runs = [[torch.randn(shape) / 2 for shape in run] for run in (layer, [(dim,)], [(vocab, dim)])]
    content = struct.pack("<10i44x3i", 0x424C5A54, 4, 0, 0, 1, vocab, dim, hidden, heads, 32, kv_heads, head_dim, q)
    for run in runs:
        flat = torch.cat([weight.view(-1) for weight in run])
        content += torch.cat([flat, torch.full((2 * len(flat),), torch.nan)]).numpy().tobytes()
    path.write_bytes(content)
    return [weight.double() for run in runs for weight in run]


def scaled_logits(weights, ids, key_head_of, head_dim):
    """The 'scaled' arithmetic on the weights as they are stored."""
    wq, wk, wv, wo, w1, w2, w3, rms_att, rms_ffn, rms_final, embed = weights
    angles = torch.outer(torch.arange(len(ids)), 10000 ** (-torch.arange(0, head_dim, 2).double() / head_dim))

    def rms(x, weight):
        return torch.rms_norm(x, weight.shape, weight, 1e-5)

    def split(x):
        return x.view(len(ids), -1, head_dim).transpose(0, 1).contiguous()

    def turn(x):
        return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * (1j * angles).exp()).flatten(-2)

    x = embed[ids]
    q, k, v = (split(rms(x, rms_att) @ w.T) for w in (wq, wk, wv))
    mixed = torch.nn.functional.scaled_dot_product_attention(
        turn(q), turn(k)[key_head_of], v[key_head_of], is_causal=True
    )
    x = x + mixed.transpose(0, 1).flatten(1) @ wo.T / 2**0.5
    h = rms(x, rms_ffn)
    x = x + (torch.nn.functional.silu(h @ w1.T) * (h @ w3.T)) @ w2.T / 2**0.5
    return rms(x, rms_final) @ embed.T


@pytest.mark.parametrize(("version", "flags"), [("v3", ["--blzt-variant", "rope"]), ("v4", [])])
def test_transformers_runs_the_converted_folder(tg, blzt, expected, tmp_path, version, flags):
    tg.run("convert", blzt / f"{version}.bin", "-o", tmp_path / "llama", *flags)
    assert_close(llama_logits(tmp_path / "llama", expected["input_ids"]), expected[f"logits.{version}"])
    tg.run("diff", blzt / f"{version}.bin", tmp_path / "llama", *flags)


@pytest.mark.parametrize(("grouping", "key_head_of"), [("blocks", [0, 0, 0, 1, 1, 1]), ("cyclic", [0, 1, 0, 1, 0, 1])])
def test_grouped_heads_of_their_own_width_convert(tg, tmp_path, grouping, key_head_of):
    weights, ids = write_grouped(tmp_path / "x.bin", heads=6, kv_heads=2, head_dim=4), torch.arange(15)
    tg.run("convert", tmp_path / "x.bin", "-o", tmp_path / "llama", "--blzt-grouping", grouping)
    assert_close(llama_logits(tmp_path / "llama", ids), scaled_logits(weights, ids, key_head_of, head_dim=4))


def test_a_model_without_rope_is_not_passed_off_as_llama(tg, blzt, tmp_path):
    assert "Llama cannot express" in tg.fails("convert", blzt / "v2.bin", "-o", tmp_path / "llama")
    assert not list(tmp_path.iterdir())
    tg.run("convert", blzt / "v2.bin", "-o", tmp_path / "flat.safetensors")
    assert load_file(tmp_path / "flat.safetensors")["model.embed_tokens.weight"].shape == (300, 24)


def test_transformers_tokenizes_as_the_original_does(tg, blzt, expected, tmp_path):
    from transformers import AutoTokenizer

    tg.run("convert", blzt / "v4.bin", "--vocab", blzt / "vocab.json", "-o", tmp_path / "llama")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "llama")
    merges = json.loads((blzt / "vocab.json").read_text())["merges"]

    def encode(text):
        ids = list(text.encode())
        while found := [(merges[key], i) for i in range(len(ids) - 1) if (key := f"{ids[i]},{ids[i + 1]}") in merges]:
            merged, i = min(found)
            ids[i : i + 2] = [merged]
        return ids

    pieces = ["a", "aaaa", " ", "the ", "é", "😀", "ā", "\x01", "\n", " .", "天", "is"]
    texts = ["".join(random.Random(seed).choices(pieces, k=30)) for seed in range(100)]
    for case in expected["encode"] + [{"text": text, "ids": encode(text)} for text in texts]:
        assert tokenizer(case["text"]).input_ids == case["ids"]
        assert tokenizer.decode(case["ids"]) == case["text"]


@pytest.mark.parametrize(("version", "flags"), [("v2", []), ("v3", ["--blzt-variant", "rope"]), ("v4", [])])
def test_every_variant_runs_as_the_original_does(tg, blzt, expected, tmp_path, version, flags):
    model = blzt / f"{version}.bin"
    logits = own_logits(tg, model, expected["input_ids"], *flags, out=tmp_path / "logits.safetensors")
    assert_close(logits, expected[f"logits.{version}"])
    made = tg.json(
        "generate", model, *flags, "--vocab", blzt / "vocab.json", "--prompt", PROMPT, "--temp", 0, "--steps", 12
    )
    assert made["prompt_tokens"] == len(expected["prompt_ids"])
    assert made["ids"] == expected["greedy_ids"][version]


def test_query_heads_may_be_wider_than_the_model(tg, tmp_path):
    weights, ids = write_grouped(tmp_path / "x.bin", heads=8, kv_heads=2, head_dim=6), torch.arange(15)
    logits = own_logits(tg, tmp_path / "x.bin", ids, "--blzt-grouping", "cyclic", out=tmp_path / "logits.safetensors")
    assert_close(logits, scaled_logits(weights, ids, [0, 1] * 4, head_dim=6))
    assert "transformers will refuse" in tg.run("convert", tmp_path / "x.bin", "-o", tmp_path / "llama").stderr


def test_tokenize_gives_the_original_encodings(tg, blzt, expected, tmp_path):
    (tmp_path / "texts").write_text("".join(json.dumps({"text": case["text"]}) + "\n" for case in expected["encode"]))
    found = tg.json("tokenize", blzt / "v2.bin", "--vocab", blzt / "vocab.json", "--jsonl", tmp_path / "texts")
    assert found["ids"] == [case["ids"] for case in expected["encode"]]
    assert "--vocab" in tg.fails("tokenize", blzt / "v2.bin", "--text", "a")


def test_an_id_that_the_vocabulary_lacks_decodes_as_unk(tg, blzt, tmp_path):
    vocabulary = json.loads((blzt / "vocab.json").read_text())
    del vocabulary["vocab"]["299"], vocabulary["merges"]["32,119"]
    (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    command = ["tokenize", blzt / "v2.bin", "--vocab", tmp_path / "vocab.json"]
    assert tg.json(*command, "--decode", "--ids", "97,299")["text"] == "a<unk:299>"
    assert tg.json(*command, "--text", "<unk:299>")["ids"] == list(b"<unk:299>")


@pytest.mark.parametrize("version", ["v2", "v4"])
def test_added_tokens_leave_the_old_logits_alone(tg, blzt, expected, tmp_path, version):
    grown = tmp_path / "grown"
    tg.run("add-tokens", blzt / f"{version}.bin", "--vocab", blzt / "vocab.json", "--token", "<café>", "-o", grown)
    assert tg.json("tokenize", grown, "--text", "aa<café>")["ids"] == [256, 300]
    logits = own_logits(tg, grown, expected["input_ids"], out=tmp_path / "logits.safetensors")
    assert logits.shape[1] == 301
    assert_close(logits[:, :300], expected[f"logits.{version}"])
