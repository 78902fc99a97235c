"""Writing a file so that a reader sees all of it or none of it."""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rung.errors import RungError


class Unwritten(RungError):
    """A file could not be written, as on a full disk."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Blame any fault of the system in the block on ``path``."""
    try:
        yield
    except OSError as error:
        raise Unwritten(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` once the block has ended without a fault."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            _sync(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


def write_together(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Every file is on the disk before any replaces an older one, and the first one last.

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
    """What killed writers of ``path`` have left."""
    return list(path.parent.glob(f".{glob.escape(path.name)}.*.partial"))


def visible(folder: Path) -> list[Path]:
    return [one for one in folder.iterdir() if not one.name.startswith(".")]


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
