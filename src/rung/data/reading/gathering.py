"""Collecting a column chunk by chunk, in its most compact form.

Values go into one growing buffer for each column, so a large table is never held twice.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rung.data.reading.cells import Cells, as_numpy, as_text
from rung.data.reading.numbers import MOST_WORDS, Numbers, parse_numbers


@dataclass(frozen=True, eq=False)
class Levels:
    """A column as its distinct cells, and each row's index among them; -1 is a gap."""

    cells: pa.Array
    codes: np.ndarray
    categorical: bool = False  # The source itself says so.

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]

    def spread(self, values: np.ndarray, gap: float) -> np.ndarray:
        """From a value for each level to a value for each row."""
        return np.append(values, np.array(gap, values.dtype))[self.codes]

    def numbers(self) -> Numbers:
        found = parse_numbers(self.cells)
        values, tags = self.spread(found.values, np.nan), self.spread(found.tags, 0)
        return Numbers(values, tags, found.words, found.units)


class NumberGatherer:
    def __init__(self) -> None:
        self.values, self.tags = bytearray(), bytearray()
        self.words: dict[str, None] = {}
        self.units: frozenset[str] = frozenset()

    def add(self, cells: Cells) -> None:
        numbers = parse_numbers(cells)
        self.values += numbers.values.data
        self.tags += numbers.tags.data
        if len(self.words) < MOST_WORDS:
            self.words.update(dict.fromkeys(numbers.words))
        if len(self.units) < MOST_WORDS:
            self.units |= numbers.units

    def result(self) -> Numbers:
        """A view of the buffers, which cannot grow while it lives."""
        values, tags = np.frombuffer(self.values), np.frombuffer(self.tags, np.uint8)
        return Numbers(values, tags, tuple(self.words), self.units)


class LevelGatherer:
    def __init__(self) -> None:
        self.codes, self.count, self.categorical = bytearray(), 0, False
        self.cells = [pa.array([""], pa.large_string())]

    def add(self, cells: Cells) -> None:
        self.categorical |= isinstance(cells, pa.DictionaryArray)
        distinct = as_text(cells).dictionary_encode()
        self.codes += (as_numpy(distinct.indices) + np.int32(self.count + 1)).data
        self.count += len(distinct.dictionary)
        self.cells.append(distinct.dictionary.cast(pa.large_string()))

    def result(self) -> Levels:
        cells = pa.concat_arrays(self.cells)
        if not pc.all(pc.string_is_ascii(cells)).as_py():
            cells = pc.utf8_normalize(cells, "NFC")
        merged = cells.dictionary_encode()  # The empty cell comes first, and so becomes -1.
        codes = (as_numpy(merged.indices) - 1)[np.frombuffer(self.codes, np.int32)]
        return Levels(merged.dictionary[1:], codes, self.categorical)


class CellGatherer:
    """Untyped cells. Those of a text file lose their outer spaces, and an empty one is missing."""

    def __init__(self, from_text: bool) -> None:
        self.from_text = from_text
        self.parts: list[pd.Series] = []

    def add(self, cells: Cells) -> None:
        if self.from_text:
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
