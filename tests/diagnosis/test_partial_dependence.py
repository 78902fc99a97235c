import numpy as np
import pandas as pd
import pytest

import rung
from rung.core.records import Head
from rung.diagnosis.partial_dependence import ROWS, partial_dependence


def test_it_is_the_mean_prediction_with_the_column_set():
    rng = np.random.default_rng(0)
    towns = pd.Categorical(["Ayr"] * 60 + ["Ely"] * 38 + ["one person's"] * 2)
    cells = pd.DataFrame({"a": rng.normal(size=ROWS), "b": rng.normal(size=ROWS), "town": towns})
    numbers = cells.assign(town=cells["town"] == "Ely").to_numpy(float)

    def predict(rows, donors, mask):
        a, b, town = np.where(mask, numbers[donors], numbers[rows]).T
        return (a**2 * b + 3 * town)[:, None]

    head, names = Head("y", "regression"), [*cells]
    lines, bars = partial_dependence(head, cells, np.arange(ROWS), names, ["a", "town"], predict)
    (line,), (a, b, town) = lines.lines, numbers.T
    assert line.ys == pytest.approx(np.square(line.xs) * b.mean() + 3 * town.mean())
    rest = np.mean(a**2 * b)
    assert {bar.name: bar.estimate.value for bar in bars.scores} == pytest.approx(
        {"Ely": rest + 3, "Ayr": rest}
    )


def test_a_run_and_an_estimator_rank_the_columns_that_the_target_follows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(800, 3)), columns=["idle", "strong", "weak"])
    y = 3 * X["strong"] + X["weak"] + rng.normal(0, 0.3, 800)
    run = rung.train(X.assign(y=y), "y", model="mlp", trials=1, folds=0, split="random")
    assert [*run.importance.index] == ["strong", "weak", "idle"]
    assert run.importance["low"]["weak"] > 0.5 > run.importance["high"]["idle"]
    (line,) = run._document.analysis.dependence[0].lines
    assert np.polyfit(line.xs, line.ys, 1)[0] == pytest.approx(3, abs=0.2)
    assert "Partial dependence" in run.report().read_text(encoding="utf-8")
    shares = rung.Regressor(trials=1, settings={"model": "mlp"}).fit(X, y).feature_importances_
    assert shares.sum() == pytest.approx(1) and shares[1] > shares[2] > 0.1 > shares[0]
