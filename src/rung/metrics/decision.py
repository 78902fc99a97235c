"""From raw predictions to calibrated probabilities, a class, a set or an interval.

``apply_calibration`` comes first. Thresholds, sets, scores and the report all take its result. Sets
and intervals are split conformal prediction (Vovk, Gammerman and Shafer, 2005).
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import floor

import numpy as np

from rung.core.errors import RungError
from rung.core.records import Head
from rung.metrics.catalogue import head_columns
from rung.metrics.classes import EVEN, choose

MIN_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Conformal:
    """The quantiles of one head's nonconformity scores, for split conformal prediction.

    A new example's score is at most ``scores[i]`` with a chance of ``levels[i]`` or more.

    For numbers, a miss is scored in units of the typical miss, which is ``spreads[i]`` at the
    prediction ``knots[i]`` and linear between them.
    """

    levels: tuple[float, ...] = ()
    scores: tuple[float, ...] = ()
    knots: tuple[float, ...] = (0.0,)
    spreads: tuple[float, ...] = (1.0,)

    def spread(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self.knots, self.spreads)


@dataclass(frozen=True)
class Rule:
    """One head's calibration (temperature scaling), decision threshold and conformal quantiles.

    Logits are divided by ``temperature``, and a binary head's is then moved by ``shift``. Its
    positive class is chosen where the calibrated probability exceeds ``threshold``. Where a
    prediction holds the answers of several methods, ``blend`` has their shares.
    """

    temperature: float = 1.0
    shift: float = 0.0
    threshold: float = EVEN
    conformal: Conformal = Conformal()
    blend: tuple[float, ...] = ()

    def calibrated(self, probabilities: np.ndarray) -> np.ndarray:
        if self.temperature == 1 and self.shift == 0:
            return probabilities
        logits = logits_of(probabilities) / self.temperature
        logits[:, 1] += self.shift
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def strangeness(self, probabilities: np.ndarray) -> np.ndarray:
        """Each class's nonconformity score. The chosen class has none, so no set is empty."""
        scores = 1 - probabilities.astype(np.float64)
        scores[np.arange(len(scores)), choose(probabilities, self.threshold)] = -1
        return scores


@dataclass(frozen=True)
class Decision:
    """A rule for each head. With no rules, predictions pass unchanged."""

    rules: tuple[Rule, ...] = ()

    def rule(self, head: int) -> Rule:
        return self.rules[head] if self.rules else Rule()

    @property
    def thresholds(self) -> tuple[float, ...]:
        """As ``metrics_for`` and ``find_metric`` take them."""
        return tuple(rule.threshold for rule in self.rules)


def logits_of(probabilities: np.ndarray) -> np.ndarray:
    """Log probabilities, kept finite."""
    return np.log(np.maximum(probabilities.astype(np.float64), MIN_PROBABILITY))


def apply_calibration(
    decision: Decision, heads: Sequence[Head], predictions: np.ndarray
) -> np.ndarray:
    """Calibrate raw predictions. The result has the same columns."""
    columns = enumerate(head_columns(heads))
    return np.hstack([decision.rule(i).calibrated(predictions[:, span]) for i, span in columns])


def chosen(decision: Decision, heads: Sequence[Head], predictions: np.ndarray) -> np.ndarray:
    """From calibrated predictions to answers in the form of the truth: float[examples, heads]."""
    answers = np.empty((len(predictions), len(heads)))
    for index, (head, columns) in enumerate(zip(heads, head_columns(heads), strict=True)):
        values, threshold = predictions[:, columns], decision.rule(index).threshold
        answers[:, index] = choose(values, threshold) if head.classes else values[:, 0]
    return answers


def check_coverage(coverage: float) -> None:
    """Refuse a coverage that is no share."""
    if isinstance(coverage, str):
        raise RungError(f"coverage is a number between 0 and 1, and not the text {coverage!r}.")
    if not 0 < coverage < 1:
        hint = f" For {coverage:g}%, give {coverage / 100:g}." if 1 < coverage < 100 else ""
        raise RungError(f"--coverage lies between 0 and 1, so it is not {coverage:g}.{hint}")


def covering(
    decision: Decision, heads: Sequence[Head], predictions: np.ndarray, coverage: float
) -> list[np.ndarray]:
    """Each head's conformal sets or intervals.

    They hold the truth in the share ``coverage`` of examples like dev's.

    That is a mask [examples, classes] of the classes in each set, or the ends [examples, 2] of each
    interval. ``predictions`` are calibrated.
    """
    check_coverage(coverage)
    regions = []
    for index, (head, columns) in enumerate(zip(heads, head_columns(heads), strict=True)):
        rule, values = decision.rule(index), predictions[:, columns]
        limit = _limit(rule.conformal, head, coverage)
        if head.classes:
            regions.append(rule.strangeness(values) <= limit)
        else:
            regions.append(values + limit * rule.conformal.spread(values) * np.array([-1, 1]))
    return regions


def _limit(conformal: Conformal, head: Head, coverage: float) -> float:
    if not conformal.levels:
        raise RungError(
            f"--coverage needs dev examples of {head.name!r} that the model never trained on, "
            "and this run has none. Train again with a dev set."
        )
    if (place := bisect_left(conformal.levels, coverage - 1e-12)) == len(conformal.levels):
        most = floor(conformal.levels[-1] * 1e5) / 1e5
        raise RungError(
            f"The dev examples of {head.name!r} vouch for a --coverage of {most:g} at most, not "
            f"{coverage:g}. Ask for less, or train with a larger --dev."
        )
    return conformal.scores[place]
