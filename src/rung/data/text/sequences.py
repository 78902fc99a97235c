"""Sequences of token numbers, stored end to end."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Tokenised:
    """Sequences of token numbers, of any lengths.

    Sequence i is ``ids[starts[i]:starts[i + 1]]``.
    """

    ids: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, sequences: Iterable[Sequence[int]]) -> Self:
        listed = list(sequences)
        ids = np.fromiter(chain.from_iterable(listed), np.int32)
        return cls.of_lengths(ids, [len(sequence) for sequence in listed])

    @classmethod
    def of_lengths(cls, ids: np.ndarray, lengths: Sequence[int] | np.ndarray) -> Self:
        return cls(ids, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def joined(cls, parts: Sequence["Tokenised"]) -> Self:
        if not parts:
            return cls.of([])
        lengths = np.concatenate([part.lengths for part in parts])
        return cls.of_lengths(np.concatenate([part.ids for part in parts]), lengths)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def owners(self) -> np.ndarray:
        """For each token, its sequence."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int | np.integer) -> np.ndarray:
        return self.ids[self.starts[row] : self.starts[row + 1]]

    def taken(self, rows: np.ndarray, most: int | None = None) -> Self:
        """The sequences ``rows``, each cut after ``most`` tokens."""
        lengths = self.lengths[rows] if most is None else np.minimum(self.lengths[rows], most)
        return self.of_lengths(self.ids[ranges(self.starts[rows], lengths)], lengths)

    def cut(self, most: int) -> Self:
        return self.taken(np.arange(len(self)), most)

    def padded(self, rows: np.ndarray, fill: int = 0) -> np.ndarray:
        """int64 ``[rows, longest]``, and at least one column."""
        chosen = self.taken(rows)
        block = np.full((len(rows), chosen.lengths.max(initial=1)), fill, np.int64)
        block[np.arange(block.shape[1]) < chosen.lengths[:, None]] = chosen.ids
        return block

    def framed(self, first: int | None = None, last: int | None = None) -> Self:
        """With a token before each sequence, a token after it, or both."""
        ids, lengths = self.ids, self.lengths
        if first is not None:
            ids, lengths = np.insert(ids, self.starts[:-1], first), lengths + 1
        if last is not None:
            ids, lengths = np.insert(ids, np.cumsum(lengths), last), lengths + 1
        return self.of_lengths(ids, lengths)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each start and the numbers after it, one range after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def span_indices(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Index a batch of spans.

    ``[spans, longest]``: the places in each span, padded with its first, and which are its.
    """
    places = starts[:, None] + np.arange((ends - starts).max(initial=1))
    inside = places < ends[:, None]
    return np.where(inside, places, starts[:, None]), inside


@dataclass(frozen=True, eq=False)
class Pieces:
    """Spans of a flat array, each a part of one example, in the examples' order."""

    owners: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, starts: np.ndarray, ends: np.ndarray, most: int | np.ndarray) -> Self:
        """Each example in as few even pieces as have at most ``most`` places."""
        lengths = ends - starts
        counts = -(-lengths // most)
        owners = np.repeat(np.arange(len(starts)), counts)
        part = ranges(np.zeros_like(counts), counts)
        first, last = (
            starts[owners] + lengths[owners] * n // counts[owners] for n in (part, part + 1)
        )
        return cls(owners, first, last)

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def belonging(self, rows: np.ndarray) -> np.ndarray:
        """The pieces of ``rows``, in their order."""
        first = np.searchsorted(self.owners, rows)
        return ranges(first, np.searchsorted(self.owners, rows, side="right") - first)
