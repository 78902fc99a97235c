"""Frequencies against pandas' own date ranges."""

import numpy as np
import pandas as pd
import pytest

from rung import RungError
from rung.data.series.frequency import infer_frequency


def seconds(dates):
    return ((dates - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).to_numpy()


def inferred(times, dates=True, name="time"):
    return infer_frequency(times, np.zeros(len(times), int), name, dates=dates)


SIX_DAYS = pd.offsets.CustomBusinessDay(weekmask="Mon Tue Wed Thu Fri Sat")
THREE_DAYS = pd.offsets.CustomBusinessDay(weekmask="Mon Wed Fri")
CALENDARS = [
    ("15min", "every 15 minutes", (96, 672)),
    ("h", "every hour", (24, 168)),
    ("bh", "every hour, 40 times a week", (8, 40)),
    ("D", "every day", (7, 364)),
    ("B", "every business day", (5, 260)),
    (SIX_DAYS, "every day, 6 times a week", (6, 312)),
    (THREE_DAYS, "every day, 3 times a week", (3, 156)),
    ("W-FRI", "every week", (52,)),
    ("4W", "every 4 weeks", (13,)),
    ("MS", "monthly", (12,)),
    ("ME", "monthly", (12,)),
    ("QS-FEB", "quarterly", (4,)),
    ("QE", "quarterly", (4,)),
    ("YE", "yearly", ()),
]


@pytest.mark.parametrize(("rule", "name", "seasons"), CALENDARS, ids=str)
def test_a_calendar_is_continued_despite_missing_periods(rule, name, seasons):
    times = seconds(pd.date_range("1901-01-07", periods=260, freq=rule))
    given = np.flatnonzero(np.random.default_rng(0).random(240) > 0.1)
    frequency = inferred(times[given])
    assert (str(frequency), frequency.seasons("time")) == (name, seasons)
    periods = frequency.periods(times)
    assert (np.diff(periods) == 1).all()
    np.testing.assert_array_equal(frequency.times(periods.astype(int)), times)


@pytest.mark.parametrize("rule", ["BME", "BMS"])
def test_the_business_days_at_a_months_end_are_monthly(rule):
    times = seconds(pd.date_range("2019-01-01", periods=50, freq=rule))
    assert (np.diff(inferred(times).periods(times)) == 1).all()


def test_a_clock_may_jitter():
    times = 1.7e9 + 20 + 60 * np.arange(500) + np.random.default_rng(0).normal(0, 1, 500)
    assert (np.diff(inferred(times).periods(times)) == 1).all()


@pytest.mark.parametrize(
    ("numbers", "following"),
    [
        ([40, 41, 44, 45], 46),
        ([1990, 1995, 2005], 2010),
        ([202309, 202310, 202311, 202312], 202401),
        ([20233, 20234, 20241, 20242, 20243, 20244], 20251),
        ([202049, 202050, 202051, 202052], 202053),
        ([202149, 202150, 202151, 202152], 202201),
    ],
)
def test_numbered_periods_are_continued(numbers, following):
    frequency = inferred(times := np.array(numbers, float), dates=False)
    assert frequency.labels(frequency.periods(times).astype(int) + 1).iloc[-1] == following


def test_events_at_any_time_are_refused():
    times = np.cumsum(np.random.default_rng(0).exponential(3600, 300)).round() + 1.7e9
    with pytest.raises(RungError, match="not evenly spaced"):
        inferred(times)
