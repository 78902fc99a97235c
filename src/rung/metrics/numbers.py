"""Regression metrics, as formulas on weighted sums of the errors."""

import numpy as np

from rung.metrics.metric import Sums, ratio

WEIGHT, SQUARED, ABSOLUTE, RELATIVE, ZEROS, TRUTH, TRUTH_SQUARED = range(7)
_OUTLIER = 3.5


def collect_errors(truth: np.ndarray, predictions: np.ndarray) -> Sums:
    """Each example's terms of the sums that the regression metrics are made of."""
    labelled = ~np.isnan(truth)
    miss = np.where(labelled, np.abs(predictions[:, 0] - truth), 0.0)
    # Centring keeps the variance exact for numbers far from zero, such as timestamps.
    centred = np.where(labelled, truth - (np.median(truth[labelled]) if labelled.any() else 0), 0.0)
    relative = ratio(miss, np.abs(truth), 0.0)
    columns = [labelled, miss**2, miss, relative, truth == 0, centred, centred**2]
    return Sums.of(np.column_stack(columns))


def rmse(totals: np.ndarray) -> np.ndarray:
    """Root mean squared error."""
    return np.sqrt(ratio(totals[..., SQUARED], totals[..., WEIGHT]))


def mae(totals: np.ndarray) -> np.ndarray:
    """Mean absolute error."""
    return ratio(totals[..., ABSOLUTE], totals[..., WEIGHT])


def mape(totals: np.ndarray) -> np.ndarray:
    """Mean absolute percentage error. It is undefined if any true value is zero."""
    mean = ratio(totals[..., RELATIVE], totals[..., WEIGHT])
    return np.where(totals[..., ZEROS] > 0, np.nan, mean)


def r2(totals: np.ndarray) -> np.ndarray:
    """The coefficient of determination. It is undefined if the truth never varies."""
    spread = totals[..., TRUTH_SQUARED] - ratio(totals[..., TRUTH] ** 2, totals[..., WEIGHT])
    varies = spread > 1e-12 * totals[..., TRUTH_SQUARED]
    return 1 - ratio(totals[..., SQUARED], np.where(varies, spread, 0.0))


def scale(truth: np.ndarray) -> float:
    """The size of a miss by a model that knows nothing."""
    known = truth[~np.isnan(truth)]
    return float(known.std() or np.abs(known).max() or 1.0) if len(known) else 1.0


def unseen_outlier(examples: float) -> float:
    """The share by which RMSE would grow with one more miss, of ``_OUTLIER`` times its size.

    Errors that grow with the amount have a long tail, which a small sample often lacks.
    """
    return float(np.sqrt(1 + _OUTLIER**2 / examples) - 1)
