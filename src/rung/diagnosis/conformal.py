"""Split conformal prediction: sets and intervals from the nonconformity scores on dev.

A new example's score falls at or below the k-th smallest of n dev scores with a chance of at least
k / (n + 1), if they are exchangeable (Lei and others, 2018; Sadinle and others, 2019).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rung.core.records import Head
from rung.diagnosis.ladder import Measured
from rung.metrics import Decision, Rule, head_columns
from rung.metrics.decision import Conformal

STEP = 1.03  # between the stored ranks, counted from the top: a miss rate is kept to 3% of itself
SPREAD_SHARE, SPREAD_BIN, MAX_SPREAD_BINS = 1 / 3, 100, 8
MIN_SIGNED = 60  # With fewer examples, each tail would rest on one or two of them.
POWERS, CLEARLY_LIKELIER = (0.5, 0.75, 1.0), 3.0  # the latter in nats


def fit_conformal(decision: Decision, heads: Sequence[Head], dev: Measured, seed: int) -> Decision:
    """Add to ``decision`` each head's quantiles of the nonconformity scores on dev.

    The predictions of ``dev`` must be calibrated.
    """
    counted = np.ones(len(dev.truth), bool) if dev.weights is None else dev.weights > 0
    rules = []
    for index, (head, columns) in enumerate(zip(heads, head_columns(heads), strict=True)):
        truth, outputs = dev.truth[:, index], dev.predictions[:, columns]
        rule = decision.rule(index)
        rows = counted & ~np.isnan(truth) & np.isfinite(outputs).all(axis=1)
        if head.classes:
            conformal = _fit_classes(rule, truth[rows].astype(int), outputs[rows])
        else:
            conformal = _fit_numbers(truth[rows], outputs[rows, 0], seed)
        rules.append(replace(rule, conformal=conformal))
    return Decision(tuple(rules))


def check_quantiles(levels: Sequence[float], heads: Sequence[Head], dev_truth: np.ndarray) -> None:
    """Refuse, before training, a quantile that lies further out than dev's examples reach."""
    for index, head in enumerate(heads if levels else ()):
        count = np.count_nonzero(~np.isnan(dev_truth[:, index]))
        spare = int(SPREAD_SHARE * count)
        count -= spare if spare >= 2 * SPREAD_BIN else 0
        stand_in = _fit_scores(np.arange(count, dtype=float), Conformal())
        for level in () if head.classes else levels:
            stand_in.quantile(level, np.zeros(1), head.name)


def _fit_classes(rule: Rule, labels: np.ndarray, probabilities: np.ndarray) -> Conformal:
    """No set holds a class that the model does not know, so such examples count as misses."""
    known = labels < probabilities.shape[1]
    scores = rule.strangeness(probabilities)[known, labels[known]]
    return _with_quantiles(Conformal(), scores, len(labels))


def _fit_numbers(truth: np.ndarray, values: np.ndarray, seed: int) -> Conformal:
    """Misses grow with a power of the prediction, unless bins of it foretell them clearly better.

    Bins take examples of their own to learn from, and the rest rank.
    """
    misses, shape, spare = truth - values, _power_law(truth, values), int(SPREAD_SHARE * len(truth))
    if (bins := min(spare // SPREAD_BIN, MAX_SPREAD_BINS)) >= 2 and misses.any():
        learning, ranking = np.split(np.random.default_rng(seed).permutation(len(truth)), [spare])
        parts = np.array_split(learning[np.argsort(values[learning], kind="stable")], bins)
        knots, first = np.unique([np.median(values[part]) for part in parts], return_index=True)
        sizes = np.abs(misses)
        spreads = np.maximum([sizes[part].mean() for part in parts], sizes.mean() / 20)[first]
        binned = Conformal(knots=tuple(knots.tolist()), spreads=tuple(spreads.tolist()))
        if _likeliest([shape, binned], sizes[ranking], values[ranking]) is binned:
            shape, misses, values = binned, misses[ranking], values[ranking]
    return _fit_scores(misses / shape.spread(values), shape)


def _fit_scores(scores: np.ndarray, shape: Conformal) -> Conformal:
    if len(scores) < MIN_SIGNED:
        return _with_quantiles(shape, np.abs(scores), len(scores))
    return signed_quantiles(scores, shape)


def _likeliest(shapes: Sequence[Conformal], sizes: np.ndarray, values: np.ndarray) -> Conformal:
    """The first shape, unless another makes misses of these sizes clearly likelier (Laplace)."""
    spreads = [shape.spread(values) for shape in shapes]
    losses = [np.log(s).sum() + len(s) * np.log(np.mean(sizes / s) + 1e-300) for s in spreads]
    losses[0] -= CLEARLY_LIKELIER
    return shapes[int(np.argmin(losses))]


def _power_law(truth: np.ndarray, values: np.ndarray) -> Conformal:
    """For a target that is never negative: misses that grow with a power of the prediction."""
    sizes = np.abs(truth - values)
    if len(truth) < MIN_SIGNED or truth.min() < 0 or values.max() <= 0 or not sizes.any():
        return Conformal()
    least = max(float(np.quantile(values, 0.02)), values.mean() / 100, values.max() / 1e6)
    knots = np.geomspace(least, 100 * values.max(), 40)
    shapes = [
        Conformal(knots=tuple(knots.tolist()), spreads=tuple((knots**power).tolist()))
        for power in POWERS
    ]
    return _likeliest([Conformal(), *shapes], sizes, values)


def signed_quantiles(scores: np.ndarray, shape: Conformal) -> Conformal:
    """``shape`` with the quantiles of signed ``scores``, which are stored closely in both tails."""
    count = len(scores)
    from_end = _ranks_from_end((count + 1) // 2)
    ranks = np.union1d(from_end, count + 1 - from_end)
    levels, kept = ranks / (count + 1), np.sort(scores)[ranks - 1]
    return replace(shape, levels=tuple(levels.tolist()), scores=tuple(kept.tolist()), signed=True)


def _ranks_from_end(count: int) -> np.ndarray:
    ranks = np.unique(np.floor(STEP ** np.arange(np.log(count) / np.log(STEP) + 1))).astype(int)
    return ranks[ranks <= count]


def _with_quantiles(shape: Conformal, scores: np.ndarray, count: int) -> Conformal:
    if not len(scores):
        return shape
    ranks = len(scores) + 1 - _ranks_from_end(len(scores))
    kept, highest = np.unique(np.sort(scores)[ranks - 1], return_index=True)
    levels = ranks[highest] / (count + 1)
    return replace(shape, levels=tuple(levels.tolist()), scores=tuple(kept.tolist()))
