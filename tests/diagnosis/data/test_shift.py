import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter
from scipy.stats import norm

from rung.diagnosis.data import Profile, drift, profile
from tests.diagnosis.data.making import checked, honest, of_kind

FRAME, Y = honest(3000)
ROWS = {"train": np.arange(2000), "dev": np.arange(2000, 3000)}
DEV = np.arange(3000) >= 2000


def test_shifted_columns_are_named():
    frame = FRAME.assign(e=FRAME["e"] + 1.5 * DEV, plan=FRAME["plan"].mask(DEV & (Y > 0), "new"))
    checks = checked(frame, Y, True, ROWS)
    (finding,) = of_kind(checks, "shift")
    assert set(checks.most_shifted) == {"e", "plan"}
    assert finding.severity == "problem"
    assert "rare or new values from 0%" in finding.message
    assert of_kind(checked(frame, Y, True, ROWS, by_time=True), "shift")[0].severity == "note"


def test_the_test_set_is_blamed_only_where_it_differs_from_dev():
    frame, y = honest(6000)
    rows = dict(zip(("train", "dev", "test"), np.split(np.arange(6000), [3000, 3080]), strict=True))
    later, test = np.arange(6000) >= 3000, np.arange(6000) >= 3080

    def on_test(**columns):
        found = of_kind(checked(frame.assign(**columns), y, True, rows), "shift")
        return {one.severity for one in found if one.subject == "test"}

    # Dev is too small to show the slighter shift, which it shares.
    slight = frame["e"] + 0.4 * later
    assert on_test(e=slight, d=frame["d"] + 3 * (later & ~test)) == {"note"}
    assert on_test(e=frame["e"] + 2 * test, d=frame["d"] + 3 * later) == {"problem"}


def test_size_is_the_total_variation_distance():
    old, new = np.random.default_rng(0).normal(size=(2, 20_000, 1))
    (column,) = drift(profile(pd.DataFrame(old)), pd.DataFrame(new + 1)).columns
    assert column.size == pytest.approx(2 * norm.cdf(0.5) - 1, abs=0.02)


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        (np.full(300, 28.0), np.full(300, 64.0), "median from 28 to 64"),
        (np.arange(300.0), np.full(300, np.nan), "gaps from 0% to 100%"),
        (np.full(300, np.nan), np.arange(300.0), "gaps from 100% to 0%"),
        (1.0 * (np.arange(300) >= 15), 1.0 * (np.arange(300) >= 90), "above 0.5 from 95% to 70%"),
        (["a", "b", "c"] * 100, ["c", "c", "c", "b", "a"] * 60, "'c' from 33% to 60%"),
    ],
)
def test_the_change_is_put_in_words(old, new, change):
    (finding,) = drift(profile(pd.DataFrame({"x": old})), pd.DataFrame({"x": new})).findings
    assert change in finding.message


def test_label_shift():
    dev = np.flatnonzero(DEV)
    labels = np.random.default_rng(0).random(3000) < np.where(DEV, 0.6, 0.3)
    (finding,) = of_kind(checked(FRAME, labels, rows={**ROWS, "dev": dev}), "shift")
    assert finding.subject == "y"


def test_a_shift_that_only_two_columns_together_show():
    twin = FRAME["f"] * np.where(DEV, -1, 1) + np.random.default_rng(1).normal(size=3000) / 2
    checks = checked(FRAME.assign(twin=twin), Y, True, ROWS)
    (finding,) = of_kind(checks, "shift")
    assert "'f' and 'twin'" in finding.message
    assert checks.shifts[0].auc > 0.8
    assert checks.most_shifted == ()


@pytest.mark.parametrize("rows", [10, 60, 400])
def test_many_columns_give_no_false_alarm(rows):
    x = np.random.default_rng(rows).exponential(size=(400 + rows, 2000)).round(1)
    assert not drift(profile(pd.DataFrame(x[:400])), pd.DataFrame(x[400:])).findings


def test_a_few_groups_differ_by_chance():
    groups = np.arange(3000) // 100
    frame = FRAME.assign(age=np.random.default_rng(0).normal(size=30)[groups])
    assert of_kind(checked(frame, Y, True, ROWS), "shift")
    assert not of_kind(checked(frame, Y, True, ROWS, groups), "shift")


def test_a_stored_profile_holds_no_rare_value_and_works_the_same():
    when = pd.date_range("2024", periods=3000, freq="h", tz="UTC")
    frame = FRAME.assign(who=[f"person {i}" for i in range(3000)], when=when)
    stored = profile(frame[~DEV])
    text = json.dumps(asdict(stored), allow_nan=False)
    assert "person" not in text
    shift = drift(TypeAdapter(Profile).validate_json(text), frame[DEV].drop(columns="a"))
    assert shift == drift(stored, frame[DEV].drop(columns="a"))
    assert [(f.subject, f.severity) for f in shift.findings] == [("when", "note")]
