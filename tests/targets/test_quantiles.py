"""Quantiles and intervals of numbers, against the true ones of a skewed distribution."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rung
from rung.core.records import Head
from rung.diagnosis.conformal import fit_conformal
from rung.diagnosis.ladder import Measured
from rung.metrics import Decision, covering
from rung.settings import Settings
from rung.task import Sources
from rung.workflows.train.preparation import prepare

HEADS, SIGMA = [Head("price", "regression")], 0.6


def prices(count, seed):
    """The true means, and prices that are log-normal around them."""
    rng = np.random.default_rng(seed)
    means = np.exp(rng.normal(11, 1, count))
    return means, means * rng.lognormal(-(SIGMA**2) / 2, SIGMA, count)


def fitted(count, seed):
    means, truth = prices(count, seed)
    return fit_conformal(Decision(), HEADS, Measured("dev", truth[:, None], means[:, None]), seed)


@pytest.mark.parametrize("count", [30, 200, 3000])
def test_intervals_cover_and_miss_as_often_on_each_side(count):
    means, truth = prices(5000, seed=99)
    ends = [covering(fitted(count, s), HEADS, means[:, None], 0.8)[0].T for s in range(20)]
    below, above = np.mean([[truth < low, truth > high] for low, high in ends], axis=(0, 2))
    assert 0.14 < below + above < 0.215
    assert count < 100 or abs(below - above) < 0.03


@pytest.mark.parametrize("count", [300, 5000])
@pytest.mark.parametrize("level", [0.05, 0.5, 0.9])
def test_quantiles_are_near_the_true_ones_for_cheap_and_dear_alike(count, level):
    means = np.exp([9.5, 11, 13])
    true = means * stats.lognorm.ppf(level, SIGMA, scale=np.exp(-(SIGMA**2) / 2))
    rules = (fitted(count, seed).rule(0) for seed in range(9))
    found = np.median([rule.conformal.quantile(level, means, "price") for rule in rules], axis=0)
    assert found == pytest.approx(true, rel=0.25)


def test_a_price_has_ordered_quantiles_and_no_negative_end():
    means, truth = prices(900, seed=0)
    data = pd.DataFrame({"size": np.log(means), "price": truth})
    quick = {"model": "mlp", "trials": 1, "folds": 0, "epochs": 20, "split": "random"}
    run = rung.train(data, "price", quantile=[0.1, 0.9], **quick)
    answers = run.predict(data, coverage=0.95)
    ordered = answers[["low", "quantile_0.1", "quantile_0.9", "high"]].to_numpy()
    assert (ordered >= 0).all() and (np.diff(ordered) >= 0).all()
    assert 0.85 < (truth < answers["quantile_0.9"]).mean() < 0.95
    (served,) = run.answer([{"size": data["size"][0]}])
    assert served["quantiles"]["0.9"] == pytest.approx(answers["quantile_0.9"][0], rel=1e-4)
    assert [*run.predict(data, quantile=0.5)] == ["id", "prediction", "quantile_0.5"]
    with pytest.raises(rung.RungError, match="vouch"):
        run.predict(data, quantile=0.0001)


def test_a_quantile_beyond_the_reach_of_dev_is_refused_before_training(tmp_path):
    table = pd.DataFrame({"x": np.arange(400.0), "y": np.sin(np.arange(400.0))})
    with pytest.raises(rung.RungError, match=r"not for the quantile 0\.9999"):
        rung.train(table, "y", quantile=[0.9999], split="random", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_asking_for_a_quantile_makes_a_few_whole_numbers_a_count():
    table = pd.DataFrame({"x": np.arange(400.0), "y": np.random.default_rng(0).integers(0, 4, 400)})
    settings = Settings(target=["y"], quantile=[0.9], split="random")
    assert prepare(Sources(table), settings).task.target.heads[0].kind == "regression"
