"""Replies that are limited to choices, to a cycle of ranges, or by a function."""

import random

import pytest
import torch
from transformers import AutoTokenizer

import tokengraft
from edit_cases import write
from folders import copy_of, read_json, update_json
from training import load

TURNS = "{% for m in messages %}TURN{% endfor %}{% if add_generation_prompt %}OPENING{% endif %}"
TEMPLATES = {
    name: TURNS.replace("TURN", turn).replace("OPENING", opening)
    for name, (turn, opening) in {
        "lines": ("<s>{{ m.role }}\n{{ m.content }}</s>\n", "<s>assistant\n"),
        "trimming": ("<s>{{ m.role }}\n\n{{ m.content | trim }}</s>", "<s>assistant\n\n"),
        "joined-space": ("{{ m.role }}: {{ m.content }}</s>", "assistant: "),
        "no-header": ("{{ '[I] ' + m.content + ' [/I]' if m.role == 'user' else ' ' + m.content + ' </s>' }}", ""),
        "empty-thought": (
            "<s>{{ m.role }}\n{{ '(hm)\n\n(ok)\n' if m.role == 'assistant' }}{{ m.content }}</s>",
            "<s>assistant\n(hm)\n",
        ),
    }.items()
}
# Some begin others, begin with an added token, or join the prompt's last token.
CHOICES = ["a", "aa", "a a", " a", "def f", "<l>x", "<l>x<r>", "New York", "...", "12", "\nreturn", "a ", "a<s>"]


def assert_cut_as_in_training(model, records, prompts, choices):
    """`records(prompt, choice)` is what a user would train on."""
    for prompt, beams in zip(prompts, model.search_beams(prompts, len(choices), choices=choices), strict=True):
        trained = {}
        for choice in choices:
            batch = model.batch([records(prompt, choice)])
            end = (batch.labels >= 0).nonzero().max().item() + 2
            trained.setdefault(tuple(batch.ids[:end].tolist()), choice)
        assert sorted(beam.text for beam in beams) == sorted(trained.values())
        for ids, choice in trained.items():
            beam = next(beam for beam in beams if beam.text == choice)
            assert beam.ids == list(ids[-len(beam.ids) :])
            # The score shows that the prompt, too, was training's.
            losses = model.loss(list(ids), reduction="none")[-len(beam.ids) - 1 : -1]
            assert beam.score == pytest.approx(-losses.mean().item(), rel=1e-5)


@pytest.mark.parametrize("kind", ["llama3", "llama2", "mistral"])
def test_a_choice_is_cut_as_training_cuts_it(around, tmp_path, kind):
    prompts = ["the a", "the a ", "x.", "1", "return\n", "<l>", "if x:", "x [/"]
    model = tokengraft.load_model(around(kind))
    assert_cut_as_in_training(model, lambda prompt, text: dict(prompt=prompt, completion=text), prompts, CHOICES)
    chats = [[dict(role="user", content=text)] for text in ("the a", "x.")]
    for name, template in TEMPLATES.items():
        folder = copy_of(around(kind), tmp_path / name)
        write(folder / "chat_template.jinja", template)
        assert_cut_as_in_training(
            tokengraft.load_model(folder),
            lambda chat, text: dict(messages=[*chat, dict(role="assistant", content=text)]),
            chats,
            CHOICES,
        )


def test_a_choice_begins_a_word_where_the_tokenizer_drops_spaces(around):
    tokenizer = AutoTokenizer.from_pretrained(around("uncased-bert"))
    texts = {tuple(tokenizer.encode(text)[:-1]): text for text in ("the a ", "in ", "a.")}
    assert_cut_as_in_training(
        tokengraft.load_model(around("uncased-bert")),
        lambda ids, text: dict(prompt=texts[ids], completion=text),
        list(texts),
        ["s", "a a", " the", "."],
    )


@pytest.mark.parametrize("chat", [False, True])
def test_no_reply_in_ten_thousand_is_invalid(around, tmp_path, chat):
    folder = copy_of(around("llama3"), tmp_path / "model")
    write(folder / "chat_template.jinja", TEMPLATES["lines"])
    draw = random.Random(0)
    choices = sorted({"".join(draw.choices(["a", "b", " x", "é", "1"], k=draw.randint(1, 3))) for _ in range(200)})
    tokenizer, texts = AutoTokenizer.from_pretrained(folder), ["a", "b ", "1", "x."]
    if chat:
        chats = [[dict(role="user", content=text)] for text in texts]
        texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    prompts = [tokenizer.encode(text) for text in texts] * 1250
    replies = tokengraft.load_model(folder).generate_all(prompts, choices=choices, temperature=2, batch_size=500)
    assert {ids[-1] for ids in replies} == {tokenizer.eos_token_id}
    assert set(tokenizer.batch_decode([ids[:-1] for ids in replies])) == set(choices)


