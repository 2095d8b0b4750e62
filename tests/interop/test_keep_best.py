"""`train --eval-data`: which step is written, when a run ends, and what a resumed run remembers."""

import json
import shutil
import signal
import subprocess
import time

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import tokengraft
from folders import digest
from training import IDS, distance, id_lists, load, load_peft, metrics, their_logits, their_loss, write_ids, write_lines

STEADY = ["--decay", "constant", "--warmup", 0, "--threads", 1, "--no-sync"]
"""The weights at a step then do not depend on the budget."""
OVERFITS = ["--rows", "5,698", "--lora-rank", 4, "--lora-dropout", 0.1, "--lr", 0.02, "--seq-len", 64, *STEADY]
STEPS = 40
HELD_OUT, OTHER = id_lists(12, seed=1), id_lists(12, seed=2)


def adapter_in(folder):
    return {name: hash for name, hash in digest(folder).items() if not name.startswith(("metrics", "training_state"))}


def scored(folder):
    return {line["step"]: line["eval_loss"] for line in metrics(folder) if "eval_loss" in line}


def loss_of(model, lists):
    return pytest.approx(their_loss(model, [(ids, 1) for ids in lists]).item(), rel=1e-5)


def lasting(result):
    return {key: value for key, value in result.items() if "second" not in key and key != "report"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("best")
    for name, lists in dict(few=id_lists(6), held_out=HELD_OUT, other=OTHER).items():
        write_ids(folder / f"{name}.jsonl", lists)
    return folder


@pytest.fixture(scope="module")
def blind(tiny, files):
    return ["train", tiny("llama"), "--data", files / "few.jsonl", *OVERFITS]


@pytest.fixture(scope="module")
def judged(blind, files):
    return [*blind, "--eval-data", files / "held_out.jsonl"]


@pytest.fixture(scope="module")
def whole(tg, judged, files):
    """The result of an unbroken run in files/whole, whose held-out loss falls and then rises."""
    run = tg.json(*judged, "--steps", STEPS, "-o", files / "whole")
    assert 2 < run["best_step"] < STEPS - 10
    return run


def test_by_default_the_best_of_twenty_steps_is_written(tiny, files, whole):
    losses = scored(files / "whole")
    assert [line["step"] for line in metrics(files / "whole")] == list(range(1, STEPS + 1))
    assert list(losses) == list(range(2, STEPS + 1, 2))
    assert whole["best_step"] == whole["written_step"] == min(losses, key=losses.get)
    assert whole["eval_loss"] == min(losses.values()) == loss_of(load_peft(tiny("llama"), files / "whole"), HELD_OUT)
    assert whole["first_eval_loss"] == loss_of(load(tiny("llama")), HELD_OUT)
    assert whole["eval_scores"] == metrics(files / "whole")[whole["best_step"] - 1]["eval_scores"]
    assert (whole["steps"], whole["worse"], whole["out_of_patience"]) == (STEPS, False, False)


@pytest.mark.parametrize(("sequences", "steps"), [(6, [6, 12, 18, 24]), (24, [12, 24])])
def test_more_held_out_data_is_scored_less_often(tg, blind, tmp_path, sequences, steps):
    held_out = write_ids(tmp_path / "large.jsonl", [ids * 5 for ids in [IDS] * sequences])
    tg.run(*blind, "--eval-data", held_out, "--batch-size", 1, "--steps", 24, "--keep-last", "-o", tmp_path / "out")
    assert list(scored(tmp_path / "out")) == steps


@pytest.mark.parametrize(
    "parts",
    [
        ["--lora-dropout", 0.2, "--retain", 0.3, "--drills", 0.1, "--engram-layers", 1, "--engram-rows", 50],
        ["--lora-dropout", 0.2, "--dtype", "int8", "--checkpoint-activations", "--grad-accum", 2],
        ["--rows", "all", "--lower-k", 1, "--specials", 2, "--engram-layers", 0, "--engram-rows", 50],
        ["--dora", "--train-modules", "input_layernorm"],
    ],
    ids=["retention", "int8", "llopa", "dora"],
)
def test_scoring_changes_no_bit_and_every_file_is_the_best_steps(tg, tiny, tmp_path, parts):
    def answers(name, pairs):
        return write_lines(tmp_path / name, [{"prompt": f"the {a} is", "completion": f" in the {b}"} for a, b in pairs])

    # In int8, a longer or faster run takes another course with each CPU's rounding, and may be best at its end.
    rate, steps = (0.01, 10) if "int8" in parts else (0.05, 16)
    data = answers("data.jsonl", [("rain", "plain"), ("cat", "hat"), ("sun", "sky")])
    command = ["train", tiny("llama"), "--data", data, "--lora-rank", 4, "--lr", rate, "--seq-len", 32, *parts, *STEADY]
    held_out = ["--eval-data", answers("held.jsonl", [("fish", "far frozen water, 1987")]), "--eval-every", 1]
    run = tg.json(*command, *held_out, "--save-every", 1, "--steps", steps, "-o", tmp_path / "scored")
    assert run["best_step"] < steps - 1
    tg.run(*command, "--steps", steps, "--no-report", "-o", tmp_path / "blind")
    ours, plain = (load_file(tmp_path / name / "training_state.safetensors") for name in ("scored", "blind"))
    assert all(ours[name].equal(plain[name]) for name in plain.keys() - {"totals"})
    tg.run(*command, "--steps", run["best_step"], "-o", tmp_path / "short")
    assert adapter_in(tmp_path / "scored") == adapter_in(tmp_path / "short") != adapter_in(tmp_path / "blind")


@pytest.mark.parametrize("task", ["next_token", "preferences", "pairs", "masked"])
def test_each_task_gives_evals_scores_and_trains_as_without_them(tg, tiny, encoder, tmp_path, task):
    words = "rain plain cat hat sun sky dog log sea tea fox box".split()
    record = {
        "next_token": lambda a, b: {"input_ids": list(f"the {a} is in the {b}".encode())},
        "preferences": lambda a, b: {"prompt": f"the {a} is", "chosen": f" {b}", "rejected": " not"},
        "pairs": lambda a, b: {"anchor": f"the {a}", "positive": f"a {b}"},
        "masked": lambda a, b: {"text": f"the {a} is in the {b} " * 4},
    }[task]
    data = write_lines(tmp_path / "data.jsonl", map(record, words, words[::-1]))
    model = encoder("bert") if task in ("pairs", "masked") else tiny("llama")
    command = ["train", model, "--data", data, "--lora-rank", 4, "--lora-dropout", 0.1, "--lr", 0.01, "--steps", 12]
    run = tg.json(*command, *STEADY, "--eval-data", data, "--eval-every", 1, "--keep-last", "-o", tmp_path / "out")
    tg.run(*command, *STEADY, "--no-report", "-o", tmp_path / "blind")
    assert adapter_in(tmp_path / "out") == adapter_in(tmp_path / "blind") and run["plan"]["task"] == task
    assert run["eval_scores"] and run["eval_scores"].keys() == run["first_eval_scores"].keys()
    theirs = tg.json("eval", model, "--adapter", tmp_path / "out", "--data", data)
    assert run["eval_scores"] == pytest.approx({name: theirs[name] for name in run["eval_scores"]})


def test_keep_last_writes_the_last_and_a_resume_can_still_take_the_best(tg, blind, judged, files, whole, tmp_path):
    last = tg.json(*judged, "--steps", STEPS, "--keep-last", "-o", out := tmp_path / "out")
    assert (last["written_step"], last["best_step"]) == (STEPS, whole["best_step"])
    assert last["eval_loss"] == scored(out)[STEPS] > whole["eval_loss"]
    tg.run(*blind, "--steps", STEPS, "-o", tmp_path / "blind")
    assert adapter_in(out) == adapter_in(tmp_path / "blind")
    assert lasting(tg.json(*judged, "--resume", "-o", out)) == lasting(whole)
    assert adapter_in(out) == adapter_in(files / "whole")


def test_a_run_that_never_beats_step_0_writes_its_best_and_fails(tg, tiny, blind, tmp_path):
    unlike = [list(range(100, 160))]
    command = [*blind, "--eval-data", write_ids(tmp_path / "unlike.jsonl", unlike), "--steps", 20, "--eval-every", 5]
    done = tg.run(*command, "--json", "-o", out := tmp_path / "out", code=1)
    run = json.loads(done.stdout)
    assert run["worse"] and run["best_step"] == 5 and "than step 0" in done.stderr
    assert run["first_eval_loss"] < run["eval_loss"] == loss_of(load_peft(tiny("llama"), out), unlike)
    assert "no better than before" in tg.run(*command, "--keep-last", "--force", "-o", out).stdout
    assert json.loads(tg.run(*command, "--patience", 2, "--json", "--force", "-o", out, code=1).stdout)["steps"] == 10


def test_patience_ends_a_run_until_it_is_raised(tg, blind, judged, files, whole, tmp_path):
    command = [*judged, "--steps", STEPS, "-o", tmp_path]
    run = tg.json(*command, "--patience", 3)
    assert (run["steps"], run["out_of_patience"], run["stopped"]) == (run["best_step"] + 3 * 2, True, False)
    assert lasting(tg.json(*command, "--patience", 3, "--resume")) == lasting(run)
    assert lasting(tg.json(*command, "--resume")) == lasting(whole)
    assert scored(tmp_path) == scored(files / "whole")
    assert "--patience needs --eval-data" in tg.fails(*blind, "--patience", 3, "-o", tmp_path)
    assert "--patience must be at least 1" in tg.fails(*command, "--patience", 0)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_broken_run_remembers_its_best(tg, judged, files, whole, tmp_path, stop):
    command = [*judged, "--eval-every", 2, "--save-every", 3, "-o", tmp_path]
    process = subprocess.Popen([tg.path, *map(str, command), "--steps", "100000"], stdout=subprocess.DEVNULL)
    log = tmp_path / "metrics.jsonl"
    while process.poll() is None and (not log.exists() or log.read_text().count("\n") < whole["best_step"] + 6):
        time.sleep(0.002)
    process.send_signal(stop)
    assert process.wait() == (130 if stop == signal.SIGINT else -stop)
    assert adapter_in(tmp_path).items() >= adapter_in(files / "whole").items()
    run = tg.json(*command, "--resume", "--steps", log.read_text().count("\n") + STEPS)
    assert all(run[key] == whole[key] for key in ("best_step", "eval_loss", "first_eval_loss"))
    assert adapter_in(tmp_path) == adapter_in(files / "whole")
    assert scored(tmp_path).items() >= scored(files / "whole").items()


@pytest.mark.parametrize("after_the_best", [-2, 0, 4])
def test_a_longer_budget_goes_on_from_the_last_step(tg, judged, files, whole, tmp_path, after_the_best):
    tg.run(*judged, "--eval-every", 2, "--steps", whole["best_step"] + after_the_best, "-o", tmp_path)
    assert lasting(tg.json(*judged, "--steps", STEPS, "--resume", "-o", tmp_path)) == lasting(whole)
    assert adapter_in(tmp_path) == adapter_in(files / "whole")


def test_other_held_out_data_scores_step_0_and_the_best_again(tg, tiny, blind, files, whole, tmp_path):
    shutil.copytree(files / "whole", out := tmp_path / "out")
    done = tg.run(*blind, "--eval-data", files / "other.jsonl", "--resume", "--json", "-o", out)
    run = json.loads(done.stdout)
    assert "is not the saved run's" in done.stderr and run["best_step"] == whole["best_step"]
    assert run["first_eval_loss"] == loss_of(load(tiny("llama")), OTHER)
    assert run["eval_loss"] == loss_of(load_peft(tiny("llama"), out), OTHER)
    assert tg.json(*blind, "--eval-data", files / "few.jsonl", "--resume", "-o", out)["best_step"] == STEPS


def test_a_resume_without_held_out_data_writes_the_last_and_loses_nothing(tg, blind, judged, files, whole, tmp_path):
    shutil.copytree(files / "whole", out := tmp_path / "out")
    assert f"best at step {whole['best_step']}" in tg.run(*blind, "--resume", "--steps", STEPS + 1, "-o", out).stderr
    assert adapter_in(out) != adapter_in(files / "whole")
    assert tg.json(*judged, "--resume", "-o", out)["eval_loss"] == whole["eval_loss"]
    assert adapter_in(out) == adapter_in(files / "whole")


def test_a_state_that_lost_its_best_is_refused(tg, judged, files, whole, tmp_path):
    shutil.copytree(files / "whole", out := tmp_path / "out")
    with safe_open(path := out / "training_state.safetensors", "pt") as state:
        metadata = state.metadata()
    save_file({name: t.clone() for name, t in load_file(path).items() if name != "best.rows.table"}, path, metadata)
    before = digest(out)
    assert "has no 'best.rows.table'" in tg.fails(*judged, "--resume", "-o", out)
    assert digest(out) == before


def test_a_live_model_is_left_with_the_best_and_resumes_from_the_last(tiny, files, whole, tmp_path, threads):
    threads(1)  # As `whole` had: at this rate, the last bits of other sums grow to percents.
    model, data, held_out = tokengraft.load_model(tiny("llama")), files / "few.jsonl", files / "held_out.jsonl"
    parts = dict(rows="5,698", lora_rank=4, lora_dropout=0.1)
    options = dict(lr=0.02, seq_len=64, decay="constant", warmup=0, eval_every=2)
    tokengraft.train(model, data, tmp_path, steps=STEPS - 4, eval_data=held_out, **parts, **options)
    assert distance(model.logits(IDS), their_logits(load_peft(tiny("llama"), files / "whole"))) < 1e-4
    options |= dict(steps=STEPS, resume=True)
    run = tokengraft.train(model, data, tmp_path, eval_data=held_out, **options)
    for key in "best_step", "first_eval_loss", "eval_loss", "last_loss":
        assert run[key] == whole[key]
    with pytest.warns(tokengraft.TokengraftWarning) as caught:
        assert tokengraft.train(model, data, tmp_path, eval_data=data, **options)["first_eval_loss"] is None
    assert "no score of step 0" in str(caught[-1].message)


@pytest.mark.parametrize("keep_last", [False, True])
def test_a_run_that_diverges_leaves_its_best_in_the_folder_and_the_model(tiny, files, whole, tmp_path, keep_last):
    shutil.copytree(files / "whole", out := tmp_path / "out")
    (out / "adapter_model.safetensors").write_text("another run's")
    model, data, held_out = tokengraft.load_model(tiny("llama")), files / "few.jsonl", files / "held_out.jsonl"
    adapter = model.attach(rows=[5, 698], lora_rank=4, lora_dropout=0.1)
    adapter.eval()

    def spoil(step):
        if step["step"] == STEPS - 5:
            for parameter in adapter.parameters():
                parameter.data.fill_(float("nan"))

    options = dict(lr=0.02, seq_len=64, decay="constant", warmup=0, steps=STEPS, keep_last=keep_last, force=True)
    with pytest.raises(tokengraft.Error, match=f"not finite at step {STEPS - 4}.* step {whole['best_step']}, which"):
        tokengraft.train(model, data, out, eval_data=held_out, callback=spoil, **options)
    best = their_logits(load_peft(tiny("llama"), files / "whole"))
    assert distance(model.logits(IDS), best) < 1e-4
    assert distance(their_logits(load_peft(tiny("llama"), out)), best) < 1e-4
    assert not (out / "training_state.safetensors").exists()
    assert "no longer finite" in (tmp_path / "out.report.html").read_text()


def test_a_run_that_diverges_keeps_its_checkpoint_and_no_adapter_that_did_not_help(tg, tiny, files, tmp_path):
    # Once the rate has risen, such a decay makes the weights grow at each step.
    flags = ["--lora-rank", 2, "--lr", 0.01, "--weight-decay", 300, "--warmup", 0.1, "--steps", 400, "--seq-len", 64]
    data = ["--data", files / "few.jsonl", "--eval-data", files / "few.jsonl"]
    command = ["train", tiny("llama"), *data, *flags, "--decay", "constant", "--eval-every", 1, "--no-sync"]
    for more in ["--save-every", 60], ["--resume"]:
        said = tg.fails(*command, *more, "-o", out := tmp_path / "out")
        best, step = min((loss, step) for step, loss in scored(out).items() if loss is not None)
        assert f"step {step}, which did best" in said
        assert step > len(load_file(out / "training_state.safetensors")["losses"]) == 60
        assert tg.json("eval", tiny("llama"), "--adapter", out, *data[:2])["loss"] == pytest.approx(best)
    assert "was kept" not in tg.fails(*command[:-3], "--eval-every", 300, "-o", tmp_path / "none")
    assert [file.name for file in (tmp_path / "none").iterdir()] == ["metrics.jsonl"]


def test_pairs_that_diverge_blame_the_rate_and_not_the_model(tg, encoder, tmp_path):
    data = write_lines(tmp_path / "pairs.jsonl", [{"anchor": f"the {a}", "positive": f"a {a}"} for a in "abcd"])
    flags = ["--lora-rank", 2, "--lr", 1, "--weight-decay", 10001, "--steps", 30, "--eval-every", 1, *STEADY]
    assert "--lr" in tg.fails("train", encoder("bert"), "--data", data, "--eval-data", data, *flags, "-o", tmp_path)


def test_python_warns_of_a_run_that_did_not_help(tiny, files):
    model, data = tokengraft.load_model(tiny("llama")), files / "few.jsonl"
    with pytest.warns(tokengraft.TokengraftWarning, match="than step 0.*a lower `lr`"):
        run = tokengraft.train(model, data, lora_rank=2, lr=0, steps=9, eval_data=data, eval_every=1, patience=2)
    assert (run["worse"], run["steps"], run["best_step"], run["report"]) == (True, 2, 1, None)
