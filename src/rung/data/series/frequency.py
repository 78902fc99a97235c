"""The frequency of a time column: the map between its times and consecutive period numbers.

Times are whole numbers, or seconds since 1970. Only the times decide the frequency, never a value.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.data.column_names import words_of

MINUTE, HOUR, DAY, WEEK = 60, 3_600, 86_400, 604_800
YEAR = 365.25 * DAY
MONDAY = 4 * DAY  # 5 January 1970
_USUAL_STEPS = np.array(
    [
        *(1, 5, 10, 15, 30),
        *(MINUTE * count for count in (1, 2, 5, 10, 15, 20, 30)),
        *(HOUR * count for count in (1, 2, 3, 4, 6, 8, 12)),
        *(DAY * count for count in (1, 7, 14, 28)),
    ]
)
_UNITS = {WEEK: "week", DAY: "day", HOUR: "hour", MINUTE: "minute", 1: "second"}
_SEASONS_BY_NAME = {"hour": (24, 168), "day": (7, 364), "week": (52,), "month": (12,)}
_SEASONS_BY_NAME |= {"quarter": (4,)}
_CODES = {"%Y%m": ("01", "%Y%m%d", 12), "%G%V": ("1", "%G%V%u", 53)}
"""For periods written as 202401: what completes one to a date, that date's format, and the most."""
_QUARTERS = "%Y%q"  # as 20241, which strftime cannot write
_MAX_OFF_GRID, _MIN_WEEKS, _RARE_SLOT, _MAX_RARE = 0.05, 3, 0.1, 0.02
_LAST_DAY = 31


