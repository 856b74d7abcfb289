import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest


class Parsed(HTMLParser):
    """A report's text, its tags, its images' alt texts, and the text drawn inside its images."""

    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.alts, self.drawn = "", set(), [], set()
        self.feed(path.read_text(encoding="utf-8"))
        self.text = re.sub(r"[ \n]+", " ", self.text)  # as a browser shows it

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "img":
            self.alts.append(dict(attrs)["alt"])
            svg = ElementTree.fromstring(base64.b64decode(dict(attrs)["src"].split(",")[1]))
            self.drawn |= {"".join(text.itertext()) for text in svg.iterfind(".//{*}text")}

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="session")
def parse():
    return Parsed
