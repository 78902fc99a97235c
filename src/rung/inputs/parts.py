"""Index arrays for the training, dev and test sources, once their examples are concatenated."""

from collections.abc import Iterable

import numpy as np

from rung.task import Sources


def given_in(sources: Sources, sizes: Iterable[int]) -> np.ndarray:
    """``Raw.given``, for sources with so many examples."""
    return np.repeat([code for code, _ in sources.parts()], list(sizes))


def places_in(sizes: Iterable[int]) -> np.ndarray:
    """Each example's place in its own source."""
    return np.concatenate([np.arange(size) for size in sizes])
