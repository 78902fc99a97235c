"""Arrays in nameless files, mapped into memory, for tables that are too large to hold.

The system takes the files back when their arrays are gone, or the process is, however it ends.
Such an array can be used like any other. But a page that has been touched counts as resident until
``release``, and the system maps far more around it than was asked for. So whatever goes through a
whole cache uses ``put``, ``copy_to_cache`` and ``take``, which go by way of the file.
"""

import errno
import math
import mmap
import os
import shutil
import tempfile
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from rung.core import progress
from rung.core.errors import RungError

BLOCK_CELLS = 8_000_000
_ALIGNMENT, _MIN_FILE = 64, 1 << 20
_GAP, _PIECE = 1 << 15, 1 << 22  # Rows this near are read together, up to so many bytes at once.
_ON_DISK = "/var/tmp"
_BY_FILE = hasattr(os, "preadv")


class CacheError(RungError):
    """The cache's disk is full, or cannot be used."""


class Slab(mmap.mmap):
    """One cache file, memory-mapped whole."""

    file: IO[bytes]
    address: int


_SLABS: weakref.WeakSet[Slab] = weakref.WeakSet()


class Store:
    """Where a table's arrays are kept. This base class keeps them in memory."""

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return np.empty(shape, dtype)

    def held(self, values: np.ndarray) -> np.ndarray:
        """The array in this store, copied if need be."""
        return values

    def held_cells(self, cells: pa.Array) -> pa.Array:
        """The same for an Arrow array of text."""
        return cells

    def fresh(self) -> "Store":
        """One of the same kind, for arrays that outlive this one's."""
        return self


MEMORY = Store()


