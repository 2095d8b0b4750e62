"""These tests run on a GPU if there is one, and else on the CPU. The peers always run on the CPU."""

import json

import pytest
import torch


def pytest_terminal_summary(terminalreporter):
    name = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU, as torch finds no GPU"
    terminalreporter.write_line(f"These ran on {name}, with torch {torch.__version__}.")


@pytest.fixture(scope="session")
def there(tg):
    """there(command, *args) runs it on the device, and gives its JSON."""

    def run(*args):
        done = tg.run(*args, "--device", "auto", "--json")
        assert "do not load" not in done.stderr, done.stderr
        return json.loads(done.stdout)

    return run
