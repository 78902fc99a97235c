"""A small model's error on grouped or forward folds, over its error on random folds.

The model is a few extremely randomised trees (Geurts et al., 2006). Like a network they can learn
a row's neighbours by heart, and they need no tuning. The two errors are paired, row by row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from rung.data.grouping import joint_codes
from rung.diagnosis.independence.columns import Sample, SampledColumn

CLEAR_RATIO, CLEAR_Z = 1.1, 3.0
LARGE_RATIO, LARGE_Z = 1.25, 4.0
_MAX_ROWS, _MAX_INPUTS, _FOLDS, _TREES = 4_500, 30, 3, 8
_FORWARD = ((0.55, 0.7), (0.7, 0.85), (0.85, 1.0))
_TIME_BLOCKS, _MOVES_WITH_TIME = 30, 0.9
_SHRINKAGES = (0.2, 1.0, 4.0, 16.0, np.inf)
_NEGLIGIBLE = 0.005  # Of the target's variance. Two nearly perfect scores do not differ.


@dataclass(frozen=True)
class Ratio:
    """The ratio of two root mean squared errors. ``z`` is their difference in standard errors."""

    value: float = 1.0
    z: float = 0.0

    @property
    def is_clear(self) -> bool:
        return self.value >= CLEAR_RATIO and self.z >= CLEAR_Z

    @property
    def is_large(self) -> bool:
        """Whether it passes the higher threshold.

        That is the one for groups that no column names. Any cluster of rows is a little harder when
        it is held out whole, and that does not make it an entity.
        """
        return self.value >= LARGE_RATIO and self.z >= LARGE_Z


@dataclass(eq=False)
class FoldTest:
    """Compares a small model's error on grouped or forward folds with that on random folds.

    With ``distinct``, one row stands for its exact duplicates, as any split keeps those together.
    """

    sample: Sample
    distinct: bool
    _random: dict[bytes, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> np.ndarray:
        """Ranks, of the columns that tell most about the target."""
        columns = [column for column in self.sample.columns if not _is_row_id(column)]
        if len(columns) > _MAX_INPUTS:
            columns = sorted(columns, key=self._relevance, reverse=True)[:_MAX_INPUTS]
        ranks = [column.codes for column in columns] or [np.zeros(len(self.sample))]
        return np.column_stack(ranks).astype(np.float32)

    @cached_property
    def rows(self) -> np.ndarray:
        if not self.distinct:
            return np.arange(len(self.sample))
        cells = [column.codes for column in self.sample.columns if not _is_row_id(column)]
        codes = joint_codes(cells) if cells else np.arange(len(self.sample))
        return np.sort(np.unique(codes, return_index=True)[1])

    def grouped(self, groups: np.ndarray, *, by_id: bool = False) -> Ratio:
        """The error on folds of whole groups, over that on random folds.

        With ``by_id``, the model on random folds may also look up each group's mean error.
        """
        rng = np.random.default_rng(0)
        rows = self._whole_groups(groups, rng)
        codes = pd.factorize(groups[rows])[0]
        if len(rows) == 0 or codes.max() < _FOLDS:
            return Ratio()
        folds = rng.permutation(codes.max() + 1)[codes] % _FOLDS
        residuals, random_folds = self._on_random_folds(rows)
        random = _squares(residuals)
        if by_id:
            random = _less_group_means(residuals, random_folds, codes)
        return _ratio(_squares(self._out_of_fold(rows, folds)), random, codes)

    def forward(self, times: np.ndarray) -> Ratio:
        """The error on later rows, over that on random folds.

        Each of the last three stretches of time is predicted from all that came before it.
        """
        rows = self.rows
        if len(rows) > _MAX_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(rows, _MAX_ROWS, replace=False))
        places = pd.Series(times[rows]).rank(pct=True).to_numpy()
        later = places > _FORWARD[0][0]
        if later.all() or not later.any():
            return Ratio()
        # Trees answer beyond their range of time from its last few rows, which is noisy even
        # where nothing drifts. So they are also tried without the inputs that move with time.
        moving = np.abs(_correlations(self.inputs[rows], places)) >= _MOVES_WITH_TIME
        tries = [self.inputs, np.where(moving, 0, self.inputs)] if moving.any() else [self.inputs]
        losses = min((self._forward_losses(inputs, rows, places) for inputs in tries), key=np.sum)
        order = np.argsort(np.argsort(places[later], kind="stable"))
        blocks = order * _TIME_BLOCKS // len(order)
        random = _squares(self._on_random_folds(rows)[0])
        paired = _ratio(losses, random[later], blocks)
        # A random split reports the average row, and the later rows may be harder on any folds.
        overall = _ratio(losses, np.full(len(losses), random.mean()), blocks).value
        return Ratio(overall, paired.z) if paired.value < LARGE_RATIO <= overall else paired

    def _forward_losses(
        self, inputs: np.ndarray, rows: np.ndarray, places: np.ndarray
    ) -> np.ndarray:
        folds = [(places <= start, (places > start) & (places <= end)) for start, end in _FORWARD]
        return _squares(self._residuals(inputs, rows, folds))[places > _FORWARD[0][0]]

    def _relevance(self, column: SampledColumn) -> float:
        bins = column.codes * min(len(column.counts), 16) // len(column.counts)
        return between_share(bins, self.sample.outputs)[0]

    def _whole_groups(self, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Of many rows, those of some groups. Only where groups are large are they thinned too."""
        rows = self.rows
        if len(rows) <= _MAX_ROWS:
            return rows
        codes = pd.factorize(groups[rows])[0]
        count = codes.max() + 1
        kept = max(count * _MAX_ROWS / len(rows), 60)
        rows = rows[rng.permutation(count)[codes] < kept]
        return np.sort(rng.permutation(rows)[:_MAX_ROWS])

    def _on_random_folds(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if (key := rows.tobytes()) not in self._random:
            folds = np.random.default_rng(1).permutation(len(rows)) % _FOLDS
            self._random[key] = self._out_of_fold(rows, folds), folds
        return self._random[key]

    def _out_of_fold(self, rows: np.ndarray, folds: np.ndarray) -> np.ndarray:
        masks = [(folds != fold, folds == fold) for fold in range(_FOLDS)]
        return self._residuals(self.inputs, rows, masks)

    def _residuals(
        self, inputs: np.ndarray, rows: np.ndarray, folds: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> np.ndarray:
        """Of ``rows``, given each fold's masks of training and held-out rows.

        The predictions are shrunk towards the training mean as far as helps, as tuning would do.
        """
        inputs, outputs = inputs[rows], self.sample.outputs[rows]
        actual, predicted = np.zeros((2, *outputs.shape))
        for train, held_out in folds:
            if held_out.any():
                centred = outputs - outputs[train].mean(axis=0)
                actual[held_out] = centred[held_out]
                predicted[held_out] = _predict(inputs[train], centred[train], inputs[held_out])
        slope = np.sum(actual * predicted) / max(np.sum(predicted**2), 1e-12)
        return actual - np.clip(slope, 0, 1) * predicted


def _predict(inputs: np.ndarray, outputs: np.ndarray, asked: np.ndarray) -> np.ndarray:
    from sklearn.tree import ExtraTreeRegressor

    total = np.zeros((len(asked), outputs.shape[1]))
    for seed in range(_TREES):
        tree = ExtraTreeRegressor(min_samples_split=5, max_features=0.7, random_state=seed)
        tree.fit(inputs, outputs, check_input=False)
        total += tree.predict(asked, check_input=False).reshape(total.shape)
    return total / _TREES


def _correlations(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    columns, values = columns - columns.mean(axis=0), values - values.mean()
    return values @ columns / (np.linalg.norm(columns, axis=0) * np.linalg.norm(values)).clip(1e-9)


def group_means(codes: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Each group's mean, as [groups, outputs]. A code that does not occur has a mean of zero."""
    return _sums(codes, outputs) / np.bincount(codes).clip(1)[:, None]


def between_share(codes: np.ndarray, outputs: np.ndarray) -> tuple[float, float]:
    """The share of the outputs' variance that lies between groups beyond chance, and its z score.

    This is the intraclass correlation from a one-way analysis of variance.
    """
    rows, groups = len(codes), np.count_nonzero(np.bincount(codes))
    total = float(outputs.var(axis=0, ddof=1).sum())
    if not 1 < groups < rows or total <= 0:
        return 0.0, 0.0
    within = _squares(outputs - group_means(codes, outputs)[codes]).sum() / (rows - groups)
    share = 1 - within / total
    return share, share / np.sqrt(2 * (groups - 1) / ((rows - 1) * (rows - groups)))


def _is_row_id(column: SampledColumn) -> bool:
    return column.kind in ("id", "text") and len(column.counts) > 0.9 * len(column.values)


def _sums(codes: np.ndarray, values: np.ndarray, size: int = 0) -> np.ndarray:
    return np.column_stack([np.bincount(codes, column, size) for column in values.T])


def _squares(residuals: np.ndarray) -> np.ndarray:
    return (residuals**2).sum(axis=1)


def _less_group_means(residuals: np.ndarray, folds: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The losses once each row is corrected by its group's shrunk mean residual in other folds."""
    counted = np.column_stack([np.ones(len(codes)), residuals])
    cells = codes * _FOLDS + folds
    others = _sums(codes, counted)[codes] - _sums(cells, counted)[cells]
    tries: Sequence[np.ndarray] = [
        _squares(residuals - others[:, 1:] / (others[:, :1] + prior)) for prior in _SHRINKAGES
    ]
    return min(tries, key=np.sum)


def _ratio(held_out: np.ndarray, random: np.ndarray, clusters: np.ndarray) -> Ratio:
    """The z score is that of the clusters' log ratios, so that a few hard ones do not hide it."""
    value = np.sqrt((held_out.mean() + _NEGLIGIBLE) / (random.mean() + _NEGLIGIBLE))
    means = group_means(pd.factorize(clusters)[0], np.column_stack([held_out, random]))
    logs = np.log(means + random.mean() + _NEGLIGIBLE) @ [1, -1]
    error = logs.std() / np.sqrt(max(len(logs) - 1, 1))
    return Ratio(float(value), float(logs.mean() / max(error, 1e-12)))
