"""The examples and slices that one model gets right and another wrong.

The search for slices looks for where one model's wins gather. That may only be where both models
guess, so a slice must also pass a paired test at the search's own bar: if each group's net gain s
is as likely to be a loss, (Σs)² / 2Σs² exceeds x with a chance of exp(−x) at most
(Hoeffding, 1963).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log

import numpy as np
import pandas as pd

from rung.diagnosis.conditions import Binned, bin_column
from rung.diagnosis.example_errors import ExampleErrors
from rung.diagnosis.slice_search import Losses, search
from rung.diagnosis.slices import MAX_CELLS, MAX_COLUMNS, MAX_EXAMPLES
from rung.metrics.sample import Sample


@dataclass(frozen=True)
class WonSlice:
    """A slice in which one model is clearly better, with its mean error and its rival's."""

    description: str
    examples: int
    error: float
    rival_error: float


@dataclass(frozen=True, eq=False)
class BinnedColumns:
    """The properties of the examples ``rows``, cut into bins once for all pairs of models."""

    rows: np.ndarray
    binned: Sequence[Binned]


def bin_properties(properties: pd.DataFrame, seed: int) -> BinnedColumns:
    """Bin the properties of a bounded random sample of the examples."""
    names = list(properties.columns)[:MAX_COLUMNS]
    most = min(max(MAX_CELLS // max(len(names), 1), 5_000), MAX_EXAMPLES)
    rows = np.sort(np.random.default_rng(seed).permutation(len(properties))[:most])
    return BinnedColumns(
        rows, [bin_column(str(name), properties[name].iloc[rows]) for name in names]
    )


def wins(model: ExampleErrors, rival: ExampleErrors) -> np.ndarray:
    """The positions at which ``model`` errs less, from the rival's worst mistake down."""
    rows = np.flatnonzero(model.errors < rival.errors)
    mine, theirs = (m.errors if m.badness is None else m.badness for m in (model, rival))
    return rows[np.argsort(mine[rows] - theirs[rows], kind="stable")]


def won_slices(
    model: ExampleErrors, rival: ExampleErrors, columns: BinnedColumns, sample: Sample, pairs: int
) -> tuple[WonSlice, ...]:
    """The slices where ``model`` is clearly better, allowing for the slices and ``pairs`` tried."""
    rows = columns.rows
    mine, theirs = model.errors[rows].astype(float), rival.errors[rows].astype(float)
    counted = np.isfinite(mine) & np.isfinite(theirs)
    mine, theirs = np.where(counted, mine, 0.0), np.where(counted, theirs, 0.0)
    sample = Sample.of(len(rows), sample.weights[rows] * counted, sample.groups[rows], sample.seed)
    gains = theirs - mine
    if not (columns.binned and np.any(sample.weights * gains > 0)):
        return ()
    slices = []
    for candidate in search(Losses.of(np.maximum(gains, 0), sample), columns.binned)[0]:
        mask = candidate.mask() & counted
        net = sample.by_group(gains * mask)
        if net.sum() > 0 and net.sum() ** 2 > 2 * (net @ net) * (candidate.bar + log(pairs)):
            weights = sample.weights * mask
            errors = (float(np.average(losses, weights=weights)) for losses in (mine, theirs))
            slices.append(WonSlice(candidate.describe(), int(mask.sum()), *errors))
    return tuple(slices)
