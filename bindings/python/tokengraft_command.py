"""The `tokengraft` command. It starts the native program, as importing torch would take seconds."""

import os
import runpy
import signal
import sys
from importlib.util import find_spec
from pathlib import Path


def folder_of(package: str) -> Path | None:
    spec = find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def release_in(file: Path, name: str) -> str:
    return str(runpy.run_path(str(file))[name]).partition("+")[0]


def main() -> None:
    ours, torch = Path(__file__).with_name("tokengraft"), folder_of("torch")
    fits = torch and release_in(torch / "version.py", "__version__") == release_in(ours / "_build.py", "TORCH")
    # The package joins torchrun's processes, and says what is wrong with another torch.
    if not torch or not fits or "TORCHELASTIC_RUN_ID" in os.environ:
        runpy.run_module("tokengraft", run_name="__main__")
        return
    libraries = [torch / "lib", folder_of("pyarrow"), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(str(folder) for folder in libraries if folder)
    os.environ["TOKENGRAFT_PYTHON"] = sys.executable
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    os.execv(ours / "tokengraft", ["tokengraft", *sys.argv[1:]])
