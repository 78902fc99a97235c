"""Opening a file, compressed or not, as bytes or as text."""

import bz2
import codecs
import gzip
import io
import json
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
from rung.data.reading.signatures import describe_bytes
from rung.data.trees import File, Member, check_unpacked, open_archive
from rung.settings import Reading

COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252", "gb18030", "cp932", "cp949"]
"""A table's few words cannot tell one single-byte code page from another, so only one is here."""
SAMPLE_BYTES = 1 << 22
_TEXT_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".psv", ".txt", ".text", ".md", ".json", ".jsonl", ".ndjson"),
    *(".arff", ".conll", ".conllu", ".abc", ".xml", ".yaml", ".html"),
)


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


def format_suffix(file: File) -> str:
    """The suffix that names the format: ``.csv`` for ``a.CSV.gz``."""
    path = Path(str(file))
    packed = path.suffix.lower() in COMPRESSIONS
    return (Path(path.stem) if packed else path).suffix.lower()


@contextmanager
def open_bytes(path: File, reading: Reading) -> Iterator[IO[bytes]]:
    """Open an archive's member, or a file, which is decompressed if its suffix says so."""
    try:
        if isinstance(path, Member):
            with path.open() as member:
                yield member
        elif path.suffix.lower() in COMPRESSIONS:
            with _decompress(path, reading) as stream:
                yield io.BufferedReader(Limited(stream, path, reading.max_archive_mb), 1 << 16)
        else:
            with path.open("rb") as stream:
                yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise RungError(f"Cannot read {path}: {cause}.") from error


def seekable(file: File, reading: Reading) -> str | io.BytesIO:
    """A plain file's path, or else its bytes in memory, for a library that needs random access."""
    if isinstance(file, Path) and file.suffix.lower() not in COMPRESSIONS:
        return str(file)
    with open_bytes(file, reading) as stream:
        return io.BytesIO(stream.read())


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


def find_encoding(path: File, reading: Reading) -> str:
    """The ``encoding`` setting, or else the encoding detected in the file's first 4 MB."""
    with open_bytes(path, reading) as stream:
        return _encoding_of(stream.read(SAMPLE_BYTES), path, reading)


def _encoding_of(sample: bytes, path: object, reading: Reading) -> str:
    if what := describe_bytes(sample, path):
        raise RungError(
            f"{path} is {what}, which rung does not read as a table or as text. "
            "Save its data as CSV, Parquet or plain text."
        )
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
        sample, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    # With no threshold, valid UTF-8 is always a match. Its rank is only its likeness to prose.
    if any(match.encoding in ("ascii", "utf_8") for match in matches):
        return "utf-8"
    if (match := matches.best()) is None or "\0" in str(match):
        raise not_text(path)
    return codecs.lookup(match.encoding).name


def encoding_doubt(encoding: str, reading: Reading) -> str | None:
    """What to tell the user where the encoding is a guess among code pages."""
    if reading.encoding or encoding.startswith("utf"):
        return None
    return f"Read the text as {encoding}. If letters look wrong, name its encoding with --encoding."


def not_text(path: object) -> RungError:
    """The error for bytes of no known kind, in a file that was to be read as text."""
    if format_suffix(Path(str(path))) in _TEXT_SUFFIXES:
        return RungError(
            f"{path} does not look like text. If it is, name its encoding with --encoding."
        )
    return RungError(
        f"{path} is a binary file of a kind that rung does not read. Save its data as CSV, "
        "Parquet or plain text. If it is text, name its encoding with --encoding."
    )


@contextmanager
def open_text(path: File, encoding: str, reading: Reading) -> Iterator[IO[str]]:
    """The file's text, without a byte-order mark and with every line ended by ``\\n``."""
    with open_bytes(path, reading) as stream, _as_text(stream, path, encoding) as text:
        yield text


def decode_text(data: bytes, path: object, reading: Reading) -> tuple[str, str]:
    """A whole file's bytes as ``open_text`` would give them, and their encoding."""
    encoding = _encoding_of(data[:SAMPLE_BYTES], path, reading)
    with _as_text(io.BytesIO(data), path, encoding) as text:
        return text.read(), encoding


@contextmanager
def open_json(file: File, reading: Reading) -> Iterator[IO[str]]:
    """The text of JSON, which its standard puts in Unicode, so that nothing need be guessed."""
    with open_bytes(file, reading) as stream:
        encoding = json.detect_encoding(stream.read(4))
    with open_text(
        file, find_encoding(file, reading) if reading.encoding else encoding, reading
    ) as text:
        yield text


@contextmanager
def _as_text(stream: IO[bytes], path: object, encoding: str) -> Iterator[IO[str]]:
    try:
        yield io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)
    except UnicodeError as error:
        raise RungError(
            f"{path} is not all in the encoding {encoding}. "
            "Name the right one, as in --encoding cp1252."
        ) from error
