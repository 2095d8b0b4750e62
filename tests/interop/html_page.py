"""Reads a report as a browser's parser would."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.lines, self.rows, self.chips = [], [], None  # The tokens of each sample line, and of each table row.
        self.in_chip = False
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}
        classes = dict(attributes).get("class", "").split()
        if tag == "tr" or "tokens" in classes:
            self.chips = []
            (self.rows if tag == "tr" else self.lines).append(self.chips)
        if "t" in classes:
            self.in_chip = True
            self.chips.append("")

    def handle_endtag(self, tag):
        self.in_chip &= tag != "span"

    def handle_data(self, data):
        self.text += data
        if self.in_chip:
            self.chips[-1] += data.replace("·", " ")
