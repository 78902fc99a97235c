"""A workbook's sheet as rows. Cells that lie far apart are first moved together.

calamine holds the whole rectangle around a sheet's cells. So one stray cell in the last row would
cost a gigabyte, and one in the last corner more than any machine has.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rung.core.errors import RungError, unknown
from rung.data.reading.cells import format_cell
from rung.data.table import find_column
from rung.data.trees import check_unpacked
from rung.settings import Reading

_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_REFERENCE = re.compile(rb'(<(?:\w+:)?(?:c|row)\b[^<>]*?\br=")([A-Z]{0,3})(\d+)"')
_FEW_CELLS, _FEW_COLUMNS = 1_000_000, 256
_CELLS_A_BYTE = 2  # of a sheet's XML, in which a filled cell takes about 30 bytes
_MAX_STEP = 3  # from one used row or column to the next, once they have been moved


def read_worksheet(
    file: str | io.BytesIO, path: Path, reading: Reading
) -> tuple[str, list[list[Any]], list[str]]:
    """The name and rows of the chosen sheet, or else of the first with a table, and the others."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                size = sum(member.file_size for member in archive.infolist())
                check_unpacked(size, path, reading.max_archive_mb)
                file = _compact_workbook(archive, path) or file
        if isinstance(file, io.BytesIO):
            file.seek(0)
        with CalamineWorkbook.from_object(file) as book:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            names = [_sheet_name(reading.sheet, book.sheet_names, path)] if reading.sheet else shown
            sheets = map(book.get_sheet_by_name, names)
            sheet = next((s for s in sheets if s.height > 1 and s.width > 1), None)
            sheet = sheet or max(map(book.get_sheet_by_name, names), key=lambda s: s.height)
            rows = sheet.to_python()
    except (CalamineError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise RungError(f"Cannot read {path} as a workbook: {error}.") from error
    while rows and not any(map(format_cell, rows[-1])):
        rows.pop()
    return sheet.name, rows, [name for name in shown if name != sheet.name]


def _sheet_name(name: str, names: list[str], path: Path) -> str:
    try:
        return find_column(name, names, str(path))
    except RungError:
        raise unknown(f"sheet in {path} called", name, names) from None


def _compact_workbook(archive: zipfile.ZipFile, path: Path) -> io.BytesIO | None:
    """A copy in which the sheets that are mostly empty are compact, if it has any."""
    compact = {}
    for member in archive.infolist():
        if _SHEET.fullmatch(member.filename):
            most = max(_CELLS_A_BYTE * member.file_size, _FEW_CELLS)
            with archive.open(member) as stream:
                stated = _DIMENSION.search(stream.read(4096))
            width, height = (_column_number(stated[1]), int(stated[2])) if stated else (most, most)
            if width <= _FEW_COLUMNS and width * height <= most:
                continue
            if sheet := _compact_sheet(archive.read(member), most, path):
                compact[member.filename] = sheet
    if not compact:
        return None
    with zipfile.ZipFile(
        copy := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as target:
        for name in dict.fromkeys(archive.namelist()):
            target.writestr(name, compact.get(name) or archive.read(name))
    return copy


def _compact_sheet(xml: bytes, most: int, path: Path) -> bytes | None:
    """Without long runs of empty rows and columns, if it spans over ``most`` cells or has many
    empty columns."""
    letters, digits = set(), set()
    for match in _REFERENCE.finditer(xml):
        letters.add(match[2])
        digits.add(match[3])
    columns, rows = {*map(_column_number, letters)} - {0}, {*map(int, digits)}
    width, height = max(columns, default=0), max(rows, default=0)
    if width <= len(columns) + _FEW_COLUMNS and width * height <= most:
        return None
    if len(columns) * len(rows) > 10 * most:
        raise RungError(
            f"A sheet of {path} is nearly empty, with cells scattered over {len(rows):,} rows and "
            f"{len(columns):,} columns. Copy the table to a workbook of its own, or save it as CSV."
        )
    new_columns, new_rows = {0: 0} | _closer(columns), _closer(rows)

    def moved(match: re.Match[bytes]) -> bytes:
        column = _column_letters(new_columns[_column_number(match[2])])
        return b'%s%s%d"' % (match[1], column, new_rows[int(match[3])])

    return _REFERENCE.sub(moved, xml)


def _closer(places: Iterable[int]) -> dict[int, int]:
    moved, old, new = {}, 0, 0
    for place in sorted(places):
        old, new = place, new + min(place - old, _MAX_STEP)
        moved[place] = new
    return moved


def _column_number(letters: bytes) -> int:
    """1 for A, 27 for AA, and 0 for none."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))


def _column_letters(number: int) -> bytes:
    if not number:
        return b""
    higher, last = divmod(number - 1, 26)
    return _column_letters(higher) + bytes([ord("A") + last])
