"""Files that test word vectors, and lists of words and of pairs."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rung.data.text.files import lines_of, read_text
from rung.errors import RungError
from rung.settings import Reading


@dataclass(frozen=True)
class Analogies:
    """Each question is a section's name and four words."""

    questions: list[tuple[str, list[str]]]


@dataclass(frozen=True)
class Similarities:
    pairs: list[tuple[str, str, float]]


def _rows(text: str) -> list[tuple[int, list[str]]]:
    """Cells between tabs, semicolons, commas or spaces, on lines that are no comments."""
    rows = []
    for number, line in enumerate(map(str.strip, lines_of(text)), 1):
        if line and line[0] != "#":
            separator = next((mark for mark in "\t;," if mark in line), None)
            cells = [cell.strip(' "') for cell in line.split(separator)]
            rows.append((number, [cell for cell in cells if cell]))
    return [(number, cells) for number, cells in rows if cells]


def _score(cell: str) -> float:
    return float(cell.replace(",", ".")) if re.fullmatch(r"-?\d*[.,]?\d+", cell) else math.nan


def read_questions(path: Path, reading: Reading) -> Analogies | Similarities:
    """Lines of four words under ``: section`` lines, or of two words and a score."""
    rows = _rows(read_text(path, reading))
    if any(cells[2:] and math.isfinite(_score(cells[2])) for _, cells in rows[:2]):
        has_header = len(rows[0][1]) < 3 or math.isnan(_score(rows[0][1][2]))
        pairs = []
        for number, cells in rows[has_header:]:
            if len(cells) < 3 or math.isnan(_score(cells[2])):
                raise RungError(f"Line {number:,} of {path} is not two words and a score.")
            pairs.append((cells[0], cells[1], _score(cells[2])))
        return Similarities(pairs)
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
