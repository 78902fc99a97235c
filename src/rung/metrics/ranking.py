"""ROC AUC and average precision: rank the examples once, then take weighted cumulative sums.

A bootstrap draw does not sum again. It moves the score by each example's influence, the
derivative of the score by that example's weight, which for AUC gives DeLong's variance.
DeLong, DeLong and Clarke-Pearson (1988); Jaeckel, The Infinitesimal Jackknife (1972).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rung.metrics.metric import Sums, defined_mean, ratio
from rung.metrics.sample import Sample


@dataclass(frozen=True, eq=False)
class Ranking:
    """The examples ranked by their score for one class against the rest.

    Only the positives' scores are thresholds that matter. From the top down, an odd level is one
    such score, and an even level is all that lies between two of them.
    """

    levels: np.ndarray
    positive: np.ndarray
    size: int

    @classmethod
    def of(cls, positive: np.ndarray, scores: np.ndarray) -> Self:
        thresholds = np.unique(-scores[positive])
        above = np.searchsorted(thresholds, -scores)
        tied = np.append(thresholds, np.inf)[above] == -scores
        return cls((2 * above + tied).astype(np.int32), positive, 2 * len(thresholds) + 1)

    def tables(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """AUC and average precision [2], and their influence by (negative or positive, level)."""
        negatives, positives = np.bincount(self.cells, weights, 2 * self.size).reshape(2, -1)
        positive, negative = positives.sum(), negatives.sum()
        if not (positive > 0 and negative > 0):
            return np.full(2, np.nan), np.zeros((2 * self.size, 2))
        hits, alarms = positives.cumsum(), negatives.cumsum()

        negatives_below = 1 - (alarms - negatives / 2) / negative
        positives_above = (hits - positives / 2) / positive
        area = positives @ negatives_below / positive
        on_area = [(positives_above - area) / negative, (negatives_below - area) / positive]

        # An example counts in the precision at its own level and at every level below.
        precision = ratio(hits, hits + alarms, 0.0)
        mean = positives @ precision / positive
        pull = ratio(positives, hits + alarms, 0.0)
        loss, gain = (pull * np.stack([precision, 1 - precision]))[:, ::-1].cumsum(axis=1)[:, ::-1]
        on_mean = [-loss / positive, (precision - mean + gain) / positive]

        influence = np.column_stack([np.concatenate(on_area), np.concatenate(on_mean)])
        return np.clip([area, mean], 0, 1), influence

    def optimism(self, weights: np.ndarray) -> float:
        """What average precision gains because each positive counts in its own precision."""
        negatives, positives = np.bincount(self.cells, weights, 2 * self.size).reshape(2, -1)
        if not positives.any():
            return np.nan
        hits, tried = positives.cumsum(), (positives + negatives).cumsum()
        self_weight = weights[self.positive] @ weights[self.positive] / positives.sum()
        precision = ratio(hits, tried, 0.0)
        mean = float(positives @ precision / positives.sum())
        others = ratio((hits - self_weight).clip(min=0), (tried - self_weight).round(9), mean)
        return mean - float(positives @ others / positives.sum())

    @property
    def cells(self) -> np.ndarray:
        return self.levels + self.size * self.positive


@dataclass(frozen=True, eq=False)
class Rankings:
    """The positive class's ranking, or every class's. The statistics are their mean scores."""

    rankings: tuple[Ranking, ...]
    labelled: np.ndarray

    def total(self, weights: np.ndarray) -> np.ndarray:
        weights = weights * self.labelled
        return defined_mean(np.column_stack([r.tables(weights)[0] for r in self.rankings]))

    def optimism(self, weights: np.ndarray) -> float:
        by_class = [ranking.optimism(weights * self.labelled) for ranking in self.rankings]
        return float(defined_mean(np.array(by_class)))

    def redraw(self, sample: Sample) -> np.ndarray:
        weights = sample.weights * self.labelled
        influence = np.zeros((len(weights), 2))
        scores = []
        for ranking in self.rankings:
            score, table = ranking.tables(weights)
            influence += table.take(ranking.cells, axis=0)
            scores.append(score)
        defined = max(np.isfinite(scores)[:, 0].sum(), 1)
        # Weighted influences sum to zero, so a draw's sum is its distance from the score.
        moves = Sums.of(influence * self.labelled[:, None] / defined).redraw(sample)
        return defined_mean(np.transpose(scores)) + moves


def collect_rankings(truth: np.ndarray, probabilities: np.ndarray) -> Rankings:
    """Rank the examples by the positive class's probability, or by each class's."""
    classes = [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1])
    rankings = tuple(Ranking.of(truth == index, probabilities[:, index]) for index in classes)
    return Rankings(rankings, ~np.isnan(truth))


def auc(totals: np.ndarray) -> np.ndarray:
    """The area under the ROC curve."""
    return totals[..., 0]


def average_precision(totals: np.ndarray) -> np.ndarray:
    """The area under the precision-recall curve, without interpolation."""
    return totals[..., 1]
