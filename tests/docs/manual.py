"""Reads the manual: its pages, their examples and their headings."""

import re
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


class Example(NamedTuple):
    language: str
    code: str
    output: list[str]
    """The lines of a `text` block that comes straight after it, in which … stands for anything."""


def examples(page):
    text = page.read_text()
    for block in _BLOCK.finditer(text):
        if block[2] in ("sh", "python"):
            shown = _BLOCK.match(text, block.end() + len("\n\n"))
            yield Example(block[2], dedent(block[3]), shown[3].splitlines() if shown and shown[2] == "text" else [])


def prose(page):
    return _BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def names_in(page):
    """All that the page sets as code."""
    return set(re.findall(r"`([^`]+)`", prose(page)))
