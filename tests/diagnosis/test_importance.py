"""Importance and explanations, against closed forms."""

from itertools import permutations

import numpy as np
import pytest

from rung.diagnosis import importance
from rung.diagnosis.importance import explain, permutation_importance
from rung.diagnosis.ladder import Measured
from rung.metrics import find_metric
from rung.records import Head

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


@pytest.mark.parametrize("call_rows", [12, 100_000])
def test_a_linear_model_is_explained_exactly_in_calls_of_any_size(call_rows, monkeypatch):
    monkeypatch.setattr(importance, "CALL_ROWS", call_rows)
    rows, background, calls = np.arange(7), np.arange(100, 116), []
    found = explain(NUMBER, rows, background, COLUMNS, mixer(linear, calls))
    expected = SLOPES * (X[rows] - X[background].mean(axis=0))
    assert found.amounts[:, 0] == pytest.approx(expected) and max(calls) <= call_rows
    frame = found.frame(top=4)
    assert list(frame["reason_1"]) == [COLUMNS[i] for i in np.abs(expected).argmax(axis=1)]
    assert frame["reason_4"].isna().all()
    assert frame.filter(regex="baseline|effect").sum(axis=1).to_numpy() == pytest.approx(
        linear(X[rows])[:, 0]
    )


def test_pairwise_interactions_get_their_exact_shapley_values():
    def model(x):
        return (x[:, 0] * x[:, 1] + np.sin(x[:, 1] * x[:, 3]))[:, None]

    background, exact = np.arange(10, 15), np.zeros(4)
    for order in permutations(range(4)):
        mixed = X[background].copy()
        for column in order:
            before = model(mixed).mean()
            mixed[:, column] = X[0, column]
            exact[column] += (model(mixed).mean() - before) / 24
    found = explain(NUMBER, np.array([0]), background, COLUMNS, mixer(model))
    assert found.amounts[0, 0] == pytest.approx(exact)


def test_amounts_add_up_to_the_predicted_class_under_a_tight_cap():
    def model(x):
        odds = np.exp(x[:, :3] * x[:, 3:])
        return np.hstack([odds / odds.sum(axis=1, keepdims=True), linear(x)])

    heads, rows, calls = [Head("pet", "multiclass", (0, 1, 2)), *NUMBER], np.arange(50), []
    found = explain(heads, rows, np.arange(100, 164), COLUMNS, mixer(model, calls), most_rows=2_500)
    outputs = np.column_stack([model(X[rows])[:, :3].max(axis=1), linear(X[rows])])
    assert found.base + found.amounts.sum(axis=2) == pytest.approx(outputs)
    assert sum(calls) <= 2_500 and "price.reason_1" in found.frame()
