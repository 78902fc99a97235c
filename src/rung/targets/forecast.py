"""The target of a forecast: a series' value in a later period, with a conformal interval.

A prediction has the columns ``FORECAST``, ``SPREAD``, ``STEP`` and ``NONNEGATIVE``, which is 1 or
0, and then a forecast by each of ``METHODS``. Calibration blends those into the first, as the
backtest says. An interval is the forecast plus quantiles of the backtest's misses, which are
measured in units of that spread and of the typical miss at that step. The misses keep their sign,
so an interval leans as the errors do.
"""

from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
import pandas as pd

from rung.core.errors import RungError, unknown
from rung.core.records import Role
from rung.data.series.backtest import Forecasts
from rung.data.series.seasons import find_seasons
from rung.metrics import Decision, Metric
from rung.metrics.decision import Conformal, Rule, check_coverage
from rung.metrics.forecast import DECILES, NAIVE_ERROR, VALUE, forecast_metrics
from rung.settings import Settings
from rung.task import Examples, Raw, Target

FORECAST, SPREAD, STEP, NONNEGATIVE, FIRST_METHOD = range(5)
METHODS = ("network", "seasonal naive", "exponential smoothing", "seasonal mean", "recent mean")
_USUAL_BLEND = np.array([0.3, 0.1, 0.5, 0.1, 0.0])
_MAX_REPEATS = 10
_TENTHS, _BLENDED_ROWS, _SHRINKAGE = 10, 10_000, 1.0
_LEVELS = np.concatenate([[1e-4, 1e-3, 0.005], np.arange(1, 100) / 100, [0.995, 0.999, 0.9999]])
_MIN_CHANGES, _MOSTLY, _PRIOR_MISSES, _MISSES_A_KNOT = 3, 0.5, 20, 150


