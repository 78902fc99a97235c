"""Reading a table: choose the columns, gather them in one pass, and type them.

The first chunk decides whether a column is gathered as numbers. Only one that then turns out to
hold something else is read a second time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa

from rung.data.reading import kinds
from rung.data.reading.body import Body
from rung.data.reading.cells import counted, level_key
from rung.data.reading.columns import Draft, Typist
from rung.data.reading.gathering import CellGatherer, LevelGatherer, Levels, NumberGatherer
from rung.data.reading.numbers import Form, Numbers
from rung.data.reading.sheet import UNNAMED, Chunk, Known, Sheet
from rung.data.reading.sources import ArraySheet, FrameSheet, Source, open_sheet
from rung.data.table import ColumnType, Table, find_column
from rung.errors import RungError, listing
from rung.records import Finding
from rung.settings import Kind, Reading

MANY_LEVELS = 50_000  # Merging more leaves Arrow holding much memory that it no longer needs.


def read_table(
    source: Source,
    reading: Reading,
    *,
    stored: Sequence[ColumnType] | None = None,
    cells: Sequence[str] = (),
    optional: Sequence[str] = (),
    header: Sequence[str] | None = None,
    skip: Sequence[str] = (),
) -> Table:
    """Read a file, a DataFrame, an array or a list of dicts into typed columns.

    Without ``stored``, every column that is not in ``skip`` is typed by its cells. With it, just
    those columns are returned, typed as the training file's were; ``header`` names all of that
    file's columns. The columns in ``cells`` are also returned untyped, as are those in
    ``optional``, which may be absent.
    """
    known = None
    if stored is not None:
        names = tuple(header or dict.fromkeys([*(c.name for c in stored), *cells, *optional]))
        known = Known(names, tuple(optional))
    sheet = open_sheet(source, reading, known)
    untyped = {name: _position(name, sheet) for name in cells}
    untyped |= _present(optional, sheet)
    types = {} if stored is None else _stored_types(stored, optional, sheet)
    wanted = (
        _wanted(sheet, reading, skip) if stored is None else {p: t.kind for p, t in types.items()}
    )

    body = Body(sheet, predicting=stored is not None)
    gathered = Pass(body, wanted, sorted(set(untyped.values())))
    gathered.run()
    if stored is None and not gathered.rows:
        raise RungError(f"{sheet.source} has no rows of data.")
    contents = gathered.contents()
    if stored is None:
        empty = _empty_margins(sheet, contents, keep=set(untyped.values()))
        drafts = _infer(gathered, {p: c for p, c in contents.items() if p not in empty})
    else:
        empty, drafts = set(), [Draft(types[p], contents[p], stored=True) for p in types]
    del contents

    typist = Typist(sheet, reading, drafts)
    columns = {}
    while drafts:  # Each draft's memory is freed as soon as its column is made.
        column = typist.column(drafts.pop(0))
        columns[column.type.name] = column
    pa.default_memory_pool().release_unused()
    remarks = [
        Finding(
            "input",
            "warning" if cause == "short" else "note",
            sheet.source,
            f"{sheet.source}: {text}",
        )
        for cause, text in sheet.remarks.items()
    ]
    return Table(
        source=sheet.source,
        rows=gathered.rows,
        columns=columns,
        cells={name: gathered.series(position).rename(name) for name, position in untyped.items()},
        notes=(*remarks, *typist.notes),
        header=tuple(name for position, name in enumerate(sheet.names) if position not in empty),
    )


@dataclass(eq=False)
class Pass:
    """One reading of the columns at the positions ``wanted``, whose kinds may be known."""

    body: Body
    wanted: Mapping[int, Kind | None]
    untyped: Sequence[int] = ()
    rows: int = 0
    typed: dict[int, NumberGatherer | LevelGatherer] = field(default_factory=dict)
    cells: dict[int, CellGatherer] = field(default_factory=dict)

    def run(self, rows: int | None = None) -> None:
        """``rows`` is the count from an earlier pass, which has already judged any total."""
        sheet = self.body.sheet
        for position, kind in self.wanted.items():
            if kind:
                self.typed[position] = NumberGatherer() if kind == "number" else LevelGatherer()
        if not isinstance(sheet, FrameSheet):
            self.cells = {at: CellGatherer(sheet.separator is not None) for at in self.untyped}
        positions = sorted({*self.wanted, *self.untyped}) or list(range(len(sheet.names)))[:1]
        for chunk in self.body.chunks(positions):
            self._add(chunk)
        if self.body.total and (self.rows < rows if rows else not self._ends_in_total()):
            self._add(self.body.total)

    def _add(self, chunk: Chunk) -> None:
        self.rows += len(next(iter(chunk.values()), ()))
        for position in self.wanted:
            if position not in self.typed:
                numeric = kinds.starts_as_numbers(chunk[position])
                self.typed[position] = NumberGatherer() if numeric else LevelGatherer()
            self.typed[position].add(chunk[position])
        for position, gatherer in self.cells.items():
            gatherer.add(chunk[position])

    def _ends_in_total(self) -> bool:
        numbers = {at: g.result() for at, g in self.typed.items() if isinstance(g, NumberGatherer)}
        return self.body.confirm_total({at: n for at, n in numbers.items() if n.parsed})

    def contents(self) -> dict[int, Numbers | Levels]:
        contents = {}
        for position in self.wanted:
            contents[position] = content = self.typed.pop(position).result()
            if isinstance(content, Levels) and len(content.cells) > MANY_LEVELS:
                pa.default_memory_pool().release_unused()
        return contents

    def series(self, position: int) -> pd.Series:
        sheet = self.body.sheet
        if isinstance(sheet, FrameSheet):
            return sheet.frame.iloc[:, position].reset_index(drop=True)
        return self.cells[position].result()


def _infer(first: Pass, contents: dict[int, Numbers | Levels]) -> list[Draft]:
    sheet, given = first.body.sheet, first.wanted
    mistaken: dict[int, Kind | None] = {}
    for position, content in contents.items():
        if given[position]:
            continue
        if isinstance(content, Numbers):
            if not kinds.holds_numbers(content):
                mistaken[position] = "category"
        elif kinds.might_hold_numbers(content) and kinds.holds_numbers(found := content.numbers()):
            contents[position] = found
    if mistaken:
        second = Pass(first.body, mistaken)
        second.run(first.rows)
        contents |= second.contents()

    drafts = []
    for position, content in contents.items():
        name, kind = sheet.names[position], given[position]
        if not kind and isinstance(content, Numbers):
            kind = "number" if isinstance(sheet, ArraySheet) else kinds.number_kind(name, content)
        elif not kind and isinstance(content, Levels):
            kind = kinds.level_kind(name, content)
        assert kind
        drafts.append(Draft(ColumnType(name, kind), content))
    return drafts


def _position(name: str, sheet: Sheet) -> int:
    alike = [other for other in sheet.names if level_key(other) == level_key(name)]
    if name not in sheet.names and len(alike) == 1:
        name = alike[0]
    return sheet.names.index(find_column(name, sheet.names, sheet.source))


def _present(names: Sequence[str], sheet: Sheet) -> dict[str, int]:
    """The positions of those of ``names`` that the sheet has."""
    exact = {name: position for position, name in enumerate(sheet.names)}
    found = {name: exact[name] for name in names if name in exact}
    if len(found) < len(names):
        spare: dict[str, list[int]] = {}
        for name in exact.keys() - found.keys():
            spare.setdefault(level_key(name), []).append(exact[name])
        for name in names:
            if name not in found and len(spare.get(level_key(name), ())) == 1:
                found[name] = spare.pop(level_key(name))[0]
    return found


def _wanted(sheet: Sheet, reading: Reading, skip: Sequence[str]) -> dict[int, Kind | None]:
    given = {_position(name, sheet): kind for name, kind in reading.type.items()}
    skipped = {_position(name, sheet) for name in skip}
    return {at: given.get(at) for at in range(len(sheet.names)) if at not in skipped}


def _stored_types(
    stored: Sequence[ColumnType], optional: Sequence[str], sheet: Sheet
) -> dict[int, ColumnType]:
    found = _present([column.name for column in stored], sheet)
    excused = set(map(level_key, optional))
    missing = [c.name for c in stored if c.name not in found and level_key(c.name) not in excused]
    if missing:
        spare = [name for at, name in enumerate(sheet.names) if at not in set(found.values())]
        others = f" Its other columns are {listing(spare, most=10)}." if spare else ""
        raise RungError(
            f"{sheet.source} lacks {counted(len(missing), 'column')} that the model was trained "
            f"with: {listing(missing, most=10)}.{others}"
        )
    return {found[column.name]: column for column in stored if column.name in found}


def _empty_margins(
    sheet: Sheet, contents: Mapping[int, Numbers | Levels], keep: set[int]
) -> set[int]:
    """Columns with neither a name nor a cell, such as a separator at each line's end leaves."""
    last = len(sheet.names) - 1
    empty = {
        at
        for at, content in contents.items()
        if sheet.names[at].startswith(UNNAMED) or (sheet.laid_out and sheet.names[at] == str(last))
        if at not in keep
        if isinstance(content, Numbers) and content.forms[Form.BLANK] == len(content.values)
    }
    if empty:
        sheet.remarks["margins"] = f"Skipped {counted(len(empty), 'empty column')} with no name."
    return empty
