"""Target statistics of categories and of their pairs, as the inputs of trees.

A level is described by its count and by its mean target, shrunk towards the overall one
(Micci-Barreca, 2001). A training row gets the mean of other folds, or the trees would read its own
label from it. A category with many rows in each level needs no such care.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
import torch

from rung.nets.forest import LevelStatistics

PAIRED_COLUMNS = 16
_FOLDS, _PRIOR, _ROWS_A_LEVEL = 10, 2.0, 50
_UNIT = 1000  # the stored value of a mean of one standard deviation
_MAX_VALUE, _MAX_KEY, _MAX_PAIR_KEYS = 2**15 - 1, 2**31 - 1, 200_000


@dataclass(frozen=True, eq=False)
class _Group:
    """One column or pair: its table of ``keys`` and ``values``, and the training rows' values."""

    columns: tuple[int, int, int]
    keys: np.ndarray
    values: np.ndarray
    train: np.ndarray


@dataclass(frozen=True, eq=False)
class LevelEncoder:
    """Fits the statistics on a job's training rows.

    ``sizes`` counts each column's possible codes. ``response`` has the centred targets. Rows of
    equal ``groups`` fall into one fold.
    """

    codes: np.ndarray
    sizes: Sequence[int]
    response: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    def fit(
        self, columns: Sequence[int], pairs: int, seed: int
    ) -> tuple[LevelStatistics, np.ndarray, np.ndarray]:
        """The module, its outputs for the training rows, and which of those are worth a split."""
        module = LevelStatistics()
        if not columns:
            return module, np.empty((len(self.codes), 0), np.float32), np.empty(0, np.intp)
        owners, distinct = pd.factorize(self.groups)
        folds = np.random.default_rng(seed).permutation(len(distinct))[owners] % _FOLDS
        scaled = self.response / self.response.std(axis=0).clip(1e-9)
        amounts = np.vstack([self.weights, scaled.T * self.weights])
        singles = {column: self._group((column, column, 0), amounts, folds) for column in columns}
        groups = [*singles.values(), *self._best_pairs(singles, pairs, amounts, folds)]
        module.groups = torch.tensor([group.columns for group in groups], dtype=torch.int32)
        module.bounds = torch.tensor(np.cumsum([0, *(len(g.keys) for g in groups)])).int()
        module.keys = torch.from_numpy(np.concatenate([group.keys for group in groups]))
        module.values = torch.from_numpy(np.concatenate([group.values for group in groups]))
        useful = np.ones((len(groups), len(amounts)), bool)
        for mask, group in zip(useful, groups, strict=True):
            # A split on the count of common levels would take a new one for the rarest of them.
            mask[0] = self._has_rare_levels(group.columns, group.keys)
            if len(group.keys) == 2:  # Any one value that differs tells two levels apart.
                differences = np.ptp(group.values.astype(int), axis=0)
                differences[0] = 0
                mask[:] = np.arange(len(mask)) == differences.argmax()
        train = np.hstack([group.train for group in groups], dtype=np.float32)
        return module, train, np.flatnonzero(useful)

    def _group(
        self, columns: tuple[int, int, int], amounts: np.ndarray, folds: np.ndarray
    ) -> _Group:
        first, second, stride = columns
        row_keys = self.codes[:, first] + 1 + stride * (self.codes[:, second] + 1)
        levels, keys = pd.factorize(row_keys, sort=True)
        cells = levels * _FOLDS + folds
        sums = np.column_stack([np.bincount(cells, row, _FOLDS * len(keys)) for row in amounts])
        totals = sums.reshape(len(keys), _FOLDS, -1).sum(1)
        values = _shrink(totals)
        # Rows are counted, since a sum of class weights would tell of a row's own label.
        values[:, 0] = np.bincount(levels).clip(max=_MAX_VALUE)
        if not self._has_rare_levels(columns, keys):
            return _Group(columns, keys, values, values[levels])
        train = _shrink(totals[levels] - sums[cells])
        train[:, 0] = values[levels, 0] - 1
        return _Group(columns, keys, values, train)

    def _has_rare_levels(self, columns: tuple[int, int, int], keys: np.ndarray) -> bool:
        return bool(columns[2]) or len(self.codes) < _ROWS_A_LEVEL * len(keys)

    def _best_pairs(
        self, singles: dict[int, _Group], most: int, amounts: np.ndarray, folds: np.ndarray
    ) -> Iterator[_Group]:
        """The pairs of the largest categories that add most to their own two columns."""
        largest = sorted(singles, key=lambda column: -len(singles[column].keys))[:PAIRED_COLUMNS]
        paired = [column for column in largest if most and len(singles[column].keys) > 2]
        ranked: list[tuple[float, _Group]] = []
        for first, second in combinations(paired, 2):
            if (stride := self.sizes[first] + 1) * (self.sizes[second] + 1) <= _MAX_KEY:
                pair = self._group((first, second, stride), amounts, folds)
                means = [group.train[:, 1:] for group in (singles[first], singles[second], pair)]
                ranked.append((_added_variance(means, amounts[1:]), pair))
                ranked = sorted(ranked, key=lambda entry: -entry[0])[:most]
        room = _MAX_PAIR_KEYS
        for _, pair in ranked:
            if len(pair.keys) <= room:
                room -= len(pair.keys)
                yield pair


def _shrink(sums: np.ndarray) -> np.ndarray:
    """From total weights and targets to means, as whole numbers. The first is for the count."""
    values = _UNIT * sums / (sums[:, :1] + _PRIOR)
    return np.rint(values).clip(-_MAX_VALUE, _MAX_VALUE).astype(np.int16)


def _added_variance(means: Sequence[np.ndarray], targets: np.ndarray) -> float:
    """How much more of the targets a linear model explains with the last of three ``means``."""
    inputs = np.stack([values.T for values in means], 1) / _UNIT  # [targets, 3, n]
    gram = np.einsum("tin,tjn->tij", inputs, inputs) + np.eye(3)
    products = np.einsum("tin,tn->ti", inputs, targets)[..., None]
    without, whole = (
        np.sum(products[:, :size] * np.linalg.solve(gram[:, :size, :size], products[:, :size]))
        for size in (2, 3)
    )
    return float(whole - without)
