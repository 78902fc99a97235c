"""Probability calibration: reliability diagrams, calibration error and temperature scaling.

The calibration error is the root mean square gap between stated and observed chances, less the part
that sampling alone would give (Kumar, Liang and Ma, 2019). The remedy is a temperature (Guo and
others, 2017) and, for two classes, a shift of the log odds as well (Platt, 1999).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import sqrt
from statistics import NormalDist

import numpy as np

from rung.core.records import Finding, Head
from rung.diagnosis.ladder import Measured
from rung.metrics import Decision, Rule, head_columns
from rung.metrics.decision import logits_of
from rung.metrics.intervals import kish, wilson
from rung.metrics.sample import Sample

EDGES = np.array([0.01, 0.03, *np.arange(1, 10) / 10, 0.97, 0.99])
MIN_IN_BIN = 20
FALSE_ALARM = 0.002
LARGE_ERROR, LARGE_RATIO = 0.05, 1.5
MIN_GAIN, MIN_NATS, MIN_T = 0.01, 5.0, 2.0
MIN_TEMPERATURE, MAX_TEMPERATURE, MAX_CELLS = 0.2, 50.0, 300_000


@dataclass(frozen=True)
class Bin:
    """One bin of a reliability diagram.

    The mean chance ``stated`` for some examples, and the share ``observed``, with interval.
    """

    stated: float
    observed: float
    low: float
    high: float
    examples: int


@dataclass(frozen=True)
class Reliability:
    """A reliability diagram, with its calibration error.

    It is of the positive class's probability or, with more classes, of the most probable class's.
    ``stated`` and ``observed`` are the means over all bins. ``p_value`` is the chance of errors
    this large from a calibrated model.
    """

    bins: tuple[Bin, ...]
    error: float
    p_value: float
    stated: float
    observed: float


@dataclass(frozen=True)
class Calibration:
    """One head's temperature and shift, and its reliability on dev before and after them.

    ``after`` is ``None`` where its probabilities are left as they are.
    """

    target: str
    temperature: float
    shift: float
    before: Reliability
    after: Reliability | None


@dataclass(frozen=True)
class Calibrated:
    """The result of calibration: the scaling to apply, each head's record, and the findings."""

    decision: Decision
    heads: tuple[Calibration, ...]
    findings: tuple[Finding, ...]


def calibrate(
    heads: Sequence[Head], dev: Measured, *, class_weighted: bool = False, applied: bool = True
) -> Calibrated:
    """Check each head's raw probabilities on dev, and rescale those that clearly gain from it.

    The thresholds move with the scale, so that no choice of class changes. ``applied`` is false
    for someone else's model, whose owner is told the scaling instead.
    """
    whole = Sample.of(len(dev.truth), dev.weights, dev.groups, 0)
    rules, checked = [Rule()] * len(heads), []
    for index, (head, columns) in enumerate(zip(heads, head_columns(heads), strict=True)):
        truth, raw = dev.truth[:, index], dev.predictions[:, columns]
        rows = (truth < len(head.classes)) & (whole.weights > 0) & np.isfinite(raw).all(axis=1)
        if len(head.classes) < 2 or rows.sum() < MIN_IN_BIN:
            continue
        labels, raw = truth[rows].astype(int), raw[rows]
        sample = Sample(whole.weights[rows], whole.groups[rows], whole.group_count, 0)
        rules[index] = rule = _fit_scaling(labels, raw, sample)
        before = reliability(labels, raw, sample)
        after = None if rule == Rule() else reliability(labels, rule.calibrated(raw), sample)
        checked.append((head, Calibration(head.name, rule.temperature, rule.shift, before, after)))
    off = [(head, c) for head, c in checked if _is_miscalibrated(head, c.before, len(checked))]
    findings = []
    if off:
        head, worst = max(off, key=lambda pair: pair[1].before.error)
        fixed = worst.after is not None and not _is_miscalibrated(head, worst.after, len(checked))
        message = _evidence(head, worst.before, len(off) - 1)
        if class_weighted and head.kind == "binary":
            message += " Class weights in training shift a model's odds like this."
        findings.append(_finding(worst, message, fixed, applied, class_weighted))
    return Calibrated(Decision(tuple(rules)), tuple(c for _, c in checked), tuple(findings))


