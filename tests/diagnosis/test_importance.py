"""Importance, against closed forms."""

import numpy as np
import pytest

from rung.core.records import Head
from rung.diagnosis.importance import permutation_importance
from rung.diagnosis.ladder import Measured
from rung.metrics import find_metric

NUMBER = [Head("price", "regression")]
COLUMNS = ["a", "b", "c", "d"]
SLOPES = np.array([1.0, -3.0, 0.0, 2.0])
X = np.random.default_rng(0).normal(size=(20_000, 4))


def mixer(model, calls=None):
    def predict_mixed(rows, donors, mask):
        if calls is not None:
            calls.append(len(rows))
        return model(np.where(mask, X[donors], X[rows]))

    return predict_mixed


def linear(x):
    return (x @ SLOPES)[:, None]


def test_importance_intervals_cover_the_closed_form():
    """Shuffling a column of unit variance adds twice its squared slope to the squared error."""
    expected = dict(zip(COLUMNS, np.sqrt(1 + 2 * SLOPES**2) - 1, strict=True))
    metric, covered = find_metric("rmse", NUMBER), []
    for seed, rows in enumerate(np.arange(9000).reshape(30, -1)):
        noise = np.random.default_rng(seed + 1).normal(size=(len(rows), 1))
        dev = Measured("dev", linear(X[rows]) + noise, linear(X[rows]))
        found = permutation_importance(metric, dev, rows, COLUMNS, mixer(linear), seed=seed)
        assert [each.column for each in found] == ["b", "d", "a", "c"]
        assert found[-1].increase.high == 0
        covered += [f.increase.low <= expected[f.column] <= f.increase.high for f in found[:3]]
    assert np.mean(covered) > 0.85


def test_importance_keeps_to_its_cap_in_one_call():
    def model(x):
        return 1 / (1 + np.exp(np.outer(x[:, 1], [5, -5])))

    heads, calls, rows = [Head("y", "binary", (0, 1))], [], np.arange(len(X))
    dev = Measured("dev", (X[:, 1:2] > 0).astype(float), model(X))
    found = permutation_importance(
        find_metric("auc", heads), dev, rows, COLUMNS, mixer(model, calls), most_rows=10_000
    )
    assert calls == [10_000]
    assert found[0].column == "b" and found[0].increase.value == pytest.approx(0.5, abs=0.04)
