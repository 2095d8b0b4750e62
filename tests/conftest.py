import functools
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch

from forked import Forks

pytest_plugins = ["desk"]

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(os.environ.get("TOKENGRAFT_BUILD", ROOT / "build")) / "bin"


class Program:
    """Runs the CLI as a user does. A command that needs no pipe and no setting of its own starts as a fork."""

    path = BIN / "tokengraft"
    forks = Forks(BIN / "tokengraft_forking")

    def run(self, *args, code=0, **options):
        command = [self.path, *map(str, args)]
        is_text = not re.search("[\ud800-\udfff]", "".join(command[1:]))  # A fork is asked for in JSON.
        if options.keys() <= {"cwd"} and is_text and self.forks.path.exists():  # ./dev gpu builds no test programs.
            done = self.forks.run(command, **options)
        else:
            done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        assert done.returncode == code, done.stderr
        return done

    def json(self, *args, **options):
        return json.loads(self.run(*args, "--json", **options).stdout)

    def fails(self, *args, **options):
        """The message of a command that must exit with 2."""
        return self.run(*args, code=2, **options).stderr


@pytest.fixture(scope="session")
def tg():
    yield Program()
    Program.forks.close()


@pytest.fixture(scope="session")
def example():
    """example(name, *args) runs a program of examples/ and returns what it printed."""

    def run(name, *args):
        done = subprocess.run([BIN / f"example_{name}", *map(str, args)], capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(autouse=True)
def seeded():
    """What a test draws does not depend on the tests before it, nor on which of them made a shared model."""
    torch.manual_seed(0)


@pytest.fixture
def threads():
    """Sets how many threads this process computes with, until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def data():
    return ROOT / "tests" / "data"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny(kind) is the folder of one of make_checkpoint.py's kinds. Tests share it: copy it before changing it."""

    @functools.cache
    def make(kind):
        import make_checkpoint

        folder = tmp_path_factory.mktemp("tiny") / kind
        with torch.random.fork_rng(devices=[]):
            make_checkpoint.make(make_checkpoint.KINDS[kind], folder)
        return folder

    return make


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """encoder(family) is a tiny masked-language model of embedding_models.py. Copy it before changing it."""

    @functools.cache
    def make(family):
        import embedding_models

        with torch.random.fork_rng(devices=[]):
            return embedding_models.make_encoder(family, tmp_path_factory.mktemp("encoder") / family)

    return make


@pytest.fixture(scope="session")
def real():
    """real(name) is the folder of a published model; with weights=False, of its config and tokenizer only."""

    @functools.cache
    def fetch(name, weights=True):
        import httpx
        from huggingface_hub import hf_hub_download, list_repo_files
        from huggingface_hub.errors import OfflineModeIsEnabled

        endings = (".json", ".txt", ".jinja", ".model") + (("model.safetensors",) if weights else ())
        try:
            # By file, as transformers does: some mirrors list a branch's files, but not a commit's.
            files = [
                file
                for file in list_repo_files(name)
                if file.endswith(endings) and ("/" not in file or file[0].isdigit())
            ]
            return min(Path(hf_hub_download(name, file)).parent for file in files)
        except (httpx.TransportError, OfflineModeIsEnabled):
            if os.environ.get("CI"):
                raise
            pytest.skip(f"no network to download {name}")

    return fetch


@pytest.fixture(scope="session")
def around(real, tmp_path_factory):
    """around(name) is a tiny model with the tokenizer of a published one, or of a kind of sample_tokenizers.py."""

    @functools.cache
    def make(name):
        import edit_cases

        folder = tmp_path_factory.mktemp("around")
        if "/" in name:
            return edit_cases.narrow_model(real(name, weights=False), folder)
        return edit_cases.sample_model(name, folder)

    return make
