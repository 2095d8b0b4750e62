"""Copies the licence texts of the libraries that a wheel holds, from the conda packages that they came in.

usage: gather_licenses.py OUT PREFIX...

Each package is taken from the first environment that has it.
"""

import json
import shutil
import sys
from pathlib import Path

HELD = "bzip2 cli11 eigen indicators libarchive libiconv liblzma libutf8proc libzlib nlohmann_json pcre2 zstd".split()
HELD += ["tomlplusplus", "llama.cpp"]  # Of the last, only ggml's base library.


def main(out: str, *prefixes: str) -> None:
    files = (file for prefix in reversed(prefixes) for file in Path(prefix, "conda-meta").glob("*.json"))
    records = (json.loads(file.read_text("utf-8")) for file in files)
    unpacked = {record["name"]: Path(record["extracted_package_dir"]) for record in records}
    for name in HELD:
        shutil.copytree(unpacked[name] / "info" / "licenses", Path(out, name))


if __name__ == "__main__":
    main(*sys.argv[1:])
