"""Numbers as people write them.

Each cell is parsed by itself into a value and a form. Only ``1,234`` and ``1.234`` can be read in
two ways. They are held as decimals, and multiplied by a thousand if the rest of the column or the
file shows that their mark groups thousands. So a column is parsed once, chunk by chunk.
"""

from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import IntEnum
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rung.data.reading.cells import MISSING, Cells, among, as_numpy, as_text

Mark = Literal[".", ","]


class NumberFormat(IntEnum):
    """The form in which a cell is written."""

    BLANK = 0
    MARKER = 1  # n/a
    WORD = 2
    TRUTH = 3  # TRUE
    PLAIN = 4  # 12, or a number from a typed source
    PADDED = 5  # 007
    POINT = 6  # 1.5 and 1,234,567
    COMMA = 7  # 1,5 and 1.234.567
    UNSURE_POINT = 8  # 1.234
    UNSURE_COMMA = 9  # 1,234
    LONG = 10  # A whole number with more digits than a float holds


# A cell's tag is its form plus these flags.
FORM, PERCENT, UNIT, BOUND = 15, 16, 32, 64

CURRENCY = r"(?:[A-Z]{0,2}[$¢£¥₠-₿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?)"
SAME_CURRENCY = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "JP¥": "¥"} | {
    **{"CNY": "CN¥", "CAD": "C$", "CA$": "C$", "AUD": "A$", "AU$": "A$"},
    **{"INR": "₹", "Rs": "₹", "Rs.": "₹"},
}
LETTERS = "a-zA-Z°μΩа-я一-鿿"  # The class of all letters takes far longer to compile.
FORMATTED = (
    rf"^(?P<open>\(?)(?P<sign>[-+]?) ?(?P<before>{CURRENCY}?) ?(?P<inner>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<power>(?:[eE][-+]?\d{1,3})?)"
    rf" ?(?:(?P<after>{CURRENCY})|(?P<unit>%|[{LETTERS}][{LETTERS}/.]*[23]?))?(?P<close>[-)]?)$"
)
_FILE_NAME = r"^\d+\.[a-zA-Z]{2,4}\d?$"  # 12.png is not 12 of a unit.
CENSORED_AT = r"^[<>≤≥]=? ?"  # A laboratory's <5 is a bound, and not a missing value.
CLOCK = (
    r"^(?:(?P<days>-?\d+) days?,? \+?)?(?P<minus>-?)(?:(?P<hours>\d{1,4}):)?"
    r"(?P<minutes>\d{1,3}):(?P<seconds>[0-5]\d(?:\.\d+)?)$"
)
ISO_DURATION = (
    r"^(?P<minus>-?)P(?:(?P<days>-?\d+)D)?T(?:(?P<hours>\d+)H)?(?:(?P<minutes>\d+)M)?"
    r"(?:(?P<seconds>\d+(?:\.\d+)?)S)?$"
)
LONG_CLOCK, SHORT_CLOCK = "h:mm:ss", "m:ss"
BARE = r"^[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?$"
ORDINALS = frozenset({"st", "nd", "rd", "th", "am", "pm", "e", "q2", "q3"})
MAGNITUDES = frozenset({"k", "m", "b", "bn", "mn", "mio", "thousand", "million", "billion"})
MAX_WORDS = 50


def _grouped(group: str, mark: str) -> str:
    """Digits in threes, or in twos and a three as in India, then perhaps a fraction."""
    whole = rf"\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return rf"^(?:{whole})(?:{mark}\d*)?$"


SPELLINGS = (  # The first that fits decides.
    (NumberFormat.PLAIN, r"^(?:\d+|\d{1,3}(?:[' ]\d{3})+)$"),
    (NumberFormat.UNSURE_POINT, r"^[1-9]\d{0,2}\.\d{3}$"),
    (NumberFormat.UNSURE_COMMA, r"^[1-9]\d{0,2},\d{3}$"),
    (NumberFormat.POINT, _grouped("[,' ]", r"\.")),
    (NumberFormat.COMMA, _grouped("[.' ]", ",")),
)


