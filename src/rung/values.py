"""Arrays of truth and of predictions, with one entry an example.

Classes and numbers are floats, which an ensemble averages. An answer that varies in size, such as
a sentence or its tags, is *structured*: an array of objects, each of them plain JSON data. A
structured prediction is a dict, and comes from one network.
"""

import json
import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np


def object_array(items: Iterable[Any]) -> np.ndarray:
    return np.fromiter(items, object)


def is_structured(values: np.ndarray) -> bool:
    return values.dtype == object


def all_finite(predictions: np.ndarray) -> bool:
    if not is_structured(predictions):
        return bool(np.isfinite(predictions).all())
    figures = (value for one in predictions for value in one.values() if isinstance(value, float))
    return all(map(math.isfinite, figures))


def weighted_mean(shares: Sequence[float], each: Iterable[np.ndarray]) -> np.ndarray:
    """The weighted mean of several networks' predictions. The shares add up to one."""
    if len(shares) == 1:
        (only,) = each
        return only
    return reduce(np.add, (share * one for share, one in zip(shares, each, strict=True)))


def flatten_values(values: np.ndarray) -> np.ndarray:
    """An array that can be stored as a tensor: structured values become the bytes of their JSON."""
    if not is_structured(values):
        return values
    return np.frombuffer(json.dumps(values.tolist()).encode(), np.uint8).copy()


def unflatten_values(stored: np.ndarray) -> np.ndarray:
    return object_array(json.loads(stored.tobytes())) if stored.dtype == np.uint8 else stored


def alike(one: Any, other: Any) -> bool:
    """Whether two pieces of JSON data are equal, but for errors of rounding."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(alike(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(alike, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=1e-4, abs_tol=1e-6)
    return bool(one == other)


def as_cells(truth: np.ndarray) -> np.ndarray:
    """``[examples, columns]``, in which two rows are equal just where the labels are."""
    return object_array(map(json.dumps, truth))[:, None] if is_structured(truth) else truth
