"""Each kind of source as a ``Sheet``: workbooks, Parquet, JSON, frames, arrays and records."""

import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from rung.core.errors import RungError, listing
from rung.data.reading import row_groups
from rung.data.reading.cells import Cells, pack
from rung.data.reading.delimited import DelimitedSheet
from rung.data.reading.layout import HEAD_ROWS, find_layout
from rung.data.reading.sheet import (
    CHUNK_CELLS,
    Chunk,
    Extent,
    Known,
    Sheet,
    check_unnamed_width,
    check_width,
    name_columns,
    number_columns,
)
from rung.data.reading.streams import (
    COMPRESSIONS,
    find_encoding,
    format_suffix,
    open_bytes,
    open_text,
)
from rung.data.reading.workbooks import read_worksheet
from rung.settings import Reading

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | np.ndarray | Sequence[Any]

DELIMITED = (".csv", ".tsv", ".tab", ".psv", ".txt", ".data", ".dat")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson")
MAX_DEPTH = 64
_NESTED = frozenset({list, tuple, dict})
_CELLS_A_VALUE = 200
_OBJECTS = re.compile(rb"[^!-~]*\[[^!-~]*\{")  # past a byte-order mark, and UTF-16's zeros


def is_table_name(name: str | os.PathLike[str]) -> bool:
    """Whether a name has a table's suffix. ``.json`` does not count, as it holds much else."""
    return format_suffix(Path(name)) in (*DELIMITED, *WORKBOOKS, *PARQUET, *JSON_LINES)


def is_table(path: str | os.PathLike[str]) -> bool:
    """Whether a file is a table, by its name or, for JSON, by beginning as an array of objects."""
    if format_suffix(file := Path(path)) != ".json" or not file.is_file():
        return is_table_name(file)
    with open_bytes(file, Reading()) as stream:
        return bool(_OBJECTS.match(stream.read(1024)))


def open_sheet(source: Source, reading: Reading, known: Known | None) -> Sheet:
    """Open a path, a DataFrame, an array or a list of dicts as a ``Sheet``."""
    if isinstance(source, str | os.PathLike):
        sheet = _file_sheet(Path(source).expanduser(), reading, known)
    elif isinstance(source, pd.DataFrame):
        sheet = FrameSheet(source, "the DataFrame", known)
    elif hasattr(source, "to_pandas"):
        sheet = FrameSheet(source.to_pandas(), "the table", known)
    elif isinstance(source, list | tuple) and (not source or isinstance(source[0], Mapping)):
        sheet = RecordSheet(source, "the list of rows", known)
    else:
        sheet = ArraySheet(_grid(source, reading), "the array", known)
    check_width(len(sheet.names), sheet.source, reading)
    return sheet


def _file_sheet(path: Path, reading: Reading, known: Known | None) -> Sheet:
    if path.is_dir():
        raise RungError(f"{path} is a folder. Name the table's file.")
    if not path.exists():
        raise RungError(f"There is no file {path}.")
    if not path.is_file():
        raise RungError(f"{path} is a pipe or a device. Save the table to a file first.")
    suffix = format_suffix(path)
    if suffix in WORKBOOKS:
        return WorkbookSheet(path, reading, known)
    if suffix in PARQUET:
        return ParquetSheet(path, reading)
    if suffix in (*JSON_LINES, ".json"):
        return RecordSheet(JsonRows(path, reading), str(path), known)
    return DelimitedSheet(path, reading, known)


def _grid(source: Any, reading: Reading) -> pd.DataFrame:
    if isinstance(source, dict):
        raise RungError("Put a dict of one row in a list, or a dict of columns in a DataFrame.")
    array = np.asarray(source, object) if isinstance(source, list | tuple) else np.asarray(source)
    if array.ndim != 2 and not array.dtype.names:
        raise RungError(
            "A table is a path, a DataFrame, a list of dicts or an array of rows by columns, "
            f"but this {type(source).__name__} has the shape {array.shape}."
        )
    check_width(array.shape[1] if array.ndim == 2 else 0, "The array", reading)
    return pd.DataFrame(array, copy=False)


class FrameSheet(Sheet):
    """A DataFrame as a sheet."""

    def __init__(self, frame: pd.DataFrame, source: str, known: Known | None) -> None:
        width = frame.shape[1]
        numbered = frame.columns.equals(pd.RangeIndex(width))
        if numbered:
            check_unnamed_width(width, source, known)
        names = number_columns(width, known) if numbered else name_columns(list(frame.columns))
        super().__init__(source, names)
        self.frame = frame

    def extent(self) -> Extent:
        return Extent(len(self.frame))

    def chunks(self, wanted: Sequence[int]) -> Iterator[Chunk]:
        columns = {position: self.frame.iloc[:, position] for position in wanted}
        for start in range(0, len(self.frame), self.chunk_rows):
            rows = slice(start, start + self.chunk_rows)
            yield {position: self._cells(column.iloc[rows]) for position, column in columns.items()}

    def _cells(self, column: pd.Series) -> Cells:
        if column.dtype.kind == "c":
            raise RungError(f"Column {column.name!r} of {self.source} holds complex numbers.")
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        if column.dtype != object:
            try:
                array = pa.array(column, from_pandas=True)
            except (pa.ArrowException, TypeError):
                pass
            else:
                if not isinstance(array.type, pa.BaseExtensionType):
                    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        return pack(column.tolist())


class ArraySheet(FrameSheet):
    """An array as a sheet. Its maker has chosen the columns, so none is taken for a row number."""


