"""A column of free text among others, turned into a few numbers that the dense net can use.

The numbers are ridge regressions of the targets on the text's n-grams. As for rare levels, a
training row gets them from the folds that it is not in, so that no row sees its own label.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rung.data.table import Column, ColumnType, Table
from rung.data.text.ngrams import Ngrams, presence, rarity, weighted

FOLDS, MOST_NGRAMS, MOST_ROWS, PENALTY = 5, 100_000, 100_000, 1.0
_NGRAMS = Ngrams(words=2, characters=0)


@dataclass(frozen=True, eq=False)
class TextScores:
    """``weights`` is ``[n-grams, scores]``, the mean of the folds' regressions."""

    name: str
    ngrams: Ngrams
    rarity: np.ndarray
    weights: np.ndarray

    @classmethod
    def fitted(
        cls, column: Column, train: np.ndarray, response: np.ndarray, folds: np.ndarray
    ) -> tuple[Self, np.ndarray] | None:
        """The scorer and the scores of ``train``, or None if no two texts share a word."""
        from sklearn.linear_model import Ridge

        texts = list(np.array([*column.levels, ""], object)[column.values[train]])
        ngrams = _NGRAMS.fitted(texts[:: -(-len(texts) // MOST_ROWS)], MOST_NGRAMS)
        folds = folds % FOLDS
        if len(ngrams) == 1 or len(np.unique(folds)) < 2:
            return None
        counts = presence(ngrams.encode(texts), len(ngrams))
        inputs, scores, each = weighted(counts, rarity(counts)), np.zeros(response.shape), []
        # A new text is scored by n-grams that two others share. So must a training text be.
        as_new = weighted(counts, rarity(counts) * (counts.getnnz(axis=0) > 2))
        for fold in np.unique(folds):
            others = np.flatnonzero(folds != fold)
            others = others[:: -(-len(others) // MOST_ROWS)]
            ridge = Ridge(PENALTY, fit_intercept=False, solver="sparse_cg", tol=1e-3)
            each.append(
                ridge.fit(inputs[others], response[others]).coef_.reshape(-1, len(ngrams)).T
            )
            scores[folds == fold] = as_new[folds == fold] @ each[-1]
        weights = np.ascontiguousarray(np.mean(each, axis=0), np.float32)
        return cls(column.type.name, ngrams, rarity(counts), weights), scores

    @classmethod
    def restored(cls, name: str, place: int, tensors: Mapping[str, Tensor]) -> Self:
        hashes, rare, weights = (tensors[key].numpy() for key in _keys(place))
        return cls(name, replace(_NGRAMS, hashes=hashes), rare, weights)

    def tensors(self, place: int) -> dict[str, Tensor]:
        arrays = self.ngrams.hashes, self.rarity, self.weights
        return dict(zip(_keys(place), map(torch.from_numpy, arrays), strict=True))

    @property
    def names(self) -> list[str]:
        count = self.weights.shape[1]
        return [f"{self.name} (text score{f' {n + 1}' * (count > 1)})" for n in range(count)]

    def scores(self, column: Column) -> np.ndarray:
        counts = presence(self.ngrams.encode([*column.levels, ""]), len(self.ngrams))
        return np.asarray(weighted(counts, self.rarity) @ self.weights, np.float64)[column.values]

    def replacing(self, table: Table, scores: np.ndarray | None = None) -> Table:
        """``table`` with the scores in the place of the text."""
        scores = self.scores(table.columns[self.name]) if scores is None else scores
        new = {
            n: Column(ColumnType(n, "number"), v) for n, v in zip(self.names, scores.T, strict=True)
        }
        columns: dict[str, Column] = {}
        for name, column in table.columns.items():
            columns |= new if name == self.name else {name: column}
        return replace(table, columns=columns)


def _keys(place: int) -> list[str]:
    return [f"text.{place}.{part}" for part in ("hashes", "rarity", "weights")]


def scored(
    tables: Sequence[Table],
    names: Sequence[str],
    train: np.ndarray,
    response: np.ndarray,
    folds: np.ndarray,
) -> tuple[tuple[TextScores, ...], list[Table]]:
    """A scorer for each of the columns ``names`` that can have one, and the tables with them."""
    scorers, (main, *others) = [], tables
    for name in names:
        if fitted := TextScores.fitted(main.columns[name], train, response, folds):
            scorer, held_out = fitted
            scores = scorer.scores(main.columns[name])
            scores[train] = held_out
            main, others = scorer.replacing(main, scores), [scorer.replacing(t) for t in others]
            scorers.append(scorer)
    return tuple(scorers), [main, *others]
