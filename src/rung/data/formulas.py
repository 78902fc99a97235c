"""Escaping spreadsheet formulas in CSV, against CSV injection.

Text that a spreadsheet would evaluate gets an apostrophe, and loses it when it is read.
A sign before a number, before one plain word (``+ve``, ``@name``) or alone can call nothing and
names no cell, so it is left as it is.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = r"[-+][$€£¥]?[\d.,' ]*(?:[eE][-+]?\d+)?%?"
_WORD = r"[-+@](?![A-Za-z]{1,3}\d+\s*$)[^\W\d]\w*"
_HARMLESS = re.compile(rf"\s*(?:{_NUMBER}|{_WORD}|[-+]+|=|@)\s*")
_ESCAPED = r"^'('*\s*[=+\-@])"


def escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would evaluate.

    A text that ``unescape`` would shorten gets one too, so that it reads back.
    """
    if _FORMULA.match(text):
        return text if _HARMLESS.fullmatch(text) else f"'{text}"
    return f"'{text}" if text.startswith("'") and re.match(_ESCAPED, text) else text


def unescape(cells: pa.Array) -> pa.Array:
    """The inverse of ``escape``, for an array of strings."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, _ESCAPED, r"\1")
