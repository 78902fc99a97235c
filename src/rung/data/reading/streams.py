"""Opening a file, compressed or not, as bytes or as text."""

import bz2
import codecs
import gzip
import io
import lzma
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from rung.core.errors import RungError, listing
from rung.data.trees import check_unpacked, open_archive
from rung.settings import Reading

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")
SAMPLE_BYTES = 1 << 22
# With more candidates, tables in cp1252 are taken for cp1250 or cp1251. Those need --encoding.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "gb18030", "cp932"]


class Limited(io.RawIOBase):
    """A stream of decompressed bytes that stops with an error at the limit on archives."""

    def __init__(self, stream: IO[bytes], path: Path, megabytes: int) -> None:
        self.stream, self.path, self.megabytes, self.seen = stream, path, megabytes, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.stream.read(len(buffer))
        self.seen += len(data)
        check_unpacked(self.seen, self.path, self.megabytes)
        buffer[: len(data)] = data
        return len(data)


def format_suffix(path: Path) -> str:
    """The suffix that names the format: ``.csv`` for ``a.CSV.gz``."""
    packed = path.suffix.lower() in COMPRESSIONS
    return (Path(path.stem) if packed else path).suffix.lower()


@contextmanager
def open_bytes(path: Path, reading: Reading) -> Iterator[IO[bytes]]:
    """Open a file for reading, decompressing it if its suffix says so."""
    try:
        if path.suffix.lower() in COMPRESSIONS:
            with _decompress(path, reading) as stream:
                yield io.BufferedReader(Limited(stream, path, reading.max_archive_mb), 1 << 16)
        else:
            with path.open("rb") as stream:
                yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise RungError(f"Cannot read {path}: {cause}.") from error


def _decompress(path: Path, reading: Reading) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        members = open_archive(path, reading).members
        if len(members) != 1:
            raise RungError(f"{path} should hold one table, but holds [{listing(members)}].")
        return next(iter(members.values())).open()
    if suffix in (".zst", ".lz4"):
        return pa.CompressedInputStream(path.open("rb"), "zstd" if suffix == ".zst" else "lz4")
    return {".gz": gzip.GzipFile, ".bz2": bz2.BZ2File, ".xz": lzma.LZMAFile}[suffix](path)


def find_encoding(path: Path, reading: Reading) -> str:
    """The ``encoding`` setting, or else the encoding detected in the file's first 4 MB."""
    with open_bytes(path, reading) as stream:
        return _encoding_of(stream.read(SAMPLE_BYTES), path, reading)


def _encoding_of(sample: bytes, path: object, reading: Reading) -> str:
    if reading.encoding:
        try:
            "".encode(reading.encoding)
        except LookupError:
            raise RungError(
                f"There is no encoding {reading.encoding!r}. Try --encoding utf-8, cp1252 or gbk."
            ) from None
        return codecs.lookup(reading.encoding).name
    from charset_normalizer import from_bytes

    if len(sample) == SAMPLE_BYTES:  # End on a whole character, in UTF-16 too.
        sample = sample[: (sample.rfind(b"\n") + 1) & ~1]
    matches = from_bytes(
        sample, threshold=math.inf, cp_isolation=ENCODINGS, preemptive_behaviour=False
    )
    # The ranking is by likeness to prose, and may put valid UTF-8 behind a code page.
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        raise RungError(
            f"{path} does not look like text. If it is, name its encoding with --encoding."
        )
    return codecs.lookup(match.encoding).name


@contextmanager
def open_text(path: Path, encoding: str, reading: Reading) -> Iterator[IO[str]]:
    """The file's text, without a byte-order mark and with every line ended by ``\\n``."""
    with open_bytes(path, reading) as stream, _as_text(stream, path, encoding) as text:
        yield text


def decode_text(data: bytes, path: object, reading: Reading) -> str:
    """A whole file's bytes as ``open_text`` would give them."""
    encoding = _encoding_of(data[:SAMPLE_BYTES], path, reading)
    with _as_text(io.BytesIO(data), path, encoding) as text:
        return text.read()


@contextmanager
def _as_text(stream: IO[bytes], path: object, encoding: str) -> Iterator[IO[str]]:
    try:
        yield io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)
    except UnicodeError as error:
        raise RungError(
            f"{path} is not all in the encoding {encoding}. "
            "Name the right one, as in --encoding cp1252."
        ) from error
