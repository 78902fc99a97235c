"""Laying out plain text for a terminal."""

import shutil
import textwrap
from collections.abc import Sequence


def printable(text: str) -> str:
    """Replace the control codes, which a user's cell may hold, with spaces."""
    return "".join(c if c.isprintable() else " " for c in text)


def wrap(label: str, text: str, indent: int = 12) -> str:
    """A labelled paragraph, wrapped to the terminal's width with a hanging indent."""
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 60), 110)
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=f"  {label}".ljust(indent),
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def align_columns(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """The lines of a table. ``sides`` has ``<`` or ``>`` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  "
        + "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def blocks(*parts: Sequence[str]) -> str:
    """Join groups of lines, with a blank line between those that are not empty."""
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
