"""The rule for every file that a command writes where its user says.

A file is replaced only if it is empty, or is rung's own earlier output of the same kind. Since
generated rows look like any table, and corrected predictions like the original ones, the content
cannot tell. So a hidden receipt beside each output holds its kind and its SHA-256.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rung.core import files
from rung.core.errors import RungError


def check_replaceable(paths: Iterable[Path], is_own: Callable[[Path], bool], kind: str) -> None:
    """Refuse if any of ``paths`` is a file with content that ``is_own`` does not know."""
    for path in paths:
        place = Path(os.path.realpath(path))  # "new/../x.csv" exists only once "new" is made
        with files.writing(path):
            foreign = place.is_file() and place.stat().st_size and not is_own(place)
        if foreign:
            raise RungError(
                f"{path} would be replaced by {kind}, and rung did not make it as such, or it has "
                "been edited since. Write somewhere else, or add --overwrite."
            )


def sha256_of(path: Path) -> str:
    """The file's SHA-256, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Output:
    """A place to write to. ``kind`` says what goes there, as in "a file of predictions"."""

    path: Path
    kind: str
    overwrite: bool = False

    @classmethod
    def of(cls, out: str | Path, kind: str, overwrite: bool) -> Self:
        if not isinstance(out, str | os.PathLike):
            raise RungError(f"Give a path to write to, and not a {type(out).__name__}.")
        return cls(Path(out).expanduser(), kind, overwrite)

    @classmethod
    def optional(cls, out: str | Path | None, kind: str, overwrite: bool) -> Self | None:
        return None if out is None else cls.of(out, kind, overwrite)

    def check(self) -> None:
        """Refuse a file that may not be replaced. Call this before long work."""
        if not self.overwrite:
            check_replaceable([self.path], self._is_own, self.kind)

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Check the place, let the block write the file, and leave the receipt."""
        self.check()
        yield self.path
        # Without a receipt the output is still whole, and merely takes --overwrite to replace.
        with suppress(OSError, files.WriteError):
            files.write(_receipt_of(self.path), self._receipt(self.path), files.mode_of(self.path))

    def write(self, content: str | bytes) -> None:
        with self.replacing() as path:
            files.write(path, content)

    def _receipt(self, path: Path) -> bytes:
        return f"rung wrote {self.kind}, with the SHA-256 {sha256_of(path)}\n".encode()

    def _is_own(self, path: Path) -> bool:
        receipt = _receipt_of(path)
        return receipt.is_file() and receipt.read_bytes() == self._receipt(path)


def _receipt_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.rung")