@dataclass(frozen=True, eq=False)
class Numbers:
    """Cells parsed as numbers. ``words`` holds some of those that are none."""

    values: np.ndarray
    tags: np.ndarray
    words: tuple[str, ...] = ()
    units: frozenset[str] = frozenset()
    currencies: frozenset[str] = frozenset()

    @cached_property
    def forms(self) -> Counter[NumberFormat]:
        counts = np.bincount(self.tags & FORM, minlength=len(NumberFormat))
        return Counter({form: int(counts[form]) for form in NumberFormat})

    def flagged(self, flag: int) -> int:
        return int(np.count_nonzero(self.tags & flag))

    @property
    def parsed(self) -> int:
        return sum(count for form, count in self.forms.items() if form >= NumberFormat.PLAIN)

    @property
    def unit(self) -> str | None:
        """The column's one unit. ``5 kg`` beside ``300 g``, or ``2k`` beside ``300``, has none."""
        if self.units == {LONG_CLOCK, SHORT_CLOCK}:
            return f"{LONG_CLOCK} or {SHORT_CLOCK}"
        if len(self.units) != 1:
            return None
        (unit,) = self.units
        return None if unit.lower() in MAGNITUDES and self.flagged(UNIT) < self.parsed else unit

    @property
    def unlike_units(self) -> int:
        return self.flagged(UNIT) if self.units and not self.unit else 0

    @property
    def mark(self) -> Mark | None:
        """The decimal mark that the column itself shows."""
        points, commas = self.forms[NumberFormat.POINT], self.forms[NumberFormat.COMMA]
        return None if points == commas else "." if points > commas else ","

    def finish(self, mark: Mark) -> np.ndarray:
        """The final values. They take the place of ``values``, so call this once."""
        values = self.values
        grouped = NumberFormat.UNSURE_COMMA if mark == "." else NumberFormat.UNSURE_POINT
        if self.forms[grouped]:
            rows = self.tags & FORM == grouped
            values[rows] = np.round(values[rows] * 1000)
        if self.flagged(PERCENT):
            values[self.tags & PERCENT > 0] /= 100
        if self.unlike_units:
            values[self.tags & UNIT > 0] = np.nan
        return values


def is_numeric(kind: pa.DataType) -> bool:
    """Whether an Arrow type holds numbers."""
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def parse_numbers(cells: Cells) -> Numbers:
    """Parse each cell into a value and a ``NumberFormat``."""
    if isinstance(cells, pa.Array) and is_numeric(cells.type):
        return _native(cells)
    numbers = _from_text(as_text(cells))
    if isinstance(cells, np.ndarray):  # A float among words has no spelling to interpret.
        floats = np.array([isinstance(cell, float | np.floating | Decimal) for cell in cells], bool)
        numbers.tags[floats & np.isfinite(numbers.values)] = NumberFormat.PLAIN
    return numbers


def censoring(cells: Cells) -> np.ndarray:
    """-1 for each cell such as ``<5``, 1 for each such as ``>200``, and 0 for all others."""
    text = as_text(cells)
    below, above = (
        as_numpy(pc.match_substring_regex(text, rf"^[{signs}]=? ?\D?[\d.]"))
        for signs in ("<≤", ">≥")
    )
    return above.astype(np.float64) - below


def _native(cells: pa.Array) -> Numbers:
    values = np.array(as_numpy(cells.cast(pa.float64(), safe=False)))
    tags = np.where(np.isnan(values), NumberFormat.BLANK, NumberFormat.PLAIN).astype(np.uint8)
    if pa.types.is_integer(cells.type):
        tags[np.abs(values) >= 1e15] = NumberFormat.LONG
    return _finite(values, tags)


def _finite(values: np.ndarray, tags: np.ndarray) -> Numbers:
    endless = ~np.isfinite(values) & (tags != NumberFormat.BLANK)
    values[endless], tags[endless] = np.nan, NumberFormat.MARKER
    return Numbers(values, tags)