def test_a_reply_is_never_cut_off(tiny):
    model = tokengraft.load_model(tiny("gpt2"))
    context, long = read_json(tiny("gpt2") / "config.json")["n_positions"], " x" * 80
    need = len(model.generate("a", choices=[long])) - 1
    assert need > 64
    assert model.generate("a", choices=[long], steps=need, as_text=True) == long
    with pytest.raises(tokengraft.Error, match=f"at least {need}"):
        model.generate("a", choices=["x", long], steps=need - 1)
    with pytest.raises(tokengraft.Error, match=f"Prompt 2 .* no room for a reply of {need}"):
        model.generate_all([[5], [5] * (context - need + 1)], choices=[long])
    cycle = [range(100, 110), range(200, 210), range(300, 310)]
    assert len(model.generate([5] * (context - 5), cycle=cycle)) == 3


def test_a_cycle_goes_through_its_ranges_and_ends_between_frames(tg, tiny, tmp_path):
    folder = copy_of(tiny("llama"), tmp_path / "model")
    update_json(folder / "generation_config.json", eos_token_id=[698, 201])
    model, cycle = tokengraft.load_model(folder), [range(100, 103), range(200, 204), range(7, 8)]
    replies = model.generate_all(["a"] * 200, cycle=cycle, steps=11, temperature=2)
    replies += [beam.ids for beam in model.search_beams(["a"], 8, cycle=cycle, steps=11)[0]]
    assert {len(ids) for ids in replies} == {4, 7, 9}
    for ids in replies:
        frames = ids[:-1] if len(ids) < 9 else ids
        assert all(each in cycle[i % 3] and each != 201 for i, each in enumerate(frames))
        assert ids == frames or ids[-1] in (698, 201)
    made = tg.json("generate", folder, "--prompt", "a", "--cycle", "100-102,200-203,7", "--steps", 11, "--temp", 2)
    assert made["ids"] == replies[0]


def some_ids(prompt, reply):
    """Few, for which the head runs in part, or many."""
    return random.Random(str((prompt, reply))).sample(range(11, 600), 400 if len(reply) % 3 == 2 else 30)


def test_greedy_replies_are_transformers(tiny):
    prompts, theirs = [[5, 6, 7], [9] * 12], load(tiny("gemma2"))
    ours = tokengraft.load_model(tiny("gemma2")).generate_all(prompts, allowed=some_ids, temperature=0, steps=9)
    for number, prompt in enumerate(prompts):
        made = theirs.generate(
            torch.tensor([prompt]),
            max_new_tokens=9,
            do_sample=False,
            prefix_allowed_tokens_fn=lambda _, ids, n=number: some_ids(n, ids[len(prompts[n]) :].tolist()),
        )
        assert made[0, len(prompt) :].tolist() == ours[number]


@pytest.mark.parametrize(
    ("kind", "weights", "parts"),
    [
        ("granite", None, {}),
        ("qwen3", "q8", dict(rows=range(11, 300))),
        ("llama", None, dict(all_rows=True)),
        ("qwen3", None, dict(rows=range(11, 300), lora_rank=2, lora_targets=["lm_head"])),
    ],
)
def test_draws_follow_the_whole_heads_logits(tiny, kind, weights, parts):
    model, ids = tokengraft.load_model(tiny(kind), weights=weights), [20, 150, 290, 310, 500]
    torch.manual_seed(0)
    for parameter in model.attach(**parts).parameters() if parts else []:
        parameter.data.normal_(std=0.2)
    logits = model.logits([5])[0, ids].detach()
    spread = logits.std().item()
    assert spread > 0.01
    drawn = model.generate_all([[5]] * 1000, allowed=lambda *_: ids, steps=1, temperature=spread, batch_size=1000)
    shares = [drawn.count([each]) / len(drawn) for each in ids]
    assert shares == pytest.approx((logits / spread).softmax(0).tolist(), abs=0.05)


