"""pieces, omp, distill and auto, against their definitions written in PyTorch."""

import pytest
import torch
from transformers import AutoTokenizer

from edit_cases import TABLE, ids_of, prose, write
from folders import copy_of, digest, update_weights, weights
from training import distance, load

UNTIED, HEAD = "llama-untied-sharded", "lm_head.weight"
WORDS = ["zorblax", "café", "quickly"]
TOKENS = [flag for word in WORDS for flag in ("--token", word)]


def weighted_mean(rows, decay):
    shares = decay ** torch.arange(len(rows), dtype=torch.float32)
    return (shares / shares.sum()) @ rows.float()


@pytest.mark.parametrize(
    ("kind", "decays"),
    [("phi-head-bias", {TABLE: 1, HEAD: 0.5, "lm_head.bias": 0.5}), ("gpt2", {"transformer.wte.weight": 0.5})],
)
def test_pieces_are_averaged_and_the_first_counts_most_in_a_head(tg, tiny, tmp_path, kind, decays):
    added = tg.json("add-tokens", tiny(kind), "-o", tmp_path / "out", *TOKENS, "--init", "pieces")["added"]
    tokenizer, old, new = AutoTokenizer.from_pretrained(tiny(kind)), weights(tiny(kind)), weights(tmp_path / "out")
    for name, decay in decays.items():
        theirs = torch.stack([weighted_mean(old[name][ids_of(tokenizer, word)], decay) for word in WORDS])
        assert distance(new[name][[added[word] for word in WORDS]], theirs) < 1e-6


@pytest.mark.parametrize(("flags", "method"), [([], "pieces"), (["--special"], "blend")])
def test_auto_is_pieces_for_words_and_blend_for_special_tokens(tg, tiny, tmp_path, flags, method):
    command = ["add-tokens", tiny(UNTIED), *TOKENS, *flags, "-o"]
    tg.run(*command, tmp_path / "default")
    tg.run(*command, tmp_path / "named", "--init", method)
    assert digest(tmp_path / "default") == digest(tmp_path / "named")


def test_an_untied_models_entries_start_from_their_first_piece_in_the_head_and_their_last_in_the_table(
    tg, tiny, tmp_path
):
    base, corpus = tiny("phi-head-bias"), tmp_path / "corpus.txt"
    corpus.write_text(" ".join(WORDS * 5))
    added = tg.json("extend", base, "--corpus", corpus, "--count", 8, "-o", tmp_path / "out")["added"]
    model, old, new = (
        AutoTokenizer.from_pretrained(base).backend_tokenizer.model,
        weights(base),
        weights(tmp_path / "out"),
    )
    pieces = [[piece.id for piece in model.tokenize(token)] for token in added]
    assert max(map(len, pieces)) > 2
    for name, decay in {TABLE: 2, HEAD: 0.1, "lm_head.bias": 0.1}.items():
        theirs = torch.stack([weighted_mean(old[name][ids], decay) for ids in pieces])
        assert distance(new[name][list(added.values())], theirs) < 1e-6


def matching_pursuit(target, atoms, k):
    chosen, residual = [], target
    for _ in range(k):
        scores = (torch.nn.functional.normalize(atoms) @ residual).abs()
        scores[chosen] = -1
        chosen.append(scores.argmax().item())
        shares = torch.linalg.lstsq(atoms[chosen].T, target[:, None]).solution[:, 0]
        residual = target - shares @ atoms[chosen]
    return chosen, shares


@pytest.fixture(scope="module")
def donor(tg, tiny, tmp_path_factory):
    """Has the first two words, in rows that are unlike any other."""
    folder = tmp_path_factory.mktemp("donor") / "donor"
    tg.run("add-tokens", tiny("qwen3"), "-o", folder, *TOKENS[:4], "--init", "mvn", "--epsilon", 1)
    return folder


