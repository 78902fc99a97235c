"""Dates and times in their usual spellings, as seconds since 1970.

``01/02/2024`` is parsed in both orders, and the rest of the column or the file chooses. A time
with an offset is moved to UTC; one without is taken as it stands.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rung.data.reading.cells import as_numpy

BATCH = 100_000
DAY = 86_400
SPREADSHEET_1970 = 25_569
MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
MONTH_NUMBERS = {name[:end]: n for n, name in enumerate(MONTHS, 1) for end in (3, 4, None)}

WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
TIME = (
    r"(?:(?:t|,? +| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?P<side>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
NAME, NTH, YEAR = (
    r"(?P<name>[a-z]{3,9})\.?",
    r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?",
    r"(?P<year>\d{4}|\d\d)",
)
EITHER_ORDER = (
    rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{YEAR}",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
)
SPELLINGS = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    *EITHER_ORDER,
    rf"{NTH}[- /]?{NAME},?[- /]?{YEAR}",
    rf"{NAME}[- /]{NTH},?[- /]{YEAR}",
    rf"(?P<year>\d{{4}})[- /]{NAME}[- /]{NTH}",
    r"(?P<year>\d{4})[-/](?P<month>\d\d)",
    r"(?P<month>\d\d?)/(?P<year>\d{4})",
    rf"{NAME}[- ](?P<year>\d{{4}})",
)


@dataclass(frozen=True, eq=False)
class Dates:
    """Cells read with the day first and with the month first; NaN where that gives no date."""

    day_first: np.ndarray
    month_first: np.ndarray
    short_years: bool = False

    @property
    def valid(self) -> np.ndarray:
        return ~(np.isnan(self.day_first) & np.isnan(self.month_first))

    @property
    def unsure(self) -> np.ndarray:
        return np.abs(self.day_first - self.month_first) > 0

    @property
    def order(self) -> bool | None:
        """Whether the cells themselves put the day first. A few slips do not hide the order."""
        days = np.count_nonzero(self.valid & np.isnan(self.month_first))
        months = np.count_nonzero(self.valid & np.isnan(self.day_first))
        return True if days > 5 * months else False if months > 5 * days else None

    def finish(self, day_first: bool | None) -> np.ndarray:
        """A cell that fits only the other order is still read, as it can mean nothing else."""
        first, other = self.day_first, self.month_first
        if not day_first:
            first, other = other, first
        return np.where(np.isnan(first), other, first)


def parse_dates(text: pa.Array) -> Dates:
    """Parse text as dates, both with the day first and with the month first."""
    parts = [_parse(text[start : start + BATCH]) for start in range(0, len(text) or 1, BATCH)]
    return Dates(
        np.concatenate([part.day_first for part in parts]),
        np.concatenate([part.month_first for part in parts]),
        any(part.short_years for part in parts),
    )


def _parse(text: pa.Array) -> Dates:
    day_first, month_first = np.full((2, len(text)), np.nan)
    short_years = False
    rows = np.flatnonzero(as_numpy(pc.match_substring_regex(text, r"\d\d")))
    rest = pc.utf8_lower(text.take(rows))
    for spelling in SPELLINGS:
        pattern = f"^{WEEKDAY}{spelling}{TIME}$"
        if not rows.size:
            break
        fits = as_numpy(pc.match_substring_regex(rest, pattern))
        if not fits.any():
            continue
        parts = pc.extract_regex(rest.filter(fits), pattern)
        year, day, clock = _field(parts, "year"), _field(parts, "day", 1), _clock(parts)
        month = _month(parts.field("name")) if NAME in spelling else _field(parts, "month")
        short = as_numpy(pc.binary_length(parts.field("year"))) == 2
        year = year + short * np.where(year < 69, 2000, 1900)
        short_years |= bool(short.any())
        day_first[rows[fits]] = month_first[rows[fits]] = _midnight(year, month, day) + clock
        if spelling in EITHER_ORDER:
            month_first[rows[fits]] = _midnight(year, day, month) + clock
        rows, rest = rows[~fits], rest.filter(~fits)
    return Dates(day_first, month_first, short_years)


def from_digits(values: np.ndarray) -> np.ndarray:
    """Seconds since 1970, from dates written as 20240131."""
    digits = np.where((values >= 1800_00_00) & (values < 2200_00_00), values, 0)
    return _midnight(digits // 10_000, digits // 100 % 100, digits % 100)


def from_numbers(values: np.ndarray) -> np.ndarray:
    """Seconds since 1970, from numbers.

    Numbers known to be dates: years, spreadsheet days, 20240131, or Unix time in s or ms.
    """
    values = np.clip(values, 0, 1e14)
    year = (values >= 1000) & (values < 2200)
    choices = (
        (year, _midnight(np.where(year, values, 0), np.ones(1), np.ones(1))),
        ((values >= 2200) & (values < 110_000), np.round((values - SPREADSHEET_1970) * DAY, 3)),
        (values < 1e8, from_digits(values)),
        (values < 1e11, values),
        (values < 1e14, values / 1000),
    )
    return np.select([fits for fits, _ in choices], [seconds for _, seconds in choices], np.nan)


def _field(parts: pa.StructArray, name: str, absent: int = 0) -> np.ndarray:
    if parts.type.get_field_index(name) < 0:
        return np.full(len(parts), float(absent))
    text = parts.field(name)
    return as_numpy(pc.if_else(pc.equal(text, ""), str(absent), text).cast(pa.float64()))


def _month(names: pa.Array) -> np.ndarray:
    places = pc.index_in(names, pa.array(list(MONTH_NUMBERS))).fill_null(-1)
    return np.array([*MONTH_NUMBERS.values(), 0.0])[as_numpy(places)]


def _clock(parts: pa.StructArray) -> np.ndarray:
    hour, minute, second = (_field(parts, name) for name in ("hour", "minute", "second"))
    valid = (hour <= 24) & (minute < 60) & (second < 61)
    morning, evening = (as_numpy(pc.equal(parts.field("half"), half)) for half in ("am", "pm"))
    hour = np.where(morning, hour % 12, np.where(evening, hour % 12 + 12, hour))
    offset = _field(parts, "hours") * 3600 + _field(parts, "minutes") * 60
    offset *= np.where(as_numpy(pc.equal(parts.field("side"), "-")), -1, 1)
    return np.where(valid, hour * 3600 + minute * 60 + second - offset, np.nan)


def _midnight(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    starts = months, months + np.timedelta64(1, "M")
    first, after = (start.astype("datetime64[D]").astype(float) for start in starts)
    valid = (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= after - first)
    return np.where(valid, (first + day - 1) * DAY, np.nan)