class Cache(Store):
    """A store that keeps arrays in memory-mapped temporary files.

    It hands out stretches of a few files, since a table may have more columns than a process may
    have open files. A file's space is claimed at once: to find the disk full through a mapping
    would kill the process.
    """

    def __init__(self, source: str, folder: str | None = None) -> None:
        self.source, self.folder = source, folder or cache_folder()
        self.slab: Slab | None = None
        self.used = self.total = 0

    def fresh(self) -> "Cache":
        return Cache(self.source, self.folder)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        if not (size := math.prod(shape) * np.dtype(dtype).itemsize):
            return np.empty(shape, dtype)
        if self.slab is None or self.used + size > len(self.slab):
            alike = size * max(max(self.total // 8, _MIN_FILE) // size, 1)
            self.slab, self.used = self._slab(alike + alike // 1024), 0
            self.total += alike
        start, self.used = self.used, self.used + size + -size % _ALIGNMENT
        return np.ndarray(shape, dtype, self.slab, start)

    def held(self, values: np.ndarray) -> np.ndarray:
        put(kept := self.empty(values.shape, values.dtype), values)
        return kept

    def held_cells(self, cells: pa.Array) -> pa.Array:
        """Copy an Arrow array of text into the cache."""
        buffers = [
            pa.py_buffer(self.held(np.frombuffer(buffer, np.uint8))) if buffer else buffer
            for buffer in cells.buffers()
        ]
        return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)

    def expect(self, size: int) -> None:
        """Refuse now, if so many more bytes will not fit."""
        if size > (free := shutil.disk_usage(self.folder).free):
            raise self._refusal(
                f"it needs {size / 1e9:,.2f} GB more, and {free / 1e9:,.2f} GB are free"
            )

    def _refusal(self, cause: str) -> CacheError:
        return CacheError(
            f"{self.source} is too large for memory, and cannot be cached in {self.folder}: "
            f"{cause}. Make room, point TMPDIR at a larger disk, or take a sample with "
            "--set max_rows=N."
        )

    def _slab(self, size: int) -> Slab:
        self.expect(size)
        try:
            file = tempfile.TemporaryFile(buffering=0, prefix="rung-", dir=self.folder)  # noqa: SIM115
            try:
                _claim(file, size)
                slab = Slab(file.fileno(), size)
            except BaseException:
                file.close()
                raise
        except OSError as error:
            raise self._refusal(str(error.strerror or error).lower()) from error
        slab.file, slab.address = file, np.ndarray(1, np.uint8, slab).ctypes.data
        weakref.finalize(slab, file.close)
        _SLABS.add(slab)
        return slab


def _claim(file: IO[bytes], size: int) -> None:
    if hasattr(os, "posix_fallocate"):
        try:
            return os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise
    while (left := size - file.tell()) > 0:
        file.write(bytes(min(left, _PIECE)))
    return None


def cache_folder() -> str:
    """The temporary folder, unless that is itself in memory and the user has not chosen it."""
    folder = tempfile.gettempdir()
    if not _in_memory(folder):
        return folder
    if "TMPDIR" not in os.environ and os.access(_ON_DISK, os.W_OK) and not _in_memory(_ON_DISK):
        return _ON_DISK
    progress.warn(f"{folder} is in memory, so a cache there saves none. Point TMPDIR at a disk.")
    return folder


def _in_memory(folder: str) -> bool:
    import psutil

    kinds = {Path(disk.mountpoint): disk.fstype for disk in psutil.disk_partitions(all=True)}
    place = Path(folder).resolve()
    kind = next((kinds[parent] for parent in (place, *place.parents) if parent in kinds), "")
    return kind in ("tmpfs", "ramfs")


@contextmanager
def cleared_on_failure() -> Iterator[None]:
    """A decorator that frees the cache's arrays when a ``CacheError`` passes.

    An error holds the arrays of the calls that it ended, and a notebook holds the error, so a cache
    that has filled the disk would stay.
    """
    try:
        yield
    except CacheError as error:
        traceback.clear_frames(error.__traceback__)
        raise


def _slab_of(array: np.ndarray) -> Slab | None:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, Slab) else None


def is_cached(array: np.ndarray) -> bool:
    """Whether the array lies in a cache file."""
    return _slab_of(array) is not None


def _by_file(array: np.ndarray) -> Slab | None:
    return _slab_of(array) if _BY_FILE and array.size and array.flags.c_contiguous else None


def put(target: np.ndarray, values: np.ndarray) -> None:
    """``target[:] = values``, for two arrays of one shape."""
    if (slab := _by_file(target)) is None:
        target[:] = values
        return
    data = np.ascontiguousarray(values, target.dtype).reshape(target.size).data.cast("B")
    start, done = target.ctypes.data - slab.address, 0
    try:
        while done < len(data):
            done += os.pwrite(slab.file.fileno(), data[done:], start + done)
    except OSError as error:  # A file system that copies on write cannot promise space.
        raise CacheError(
            f"Cannot write a table's cache: {error.strerror}. Make room, or point TMPDIR at a "
            "larger disk."
        ) from error


def copy_to_memory(array: np.ndarray) -> np.ndarray:
    """``array.copy()`` into memory, with a cache read through its file."""
    if (slab := _by_file(array)) is None:
        return array.copy()
    copy = np.empty(array.shape, array.dtype)
    data, start, done = copy.data.cast("B"), array.ctypes.data - slab.address, 0
    while done < len(data):
        done += os.preadv(slab.file.fileno(), [data[done:]], start + done)
    return copy


def take(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """``array[rows]``, with a cache read in the order of its file."""
    if _by_file(array) is None or not len(rows):
        return array[rows]
    order = np.argsort(rows, kind="stable")
    ordered = rows[order].astype(np.int64)
    starts = ordered * array[:1].nbytes
    cuts = np.flatnonzero((np.diff(starts) > _GAP) | (np.diff(starts // _PIECE) > 0)) + 1
    taken = np.empty((len(rows), *array.shape[1:]), array.dtype)
    for low, high in pairwise([0, *cuts.tolist(), len(rows)]):
        first, last = ordered[low], ordered[high - 1]
        taken[order[low:high]] = copy_to_memory(array[first : last + 1])[ordered[low:high] - first]
    return taken


def release() -> None:
    """Give back the pages of every cache. They are mapped again when they are next touched."""
    if hasattr(mmap, "MADV_DONTNEED"):
        for slab in list(_SLABS):
            slab.madvise(mmap.MADV_DONTNEED)


def blocks(rows: int, columns: int) -> list[slice]:
    """One or more stretches of so many rows, each small enough to copy."""
    size = max(BLOCK_CELLS // max(columns, 8), 1)
    return [slice(start, min(start + size, rows)) for start in range(0, rows or 1, size)]