@pytest.mark.parametrize("k", [1, 12])
def test_omp_applies_the_donors_weights_to_our_table_and_head(tg, tiny, donor, tmp_path, k):
    command = ["add-tokens", tiny(UNTIED), *TOKENS, "-o"]
    said = tg.run(*command, tmp_path / "out", "--init", "omp", "--donor", donor, "--k", k).stderr
    assert "lacks 1 of the 3" in said
    tg.run(*command, tmp_path / "auto")
    old, new, theirs = weights(tiny(UNTIED)), weights(tmp_path / "out"), weights(donor)
    for name in TABLE, HEAD:
        for row in 700, 701:
            chosen, shares = matching_pursuit(theirs[name][row].double(), theirs[name][:697].double(), k)
            assert distance(new[name][row], shares @ old[name][chosen].double()) < 1e-3
        assert new[name][702].equal(weights(tmp_path / "auto")[name][702])


def test_linear_takes_the_donors_rows_through_a_ridge_regression(tg, tiny, donor, tmp_path):
    command = ["add-tokens", tiny(UNTIED), *TOKENS, "-o"]
    assert "lacks 1 of the 3" in tg.run(*command, tmp_path / "out", "--init", "linear", "--donor", donor).stderr
    tg.run(*command, tmp_path / "auto")
    old, new, theirs = weights(tiny(UNTIED)), weights(tmp_path / "out"), weights(donor)
    for name in TABLE, HEAD:
        x, y = theirs[name].double() - theirs[name][:697].double().mean(0), old[name][:697].double()
        # Rows of zeros as further targets are the penalty.
        penalty = (0.01 * x[:697].square().sum(0).mean()).sqrt() * torch.eye(x.shape[1])
        zeros = torch.zeros(x.shape[1], y.shape[1])
        fit = torch.linalg.lstsq(torch.cat([x[:697], penalty]), torch.cat([y - y.mean(0), zeros])).solution
        assert distance(new[name][700:702], x[700:702] @ fit + y.mean(0)) < 1e-4
        assert new[name][702].equal(weights(tmp_path / "auto")[name][702])


def test_a_donor_that_is_a_rotation_gives_the_rows_back(tg, tiny, tmp_path):
    base, donor = tiny("qwen3"), copy_of(tiny("qwen3"), tmp_path / "donor")
    rotation = torch.linalg.qr(torch.randn(64, 64, generator=torch.Generator().manual_seed(0))).Q
    update_weights(donor, {name: weights(base)[name] @ rotation for name in (TABLE, HEAD)})
    tg.run("prune", base, "--size", 500, "-o", tmp_path / "pruned")
    tg.run("transplant", tmp_path / "pruned", "--donor", donor, "--init", "omp", "-o", tmp_path / "out")
    for name in TABLE, HEAD:
        assert distance(weights(tmp_path / "out")[name], weights(base)[name]) < 1e-3


@torch.no_grad()
def test_distilled_input_rows_read_unseen_text_more_as_the_pieces_did(tg, tiny, tmp_path):
    base, corpus = tiny(UNTIED), write(tmp_path / "corpus.txt", prose())
    for method in "pieces", "distill":
        tg.run("extend", base, "--corpus", corpus, "--count", 20, "--init", method, "-o", tmp_path / method)

    def last_states(folder):
        model, tokenizer = load(folder).model, AutoTokenizer.from_pretrained(folder)
        lines = [" ".join(line.split()[:8]) for line in prose(seed=1, lines=30).splitlines()]
        return torch.stack([model(torch.tensor([tokenizer.encode(line)])).last_hidden_state[0, -1] for line in lines])

    error = {method: (last_states(tmp_path / method) - last_states(base)).norm() for method in ("pieces", "distill")}
    assert error["distill"] < 0.95 * error["pieces"]
    start, trained = weights(tmp_path / "pieces"), weights(tmp_path / "distill")
    assert [name for name in start if not start[name].equal(trained[name])] == [TABLE]
    assert trained[TABLE][:700].equal(start[TABLE][:700])


@pytest.mark.parametrize(("method", "cause"), [("omp", "--donor"), ("distill", "--corpus"), ("best", "Supported")])
def test_a_method_without_its_input_is_refused(tg, tiny, tmp_path, method, cause):
    assert cause in tg.fails("add-tokens", tiny("gpt2"), "-o", tmp_path / "out", *TOKENS, "--init", method)
