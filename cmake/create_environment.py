"""Create a conda environment with py-rattler, for machines with no conda program.

usage: create_environment.py ENVIRONMENT_YML PREFIX
"""

import asyncio
import subprocess
import sys
from pathlib import Path

import rattler
import yaml


async def create(file: Path, prefix: Path) -> None:
    wanted = yaml.safe_load(file.read_text(encoding="utf-8"))
    channels = [channel for channel in wanted["channels"] if channel != "nodefaults"]
    packages = [entry for entry in wanted["dependencies"] if isinstance(entry, str)]
    records = await rattler.solve(channels, packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())
    for entry in wanted["dependencies"]:
        if isinstance(entry, dict):
            subprocess.run([prefix / "bin/python", "-m", "pip", "install", "--quiet", *entry["pip"]], check=True)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
