"""The ladder of errors, from the human level down to test, and what the gaps in it call for.

Each gap has one cause and its own remedies (Ng, Machine Learning Yearning, 2018). A gap is a
finding only if its own interval excludes zero and it is large enough to matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor, isfinite, log10
from typing import Any, get_args

import numpy as np
import pandas as pd

from rung.errors import RungError
from rung.metrics import Metric, difference, estimate, paired_difference
from rung.records import Estimate, Finding, Gap, Rung, Severity

RUNGS = ("train", "train-dev", "dev", "test")
GAPS = {
    ("human", "train"): "avoidable bias",
    ("train", "train-dev"): "variance",
    ("train", "dev"): "variance",
    ("train-dev", "dev"): "data mismatch",
    ("dev", "test"): "dev overfit",
}
LEAST_GROUPS = 30


@dataclass(frozen=True, eq=False)
class Measured:
    """The shipped model's predictions on one rung: train, train-dev, dev or test.

    ``ids`` names each example to the user. ``properties`` has a row for each, by position.
    """

    name: str
    truth: Any
    predictions: Any
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    ids: np.ndarray | None = None
    properties: pd.DataFrame | None = None


@dataclass(frozen=True)
class Ladder:
    """Rungs and gaps run from the top down, and findings from the most important."""

    rungs: tuple[Rung, ...]
    gaps: tuple[Gap, ...]
    findings: tuple[Finding, ...]
    advice: str


@dataclass(frozen=True)
class Size:
    """A bar for a gap: a part of the error below it and, for percentages, so many points too."""

    part: float
    points: float

    def at(self, metric: Metric, error: float) -> float:
        return max(self.part * error, self.points / 100 if metric.share else 0.0)


MATTERS = Size(part=0.1, points=0.5)
LARGE = Size(part=0.25, points=2)
WIDE = Size(part=0.2, points=4)


@dataclass(frozen=True)
class Cause:
    kind: str
    meaning: str
    remedy: str


CAUSES = {
    "avoidable bias": Cause(
        "bias",
        "the model does not fit even its training examples",
        "train a larger net, as with --set 'hidden=[512,512,512]', or for more epochs",
    ),
    "variance": Cause(
        "variance",
        "the model does better on examples that it has seen",
        "add training examples, or regularise more, as with --set dropout=0.3",
    ),
    "data mismatch": Cause(
        "mismatch",
        "the dev examples differ from the training examples",
        "train on more examples like dev's, or favour those that you have with --weight",
    ),
    "dev overfit": Cause(
        "dev-overfit",
        "choices made on dev did not carry over, or the test examples differ from dev's",
        "give a larger dev set, from the same source as test, with --dev",
    ),
}


def climb(
    metric: Metric,
    measured: Sequence[Measured],
    *,
    human_error: float | None,
    seed: int,
    cross_validated: bool,
) -> Ladder:
    """Measure each rung and gap. If ``cross_validated``, train and dev are the same examples."""
    sets = {each.name: each for each in sorted(measured, key=lambda m: RUNGS.index(m.name))}
    rungs = {} if human_error is None else {"human": _human(metric, human_error)}
    for name, each in sets.items():
        if (rung := _rung(metric, each, seed)) is not None:
            rungs[name] = rung

    gaps = []
    for upper, lower in pairwise(rungs):
        if (upper, lower) not in GAPS:
            continue
        if cross_validated and (upper, lower) == ("train", "dev"):
            dev, seen = sets["dev"], sets["train"].predictions
            size = paired_difference(
                metric, dev.truth, dev.predictions, seen, dev.weights, dev.groups, seed
            )
        else:
            size = difference(_estimate_of(rungs[lower]), _estimate_of(rungs[upper]))
        gaps.append(Gap(GAPS[upper, lower], upper, lower, size.value, size.low, size.high))

    reading = Reading(metric, rungs)
    real = sorted(filter(reading.is_real, gaps), key=lambda gap: -gap.value)
    findings = [
        *map(reading.finding, real),
        *reading.wide_dev(),
        *_few_groups([each for each in sets.values() if each.name in rungs]),
    ]
    findings.sort(key=lambda finding: get_args(Severity).index(finding.severity))
    return Ladder(tuple(rungs.values()), tuple(gaps), tuple(findings), reading.advice(gaps))


def _human(metric: Metric, error: float) -> Rung:
    if not (isfinite(error) and error >= 0):
        raise RungError(f"--human-error is a distance from a perfect score, so not {error:g}.")
    if error > 1 and (metric.support or metric.proportion):
        raise RungError(
            f"For {metric.name}, --human-error is a share from 0 to 1, so not {error:g}. "
            f"For {error:g}%, give {error / 100:g}."
        )
    return Rung("human", error, error, error, 0)


def _rung(metric: Metric, on: Measured, seed: int) -> Rung | None:
    if len(on.truth) == 0:
        return None
    score = estimate(metric, on.truth, on.predictions, on.weights, on.groups, seed)
    if not isfinite(score.value):
        return None
    error = metric.error_estimate(score)
    return Rung(on.name, error.value, error.low, error.high, len(on.truth))


def _estimate_of(rung: Rung) -> Estimate:
    return Estimate(rung.error, rung.low, rung.high)


def _few_groups(measured: Sequence[Measured]) -> list[Finding]:
    few = {
        each.name: count
        for each in measured
        if each.groups is not None
        and (count := len(np.unique(each.groups))) < min(LEAST_GROUPS, len(each.groups))
    }
    if not few:
        return []
    counts = ", ".join(f"{count} in {name}" for name, count in few.items())
    message = f"With so few groups ({counts}), the intervals are too narrow."
    advice = f"Gather examples from more groups: each set needs at least {LEAST_GROUPS}."
    return [Finding("small-dev", "warning", "groups", message, advice)]


@dataclass(frozen=True)
class Reading:
    """Judges the gaps between these rungs, and puts them into words."""

    metric: Metric
    rungs: dict[str, Rung]

    def bar(self, size: Size, rung: str) -> float:
        return size.at(self.metric, self.rungs[rung].error)

    def is_real(self, gap: Gap) -> bool:
        return gap.low > 0 and gap.value >= self.bar(MATTERS, gap.lower)

    def is_open(self, gap: Gap) -> bool:
        """Whether the interval holds both zero and a gap that would matter."""
        return gap.low <= 0 < self.bar(MATTERS, gap.lower) <= gap.high

    def severity(self, gap: Gap) -> Severity:
        """Good nets often fit their training examples exactly, so variance is never a problem."""
        large = gap.value >= self.bar(LARGE, gap.lower) and gap.low >= self.bar(MATTERS, gap.lower)
        if gap.name != "variance":
            return "problem" if large else "warning"
        return "warning" if large and not self.reaches_human(gap.lower) else "note"

    def reaches_human(self, rung: str) -> bool:
        return "human" in self.rungs and self.rungs[rung].error <= self.rungs["human"].error

    def finding(self, gap: Gap) -> Finding:
        cause = CAUSES[gap.name]
        message = (
            f"{self.comparison(gap)}, a gap of {self.span(gap.value)} "
            f"({self.number(gap.low)} to {self.number(gap.high)}): {cause.meaning}."
        )
        advice = f"{_capitalised(cause.remedy)}."
        return Finding(cause.kind, self.severity(gap), gap.lower, _capitalised(message), advice)

    def wide_dev(self) -> list[Finding]:
        if (dev := self.rungs.get("dev")) is None:
            return []
        arm, bar = (dev.high - dev.low) / 2, self.bar(WIDE, "dev")
        if not arm > bar > 0:
            return []
        message = (
            f"With {dev.examples:,} in the dev set, its error could be anywhere from "
            f"{self.level(dev.low)} to {self.level(dev.high)}, so choices made on it are noisy."
        )
        advice = f"About {_round_up(4 * dev.examples):,} examples in --dev would halve that range."
        return [Finding("small-dev", "warning", "dev", message, advice)]

    def advice(self, gaps: Sequence[Gap]) -> str:
        if not self.rungs.keys() - {"human"}:
            return f"These examples leave {self.metric.name} undefined: choose another --metric."
        if real := list(filter(self.is_real, gaps)):
            gap = max(real, key=lambda gap: gap.value)
            text = (
                f"The largest clear gap is {gap.name} ({self.comparison(gap)}): "
                f"{CAUSES[gap.name].remedy}."
            )
        elif undecided := list(filter(self.is_open, gaps)):
            text = self.cannot_tell(max(undecided, key=lambda gap: gap.value))
        elif gaps:
            text = "No gap is large enough to matter."
        else:
            text = "There are no two neighbouring rungs to compare: give more examples with --dev."
        if "human" not in self.rungs:
            text += " A human level, given with --human-error, would show the avoidable bias."
        return text

    def cannot_tell(self, gap: Gap) -> str:
        """An interval shrinks with the root of the examples, until it would exclude zero."""
        sought = max(gap.value, self.bar(MATTERS, gap.lower))
        growth = max(((gap.high - gap.low) / 2 / sought) ** 2, 1.5)
        measured = [self.rungs[name] for name in (gap.upper, gap.lower) if name != "human"]
        smaller = min(reversed(measured), key=lambda rung: rung.examples)
        needed = _round_up(smaller.examples * growth)
        short = " and ".join(rung.rung for rung in measured if rung.examples < needed)
        return (
            f"The data cannot tell whether there is {gap.name} ({self.comparison(gap)}): "
            f"a gap of {self.span(sought)} would take about {needed:,} examples in {short} to show."
        )

    def comparison(self, gap: Gap) -> str:
        lower, upper = (self.level(self.rungs[name].error) for name in (gap.lower, gap.upper))
        where = "for a human" if gap.upper == "human" else f"on {gap.upper}"
        return f"an error of {lower} on {gap.lower} against {upper} {where}"

    def number(self, value: float) -> str:
        if self.metric.share:
            return f"{100 * value:.{2 if 0 < abs(value) < 0.001 else 1}f}"
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    def level(self, error: float) -> str:
        return self.number(error) + ("%" if self.metric.share else "")

    def span(self, gap: float) -> str:
        return self.number(gap) + (" points" if self.metric.share else "")


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]


def _round_up(count: float) -> int:
    """Up to two significant figures."""
    step = 10 ** max(floor(log10(count)) - 1, 0)
    return ceil(count / step) * step
