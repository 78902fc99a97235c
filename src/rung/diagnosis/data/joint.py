"""A shift that no single column shows: can a classifier tell two sets apart?

This is the classifier two-sample test (Lopez-Paz and Oquab, 2017). The classifier is ridge
regression on the vectors' principal components, their squares and their products, so it sees
changes of mean, of spread and of correlation. It is scored on examples that it was not fitted on.
"""

from math import sqrt

import numpy as np
import pandas as pd

from rung.diagnosis.data.grid import Grid, projected, ranks
from rung.diagnosis.data.parts import CheckSetup, DataPart

_ROWS = 1_500
_WIDTH = 96
_CROSSED = 12
_MIN_ROWS = 15
_MAX_COLUMNS = 100
_MIN_RARE_LEVELS = 10


def two_sample_test(
    train: DataPart, other: DataPart, setup: CheckSetup
) -> tuple[float, float] | None:
    """The AUC of telling ``other`` from ``train``, and its standard errors above one half."""
    points, halves, units = [], [], []
    for part, rows in zip((train, other), _match_rows((train, other), setup), strict=True):
        groups = rows if part.groups is None else part.groups[rows]
        codes = pd.factorize(groups, use_na_sentinel=False)[0]
        half = codes % 2 == 0
        if min(half.sum(), (~half).sum()) < _MIN_ROWS or not part.vectors.shape[1]:
            return None
        points.append(projected(part.vectors[rows], _WIDTH, setup.seed))
        halves.append(half)
        units.append(len(codes) ** 2 / np.sum(np.bincount(codes) ** 2.0))
    features, half = _features(np.vstack(points).astype(np.float64)), np.concatenate(halves)
    is_other = np.repeat([False, True], [len(side) for side in points])
    auc = 0.0
    for fitted in (half, ~half):
        scores = _discriminant(features[fitted], is_other[fitted], features[~fitted])
        placed, wanted = ranks(scores[:, None])[:, 0], is_other[~fitted]
        auc += (0.5 + placed[wanted].mean() - placed[~wanted].mean()) / 2
    # The two halves share their luck, so they count as one.
    return float(auc), float(auc - 0.5) / sqrt((2 / units[0] + 2 / units[1]) / 12)


def _match_rows(parts: tuple[DataPart, DataPart], setup: CheckSetup) -> list[np.ndarray]:
    """Rows of each part, with as many rare levels in one as in the other.

    Levels that train has at most once may share one code in the vectors. Held-out examples have
    more of them for the sole reason that they are held out.
    """
    rng = np.random.default_rng(setup.seed)
    samples = [part.distinct(rng)[:_ROWS] for part in parts]
    counts = [pd.Series(np.zeros(len(rows), int)) for rows in samples]
    for name, column in parts[0].properties.select_dtypes("category").items():
        seen = column.value_counts()
        if (seen == 1).sum() < _MIN_RARE_LEVELS:
            continue
        for part, rows, count in zip(parts, samples, counts, strict=True):
            cells = part.properties[name].iloc[rows]
            count += (cells.notna() & ~cells.isin(seen.index[seen > 1])).to_numpy()
    shares = pd.concat([count.value_counts(normalize=True) for count in counts], axis=1)
    least = shares.fillna(0).min(axis=1)
    return [
        rows[(count.groupby(count).cumcount() < count.map(least) * len(rows)).to_numpy()]
        for rows, count in zip(samples, counts, strict=True)
    ]


def _features(points: np.ndarray) -> np.ndarray:
    points = points - points.mean(axis=0)
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    white = points @ axes / np.sqrt(variances.clip(0) + 1e-3 * variances.mean() + 1e-12)
    top = white[:, -_CROSSED:]
    first, second = np.triu_indices(top.shape[1], 1)
    quarters = [part for part in np.array_split(white**2, 4, axis=1) if part.size]
    energy = np.log(np.column_stack([part.mean(axis=1) for part in quarters]) + 1e-6)
    terms = np.hstack([white, np.abs(white), top[:, first] * top[:, second], energy])
    return ((terms - terms.mean(axis=0)) / (terms.std(axis=0) + 1e-6)).clip(-4, 4)


def _discriminant(features: np.ndarray, wanted: np.ndarray, new: np.ndarray) -> np.ndarray:
    centred = features - features.mean(axis=0)
    gram = centred.T @ centred + 2 * features.shape[1] * np.eye(features.shape[1])
    return new @ np.linalg.solve(gram, centred.T @ (wanted - wanted.mean()))


def changed_pair(train: DataPart, other: DataPart) -> tuple[str, str, float, float] | None:
    """The two columns whose rank correlation differs most, if clearly, and both its values."""
    matrices, noise = [], 0.0
    for part in (train, other):
        step = max(len(part) // _ROWS, 1)
        grid = Grid.of(part.properties.iloc[::step, :_MAX_COLUMNS])
        grid = grid.columns(np.flatnonzero(~grid.categorical))
        placed = ranks(grid.values)
        placed = placed / (np.linalg.norm(placed, axis=0) + 1e-12)
        matrices.append(placed.T @ placed)
        names, noise = grid.names, noise + 1 / len(grid)
    if len(names) < 2 or matrices[0].shape != matrices[1].shape:
        return None
    change = np.triu(np.abs(matrices[0] - matrices[1]), 1)
    a, b = np.unravel_index(change.argmax(), change.shape)
    if change[a, b] < max(0.15, 4.5 * sqrt(noise)):
        return None
    return names[a], names[b], float(matrices[0][a, b]), float(matrices[1][a, b])
