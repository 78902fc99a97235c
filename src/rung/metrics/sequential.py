"""Intervals that hold at every look at once, however often one looks and whenever one stops.

They are Robbins's normal mixture, with the variance estimated: a confidence sequence that is exact
in the limit, as the usual interval of a mean is.
"""

from math import log, sqrt

import numpy as np

from rung.core.records import Estimate

ALPHA = 0.05
MIN_VALUES = 30
"""With fewer values on a side, their variance says too little."""
_PRIOR = 100.0  # The intervals are at their best at about eight times this count.


def _around(value: float, variance: float, count: float) -> Estimate:
    """``variance`` is that of ``value``, which is as precise as a mean of ``count``."""
    growth = (count + _PRIOR) / _PRIOR
    arm = sqrt(variance * (1 + _PRIOR / count) * log(growth / ALPHA**2))
    return Estimate(value, value - arm, value + arm)


def confidence_sequence(
    first: np.ndarray, second: np.ndarray
) -> tuple[Estimate, Estimate, Estimate] | None:
    """The two means, and the second less the first, of independent values.

    A small side of rare errors often shows no spread at all. So neither side is taken to vary less
    than both do together. ``None`` means that there is no interval yet.
    """
    sides = first, second
    if min(map(len, sides)) < MIN_VALUES:
        return None
    if not (pooled := float(np.concatenate(sides).var(ddof=1))) > 0:
        return None
    means = [float(side.mean()) for side in sides]
    variances = [max(float(side.var(ddof=1)), pooled) / len(side) for side in sides]
    first_mean, second_mean = map(_around, means, variances, map(len, sides))
    count = 1 / (1 / len(first) + 1 / len(second))
    return first_mean, second_mean, _around(means[1] - means[0], sum(variances), count)
