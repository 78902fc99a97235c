"""Classification metrics, as formulas on each class's weighted counts.

``truth`` holds class indices, NaN where the label is missing, and the number of classes where the
label is one that the model does not know. The prediction is the most probable class or, of two
classes, the positive one where its probability exceeds a threshold. With the costs of mistakes, it
is the class of least expected cost (Elkan, 2001, "The Foundations of Cost-Sensitive Learning").
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from rung.core.records import Costs, Head
from rung.metrics.metric import Sums, defined_mean, ratio

MIN_PROBABILITY = np.finfo(np.float64).eps
EVEN = 0.5

Cutoff = float | Costs
"""What chooses a class: a threshold for two classes, or the costs of mistakes among more."""


@dataclass(frozen=True, eq=False)
class Counts:
    """The weight of each class's examples, each [..., classes + 1] with the unknown class last."""

    actual: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray

    @classmethod
    def of(cls, totals: np.ndarray) -> Self:
        return cls(*np.split(totals, 3, axis=-1))

    @property
    def binary(self) -> bool:
        return self.actual.shape[-1] == 3

    def average(self, top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        """The positive class's ratio, or the mean ratio of the classes that occur or are predicted.

        As in scikit-learn, such a class scores zero where its ratio has nothing to divide by.
        """
        ratios = np.where(self.actual + self.predicted > 0, ratio(top, bottom, 0.0), np.nan)
        return ratios[..., 1] if self.binary else defined_mean(ratios)


def labels_of(truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Class indices as integers, and the mask of the examples that have one."""
    labelled = ~np.isnan(truth)
    return np.where(labelled, truth, 0).astype(np.intp), labelled


def default_cutoff(head: Head) -> Cutoff:
    """The cutoff that is best for calibrated probabilities."""
    if head.kind != "binary" or not head.costs:
        return head.costs or EVEN
    false_positive, false_negative = head.costs[0][1], head.costs[1][0]
    return false_positive / (false_positive + false_negative)


def choose(probabilities: np.ndarray, threshold: Cutoff = EVEN) -> np.ndarray:
    """The index of each example's predicted class."""
    if isinstance(threshold, tuple):
        # A matrix product would round equal rows differently, by their places in the batch.
        return np.einsum("nt,tp->np", probabilities, np.array(threshold)).argmin(axis=1)
    if threshold == EVEN or probabilities.shape[1] != 2:
        return probabilities.argmax(axis=1)
    return (probabilities[:, 1] > np.float64(threshold)).astype(np.intp)


def collect_counts(truth: np.ndarray, probabilities: np.ndarray, threshold: Cutoff = EVEN) -> Sums:
    """Each example's part in the actual, predicted and correct counts of the classes."""
    actual, labelled = labels_of(truth)
    predicted = choose(probabilities, threshold)
    size = probabilities.shape[1] + 1
    slots = np.column_stack([actual, size + predicted, 2 * size + actual])
    amounts = np.column_stack([labelled, labelled, labelled & (actual == predicted)])
    return Sums(slots, amounts, 3 * size)


def collect_costs(
    truth: np.ndarray, probabilities: np.ndarray, threshold: Cutoff, costs: Costs
) -> Sums:
    """Each labelled example's cost. A class that the model lacks costs as the worst mistake."""
    actual, labelled = labels_of(truth)
    matrix = np.vstack([costs, np.full(len(costs), np.max(costs))])
    spent = matrix[actual, choose(probabilities, threshold)]
    return Sums.of(np.column_stack([labelled, labelled * spent]))


def collect_log_losses(truth: np.ndarray, probabilities: np.ndarray) -> Sums:
    """Each labelled example's negative log-likelihood."""
    actual, labelled = labels_of(truth)
    last = probabilities.shape[1] - 1
    chance = np.where(
        actual > last, 0.0, probabilities[np.arange(len(actual)), actual.clip(0, last)]
    )
    losses = -np.log(chance.astype(np.float64).clip(MIN_PROBABILITY, 1))
    return Sums.of(np.column_stack([labelled, labelled * losses]))


def mean_loss(totals: np.ndarray) -> np.ndarray:
    """The mean of the examples' negative log-likelihoods, or of their costs."""
    return ratio(totals[..., 1], totals[..., 0])


def accuracy(totals: np.ndarray) -> np.ndarray:
    """The share of examples whose class is predicted."""
    counts = Counts.of(totals)
    return ratio(counts.hits.sum(axis=-1), counts.actual.sum(axis=-1))


def balanced_accuracy(totals: np.ndarray) -> np.ndarray:
    """The mean recall of the classes that occur."""
    counts = Counts.of(totals)
    return defined_mean(ratio(counts.hits, counts.actual))


def precision(totals: np.ndarray) -> np.ndarray:
    """The positive class's precision, or the macro average of several classes."""
    counts = Counts.of(totals)
    return counts.average(counts.hits, counts.predicted)


def recall(totals: np.ndarray) -> np.ndarray:
    """The positive class's recall, or the macro average of several classes."""
    counts = Counts.of(totals)
    if counts.binary:
        return ratio(counts.hits, counts.actual)[..., 1]
    return counts.average(counts.hits, counts.actual)


def f_score(beta: float) -> Callable[[np.ndarray], np.ndarray]:
    """The harmonic mean of precision and recall, in which recall counts β times as much."""

    def formula(totals: np.ndarray) -> np.ndarray:
        counts = Counts.of(totals)
        bottom = beta**2 * counts.actual + counts.predicted
        return counts.average((1 + beta**2) * counts.hits, bottom)

    return formula


def false_positive_rate(totals: np.ndarray) -> np.ndarray:
    """The positive class's false positive rate, or the macro average of several classes."""
    counts = Counts.of(totals)
    others = counts.actual.sum(axis=-1, keepdims=True) - counts.actual
    rates = ratio(counts.predicted - counts.hits, others).clip(0, 1)
    if counts.binary:
        return rates[..., 1]
    return defined_mean(np.where(counts.actual + counts.predicted > 0, rates, np.nan)[..., :-1])


def specificity(totals: np.ndarray) -> np.ndarray:
    """The true negative rate."""
    return 1 - false_positive_rate(totals)


def hits_and_trials(
    name: str, truth: np.ndarray, probabilities: np.ndarray, threshold: Cutoff = EVEN
) -> tuple[np.ndarray, np.ndarray]:
    """The masks whose sums make the proportion ``name``. Only accuracy suits many classes."""
    actual, labelled = labels_of(truth)
    predicted = choose(probabilities, threshold)
    hits, trials = {
        "accuracy": (actual == predicted, labelled),
        "precision": (actual == 1, predicted == 1),
        "recall": (predicted == 1, actual == 1),
        "specificity": (predicted != 1, actual != 1),
        "fpr": (predicted == 1, actual != 1),
    }[name]
    return hits & trials & labelled, trials & labelled


def support(truth: np.ndarray, classes: int, weights: np.ndarray) -> np.ndarray:
    """How much each example counts in a mean over classes. Of two, the rarer limits a score."""
    actual, labelled = labels_of(truth)
    totals = np.bincount(actual, weights * labelled, classes + 1)
    shares = ratio(np.ones(1), totals, 0.0)
    if classes == 2 and totals[:2].all():
        shares[np.arange(len(totals)) != totals[:2].argmin()] = 0
    return shares[actual] * labelled


def confusion_matrix(
    truth: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray | None = None,
    threshold: Cutoff = EVEN,
) -> np.ndarray:
    """The weight of each true class (row) and predicted class (column).

    The matrix is square, with one more row if the truth has classes unknown to the model.
    """
    actual, labelled = labels_of(np.asarray(truth, dtype=np.float64))
    classes = probabilities.shape[1]
    rows = max(classes, actual.max(initial=0) + 1)
    cells = actual * classes + choose(probabilities, threshold)
    amounts = labelled if weights is None else labelled * weights
    return np.bincount(cells, amounts, rows * classes).reshape(rows, classes)
