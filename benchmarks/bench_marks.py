"""Tokens a word in scripts with combining marks, after `extend` with and without --join-marks."""

import gettext
import json
import tempfile
import unicodedata
from pathlib import Path

from corpora import debian, declaration
from held_out import MODEL
from measure import TOKENGRAFT, Command, print_table, run

PACKAGES = ("libglib2.0-data", "libgtk2.0-common", "libgtk-3-common")
LANGUAGES = {"Hindi": ("hi", "hin"), "Tamil": ("ta", "tam"), "Thai": ("th", "tha"), "Arabic": ("ar", "arb")}


def interface_messages(locale: str) -> str:
    """The translated messages of GLib and GTK, each once and on one line."""
    kept: dict[str, None] = {}
    for package in PACKAGES:
        for path in sorted(debian(package).glob(f"usr/share/locale/{locale}/LC_MESSAGES/*.mo")):
            with path.open("rb") as file:
                catalog: dict[str, str] = vars(gettext.GNUTranslations(file))["_catalog"]
            texts = (" ".join(text.split()) for key, text in catalog.items() if key and not text.isascii())
            kept |= dict.fromkeys(unicodedata.normalize("NFC", text) + "\n" for text in texts)
    return "".join(kept)


def tokens(corpus: Path, *flags: str | Path) -> str:
    """Those of held-out text with 2,000 new tokens, as a share of those with none."""
    command: Command = [TOKENGRAFT, "extend", MODEL, "--corpus", corpus, "--dry-run", "--json", *flags]
    before, *_, after = json.loads(run(command).stdout)["savings"]
    saved = 1 - after["tokens"] / before["tokens"]
    return f"{before['tokens_per_word']:.1f} to {after['tokens_per_word']:.1f} ({saved:.0%})"


def row(language: str, scratch: Path) -> list[str]:
    locale, code = LANGUAGES[language]
    corpus, other = scratch / "corpus.txt", scratch / "other.txt"
    corpus.write_text(interface_messages(locale), encoding="utf-8")
    other.write_text(declaration(code), encoding="utf-8")
    choices: list[list[str | Path]] = [[], ["--eval-data", other]]
    cells = [tokens(corpus, *text, *marks) for text in choices for marks in ([], ["--join-marks"])]
    return [language, f"{corpus.stat().st_size / 1000:.0f}", *cells]


def main() -> None:
    header = ["Language", "Corpus, kB", "Messages", "with --join-marks", "Declaration", "with --join-marks"]
    with tempfile.TemporaryDirectory() as scratch:
        print_table("Tokens a word", header, (row(language, Path(scratch)) for language in LANGUAGES))


if __name__ == "__main__":
    main()
