"""A metric is two functions: ``collect`` runs once, and ``value`` under many weightings.

Weights of one give the score, a mask gives a slice, and resampled counts give the bootstrap.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rung.core.records import Estimate
from rung.metrics.sample import Sample

Formula = Callable[[np.ndarray], np.ndarray]
"""From statistics [..., size] to scores [...], with NaN where a score is undefined."""


@dataclass(frozen=True)
class Metric:
    """A way to score predictions, with all that its interval needs.

    ``collect(truth, predictions)`` gives evidence, and ``value(evidence, weights)`` a score.

    ``share`` says to show the score as a percentage. The other functions are optional, and each
    takes the evidence. ``redraw`` gives the score in all of a sample's draws, faster than ``value``
    would one by one. ``proportion`` gives each example's hits and trials, where the score is the
    ratio of their sums. ``support`` marks a score as bound by 0 and 1. It also takes the weights,
    and gives how much each example counts in the score. ``exposure`` marks a rate of events, and
    gives the time, or the words, over which each example was watched.

    ``failure`` is the usual error of an example that the model gets wholly wrong. With ``support``
    it is 1 unless given. ``unit`` gives the scale of an error that is in the target's units.
    ``optimism`` takes the evidence and the sample, and gives how much too good a score may be on so
    few examples.
    """

    name: str
    collect: Callable[[Any, Any], Any]
    value: Callable[[Any, np.ndarray], float]
    perfect: float
    higher_is_better: bool
    share: bool = False
    redraw: Callable[[Any, Sample], np.ndarray] | None = None
    proportion: Callable[[Any], tuple[np.ndarray, np.ndarray]] | None = None
    support: Callable[[Any, np.ndarray], np.ndarray] | None = None
    exposure: Callable[[Any], np.ndarray] | None = None
    failure: float | None = None
    unit: Callable[[Any], float] | None = None
    optimism: Callable[[Any, Sample], float] | None = None

    def score(self, truth: Any, predictions: Any, weights: np.ndarray | None = None) -> float:
        """The score alone, with no interval."""
        weights = np.ones(len(truth)) if weights is None else np.asarray(weights, np.float64)
        return self.value(self.collect(truth, predictions), weights)

    def error(self, value: float) -> float:
        """The distance from a perfect score."""
        return self.perfect - value if self.higher_is_better else value - self.perfect

    def error_estimate(self, score: Estimate) -> Estimate:
        """A score and its interval, as distances from a perfect score."""
        low, high = sorted((self.error(score.low), self.error(score.high)))
        return Estimate(self.error(score.value), low, high)


@dataclass(frozen=True, eq=False)
class Sums:
    """Evidence that adds up: example i adds ``amounts[i, j]`` to the total ``slots[i, j]``."""

    slots: np.ndarray
    amounts: np.ndarray
    size: int

    @classmethod
    def of(cls, amounts: np.ndarray) -> Self:
        """One total for each column of ``amounts``."""
        size = amounts.shape[1]
        return cls(np.broadcast_to(np.arange(size), amounts.shape), amounts, size)

    def total(self, weights: np.ndarray) -> np.ndarray:
        return self._add(self.slots, weights, self.size)

    def redraw(self, sample: Sample) -> np.ndarray:
        slots = sample.blocks[:, None] * self.size + self.slots
        by_block = self._add(slots, sample.weights, sample.block_count * self.size)
        return sample.counts @ by_block.reshape(-1, self.size)

    def _add(self, slots: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
        return np.bincount(slots.ravel(), (self.amounts * weights[:, None]).ravel(), size)


def summed(
    name: str,
    collect: Callable[[Any, Any], Sums],
    formula: Formula,
    *,
    perfect: float,
    higher_is_better: bool,
    share: bool = False,
) -> Metric:
    """A metric that is a formula on weighted sums, as BLEU and word error rate are."""
    return Metric(
        name,
        collect,
        lambda sums, weights: float(formula(sums.total(weights))),
        perfect,
        higher_is_better,
        share,
        redraw=lambda sums, sample: formula(sample.draws_of(sums)),
    )


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """``top / bottom`` where ``bottom`` is positive."""
    result = np.full(np.broadcast(top, bottom).shape, otherwise)
    return np.divide(top, bottom, out=result, where=bottom > 0)


def defined_mean(values: np.ndarray) -> np.ndarray:
    """The mean along the last axis of what is not NaN."""
    return ratio(np.nansum(values, axis=-1), np.sum(~np.isnan(values), axis=-1))


def class_shares(counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How much each example counts in a mean over classes, from ``counts`` [examples, classes].

    One that holds a rare class counts for more.
    """
    return counts @ ratio(np.ones(1), weights @ counts, 0.0)
