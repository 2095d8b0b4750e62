"""Runs commands through tests/tools/forking_main.cpp, which saves each of them a quarter of a second."""

import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path


class Forks:
    def __init__(self, path):
        self.path, self.parent, self.environment = path, None, None

    def run(self, command, cwd=None):
        """What `subprocess.run` gives, with the output captured as text."""
        environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        if self.parent is None or environment != self.environment:  # Libraries read theirs as they load.
            self.close()
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.parent = subprocess.Popen([self.path], text=True, start_new_session=True, **pipes)
            self.environment = environment
        with tempfile.TemporaryDirectory() as folder:
            outputs = {name: Path(folder, name) for name in ("stdout", "stderr")}
            request = {"command": command, "cwd": Path(cwd or ".").absolute(), **outputs}
            try:
                print(json.dumps(request, default=str), file=self.parent.stdin, flush=True)
                code = int(self.parent.stdout.readline())
            except BaseException:  # Such as a test's time limit, after which the command may still be running.
                self.close()
                raise
            return subprocess.CompletedProcess(command, code, *(file.read_text("utf-8") for file in outputs.values()))

    def close(self):
        if self.parent is not None:
            os.killpg(self.parent.pid, signal.SIGKILL)
            self.parent.communicate()
            self.parent = None
