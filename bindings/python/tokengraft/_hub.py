"""Models are fetched by `hf`. Where that is not on PATH, the library runs it as a module of this interpreter."""

import os
import sys
from importlib.util import find_spec

if find_spec("huggingface_hub"):
    os.environ["TOKENGRAFT_PYTHON"] = sys.executable
