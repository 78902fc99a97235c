"""From raw predictions to calibrated probabilities, a class, a set or an interval.

``apply_calibration`` comes first. Thresholds, sets, scores and the report all take its result. Sets
and intervals are split conformal prediction (Vovk, Gammerman and Shafer, 2005).
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import floor
from typing import Self, cast

import numpy as np

from rung.core.errors import RungError
from rung.core.records import Costs, Head
from rung.metrics.catalogue import head_columns
from rung.metrics.classes import EVEN, Cutoff, choose

MIN_PROBABILITY = 1e-300


@dataclass(frozen=True)
class Conformal:
    """The quantiles of one head's nonconformity scores, for split conformal prediction.

    A new example's score is at most ``scores[i]`` with a chance of ``levels[i]`` or more.

    For numbers, a miss is scored in units of the typical miss, which is ``spreads[i]`` at the
    prediction ``knots[i]`` and linear between them. A ``signed`` score is the truth less the
    prediction, so that intervals follow the skew, and any other is its size. For classes,
    ``threshold`` is the one that the scores were fitted at, if the rule now has another.
    """

    levels: tuple[float, ...] = ()
    scores: tuple[float, ...] = ()
    knots: tuple[float, ...] = (0.0,)
    spreads: tuple[float, ...] = (1.0,)
    signed: bool = field(default=False, kw_only=True)
    threshold: float | None = field(default=None, kw_only=True)

    def spread(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self.knots, self.spreads)

    def limit(self, coverage: float, name: str, asked: str = "") -> float:
        """The score that a new example's stays within, with a chance of ``coverage`` or more.

        ``asked`` is what the user asked for, if that was not a coverage.
        """
        if not self.levels:
            raise RungError(
                f"Sets, intervals and quantiles need dev examples of {name!r} that the model "
                "never trained on, and this run has none. Train again with a dev set."
            )
        if (place := bisect_left(self.levels, coverage - 1e-12)) == len(self.levels):
            most, inner = (2 * x - 1 if self.signed else x for x in (self.levels[-1], coverage))
            most = floor(most * 1e5) / 1e5
            raise RungError(
                f"The dev examples of {name!r} vouch for a --coverage of {most:g} at most, which "
                f"is the quantiles from {(1 - most) / 2:g} to {(1 + most) / 2:g}, and not for "
                f"{asked or f'{inner:g}'}. Ask for less, or train with a larger --dev."
            )
        return self.scores[place]

    def quantile(self, level: float, values: np.ndarray, name: str) -> np.ndarray:
        """The truth's quantile for each predicted number. It errs away from the median."""
        asked = f"the quantile {level:g}"
        if not self.signed:
            score = np.sign(level - 0.5) * self.limit(abs(2 * level - 1), name, asked)
        elif level >= 0.5:
            score = self.limit(level, name, asked)
        else:
            self.limit(1 - level, name, asked)  # Both tails have as many examples.
            score = self.scores[max(bisect_right(self.levels, level + 1e-12) - 1, 0)]
        return values + score * self.spread(values)


@dataclass(frozen=True)
class Rule:
    """One head's calibration (temperature scaling), decision threshold and conformal quantiles.

    Logits are divided by ``temperature``, and a binary head's is then moved by ``shift``. Its
    positive class is chosen where the calibrated probability exceeds ``threshold``. Of more
    classes, any ``costs`` choose. Where a prediction holds the answers of several methods,
    ``blend`` has their shares.
    """

    temperature: float = 1.0
    shift: float = 0.0
    threshold: float = EVEN
    conformal: Conformal = Conformal()
    blend: tuple[float, ...] = ()
    costs: Costs = ()

    @property
    def cutoff(self) -> Cutoff:
        return self.costs or self.threshold

    def at(self, threshold: float | None) -> Self:
        """The rule at any other threshold. Its sets keep what they held, and so their coverage."""
        if threshold is None or threshold == self.threshold:
            return self
        fitted = self.threshold if self.conformal.threshold is None else self.conformal.threshold
        return replace(
            self, threshold=threshold, conformal=replace(self.conformal, threshold=fitted)
        )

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
        for cutoff in {self.cutoff, self.conformal.threshold} - {None}:
            scores[np.arange(len(scores)), choose(probabilities, cast(Cutoff, cutoff))] = -1
        return scores


@dataclass(frozen=True)
class Decision:
    """A rule for each head. With no rules, predictions pass unchanged.

    A predicted number comes with its ``quantiles`` at these levels.
    """

    rules: tuple[Rule, ...] = ()
    quantiles: tuple[float, ...] = ()

    def rule(self, head: int) -> Rule:
        return self.rules[head] if self.rules else Rule()

    @property
    def thresholds(self) -> tuple[Cutoff, ...]:
        """As ``metrics_for`` and ``find_metric`` take them."""
        return tuple(rule.cutoff for rule in self.rules)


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
        values, threshold = predictions[:, columns], decision.rule(index).cutoff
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
        if head.classes:
            regions.append(rule.strangeness(values) <= rule.conformal.limit(coverage, head.name))
        else:
            ends = (1 - coverage) / 2, (1 + coverage) / 2
            regions.append(np.hstack([rule.conformal.quantile(q, values, head.name) for q in ends]))
    return regions
