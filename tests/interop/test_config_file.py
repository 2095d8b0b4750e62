"""--config, judged by Python's reader of TOML."""

import tomllib

import pytest

from edit_cases import write

TOKENS = r"""
# Tokens that a careless reader would cut.
token = [
  "[PAD]",   # a comment, with "quotes" and a ]
  '#tag\n', "a, b = c",
  "say \"it's\" \u00e9\U0001F600" , "[[11]]", "{}",
  '''"one" or 'two'''', '''
two lines,
  and their end
''',
]
dry_run = true
special = false

[add-tokens]
Output = "never written"

[embeddings.export]
no-such-flag = 1
"""


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_file_gives_what_toml_says(tg, tiny, tmp_path, start, line_end):
    file = tmp_path / "flags.toml"
    file.write_bytes(f"{start}model = '{tiny('llama')}'{TOKENS}".replace("\n", line_end).encode())
    made = tg.json("add-tokens", "--config", file, cwd=tmp_path)
    assert made["dry_run"] and sorted(made["added"]) == sorted(tomllib.loads(TOKENS)["token"])


def test_a_text_of_several_lines_and_flags_of_two_values(tg, tiny, tmp_path):
    text = 'add-tokens.token = """\n\\"one\\" \\  \n  two\n"""\n"add-tokens".range = [["[a{}]", +2], ["<b{}>", 1]]'
    file = write(tmp_path / "f.toml", text)
    made = tg.json("add-tokens", tiny("llama"), "--config", file, "--dry-run", "-o", "unwritten")
    token = tomllib.loads(text)["add-tokens"]["token"]
    assert made["added"].keys() == {token, "[a0]", "[a1]", "<b0>"}


@pytest.mark.parametrize("flags", [["--token", "{}"], ["--token", "[[11]]"], ["--token=[[11]]"]])
def test_the_command_line_gives_a_value_as_it_was_typed(tg, tiny, flags):
    assert list(tg.json("add-tokens", tiny("llama"), *flags, "--dry-run", "-o", "unwritten")["added"]) == [
        flags[-1].split("=")[-1]
    ]


def test_the_command_line_beats_the_commands_table_which_beats_the_rest(tg, tiny, tmp_path):
    file = write(tmp_path / "f.toml", "ids = [1, 2, 3]\nsteps = 2\nignore-eos = true\n[generate]\nsteps = 1_0\n")
    made = tg.json("generate", tiny("llama"), "--config", file)
    assert (made["prompt_tokens"], len(made["ids"])) == (3, 10)
    made = tg.json("generate", "--steps", 4, tiny("llama"), "--config", file, "--ids", "5")
    assert (made["prompt_tokens"], len(made["ids"])) == (1, 4)


def test_a_length_on_the_command_line_beats_one_of_another_kind(tg, tiny, tmp_path):
    data = write(tmp_path / "d.jsonl", '{"input_ids": [4, 5, 6]}')
    file = write(tmp_path / "f.toml", f"data = '{data}'\nlora-rank = 2\nsteps = 9\nbatch-size = 1\ndry-run = true\n")
    assert tg.json("train", tiny("llama"), "--config", file, "--epochs", 2)["plan"]["steps"] == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("stepz = 1", "'stepz', which is no flag of 'generate'"),
        ("steps: 1", "name = value"),
        ("config = 'other.toml'", "'config', which is no flag"),
        ("[generat]\nsteps = 1", "'generat', which is no command"),
        ("top-k = 1\ntop_k = 2", "'top-k' twice"),
        ("prompt = 'a'\nprompt = 'b'", "line 2 is not TOML"),
        ("prompt = ['a', 'b']", "several values"),
        ("prompt = 2024-01-01", "no text, number"),
        ("prompt = two words", "a text goes in quotes"),
        ("# A note\rsteps = 1", "line 1 is not TOML"),
        ("ids = [1, 2\nsteps = 3", "line 2 is not TOML"),
        ('prompt = "C:\\mine"', "backslash"),
        ("[.]", "is not TOML"),
        ("steps = 1.5", "not a whole number"),
        ("steps = ''", "'steps' no value"),
        ("chat = 'maybe'", "--chat"),
    ],
)
def test_a_mistake_is_named(tg, tmp_path, text, cause):
    assert cause in tg.fails("generate", "MODEL", "--config", write(tmp_path / "f.toml", text))
