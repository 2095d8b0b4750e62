"""The blocks of code in pages of Markdown. Those of the kind `shell` install things, and never run."""

import re
import sys


def commands_of(kind, text):
    if kind == "python":
        return f"'{sys.executable}' - <<'PYTHON'\n{text}PYTHON\n"
    if kind == "console":
        text = "".join(re.findall(r"^\$ (.*\n)", text, re.M))
    return text.replace("--minutes ", "--steps ")  # The one change: no verdict may hang on the machine's speed.


class Pages:
    def __init__(self, paths):
        self.texts = {path.stem: path.read_text(encoding="utf-8") for path in sorted(paths)}

    def blocks(self, page, kinds):
        return re.findall(rf"^```({kinds})\n(.*?)^```", self.texts[page], re.M | re.S)

    def having(self, kinds):
        return [page for page in self.texts if self.blocks(page, kinds)]

    def run_shell(self, launch, page):
        """The tutorial's Python is a step among its commands."""
        if page == "doctor":
            launch("tokengraft", "train", "MODEL", "--data", "domain.txt", "--lora-rank", 1, "-o", "DIR")
        kinds = "sh|console|python" if page == "tutorial" else "sh|console"
        return launch("bash", "-exc", "".join(commands_of(*block) for block in self.blocks(page, kinds)))

    def run_python(self, launch, page):
        return launch(sys.executable, "-c", "".join(text for _, text in self.blocks(page, "python")))
