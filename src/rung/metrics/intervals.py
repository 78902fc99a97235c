"""95% intervals that respect weights and groups.

A score between 0 and 1 gets Wilson's interval on its effective sample size: the number of
independent trials that would give the same variance (Korn and Graubard, 1998). Unlike a bootstrap,
that has a width at zero errors. Any other score gets the percentiles of a bootstrap over groups,
which for a rate of events are at least as wide as Poisson's.
"""

from collections.abc import Iterable, Mapping
from math import hypot, isfinite, nan, sqrt
from statistics import NormalDist
from typing import Any

import numpy as np

from rung.metrics.metric import Metric, ratio
from rung.metrics.sample import DRAWS, Sample
from rung.records import Estimate

Z = 1.959963984540054
UNDEFINED = Estimate(nan, nan, nan)


def estimate(
    metric: Metric,
    truth: Any,
    predictions: Any,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    seed: int = 0,
) -> Estimate:
    """A score and its interval, all NaN where the score is undefined."""
    return scores([metric], truth, predictions, weights, groups, seed).get(metric.name, UNDEFINED)


def scores(
    metrics: Mapping[str, Metric] | Iterable[Metric],
    truth: Any,
    predictions: Any,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    seed: int = 0,
) -> dict[str, Estimate]:
    """The estimate of each metric that is defined here. They share their evidence and draws."""
    named = metrics if isinstance(metrics, Mapping) else {each.name: each for each in metrics}
    sample = Sample.of(len(truth), weights, groups, seed)
    collected: dict[object, Any] = {}
    estimates = {}
    for name, metric in named.items():
        if metric.collect not in collected:
            collected[metric.collect] = metric.collect(truth, predictions)
        evidence = collected[metric.collect]
        if isfinite(value := metric.value(evidence, sample.weights)):
            estimates[name] = interval_of(metric, evidence, value, sample)
    return estimates


def paired_difference(
    metric: Metric,
    truth: Any,
    predictions_a: Any,
    predictions_b: Any,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    seed: int = 0,
) -> Estimate:
    """The error of a less that of b on the same examples, resampled by the same draws."""
    sample = Sample.of(len(truth), weights, groups, seed)
    a, b = metric.collect(truth, predictions_a), metric.collect(truth, predictions_b)
    return difference_of(metric, a, b, sample)


def difference_of(metric: Metric, a: Any, b: Any, sample: Sample) -> Estimate:
    """``paired_difference``, from the evidence of each side."""
    sign = -1 if metric.higher_is_better else 1
    value = sign * (metric.value(a, sample.weights) - metric.value(b, sample.weights)) + 0.0
    if not isfinite(value):
        return UNDEFINED
    draws = sign * (draws_of(metric, a, sample) - draws_of(metric, b, sample))
    gap = _percentiles(value, draws, sample)
    if metric.proportion is None:
        return gap
    # A handful of disagreements proves less than their bootstrap suggests. Allowing for the
    # variance of one more mends that (Agresti and Min, 2005).
    slack = Z / max(kish(sample.weights * metric.proportion(a)[1]), 1)
    low, high = value - hypot(value - gap.low, slack), value + hypot(gap.high - value, slack)
    return Estimate(value, max(low, -1.0), min(high, 1.0))


def difference(a: Estimate, b: Estimate) -> Estimate:
    """a less b, measured on separate examples. The arms add in quadrature (Newcombe, 1998)."""
    value = a.value - b.value
    return Estimate(
        value,
        value - hypot(a.value - a.low, b.high - b.value),
        value + hypot(a.high - a.value, b.value - b.low),
    )


def interval_of(metric: Metric, evidence: Any, value: float, sample: Sample) -> Estimate:
    if metric.proportion is not None:
        return wilson(value, _effective_trials(value, *metric.proportion(evidence), sample))
    draws = draws_of(metric, evidence, sample)
    if metric.exposure is not None:
        drawn = _percentiles(value, draws, sample)
        least = poisson(value, float(metric.exposure(evidence) @ sample.weights))
        return Estimate(value, min(drawn.low, least.low), max(drawn.high, least.high))
    if metric.support is None:
        return _percentiles(value, draws, sample)
    variance = np.nanvar(np.append(draws, value)) * _widening(sample.block_count) ** 2
    if variance > 1e-24 and 0 < value < 1:
        return wilson(value, value * (1 - value) / variance)
    return wilson(value, kish(sample.by_group(metric.support(evidence))))


def _effective_trials(share: float, hits: np.ndarray, trials: np.ndarray, sample: Sample) -> float:
    """Equal weights and no groups give the plain count of trials, and nothing gives more."""
    sizes = sample.by_group(trials)
    groups = int(np.count_nonzero(sizes))
    if groups < 2 or hits @ sample.weights == 0 or (trials ^ hits) @ sample.weights == 0:
        # Nothing shows how alike a group's examples are, so each group counts as one trial.
        return kish(sizes)
    variance = np.sum((sample.by_group(hits) - share * sizes) ** 2) / sizes.sum() ** 2
    if groups < np.count_nonzero(sample.weights * trials):
        variance *= _widening(groups) ** 2
    most = kish(sample.weights * trials)
    return min(most, share * (1 - share) / variance) if variance > 0 else most


def kish(weights: np.ndarray) -> float:
    """The number of equal weights whose mean is as precise as the mean under these."""
    return float(ratio(weights.sum() ** 2, weights @ weights, 0.0))


def wilson(share: float, trials: float) -> Estimate:
    share = min(max(share, 0.0), 1.0)
    centre = (trials * share + Z**2 / 2) / (trials + Z**2)
    arm = Z * sqrt(trials * share * (1 - share) + Z**2 / 4) / (trials + Z**2)
    low, high = np.clip([centre - arm, centre + arm], [0, share], [share, 1])
    return Estimate(share, float(low), float(high))


def poisson(rate: float, exposure: float) -> Estimate:
    """The score interval of a rate, which is to counts what Wilson's is to shares."""
    count = rate * exposure
    centre, arm = count + Z**2 / 2, Z * sqrt(count + Z**2 / 4)
    return Estimate(rate, min(max(centre - arm, 0) / exposure, rate), (centre + arm) / exposure)


def draws_of(metric: Metric, evidence: Any, sample: Sample) -> np.ndarray:
    if metric.redraw is not None:
        return metric.redraw(evidence, sample)
    return np.array([metric.value(evidence, sample.drawn_weights(draw)) for draw in range(DRAWS)])


def _percentiles(value: float, draws: np.ndarray, sample: Sample) -> Estimate:
    """The middle 95% of the defined draws, or more of them where groups are few."""
    tail = NormalDist().cdf(-Z * _widening(sample.block_count))
    low, high = np.quantile(np.append(draws[np.isfinite(draws)], value), [tail, 1 - tail])
    return Estimate(value, min(float(low), value), max(float(high), value))


def _widening(groups: int) -> float:
    """How much too narrow a normal interval is when its variance comes from so few groups.

    This is Bessel's correction times Student's t over z, by Fisher's series for t.
    """
    freedom = max(groups - 1, 1)
    student = 1 + (Z**2 + 1) / (4 * freedom) + (5 * Z**4 + 16 * Z**2 + 3) / (96 * freedom**2)
    return student * sqrt(1 + 1 / freedom)
