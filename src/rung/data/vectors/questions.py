"""Files that test word vectors, and lists of words and of pairs."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rung.core.errors import RungError
from rung.data.text.files import lines_of, read_text
from rung.settings import Reading

_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
Row = tuple[int, list[str]]
"""A line's number and its cells."""


@dataclass(frozen=True)
class Analogies:
    """Word analogy questions, each a section's name and four words."""

    questions: list[tuple[str, list[str]]]


@dataclass(frozen=True)
class Similarities:
    """Pairs of words, each with a similarity score."""

    pairs: list[tuple[str, str, float]]


def _rows(text: str) -> list[Row]:
    """Cells between tabs, semicolons, commas or spaces, on lines that are no comments."""
    rows = []
    for number, line in enumerate(map(str.strip, lines_of(text)), 1):
        if line and line[0] != "#":
            separator = next((mark for mark in "\t;," if mark in line), None)
            cells = [cell.strip(' "') for cell in line.split(separator)]
            rows.append((number, [cell for cell in cells if cell]))
    return [(number, cells) for number, cells in rows if cells]


def is_number(cell: Any) -> bool:
    """Whether the cell is a number, or text that spells one."""
    return isinstance(cell, int | float) or (
        isinstance(cell, str) and bool(_NUMBER.fullmatch(cell))
    )


def _pair_columns(cells: list[str]) -> tuple[int, ...]:
    """The first two words, and the first number after them, if the row has those."""
    words = [place for place, cell in enumerate(cells) if not is_number(cell)][:2]
    later = range(words[1], len(cells)) if words[1:] else ()
    return next(((*words, place) for place in later if is_number(cells[place])), ())


def _similarities(rows: list[Row], columns: tuple[int, ...], path: Path) -> Similarities:
    (first, second, score), pairs = columns, []
    has_header = not any(map(is_number, rows[0][1])) and len(rows[0][1]) > score
    for number, cells in rows[has_header:]:
        if len(cells) <= score or not is_number(cells[score]):
            raise RungError(f"Line {number:,} of {path} is not two words and a score.")
        pairs.append((cells[first], cells[second], float(cells[score].replace(",", "."))))
    return Similarities(pairs)


def read_questions(path: Path, reading: Reading) -> Analogies | Similarities:
    """Read a test set of analogies or of word similarities.

    Lines of four words under ``: section`` lines, or of two words and a score.
    """
    rows = _rows(read_text(path, reading))
    layouts = Counter(_pair_columns(cells) for _, cells in rows)
    if rows and (columns := max(layouts, key=lambda layout: (layouts[layout], layout))):
        return _similarities(rows, columns, path)
    section, questions = "", []
    for number, cells in rows:
        if cells[0][0] == ":":
            section = " ".join(cells)[1:].strip()
        elif len(cells) == 4:
            questions.append((section, cells))
        else:
            raise RungError(
                f"Line {number:,} of {path} is neither the four words of an analogy, nor two "
                "words and a score."
            )
    if not questions:
        raise RungError(f"{path} holds no analogies and no scored pairs.")
    return Analogies(questions)


def read_entries(path: Path, reading: Reading) -> list[Any]:
    """A JSON list, or a list of each line's cells."""
    text = read_text(path, reading)
    if not text.lstrip().startswith(("[", "{")):
        return [cells for _, cells in _rows(text)]
    try:
        entries = json.loads(text)
    except ValueError as error:
        raise RungError(f"Cannot read {path} as JSON: {error}.") from error
    if not isinstance(entries, list):
        raise RungError(f"{path} should hold a JSON list of words, or of pairs of words.")
    return entries
