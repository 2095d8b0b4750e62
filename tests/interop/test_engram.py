import json

import pytest
from tokenizers import Regex, Tokenizer, normalizers

FOLD = normalizers.Sequence(
    [
        normalizers.NFKC(),
        normalizers.NFD(),
        normalizers.StripAccents(),
        normalizers.Lowercase(),
        normalizers.Replace(Regex(r"[ \t\r\n]+"), " "),
    ]
)


def key_of(tokenizer, token_id):
    text = tokenizer.decode([token_id], skip_special_tokens=False)
    if "\ufffd" in text:
        return tokenizer.id_to_token(token_id)
    folded = FOLD.normalize_str(text)
    return folded if folded == " " else normalizers.Strip().normalize_str(folded) or text


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "google-bert/bert-base-cased"])
def test_compressed_ids_equal_those_from_the_normalizers_of_tokenizers(real, example, name):
    folder = real(name, weights=False)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = {}
    theirs = [ids.setdefault(key_of(tokenizer, token_id), len(ids)) for token_id in range(tokenizer.get_vocab_size())]
    assert json.loads(example("compress_ids", folder)) == theirs
    assert len(ids) < len(theirs)