def test_a_file_of_choices_may_be_saved_any_way(tg, tiny, tmp_path):
    model = tokengraft.load_model(tiny("llama"))
    for name, content in {
        "a.txt": "\ufeffyes \r\n\r\nno, é\t\r\nyes",
        "a.csv": 'id,text\n1,yes\n2,"no, é"\n',
        "a.json": '["yes", "no, é"]',
        "pasted.txt": "yes\u00a0 \n\u00a0\nno, é\n",
        "blank-rows.CSV": '\ufeffid,text\r\n1,yes \r\n,\r\n2,"no, é"\r\n3, \r\n,\r\n',
        "one-column.tsv": "text\nyes \n\nno, é\n",
    }.items():
        (tmp_path / name).write_bytes(content.encode())
        assert sorted(beam.text for beam in model.search_beams(["a"], 5, choices=tmp_path / name)[0]) == [
            "no, é",
            "yes",
        ]
    write(copy_of(tiny("llama"), tmp_path / "chat") / "chat_template.jinja", "{{ messages[-1].content }}")
    said = tg.run("generate", tmp_path / "chat", "--chat", "--choices", tmp_path / "a.txt", input="a\nb\n").stdout
    assert len(said.splitlines()) == 2 and set(said.splitlines()) <= {"yes", "no, é"}
    flags = ["--chat", "--choices", write(tmp_path / "b.txt", "b"), "--steps", 1]
    whole = tg.run("generate", tmp_path / "chat", *flags, input="a\n")
    assert whole.stdout == "b\n" and "was cut" not in whole.stderr


def test_a_string_of_json_is_a_choice_as_it_stands(tiny, tmp_path):
    file = write(tmp_path / "from.csv.json", '["a ", "{\\"tool\\": 1}"]')
    beams = tokengraft.load_model(tiny("llama")).search_beams(["a"], 3, choices=file)[0]
    assert sorted(beam.text for beam in beams) == ["a ", '{"tool": 1}']


def test_choices_without_a_text_get_advice_that_works(tiny, tmp_path):
    model = tokengraft.load_model(tiny("llama"))
    for name, content in {"a.csv": "label\nyes\n", "b.csv": "yes\nno\n", "a.txt": '{"tool": 1}\n'}.items():
        with pytest.raises(tokengraft.Error, match=rf'{name}. line 1.* has no "text".* Give a \.txt file') as refusal:
            model.generate("a", choices=write(tmp_path / name, content))
        assert "`columns`" not in str(refusal.value)


def test_eval_warns_of_references_that_are_no_choice(tiny):
    records = [dict(prompt="a", completion=text) for text in (" yes", " No", "no", " y")]
    with pytest.warns(tokengraft.TokengraftWarning, match="lack 2 of the 4 references.* 'No', on line 2"):
        scores = tokengraft.evaluate(tiny("llama"), records, generate=True, choices=[" yes", " no"], beams=2)
    assert scores["hit_rate"] == 1 / 2


def test_a_rule_must_return_ids(tiny):
    model, mask = tokengraft.load_model(tiny("llama")), torch.arange(600) == 50
    for given in (mask, mask.numpy(), mask.tolist()):
        with pytest.raises(TypeError, match="not a mask"):
            model.generate("a", allowed=lambda *_, given=given: given)
    with pytest.raises(TypeError, match="`allowed` must return the ids .* None"):
        model.generate("a", allowed=lambda *_: None)
    with pytest.raises(TypeError, match="`allowed` is a function"):
        model.generate("a", allowed=[50])
    assert model.generate("a", allowed=lambda *_: mask.nonzero()[0], steps=2) == [50, 50]


def test_what_cannot_be_followed_is_refused(around, tiny, tmp_path):
    model = tokengraft.load_model(tiny("llama"))
    for message, options in {
        "`choices` is empty": dict(choices=[]),
        "holds no choices": dict(choices=write(tmp_path / "blank.txt", "\n \n")),
        'line 1 has no "text"': dict(choices=write(tmp_path / "a.jsonl", '{"prompt": "a"}\n')),
        "Choice 2, '', cannot be encoded": dict(choices=["a", ""]),
        "holds an end token": dict(choices=["a" + model.tokenizer.decode([698])]),
        "at least one range": dict(cycle=[]),
        "5-99999999999 of `cycle` goes past the table": dict(cycle=[range(5, 10**11)]),
        "5-4 of `cycle` is empty": dict(cycle=[range(5, 5)]),
        "only end tokens": dict(cycle=[range(698, 699)]),
        "at least 2": dict(cycle=[range(5), range(5)], steps=1),
        "No id is allowed as token 1": dict(allowed=lambda *_: []),
        "Id 9999 is allowed": dict(allowed=lambda *_: [1, 9999]),
        "only one of": dict(choices=["a"], cycle=[range(5)]),
    }.items():
        with pytest.raises(tokengraft.Error, match=message):
            model.generate("a", **options)
    with pytest.raises(ZeroDivisionError):
        model.generate("a", allowed=lambda *_: 1 / 0)
    with pytest.raises(tokengraft.Error, match="Choice 2, '𓀀', cannot be encoded"):
        tokengraft.load_model(around("uncased-bert")).generate("a", choices=["A", "𓀀"])
