"""The split of data with a file of ``labels``, which moves no example that had a label before.

The data is first split as it stands. An example that the file adds then goes where its group or
its duplicate went. Any other goes by a hash of its id, so that later labels do not move it either.
One that was chosen is harder than most, and is only trained on. One that was drawn at random
beside those is held out.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.data.splits import FREE, Split
from rung.settings import Settings
from rung.task import Raw, Sources, Task
from rung.workflows.train.splitting import SplitData, divide, read_resolved

_NOWHERE, _TRAIN, _TRAIN_DEV, _DEV, _TEST, _FIRST_FOLD = range(-1, 5)
_MIN_NOT_CHOSEN = 10


def read_and_split(
    sources: Sources, settings: Settings, *, tested: bool
) -> tuple[Task, Settings, SplitData]:
    """Read the data with any file of labels, and split it. The settings have the split resolved."""
    before = None
    if labels := settings.labels:
        with suppress(RungError):  # Data with too few labels of its own has no split to keep.
            _, resolved, before = read_and_split(
                sources, settings.changed(labels=None), tested=tested
            )
            settings = resolved.changed(labels=labels)
    kind, raw, settings, dependence = read_resolved(sources, settings, tested=tested)
    divided = divide(raw, settings, dependence, tested=tested)
    if raw.train_only is None or divided.raw.times is not None:
        return kind, settings, divided
    if before is None:
        others = raw.usable & ~raw.train_only
        if np.count_nonzero(others) < _MIN_NOT_CHOSEN:
            raise RungError(
                f"Only {others.sum()} labelled examples were not chosen by rung suggest, and the "
                f"chosen ones would bias the scores. Label at least {_MIN_NOT_CHOSEN} at random."
            )
        before = divide(replace(raw, usable=others), settings, dependence, tested=tested)
    return kind, settings, replace(divided, split=_extended(before, divided, settings.seed))


def _extended(before: SplitData, now: SplitData, seed: int) -> Split:
    """The split ``before``, with a part for each example that is new in ``now``."""
    raw, earlier = now.raw, _parts(before)
    assert raw.train_only is not None and raw.held_out is not None
    keys, known = _keys(raw), pd.Series(earlier, _keys(before.raw))
    parts = known[~known.index.duplicated()].reindex(keys, fill_value=_NOWHERE).to_numpy(copy=True)
    parts[~raw.usable] = _NOWHERE
    new = np.flatnonzero(raw.usable & (parts == _NOWHERE) & (raw.given == FREE))
    units = np.arange(len(parts)) if now.units is None else now.units

    sizes = np.bincount(earlier[(earlier != _NOWHERE) & (before.raw.given == FREE)])
    held_sizes = np.append(0, sizes[1:]) if sizes[1:].any() else sizes
    hashes = pd.util.hash_array((f"{seed} " + keys[new]).to_numpy(object)) / 2.0**64
    usual, held = (np.searchsorted(s.cumsum()[:-1] / s.sum(), hashes) for s in (sizes, held_sizes))
    drawn = np.where(raw.train_only[new], _TRAIN, np.where(raw.held_out[new], held, usual))
    first = pd.Series(drawn).groupby(units[new]).transform("first").to_numpy()
    of_unit = pd.Series(parts).groupby(units).transform("max").to_numpy()[new]
    parts[new] = np.where(of_unit == _NOWHERE, first, of_unit)

    def rows(*codes: int) -> np.ndarray:
        return np.flatnonzero(np.isin(parts, codes))

    folds = range(_FIRST_FOLD, _FIRST_FOLD + len(before.split.folds))
    method = before.split.method
    if chosen := np.count_nonzero(raw.train_only & (parts == _TRAIN)):
        method += f", {chosen:,} chosen examples only in training"
    held_out = rows(_TRAIN_DEV), rows(_DEV, *folds), rows(_TEST)
    return Split(rows(_TRAIN, *folds), *held_out, tuple(map(rows, folds)), method)


def _parts(data: SplitData) -> np.ndarray:
    """The code of each example's part."""
    split, parts = data.split, np.full(len(data.raw.given), _NOWHERE)
    for code, rows in enumerate(
        (split.train, split.train_dev, split.dev, split.test, *split.folds)
    ):
        parts[rows] = code
    return parts


def _keys(raw: Raw) -> pd.Index:
    """Each example's source, and its id or else its place there."""
    places = pd.Series(raw.given).groupby(raw.given).cumcount().to_numpy()
    ids = np.where(raw.given == FREE, raw.examples().ids.astype(str), places.astype(str))
    return pd.Index(raw.given.astype(str), dtype=object) + " " + pd.Index(ids, dtype=object)
