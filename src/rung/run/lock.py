"""The lock that lets one process at a time write a run folder. It ends with its process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rung.core import files
from rung.core.errors import RungError

LOCK = ".rung.lock"
_WAIT_SECONDS = 0.5  # `in_use` holds the lock for a moment.


@contextmanager
def locked(run: Path, advice: str = "Wait until it ends.") -> Iterator[None]:
    """Hold the lock of an existing folder, or refuse with ``advice`` if another process has it."""
    lock = FileLock(run / LOCK, timeout=_WAIT_SECONDS)
    with files.writing(run):
        try:
            lock.acquire()
        except Timeout:
            raise RungError(f"Another rung command is still writing {run}. {advice}") from None
    try:
        yield
    finally:
        if os.name == "posix":  # while it is still held. Windows cannot delete an open file.
            with suppress(OSError):
                (run / LOCK).unlink()
        lock.release()


def in_use(run: Path) -> bool:
    """Whether a live process is writing the folder."""
    if not os.access(run / LOCK, os.W_OK):
        return False
    try:
        with FileLock(run / LOCK, timeout=0):
            return False
    except Timeout:
        return True
