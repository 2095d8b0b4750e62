"""Real text for the benchmarks, fetched once.

From conda-forge's nltk_data: the Europarl sample (Koehn 2005) and its aligned ComTrans sample, a novel from Project
Gutenberg, science news of the Australian Broadcasting Corporation, web text, the United Nations' Universal
Declaration of Human Rights, Princeton University's WordNet 3.0, and Reuters-21578, Distribution 1.0 (Reuters Ltd.
and Carnegie Group; for research only). From Debian: the translators' prose in manpages-fi, -pl, -ru and -uk, and the
sayings of fortunes-pl and -ru.
"""

import gzip
import html
import json
import random
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from collections.abc import Iterable, Iterator
from pathlib import Path

from alignment import sure_pairs
from measure import DATA

PACKAGE = "nltk_data=2022.05.27=ha770c72_0"
LANGUAGES = (
    *("danish", "dutch", "english", "finnish", "french", "german"),
    *("greek", "italian", "portuguese", "spanish", "swedish"),
)
ENGLISH = ("gutenberg/chesterton-brown.txt", "abc/science.txt", "webtext/wine.txt", "webtext/overheard.txt")
ALIGNED = "comtrans/alignment-de-en.txt"
NOUNS = "wordnet/data.noun"
WORDNET = (NOUNS, "wordnet/data.verb", "wordnet/data.adj", "wordnet/data.adv")
FOLDERS = r"(europarl_raw/\w+/ep-|udhr2/|reuters/\w+/)[\w.-]+"
MANUALS = {
    "fi": ("KÄÄNNÖS", "äö", 0.01),
    "pl": ("TŁUMACZENIE", "ąćęłńóśźż", 0.02),
    "ru": ("ПЕРЕВОД", "\u0430-\u044f", 0.6),
    "uk": ("ПЕРЕКЛАД", "\u0430-\u0491", 0.6),
}
"""The heading of a page's credits; letters of the language; and the share of a paragraph that they must pass."""


def nltk_corpora() -> Path:
    """Streams the package and keeps only what is used, since the whole of it unpacks to 3.5 GB."""
    folder = DATA / "nltk"
    if all((folder / name).exists() for name in ("udhr2", "reuters", *WORDNET)):
        return folder
    if not shutil.which("micromamba"):
        sys.exit(f"Install micromamba, or copy NLTK's corpora to {folder}.")
    search = ["micromamba", "search", "--channel", "conda-forge", "--json", PACKAGE]
    url = json.loads(subprocess.run(search, check=True, capture_output=True).stdout)["result"]["pkgs"][0]["url"]
    print(f"Fetching text into {folder}. This takes a few minutes, once.", file=sys.stderr)
    DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        staged = Path(scratch) / folder.name
        with urllib.request.urlopen(url) as response, tarfile.open(fileobj=response, mode="r|bz2") as archive:
            for member in archive:
                name = member.name.partition("/corpora/")[2]
                wanted = name in (*ENGLISH, ALIGNED, *WORDNET) or re.fullmatch(FOLDERS, name)
                if wanted and (content := archive.extractfile(member)):
                    (staged / name).parent.mkdir(parents=True, exist_ok=True)
                    (staged / name).write_bytes(content.read())
        shutil.copytree(staged, folder, dirs_exist_ok=True)
    return folder


def europarl(language: str) -> str:
    """3 to 6 MB, one sentence a line."""
    files = sorted((nltk_corpora() / "europarl_raw" / language).glob("ep-*"))
    return "".join(file.read_text(encoding="utf-8") for file in files)


def english_kinds() -> list[str]:
    """Debates, a novel, science news, reviews and dialogue."""
    return [europarl("english"), *((nltk_corpora() / name).read_text(encoding="latin-1") for name in ENGLISH)]


def translations() -> list[tuple[str, str]]:
    """German sentences with their English ones. No sentence comes twice."""
    lines = (nltk_corpora() / ALIGNED).read_text(encoding="latin-1").split("\n")
    return distinct(zip(lines[::3], lines[1::3], strict=False))


