"""Encoders as GGUF files, judged by llama.cpp against sentence-transformers."""

import json

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer

import tokengraft
from edit_cases import prose, write
from embedding_models import SIZES, assert_close, make_pipeline, theirs
from embedding_models import ours as embedded
from folders import copy_of, read_json, update_json, update_weights, weights
from published_layouts import gemma, nomic
from sample_texts import CODE, SCRIPTS
from test_gguf import llama_cpp, llama_ids
from test_gguf_quantized import read_gguf

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LONG = "The Cat sat on a mat, and zebras quietly vex the dog that ran far. " * 2


def llama_vector(file, text, *more):
    """From a file, as llama-embedding can exit before it has printed all."""
    flags = ["--save-logits", "--logits-output-dir", file.parent, "-fa", "off", "-t", 1]
    llama_cpp("debug", "--embedding", "-m", file, "-p", text, *flags, *more)
    vector = bytearray((file.parent / f"llamacpp-{file.stem}-embeddings.bin").read_bytes())
    return torch.frombuffer(vector, dtype=torch.float32)[None]


def ids_of(folder, text):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer.encode(text).ids


def uncased(base, folder):
    normalizer = read_json(copy_of(base, folder) / "tokenizer.json")["normalizer"]
    update_json(folder / "tokenizer.json", normalizer=normalizer | dict(lowercase=True))
    return folder


@pytest.mark.parametrize(
    ("family", "pooling"),
    [
        ("bert", None),
        ("distilbert", "cls"),
        ("xlm-roberta", "mean"),
        ("roberta", "lasttoken"),
        ("modernbert", "mean"),
        ("nomic", "mean"),
        ("jina", None),
        ("eurobert", None),
    ],
)
def test_llama_cpp_gives_the_vectors_of_each_family(tg, encoder, tmp_path, family, pooling):
    model = uncased(encoder(family), tmp_path / "base")
    if pooling:
        model = make_pipeline(model, tmp_path / "model", pooling)
    tg.run("convert", model, "-o", file := tmp_path / "m.gguf")
    # llama.cpp's GELU is a table in f16.
    expected = theirs(model, [LONG], normalize_embeddings=True)
    assert_close(llama_vector(file, LONG), expected, 2e-3)

    tokengraft.convert(file, back := tmp_path / "back")
    for vectors in (tokengraft.load_embedder(file).embed([LONG]), theirs(back, [LONG])):
        assert_close(vectors, expected)


