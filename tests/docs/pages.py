"""The manual's pages, parsed as GitHub renders them."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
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
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def _inline(page, *kinds):
    return [one for token in _tokens(page) for one in token.children or () if one.type in kinds]


def blocks(page):
    return [
        Block(token.info, token.content, token.map[0] + (token.type == "fence"))
        for token in _tokens(page)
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
    tokens, found = _tokens(page), []
    for token, following in pairwise(tokens):
        if token.type == "heading_open":
            words = "".join(one.content for one in following.children)
            found.append(re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-"))
    numbered = (f"{name}-{found[:place].count(name)}" for place, name in enumerate(found))
    return {*found, *(name for name in numbered if not name.endswith("-0"))}


def rows(page):
    """The rows of the page's tables, without their heads. A cell is its Markdown."""
    found, inside = [], False
    for token in _tokens(page):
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
