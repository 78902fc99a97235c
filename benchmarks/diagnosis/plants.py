"""Ways to spoil a run. Each takes a pool, a strength and a random generator, and gives the call."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.diagnosis.pools import ROWS, Call, Pool, Rows


def _measures(table: pd.DataFrame) -> list[str]:
    return [name for name in table.select_dtypes("number") if table[name].nunique() > 8]


def _pixels(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).round().astype(np.uint8)


def _noisy(rows: Rows, deviations: float, rng: Generator) -> Rows:
    if rows.images:
        return replace(rows, x=_pixels(rng.normal(rows.x, deviations * rows.x.std())))
    return rows.adding(**{
        name: rng.normal(rows.x[name], deviations * rows.x[name].std())
        for name in _measures(rows.x)
    })  # fmt: skip


def settings(pool: Pool, given: dict[str, Any], rng: Generator) -> Call:
    return Call(pool.train, settings=given)


def leak(pool: Pool, blur: float, rng: Generator) -> Call:
    """A copy of the target, of which a share is another row's; or with noise, for numbers."""
    y = pool.train.y
    if pool.train.classes:
        copy = np.where(rng.random(len(y)) < blur, rng.permutation(y), y)
        return Call(pool.train.adding(status=[f"code {label}" for label in copy]))
    return Call(pool.train.adding(status=0.3 * rng.normal(y, 2 * blur * y.std()) + 7))


def copies(pool: Pool, share: float, rng: Generator) -> Call:
    count = round(share * len(pool.dev))
    return Call(pool.train, pool.dev[count:] + pool.train[:count])


def numbered(pool: Pool, by_target: bool, rng: Generator) -> Call:
    """Row numbers with holes, in a shuffled file, perhaps given out in the order of the target."""
    numbers = 1000 + np.cumsum(rng.integers(1, 4, len(pool.train)))
    places = np.argsort(pool.train.y, kind="stable") if by_target else rng.permutation(len(numbers))
    return Call(pool.train.adding(entry=numbers[np.argsort(places)]))


def rare(pool: Pool, times: float, rng: Generator) -> Call:
    """The rarest class is thinned until the commonest has ``times`` its examples."""
    rows = pool.train + pool.spare
    counts = pd.Series(rows.y).value_counts()
    kept = times**-1 * counts.max() / counts.min()
    return Call(rows[(rows.y != counts.idxmin()) | (rng.random(len(rows)) < kept)][:ROWS])


def wrong_labels(pool: Pool, share: float, rng: Generator) -> Call:
    classes, codes = np.unique(pool.train.y, return_inverse=True)
    moves = (rng.random(len(codes)) < share) * rng.integers(1, len(classes), len(codes))
    return Call(replace(pool.train, y=classes[(codes + moves) % len(classes)]))


def unlabelled(pool: Pool, share: float, rng: Generator) -> Call:
    y = pool.train.y.copy()
    y[rng.random(len(y)) < share] = np.nan
    return Call(replace(pool.train, y=y))


def few_dev(pool: Pool, count: int, rng: Generator) -> Call:
    return Call(pool.train, pool.dev[:count])


def moved(pool: Pool, deviations: float, rng: Generator) -> Call:
    """One of dev's columns is moved, or its images are brightened by a quarter as much."""
    dev = pool.dev
    if dev.images:
        return Call(pool.train, replace(dev, x=_pixels(dev.x + deviations * dev.x.std() / 4)))
    name = str(rng.choice(_measures(dev.x)))
    return Call(pool.train, dev.adding(**{name: dev.x[name] + deviations * dev.x[name].std()}))


def noisy_dev(pool: Pool, deviations: float, rng: Generator) -> Call:
    return Call(pool.train, _noisy(pool.dev, deviations, rng))


def narrow(pool: Pool, width: int, rng: Generator) -> Call:
    """The human level is a random forest's."""
    shape = {"channels": [width]} if pool.train.images else {"hidden": [width]}
    return Call(pool.train, settings=shape | {"human_error": pool.by_forest()[0]})


def by_heart(pool: Pool, count: int, rng: Generator) -> Call:
    """Few examples and long training, with nothing to restrain it."""
    given = {"epochs": 80, "dropout": 0.0, "weight_decay": 0.0, "trials": 1}
    given |= {"shift": 0.0} if pool.train.images else {"hidden": [192, 192]}
    return Call(pool.train[:count], settings=given)


def easy_dev(pool: Pool, share: float, rng: Generator) -> Call:
    """Dev has been pruned of a share of its examples: those that a forest misses most."""
    half = len(pool.dev) // 2 if len(pool.spare) < 2 * len(pool.dev) else len(pool.dev)
    easiest = np.argsort(pool.by_forest()[1][:half], kind="stable")[: round((1 - share) * half)]
    return Call(pool.train, pool.dev[np.sort(easiest)], pool.spare[half : 2 * half])


def jagged(pool: Pool, share: float, rng: Generator) -> Call:
    """A share of 40 district codes raise the target, and the nets read codes as plain numbers."""
    rows, codes = pool.train, rng.integers(40, size=len(pool.train))
    raised = np.isin(codes, rng.permutation(40)[: round(40 * share)])
    high = pd.Series(rows.y).value_counts().idxmin() if rows.classes else rows.y + 2 * rows.y.std()
    rows = replace(rows.adding(district=codes), y=np.where(raised, high, rows.y))
    return Call(rows, settings={"bins": 0})


def spoiled_group(pool: Pool, share: float, rng: Generator) -> Call:
    """One site's inputs, or the dim images, belong to other examples."""
    rows = pool.train
    count = round(share * len(rows))
    group = replace(rows[:count], y=rng.permutation(rows.y[:count]))
    if rows.images:
        rows = replace(group, x=group.x // 4) + rows[count:]
    else:
        others = rng.choice(["north", "south", "west"], len(rows) - count)
        rows = group.adding(site="east") + rows[count:].adding(site=others)
    return Call(rows[rng.permutation(len(rows))])


def demanding(pool: Pool, part: float, rng: Generator) -> Call:
    """A requirement for a part of a random forest's error."""
    error = part * pool.by_forest()[0]
    bar = f"rmse<={error:.4g}" if pool.metric == "rmse" else f"{pool.metric}>={1 - error:.4f}"
    return Call(pool.train, settings={"require": bar})