def _from_text(text: pa.Array) -> Numbers:
    """Bare numbers go straight through Arrow's parser; the rest are parsed once a spelling."""
    filled = as_numpy(pc.binary_length(text)) > 0
    values = np.full(len(text), np.nan)
    tags = np.zeros(len(text), np.uint8)
    try:
        _commas_to_points(text[:32].filter(filled[:32])).cast(
            pa.float64()
        )  # Failing at length is slow.
        bare, parsed = filled, _bare(text if filled.all() else text.filter(filled))
    except pa.ArrowInvalid:
        bare = as_numpy(pc.match_substring_regex(text, BARE))
        parsed = _bare(text.filter(bare))
    values[bare], tags[bare] = parsed.values, parsed.tags
    rest = filled & ~bare
    if not rest.any():
        return Numbers(values, tags)
    distinct = text.filter(rest).dictionary_encode()
    formatted, codes = _parse_formatted(distinct.dictionary), as_numpy(distinct.indices)
    values[rest], tags[rest] = formatted.values[codes], formatted.tags[codes]
    return replace(formatted, values=values, tags=tags)


def _commas_to_points(text: pa.Array) -> pa.Array:
    """The cells with points for commas, or the same array if it has none."""
    letters = text.buffers()[2]
    has_comma = letters is not None and (np.frombuffer(letters, np.uint8) == ord(",")).any()
    return pc.replace_substring(text, ",", ".") if has_comma else text


def _bare(written: pa.Array) -> Numbers:
    """Numbers with one mark at most, and nothing around them but a sign."""
    text = _commas_to_points(written)
    values = np.array(as_numpy(text.cast(pa.float64())))
    size, length = np.abs(values), as_numpy(pc.binary_length(text))
    point = as_numpy(pc.find_substring(text, "."))
    tags = np.where(point < 0, np.uint8(NumberFormat.PLAIN), np.uint8(NumberFormat.POINT))
    unsure = (point > 0) & (length - point == 4) & (size >= 1) & (size < 1000)
    if unsure.any():
        powers = pc.match_substring(pc.ascii_lower(text.filter(unsure)), "e")
        tags[unsure] = np.where(as_numpy(powers), NumberFormat.POINT, NumberFormat.UNSURE_POINT)
    if text is not written:
        commas = as_numpy(pc.match_substring(written, ","))
        tags[commas] = np.where(
            tags[commas] == NumberFormat.POINT, NumberFormat.COMMA, NumberFormat.UNSURE_COMMA
        )
    if (point < 0).any():
        padded = as_numpy(pc.starts_with(text, "0")) & (length > 1)
        if padded.any() or length.max() > 15:
            digits = as_numpy(pc.ascii_is_decimal(text))
            tags[digits & (length > 15)] = NumberFormat.LONG
            tags[digits & padded] = NumberFormat.PADDED
    return _finite(values, tags)