def test_a_nomic_whose_rope_stretches_gets_the_context_up_to_which_it_does_not(tg, tmp_path):
    model = uncased(nomic(tmp_path / "published"), tmp_path / "model")
    update_json(model / "config.json", rope_parameters=dict(rope_type="dynamic", rope_theta=1000.0, factor=2.0))
    assert "a context of 64 tokens" in tg.run("convert", model, "-o", file := tmp_path / "m.gguf").stderr
    text = LONG[: len(LONG) // 2]
    expected = theirs(model, [text], normalize_embeddings=True)
    assert_close(llama_vector(file, text), expected, 2e-3)
    assert_close(tokengraft.load_embedder(file).embed([text]), expected)


@pytest.fixture(scope="module")
def embedding_gemma(tmp_path_factory):
    return gemma(tmp_path_factory.mktemp("gemma"), intermediate_size=64)  # llama-quantize needs whole blocks.


@pytest.mark.parametrize("with_stages", [True, False])
def test_embedding_gemma_keeps_its_windows_and_dense_stages(tg, embedding_gemma, tmp_path, with_stages):
    model = embedding_gemma if with_stages else embedding_gemma.with_name("bare")
    tg.run("convert", model, "-o", file := tmp_path / "m.gguf")
    expected = theirs(model, [LONG], normalize_embeddings=True)
    assert len(ids_of(model, LONG)) > 2 * read_json(model / "config.json")["sliding_window"]
    assert_close(llama_vector(file, LONG), expected, 2e-3)
    tokengraft.convert(file, back := tmp_path / "back")
    for vectors in (tokengraft.load_embedder(file).embed([LONG]), theirs(back, [LONG])):
        assert_close(vectors, expected)


def test_embedding_gemma_is_quantised_edited_and_trained_as_a_file(tg, embedding_gemma, tmp_path):
    plain, ours, other, grown, merged = (tmp_path / f"{name}.gguf" for name in "plain ours other grown merged".split())
    tg.run("convert", embedding_gemma, "-o", plain)
    tg.run("convert", embedding_gemma, "-o", ours, "--dtype", "q8_0")
    llama_cpp("quantize", plain, other, "q8_0", 1)
    stored = [{name: (kind, bytes(part)) for name, (_, kind, part) in read_gguf(f)[1].items()} for f in (ours, other)]
    assert stored[0] == stored[1] and b"dense_3.weight" in stored[0]

    tg.run("add-tokens", other, "--token", "zorblat", "-o", grown)
    assert llama_vector(grown, LONG).equal(llama_vector(other, LONG))
    pairs = [{"anchor": f"zorblat {word}", "positive": f"the {word} sat"} for word in LONG.split()[:8]]
    tokengraft.train(grown, pairs, adapter := tmp_path / "adapter", lora_rank=2, steps=5, lr=0.02)
    tg.run("merge", grown, "--adapter", adapter, "-o", merged)
    trained = tokengraft.load_embedder(grown, adapter=adapter).embed([LONG])
    assert (trained - llama_vector(merged, LONG)).norm() < 0.2 * (trained - llama_vector(grown, LONG)).norm()


@pytest.mark.parametrize("as_file", [False, True])
def test_a_pruned_model_keeps_the_vectors_of_its_corpus_after_each_prompt(tg, embedding_gemma, tmp_path, as_file):
    """The tokenizer joins the space that ends these prompts to the start of these lines."""
    prompts, lines = {"query": "find a ", "document": "a "}, ["said the dog", "==== a mat"]
    model, out = copy_of(embedding_gemma, source := tmp_path / "source"), tmp_path / "pruned"
    update_json(source / "config_sentence_transformers.json", prompts=prompts)
    if as_file:
        tg.run("convert", source, "-o", model := tmp_path / "m.gguf")
    pruned = out.with_suffix(".gguf" if as_file else "")
    tg.run("prune", model, "--corpus", write(tmp_path / "corpus.txt", "\n".join(lines)), "-o", pruned)
    if as_file:
        tg.run("convert", pruned, "-o", out)
    for name in prompts:
        expected = theirs(source, lines, prompt_name=name)
        assert_close(theirs(out, lines, prompt_name=name), expected)
        assert_close(tokengraft.load_embedder(pruned, prompt_name=name).embed(lines), expected)


def test_the_weights_of_stages_are_listed_compared_and_checked(tg, embedding_gemma, tmp_path):
    broken, name = copy_of(embedding_gemma, tmp_path / "broken"), "2_Dense/linear.weight"
    matrix = weights(broken / "2_Dense")["linear.weight"].clone()
    matrix[3] = torch.nan
    update_weights(broken / "2_Dense", {"linear.weight": matrix})
    files = [tmp_path / "good.gguf", tmp_path / "broken.gguf"]
    for folder, file in zip((embedding_gemma, broken), files, strict=True):
        tg.run("convert", folder, "-o", file)
    for good, bad in (embedding_gemma, broken), files:
        (change,) = tg.json("diff", good, bad, code=1)["tensors"]
        assert (change["name"], change["changed_rows"]) == (name, [3])
        assert name in tg.run("doctor", bad, code=1).stdout
        values = tg.json("slice", good, name, "--start", 0, "--length", 2)["values"]
        assert values == pytest.approx(matrix[0, :2].tolist())
    listed = tg.json("inspect", files[0])["stored_names"].values()
    assert sorted(listed) == sorted(each.decode() for each in read_gguf(files[0])[1])

    (broken / "2_Dense/model.safetensors").write_bytes(b"cut")
    assert "damaged-file" in tg.run("doctor", broken, "--json", code=1).stdout
    assert "2_Dense" in tg.fails("diff", broken, broken)


def test_a_files_prompts_follow_a_renamed_token(tg, embedding_gemma, tmp_path):
    source = copy_of(embedding_gemma, tmp_path / "source")
    update_json(source / "config_sentence_transformers.json", prompts={"query": "<mask> q: "})
    tg.run("convert", source, "-o", file := tmp_path / "m.gguf")
    tg.run("add-tokens", file, "--rename", "<mask>=<task>", "-o", renamed := tmp_path / "renamed.gguf")
    vectors = tokengraft.load_embedder(renamed, prompt_name="query").embed([LONG])
    assert_close(vectors, theirs(source, [LONG], prompt_name="query"))


def test_stages_that_llama_cpp_lacks_after_embedding_gemma_are_refused(tg, embedding_gemma, tmp_path):
    model = copy_of(embedding_gemma, tmp_path / "model")
    update_json(model / "3_Dense/config.json", activation_function="torch.nn.modules.activation.Tanh")
    assert "no bias or activation" in tg.fails("convert", model, "-o", tmp_path / "m.gguf")


def test_lora_on_part_of_nomics_fused_matrix_reaches_llama_cpp_merged_or_beside_the_file(tg, encoder, tmp_path):
    model, adapter = uncased(encoder("nomic"), tmp_path / "base"), tmp_path / "adapter"
    torch.manual_seed(0)
    lora = LoraConfig(r=2, target_modules=["k_proj", "down_proj"], init_lora_weights=False)
    get_peft_model(transformers.AutoModel.from_pretrained(model), lora).save_pretrained(adapter)
    expected = tokengraft.load_embedder(model, adapter=adapter, normalize=True).embed([LONG])
    tg.run("convert", model, "-o", file := tmp_path / "m.gguf")
    tg.run("merge", file, "--adapter", adapter, "-o", merged := tmp_path / "merged.gguf")
    tg.run("convert", adapter, "--base", file, "-o", beside := tmp_path / "lora.gguf")
    assert_close(llama_vector(merged, LONG), expected, 2e-3)
    assert_close(llama_vector(file, LONG, "--lora", beside), expected, 2e-3)


@pytest.mark.parametrize(
    ("family", "cause"),
    [
        ("mpnet", "does not run mpnet"),
        ("bert-untied", "activation"),
        ("modernbert-biased", "bias"),
        ("eurobert-biased", "head size"),
    ],
)
def test_what_llama_cpp_would_run_otherwise_is_refused(tg, encoder, tmp_path, family, cause):
    assert cause in tg.fails("convert", uncased(encoder(family), tmp_path / "base"), "-o", tmp_path / "m.gguf")


def test_a_cased_word_piece_tokenizer_is_refused(tg, encoder, tmp_path):
    assert "lowercase is false" in tg.fails("convert", encoder("bert"), "-o", tmp_path / "m.gguf")


def test_minilm_has_its_ids_and_vectors_and_is_quantised_as_by_llama_cpp(tg, real, tmp_path):
    plain, ours, other = (tmp_path / f"{name}.gguf" for name in ("plain", "ours", "other"))
    tg.run("convert", real(MINILM), "-o", plain)
    text = "\n".join([*CODE, prose(seed=1, lines=10), "Café naïve Ελληνικά Русский 漢字 [MASK] 🙂"])
    assert llama_ids(plain, text) == ids_of(real(MINILM), text) == tokengraft.load_tokenizer(plain).encode(text)
    assert_close(llama_vector(plain, LONG), theirs(real(MINILM), [LONG]), 2e-3)

    tg.run("convert", real(MINILM), "-o", ours, "--dtype", "q4_k_m")
    llama_cpp("quantize", plain, other, "q4_k_m", 1)
    stored = [{name: (kind, bytes(part)) for name, (_, kind, part) in read_gguf(f)[1].items()} for f in (ours, other)]
    assert stored[0] == stored[1]
    assert tokengraft.load_embedder(other).embed([LONG]) @ llama_vector(other, LONG).T > 0.999


def with_unigram(source, folder):
    """A tiny XLM-R with the steps and the commonest pieces of a real tokenizer."""
    spec = read_json(source / "tokenizer.json")
    spec["model"]["vocab"], spec["added_tokens"] = spec["model"]["vocab"][:8000], spec["added_tokens"][:4]
    roles = dict(bos_token="<s>", pad_token="<pad>", eos_token="</s>", unk_token="<unk>")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(spec)), **roles)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    transformers.XLMRobertaModel(transformers.XLMRobertaConfig(vocab_size=8008, **SIZES)).save_pretrained(folder)
    return folder


