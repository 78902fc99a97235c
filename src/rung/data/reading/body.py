"""The rows of a laid-out sheet that are data: not blank, a second header, a footnote or a total.

When predicting, every row is owed an answer, so only what cannot be data is left out.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rung.core.errors import listing
from rung.data.reading.cells import Cells, as_numpy, as_text, count_with_noun, is_missing, pack
from rung.data.reading.numbers import Numbers, parse_numbers
from rung.data.reading.sheet import UNNAMED, Chunk, Sheet

TAIL_ROWS = 12
TOTAL = re.compile(
    r"(?:(?:grand )?totals?|sum|summe|gesamt|totale|totaal|итого|合计|总计|合計)"
    r"(?: ?\(.*\)| general| général)?:?",
    re.IGNORECASE,
)
FOOTNOTE = re.compile(r"```|[#*©]|(?:source|note)s?\b|\(?\d+ rows|.*: |(?:\S+ ){3}", re.IGNORECASE)


class Body:
    """A sheet's rows of data, in chunks.

    A last row that calls itself a total is kept back as ``total``.
    """

    def __init__(self, sheet: Sheet, predicting: bool) -> None:
        self.sheet, self.predicting = sheet, predicting
        self.total: Chunk | None = None

    def chunks(self, wanted: Sequence[int]) -> Iterator[Chunk]:
        if not self.sheet.laid_out:
            yield from self.sheet.chunks(wanted)
            return
        names, last, blanks, headers = self.sheet.names, None, 0, 0
        header = ["" if name.startswith(UNNAMED) else name for name in names]
        named = len(names) > 1 and not all(name.isdecimal() for name in names)
        for chunk in self.sheet.chunks(wanted):
            blank = _rows_equal(chunk, [""] * len(names))
            again = _rows_equal(chunk, header) if named else np.zeros_like(blank)
            blanks, headers = blanks + int(blank.sum()), headers + int(again.sum())
            skipped = again if self.predicting else again | blank
            if skipped.all():
                continue
            kept = {at: _keep(cells, ~skipped) for at, cells in chunk.items()}
            if last and len(kept[0]) < TAIL_ROWS:
                kept = {at: _join(last[at], cells) for at, cells in kept.items()}
            elif last:
                yield last
            last = kept
        if last:
            yield self._without_tail(last)
        if blanks:
            done = "Kept" if self.predicting else "Skipped"
            self.sheet.remarks["blank"] = f"{done} {count_with_noun(blanks, 'row')} of empty cells."
        if headers:
            self.sheet.remarks["again"] = (
                f"Skipped {count_with_noun(headers, 'repeat')} of the header."
            )

    def _without_tail(self, chunk: Chunk) -> Chunk:
        end = len(chunk[0])
        columns = [as_text(cells[-TAIL_ROWS:]).to_pylist() for cells in chunk.values()]
        tail, notes = list(zip(*columns, strict=True)), []
        while len(tail) > 1 and self._is_footnote(tail[-1], tail[0]):
            notes.append(tail.pop()[0][:40])
            end -= 1
        if notes:
            self.sheet.remarks["footnotes"] = (
                f"Skipped {count_with_noun(len(notes), 'row')} below the table: "
                f"{listing(notes[::-1])}."
            )
        labels = [at for at, cell in enumerate(tail[-1]) if TOTAL.fullmatch(cell)]
        if labels and not any(row[labels[0]] == tail[-1][labels[0]] for row in tail[:-1]):
            end -= 1
            self.total = {at: cells[end : end + 1] for at, cells in chunk.items()}
            self.label = labels[0]
        return {at: cells[:end] for at, cells in chunk.items()}

    def _is_footnote(self, row: Sequence[str], above: Sequence[str]) -> bool:
        if any(row[1:]) or TOTAL.fullmatch(row[0]):
            return False
        if self.predicting or not any(above[1:]):
            return row[0] == "```"
        return bool(FOOTNOTE.match(row[0]))

    def confirm_total(self, above: Mapping[int, Numbers]) -> bool:
        """Whether the row kept back is a total, given the columns of numbers above it."""
        assert self.total is not None
        cells = {at: as_text(cell)[0].as_py() for at, cell in self.total.items()}
        sums = [
            _is_sum(self.total[at], numbers)
            for at, numbers in above.items()
            if at != self.label and not is_missing(cells[at]) and numbers.parsed > 1
        ]
        others = [cell for at, cell in cells.items() if at != self.label and at not in above]
        if self.predicting:
            confirmed = 2 * sum(sums) > len(sums)
        else:
            confirmed = any(sums) or self.label in above or (bool(others) and not any(others))
        if confirmed:
            self.skip_total()
        else:
            self.sheet.remarks.pop("total", None)
        return confirmed

    def skip_total(self) -> None:
        assert self.total is not None
        label = as_text(self.total[self.label])[0].as_py()
        self.sheet.remarks["total"] = f"Skipped 1 row of totals, {label!r}."


def _is_sum(cell: Cells, numbers: Numbers) -> bool:
    """Whether the cell is the column's sum, up to rounding, with either decimal mark."""
    for mark in (".", ","):
        total = parse_numbers(cell).finish(mark)[0]
        column = Numbers(numbers.values.copy(), numbers.tags).finish(mark)
        if total and np.isclose(total, np.nansum(column), rtol=1e-3, atol=0):
            return True
    return False


def _rows_equal(chunk: Chunk, row: Sequence[str]) -> np.ndarray:
    equal = np.ones(len(chunk[0]), bool)
    for position, cell in enumerate(row):
        if not equal.any():
            break
        equal[equal] = as_numpy(pc.equal(as_text(_keep(chunk[position], equal)), cell))
    return equal


def _join(above: Cells, below: Cells) -> Cells:
    if isinstance(above, pa.Array) and isinstance(below, pa.Array) and above.type == below.type:
        return pa.concat_arrays([above, below])
    return pack([*above.tolist(), *below.tolist()])


def _keep(cells: Cells, rows: np.ndarray) -> Cells:
    if rows.all():
        return cells
    return cells.filter(rows) if isinstance(cells, pa.Array) else cells[rows]
