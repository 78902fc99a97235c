"""The flag beside a column of measurements such as ``<5``: which side of its bound each lies on."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from rung.data.reading.cells import pack
from rung.data.reading.numbers import censoring
from rung.data.reading.sheet import Chunk, Sheet, WrappedSheet

CENSORED = ".censored"


def with_flags(sheet: Sheet, expected: Collection[str]) -> Sheet:
    """``sheet`` with the flags among the ``expected`` columns that it lacks."""
    absent = set(expected) - set(sheet.names)
    flagged = [at for at, name in enumerate(sheet.names) if name + CENSORED in absent]
    return _FlaggedSheet(sheet, flagged) if flagged else sheet


def flags_of(row: Mapping[str, Any], names: Collection[str]) -> dict[str, float]:
    """The flags among ``names`` for one row's cells."""
    measured = {flag: flag.removesuffix(CENSORED) for flag in names if flag.endswith(CENSORED)}
    return {
        flag: float(censoring(pack([row[name]]))[0])
        for flag, name in measured.items()
        if name in row
    }


class _FlaggedSheet(WrappedSheet):
    """``measured`` has the position of each flag's measurements."""

    def __init__(self, inner: Sheet, flagged: Sequence[int]) -> None:
        super().__init__(inner)
        self.measured = dict(enumerate(flagged, len(inner.names)))
        for flag, at in self.measured.items():
            self.names.append(inner.names[at] + CENSORED)
            self.within[at] = [*self.within.get(at, ()), flag]

    def chunks(self, wanted: Sequence[int]) -> Iterator[Chunk]:
        wanted = range(len(self.names)) if self.laid_out else wanted
        for chunk in self.inner_chunks(self.measured.get(at, at) for at in wanted):
            flags = (flag for flag in wanted if flag in self.measured)
            chunk |= {flag: pa.array(censoring(chunk[self.measured[flag]])) for flag in flags}
            yield {at: chunk[at] for at in wanted}
