"""A learning curve over the size of the training set, and the error at twice the data.

Errors fall roughly as a power of the examples (Hestness and others, 2017): a line on logarithmic
axes. Single networks on nested subsets give its slope. A gentle curve is near its floor and goes
on flattening, so only part of its slope is carried forward. A steep one is not, and a new search on
more data gains a little more than one recipe does.
"""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from math import hypot, isfinite

import numpy as np
from torch import nn

from rung.core.records import Estimate
from rung.diagnosis.advice_context import CurvePoint, LearningCurve
from rung.diagnosis.probes import ProbeContext
from rung.metrics import Metric
from rung.metrics.intervals import Z, draws_of, interval_of
from rung.metrics.wording import ends, level
from rung.settings import Recipe
from rung.training.jobs import Job

SHARES = (1 / 8, 1 / 4, 1 / 2, 1.0)
STRETCH = 0.5  # a share s of the examples trains for s ** -STRETCH times the epochs
MIN_EXAMPLES = 20

# In natural logarithms of the error, for each doubling of the examples.
MIN_CARRIED, MAX_CARRIED, GENTLE, STEEP = 0.6, 1.35, 0.08, 0.25
TYPICAL_FALL, FALL_SPREAD = 0.08, 0.13
TRAINING_LUCK = 0.03
MISS_FLOOR, MISS_PART = 0.025, 0.2


@dataclass(frozen=True, eq=False)
class SubsetScore:
    """The held-out error of a network trained on a subset, and its bootstrap draws."""

    examples: int
    error: Estimate
    draws: np.ndarray


def learning_curve(
    contexts: Sequence[ProbeContext],
    recipe: Recipe,
    anchor: Estimate,
    *,
    networks: Sequence[nn.Module] = (),
    effort: int = 1,
) -> LearningCurve | None:
    """Train ``recipe`` on nested subsets, and extrapolate the error to twice the data.

    The curve is carried on from ``anchor``, the final model's dev error. There is one context, or
    one for each fold. ``effort`` is the number of curves to train and average, on the contexts in
    turn. ``networks`` has, if given, the network that ``recipe`` has already trained on each
    context, which saves that job. The result is ``None`` where too few sizes can be trained and
    scored.
    """
    turns = [(contexts[turn % len(contexts)], turn) for turn in range(effort)]
    rounds = [(context, _jobs(context, recipe, turn)) for context, turn in turns]
    rounds = [(c, jobs) for c, jobs in rounds if len(jobs) > 1 and len(c.held_out)]
    given = {jobs[-1].name: net for (_, jobs), net in zip(rounds, networks, strict=False)}
    missing = [job for _, jobs in rounds for job in jobs if job.name not in given]
    trained = given | (contexts[0].train_networks("Learning curve", missing) if missing else {})
    curves = [_score_jobs(context, jobs, trained) for context, jobs in rounds]
    if not (curves := [c for c in curves if c and c[-1].examples >= 1.5 * c[0].examples]):
        return None
    fall, doubt = mean_slope(curves, min(len(curves), len(contexts)))
    return forecast(contexts[0].metric, _points(curves), anchor, fall, doubt)


def _jobs(context: ProbeContext, recipe: Recipe, turn: int) -> list[Job]:
    jobs = []
    for place, rows in enumerate(nested_subsets(context, SHARES, turn)):
        epochs = recipe.epochs * (len(context.train) / len(rows)) ** STRETCH
        name = f"probe-curve-{turn + 1}-{place + 1}"
        jobs.append(context.job(name, recipe.changed(epochs=epochs), rows, turn, place))
    return jobs


def _score_jobs(
    context: ProbeContext, jobs: Sequence[Job], trained: Mapping[str, nn.Module]
) -> list[SubsetScore]:
    metric, rows = context.metric, context.held_out[context.subsample(context.held_out)]
    sample, points = context.sample(rows), []
    for job in (job for job in jobs if job.name in trained):
        evidence = metric.collect(context.truth[rows], context.predict(trained[job.name], rows))
        if isfinite(value := metric.value(evidence, sample.weights)):
            error = metric.error_estimate(interval_of(metric, evidence, value, sample))
            draws = np.abs(draws_of(metric, evidence, sample) - metric.perfect)
            points.append(SubsetScore(len(job.rows), error, draws))
    return points


