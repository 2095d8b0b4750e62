"""`train --teacher` and `Teacher`, against plain sums over transformers' logits."""

import itertools
from collections import defaultdict
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, decoders, models
from tokenizers import pre_tokenizers as pre
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import bytes_to_unicode

import tokengraft
from edit_cases import prose, sample_model, write
from folders import copy_of, digest, update_json
from make_checkpoint import GQA, KINDS, Kind, make
from training import distance, gradient_pairs, load, load_peft, their_logits, write_lines

SPELLING = bytes_to_unicode()
START, END = b"<s>", b"</s>"
# "é" is C3 A9, "ł" is C5 82, and "ż" is C5 BC. Both cut "ż" in two, and each has a token that ends within a character.
OURS = [(b"t", b"h"), (b"th", b"e"), (b" ", b"the"), (b"\xc3", b"\xa9"), (b"a", b"\xc5"), (b"a", b"t"), (b"c", b"at")]
THEIRS = [(b"h", b"e"), (b"t", b"he"), (b" ", b"c"), (b"\xc5", b"\x82"), (b"f", b"\xc3"), (b"a", b"t"), (b"the", b"n")]
TEXTS = ["then the cat sat at the café", "żal, mała, że é: that"]
FLAGS = ["--lora-rank", 4, "--seq-len", 32, "--threads", 1, "--no-sync"]
CHAT = [
    {"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, [*TEXTS, "at", "the"], strict=True)
]


def spelled(token):
    return "".join(SPELLING[byte] for byte in token)


class Small:
    """A random Llama with a byte-level BPE of just those merges. `order` is 1 or -1, for the order of its ids."""

    def __init__(self, folder, merges, seed, order=1, spare_rows=0, context=64, template=None):
        self.folder = folder
        self.tokens = [*(bytes([byte]) for byte in range(256)), *(a + b for a, b in merges), START, END][::order]
        vocab = {spelled(token): i for i, token in enumerate(self.tokens)}
        self.backend = Tokenizer(models.BPE(vocab, [(spelled(a), spelled(b)) for a, b in merges]))
        self.backend.pre_tokenizer, self.backend.decoder = pre.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        roles = dict(bos_token=START.decode(), eos_token=END.decode(), chat_template=template)
        PreTrainedTokenizerFast(tokenizer_object=self.backend, **roles).save_pretrained(folder)
        torch.manual_seed(seed)
        ends = dict(bos_token_id=vocab[spelled(START)], eos_token_id=vocab[spelled(END)])
        sizes = dict(vocab_size=len(vocab) + spare_rows, max_position_embeddings=context, initializer_range=0.2)
        self.model = AutoModelForCausalLM.from_config(LlamaConfig(**GQA, **sizes, **ends)).eval()
        if order == -1:  # The same model as with the other order.
            for table in self.model.model.embed_tokens, self.model.lm_head:
                table.weight.data = table.weight.data.flip(0)
        self.model.save_pretrained(folder)

    def cut(self, text):
        return [START, *(self.tokens[i] for i in self.backend.encode(text).ids), END]

    def first_piece(self, token):
        return self.tokens[self.backend.model.tokenize(spelled(token))[0].id]

    def predictions(self, cut, model=None):
        return (model or self.model)(torch.tensor([[self.tokens.index(token) for token in cut]])).logits[0].double()


def beginning(token, own, other):
    return token if token in other.tokens else beginning(other.first_piece(token), other, own)


def plain_losses(student, teacher, text, model=None):
    """One for each of the student's labels, with whether the teacher has a boundary there."""

    def classes(logits, own, other):
        sums = defaultdict(float)
        for token, share in zip(own.tokens, logits.softmax(0), strict=False):
            sums[beginning(token, own, other)] += share
        return sums

    ours, theirs = student.cut(text), teacher.cut(text)
    given = student.predictions(ours, model)
    # The student has no way to write one of the teacher's spare rows.
    wanted = teacher.predictions(theirs).detach()[:, : len(teacher.tokens)]
    wanted_after = dict(zip(itertools.accumulate(theirs), wanted, strict=True))
    for read, label, logits in zip(itertools.accumulate(ours), ours[1:], given, strict=False):
        loss = -logits.log_softmax(0)[student.tokens.index(label)]
        if read in wanted_after:
            p, q = classes(logits, student, teacher), classes(wanted_after[read], teacher, student)
            loss += p[beginning(label, student, teacher)].log() + sum(q[c] * (q[c] / p[c]).log() for c in q)
        yield loss, read in wanted_after


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return Small(folder / "student", OURS, 0, spare_rows=3), Small(folder / "teacher", THEIRS, 1, spare_rows=5)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """Its tokenizer has other merges than the tiny models'."""
    folder = tmp_path_factory.mktemp("other")
    make(Kind("llama", GQA, tokens=600), folder, seed=1)
    return folder


def losses(student, teacher, examples):
    model = tokengraft.load_model(student)
    run = model.forward(model.batch(examples))
    return tokengraft.Teacher(teacher, model).loss(run, "none")[run.batch.labels != -100]


def test_with_other_tokens_the_loss_is_the_plain_sum(pair):
    student, teacher = pair
    expected, taught = zip(*(each for text in TEXTS for each in plain_losses(student, teacher, text)), strict=True)
    assert 0 < taught.count(False) < taught.count(True)
    ours = losses(student.folder, teacher.folder, [{"text": text} for text in TEXTS])
    assert distance(ours, torch.stack(expected)) < 1e-5


def test_train_has_the_gradient_of_that_sum(tg, pair, tmp_path):
    student, teacher = pair
    data = write_lines(tmp_path / "data.jsonl", [{"text": text} for text in TEXTS])
    flags = ["--rows", "256-262", "--steps", 1, "--lr", 0, "--clip", 0, "--batch-size", 1, "-o", tmp_path / "out"]
    flags.append("--keep-last")
    result = tg.json("train", student.folder, "--teacher", teacher.folder, "--data", data, "--eval-data", data, *flags)
    model = load_peft(student.folder, tmp_path / "out", is_trainable=True)
    loss = torch.stack([loss for text in TEXTS for loss, _ in plain_losses(student, teacher, text, model)]).mean()
    loss.backward()
    assert result["first_loss"] == pytest.approx(loss.item(), rel=1e-5) == result["eval_loss"]
    for ours, theirs in gradient_pairs(tmp_path / "out", [p for p in model.parameters() if p.requires_grad]):
        assert distance(ours, theirs) < 1e-4


def test_a_window_may_begin_and_end_within_a_character(pair):
    student, teacher = pair
    ids = [student.tokens.index(token) for token in student.cut("że the ż")[2:-2]]
    model = tokengraft.load_model(student.folder)
    run = model.forward(tokengraft.Batch(ids))
    ours, plain = tokengraft.Teacher(teacher.folder, model).loss(run, "none"), run.cross_entropy("none")
    # After the stray byte that it begins with, the teacher has not read what the student has.
    assert ours[0].item() == pytest.approx(plain[0].item()) and (ours - plain)[1:-1].abs().min() > 0.01


def test_with_equal_tokenizers_the_loss_is_the_kl(tiny):
    student, teacher = tokengraft.load_model(tiny("qwen3")), tokengraft.load_model(tiny("gpt2"))
    batch = student.batch([{"text": TEXTS[0]}, {"prompt": TEXTS[1], "completion": TEXTS[0]}])
    run = student.forward(batch)
    expected = run.kl_divergence(teacher.forward(batch), "none")
    assert distance(tokengraft.Teacher(tiny("gpt2"), student).loss(run, "none"), expected) < 1e-5 < expected.max()


def template(user, assistant):
    text = (
        "{% for m in messages %}{{ bos_token }}{{ 'USER' if m.role == 'user' else 'BOT' }}\n{{ m.content }}"
        "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}{{ bos_token }}BOT\n{% endif %}"
    )
    return text.replace("USER", user).replace("BOT", assistant)


def test_the_teacher_reads_a_chat_in_its_own_template(tmp_path):
    student = Small(tmp_path / "student", OURS, 0, context=128, template=template("U", "A"))
    teacher = Small(tmp_path / "teacher", OURS, 0, order=-1, context=128, template=template("human", "robot"))

    def before_replies(model):
        tokenizer = AutoTokenizer.from_pretrained(model.folder)
        ids = lambda *args, **more: tokenizer.apply_chat_template(*args, return_dict=False, **more)  # noqa: E731
        logits = model.model(torch.tensor([ids(CHAT)])).logits[0]
        replies = [(len(ids(CHAT[:i], add_generation_prompt=True)), len(ids(CHAT[: i + 1]))) for i in (1, 3)]
        return torch.cat([logits[begin - 1 : end - 1] for begin, end in replies]).log_softmax(1)

    given, wanted = before_replies(student), before_replies(teacher).flip(1)
    expected = (wanted.exp() * (wanted - given)).sum(1)
    assert distance(losses(student.folder, teacher.folder, [{"messages": CHAT}]), expected) < 1e-4

    model = tokengraft.load_model(student.folder)
    samples = tokengraft.Teacher(teacher.folder, model).samples(seq_len=16)
    texts = [model.tokenizer.decode(batch.ids.tolist()) for batch in itertools.islice(samples, 4)]
    assert all(text.startswith("<s>U\n") and "</s><s>A\n" in text for text in texts[1::2])
    assert not any(text.startswith("<s>U\n") or "robot" in text for text in texts[::2])


def test_a_text_beyond_the_teachers_context_is_read_in_windows(tmp_path):
    student, teacher = Small(tmp_path / "student", OURS, 0), Small(tmp_path / "teacher", OURS, 0, context=8)
    cut = student.cut(TEXTS[1])
    ours = losses(student.folder, teacher.folder, [{"text": TEXTS[1]}])
    assert len(cut) > 16 and ours[:8].abs().max() < 1e-5
    given, wanted = student.predictions(cut)[8:12].log_softmax(1), teacher.predictions(cut[4:12])[4:].log_softmax(1)
    assert distance(ours[8:12], (wanted.exp() * (wanted - given)).sum(1)) < 1e-4


def test_each_window_begins_as_the_teachers_texts_do(tiny, tmp_path):
    teacher = copy_of(tiny("qwen3"), tmp_path / "teacher")
    update_json(teacher / "config.json", max_position_embeddings=8)
    ids = [697, *range(300, 311)]
    given = their_logits(load(teacher), ids)[8:11].log_softmax(1)
    wanted = their_logits(load(teacher), [697, *ids[4:11]])[5:].log_softmax(1)
    ours = losses(tiny("qwen3"), teacher, [{"input_ids": ids}])[8:]
    assert distance(ours, (wanted.exp() * (wanted - given)).sum(1)) < 1e-4


@pytest.mark.parametrize("kind", ["llama2", "mistral", "gemma", "llama3"])
def test_each_kind_of_tokenizer_teaches_and_learns(tg, tiny, kind, tmp_path):
    source = sample_model(kind, tmp_path / "source")
    tg.run("add-tokens", source, "--token", "zzzzzz", "--init", "mean", "-o", tmp_path / "grown")
    examples = [{"text": "the rain in Ελλάδα, and 東京"}]
    # The labels alone would cost 7. A letter and its fallback byte share a class, which costs a random model ln 2.
    assert losses(tmp_path / "grown", source, examples).max() < (0.05 if kind == "llama3" else 1)
    for student, teacher in (source, tiny("qwen3")), (tiny("qwen3"), source):
        model = tokengraft.load_model(student)
        run = model.forward(model.batch(examples))
        differs = tokengraft.Teacher(teacher, model).loss(run, "none") != run.cross_entropy("none")
        assert differs.sum() > run.batch.label_count / 3


@pytest.mark.parametrize("kind", ["gpt2", "llama", "qwen2-padded", "gemma3"])
def test_the_unedited_model_teaches_the_same_with_shared_layers(tg, tiny, other, kind, tmp_path):
    tg.run("transplant", tiny(kind), "--donor", other, "-o", tmp_path / "grafted")
    # In another dtype no matrix has the same bytes, and every one has the same values.
    wider = "f32" if KINDS[kind].dtype != torch.float32 else None
    apart = copy_of(tiny(kind), tmp_path / "apart")
    model = load(apart).to(torch.float32 if wider else torch.float64)
    model.save_pretrained(apart)
    examples = [{"text": text} for text in TEXTS]
    assert (
        distance(losses(tmp_path / "grafted", tiny(kind), examples), losses(tmp_path / "grafted", apart, examples))
        < 1e-5
    )


def test_only_the_table_of_the_unedited_model_is_loaded(tg, tiny, other, tmp_path):
    source = copy_of(tiny("llama"), tmp_path / "source")
    tg.run("transplant", source, "--donor", other, "-o", tmp_path / "grafted")

    def mappings_for(student):
        """Each matrix in bf16 is a mapping of the file."""
        _teacher = tokengraft.Teacher(source, tokengraft.load_model(student))
        return Path("/proc/self/maps").read_text().count(str(source / "model.safetensors"))

    assert mappings_for(tmp_path / "grafted") == 1 and mappings_for(other) > 3 * 7


def test_it_learns_from_the_teachers_samples_and_resumes_with_that_teacher_only(tg, tiny, other, tmp_path):
    train = ["train", tiny("qwen3"), *FLAGS, "--lr", 0.01, "--decay", "constant", "--warmup", 0]
    whole = tg.json(*train, "--teacher", other, "--steps", 40, "-o", tmp_path / "whole")
    assert whole["last_loss"] < 0.9 * whole["first_loss"] and whole["plan"]["task"] == "teacher"
    tg.run(*train, "--teacher", other, "--steps", 21, "-o", tmp_path / "parts")
    again = ["--steps", 40, "-o", tmp_path / "parts", "--resume"]
    assert "--teacher" in tg.fails(*train, "--teacher", tiny("gpt2"), *again)
    tg.run(*train, "--teacher", other, *again)
    assert len({digest(tmp_path / name)["adapter_model.safetensors"] for name in ("whole", "parts")}) == 1


def test_retain_is_the_share_of_the_teachers_samples(tg, tiny, other, tmp_path):
    data = write(tmp_path / "data.txt", prose())
    flags = ["--data", data, "--retain", 0.5, "--steps", 3, "-o", tmp_path / "out"]
    plan = tg.json("train", tiny("qwen3"), "--teacher", other, *FLAGS, *flags)["plan"]
    assert plan["objectives"][0]["data"] == "the teacher's samples"
    model = tokengraft.load_model(tiny("qwen3"))
    steps = []
    tokengraft.train(model, data, teacher=other, retain=0.5, lora_rank=4, seq_len=32, steps=1, callback=steps.append)
    assert steps[0]["terms"]["retention"] > 0.1  # Against the model without its adapter, it would be 0.


def test_a_dry_run_needs_no_data(tg, tiny, other):
    command = ["train", tiny("qwen3"), *FLAGS, "--steps", 3, "--dry-run", "--teacher"]
    assert "the teacher writes" in tg.run(*command, other).stdout
    assert tg.json(*command, other)["peak_bytes"] > tg.json(*command, tiny("qwen3"))["peak_bytes"]


def test_python_trains_as_the_command_does(tg, tiny, other, tmp_path):
    theirs = tg.json("train", tiny("qwen3"), "--teacher", other, *FLAGS, "--steps", 3, "-o", tmp_path / "out")
    ours = tokengraft.train(tokengraft.load_model(tiny("qwen3")), teacher=other, lora_rank=4, seq_len=32, steps=3)
    assert ours["last_loss"] == pytest.approx(theirs["last_loss"], rel=1e-3)
    model = tokengraft.load_model(tiny("qwen3"))
    term = tokengraft.teacher_term(tokengraft.Teacher(other, model))
    data = model.data([{"text": TEXTS[0]}])
    steps = list(tokengraft.Trainer(model.attach(lora_rank=4), data, [term], steps=10, learning_rate=0.01))
    assert steps[-1]["terms"]["teacher"] < 0.9 * steps[0]["terms"]["teacher"]


def test_bad_requests_are_refused(tg, tiny, encoder, other, tmp_path):
    def refusal(*flags, model=None):
        return tg.fails("train", model or tiny("qwen3"), *FLAGS, *flags, "-o", tmp_path / "out")

    assert "--data is required" in refusal("--steps", 1)
    assert "--steps or --minutes" in refusal("--teacher", other)
    assert "--ngram-guide" in refusal("--teacher", other, "--steps", 1, "--ngram-guide")
    assert "--retain" in refusal("--teacher", other, "--steps", 1, "--retain", 0.5)
    assert "is an encoder" in refusal("--teacher", encoder("bert"), "--steps", 1)
    assert "is an encoder" in refusal("--teacher", other, "--steps", 1, model=encoder("bert"))
    bare = copy_of(other, tmp_path / "bare")
    for file in bare.glob("tokenizer*"):
        file.unlink()
    assert "The teacher has no tokenizer" in refusal("--teacher", bare, "--steps", 1)
    assert not (tmp_path / "out").exists()
    preferences = write_lines(tmp_path / "pairs.jsonl", [{"prompt": "a", "chosen": "b", "rejected": "c"}])
    assert "--teacher does not apply" in refusal("--teacher", other, "--data", preferences)
    teacher = copy_of(other, tmp_path / "teacher")
    tg.fails("train", tiny("qwen3"), "--teacher", teacher, *FLAGS, "--steps", 1, "-o", teacher, "--force")
    assert digest(teacher) == digest(other)
    with pytest.raises(TypeError, match="The student"):
        tokengraft.Teacher(tokengraft.load_model(other), other)
