"""Runs a command with a full disk, or a kill, at one call after another of those that change files."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from folders import digest

SHIM = Path(__file__).resolve().parents[2] / "build/tests/libfault_shim.so"


def faulty_runs(tg, command, folder, kill, stride=1):
    """`command` runs in `folder`, which is put back as it was before each run. Yields the files that each one left."""
    pristine, mark = folder.with_name("pristine"), folder.with_name("struck")
    shutil.copytree(folder, pristine)
    for call in range(1, 10_000, stride):
        shutil.rmtree(folder)
        shutil.copytree(pristine, folder)
        mark.unlink(missing_ok=True)
        fault = {"LD_PRELOAD": str(SHIM), "FAULT_AT": str(call), "FAULT_MARK": str(mark)}
        env = os.environ | fault | ({"FAULT_KILL": "1"} if kill else {})
        done = subprocess.run([tg.path, *map(str, command)], cwd=folder, env=env, capture_output=True, encoding="utf-8")
        if not mark.exists():
            assert call > 1 and done.returncode == 0, done.stderr
            return
        files = digest(folder)
        if kill:
            assert done.returncode == -signal.SIGKILL
        else:
            assert done.returncode == 2 and "No space left on device" in done.stderr, (call, done.stderr)
            assert not [name for name in files if "tokengraft-partial" in name]
        yield {name: content for name, content in files.items() if "tokengraft-partial" not in name}


def check_whole_or_absent(tg, command, tmp_path, kill, stride=1, by_file=False):
    """Over an older output, a fault leaves that or the new one, and a second run succeeds and cleans up."""
    folder = tmp_path / "work"
    folder.mkdir()
    tg.run(*command, cwd=folder)
    new = digest(folder)
    for name in new:
        if not name.endswith("modules.json"):  # It says which subfolders are the model's, and so may be replaced.
            (folder / name).write_text("older")
    old = digest(folder)
    for count, left in enumerate(faulty_runs(tg, [*command, "--force"], folder, kill, stride)):
        assert left in (old, new) or (by_file and all(left[name] in (old[name], new[name]) for name in new))
        if kill and count % 4 == 0:
            tg.run(*command, "--force", cwd=folder)
            assert digest(folder) == new
