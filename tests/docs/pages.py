"""The manual's Markdown: what a reader would type, save and click."""

import re
import shlex
from itertools import groupby, takewhile
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

INLINE_COMMAND = re.compile(
    r"(adabench|python bench\.py|python -m bench) [^…]+|python (-m )?benchmarks[/.][^…]+"
)
FILE_NAME = re.compile(r"[#%] ([\w-]+\.\w+)\n")


class Block(NamedTuple):
    language: str
    name: str | None  # of the file to save it as
    text: str


def tokens(page):
    for token in MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")):
        yield from (token, *(token.children or []))


def steps(page):
    """In order, each command as a list of words, and each other `Block`."""
    for token in tokens(page):
        is_inline = token.type == "code_inline" and INLINE_COMMAND.fullmatch(token.content)
        if is_inline or token.type == "code_block" or token.info in ("sh", "bash", "shell"):
            yield from _commands(token.content)
        elif token.type == "fence":
            name = FILE_NAME.match(token.content)
            yield Block(token.info, name and name[1], token.content)


def _commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        words = takewhile(lambda word: word not in ("|", ">"), shlex.split(line, comments=True))
        yield from (list(part) for is_and, part in groupby(words, "&&".__eq__) if not is_and)


def links(page):
    return [target for token in tokens(page) if (target := token.attrs.get("href") or token.attrs.get("src"))]


def anchors(page):
    """As GitHub makes them from headings."""
    found = list(tokens(page))
    headings = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