def distinct(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    by_english = {english.strip(): other.strip() for other, english in pairs}
    return list({other: english for english, other in by_english.items() if english and other}.items())


def aligned_europarl(language: str) -> list[tuple[str, str]]:
    """Sentences with their English ones, in the order of the sittings. No sentence comes twice."""

    def lines(file: Path) -> list[str]:
        return [line.strip() for line in file.read_text(encoding="utf-8").splitlines() if line.strip()]

    folder, pairs = nltk_corpora() / "europarl_raw", []
    english = {file.stem: lines(file) for file in (folder / "english").glob("ep-*")}
    for file in sorted((folder / language).glob("ep-*")):
        ours, theirs = lines(file), english.get(file.stem, [])
        if abs(len(ours) - len(theirs)) <= len(ours) / 5:  # Some sittings are missing or cut short in one language.
            pairs += sure_pairs(ours, theirs)
    return distinct(pairs)


def synsets(file: str) -> Iterator[tuple[list[str], str, str]]:
    """Each sense in a file of WordNet: its fields, its words, and its definition with any examples."""
    for line in (nltk_corpora() / file).read_text(encoding="utf-8").splitlines():
        if not line.startswith(" "):
            head, gloss = line.split(" | ", 1)
            fields = head.split()
            yield fields, ", ".join(fields[4 : 4 + 2 * int(fields[3], 16) : 2]).replace("_", " "), gloss.strip()


def senses() -> list[tuple[str, str]]:
    """The nouns of each of WordNet's senses, with its definition. Shuffled."""
    pairs = {words: gloss.split('; "')[0].strip() for _, words, gloss in synsets(NOUNS)}
    return random.Random(0).sample(list(pairs.items()), len(pairs))


def definitions() -> list[str]:
    """WordNet's 117,000 distinct definitions, with their examples. Shuffled."""
    texts = list(dict.fromkeys(gloss for file in WORDNET for _, _, gloss in synsets(file)))
    random.Random(0).shuffle(texts)
    return texts


def foods() -> list[list[str]]:
    """WordNet's foods and drinks, each as "name: definition", grouped by what they are a kind of."""
    kinds: dict[str, list[str]] = {}
    for fields, words, gloss in synsets(NOUNS):
        if fields[1] == "13" and "@" in fields:  # The lexicographers' file noun.food, and a pointer to a hypernym.
            kinds.setdefault(fields[fields.index("@") + 1], []).append(f"{words.split(',')[0]}: {gloss}")
    return list(kinds.values())


def news(part: str = "training") -> list[tuple[str, str]]:
    """Reuters' headlines, with their articles, of its "training" or its "test" part. None comes twice. Shuffled."""
    by_article = {}
    for file in sorted((nltk_corpora() / "reuters" / part).iterdir()):
        headline, _, article = html.unescape(file.read_text(encoding="latin-1")).partition("\n")
        if headline.isupper() and article.strip():
            by_article[" ".join(article.split())] = " ".join(headline.split())
    pairs = list({headline: article for article, headline in by_article.items()}.items())
    return random.Random(0).sample(pairs, len(pairs))


def declaration(code: str) -> str:
    """The Universal Declaration of Human Rights, 10 to 20 kB, one paragraph a line."""
    text = (nltk_corpora() / "udhr2" / f"{code}.txt").read_text(encoding="utf-8")
    return "".join(line.strip() + "\n" for line in text.splitlines() if line.strip())


def debian(package: str) -> Path:
    folder = DATA / package
    if not folder.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(["apt-get", "download", package], cwd=scratch, check=True, capture_output=True)
            subprocess.run(["dpkg", "-x", *Path(scratch).glob("*.deb"), folder], check=True)
    return folder


def manual_pages(code: str) -> str:
    """One paragraph a line: those that are mostly words of that language, each once, without the pages' credits."""
    heading, letters, share = MANUALS[code]
    pages = sorted(debian(f"manpages-{code}").glob(f"usr/share/man/{code}/*/*.gz"))
    markup = re.compile(r"\\f(\[\w*\]|\(..|.)|\\\(..|\\[&,/%:|^c]|\\(?=[- ])")
    kept: dict[str, None] = {}
    for page in (page for page in pages if not page.is_symlink()):
        source = gzip.decompress(page.read_bytes()).decode().split(f".SH {heading}")[0]
        for part in re.split(r"^[.'].*\n", source, flags=re.MULTILINE):
            text = " ".join(markup.sub("", part).split())
            if len(text) > 80 and len(re.findall(f"[{letters}]", text)) > share * len(text):
                kept[text + "\n"] = None
    return "".join(kept)


def sayings(code: str) -> str:
    """2 to 3 MB of sayings, jokes and quoted chats, one a line, shuffled so that the end is like the rest."""
    files = sorted(debian(f"fortunes-{code}").glob(f"usr/share/games/fortunes/{code}/*"))
    texts = [file.read_text(encoding="utf-8") for file in files if file.suffix not in (".dat", ".u8")]
    lines = list(dict.fromkeys(" ".join(saying.split()) for text in texts for saying in text.split("\n%\n")))
    random.Random(0).shuffle(lines)
    return "".join(line + "\n" for line in lines if line)