def reliability(labels: np.ndarray, probabilities: np.ndarray, sample: Sample) -> Reliability:
    """Bin the predicted probabilities, and measure the calibration error and its p-value."""
    if probabilities.shape[1] == 2:
        stated, came_true = probabilities[:, 1], labels == 1
    else:
        stated, came_true = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    places = _assign_bins(stated)
    bins, squares, statistic = [], 0.0, 0.0
    for place in range(places.max() + 1):
        rows = places == place
        weights, chance, outcome = sample.weights[rows], stated[rows], came_true[rows]
        share = weights / weights.sum()
        mean, observed = float(share @ chance), float(share @ outcome)
        moves = share * (outcome - chance - (observed - mean))
        alone, together = moves @ moves, np.sum(np.bincount(sample.groups[rows], moves) ** 2)
        trials = kish(weights) / (max(together / alone, 1) if alone > 0 else 1)
        # A bin's variance if the model is right, if it is wrong, and never below one example's.
        variance = max(mean * (1 - mean), observed * (1 - observed), 1 / trials) / trials
        statistic += (observed - mean) ** 2 / variance
        noise = observed * (1 - observed) / max(trials - 1, 1)
        squares += weights.sum() * ((observed - mean) ** 2 - noise)
        interval = wilson(observed, trials)
        bins.append(Bin(mean, observed, interval.low, interval.high, len(weights)))
    return Reliability(
        tuple(bins),
        sqrt(max(squares, 0) / sample.weights.sum()),
        _chi_squared_tail(statistic, len(bins)),
        float(np.average(stated, weights=sample.weights)),
        float(np.average(came_true, weights=sample.weights)),
    )


def _assign_bins(stated: np.ndarray) -> np.ndarray:
    """Each example's bin. Neighbouring bins are joined until each has enough examples."""
    places = np.searchsorted(EDGES, stated)
    joined, current, held, left = [], 0, 0, len(stated)
    for count in np.bincount(places):
        joined.append(current)
        held, left = held + count, left - count
        if min(held, left) >= MIN_IN_BIN:
            current, held = current + 1, 0
    return np.array(joined)[places]


def _chi_squared_tail(statistic: float, freedom: int) -> float:
    """By Wilson and Hilferty's cube root."""
    variance = 2 / (9 * freedom)
    return NormalDist().cdf((1 - variance - (statistic / freedom) ** (1 / 3)) / sqrt(variance))


