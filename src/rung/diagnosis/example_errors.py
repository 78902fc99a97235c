"""Each example's error under a metric of classes or numbers, and what the model expected of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rung.core.records import Head
from rung.metrics import Metric, head_columns
from rung.metrics.catalogue import Collector, resolve
from rung.metrics.classes import EVEN, Cutoff, choose, collect_costs
from rung.metrics.metric import defined_mean


@dataclass(frozen=True, eq=False)
class ExampleErrors:
    """The error of each example. ``errors`` is at least zero, or NaN where there is no label.

    The rest is optional. ``expected`` is the error that the model's own output foretells.
    ``badness`` ranks the worst examples, where ``errors`` ties. ``share`` says that an error is a
    share from 0 to 1.
    """

    errors: np.ndarray
    expected: np.ndarray | None = None
    badness: np.ndarray | None = None
    share: bool = False


def scored_heads(heads: Sequence[Head], metric: Metric) -> list[int]:
    """The heads that the metric is a mean of."""
    return resolve(metric.name, heads)[2]


def example_errors(
    heads: Sequence[Head], metric: Metric, truth: np.ndarray, predictions: np.ndarray
) -> ExampleErrors:
    """Each example's error: the share of its classes that are wrong, or its mean absolute error.

    Classes are chosen at the metric's own thresholds. For the metric ``cost``, it is their cost.
    """
    columns, chosen = head_columns(heads), scored_heads(heads, metric)
    tuned = metric.collect.cutoffs if isinstance(metric.collect, Collector) else ()
    thresholds = tuned or (EVEN,) * len(heads)
    by_cost = resolve(metric.name, heads)[0] == "cost"
    per_head = [
        _of_classes(truth[:, i], predictions[:, columns[i]], thresholds[i], heads[i], by_cost)
        if heads[i].classes
        else _of_numbers(truth[:, i], predictions[:, columns[i]])
        for i in chosen
    ]
    labelled = ~np.isnan(truth[:, chosen])
    errors, expected, badness = (
        defined_mean(np.where(labelled, np.column_stack(parts), np.nan))
        for parts in zip(*per_head, strict=True)
    )
    return ExampleErrors(
        errors, expected, badness, share=bool(heads[chosen[0]].classes) and not by_cost
    )


def _of_classes(
    truth: np.ndarray, probabilities: np.ndarray, threshold: Cutoff, head: Head, by_cost: bool
) -> tuple[np.ndarray, ...]:
    everyone, predicted = np.arange(len(truth)), choose(probabilities, threshold)
    known = truth < probabilities.shape[1]
    given = probabilities[everyone, np.where(known, truth, 0).astype(np.intp)] * known
    surprise = -np.log(np.maximum(given, 1e-30))
    if not by_cost:
        return predicted != truth, 1 - probabilities[everyone, predicted], surprise
    spent = collect_costs(truth, probabilities, threshold, head.costs).amounts[:, 1]
    return spent, (probabilities * np.array(head.costs).T[predicted]).sum(axis=1), spent * surprise


def _of_numbers(truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, ...]:
    """A number comes with no confidence. The median miss of like predictions stands in for it."""
    misses = np.abs(truth - predictions[:, 0])
    expected = np.zeros(len(truth))
    order = np.argsort(predictions[:, 0], kind="stable")
    order = order[np.isfinite(misses[order])]
    for rows in np.array_split(order, np.clip(len(order) // 50, 1, 20)):
        expected[rows] = np.median(misses[rows]) if len(rows) else 0.0
    return misses, expected, misses


def with_corrections(
    heads: Sequence[Head], truth: np.ndarray, predictions: np.ndarray
) -> np.ndarray:
    """The predictions of a model that is right wherever it can be, and sure of it."""
    perfect = predictions.copy()
    for labels, head, columns in zip(truth.T, heads, head_columns(heads), strict=True):
        rows = labels < (len(head.classes) or np.inf)
        right = labels[rows, None]
        perfect[rows, columns] = right == np.arange(len(head.classes)) if head.classes else right
    return perfect
