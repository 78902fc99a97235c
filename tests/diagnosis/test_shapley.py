"""Shapley values, against closed forms and the definition."""

from itertools import permutations

import numpy as np
import pytest

from rung.core.records import Head
from rung.diagnosis import importance
from rung.diagnosis.shapley import shapley_values

NUMBER = [Head("price", "regression")]
SLOPES = np.array([1.0, -3.0, 0.0, 2.0, 0.5])
X = np.random.default_rng(0).normal(size=(1000, 5))
BACKGROUND = np.arange(900, 964)


def explained(model, rows, heads=NUMBER, width=5, calls=None):
    def predict_mixed(rows, donors, mask):
        if calls is not None:
            calls.append(len(rows))
        return model(np.where(mask, X[donors, :width], X[rows, :width]))

    return shapley_values(heads, np.array(rows, int), BACKGROUND, width, predict_mixed)


def by_definition(model, row):
    exact = np.zeros(5)
    for order in permutations(range(5)):
        mixed = X[BACKGROUND].copy()
        for column in order:
            before = model(mixed).mean()
            mixed[:, column] = X[row, column]
            exact[column] += (model(mixed).mean() - before) / 120
    return exact


def linear(x):
    return x @ SLOPES[: x.shape[1], None]


def tangled(x):
    return np.tanh(x.sum(axis=1) + x[:, 0] * x[:, 1] * x[:, 2])[:, None]


@pytest.mark.parametrize(("call_rows", "width"), [(70, 5), (100_000, 5), (100_000, 1)])
def test_a_linear_model_is_explained_exactly_in_calls_of_any_size(call_rows, width, monkeypatch):
    monkeypatch.setattr(importance, "CALL_ROWS", call_rows)
    found = explained(linear, range(7), width=width, calls=(calls := []))
    expected = (SLOPES * (X[:7] - X[BACKGROUND].mean(axis=0)))[:, :width]
    assert found.effects[:, 0] == pytest.approx(expected)
    assert max(calls) <= call_rows
    assert sum(calls) == 64 + 7 * (1 + 128 * (width - 1)), "one round is enough"


def test_pairwise_interactions_get_their_exact_shapley_values():
    def model(x):
        return (x[:, 0] * x[:, 1] + np.sin(x[:, 1] * x[:, 3]))[:, None]

    assert explained(model, [0]).effects[0, 0] == pytest.approx(by_definition(model, 0))


def test_the_first_reason_is_the_exact_one_under_deep_interactions():
    exact = np.array([by_definition(tangled, row) for row in range(100)])
    found = explained(tangled, range(100)).effects[:, 0]
    assert np.mean(np.abs(found).argmax(axis=1) == np.abs(exact).argmax(axis=1)) >= 0.95
    assert np.abs(found - exact).mean() < 0.1 * np.abs(exact).mean()


def test_a_row_is_explained_alike_in_any_company():
    together = explained(tangled, range(900)).effects
    for rows in ([5], [899, 3, 5]):
        assert explained(tangled, rows).effects == pytest.approx(together[rows], abs=1e-12)


def test_effects_add_up_to_the_predicted_class_of_each_head():
    def model(x):
        odds = np.exp(x[:, :3] * x[:, 3:4])
        return np.hstack([odds / odds.sum(axis=1, keepdims=True), linear(x)])

    found = explained(model, range(50), [Head("pet", "multiclass", (0, 1, 2)), *NUMBER])
    outputs = np.column_stack([model(X[:50])[:, :3].max(axis=1), linear(X[:50])])
    assert found.baselines + found.effects.sum(axis=2) == pytest.approx(outputs)
