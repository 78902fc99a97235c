"""The examples behind a score: their weights, their groups, and bootstrap draws of the groups.

Groups are dealt at random into blocks, and a draw resamples the blocks. Blocks are as independent
as groups, so the variance is the same, while a draw's cost does not grow with the examples.
Efron and Tibshirani, An Introduction to the Bootstrap (1993).
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol, Self

import numpy as np

DRAWS = 1_000
MAX_BLOCKS = 2_000


class Statistics(Protocol):
    """Evidence that comes down to a vector, from which a formula makes a score."""

    def total(self, weights: np.ndarray) -> np.ndarray:
        """The vector under these weights."""

    def redraw(self, sample: "Sample") -> np.ndarray:
        """The vector in each of the sample's draws, one to a row."""


@dataclass(frozen=True, eq=False)
class Sample:
    """The weights and groups of the scored examples, with their bootstrap draws.

    ``groups`` numbers the ``group_count`` independent groups that carry any weight.
    """

    weights: np.ndarray
    groups: np.ndarray
    group_count: int
    seed: int
    redrawn: dict[Statistics, np.ndarray] = field(default_factory=dict, repr=False)

    @classmethod
    def of(
        cls, count: int, weights: np.ndarray | None, groups: np.ndarray | None, seed: int
    ) -> Self:
        """The sample of ``count`` examples.

        A lone group shows no spread between groups, so its examples count one by one.
        """
        weights = np.ones(count) if weights is None else np.asarray(weights, dtype=np.float64)
        counted = weights > 0
        codes = np.arange(counted.sum())
        if groups is not None:
            names, inverse = np.unique(np.asarray(groups)[counted], return_inverse=True)
            if 1 < len(names) < len(codes):
                codes = inverse
        numbered = np.zeros(count, dtype=np.intp)
        numbered[counted] = codes
        return cls(weights, numbered, int(codes.max(initial=0)) + 1, seed)

    @property
    def block_count(self) -> int:
        return min(self.group_count, MAX_BLOCKS)

    @cached_property
    def effective_size(self) -> float:
        """The number of equal groups that would be as precise as these."""
        sizes = self.by_group(np.ones(len(self.weights)))
        return float(sizes.sum() ** 2 / (sizes @ sizes)) if sizes.any() else 0.0

    @cached_property
    def blocks(self) -> np.ndarray:
        """Each example's block."""
        places = np.random.default_rng([self.seed, 0]).permutation(self.group_count)
        return (places % self.block_count)[self.groups]

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each draw picks each block: [draws, blocks]."""
        size = self.block_count
        picks = np.random.default_rng([self.seed, 1]).integers(size, size=(DRAWS, size))
        return np.array([np.bincount(row, minlength=size) for row in picks], dtype=np.float64)

    def drawn_weights(self, draw: int) -> np.ndarray:
        return self.weights * self.counts[draw, self.blocks]

    def draws_of(self, statistics: Statistics) -> np.ndarray:
        """``statistics.redraw``, worked out once however many metrics ask."""
        if statistics not in self.redrawn:
            self.redrawn[statistics] = statistics.redraw(self)
        return self.redrawn[statistics]

    def by_group(self, amounts: np.ndarray) -> np.ndarray:
        """Each group's weighted sum of ``amounts``."""
        return np.bincount(self.groups, self.weights * amounts, minlength=self.group_count)
