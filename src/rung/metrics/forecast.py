"""Forecast metrics: MASE (Hyndman and Koehler, 2006), WAPE, RMSE, MAE and the quantile loss.

Errors are alike within a series, and also across the series at one origin. So the bootstrap draws
the origins as well as the sample's own groups, and multiplies their counts (Owen, The pigeonhole
bootstrap, 2007). One or two origins show too little of that, and then the periods stand in.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rung.metrics.metric import Metric, Sums, ratio, summed
from rung.metrics.sample import DRAWS, Sample

VALUE, NAIVE_ERROR, ORIGIN, PERIOD = range(4)
"""The columns of the truth. The second is MASE's scale, or NaN where there is none."""
DECILES = np.arange(1, 10) / 10
_MIN_ORIGINS, _MAX_ORIGINS = 3, 24


@dataclass(frozen=True, eq=False)
class CrossedSums(Sums):
    """A numerator and a denominator for each forecast, with the number of its origin."""

    origins: np.ndarray

    def take(self, rows: np.ndarray) -> "CrossedSums":
        return CrossedSums(self.slots[rows], self.amounts[rows], self.size, self.origins[rows])

    def redraw(self, sample: Sample) -> np.ndarray:
        counted = sample.weights > 0
        places = np.searchsorted(distinct := np.unique(self.origins[counted]), self.origins)
        count = min(len(distinct), _MAX_ORIGINS)
        stretches = np.minimum(places * count // max(len(distinct), 1), count - 1)
        pairs = np.unique((sample.groups * len(distinct) + places)[counted])
        if count < 2 or len(pairs) == sample.group_count:  # The groups already part the origins.
            return super().redraw(sample)
        slots = (sample.blocks * count + stretches)[:, None] * self.size + self.slots
        totals = self._add(slots, sample.weights, sample.block_count * count * self.size)
        by_origin = (sample.counts @ totals.reshape(sample.block_count, -1)).reshape(
            DRAWS, count, -1
        )
        rng = np.random.default_rng([sample.seed, 2])
        return np.einsum(
            "do,dos->ds", rng.multinomial(count, [1 / count] * count, DRAWS), by_origin
        )


def pinball(values: np.ndarray, quantiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Each value's mean pinball loss, for ``quantiles`` of the shape ``[values, levels]``."""
    misses = values[:, None] - quantiles
    return np.maximum(levels * misses, (levels - 1) * misses).mean(1)


def scaled_errors(truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Each forecast's absolute error over that of its series' naive forecasts, or NaN."""
    return np.abs(truth[:, VALUE] - predictions[:, 0]) / truth[:, NAIVE_ERROR]


def forecast_metrics(deciles: Callable[[np.ndarray], np.ndarray]) -> dict[str, Metric]:
    """The metrics by name. A prediction's first column is the forecast, and ``deciles`` gives its
    ``DECILES``. The quantile loss is weighted as WAPE is, which it equals for a sure forecast."""
    Terms = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | float]]

    def metric(name: str, terms: Terms, power: float = 1) -> Metric:
        def collect(truth: np.ndarray, predictions: np.ndarray) -> CrossedSums:
            amounts = np.column_stack(np.broadcast_arrays(*terms(truth, predictions)))
            amounts[np.isnan(truth[:, NAIVE_ERROR if name == "mase" else VALUE])] = 0
            by = ORIGIN if len(np.unique(truth[:, ORIGIN])) >= _MIN_ORIGINS else PERIOD
            return CrossedSums(**vars(Sums.of(amounts)), origins=truth[:, by])

        def formula(totals: np.ndarray) -> np.ndarray:
            return ratio(totals[..., 0], totals[..., 1]) ** power

        return summed(name, collect, formula, perfect=0.0, higher_is_better=False)

    def miss(truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.abs(truth[:, VALUE] - predictions[:, 0])

    def quantile_terms(truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = truth[:, VALUE]
        return 2 * pinball(values, deciles(predictions), DECILES), np.abs(values)

    metrics = (
        metric("mase", lambda *pair: (scaled_errors(*pair), 1.0)),
        metric("wape", lambda truth, given: (miss(truth, given), np.abs(truth[:, VALUE]))),
        metric("rmse", lambda *pair: (miss(*pair) ** 2, 1.0), power=0.5),
        metric("mae", lambda *pair: (miss(*pair), 1.0)),
        metric("quantile_loss", quantile_terms),
    )
    return {metric.name: metric for metric in metrics}