class RecordSheet(Sheet):
    """Rows that are mappings. A key that a row lacks is a missing value."""

    def __init__(self, records: Iterable[Any], source: str, known: Known | None) -> None:
        keys: Counter[Any] = Counter()
        self.count = 0
        for record in records:
            if not isinstance(record, Mapping):
                raise RungError(
                    f"Row {self.count:,} of {source} does not map column names to values."
                )
            keys.update(record.keys())
            self.count += 1
            if not _NESTED.isdisjoint(map(type, record.values())) and _is_too_deep(record):
                raise _too_deep(f"Data row {self.count:,} of {source}")
        self.records, self.keys = records, list(keys)
        if known and not self.count:
            self.keys = list(known.names)
        rare = _rare_columns(list(keys.values()), self.count)
        super().__init__(source, name_columns(self.keys), rare=rare)

    def extent(self) -> Extent:
        return Extent(self.count)

    def chunks(self, wanted: Sequence[int]) -> Iterator[Chunk]:
        records = iter(self.records)
        while rows := list(islice(records, self.chunk_rows)):
            yield {at: pack([row.get(self.keys[at]) for row in rows]) for at in wanted}


def _rare_columns(counts: Sequence[int], rows: int) -> dict[int, int]:
    """The rarest columns, without which the table's size is in proportion to its filled cells."""
    room = max(_CELLS_A_VALUE * sum(counts), CHUNK_CELLS) // max(rows, 1)
    if len(counts) <= room:
        return {}
    bar = sorted(counts, reverse=True)[room]
    return {at: count for at, count in enumerate(counts) if count <= bar}


def _is_too_deep(record: Mapping[Any, Any]) -> bool:
    level: list[Any] = [dict(record)]
    for _ in range(MAX_DEPTH):
        inner = (value.values() if type(value) is dict else value for value in level)
        if not (level := [value for items in inner for value in items if type(value) in _NESTED]):
            return False
    return True


def _too_deep(place: str) -> RungError:
    return RungError(
        f"{place} has lists or objects nested more than {MAX_DEPTH} deep, which is the limit. "
        "Flatten that value, or remove it."
    )


class JsonRows:
    """The objects of a JSON Lines file, or of a JSON array."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading, self.encoding = path, reading, find_encoding(path, reading)

    def __iter__(self) -> Iterator[Any]:
        with open_text(self.path, self.encoding, self.reading) as stream:
            for number, line in enumerate(stream, 1):
                if number == 1 and line.lstrip().startswith("["):
                    yield from self._parse(line + stream.read(), number)
                elif line.strip():
                    yield self._parse(line.rstrip(), number)

    def _parse(self, text: str, line: int) -> Any:
        try:
            return json.loads(text)
        except RecursionError:
            raise _too_deep(f"Line {line:,} of {self.path}") from None
        except ValueError as error:
            line += getattr(error, "lineno", 1) - 1
            raise RungError(
                f"Line {line:,} of {self.path} is not JSON: {getattr(error, 'msg', error)}. "
                "A table has one object on each line, or is one array of objects."
            ) from error


class ParquetSheet(Sheet):
    """A Parquet file as a sheet, without pandas' unnamed index columns."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading = path, reading
        with self._open() as file:
            names = file.schema_arrow.names
        self.fields = [name for name in names if not name.startswith("__index_level_")]
        if len(set(self.fields)) < len(self.fields):
            raise RungError(f"{path} has two columns of one name. Rename one of them.")
        super().__init__(str(path), name_columns(self.fields))

    def _open(self) -> Any:
        import pyarrow.parquet

        try:
            return pyarrow.parquet.ParquetFile(
                _seekable(self.path, self.reading), buffer_size=row_groups.BUFFER, pre_buffer=False
            )
        except (pa.ArrowException, OSError) as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: Exception) -> RungError:
        return RungError(f"Cannot read {self.path} as Parquet: {error}")

    def extent(self) -> Extent:
        with self._open() as file:
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            return Extent(file.metadata.num_rows, sum(group.total_byte_size for group in groups))

    def chunks(self, wanted: Sequence[int]) -> Iterator[Chunk]:
        fields = [self.fields[position] for position in wanted]
        try:
            with self._open() as file:
                for columns in row_groups.batches(file, fields, self.chunk_rows, self.cache):
                    yield dict(zip(wanted, columns, strict=True))
        except (pa.ArrowException, OSError) as error:
            raise self._unreadable(error) from error


class WorkbookSheet(Sheet):
    """One worksheet of an Excel or OpenDocument workbook."""

    def __init__(self, path: Path, reading: Reading, known: Known | None) -> None:
        name, rows, others = read_worksheet(_seekable(path, reading), path, reading)
        check_width(len(rows[0]) if rows else 0, str(path), reading)
        layout = find_layout(rows[:HEAD_ROWS], str(path), reading.header, known)
        super().__init__(str(path), layout.names, laid_out=True, remarks=layout.remarks)
        self.rows = rows[layout.start :]
        if others and not reading.sheet:
            self.remarks["sheet"] = (
                f"Read the sheet {name!r}, and not {listing(others)}. Choose with --set sheet=NAME."
            )

    def extent(self) -> Extent:
        return Extent(len(self.rows))

    def chunks(self, wanted: Sequence[int]) -> Iterator[Chunk]:
        for start in range(0, len(self.rows), self.chunk_rows):
            columns = zip(*self.rows[start : start + self.chunk_rows], strict=True)
            yield {at: pack(list(map(_from_workbook, cells))) for at, cells in enumerate(columns)}


def _from_workbook(cell: object) -> object:
    """A workbook holds every number as a float, and a missing value as empty text."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return None if cell == "" else cell


def _seekable(path: Path, reading: Reading) -> str | io.BytesIO:
    if path.suffix.lower() not in COMPRESSIONS:
        return str(path)
    with open_bytes(path, reading) as stream:
        return io.BytesIO(stream.read())
