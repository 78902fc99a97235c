"""What a language model learns from: running text, one item a line, or tunes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from rung.core.errors import RungError
from rung.data.reading.streams import format_suffix
from rung.data.text.abc import tunes_of
from rung.data.text.files import files_in, lines_of, read_text
from rung.data.trees import is_documentation, is_tree
from rung.settings import Reading

Items = Literal["running", "lines", "tunes"]
SUFFIXES = (".txt", ".text", ".md", ".abc")
PASSAGE = 128
_LONGEST_ITEM = 1_000
_PASSAGE = re.compile(rf".{{{PASSAGE},{2 * PASSAGE}}}?(?<=\S)(?=\s)|.{{1,{PASSAGE}}}", re.DOTALL)
_SENTENCE_END = re.compile(r"[.!?] +[A-Z]")
_TUNE = re.compile(r"^X\s*:.*\n(?:[A-Za-z%].*\n)*?K:", re.MULTILINE)


def read_corpus(path: Path, reading: Reading) -> str:
    """The text of a file, or of the text files of a folder in the order of their names."""
    if not is_tree(path):
        return read_text(path, reading)
    files = files_in(path, reading)
    tunes = [name for name in files if format_suffix(Path(name)) == ".abc"]
    names = tunes or [name for name in files if format_suffix(Path(name)) in SUFFIXES]
    names = [name for name in names if not is_documentation(name)] or names
    if not names:
        raise RungError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}.")
    separator = "\n\n" if tunes else "\n"
    return (
        separator.join(read_text(files[name], reading).removesuffix("\n") for name in names) + "\n"
    )


def kind_of(text: str) -> Items:
    """Whether a corpus is running text, one item a line, or tunes.

    Prose has blank lines between paragraphs, very long lines, or lines that break off anywhere.
    """
    if len(_TUNE.findall(text[:1_000_000])) > 1:
        return "tunes"
    lines = lines_of(text.strip())
    blanks = sum(not line.strip() for line in lines)
    if (
        len(lines) < 10
        or blanks > max(0.01 * len(lines), 2)
        or max(map(len, lines)) > _LONGEST_ITEM
    ):
        return "running"
    sample = lines[:2_000]
    broken = sum(line[:1].islower() for line in sample) > len(sample) / 2
    holding_ends = sum(bool(_SENTENCE_END.search(line)) for line in sample) > len(sample) / 10
    return "running" if broken and holding_ends else "lines"


def items_of(text: str, kind: Items) -> list[str]:
    """Cut a corpus into examples.

    Running text is cut before spaces into passages, which join to give it back.
    """
    if kind == "running":
        return _PASSAGE.findall(text)
    if kind == "tunes":
        return tunes_of(text)
    return [line for line in map(str.strip, lines_of(text)) if line]


def is_spaced(texts: Sequence[str]) -> bool:
    """Whether texts have several words, with spaces between them."""
    sample = texts[:: max(len(texts) // 2_000, 1)]
    spaces = sum(len(text.split()) - 1 for text in sample if text.strip())
    return spaces >= max(len(sample) / 2, sum(map(len, sample)) / 20)
