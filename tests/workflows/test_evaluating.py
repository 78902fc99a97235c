"""Scores on new data: requirements, examples that a run has seen, and the calendar."""

import json

import numpy as np
import pandas as pd
import pytest

import rung
from rung.workflows.overlap import _share_among
from rung.workflows.train import fingerprint
from tests.made import QUICK, sales, saved, shop


def severities(found, kind):
    return [one.severity for one in found.findings if one.kind == kind]


def test_the_runs_requirements_are_judged_on_the_new_examples():
    run = rung.train(sales(1500), "sold", require=["recall>=0.9", "size_mb<50"], **QUICK)
    new = sales(1000, 1)
    assert run.evaluate(new).met and not severities(run.evaluate(new), "constraint")
    missed = run.evaluate(new.assign(size=new["size"] - 0.6))
    assert missed.scores["recall"].high < 0.9 and not missed.met
    assert missed.required == {"recall>=0.9": False}
    assert severities(missed, "constraint") == severities(missed, "production-gap") == ["problem"]
    assert severities(run.evaluate(new[new["sold"] == "No"]), "constraint") == ["warning"]


def survey(rows, seed, levels):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(levels, size=(rows, 4)), columns=list("abcd"))
    return frame.assign(y=frame["a"] + frame["b"] >= levels)


def test_different_rows_with_equal_values_are_not_called_trained_on():
    train, new = survey(2500, 0, 11), survey(1000, 1, 11)
    assert len(new.merge(train.drop_duplicates())) > 100
    run = rung.train(train, "y", **QUICK)
    assert not severities(run.evaluate(new), "leakage")
    assert severities(run.evaluate(train), "leakage") == ["warning"]
    assert rung.compare(run, run, data=new).summary.examples == 1000


@pytest.mark.parametrize("values", [300, 3000, 30_000, 10**9])
def test_the_share_of_seen_examples_allows_for_chance(values):
    rng = np.random.default_rng(0)
    train = rng.integers(values, size=2000)
    for _ in range(20):
        assert not _share_among(rng.integers(values, size=500), train, 2000)
    if values > 3000:
        half = np.r_[train[:500], rng.integers(values, size=500)]
        assert _share_among(half, train, 2000) == pytest.approx(0.5, abs=0.05)
        assert _share_among(half, np.tile(train, 2), 4000) == pytest.approx(0.5, abs=0.05)


def test_a_comparison_is_judged_on_unseen_rows_alone(monkeypatch):
    first, second, clean = (
        shop(rows, seed).drop(columns="sold") for seed, rows in enumerate((300, 3000, 200))
    )
    old, new = (rung.train(one, "price", test=clean, **QUICK) for one in (first, second))
    mixed = rung.compare(old, new, data=pd.concat([second, clean])).summary
    held_out = pd.read_parquet(new.path / "predictions.parquet").query("split != 'train'")
    unseen = second.iloc[np.sort(held_out.query("split != 'test'")["id"].astype(int))]
    expected = rung.compare(old, new, data=pd.concat([unseen, clean])).summary
    assert mixed.examples == expected.examples == len(unseen) + 200
    assert [one.scores for one in mixed.runs] == [one.scores for one in expected.runs]
    assert mixed.wins[0].examples[0].shown == expected.wins[0].examples[0].shown
    assert any("Left out" in one.message for one in mixed.findings)
    with pytest.raises(rung.RungError, match="Every one of these"):
        rung.compare(old, new, data=second.drop(index=unseen.index))
    monkeypatch.setattr(fingerprint, "MAX_STORED", 500)
    with pytest.raises(rung.RungError, match="does not record which"):
        rung.compare(old, rung.train(second, "price", **QUICK), data=second)


def test_a_final_fit_is_not_called_the_same_as_the_model_that_was_measured():
    plain, final = (rung.train(sales(), "sold", final=one, **QUICK) for one in (False, True))
    assert "before the final fit" in rung.compare(plain, final).verdict.message
    assert rung.compare(plain, final, data=sales(200, 1)).verdict.kind != "same"


def test_new_rows_of_known_groups_are_suspected_by_their_scores():
    def orders(customers, seed):
        noise = np.random.default_rng(seed).normal(size=len(customers))
        traits = np.random.default_rng(0).normal(size=(400, 7))[customers]
        frame = pd.DataFrame(traits[:, 1:]).add_prefix("trait ")
        return frame.assign(customer=customers, amount=noise, returned=traits[:, 0] > 0)

    known, others = np.arange(150).repeat(8), np.arange(150, 400).repeat(2)
    run = rung.train(orders(known, 1), "returned", group="customer", **QUICK | {"hidden": [128]})
    assert severities(run.evaluate(orders(known, 2)), "leakage") == ["warning"]
    assert not severities(run.evaluate(orders(others, 3)), "leakage")


def days(start, count, seed, slope=2.0):
    rng = np.random.default_rng(seed)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        start + rng.integers(count, size=1200), "D"
    )
    warmth = -np.cos(dates.day_of_year / 58) + rng.normal(0, 0.2, 1200)
    spend = rng.normal(size=1200)
    calendar = {"date": dates, "SaleMonth": dates.month, "t": (dates - pd.Timestamp(0)).days}
    sold = slope * spend + rng.normal(size=1200)
    return pd.DataFrame(calendar | {"warmth": warmth, "spend": spend, "sold": sold})


@pytest.mark.parametrize("drop", [(), ("date", "t"), ("date", "SaleMonth")])
def test_a_later_period_is_a_problem_only_if_the_model_is_worse_there(drop):
    run = rung.train(days(0, 730, 0), "sold", drop=drop, **QUICK | {"hidden": []})
    later = run.evaluate(days(730, 30, 1))
    assert "problem" not in [one.severity for one in later.findings]
    assert severities(later, "shift") == ["warning", "note"]
    assert severities(run.evaluate(days(730, 30, 1, slope=-1)), "production-gap") == ["problem"]


def test_a_threshold_that_class_weights_move_is_shown_and_stored():
    frame = shop(4000).drop(columns="sold")
    frame["rare"] = frame.pop("price") + np.random.default_rng(1).normal(0, 25, 4000) > 160
    run = rung.train(saved(frame, "rare.csv"), "rare", class_weight="balanced", **QUICK)
    (threshold,) = json.loads((run.path / "summary.json").read_bytes())["thresholds"].values()
    found = run.predict("rare.csv")
    assert threshold < 0.3
    assert ((found["prediction"] == "True") == (found["probability_True"] > threshold)).all()
    assert f"'rare' is {threshold:.3g}" in repr(run)
