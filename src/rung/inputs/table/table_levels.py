"""Target encoding: the rare levels of a large category, by the mean target of their examples.

With weights of its own, such a level lets a net learn its few examples by heart. Its mean is shrunk
towards the overall one (Micci-Barreca, 2001), and a training row gets the mean of other folds, so
that no row ever sees its own label.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from rung.core.records import Head
from rung.data.cache import blocks, copy_to_memory, put, release
from rung.data.schema import Features, Field, RareLevels, Scaler, encode, level_keys
from rung.data.table import Column, Table
from rung.inputs.table.table_views import spans
from rung.targets.labelled import Supervision

_FOLDS, _PRIOR, _FURTHEST = 10, 5.0, 5.0
_MIN_MEANS, _MAX_MEANS, _MEAN_CELLS = 8, 32, 4_000_000


@dataclass(frozen=True, eq=False)
class Responses:
    """The labels of the sorted rows ``train``, from which inputs are described."""

    train: np.ndarray
    heads: Sequence[Head]
    labels: Supervision
    groups: np.ndarray
    seed: int

    @property
    def outputs(self) -> int:
        return sum(head.width for head in self.heads)

    @cached_property
    def folds(self) -> np.ndarray:
        """Each row's fold. Equal ``groups`` fall into one."""
        codes, distinct = pd.factorize(self.groups[self.train])
        return np.random.default_rng(self.seed).permutation(len(distinct))[codes] % _FOLDS

    def columns(self, most: int, subset: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The targets of ``train[some]`` as standardised columns, with 0 for a missing label.

        More than ``most`` outputs are projected on so many random directions.
        """
        rows, width, rng = self.train[subset], self.outputs, np.random.default_rng(0)
        targets, weights = self.labels.targets[rows], self.labels.weights[rows]
        directions = rng.normal(size=(width, most)) if width > most else np.eye(width)
        total = np.zeros((len(targets), directions.shape[1]))
        owned = np.split(directions, np.cumsum([head.width for head in self.heads])[:-1])
        for axes, target, known in zip(owned, targets.T, weights.T > 0, strict=True):
            if known.any():
                part = (
                    axes[target[known].astype(int)] if len(axes) > 1 else target[known, None] * axes
                )
                total[known] += part - part.mean(axis=0)
        return (total / total.std(axis=0).clip(1e-9)).clip(-_FURTHEST, _FURTHEST)


def target_encode(
    fields: Sequence[Field], tables: Sequence[Table], responses: Responses
) -> tuple[tuple[Field, ...], Features]:
    """The fields with their target encodings, and all rows encoded.

    A field that already has an encoding keeps its width.
    """
    finished, held_out, train = list(fields), {}, responses.train
    affordable = int(np.clip(_MEAN_CELLS // len(train), _MIN_MEANS, _MAX_MEANS))
    columns = lru_cache(1)(responses.columns)
    for place, field in enumerate(fields):
        if field.rare:
            response = columns(len(field.scalers) - 1 if field.scalers else affordable)
            column = field.column(tables[0])
            finished[place], numbers = _fit_means(field, column, train, response, responses.folds)
            held_out[place] = tables[0].store.held(numbers)
            release()
    features = encode(finished, tables)
    slices = [numbers for _, numbers, _ in spans(finished)]
    for span in blocks(tables[0].rows, features.width) if held_out else ():
        inside = slice(*np.searchsorted(train, [span.start, span.stop]))
        block = copy_to_memory(features.numbers[span])
        for place, numbers in held_out.items():
            block[train[inside] - span.start, slices[place]] = copy_to_memory(numbers[inside])
        put(features.numbers[span], block)
    return tuple(finished), features


def _fit_means(
    field: Field, column: Column, train: np.ndarray, response: np.ndarray, folds: np.ndarray
) -> tuple[Field, np.ndarray]:
    """``field`` with its rare levels described, and the numbers for the rows ``train``."""
    codes, keys = pd.factorize(np.array(level_keys(column), dtype=object))
    levels = codes[column.values[train] + 1]
    rare = ~pd.Index(keys).isin(field.levels)
    counted = rare[levels]

    def sums(rows: np.ndarray) -> np.ndarray:
        row_levels = levels[rows]
        amounts = (np.bincount(row_levels, targets[rows], len(keys)) for targets in response.T)
        return np.column_stack([np.bincount(row_levels, minlength=len(keys)), *amounts])

    whole, numbers = sums(counted), np.empty((len(train), 1 + response.shape[1]), np.float32)
    for fold in range(_FOLDS):
        rows = folds == fold
        numbers[rows] = _shrink(whole - sums(rows & counted))[levels[rows]]
    seen = whole[:, 0] > 0
    values = tuple(map(tuple, _shrink(whole[seen]).T.tolist()))
    parts = ["examples", *(f"mean {index}" for index in range(response.shape[1]))]
    scalers = tuple(Scaler(part, 0.0, 1.0, binned=False) for part in parts)
    return replace(field, scalers=scalers, rare=RareLevels(tuple(keys[seen]), values)), numbers


def _shrink(sums: np.ndarray) -> np.ndarray:
    """The count becomes the share of trust that the level's own mean gets."""
    return (sums / (sums[:, :1] + _PRIOR)).round(3)
