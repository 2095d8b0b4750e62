"""Times whole processes, and prints results as Markdown tables."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("TOKENGRAFT_BUILD", ROOT / "build"))
BIN = BUILD / "bin"
TOKENGRAFT = BIN / "tokengraft"
DATA = Path(os.environ.get("TOKENGRAFT_BENCH_DATA", BUILD / "bench-data"))
"""Holds generated models and corpora between runs."""

Command = Sequence[str | int | Path]


@dataclass
class Run:
    seconds: float
    peak_mib: float
    stdout: str


def run(command: Command, codes: Sequence[int] = (0,)) -> Run:
    """Linux counts the caller's memory at the fork toward the child's peak, so keep torch out of the caller."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode not in codes:
            raise RuntimeError(f"{command} exited with {process.returncode}:\n{err.read()}")
        return Run(seconds, usage.ru_maxrss / 1024, out.read())


def model_folder(name: str) -> Path:
    """Where a published model lies, once fetched."""
    return Path(json.loads(run([TOKENGRAFT, "inspect", name, "--json"]).stdout)["path"])


def random_model(kind: str) -> Path:
    """One of make_checkpoint.py's kinds, made once."""
    folder = DATA / kind
    if not (folder / "tokenizer.json").exists():
        run([sys.executable, ROOT / "tests/tools/make_checkpoint.py", folder.name, folder])
    return folder


def python_with(name: str, *pip_commands: Command) -> Path:
    """The interpreter of an environment for peers, made once. It shares our packages, and has what pip adds."""
    python, done = DATA / name / "bin" / "python", DATA / name / "installed"
    if not done.exists():
        run([sys.executable, "-m", "venv", "--system-site-packages", DATA / name])
        for command in pip_commands:
            run([python, "-m", "pip", *command])
        done.touch()
    return python


def side_by_side(
    commands: Mapping[str, Command], rounds: int = 3, before: Callable[[], None] = lambda: None
) -> dict[str, Run]:
    """Takes the commands in turn, so that drift hits all alike. Gives each one's median time and highest peak."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            before()
            runs[name].append(run(command))
    return {
        name: Run(statistics.median(r.seconds for r in done), max(r.peak_mib for r in done), done[-1].stdout)
        for name, done in runs.items()
    }


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
