"""Real text for the benchmarks: the Europarl sample (Koehn 2005) in conda-forge's nltk_data, fetched once."""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path, PurePosixPath

from measure import DATA

PACKAGE = "nltk_data=2022.05.27=ha770c72_0"
LANGUAGES = (
    *("danish", "dutch", "english", "finnish", "french", "german"),
    *("greek", "italian", "portuguese", "spanish", "swedish"),
)
SITTINGS = 10
"""Files for each language."""


def fetch(folder: Path) -> None:
    """Streams the package and stops at the last Europarl file, since the whole of it unpacks to 3.5 GB."""
    if not shutil.which("micromamba"):
        sys.exit(f"Install micromamba, or copy NLTK's corpora/europarl_raw to {folder}.")
    search = ["micromamba", "search", "--channel", "conda-forge", "--json", PACKAGE]
    url = json.loads(subprocess.run(search, check=True, capture_output=True).stdout)["result"]["pkgs"][0]["url"]
    print(f"Fetching Europarl into {folder}. This takes a few minutes, once.", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        staged = Path(scratch) / folder.name
        missing = len(LANGUAGES) * SITTINGS
        with urllib.request.urlopen(url) as response, tarfile.open(fileobj=response, mode="r|bz2") as archive:
            for member in archive:
                path = PurePosixPath(member.name)
                wanted = path.parent.parent.name == folder.name and path.parent.name in LANGUAGES
                if wanted and path.name.startswith("ep-") and (content := archive.extractfile(member)):
                    (staged / path.parent.name).mkdir(parents=True, exist_ok=True)
                    (staged / path.parent.name / path.name).write_bytes(content.read())
                    missing -= 1
                if not missing:
                    break
        staged.rename(folder)


def europarl(language: str) -> str:
    """3 to 6 MB, one sentence a line."""
    folder = DATA / "europarl_raw"
    if not folder.exists():
        fetch(folder)
    return "".join(file.read_text(encoding="utf-8") for file in sorted((folder / language).glob("ep-*")))
