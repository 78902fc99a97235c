"""The rules that say what kind of column this is, from all of its cells and its name."""

import re
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rung.data.reading.cells import MISSING, Cells, among, as_numpy, as_text
from rung.data.reading.dates import from_digits, parse_dates
from rung.data.reading.gathering import Levels
from rung.data.reading.numbers import (
    BOUND,
    SHORT_CLOCK,
    NumberFormat,
    Numbers,
    is_numeric,
    parse_numbers,
)
from rung.settings import Kind

SAMPLE = 500
FEW_ROWS = 20  # Below this, values are often distinct by chance.
MANY_SENTENCES = 30  # Fewer may be the choices of a form.
_WORD_ENDS = r"[ \p{Han}\p{Hiragana}]"  # Chinese and Japanese have no spaces.
E164 = r"\+[1-9]\d{8,14}"  # a phone number with its country's code
KEY_WORDS = frozenset({"id", "uuid", "guid", "key", "rowid", "userid", "idx", "unnamed"})
KEY_NAMES = frozenset({"index", "row", "no", "nr", "number", "serial", "sno", "rownames"})
DATE_WORDS = frozenset({"date", "datum", "fecha", "timestamp", "datetime"})
LIST_SEPARATORS = "|;,#"
_MAX_LABELS, _LONGEST_LABEL = 256, 40
_VERSION_WORDS = frozenset(
    {"version", "ver", "release", "build", "firmware", "revision", "rev", "icd", "dx", "diag"}
    | {"diagnosis", "code", "section", "clause", "chapter"}
)
_BIRTH = re.compile(r"\bdob\b|\bborn\b|birth|geburt|naissance|nacimiento|nascita")
_FUTURE = re.compile(r"maturity|expir|\bdue\b|\buntil\b|retire")
MEASURES = frozenset(
    {"x", "y", "t", "n", "year", "yr", "month", "week", "day", "hour", "minute", "time", "age"}
    | {"rank", "size", "count", "step", "epoch", "depth", "price", "score", "amount", "value"}
)


def starts_as_numbers(cells: Cells) -> bool:
    """Whether a column seems to hold numbers.

    A guess from the first chunk, which only decides how the column is gathered.
    """
    if isinstance(cells, pa.Array) and is_numeric(cells.type):
        return True
    if isinstance(cells, pa.DictionaryArray):
        return False
    numbers = parse_numbers(cells[:SAMPLE])
    return (
        numbers.parsed - 2 * numbers.flagged(BOUND) >= _strays(numbers)
        and not _are_codes(numbers)
        and not _are_phone_numbers(cells[:SAMPLE])
    )


def _are_phone_numbers(cells: Cells) -> bool:
    """Read as numbers, they would lose the plus sign that shows them for what they are."""
    text = as_text(cells)
    phones = as_numpy(pc.match_substring_regex(text, f"^{E164}$")).sum()
    return bool(phones and 2 * phones > np.sum(~among(text, MISSING)))


def holds_numbers(numbers: Numbers) -> bool:
    """Whether a parsed column is numeric.

    Numbers with a few stray words are. Codes such as 007, and 1, 2, 3+, are categories. So are
    a few times of day, and bounds such as <=50K with few numbers beside them.
    """
    strays, parsed = _strays(numbers), numbers.parsed - numbers.unlike_units
    if (bounds := numbers.flagged(BOUND)) or numbers.units == {SHORT_CLOCK}:
        exact = numbers.values[(numbers.tags & BOUND == 0) & np.isfinite(numbers.values)]
        if len(np.unique(exact)) <= 10:
            strays, parsed = (strays + bounds, parsed - bounds) if bounds else (parsed, 0)
    if parsed <= 0:
        return not strays and not numbers.forms[NumberFormat.MARKER]
    if _are_codes(numbers):
        return False
    share = strays / (strays + parsed)
    if share <= 0.01 or (strays == 1 and parsed >= 4):
        return True
    distinct = len(np.unique(numbers.values[np.isfinite(numbers.values)]))
    few_words = len(numbers.words) <= 3 and not numbers.unlike_units
    return distinct > 10 and (share <= 0.15 or (few_words and distinct > 20))


def might_hold_numbers(levels: Levels) -> bool:
    """Whether a sample of a column gathered as text has enough numbers to parse all of it."""
    numbers = parse_numbers(sample := _sample(levels))
    numeric = not levels.categorical and 10 * numbers.parsed >= _strays(numbers)
    return numeric and not _are_phone_numbers(sample)


def number_kind(name: str, numbers: Numbers) -> Kind:
    """A numeric column's kind: ``number`` or, for whole numbers, perhaps ``date`` or ``id``."""
    values, words = numbers.values, set(words_of(name))
    present = values[np.isfinite(values)]
    if not present.size or numbers.forms[NumberFormat.UNSURE_COMMA] or numbers.units:
        return "number"
    low, high = present.min(), present.max()
    if words & DATE_WORDS and (20_000 < low <= high < 60_000 or 5e8 < low <= high < 4e12):
        return "date"
    if max(-low, high) >= 1e15 or np.any(present[:SAMPLE] % 1) or np.any(present % 1):
        return "number"
    if low > 1e7 and not np.isnan(from_digits(present)).any():
        named = bool(words & DATE_WORDS)
        return "date" if named or (len(np.unique(present)) > 10 and not _is_key(name)) else "number"
    return "id" if len(present) == len(values) and _is_row_key(name, values) else "number"


