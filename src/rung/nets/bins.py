"""Binning a column for its piecewise-linear encoding: at quantiles, or as a tree would.

Gorishniy, Rubachev and Babenko (2022), "On embeddings for numerical features in tabular deep
learning". Edges are ``[columns, bins + 1]``. A column that needs fewer pieces repeats its last
edge, and a piece of no width encodes nothing.
"""

import numpy as np

MAX_ROWS = 16384
TREE_CANDIDATES = 255
TREE_RESPONSES = 4
SMALLEST_LEAF = 8


def evenly_spaced(rows: int, most: int = MAX_ROWS) -> np.ndarray:
    """The positions of at most ``most`` of ``rows`` rows: always the same ones, in order."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False, shuffle=False))


def pad_edges(edges: np.ndarray, bins: int) -> np.ndarray:
    """Repeat the last edge until there are ``bins + 1``."""
    return edges[np.minimum(np.arange(bins + 1), len(edges) - 1)]


def quantile_edges(column: np.ndarray, bins: int) -> np.ndarray:
    """Quantiles in which a common value, such as zero, counts for no more than one piece."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) <= bins + 1:
        return pad_edges(values, bins)
    commonest = np.sort(counts)[::-1][:bins]
    rest = len(column) - np.cumsum(commonest) + commonest
    piece = np.min(rest / np.arange(bins, 0, -1))
    mass = np.cumsum(np.minimum(counts, piece))
    inner = np.searchsorted(mass, np.arange(1, bins) * mass[-1] / bins)
    return pad_edges(values[np.unique(np.r_[0, inner, len(values) - 1])], bins)


def responses(targets: np.ndarray, weights: np.ndarray, outputs: int) -> np.ndarray:
    """Centred columns whose squared error a tree should lower; zero where a label is missing.

    Class indices become one-hot, for which squared error is Gini impurity. Many columns are
    projected on a few random directions, which keeps squared distances on average.
    """
    parts = []
    widest = outputs - targets.shape[1] + 1
    for target, weight in zip(targets.T, weights.T, strict=True):
        part = target[:, None].astype(float)
        if widest > 2 and np.isin(target, np.arange(widest)).all():
            part = (part == np.unique(target)).astype(float)
        mean = np.einsum("n,nk->k", weight, part) / max(weight.sum(), 1e-30)
        parts.append((part - mean) * (weight > 0)[:, None])
    stacked = np.hstack(parts)
    if stacked.shape[1] <= TREE_RESPONSES:
        return stacked
    directions = np.random.default_rng(0).normal(size=(stacked.shape[1], TREE_RESPONSES))
    return np.einsum("nk,kr->nr", stacked, directions)


def tree_edges(
    columns: np.ndarray, response: np.ndarray, weight: np.ndarray, bins: int
) -> np.ndarray:
    """Grow a best-first tree on the histogram of each of ``columns`` ([columns, n]), together.

    A leaf is a run of the candidate values, and an edge falls on the first value of each leaf.
    """
    candidates = np.array([quantile_edges(column, TREE_CANDIDATES) for column in columns])
    cells = TREE_CANDIDATES + 1
    amounts = np.vstack([np.ones_like(weight), weight, response.T * weight])
    sums = np.zeros((len(amounts), len(columns), cells + 1))  # of the cells before each cut
    for index, column in enumerate(columns):
        cell = np.searchsorted(candidates[index], column, side="right") - 1
        sums[:, index, 1:] = [np.bincount(cell, amount, cells).cumsum() for amount in amounts]
    left, right = sums.copy(), sums[:, :, -1:] - sums  # of each cut's two sides, within its leaf
    leaf = np.zeros(sums.shape[1:], dtype=int)  # the cut at which that leaf starts
    every, cuts = np.arange(len(columns)), np.arange(cells + 1)
    for _ in range(bins - 1):
        apart = ((left[2:] * right[1] - right[2:] * left[1]) ** 2).sum(0)
        gain = apart / np.maximum(left[1] * right[1] * (left[1] + right[1]), 1e-30)
        gain[np.minimum(left[0], right[0]) < SMALLEST_LEAF] = 0
        best = gain.argmax(1)
        split = (leaf == leaf[every, best, None]) & (gain[every, best, None] > 0)
        above = split & (cuts >= best[:, None])
        left -= left[:, every, best, None] * above
        right -= right[:, every, best, None] * (split & ~above)
        leaf = np.where(above, best[:, None], leaf)
    chosen = [values[np.r_[starts, -1]] for values, starts in zip(candidates, leaf, strict=True)]
    return np.array([pad_edges(np.unique(values), bins) for values in chosen])


def mean_encoding(column: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The mean over ``column`` of each piece, which rises from 0 to 1 between its two edges."""
    ordered = np.sort(column).astype(float)
    running = np.r_[0, ordered.cumsum()]
    below = np.searchsorted(ordered, edges)
    widths = np.diff(edges.astype(float))
    inside = np.diff(running[below]) - np.diff(below) * edges[:-1].astype(float)
    total = inside / np.where(widths > 0, widths, 1) + len(column) - below[1:]
    return np.where(widths > 0, total / len(column), 0)
