"""A quick look at a source, to tell images from other data without reading it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rung.data.images.arrays import IDX_IMAGES
from rung.data.reading.sources import PARQUET, WORKBOOKS
from rung.data.reading.streams import format_suffix, open_bytes
from rung.data.trees import File, is_image_name, is_tree, open_tree
from rung.settings import Reading

HEAD_BYTES = 1 << 16
HEAD_ROWS = 50
# A web address, perhaps with JSON's escaped slashes, or an image server's w_300,h_200/ inside it.
ADDRESSES = re.compile(r":(//|\\/\\/)([^\s\"';|,]|,(?=[a-z]+_\w+(,|\\?/)))*")
CELL_ENDS = re.compile(r"[,;|\t\"']")


def holds_images(source: Any, reading: Reading) -> bool:
    """Whether ``source`` is images, or a table with a column of their paths."""
    if isinstance(source, pd.DataFrame):
        return bool(reading.image_column) or names_images(_rows_of(source))
    if isinstance(source, list | tuple):
        return bool(source) and _is_picture(source[0])
    if not isinstance(source, str | os.PathLike):
        return _is_picture(source) or getattr(source, "ndim", 0) in (3, 4)
    path = Path(source).expanduser()
    if not (path.is_dir() or path.is_file()):  # Looking into a pipe would empty it.
        return False
    if is_tree(path):
        return any(_is_image_file(name) for name, _ in open_tree(path, reading).walk())
    if reading.image_column or _is_image_file(path.name):
        return True
    return names_images(head(path, reading))


def is_image_path(cell: str) -> bool:
    """Web addresses are not: rung fetches nothing."""
    return is_image_name(cell.strip()) and "://" not in cell


def names_images(rows: Iterable[list[str]]) -> bool:
    """Whether a good share of the rows name an image. The others may be titles or gaps."""
    hits = [any(map(is_image_path, row)) for row in rows]
    return 3 * sum(hits) >= len(hits) > 0


def head(file: File, reading: Reading) -> list[list[str]]:
    """A table's first rows, roughly cut into cells. A faulty file is left to the table reader."""
    suffix = format_suffix(Path(str(file)))
    try:
        with open_bytes(file, reading) if isinstance(file, Path) else file.open() as raw:
            if suffix in PARQUET:
                from pyarrow.parquet import ParquetFile

                return _rows_of(next(ParquetFile(raw).iter_batches(HEAD_ROWS)).to_pandas())
            if suffix in WORKBOOKS:
                sheet = reading.sheet or 0
                frame = pd.read_excel(raw, sheet, header=None, nrows=HEAD_ROWS, engine="calamine")
                return _rows_of(frame)
            start = raw.read(HEAD_BYTES)
    except Exception:
        return []
    # Only ASCII is looked for, which every encoding spells alike but for UTF-16's zeros.
    lines = [line for line in start.replace(b"\0", b"").splitlines() if line.strip(b" \t,;|")]
    return [
        CELL_ENDS.split(ADDRESSES.sub("", line.decode("latin-1"))) for line in lines[:HEAD_ROWS]
    ]


def _rows_of(frame: pd.DataFrame) -> list[list[str]]:
    rows = frame.head(HEAD_ROWS).select_dtypes(exclude=["number", "bool"]).to_numpy(object)
    return [[str(cell) for cell in row if isinstance(cell, str | os.PathLike)] for row in rows]


def _is_image_file(name: str) -> bool:
    return is_image_name(name) or bool(IDX_IMAGES.search(name))


def _is_picture(item: Any) -> bool:
    if isinstance(item, str | os.PathLike):
        return is_image_path(str(item))
    return hasattr(item, "getbands") or (isinstance(item, np.ndarray) and item.ndim == 3)
