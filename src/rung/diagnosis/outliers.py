"""Wrong numeric labels: gross outliers, as from a wrong unit or a code for a missing value."""

import numpy as np

from rung.diagnosis.noise import Noise, wilson


def number_noise(values: np.ndarray, predictions: np.ndarray) -> Noise:
    """Find gross outliers: residuals of many times the usual one, and more than a tail explains.

    An honest tail thins out: doubling a cut leaves half of the misses beyond it at most.
    """
    misses = values - predictions
    order = np.argsort(predictions, kind="stable")
    sizes, usual = np.zeros((2, len(values)))
    for rows in np.array_split(order, np.clip(len(values) // 200, 1, 20)):
        sizes[rows] = np.abs(misses[rows] - np.median(misses[rows]))
        usual[rows] = np.quantile(sizes[rows], 0.68)
    # Amounts that are mostly zero have almost no usual miss, and their other values are no fault.
    spread = np.abs(values - np.median(values))
    least = np.quantile(spread[spread > 0], 0.9) / 8 if spread.any() else np.inf
    far = sizes / np.maximum(usual, max(least, np.median(usual) / 2))
    ordinary = _common(values, values[far <= 3], float(np.median(usual)))
    far[ordinary] = np.minimum(far[ordinary], 3)
    beyond = {cut: np.sum(far > cut) for cut in (3, 6, 12, 24)}
    cuts = [c for c in (6, 12, 24) if beyond[c] >= max(0.6 * beyond[c // 2], 3)]
    cut = cuts[0] if cuts else 12
    kept = far <= cut
    real = bool(cuts) and (_correlates(values[kept], predictions[kept]) or _far_off(spread, kept))
    share = wilson(float(np.sum(~kept)), len(far))
    return Noise(share, real, real, far / (far + cut), -far, predictions)


def _common(values: np.ndarray, predicted_well: np.ndarray, reach: float) -> np.ndarray:
    """The labels that many others rightly have. To miss one is to take one tier for another."""
    known = np.sort(predicted_well)
    near = np.searchsorted(known, values + reach, "right") - np.searchsorted(known, values - reach)
    return near >= len(values) / 20


def _far_off(spread: np.ndarray, kept: np.ndarray) -> bool:
    """Whether the outliers lie so far from all other labels that it takes no model to see it."""
    return bool(np.median(spread[~kept]) > 5 * np.quantile(spread[kept], 0.99) > 0)


def _correlates(values: np.ndarray, predictions: np.ndarray) -> bool:
    """Whether the model predicts the other labels well enough to judge these."""
    if len(values) < 3 or not (np.ptp(values) and np.ptp(predictions)):
        return False
    return bool(np.corrcoef(values, predictions)[0, 1] >= 0.3)
