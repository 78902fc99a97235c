"""The manual's pages, parsed as GitHub renders them."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, takewhile
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
PROMPT = "$ "


@dataclass(frozen=True)
class Block:
    """`start` is the place of its first line in the page, counted from 0."""

    language: str
    text: str
    start: int


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def _inline(page, *kinds):
    return [one for token in tokens(page) for one in token.children or () if one.type in kinds]


def _anchor(heading):
    words = "".join(child.content for child in heading.children)
    return re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-")


def _section(page, anchor):
    """The tokens under a heading of the second level, or with no anchor all of the page's."""
    if not anchor:
        return tokens(page)
    sections, current = {}, []
    for token, following in pairwise([*tokens(page), None]):
        if token.type == "heading_open" and token.tag == "h2":
            current = sections[_anchor(following)] = []
        current.append(token)
    return sections[anchor]


def blocks(page, section=""):
    return [
        Block(token.info, token.content, token.map[0] + (token.type == "fence"))
        for token in _section(page, section)
        if token.type in ("fence", "code_block")
    ]


def spans(page):
    """The code within sentences and tables."""
    return [one.content for one in _inline(page, "code_inline")]


def links(page):
    return [
        one.attrs.get("href") or one.attrs["src"] for one in _inline(page, "link_open", "image")
    ]


def anchors(page):
    found = [
        _anchor(following)
        for token, following in pairwise(tokens(page))
        if token.type == "heading_open"
    ]
    numbered = (f"{name}-{found[:place].count(name)}" for place, name in enumerate(found))
    return {*found, *(name for name in numbered if not name.endswith("-0"))}


def rows(page, section=""):
    """The rows below the head of a page's or a section's first table. A cell is its Markdown."""
    found, inside = [], False
    for token in takewhile(lambda token: token.type != "table_close", _section(page, section)):
        inside = {"tbody_open": True, "tbody_close": False}.get(token.type, inside)
        if inside and token.type == "tr_open":
            found.append([])
        elif inside and token.type == "inline":
            found[-1].append(token.content)
    return found


def exchanges(block):
    """Each command of a `console` block as it is typed, with the output shown below it."""
    pattern = rf"^{re.escape(PROMPT)}((?:.*\\\n)*.*)\n((?:(?!{re.escape(PROMPT)}).*\n)*)"
    return re.findall(pattern, block.text, re.MULTILINE)


def words(command):
    return shlex.split(command.replace("\\\n", " "), comments=True)
