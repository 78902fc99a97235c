"""Whole text files, in folders and archives too."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rung.core import progress
from rung.core.errors import RungError
from rung.data.reading.streams import (
    decode_text,
    encoding_doubt,
    find_encoding,
    not_text,
    open_bytes,
    open_text,
)
from rung.data.text.tokens import normalise_unicode
from rung.data.trees import File, Member, files_of, open_tree, size_of
from rung.settings import Reading

MAX_BYTES = 1_000_000_000
_BLOCK, _HEAD_CHARACTERS = 1 << 20, 1 << 16
_TOO_LONG = re.compile(r"[^/\\]{256}|.{4096}")


def as_path(source: Any) -> Path | None:
    """``source`` as a path, if it is one. A string that can be no file's name is refused."""
    if isinstance(source, str) and (not source.strip() or _TOO_LONG.search(source)):
        raise RungError(
            f"{source[:40]!r} is not a file's name. Texts come in a file or, in Python, in a list."
        )
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


def read_text(file: File, reading: Reading, warn: Callable[[str], object] = progress.warn) -> str:
    """A whole file's text, decompressed, decoded and in Unicode's form NFC.

    ``warn`` is told if the encoding is a guess.
    """
    _check_size(file, size_of(file))
    data = file.read_bytes() if isinstance(file, Member) else _read_bytes(file, reading)
    text, encoding = decode_text(data, file, reading)
    if "\0" in text:
        raise not_text(file)
    if doubt := encoding_doubt(encoding, reading):
        warn(f"{file}: {doubt}")
    return normalise_unicode(text.removeprefix("\ufeff").removesuffix("\x1a"))


def _read_bytes(path: Path, reading: Reading) -> bytes:
    """In blocks, since one read sets aside all the memory that it may need."""
    blocks = []
    with open_bytes(path, reading) as stream:
        while block := stream.read(_BLOCK):
            blocks.append(block)
            _check_size(path, (len(blocks) - 1) * _BLOCK + len(block))
    return b"".join(blocks)


def _check_size(file: File, size: int) -> None:
    if size > MAX_BYTES:
        raise RungError(
            f"{file} holds more than {MAX_BYTES // 10**6:,} MB of text, the most that is read "
            "into memory. Give a part of it."
        )


def lines_of(text: str) -> list[str]:
    """Split text into lines.

    Only a line feed ends a line: U+0085 and U+2028 occur inside sentences.
    """
    return text.removesuffix("\n").split("\n") if text else []


def read_lines(file: File, reading: Reading) -> list[str]:
    """A whole file's lines."""
    return lines_of(read_text(file, reading))


def first_lines(path: Path, reading: Reading) -> list[str]:
    """Enough whole lines to tell what kind of file this is."""
    with open_text(path, find_encoding(path, reading), reading) as stream:
        head = stream.read(_HEAD_CHARACTERS)
    lines = lines_of(head)
    return lines[:-1] if len(head) == _HEAD_CHARACTERS and lines[1:] else lines


def files_in(path: Path, reading: Reading) -> dict[str, File]:
    """The files of a folder or a zip archive, by their relative paths and in their order."""
    return files_of(open_tree(path, reading))
