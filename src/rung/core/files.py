"""Atomic writes: a reader sees all of a file or none of it."""

import glob
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rung.core.errors import RungError


class WriteError(RungError):
    """A file could not be written, as on a full disk."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Blame any fault of the system in the block on ``path``."""
    try:
        yield
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def atomic(path: Path, mode: int | None = None) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` once the block has ended without a fault.

    With a ``mode``, nobody whom it shuts out can read the file at any moment.
    """
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if mode is not None:
                draft.touch(0o600)
            yield draft
            _sync(draft)
            if mode is not None:
                with suppress(OSError):  # Some file systems have no modes.
                    draft.chmod(mode)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write(path: Path, content: str | bytes, mode: int | None = None) -> None:
    """Write text or bytes to ``path`` atomically."""
    with atomic(path, mode) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_together(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write several files into ``folder`` as nearly at once as can be.

    Every file is on the disk before any replaces an older one, and the first one last.

    So wherever a kill leaves only some of them, it also leaves a draft of the first.
    """
    with ExitStack() as renames:
        for name, content in contents.items():
            draft = renames.enter_context(atomic(folder / name))
            draft.write_bytes(content)
            _sync(draft)
    for name in contents:
        for draft in drafts(folder / name):
            draft.unlink(missing_ok=True)


def drafts(path: Path) -> list[Path]:
    """The temporary files that killed writers of ``path`` have left."""
    return list(path.parent.glob(f".{glob.escape(path.name)}.*.partial"))


def mode_of(path: Path) -> int:
    """A file's permission bits."""
    return stat.S_IMODE(path.stat().st_mode)


def visible_entries(folder: Path) -> list[Path]:
    """The entries of ``folder`` that are not hidden."""
    return [path for path in folder.iterdir() if not path.name.startswith(".")]


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