def test_an_extended_unigram_model_has_its_ids_and_vectors(tg, real, tmp_path):
    base = with_unigram(real(MULTILINGUAL, weights=False), tmp_path / "base")
    grown, marked, file = tmp_path / "grown", tmp_path / "marked", tmp_path / "m.gguf"
    added = tg.json("extend", base, "--corpus", write(tmp_path / "c.txt", prose()), "--count", 40, "-o", grown)["added"]
    tg.run("convert", grown, "-o", file)
    # llama.cpp composes a letter with its mark, as SentencePiece does, where `tokenizers` does not.
    scripts = [text for name, text in SCRIPTS.items() if name not in ("Hangul", "Kana")]
    text = "\n".join([*scripts, *CODE, prose(seed=1, lines=10), "ｆｕｌｌ ﬁ  \t x "])
    ids = ids_of(grown, text)
    assert len(set(ids) & set(added.values())) > 10 and llama_ids(file, text) == ids
    assert tokengraft.load_tokenizer(file).encode(text) == ids
    expected = theirs(grown, [LONG], normalize_embeddings=True)
    assert_close(llama_vector(file, LONG), expected, 2e-3)
    assert_close(embedded(tg, file, "--normalize", texts=[LONG]), expected)

    tg.run("add-tokens", grown, "--token", "zorblat", "-o", marked)
    assert "zorblat" in tg.run("convert", marked, "-o", file, "--force").stderr
    assert llama_ids(file, "a zorblat  is " + text) == ids_of(marked, "a zorblat  is " + text)
