"""The installed headers are few, documented, and whole in themselves."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEADERS = {
    str(path.relative_to(folder)): path.read_text(encoding="utf-8")
    for folder in ROOT.glob("*/include/tokengraft")
    for path in folder.rglob("*.h")
}
PAGE = (ROOT / "docs/cpp.md").read_text(encoding="utf-8")
JOBS = re.findall(r"\| `(\S+\.h)` \|", PAGE.split("## One header for each job")[1].split("\n## ")[0])


def included_by(header):
    ours = re.findall(r'#include (?:"|<(?=tokengraft/))([^">]+)', HEADERS[header])
    return {name.removeprefix("tokengraft/") for name in ours}


def reached_from(header):
    reached, waiting = set(), {header}
    while waiting:
        reached |= waiting
        waiting = set().union(*map(included_by, waiting)) - reached
    return reached


def named_in(text):
    return set(re.findall(r"\b(?:core|io|surgery|train)/\w+\.h\b", text))


def test_there_are_at_most_70_and_the_page_names_just_those():
    assert len(HEADERS) <= 70
    assert named_in(PAGE) | {"tokengraft.h"} == HEADERS.keys()


def test_none_includes_a_private_header():
    assert {name: private for name in HEADERS if (private := included_by(name) - HEADERS.keys())} == {}


def test_one_includes_them_all():
    assert reached_from("tokengraft.h") == HEADERS.keys()


@pytest.mark.parametrize("header", JOBS)
def test_a_jobs_header_is_enough_for_it(header):
    assert {"io/checkpoint.h", "core/error.h"} <= reached_from(header)


@pytest.mark.parametrize("folder", ["docs", "examples", "tests/released"])
def test_those_that_pages_and_examples_name_are_installed(folder):
    files = [path for ending in ("md", "cpp") for path in (ROOT / folder).rglob(f"*.{ending}")]
    named = named_in("".join(path.read_text(encoding="utf-8") for path in files))
    assert named and named <= HEADERS.keys()
