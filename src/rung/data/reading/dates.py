"""Dates and times in their usual spellings, as seconds since 1970.

``01/02/2024`` is parsed in both orders, and the rest of the column or the file chooses. A time
with an offset or a named zone is moved to UTC; one without is taken as it stands.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rung.data.reading.cells import as_numpy
from rung.data.reading.numbers import numeric_field

BATCH = 100_000
DAY = 86_400
SPREADSHEET_1970 = 25_569
MONTHS = (  # in English, German, French, Spanish, Italian, Portuguese and Dutch
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février fevrier febrero febbraio fevereiro februari",
    "march märz maerz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre decembre diciembre dicembre dezembro",
)
MONTH_NUMBERS = {
    name[:end]: number
    for number, names in enumerate(MONTHS, 1)
    for name in names.split()
    for end in (3, 4, 5, None)
    if name[:end] != "jui"
}
# Hours ahead of UTC. Names with several common meanings, such as IST, are taken as they stand.
ZONES = {
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"akst": -9, "akdt": -8, "hst": -10, "brt": -3, "wet": 0, "west": 1, "bst": 1, "cet": 1},
    **{"mez": 1, "cest": 2, "mesz": 2, "eet": 2, "eest": 3, "msk": 3, "sast": 2, "sgt": 8},
    **{"hkt": 8, "awst": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
}

WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? |[a-zà-ÿ-]{2,13}\.?, )?"
CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|msk|mes?z|uhr|[a-z]{1,3}t)? ?"
    r"(?:(?P<side>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?: \([a-z ]+\)| [a-z]{2,3}[tc])?"
)
TIME = rf"(?:(?:t|:|,? +| at | um | à ){CLOCK})?"
NAME, NTH, YEAR = (
    r"(?P<name>[a-zà-ÿ]{3,10})\.?",
    r"(?P<day>\d\d?)(?:st|nd|rd|th|er|\.)?",
    r"(?P<year>\d{4}|\d\d)",
)
YEAR_LAST = rf"{NAME} +{NTH} {CLOCK} (?P<year>\d{{4}})"  # as Unix and Twitter write
EITHER_ORDER = (
    rf"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/]{YEAR}",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
)
SPELLINGS = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    *EITHER_ORDER,
    rf"{NTH}(?: de |[- /])?{NAME},?(?: del? |[- /])?{YEAR}",
    rf"{NAME}[- /]{NTH},?[- /]{YEAR}",
    rf"(?P<year>\d{{4}})[- /]{NAME}[- /]{NTH}",
    r"(?P<year>\d{4})[-/](?P<month>\d\d)",
    r"(?P<month>\d\d?)/(?P<year>\d{4})",
    rf"{NAME}[- ](?P<year>\d{{4}})",
    r"(?P<year>\d{4})[- ]?m(?P<month>\d\d?)",
    r"(?P<year>\d{4})[- /]?q(?P<quarter>[1-4])",
    r"q(?P<quarter>[1-4])[- /]?(?P<year>\d{4})",
    r"(?P<year>\d{4})[- ]?w(?P<week>\d\d?)",
    YEAR_LAST,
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

    def only(self, day_first: bool) -> np.ndarray:
        """Which cells are dates in this order alone."""
        return self.valid & np.isnan(self.month_first if day_first else self.day_first)

    @property
    def order(self) -> bool | None:
        """Whether the cells themselves put the day first. A few slips do not hide the order."""
        days, months = np.count_nonzero(self.only(True)), np.count_nonzero(self.only(False))
        return True if days > 5 * months else False if months > 5 * days else None

    def finish(self, day_first: bool | None) -> np.ndarray:
        """A cell that fits only the other order is still read, as it can mean nothing else."""
        first, other = self.day_first, self.month_first
        if not day_first:
            first, other = other, first
        return np.where(np.isnan(first), other, first)


def parse_dates(text: pa.Array, last_year: int = 2049) -> Dates:
    """Parse text as dates, both with the day first and with the month first.

    A year of two digits is among the hundred up to ``last_year``.
    """
    starts = range(0, len(text) or 1, BATCH)
    parts = [_parse(text[start : start + BATCH], last_year) for start in starts]
    return Dates(
        np.concatenate([part.day_first for part in parts]),
        np.concatenate([part.month_first for part in parts]),
        any(part.short_years for part in parts),
    )


def _parse(text: pa.Array, last_year: int) -> Dates:
    day_first, month_first = np.full((2, len(text)), np.nan)
    short_years = False
    rows = np.flatnonzero(as_numpy(pc.match_substring_regex(text, r"\d\d")))
    rest = pc.utf8_lower(text.take(rows))
    for spelling in SPELLINGS:
        pattern = f"^{WEEKDAY}{spelling}{'' if spelling == YEAR_LAST else TIME}$"
        if not rows.size:
            break
        fits = as_numpy(pc.match_substring_regex(rest, pattern))
        if not fits.any():
            continue
        parts = pc.extract_regex(rest.filter(fits), pattern)
        year, day, clock = (
            numeric_field(parts, "year"),
            numeric_field(parts, "day", 1),
            _clock(parts),
        )
        month = _month(parts.field("name")) if NAME in spelling else numeric_field(parts, "month")
        short = as_numpy(pc.binary_length(parts.field("year"))) == 2
        year = np.where(short, last_year - (last_year - year) % 100, year)
        short_years |= bool(short.any())
        if "<quarter>" in spelling:
            month = 3 * numeric_field(parts, "quarter") - 2
        if "<week>" in spelling:
            month, clock = np.ones(1), clock + _to_monday(year, numeric_field(parts, "week"))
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


def _month(names: pa.Array) -> np.ndarray:
    places = pc.index_in(names, pa.array(list(MONTH_NUMBERS))).fill_null(-1)
    return np.array([*MONTH_NUMBERS.values(), 0.0])[as_numpy(places)]


def _to_monday(year: np.ndarray, week: np.ndarray) -> np.ndarray:
    """The seconds from New Year to an ISO week's Monday. The first week holds 4 January."""
    weekday = (_midnight(year, np.ones(1), np.full(1, 4)) / DAY + 3) % 7
    return np.where((week >= 1) & (week <= 53), (3 - weekday + 7 * (week - 1)) * DAY, np.nan)


def _clock(parts: pa.StructArray) -> np.ndarray:
    hour, minute, second = (numeric_field(parts, name) for name in ("hour", "minute", "second"))
    valid = (hour <= 24) & (minute < 60) & (second < 61)
    morning, evening = (as_numpy(pc.equal(parts.field("half"), half)) for half in ("am", "pm"))
    hour = np.where(morning, hour % 12, np.where(evening, hour % 12 + 12, hour))
    offset = numeric_field(parts, "hours") * 3600 + numeric_field(parts, "minutes") * 60
    offset *= np.where(as_numpy(pc.equal(parts.field("side"), "-")), -1, 1)
    zones = pc.index_in(parts.field("zone"), pa.array(list(ZONES))).fill_null(-1)
    named = np.array([*ZONES.values(), 0])[as_numpy(zones)] * 3600
    offset = np.where(as_numpy(pc.equal(parts.field("side"), "")), named, offset)
    return np.where(valid, hour * 3600 + minute * 60 + second - offset, np.nan)


def _midnight(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    starts = months, months + np.timedelta64(1, "M")
    first, after = (start.astype("datetime64[D]").astype(float) for start in starts)
    valid = (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= after - first)
    return np.where(valid, (first + day - 1) * DAY, np.nan)
