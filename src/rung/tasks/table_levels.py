"""The rare levels of a large category, described by the mean target of their examples.

With weights of its own, such a level lets a net learn its few examples by heart. Its mean is shrunk
towards the overall one (Micci-Barreca, 2001), and a training row gets the mean of other folds, so
that no row ever sees its own label.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rung.data.cache import blocks, copied, put, release
from rung.data.schema import Features, Field, RareLevels, Scaler, encode, level_keys
from rung.data.table import Column, Table
from rung.records import Head
from rung.tasks.labelled import Supervision
from rung.tasks.table_views import spans

_FOLDS, _PRIOR, _WIDEST, _FURTHEST = 10, 5.0, 8, 5.0


def encoded(
    fields: Sequence[Field],
    tables: Sequence[Table],
    train: np.ndarray,
    heads: Sequence[Head],
    labels: Supervision,
    groups: np.ndarray,
    seed: int,
) -> tuple[tuple[Field, ...], Features]:
    """The finished fields, and all rows encoded. Equal ``groups`` fall into one fold.

    ``train`` is sorted.
    """
    finished, held_out = list(fields), {}
    if large := [place for place, field in enumerate(fields) if field.rare]:
        response, folds = lessons(train, heads, labels, groups, seed)
        for place in large:
            column = tables[0].columns[fields[place].type.name]
            finished[place], numbers = _described(fields[place], column, train, response, folds)
            held_out[place] = tables[0].store.held(numbers)
            release()
    features = encode(finished, tables)
    own = [numbers for _, numbers, _ in spans(finished)]
    for span in blocks(tables[0].rows, features.width) if held_out else ():
        some = slice(*np.searchsorted(train, [span.start, span.stop]))
        block = copied(features.numbers[span])
        for place, numbers in held_out.items():
            block[train[some] - span.start, own[place]] = copied(numbers[some])
        put(features.numbers[span], block)
    return tuple(finished), features


def lessons(
    train: np.ndarray, heads: Sequence[Head], labels: Supervision, groups: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The targets of ``train`` as a few columns, and each row's fold."""
    codes, distinct = pd.factorize(groups[train])
    folds = np.random.default_rng(seed).permutation(len(distinct))[codes] % _FOLDS
    return _responses(heads, labels.targets[train], labels.weights[train]), folds


def _responses(heads: Sequence[Head], targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The targets as a few standardised columns, with 0 for a missing label.

    Many classes or targets are projected on random directions.
    """
    widths = [len(head.classes) if head.kind == "multiclass" else 1 for head in heads]
    width, rng = sum(widths), np.random.default_rng(0)
    directions = rng.normal(size=(width, _WIDEST)) if width > _WIDEST else np.eye(width)
    total = np.zeros((len(targets), directions.shape[1]))
    owned = np.split(directions, np.cumsum(widths)[:-1])
    for own, target, known in zip(owned, targets.T, weights.T > 0, strict=True):
        if known.any():
            part = own[target[known].astype(int)] if len(own) > 1 else target[known, None] * own
            total[known] += part - part.mean(axis=0)
    return (total / total.std(axis=0).clip(1e-9)).clip(-_FURTHEST, _FURTHEST)


def _described(
    field: Field, column: Column, train: np.ndarray, response: np.ndarray, folds: np.ndarray
) -> tuple[Field, np.ndarray]:
    """``field`` with its rare levels described, and the numbers for the rows ``train``."""
    codes, keys = pd.factorize(np.array(level_keys(column), dtype=object))
    levels = codes[column.values[train] + 1]
    rare = ~pd.Index(keys).isin(field.levels)
    counted = rare[levels]

    def sums(rows: np.ndarray) -> np.ndarray:
        own = levels[rows]
        amounts = (np.bincount(own, each[rows], len(keys)) for each in response.T)
        return np.column_stack([np.bincount(own, minlength=len(keys)), *amounts])

    whole, numbers = sums(counted), np.empty((len(train), 1 + response.shape[1]), np.float32)
    for fold in range(_FOLDS):
        rows = folds == fold
        numbers[rows] = _shrunk(whole - sums(rows & counted))[levels[rows]]
    seen = whole[:, 0] > 0
    values = tuple(map(tuple, _shrunk(whole[seen]).T.tolist()))
    parts = ["examples", *(f"mean {index}" for index in range(response.shape[1]))]
    scalers = tuple(Scaler(part, 0.0, 1.0, binned=False) for part in parts)
    return replace(field, scalers=scalers, rare=RareLevels(tuple(keys[seen]), values)), numbers


def _shrunk(sums: np.ndarray) -> np.ndarray:
    """The count becomes the share of trust that the level's own mean gets."""
    return (sums / (sums[:, :1] + _PRIOR)).round(3)
