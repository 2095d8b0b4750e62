"""How the build gets a library that is missing, on archives of our own."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

FETCH = Path(__file__).parents[2] / "cmake" / "Fetch.cmake"
LIBRARY = {
    "answer.h": "int answer(void);\n",
    "answer.c": "int answer(void) { return ANSWER; }\n",
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.25)
        project(answer C)
        add_library(answer answer.c)
        target_compile_definitions(answer PRIVATE ANSWER=${ANSWER})
        install(TARGETS answer)
        install(FILES answer.h TYPE INCLUDE)""",
}


@pytest.fixture
def configure(tmp_path):
    for folder in "source/answer-1", "archives", "user":
        (tmp_path / folder).mkdir(parents=True)
    for name, text in LIBRARY.items():
        (tmp_path / "source/answer-1" / name).write_text(text)
    archive = Path(shutil.make_archive(tmp_path / "archives/answer", "gztar", tmp_path / "source"))
    (tmp_path / "user/main.c").write_text("#include <answer.h>\nint main(void) { return answer(); }\n")
    (tmp_path / "user/CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.25)
        project(user C)
        include({FETCH})
        tokengraft_provide(answer HEADER answer.h URL {archive.as_uri()}
          SHA256 {hashlib.sha256(archive.read_bytes()).hexdigest()} OPTIONS -DANSWER=42)
        find_library(library answer REQUIRED)
        find_path(headers answer.h REQUIRED)
        add_executable(main main.c)
        target_include_directories(main PRIVATE ${{headers}})
        target_link_libraries(main ${{library}})""")

    def run(*options):
        command = ["cmake", "-G", "Ninja", "-S", "user", "-B", "build", "-DTOKENGRAFT_ARCHIVES=", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_a_missing_library_is_fetched_built_and_then_found(configure, tmp_path):
    assert "Taking answer" in configure().stderr
    subprocess.run(["cmake", "--build", tmp_path / "build"], check=True)
    assert subprocess.run(tmp_path / "build/main").returncode == 42
    assert "Taking" not in configure().stderr


def test_a_local_archive_must_have_the_pinned_hash(configure, tmp_path):
    assert "has no answer.tar" in " ".join(configure(f"-DTOKENGRAFT_ARCHIVES={tmp_path}/user").stderr.split())
    with open(tmp_path / "archives/answer.tar.gz", "ab") as file:
        file.write(b"\0")
    done = configure(f"-DTOKENGRAFT_ARCHIVES={tmp_path}/archives")
    assert done.returncode != 0 and "does not match" in done.stdout + done.stderr
    assert not (tmp_path / "build/fetched").exists()