@dataclass(frozen=True)
class Frequency:
    """A regular grid of times: every ``step`` of the ``unit``, moved by ``offset``.

    With months, ``offset`` is the first month of a year's grid, and each time is on ``day`` of its
    month, or the last, at ``clock`` seconds. ``slots`` are the steps of a week that exist, if not
    all do, as with business days. ``code`` is the format of dates that are written as numbers.
    Times are in UTC if ``zoned``.
    """

    unit: Literal["number", "second", "month"]
    step: float
    offset: float = 0.0
    day: int = 1
    clock: float = 0.0
    slots: tuple[int, ...] = ()
    code: str = ""
    zoned: bool = False

    @property
    def seconds(self) -> float:
        """The length of a period, or 0 if periods are only numbered."""
        return {"number": 0, "second": 1, "month": YEAR / 12}[self.unit] * self.step

    def __str__(self) -> str:
        if self.unit == "number":
            return "numbered periods" + (f" in steps of {self.step:g}" if self.step != 1 else "")
        if self.unit == "month":
            return {1: "monthly", 3: "quarterly", 12: "yearly"}.get(
                int(self.step), f"every {self.step:g} months"
            )
        size = next((size for size in _UNITS if self.step % size == 0), 1)
        count, unit = self.step / size, _UNITS[size]
        name = f"every {unit}" if count == 1 else f"every {count:g} {unit}s"
        if self.step == DAY and self.slots == (0, 1, 2, 3, 4):
            return "every business day"
        return f"{name}, {len(self.slots)} times a week" if self.slots else name

    def periods(self, times: np.ndarray) -> np.ndarray:
        """The number of the period that is nearest to each time. NaN is a time that has no slot."""
        if self.code:
            times = _decode(times, self.code)
        if self.unit == "month":
            # Half a month to either side of the usual day, as for the last business day.
            moved = times - self.clock + (16 - self.day) * DAY
            return np.round((_months(moved) - self.offset) / self.step)
        steps = np.round((times - self.offset) / self.step)
        if not self.slots:
            return steps
        ranks = np.full(round(WEEK / self.step), np.nan)
        ranks[list(self.slots)] = np.arange(len(self.slots))
        weeks, slots = np.divmod(np.nan_to_num(steps).astype(np.int64), len(ranks))
        return weeks * len(self.slots) + ranks[slots] + 0 * steps

    def times(self, periods: np.ndarray) -> np.ndarray:
        """The time of each period: a number, or seconds since 1970."""
        if self.unit == "month":
            months = (periods * self.step + self.offset).astype(np.int64)
            first, after = (
                (months + later).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
                for later in (0, 1)
            )
            return np.minimum(first + self.day - 1, after - 1) * float(DAY) + self.clock
        if self.slots:
            weeks, ranks = np.divmod(periods, len(self.slots))
            periods = weeks * round(WEEK / self.step) + np.array(self.slots)[ranks]
        return periods * self.step + self.offset

    def labels(self, periods: np.ndarray) -> pd.Series:
        """Each period as its file would give it: a whole number, or a date."""
        times = self.times(periods)
        if self.unit == "number":
            return pd.Series(times.astype(np.int64))
        dates = pd.Series(np.round(times * 1000).astype("datetime64[ms]"))
        if self.code == _QUARTERS:
            return (10 * dates.dt.year + dates.dt.quarter).astype(np.int64)
        if self.code:
            return dates.dt.strftime(self.code).astype(np.int64)
        return dates.dt.tz_localize("UTC") if self.zoned else dates

    def texts(self, periods: np.ndarray) -> np.ndarray:
        """Each period as text, for a message or an id."""
        distinct, places = np.unique(periods, return_inverse=True)
        return self.labels(distinct).astype(str).to_numpy(object)[places]

    def seasons(self, name: str) -> tuple[int, ...]:
        """The seasons that the calendar suggests, or else the column's ``name``: two at most."""
        if self.unit == "number":
            words = {word.removesuffix("s") for word in words_of(name)}
            named = [seasons for word, seasons in _SEASONS_BY_NAME.items() if word in words]
            return named[0] if len(named) == 1 and self.step == 1 else ()
        if self.unit == "month":
            lengths = [12 / self.step]
        else:
            week = len(self.slots) or WEEK / self.step
            days = len({slot * self.step // DAY for slot in self.slots}) or 7
            lengths = [week / days, week, 52 * week]
            if self.step < MINUTE:
                lengths = [HOUR / self.step, DAY / self.step]
        return tuple(int(length) for length in lengths if length >= 2 and length % 1 == 0)[:2]


def infer_frequency(
    times: np.ndarray, series: np.ndarray, name: str, *, dates: bool, zoned: bool = False
) -> Frequency:
    """The frequency of ``times``, from the gaps within each of the ``series``.

    ``name`` is their column's, and ``dates`` says that they are seconds since 1970. Those of a
    ``zoned`` column are in UTC.
    """
    if not dates and (code := _code_of(times)):
        valid = ~np.isnan(decoded := _decode(times, code))
        frequency = infer_frequency(decoded[valid], series[valid], name, dates=True)
        return replace(frequency, code=code)
    if not len(gaps := gaps_within(times, series)):
        raise RungError(
            f"No series has two different times in {name!r}, so there is no history to learn "
            "from. Check --time and --series."
        )
    distinct = np.unique(times)
    if not dates:
        if (distinct % 1).any():
            raise RungError(
                f"Column {name!r} has numbers such as {distinct[distinct % 1 > 0][0]:g}. --time "
                "takes dates, or whole numbers that count the periods."
            )
        step = int(np.gcd.reduce(np.diff(distinct).astype(np.int64)))
        return Frequency("number", step, float(distinct[0] % step))
    frequency = _monthly(distinct, gaps) or _fixed(distinct, gaps)
    distinct = distinct[~np.isnan(frequency.periods(distinct))]
    off_grid = np.abs(frequency.times(frequency.periods(distinct).astype(np.int64)) - distinct)
    if np.mean(off_grid > frequency.seconds / 4) > _MAX_OFF_GRID:
        raise RungError(
            f"The times in {name!r} are not evenly spaced: the commonest gap is "
            f"{pd.Timedelta(seconds=round(frequency.seconds, 3))}, and many fall in between. "
            "Total or average the rows by hour, day, week or month first."
        )
    return replace(frequency, zoned=zoned)


def gaps_within(times: np.ndarray, series: np.ndarray) -> np.ndarray:
    """The gaps between the successive times of each series."""
    order = np.lexsort((times, series))
    gaps = np.diff(times[order])[np.diff(series[order]) == 0]
    return gaps[gaps > 0]


def _mode(values: np.ndarray) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])


def _months(times: np.ndarray) -> np.ndarray:
    """Whole months since 1970, and NaN for NaN."""
    moments = np.nan_to_num(times).astype(np.int64).astype("datetime64[s]")
    return moments.astype("datetime64[M]").astype(np.int64) + 0 * times


