"""A folder and a zip archive behind one interface: files by their relative paths, without junk."""

import os
import posixpath
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rung.core.errors import RungError
from rung.settings import Reading

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".pgm", ".ppm", ".pbm", ".pnm", ".jp2", ".heic", ".heif", ".hif"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg"),
    *(".mts", ".m2ts", ".flv", ".ogv", ".3gp"),
)
JUNK = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
_START_BYTES = 1 << 16
_PAPER = re.compile(
    r".*readme.*|(licen[cs]e|copying|notice|citation|changelog)s?([.-][a-z].*)?", re.IGNORECASE
)


def is_image_name(name: str) -> bool:
    """Whether the name has an image's suffix."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_junk(name: str) -> bool:
    """Whether a file or folder of this name was left by a system or an editor."""
    return name.startswith((".", "~$")) or name.lower() in JUNK


def is_documentation(name: str) -> bool:
    """Whether the file speaks about the data, as a licence does, and is no part of it."""
    return bool(_PAPER.fullmatch(posixpath.basename(name)))


def printable(path: object) -> str:
    """A path as text that can be written out, with any bytes that are not UTF-8 as escapes."""
    return os.fsencode(str(path)).decode(errors="backslashreplace")


def portable_name(path: str) -> str:
    """One spelling for a path from any system: forward slashes and composed accents."""
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))


@dataclass(frozen=True, eq=False)
class Member:
    """A file in an open archive."""

    archive: zipfile.ZipFile
    entry: zipfile.ZipInfo

    def open(self) -> IO[bytes]:
        return self.archive.open(self.entry)

    def read_bytes(self) -> bytes:
        try:
            return self.archive.read(self.entry)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise RungError(f"Cannot unpack {self}: {error}. Make the archive again.") from error

    def __str__(self) -> str:
        return f"{self.archive.filename}/{self.entry.filename}"


File = Path | Member


def start_of(file: File) -> bytes:
    """A file's first bytes, in which ASCII can be searched for: UTF-16's zeros are taken out."""
    faults = OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError
    with suppress(*faults), file.open("rb") if isinstance(file, Path) else file.open() as stream:
        return stream.read(_START_BYTES).replace(b"\0", b"")
    return b""


def size_of(file: File) -> int:
    """A file's size in bytes, or a member's once it is unpacked."""
    if isinstance(file, Member):
        return file.entry.file_size
    return file.stat().st_size if file.is_file() else 0


@dataclass(frozen=True)
class Folder:
    """A folder on disk, whose files are found by their relative paths."""

    path: Path

    def find(self, name: str) -> File | None:
        """Accents are found in either spelling: macOS stores them apart from their letters."""
        spellings = (unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        for spelling in dict.fromkeys((name, *spellings)):
            # Unlike Path.is_file, this takes a cell that is too long for a file name calmly.
            if os.path.isfile(file := self.path / spelling):  # noqa: PTH113
                return file
        return None

    def walk(self) -> Iterator[tuple[str, File]]:
        """Links are followed, except those that lead back to a folder above them."""
        return self._below(self.path, "", frozenset())

    def _below(
        self, folder: Path, prefix: str, above: frozenset[Path]
    ) -> Iterator[tuple[str, File]]:
        if (real := folder.resolve()) in above:
            return
        try:
            entries = [entry for entry in os.scandir(folder) if not is_junk(entry.name)]
        except OSError as error:
            raise RungError(f"Cannot read the folder {folder}: {error.strerror}.") from error
        for entry in entries:
            name = prefix + unicodedata.normalize("NFC", printable(entry.name))
            if entry.is_dir():
                yield from self._below(folder / entry.name, name + "/", above | {real})
            else:
                yield name, folder / entry.name


@dataclass(frozen=True)
class Archive:
    """An open zip archive.

    Members are read where they lie, so no name in it can reach the file system.
    """

    path: Path
    members: dict[str, Member]

    def find(self, name: str) -> File | None:
        return self.members.get(portable_name(name))

    def walk(self) -> Iterator[tuple[str, File]]:
        return iter(self.members.items())


Tree = Folder | Archive


def files_of(tree: Tree) -> dict[str, File]:
    """A tree's files by their relative paths, in one order for a folder and its zip."""
    return dict(sorted(tree.walk(), key=lambda entry: entry[0]))


def is_tree(path: Path) -> bool:
    """Whether the path is a folder or a zip archive."""
    return path.is_dir() or path.suffix.lower() == ".zip"


def check_unpacked(size: int, path: Path, megabytes: int) -> None:
    """Refuse an archive that unpacks to more than ``megabytes``."""
    if size > megabytes * 1_000_000:
        raise RungError(
            f"{path} unpacks to more than the limit of {megabytes:,} MB. "
            "Raise it with --set max_archive_mb=N."
        )


def open_tree(path: Path, reading: Reading) -> Tree:
    """Open a folder or a zip archive."""
    return Folder(path) if path.is_dir() else open_archive(path, reading)


def open_archive(path: Path, reading: Reading) -> Archive:
    """Open a zip archive, leaving out junk. One that is locked or too large is refused."""
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, zipfile.BadZipFile, UnicodeError, NotImplementedError) as error:
        raise RungError(
            f"Cannot read {path} as a zip archive: {error}. It may be cut short; copy it again."
        ) from error
    entries = archive.infolist()
    check_unpacked(sum(entry.file_size for entry in entries), path, reading.max_archive_mb)
    if any(entry.flag_bits & 0x1 for entry in entries):
        raise RungError(f"{path} is locked with a password. Unpack it, and give the folder.")
    members = {}
    for entry in entries:
        name = _name_of(entry, path, reading) if entries[1:] else entry.filename
        name = portable_name(name).lstrip("/")
        if not entry.filename.endswith(("/", "\\")) and not any(map(is_junk, name.split("/"))):
            members[name] = Member(archive, entry)
    return Archive(path, members)


def _name_of(entry: zipfile.ZipInfo, path: Path, reading: Reading) -> str:
    """macOS writes UTF-8 names without saying so, and zipfile takes those for code page 437."""
    if entry.flag_bits & 0x800 or entry.filename.isascii():
        return entry.filename
    encoding = reading.encoding or "utf-8"
    try:
        return entry.filename.encode("cp437").decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise RungError(
            f"The name {entry.filename!r} in {path} is not {encoding}. Give the encoding of the "
            "system that made the archive, such as --encoding cp850 or --encoding gbk."
        ) from error
