"""Rows made of other rows' cells, for permutation importance and for explanations."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from rung.data.cache import release
from rung.data.schema import Features, Field
from rung.inputs.table.table_views import owners, spans
from rung.task import Examples

_BACKGROUND_ROWS, _POOL = 64, 32


def background(
    fields: Sequence[Field], features: Features, train: np.ndarray, seed: int
) -> Features:
    """The background rows against which predictions are explained.

    Each column is sampled on its own, so that the run stores no whole row of the user's.

    The sample is at evenly spaced quantiles, which makes explanations steadier.
    """
    rng = np.random.default_rng(seed)
    numbers, codes = [], []
    for _, group in groupby(spans(fields), lambda placed: placed[0].source):
        placed = list(group)
        (_, first_numbers, first_codes), (_, last_numbers, last_codes) = placed[0], placed[-1]
        pool = rng.choice(train, _POOL * _BACKGROUND_ROWS)
        own_numbers = features.numbers[pool, first_numbers.start : last_numbers.stop]
        own_codes = features.codes[pool, first_codes.start : last_codes.stop]
        order = np.lexsort(np.hstack([own_numbers, own_codes]).T[::-1])
        rows = rng.permutation(order[_POOL // 2 :: _POOL])
        numbers.append(own_numbers[rows])
        codes.append(own_codes[rows])
        release()
    return Features(np.hstack(numbers), np.hstack(codes))


def mix_rows(
    fields: Sequence[Field],
    features: Features,
    rows: np.ndarray,
    donors: np.ndarray,
    mask: np.ndarray,
) -> Features:
    """``rows``, with the cells of ``donors`` in the columns where ``mask`` is true."""
    mask = mask[:, owners(fields)]
    of_numbers = np.repeat(mask, [len(field.scalers) for field in fields], axis=1)
    of_codes = mask[:, [field.codes > 0 for field in fields]]
    (numbers, codes), (other_numbers, other_codes) = features.of(rows), features.of(donors)
    np.copyto(numbers, other_numbers, where=of_numbers)
    np.copyto(codes, other_codes, where=of_codes)
    memorised = None if features.memorised is None else features.memorised[rows]
    return Features(numbers, codes, memorised=memorised)


def unlabelled_examples(*parts: Features) -> Examples:
    """The features ``parts`` concatenated, as examples without labels."""
    memorised = [
        np.zeros(len(part.numbers), bool) if part.memorised is None else part.memorised
        for part in parts
    ]
    numbers, codes = (
        np.vstack(a) for a in zip(*((p.numbers, p.codes) for p in parts), strict=True)
    )
    joined = Features(numbers, codes, memorised=np.concatenate(memorised))
    return Examples(joined, np.arange(len(joined.numbers)))
