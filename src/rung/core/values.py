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
    """A one-dimensional array of objects, even if the items are sequences."""
    return np.fromiter(items, object)


def is_structured(values: np.ndarray) -> bool:
    """Whether ``values`` holds structured outputs, and not numbers."""
    return values.dtype == object


def all_finite(predictions: np.ndarray) -> bool:
    """Whether no prediction holds NaN or an infinity."""
    if not is_structured(predictions):
        return bool(np.isfinite(predictions).all())
    figures = (value for row in predictions for value in row.values() if isinstance(value, float))
    return all(map(math.isfinite, figures))


def weighted_mean(shares: Sequence[float], predictions: Iterable[np.ndarray]) -> np.ndarray:
    """The weighted mean of several networks' predictions. The shares add up to one."""
    if len(shares) == 1:
        (only,) = predictions
        return only
    return reduce(np.add, (share * p for share, p in zip(shares, predictions, strict=True)))


def flatten_values(values: np.ndarray) -> np.ndarray:
    """An array that can be stored as a tensor: structured values become the bytes of their JSON."""
    if not is_structured(values):
        return values
    return np.frombuffer(json.dumps(values.tolist()).encode(), np.uint8).copy()


def unflatten_values(stored: np.ndarray) -> np.ndarray:
    """The inverse of ``flatten_values``."""
    return object_array(json.loads(stored.tobytes())) if stored.dtype == np.uint8 else stored


def alike(first: Any, second: Any) -> bool:
    """Whether two pieces of JSON data are equal, but for errors of rounding."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(alike(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(alike, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-4, abs_tol=1e-6)
    return bool(first == second)


def as_cells(truth: np.ndarray) -> np.ndarray:
    """Labels as ``[examples, columns]``, in which two rows are equal just where the labels are."""
    return object_array(map(json.dumps, truth))[:, None] if is_structured(truth) else truth
