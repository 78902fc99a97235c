"""Forecast metrics against scikit-learn, and the coverage of their intervals."""

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, mean_pinball_loss, root_mean_squared_error

from rung import metrics
from rung.metrics.forecast import DECILES, forecast_metrics

METRICS = forecast_metrics(lambda predictions: predictions[:, :1] + 4 * (DECILES - 0.5))


def test_the_scores_equal_their_definitions():
    values, forecasts, scales = np.random.default_rng(0).uniform(1, 9, (3, 50))
    scales[0] = np.nan
    truth = np.column_stack([values, scales, np.zeros(50), np.arange(50)])
    mae = mean_absolute_error(values, forecasts)
    pinball = [mean_pinball_loss(values, forecasts + 4 * (q - 0.5), alpha=q) for q in DECILES]
    expected = {
        "mase": mean_absolute_error((values / scales)[1:], (forecasts / scales)[1:]),
        "wape": mae / values.mean(),
        "rmse": root_mean_squared_error(values, forecasts),
        "mae": mae,
        "quantile_loss": 2 * np.mean(pinball) / values.mean(),
    }
    found = {name: metric.score(truth, forecasts[:, None]) for name, metric in METRICS.items()}
    assert found == pytest.approx(expected)


def test_an_interval_allows_for_shocks_that_all_series_share():
    rng, covered = np.random.default_rng(0), 0
    series, origins = (part.ravel() for part in np.indices((40, 8)))
    for seed in range(60):
        errors = (
            10 + rng.normal(size=40)[series] + rng.normal(size=8)[origins] + rng.normal(size=320)
        )
        truth = np.column_stack([errors, np.ones(320), origins, origins])
        score = metrics.estimate(METRICS["mase"], truth, np.zeros((320, 1)), None, series, seed)
        covered += score.low <= 10 <= score.high
    assert covered >= 53  # By series alone, about 40 would.
