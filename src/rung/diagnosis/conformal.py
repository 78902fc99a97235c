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


def _fit_classes(rule: Rule, labels: np.ndarray, probabilities: np.ndarray) -> Conformal:
    """No set holds a class that the model does not know, so such examples count as misses."""
    known = labels < probabilities.shape[1]
    scores = rule.strangeness(probabilities)[known, labels[known]]
    return _with_quantiles(Conformal(), scores, len(labels))


def _fit_numbers(truth: np.ndarray, values: np.ndarray, seed: int) -> Conformal:
    """With examples to spare, some learn how misses vary with the prediction; the rest rank."""
    misses, shape = np.abs(truth - values), Conformal()
    spare = int(SPREAD_SHARE * len(truth))
    if (bins := min(spare // SPREAD_BIN, MAX_SPREAD_BINS)) >= 2 and misses.any():
        learning, ranking = np.split(np.random.default_rng(seed).permutation(len(truth)), [spare])
        parts = np.array_split(learning[np.argsort(values[learning], kind="stable")], bins)
        knots, first = np.unique([np.median(values[part]) for part in parts], return_index=True)
        spreads = np.maximum([misses[part].mean() for part in parts], misses.mean() / 20)[first]
        shape = Conformal(knots=tuple(knots.tolist()), spreads=tuple(spreads.tolist()))
        misses, values = misses[ranking], values[ranking]
    return _with_quantiles(shape, misses / shape.spread(values), len(misses))


def _with_quantiles(shape: Conformal, scores: np.ndarray, count: int) -> Conformal:
    if not len(scores):
        return shape
    from_top = np.unique(np.floor(STEP ** np.arange(np.log(len(scores)) / np.log(STEP) + 1)))
    ranks = len(scores) + 1 - from_top[from_top <= len(scores)].astype(int)
    kept, highest = np.unique(np.sort(scores)[ranks - 1], return_index=True)
    levels = ranks[highest] / (count + 1)
    return replace(shape, levels=tuple(levels.tolist()), scores=tuple(kept.tolist()))
