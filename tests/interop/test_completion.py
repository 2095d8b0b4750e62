import shutil
import subprocess

import pytest

# zsh's own functions need a terminal, so these print what they would offer.
SHELLS = {
    "bash": 'COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _tokengraft; printf "%s\\n" "${COMPREPLY[@]}"',
    "zsh": "_describe() { print -l -- ${(M)${offers%%:*}:#$current*} }; _files() {}; "
    'words=("$@") CURRENT=$#; _tokengraft',
}


@pytest.mark.parametrize("shell", SHELLS)
def test_commands_and_flags_complete_and_other_words_are_left_to_files(tg, shell):
    if not shutil.which(shell):
        pytest.skip(f"no {shell}")
    script = f"compdef() {{ :; }}\n{tg.run('completion', shell).stdout}\n{SHELLS[shell]}"

    def offers(line):
        return subprocess.check_output([shell, "-c", script, shell, "tokengraft", *line.split(" ")], text=True).split()

    assert offers("tra") == ["train", "transplant"]
    assert offers("embeddings ex") == ["export"]
    assert offers("embeddings export model --form") == ["--format"]
    assert offers("train model --lora-r") == ["--lora-rank"]
    assert offers("merge model --lora") == offers("train ") == offers("train --data ch") == []
    assert "bash, zsh" in tg.fails("completion", "fish")
