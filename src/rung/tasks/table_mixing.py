"""Rows made of other rows' cells, by which a table's columns are weighed and explained."""

from collections.abc import Sequence

import numpy as np

from rung.data.cache import release
from rung.data.schema import Features, Field
from rung.task import Examples
from rung.tasks.labelled import Supervision
from rung.tasks.table_views import spans

_BACKGROUND_ROWS = 64


def background(
    fields: Sequence[Field], features: Features, train: np.ndarray, seed: int
) -> Features:
    """Each column is sampled on its own, so that the run stores no whole row of the user's."""
    rng = np.random.default_rng(seed)
    numbers, codes = [], []
    for _, own_numbers, own_codes in spans(fields):
        rows = rng.choice(train, _BACKGROUND_ROWS, replace=len(train) < _BACKGROUND_ROWS)
        numbers.append(features.numbers[rows, own_numbers])
        codes.append(features.codes[rows, own_codes])
        release()
    return Features(np.hstack(numbers), np.hstack(codes))


def mixed(
    fields: Sequence[Field],
    features: Features,
    rows: np.ndarray,
    donors: np.ndarray,
    mask: np.ndarray,
) -> Features:
    of_numbers = np.repeat(mask, [len(field.scalers) for field in fields], axis=1)
    of_codes = mask[:, [field.codes > 0 for field in fields]]
    (numbers, codes), (other_numbers, other_codes) = features.of(rows), features.of(donors)
    np.copyto(numbers, other_numbers, where=of_numbers)
    np.copyto(codes, other_codes, where=of_codes)
    return Features(numbers, codes)


def unlabelled(*parts: Features) -> Examples:
    joined = Features(
        np.vstack([one.numbers for one in parts]), np.vstack([one.codes for one in parts])
    )
    blank = np.zeros((len(joined.numbers), 0), np.float32)
    return Examples(Supervision(joined, blank, blank), np.arange(len(blank)))