def _fit_scaling(labels: np.ndarray, probabilities: np.ndarray, sample: Sample) -> Rule:
    """The simplest of no scaling, a temperature, and a temperature with a shift, that dev backs."""
    binary = probabilities.shape[1] == 2
    step = -(-probabilities.size // MAX_CELLS)
    rows = np.random.default_rng(0).permutation(len(labels))[::step] if step > 1 else slice(None)
    sample = Sample(sample.weights[rows], sample.groups[rows], sample.group_count, 0)
    labels, logits = labels[rows], logits_of(probabilities[rows]).T  # [classes, examples]
    features = [logits - logits.max(axis=0)]
    if binary and 0 < labels.mean() < 1:
        features.append(np.broadcast_to([[0.0], [1.0]], logits.shape))
    rule, losses = Rule(), _losses(np.ones(1), np.array(features[:1]), labels)[0]
    for count in range(1, len(features) + 1):
        used = np.array(features[:count])
        slopes = _newton(*_with_one_error(used, labels, sample.weights))
        scaled = _losses(slopes, used, labels)[0]
        if _clearly_lower(scaled, losses, sample):
            rule, losses = Rule(float(1 / slopes[0]), float(slopes[1:].sum())), scaled
    if not binary or rule.shift == 0:
        return rule
    return replace(rule, threshold=float(rule.calibrated(np.full((1, 2), 0.5))[0, 1]))


def _with_one_error(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The examples, and one more example's weight spread over their likeliest wrong classes.

    As Platt's soft targets do, this keeps a dev set with no error from calling for certainty.
    """
    others = np.where(np.arange(features.shape[1])[:, None] == labels, -np.inf, features[0])
    both = np.concatenate([labels, others.argmax(axis=0)])
    return np.tile(features, 2), both, np.concatenate([weights, weights / (kish(weights) + 1)])


def _losses(
    slopes: np.ndarray, features: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Log losses and probabilities under the logits ``slopes @ features``."""
    logits = np.tensordot(slopes, features, 1)
    logits -= logits.max(axis=0)
    odds = np.exp(logits)
    total = odds.sum(axis=0)
    return np.log(total) - logits[labels, np.arange(len(labels))], odds / total


def _newton(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Minimise the convex log loss over the slopes of ``features`` [slopes, classes, examples]."""
    weights, slopes = weights / weights.sum(), np.eye(len(features))[0]
    observed = features[:, labels, np.arange(len(labels))] @ weights
    losses, chances = _losses(slopes, features, labels)
    for _ in range(30):
        expected = (features * chances).sum(axis=1)
        centred = (features - expected[:, None]).reshape(len(slopes), -1)
        hessian = (centred * (chances * weights).ravel()) @ centred.T
        gradient = expected @ weights - observed
        step = np.linalg.solve(hessian + 1e-9 * np.eye(len(slopes)), gradient)
        if step @ gradient < 1e-7 * (losses @ weights):
            break
        step /= max(np.abs(step).max(), 1)
        for shrink in 0.5 ** np.arange(8):
            moved = slopes - shrink * step
            moved[0] = np.clip(moved[0], 1 / MAX_TEMPERATURE, 1 / MIN_TEMPERATURE)
            if (tried := _losses(moved, features, labels))[0] @ weights < losses @ weights:
                slopes, (losses, chances) = moved, tried
                break
        else:
            break
    return slopes


def _clearly_lower(new: np.ndarray, old: np.ndarray, sample: Sample) -> bool:
    """A gain that matters, passes a likelihood-ratio test, and does not rest on a few groups."""
    total = sample.weights.sum()
    gain = (old - new) @ sample.weights / total
    error = np.linalg.norm(sample.by_group(old - new - gain)) / total
    least = MIN_GAIN * (old @ sample.weights) / total
    return bool(gain > max(least, MIN_NATS / kish(sample.weights), MIN_T * error))


def _is_miscalibrated(head: Head, diagram: Reliability, tests: int) -> bool:
    """A rare class can be off by a large factor in few points, so its rate is compared too."""
    small, large = sorted((diagram.stated, diagram.observed))
    rate_is_off = head.kind == "binary" and large > LARGE_RATIO * small
    return diagram.p_value < FALSE_ALARM / tests and (diagram.error >= LARGE_ERROR or rate_is_off)


def _evidence(head: Head, diagram: Reliability, others: int) -> str:
    worst = max(diagram.bins, key=lambda bin_: bin_.examples * (bin_.stated - bin_.observed) ** 2)
    subject = repr(head.classes[1]) if head.kind == "binary" else "its first choice"
    also = f" {others:,} more {'target is' if others == 1 else 'targets are'} off."
    return (
        f"The model's probabilities for {head.name!r} are off by {100 * diagram.error:.1f} points "
        f"on dev: where it gives {subject} about {worst.stated:.1%}, that comes true "
        f"{worst.observed:.1%} of the time ({worst.examples:,} examples).{also if others else ''}"
    )


def _finding(
    result: Calibration, message: str, fixed: bool, applied: bool, class_weighted: bool
) -> Finding:
    if result.after is not None:
        shift = f" and adding {result.shift:+.2f}" if result.shift else ""
        scaling = f"ividing the logits by {result.temperature:.2f}{shift}"
        message += f" D{scaling} leaves {100 * result.after.error:.1f} points."
        if fixed and applied:
            advice = "Nothing to do: the run's probabilities are rescaled in this way."
            return Finding("miscalibration", "note", result.target, message, advice)
        if not applied:
            advice = f"Rescale the probabilities by d{scaling}."
            return Finding("miscalibration", "warning", result.target, message, advice)
    if class_weighted:
        advice = "Train without class_weight, and ask for what you need with --require or --metric."
    elif applied:
        advice = "Do not read them as chances: rung predict --coverage 0.9 gives sets that hold."
    else:
        advice = "No temperature fixes this: fit an isotonic regression on the dev probabilities."
    return Finding("miscalibration", "warning", result.target, message, advice)
