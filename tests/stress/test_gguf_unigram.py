"""Edits of a GGUF file with a real Unigram tokenizer's steps, against the same edits into a folder."""

import tokengraft
from edit_cases import prose, write
from gguf_edits import require_kept
from test_gguf import llama_ids
from test_gguf_encoders import MULTILINGUAL, ids_of, with_unigram


def test_edits_of_a_unigram_file_give_the_ids_of_tokenizers(tg, real, tmp_path):
    tg.run(
        "convert", with_unigram(real(MULTILINGUAL, weights=False), tmp_path / "base"), "-o", file := tmp_path / "m.gguf"
    )
    corpus, text = write(tmp_path / "c.txt", prose()), prose(seed=1, lines=5) + " a zorblat  is ﬁne [PAD8050]"
    for command, *flags in (
        ("extend", "--corpus", corpus, "--count", 40),
        ("resize", "--multiple-of", 64),
        ("add-tokens", "--token", "zorblat"),
        ("prune", "--corpus", corpus),
    ):
        source, file, folder = file, tmp_path / f"{command}.gguf", tmp_path / command
        for out in file, folder:
            tg.run(command, source, *flags, "-o", out)
        assert llama_ids(file, text) == ids_of(folder, text) == tokengraft.load_tokenizer(file).encode(text), command
        if command in ("extend", "prune"):
            require_kept(source, file)