def _parse_formatted(text: pa.Array) -> Numbers:
    """Numbers with grouped digits, a currency, a unit, a bound or an accountant's minus."""
    tidy = text
    if not pc.all(pc.string_is_ascii(text)).as_py():
        tidy = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), "[−–]", "-")
        tidy = pc.replace_substring(tidy, "’", "'")
    bound, currencies = (
        as_numpy(pc.match_substring_regex(tidy, CENSORED_AT)),
        pa.repeat("", len(text)),
    )
    if pc.all(pc.match_substring_regex(tidy, r"^-?\d[\d.,]*$")).as_py():
        digits, power = pc.utf8_ltrim(tidy, "-"), pa.scalar("")
        unit, sound = pa.repeat("", len(text)), np.ones(len(text), bool)
        negative = as_numpy(pc.starts_with(tidy, "-"))
    else:
        bare = pc.replace_substring_regex(tidy, CENSORED_AT, "") if bound.any() else tidy
        parts = pc.extract_regex(bare, FORMATTED)
        before = parts.field("before")
        currencies = pc.if_else(pc.equal(parts.field("after"), ""), before, parts.field("after"))
        digits, power, unit = (parts.field(name) for name in ("digits", "power", "unit"))
        around = (parts.field(name) for name in ("open", "sign", "inner", "close"))
        signs = pc.binary_join_element_wise(*around, "")
        negative = among(signs, frozenset({"-", "()"}))
        sound = as_numpy(parts.is_valid()) & ~among(unit, ORDINALS)
        sound &= ~as_numpy(pc.match_substring_regex(bare, _FILE_NAME))
        sound &= negative | among(signs, frozenset({"", "+"}))

    fits = [sound & as_numpy(pc.match_substring_regex(digits, shape)) for _, shape in SPELLINGS]
    tags = np.select(fits, [form for form, _ in SPELLINGS], NumberFormat.WORD).astype(np.uint8)
    parsed = tags != NumberFormat.WORD
    comma = (tags == NumberFormat.COMMA) | (tags == NumberFormat.UNSURE_COMMA)
    swapped = pc.replace_substring(pc.replace_substring(digits, ".", ""), ",", ".")
    clean = pc.if_else(comma, swapped, pc.replace_substring(digits, ",", ""))
    clean = pc.replace_substring(pc.replace_substring(clean, " ", ""), "'", "")
    values = np.full(len(text), np.nan)
    values[parsed] = pc.binary_join_element_wise(clean, power, "").filter(parsed).cast(pa.float64())
    values[negative] *= -1
    _finite(values, np.where(parsed, tags, NumberFormat.BLANK))

    percent = parsed & as_numpy(pc.equal(unit, "%"))
    measured = parsed & ~percent & as_numpy(pc.not_equal(unit, ""))
    tags[percent] |= PERCENT
    tags[measured] |= UNIT
    tags[parsed & bound] |= BOUND
    units = set(pc.unique(unit.filter(measured))[:MAX_WORDS].to_pylist())
    if not parsed.all():
        units |= _parse_durations(tidy, values, tags)
        tags[among(tidy, MISSING)] = NumberFormat.MARKER
        for word, value in (("false", 0), ("true", 1)):
            truth = among(tidy, frozenset({word}))
            values[truth], tags[truth] = value, NumberFormat.TRUTH
    words = text.filter(tags == NumberFormat.WORD)[:MAX_WORDS].to_pylist()
    signs = set(pc.unique(currencies.filter(parsed)).to_pylist()) - {""}
    money = frozenset(SAME_CURRENCY.get(sign, sign) for sign in signs)
    return Numbers(values, tags, tuple(words), frozenset(units), money)


def _parse_durations(text: pa.Array, values: np.ndarray, tags: np.ndarray) -> set[str]:
    """Fill in the seconds of cells such as ``1:21:30`` and ``PT5M``, and return their units."""
    units = set()
    for pattern, letter in ((CLOCK, ":"), (ISO_DURATION, "T")):
        if not pc.any(pc.match_substring(text, letter)).as_py():
            continue
        if not (fits := as_numpy(pc.match_substring_regex(text, pattern))).any():
            continue
        parts = pc.extract_regex(text.filter(fits), pattern)
        days, hours, minutes, seconds = (
            numeric_field(parts, name) for name in ("days", "hours", "minutes", "seconds")
        )
        sign = np.where(as_numpy(pc.equal(parts.field("minus"), "-")), -1, 1)
        values[fits] = sign * (((days * 24 + hours) * 60 + minutes) * 60 + seconds)
        tags[fits] = NumberFormat.PLAIN | UNIT
        short = as_numpy(pc.equal(parts.field("hours"), "")) & (pattern == CLOCK)
        units |= {SHORT_CLOCK if is_short else LONG_CLOCK for is_short in np.unique(short)}
    return units


def numeric_field(parts: pa.StructArray, name: str, absent: int = 0) -> np.ndarray:
    """A named group of a regular expression's matches, as numbers."""
    if parts.type.get_field_index(name) < 0:
        return np.full(len(parts), float(absent))
    text = parts.field(name)
    return as_numpy(pc.if_else(pc.equal(text, ""), str(absent), text).cast(pa.float64()))
