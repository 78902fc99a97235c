"""Collecting a column chunk by chunk, in its most compact form.

Values go into one buffer for each column, in memory or in a cache, so a large table is never held
twice.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rung.data.cache import Store, put
from rung.data.reading.cells import Cells, as_numpy, as_text
from rung.data.reading.numbers import MAX_WORDS, Numbers, parse_numbers
from rung.data.table import Column

_LOOSE_PIECES, _LOOSE_BYTES = 32, 1 << 16  # of a column's distinct cells, before they are stored
MAX_HASHED = 1 << 20


@dataclass(frozen=True, eq=False)
class Levels:
    """A column as its distinct cells, and each row's index among them; -1 is a missing value."""

    cells: pa.Array
    codes: np.ndarray
    categorical: bool = False  # The source itself says so.

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> "Levels":
        codes, distinct = pd.factorize(values)
        whole = np.all(distinct % 1 == 0) and np.all(np.abs(distinct) < 2**63)
        cells = as_text(pa.array(distinct.astype(np.int64) if whole else distinct))
        return cls(cells, codes.astype(np.int32))

    @classmethod
    def of_column(cls, column: Column) -> "Levels":
        if column.values.dtype.kind == "f":
            return cls.of_numbers(column.values)
        return cls(pa.array(list(column.levels), pa.string()), column.values)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]

    def spread(self, values: np.ndarray, missing: float) -> np.ndarray:
        """From a value for each level to a value for each row."""
        return np.append(values, np.array(missing, values.dtype))[self.codes]

    def numbers(self) -> Numbers:
        parsed = parse_numbers(self.cells)
        values, tags = self.spread(parsed.values, np.nan), self.spread(parsed.tags, 0)
        return replace(parsed, values=values, tags=tags)


class Spool:
    """An array that is filled from its start: ``space``, or else a buffer that grows."""

    def __init__(self, dtype: type, space: np.ndarray | None = None) -> None:
        self.dtype, self.space, self.buffer, self.count = dtype, space, bytearray(), 0

    def add(self, values: np.ndarray) -> None:
        if self.space is None:
            self.buffer += values.data
        else:
            put(self.space[self.count : self.count + len(values)], values)
        self.count += len(values)

    def view(self) -> np.ndarray:
        """A buffer cannot grow while this lives."""
        if self.space is None:
            return np.frombuffer(self.buffer, self.dtype)
        return self.space[: self.count]


class NumberGatherer:
    """Collects a column's chunks as parsed numbers."""

    def __init__(self, values: Spool, tags: Spool) -> None:
        self.values, self.tags = values, tags
        self.words: dict[str, None] = {}
        self.units: frozenset[str] = frozenset()
        self.currencies: frozenset[str] = frozenset()

    def add(self, cells: Cells) -> None:
        numbers = parse_numbers(cells)
        self.values.add(numbers.values)
        self.tags.add(numbers.tags)
        if len(self.words) < MAX_WORDS:
            self.words.update(dict.fromkeys(numbers.words))
        if len(self.units) < MAX_WORDS:
            self.units |= numbers.units
        self.currencies |= numbers.currencies

    def result(self) -> Numbers:
        values, tags = self.values.view(), self.tags.view()
        return Numbers(values, tags, tuple(self.words), self.units, self.currencies)


class LevelGatherer:
    """Collects a column's chunks as codes into its distinct cells.

    Keeps each chunk's distinct cells, of ``size`` bytes in all, and merges them at the end.
    """

    def __init__(self, codes: Spool, store: Store) -> None:
        self.codes, self.store = codes, store
        self.count, self.size, self.categorical = 0, 0, False
        self.stored: list[pa.Array] = []
        self.loose = [pa.array([""], pa.large_string())]

    def add(self, cells: Cells) -> None:
        self.categorical |= isinstance(cells, pa.DictionaryArray)
        distinct = as_text(cells).dictionary_encode()
        self.codes.add(as_numpy(distinct.indices) + np.int32(self.count + 1))
        self.count += len(distinct.dictionary)
        self.size += distinct.dictionary.nbytes - 4 * len(distinct.dictionary)
        self.loose.append(distinct.dictionary.cast(pa.large_string()))
        if (
            len(self.loose) > _LOOSE_PIECES
            or sum(part.nbytes for part in self.loose) > _LOOSE_BYTES
        ):
            self.stored.append(self.store.held_cells(pa.concat_arrays(self.loose)))
            self.loose = []

    def result(self) -> Levels:
        """The codes are rewritten, so call this once."""
        cells = pa.chunked_array([*self.stored, *self.loose])
        if not pc.all(pc.string_is_ascii(cells)).as_py():
            cells = pc.utf8_normalize(cells, "NFC")
        places, distinct = _factorise(cells)  # The empty cell is first, and so becomes -1.
        put(codes := self.codes.view(), places[codes] - 1)
        return Levels(self.store.held_cells(distinct)[1:], codes, self.categorical)


def _factorise(cells: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each cell's place among the distinct cells, and those in the order of their first use.

    Hashing is quicker, but Arrow's table takes up to 150 bytes a cell, and sorting a fifth of that.
    """
    if len(cells) <= MAX_HASHED:
        merged = cells.dictionary_encode().chunks
        return np.concatenate([as_numpy(part.indices) for part in merged]), merged[-1].dictionary
    places = pd.factorize(as_numpy(pc.rank(cells, tiebreaker="dense")))[0].astype(np.int32)
    is_first = np.diff(np.maximum.accumulate(places), prepend=-1) > 0
    return places, cells.filter(is_first).combine_chunks()


class CellGatherer:
    """Collects a column's untyped cells.

    Those of a text file lose their outer spaces, and an empty one is missing.
    """

    def __init__(self, from_text: bool) -> None:
        self.from_text = from_text
        self.parts: list[pd.Series] = []

    def add(self, cells: Cells) -> None:
        if self.from_text and isinstance(cells, pa.Array):
            text = as_text(cells)
            cells = pc.if_else(pc.equal(text, ""), None, text)
        if isinstance(cells, pa.Array):
            self.parts.append(cells.to_pandas(integer_object_nulls=True))
        else:
            self.parts.append(pd.Series(cells, dtype=object))

    def result(self) -> pd.Series:
        parts = [part for part in self.parts if len(part)]
        if len({str(part.dtype) for part in parts}) > 1:
            parts = [part.astype(object) for part in parts]
        return pd.concat(parts, ignore_index=True) if parts else pd.Series([], dtype=object)