@dataclass(frozen=True)
class Forecast(Target):
    """The columns ``names``, which repeat after ``season`` periods, or 1, and any ``long_season``.

    If training was ``nonnegative``, a series gets no forecast below zero until it has had such a
    value. Series that are ``sparse``, mostly zero, are judged by RMSE, since forecasting only zeros
    would be best by MASE. With ``mean``, forecasts are of the mean, and otherwise of the median.
    The last three fields come from the decision.
    """

    names: tuple[str, ...]
    horizon: int
    season: int
    long_season: int
    nonnegative: bool
    sparse: bool
    mean: bool
    blend: tuple[float, ...] = ()
    misses: Conformal = field(default_factory=Conformal)
    levels: tuple[float, ...] = ()

    @classmethod
    def fit(
        cls, raw: Raw[Forecasts], train: np.ndarray, settings: Settings
    ) -> tuple[Self, Examples]:
        forecasts, panel = raw.content, raw.content.panel
        last, schema = panel.periods[forecasts.cells[train]].max(), panel.schema
        seen = np.flatnonzero(panel.periods <= last)
        if settings.seasons is None:
            histories = np.split(
                panel.values[seen], np.flatnonzero(np.diff(panel.series[seen])) + 1
            )
            calendar = schema.frequency.seasons(schema.time.name)
            season, long_season = find_seasons(histories, calendar, int(panel.lengths.max()))
        else:
            season, long_season, *_ = (*(sorted(set(settings.seasons)) or [1]), 0)
        values = panel.values[seen][~np.isnan(panel.values[seen])]
        sparse = bool(np.mean(values == 0) > _MOSTLY)
        mean = (settings.metric or ("rmse" if sparse else "mase")) == "rmse"
        target = cls(
            tuple(column.name for column in schema.targets),
            settings.horizon or 1,
            season,
            long_season,
            nonnegative=bool(values.min() >= 0),
            sparse=sparse,
            mean=mean if settings.loss == "auto" else settings.loss == "mse",
        )
        return target, target.encode(raw.examples(), forecasts, settings)

    def encode(self, examples: Examples, annotations: Forecasts, settings: Settings) -> Examples:
        cells, panel = annotations.cells, annotations.panel
        by_series = pd.Series(panel.values).groupby(panel.series)
        # MASE's scale is the error of the seasonal naive forecast up to the origin. A series that
        # is too short to show it has that of the last value.
        scale = np.full(len(cells), np.nan)
        for lag in sorted({1, self.season}):
            changes = by_series.diff(lag).abs()
            total, count = (
                part.groupby(panel.series).cumsum().to_numpy()[cells - annotations.steps]
                for part in (changes.fillna(0), changes.notna())
            )
            scale = np.where((count >= _MIN_CHANGES) & (total > 0), total / count.clip(1), scale)
        truth = np.column_stack(
            [panel.values[cells], scale, annotations.origins, panel.periods[cells]]
        )
        return replace(examples, truth=truth)

    def calibrate(
        self, truth: np.ndarray, predictions: np.ndarray, groups: np.ndarray | None = None
    ) -> Decision:
        """The blend, the quantiles of its misses on dev, and how those grow with the step."""
        from scipy.special import stdtrit

        blend = self._fit_blend(truth, predictions)
        predictions = replace(self, blend=blend).calibrated(predictions)
        misses = (truth[:, VALUE] - predictions[:, FORECAST]) / predictions[:, SPREAD]
        knots, spreads = _growth(predictions[:, STEP], np.abs(misses))
        misses = misses / np.interp(predictions[:, STEP], knots, spreads)
        # A few misses say little of the tails, so Student's t then has a say in them.
        # Those of one series from one origin go together, and count as one draw.
        count = len(misses)
        draws = max(count / self.horizon, 1)
        freedom = max(min(int(draws), count // 4), 2)
        if groups is not None:  # Each series counts alike, though it may have ended early in dev.
            _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
            repeats = np.minimum(np.round(sizes.max() / sizes), _MAX_REPEATS).astype(int)
            misses = misses.repeat(repeats[places])
        student = stdtrit(freedom, _LEVELS) * np.sqrt(np.mean(misses**2) * (1 + 1 / draws))
        share = _PRIOR_MISSES / (_PRIOR_MISSES + count * np.minimum(_LEVELS, 1 - _LEVELS) * 4)
        scores = np.sort(share * student + (1 - share) * np.quantile(misses, _LEVELS))
        parts = (tuple(map(float, part)) for part in (_LEVELS, scores, knots, spreads))
        return Decision((Rule(conformal=Conformal(*parts, signed=True), blend=blend),))

    def _fit_blend(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[float, ...]:
        """The shares, in tenths, with the least loss. A short backtest often favours one method by
        chance, so there a usual blend is left only for a large gain."""
        rows = np.random.default_rng(0).permutation(len(truth))[:_BLENDED_ROWS]
        picks = combinations_with_replacement(range(len(METHODS)), _TENTHS)
        blends = np.array([np.bincount(pick, minlength=len(METHODS)) for pick in picks]) / _TENTHS
        scored, methods = truth[rows], predictions[rows, FIRST_METHOD:]
        losses = np.array(
            [self.losses(scored, methods @ blend[:, None]).mean() for blend in blends]
        )
        doubt = _SHRINKAGE * min(self.horizon / len(truth), 1) ** 0.75
        costs = (losses + 1e-12) * (1 + doubt * ((blends - _USUAL_BLEND) ** 2).sum(1))
        return tuple(map(float, blends[costs.argmin()]))

    def decided(self, decision: Decision) -> Self:
        rule = decision.rule(0)
        return replace(self, blend=rule.blend, misses=rule.conformal, levels=decision.quantiles)

    def calibrated(self, predictions: np.ndarray) -> np.ndarray:
        if not self.blend:
            return predictions
        blended = (predictions[:, FIRST_METHOD:] * self.blend).sum(1)
        return np.column_stack([blended, predictions[:, FORECAST + 1 :]])

    def quantiles(self, predictions: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """``[forecasts, levels]``. Until it is calibrated, a forecast is all of its quantiles."""
        misses = self.misses
        scores = np.interp(levels, misses.levels, misses.scores) if misses.levels else 0 * levels
        spread = predictions[:, SPREAD] * misses.spread(predictions[:, STEP])
        quantiles = predictions[:, [FORECAST]] + spread[:, None] * scores
        return np.where(predictions[:, [NONNEGATIVE]] > 0.5, np.maximum(quantiles, 0), quantiles)

    def metrics(self) -> dict[str, Metric]:
        return forecast_metrics(lambda predictions: self.quantiles(predictions, DECILES))

    def metric(self, name: str | None, truth: np.ndarray) -> Metric:
        known = self.metrics()
        if name is not None and name not in known:
            raise unknown("metric", name, known)
        scaled = not np.isnan(truth[:, NAIVE_ERROR]).all() if name is None else True
        return known[name or ("rmse" if self.sparse else "mase" if scaled else "mae")]

    def labelled(self, truth: np.ndarray) -> np.ndarray:
        return ~np.isnan(truth[:, VALUE])

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Scaled errors, squared for a forecast of the mean."""
        scale = np.where(np.isnan(truth[:, NAIVE_ERROR]), np.inf, truth[:, NAIVE_ERROR])
        if self.mean or np.isinf(scale).all():
            scale = np.ones(len(truth))
        return np.abs((truth[:, VALUE] - predictions[:, FORECAST]) / scale) ** (1 + self.mean)

    def frame(self, predictions: np.ndarray, coverage: float | None = None) -> pd.DataFrame:
        forecasts = predictions[:, FORECAST]
        frame = pd.DataFrame({"prediction": forecasts})
        for level, values in zip(
            self.levels, self.quantiles(predictions, np.array(self.levels)).T, strict=True
        ):
            frame[f"quantile_{level:g}"] = values
        if coverage is not None:
            check_coverage(coverage)
            if not self.misses.levels:
                raise RungError("--coverage needs a backtest, and this run has none.")
            low, high = self.quantiles(predictions, 0.5 + np.array([-coverage, coverage]) / 2).T
            frame["low"], frame["high"] = np.minimum(low, forecasts), np.maximum(high, forecasts)
        return frame

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"label": truth[:, VALUE]})

    def roles(self) -> tuple[Role, ...]:
        detail = f"the {'mean' if self.mean else 'median'}, up to {self.horizon:,} periods ahead"
        return tuple(Role(name, "forecast", detail) for name in self.names)


def _growth(steps: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The typical size of a miss at some steps, which never falls with the step.

    Steps are pooled until each knot has enough misses. With too few for two, it is a power of the
    step, halfway between what they show and a random walk's with much noise.
    """
    from scipy.optimize import isotonic_regression

    sizes = np.minimum(sizes, np.quantile(sizes, 0.98)) + 1e-9
    pools = min(len(sizes) // _MISSES_A_KNOT, len(distinct := np.unique(steps)))
    if pools < 3:
        slope = np.polyfit(np.log(steps), sizes / sizes.mean(), 1)[0] if len(distinct) > 1 else 0
        return distinct, distinct ** ((np.clip(slope, 0, 0.6) + 0.2) / 2)
    pool = np.searchsorted(distinct, steps) * pools // len(distinct)
    counts = np.bincount(pool)
    knots, means = (np.bincount(pool, values) / counts for values in (steps, sizes))
    return knots, isotonic_regression(means, weights=counts).x / sizes.mean()
