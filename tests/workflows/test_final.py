"""Backtests, and the final fit on all rows."""

import numpy as np
import pandas as pd
import pytest

import rung
from rung.models.table import TableModel
from tests.made import QUICK, messages, sales, saved


def stores(count=30, weeks=40):
    """Sales jump by 30 in week 30. The store `late` opens in week 34, and sells 200."""
    rng = np.random.default_rng(0)
    store, week = np.repeat(np.arange(count), weeks), np.tile(np.arange(weeks), count)
    units = 10 * rng.normal(size=count)[store] + 30 * (week >= 30) + rng.normal(size=len(week))
    frame = pd.DataFrame({"store": [f"s{i}" for i in store], "week": week, "units": units + 100})
    late = pd.DataFrame({"store": "late", "week": range(34, weeks), "units": 200.0})
    return pd.concat([frame, late], ignore_index=True).round(2)


@pytest.fixture
def final_rows(monkeypatch):
    rows, train = set(), TableModel.train

    def recorded(task, examples, train_context, jobs):
        rows.update(row for job in jobs if job.name.endswith("-final") for row in job.rows.tolist())
        return train(task, examples, train_context, jobs)

    monkeypatch.setattr(TableModel, "train", recorded)
    return rows


def test_a_backtest_is_scored_on_the_future_and_the_shipped_model_knows_the_newest_rows():
    frame = stores()
    run = rung.train(saved(frame, "stores.csv"), "units", **QUICK | {"epochs": 100, "bins": 16})
    rows = pd.read_parquet(run.path / "predictions.parquet")
    weeks = frame.week.iloc[rows.id.astype(int)].groupby(rows.split.to_numpy())
    first, last = weeks.min(), weeks.max()
    assert max(last["train"], last["train-dev"]) < first["dev"] <= last["dev"] < first["test"]
    assert run.scores["test"]["rmse"].value > 20
    assert run.summary.final and "backtest" in str(run)
    assert "the data drifts" in messages(run, "drift")
    assert "'store' that training lacked" in str(run)

    newest = frame[frame.week == 39]
    predicted = rung.load(run.path).predict(newest)["prediction"].to_numpy()
    assert np.abs(predicted - newest.units).max() < 15

    again = rung.diagnose(run.path)
    assert again.scores == run.scores and "did not finish" not in messages(again)
    assert "'week'" not in messages(run, "shift")
    assert np.array_equal(rung.load(run.path).predict(newest)["prediction"], predicted)
    improved = rung.improve(run.path, rounds=1)
    assert improved.summary.final and improved.summary.split == run.summary.split
    assert abs(improved.predict(newest)["prediction"].to_numpy() - newest.units).mean() < 10


def test_rows_given_as_test_are_trained_on_only_with_final(final_rows):
    frame = stores()
    past, future = frame[frame.week < 36], frame[frame.week >= 36]
    rung.train(past, "units", test=future, **QUICK)
    assert final_rows == set(range(len(past)))
    rung.train(past, "units", test=future, final=True, **QUICK)
    assert final_rows == set(range(len(frame)))


def test_final_fits_any_run_again_and_leaves_its_ladder_alone(final_rows):
    plain = rung.train(sales(), "sold", leave_out=["7"], **QUICK)
    assert not final_rows and not plain.summary.final
    final = rung.train(sales(), "sold", leave_out=["7"], final=True, **QUICK)
    assert final_rows == set(range(400)) - {7}
    assert final.summary.final and final.scores == plain.scores
    assert not final.predict(sales(50, 1)).equals(plain.predict(sales(50, 1)))


def test_a_backtest_can_be_shipped_as_it_was_measured(final_rows):
    run = rung.train(stores(), "units", final=False, **QUICK)
    assert not final_rows and not run.summary.final and "held out as new" not in run.summary.split


def test_a_class_that_first_occurs_in_the_newest_rows_is_learned():
    frame = sales(600).assign(day=range(600))
    frame.loc[(frame.day > 450) & (frame.colour == "blue"), "sold"] = "Returned"
    run = rung.train(frame, "sold", time="day", **QUICK)
    newest = frame[(frame.day > 560) & (frame.colour == "blue")]
    assert (run.predict(newest)["prediction"] == "Returned").mean() > 0.9