def _monthly(times: np.ndarray, gaps: np.ndarray) -> Frequency | None:
    months = np.round(gaps / (YEAR / 12))
    if np.mean(gaps >= 25 * DAY) < 0.9:
        return None
    shortest = round(gaps.min() / DAY)
    if (
        len(gaps) > 3
        and shortest
        and shortest % 7 == 0
        and not (np.round(gaps / DAY) % shortest).any()
    ):
        return None  # Such as every four weeks.
    step, clock = max(_mode(months), 1), _mode(times % DAY)
    days = pd.DatetimeIndex(
        np.round((times - clock) / DAY).astype(np.int64).astype("datetime64[D]")
    )
    day = _LAST_DAY if np.mean(days.is_month_end) > 0.5 else int(_mode(days.day.to_numpy()))
    every_month = Frequency("month", 1, day=day, clock=clock)
    return replace(every_month, step=step, offset=_mode(every_month.periods(times) % step))


def _fixed(times: np.ndarray, gaps: np.ndarray) -> Frequency:
    """A gap that is near a usual one counts as that: clocks jitter, and a day may have 23 hours."""
    gaps = np.round(gaps, 3)
    distinct, places = np.unique(gaps, return_inverse=True)
    usual = _USUAL_STEPS[np.abs(np.log(distinct[:, None] / _USUAL_STEPS)).argmin(1)]
    step = _mode(np.where(np.abs(distinct / usual - 1) < 0.05, usual, distinct)[places])
    if step % DAY == 0:
        days = np.round((times - (clock := _mode(times % DAY))) / DAY)
        if step > DAY and np.mean(days * DAY % step == _mode(days * DAY % step)) < 0.8:
            step = DAY  # Such as Mondays, Wednesdays and Fridays.
        offset = _mode((days * DAY - MONDAY) % step) + clock
    else:
        offset = _mode((times - MONDAY) % step)
    frequency = Frequency("second", step, MONDAY + offset)
    return replace(frequency, slots=_slots(frequency, times))


def _slots(frequency: Frequency, times: np.ndarray) -> tuple[int, ...]:
    """The steps of a week that occur, if the others are absent by rule and not by chance.

    A rare exception, such as one Saturday in years of business days, is not among them.
    """
    per_week = WEEK / frequency.step
    if per_week % 1 or per_week < 2 or np.ptp(times) < (_MIN_WEEKS - 0.5) * WEEK:
        return ()
    steps = np.unique(frequency.periods(times))
    slots, counts = np.unique(steps % per_week, return_counts=True)
    rare = counts < _RARE_SLOT * np.median(counts)
    if counts[rare].sum() <= _MAX_RARE * len(steps):
        slots, counts = slots[~rare], counts[~rare]
    filled = counts.sum() / (len(slots) * np.ceil(np.ptp(times) / WEEK))
    by_chance = per_week * (1 - min(filled, 0.95)) ** (np.ptp(times) / WEEK)
    return tuple(map(int, slots)) if len(slots) < per_week and by_chance < 0.05 else ()


def _code_of(times: np.ndarray) -> str:
    """The format of numbers such as 202401, for a month or an ISO week, or 20241, for a quarter,
    or else nothing."""
    years, quarters = np.divmod(times, 10)
    if np.isin(quarters, (1, 2, 3, 4)).all() and 1800 <= years.min() < years.max() < 2200:
        return _QUARTERS
    years, within = np.divmod(times, 100)
    if (times % 1).any() or not 1800 <= years.min() <= years.max() < 2200 or within.min() < 1:
        return ""
    return next((code for code, (_, _, most) in _CODES.items() if within.max() <= most), "")


def _decode(times: np.ndarray, code: str) -> np.ndarray:
    if code == _QUARTERS:
        years, quarters = np.divmod(times, 10)
        return _decode(100 * years + 3 * quarters - 2, "%Y%m")
    ending, spelling, _ = _CODES[code]
    distinct, places = np.unique(times, return_inverse=True)
    texts = [f"{time:.0f}{ending}" for time in distinct]
    dates = pd.to_datetime(texts, format=spelling, errors="coerce")
    return ((dates - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy(float)[places]