def may_be_versions(name: str, numbers: Numbers) -> bool:
    """Whether a numeric column is named as codes are in which ``3.1`` and ``3.10`` differ."""
    return bool(numbers.forms[NumberFormat.POINT] and _VERSION_WORDS.intersection(words_of(name)))


def are_versions(content: Numbers | Levels) -> bool:
    """Whether two of a column's cells differ only in zeros at the end of a fraction."""
    cells = content.cells.to_pylist() if isinstance(content, Levels) else []
    fractions = [cell.rstrip("0") for cell in cells if re.fullmatch(r"\d+\.\d*[1-9]0*", cell)]
    return len(set(fractions)) < len(fractions)


def last_year(name: str) -> int:
    """The latest year that two digits can mean in a column of dates with this name."""
    words = " ".join(words_of(name))
    return date.today().year if _BIRTH.search(words) else 2079 if _FUTURE.search(words) else 2049


def _lists_labels(cells: pa.Array, is_target: bool) -> bool:
    """Whether distinct cells such as ``rock; pop`` are lists.

    In lists the same label comes now first and now later, as no part of ``Paris, France`` does.
    Between spaces, ``very good`` does too, so there it takes many more lists than labels, and none
    that has a repeat or is another in a new order, as the words of a text would be.
    """
    sample = cells[:5000].cast(pa.string())
    for mark in LIST_SEPARATORS + " " * is_target:
        if not pc.any(pc.match_substring(sample, mark)).as_py():
            continue
        lists = [[part.strip(" []") for part in cell.split(mark)] for cell in sample.to_pylist()]
        firsts = {parts[0] for parts in lists}
        later = {part for parts in lists for part in parts[1:] if part}
        labels = firsts | later
        if not later or 2 * len(later & firsts) < len(later) or len({*map(len, lists)}) < 2:
            continue
        if mark == " " and not (
            2 * len(labels) <= len(lists) == len({*map(frozenset, lists)})
            and all(len(set(parts)) == len(parts) for parts in lists)
        ):
            continue
        if len(labels) < len(lists) and np.mean([*map(len, labels)]) <= _LONGEST_LABEL:
            return is_target or len(labels) <= _MAX_LABELS
    return False


def level_kind(name: str, levels: Levels, is_target: bool = False) -> Kind:
    """The kind of a column that is not numeric: any but ``number``."""
    cells, rows = levels.cells, int(levels.counts.sum())
    if levels.categorical or not rows:
        return "category"
    sample = _sample(levels)
    dates, missing = parse_dates(sample).valid.sum(), among(sample, MISSING).sum()
    strays = len(sample) - dates - missing
    if dates and (strays <= 0.1 * dates or (strays == 1 and dates >= 4)):
        return "date"
    if _lists_labels(cells, is_target):
        return "labels"
    distinct = len(cells) / rows
    if distinct == 1 and rows > 2 and _is_key(name):
        return "id"
    words = as_numpy(pc.count_substring_regex(sample, _WORD_ENDS)).mean() + 1
    letters = as_numpy(pc.utf8_length(sample)).mean()
    if distinct > 0.5 and (words >= 6 or (letters > 60 and distinct < 1)):
        return "text"
    if distinct > 0.1 and words >= 6 and len(cells) >= MANY_SENTENCES:  # as with a row a rater
        return "text"
    if rows < FEW_ROWS or distinct < 0.9:
        return "category"
    if words >= 1.5 or as_numpy(pc.match_substring_regex(sample, r"[\d@]")).mean() < 0.5:
        return "text"
    return "id" if distinct == 1 else "category"


def _strays(numbers: Numbers) -> int:
    return (
        numbers.forms[NumberFormat.WORD] + numbers.forms[NumberFormat.TRUTH] + numbers.unlike_units
    )


def _are_codes(numbers: Numbers) -> bool:
    """Whole numbers that are too long to measure anything, or padded with zeros to one length."""
    padded, long, plain = (
        numbers.forms[form] for form in (NumberFormat.PADDED, NumberFormat.LONG, NumberFormat.PLAIN)
    )
    if padded + long + plain < numbers.parsed:
        return False
    if not padded:
        return long > 9 * plain
    others = numbers.values[numbers.tags == NumberFormat.PLAIN]
    if 50 * padded > numbers.parsed or not others.size:
        return True
    return len(f"{others.min():.0f}") == len(f"{others.max():.0f}")


def _sample(levels: Levels) -> pa.Array:
    """Filled cells from all over the column."""
    codes = levels.codes[levels.codes >= 0]
    if len(codes) > SAMPLE:
        codes = np.random.default_rng(0).choice(codes, SAMPLE)
    return levels.cells.take(codes).cast(pa.string())


def words_of(name: str) -> list[str]:
    """The words of a column's name, in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _is_key(name: str) -> bool:
    words = set(words_of(name))
    return name == "#" or bool(words & KEY_WORDS) or bool(words and words <= KEY_NAMES)


def _is_row_key(name: str, values: np.ndarray) -> bool:
    """Distinct whole numbers that are called a key, or lie too densely to be measurements."""
    rows, span = len(values), np.ptp(values) + 1
    if rows < 3 or span < rows:
        return False
    if not _is_key(name):
        years = values.min() >= 1500 and values.max() <= 2200
        dense = span == rows or (rows >= 100 and span <= 2 * rows)
        if rows < FEW_ROWS or years or not dense or MEASURES.intersection(words_of(name)):
            return False
    return len(np.unique(values)) == rows