def nested_subsets(context: ProbeContext, shares: Sequence[float], repeat: int) -> list[np.ndarray]:
    """Growing parts of the training rows: whole groups, with each stratum in proportion."""
    rows, rng = context.train, np.random.default_rng([context.seed, repeat])
    groups = np.arange(len(rows)) if context.groups is None else context.groups[rows]
    _, first, units, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    strata = np.zeros(len(first), int) if context.strata is None else context.strata[rows][first]
    _, strata, counts = np.unique(strata, return_inverse=True, return_counts=True)
    # Each stratum's groups are spread evenly, in a random order, over a line from 0 to 1.
    ranks = np.argsort(np.lexsort((rng.random(len(strata)), strata)))
    places = (ranks - (counts.cumsum() - counts)[strata] + rng.random(len(strata))) / counts[strata]
    line = np.argsort(places)
    reach, position = sizes[line].cumsum(), np.argsort(line)[units]
    lasts = sorted({int(np.abs(reach - share * len(rows)).argmin()) for share in shares})
    return [rows[position <= last] for last in lasts if reach[last] >= MIN_EXAMPLES]


def mean_slope(curves: Sequence[Sequence[SubsetScore]], folds: int) -> tuple[float, float]:
    """The fall of the log error for each doubling, and its standard error."""
    falls, of_examples, of_training = np.array([_slope(curve) for curve in curves]).T
    variance = np.mean(of_examples**2) / folds + np.mean(of_training**2) / len(curves)
    return float(falls.mean()), float(np.sqrt(variance))


def _slope(curve: Sequence[SubsetScore]) -> tuple[float, float, float]:
    """By least squares, with the luck of the held-out examples and that of training."""
    doublings = np.log2([point.examples for point in curve])
    centred = doublings - doublings.mean()
    pull = -centred / (centred @ centred)
    values = np.array([point.error.value for point in curve])
    # An error of zero has no logarithm, so a little of its interval stands in for it.
    least = np.array([max(point.error.high / 8, 1e-300) for point in curve])
    fall = pull @ np.log(np.maximum(values, least))
    falls = pull @ np.log(np.maximum([point.draws for point in curve], least[:, None]))
    training = np.linalg.norm(pull * np.where(values < least, 1.0, TRAINING_LUCK))
    return float(fall), float(np.nanstd(np.append(falls, fall))), float(training)


def forecast(
    metric: Metric, points: tuple[CurvePoint, ...], anchor: Estimate, fall: float, doubt: float
) -> LearningCurve:
    """Extrapolate the error ``anchor`` to twice the data, given the slope and its standard error.

    A doubtful slope is drawn towards a typical one, and more data is not expected to harm.
    """
    trust = FALL_SPREAD**2 / (FALL_SPREAD**2 + doubt**2)
    fall = max(trust * fall + (1 - trust) * TYPICAL_FALL, 0)
    carried = float(np.interp(fall, [GENTLE, STEEP], [MIN_CARRIED, MAX_CARRIED]))
    fall *= carried
    arm = Z * hypot(carried * doubt * trust**0.5, MISS_FLOOR, MISS_PART * fall)
    kept, most, least = np.exp([-fall, -fall + arm, -fall - arm]).tolist()
    now, then = anchor.value, anchor.value * kept
    low = then - hypot(kept * (now - anchor.low), now * (kept - least))
    high = then + hypot(kept * (anchor.high - now), now * (most - kept))
    twice = Estimate(then, max(low, 0.0), min(high, 1.0) if metric.support else high)
    gain = Estimate(now - then, now * (1 - most), now * (1 - least))
    message = (
        f"twice the data would give about {level(metric, then)} "
        f"{ends(metric, twice.low, twice.high)}"
    )
    return LearningCurve(points, now, twice, gain, message)


def _points(curves: Sequence[Sequence[SubsetScore]]) -> tuple[CurvePoint, ...]:
    """The mean of the networks of about each size."""
    table = np.array([(p.examples, *astuple(p.error)) for curve in curves for p in curve])
    halvings = np.log2(table[:, 0].max() / table[:, 0]).round()
    means = (table[halvings == level].mean(axis=0).tolist() for level in np.unique(halvings)[::-1])
    return tuple(CurvePoint(round(size), error, low, high) for size, error, low, high in means)
