"""Verification: whether two images show one person, judged on the pairs of a set.

The truth is a person's name, and a prediction has a unit ``embedding``. A pair of strangers weighs
as the product of its images' weights. A pair of one person weighs as their geometric mean, since
the bootstrap draws a person as a whole.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rung.metrics.metric import Metric, ratio
from rung.metrics.ranking import Ranking

MAX_PAIRS = 30_000
"""Of each kind. Beyond that, a fixed sample stands for them."""
_PAIRS_OF_A_FAILURE = 0.1
"""The share of strangers that a person who is hard to tell is usually taken for."""


def embeddings(predictions: Any) -> np.ndarray:
    """The predictions' embeddings as one array."""
    return np.array([prediction["embedding"] for prediction in predictions], np.float32)


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pairs of images, each with its cosine similarity and whether it shows one person."""

    first: np.ndarray
    second: np.ndarray
    same: np.ndarray
    similarity: np.ndarray
    count: int

    @classmethod
    def of(cls, persons: Any, vectors: np.ndarray) -> Self:
        codes = np.unique(np.array(persons, str), return_inverse=True)[1]
        rng = np.random.default_rng(0)
        order, count = np.argsort(codes, kind="stable"), len(codes)
        ends = np.searchsorted(codes[order], codes[order], side="right")
        places = np.arange(count)
        genuine = _sample_pairs(places + 1, ends, rng)
        kinds = [genuine, _sample_pairs(ends, np.full(count, count), rng)]
        first, second = order[np.concatenate(kinds, axis=1)]
        similarity = (
            np.einsum("ij,ij->i", vectors[first], vectors[second]) if count else np.zeros(0)
        )
        return cls(first, second, codes[first] == codes[second], similarity.astype(float), count)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.same, self.similarity)

    def weighted(self, weights: np.ndarray) -> np.ndarray:
        both = weights[self.first] * weights[self.second]
        return np.where(self.same, np.sqrt(both), both)

    def auc(self, weights: np.ndarray) -> float:
        return float(self.ranking.tables(self.weighted(weights))[0][0])

    def accepted(self, weights: np.ndarray, same: bool, threshold: float) -> float:
        """The share accepted at ``threshold`` of one person's pairs, or of strangers'."""
        pair_weights = self.weighted(weights) * (self.same == same)
        return float(ratio(pair_weights @ (self.similarity > threshold), pair_weights.sum()))

    def threshold(self, false_accepts: float) -> float:
        """The lowest threshold that at most this share of the strangers' pairs exceed."""
        impostors = np.sort(self.similarity[~self.same])[::-1]
        return float(impostors[int(false_accepts * len(impostors))]) if len(impostors) else 1.0

    def misranked(self) -> np.ndarray:
        """For each image, the mean share of the other kind of pair that its own pairs are on the
        wrong side of. The mean over a set's pairs of one kind is 1 − AUC."""
        genuine, impostors = (np.sort(self.similarity[kind]) for kind in (self.same, ~self.same))
        above = 1 - np.searchsorted(impostors, self.similarity) / max(len(impostors), 1)
        below = np.searchsorted(genuine, self.similarity, side="right") / max(len(genuine), 1)
        wrong, by_kind = np.where(self.same, above * bool(len(impostors)), below), []
        for kind in (self.same, ~self.same):
            images = np.concatenate([self.first[kind], self.second[kind]])
            total = np.bincount(images, np.tile(wrong[kind], 2), self.count)
            by_kind.append(ratio(total, np.bincount(images, minlength=self.count), 0.0))
        return np.mean(by_kind, axis=0)


def _sample_pairs(starts: np.ndarray, ends: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[2, pairs]: each i with every j from ``starts[i]`` up to ``ends[i]``, or a sample of them."""
    totals = np.cumsum(ends - starts)
    count = int(totals[-1]) if len(totals) else 0
    picks = np.arange(count) if count <= MAX_PAIRS else rng.choice(count, MAX_PAIRS, False)
    first = np.searchsorted(totals, picks, side="right")
    return np.stack([first, ends[first] - (totals[first] - picks)])


def collect(truth: Any, predictions: Any) -> Pairs:
    """The pairs of a set of images."""
    return Pairs.of(list(truth), embeddings(predictions))


def pair_metrics(threshold: float) -> dict[str, Metric]:
    """AUC, and the accept rates at ``threshold``.

    ``recall`` and ``fpr`` are the shares accepted of one person's pairs and of strangers'.
    """

    def everyone(pairs: Pairs, _: np.ndarray) -> np.ndarray:
        return np.ones(pairs.count, bool)

    def accepted(name: str, same: bool) -> Metric:
        def value(pairs: Pairs, weights: np.ndarray) -> float:
            return pairs.accepted(weights, same, threshold)

        metric = Metric(name, collect, value, float(same), same, True, support=everyone)
        return metric if same else replace(metric, failure=_PAIRS_OF_A_FAILURE)

    auc = Metric("auc", collect, Pairs.auc, 1.0, True, True, support=everyone)
    auc = replace(auc, failure=_PAIRS_OF_A_FAILURE)
    return {"auc": auc, "recall": accepted("recall", True), "fpr": accepted("fpr", False)}
