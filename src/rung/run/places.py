"""Which folder a run gets. An earlier run is never written over."""

import re
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from rung.core import files
from rung.core.errors import RungError
from rung.core.signals import sigterm_as_interrupt
from rung.run.folder import CHECKPOINT, MANIFEST, TASK_STATE, begun_by, resume_command
from rung.run.journal import Journal
from rung.run.lock import in_use, locked

RUNS = Path("runs")
MIN_FREE_MB = 20


def stem(data: Any) -> str:
    """The name for a run's folder that its data gives."""
    name = Path(data).resolve().name if isinstance(data, str | Path) else ""
    return re.sub(r"[^\w-]+", "-", name.lstrip(".").partition(".")[0]).strip("-") or "run"


def latest_unfinished(data: Any, verb: str = "train") -> Path:
    """The newest unfinished run on this data, preferring an idle one that ``verb`` began."""
    pattern = re.compile(".*" if data is None else rf"{re.escape(stem(data))}(-\d+)?")
    checkpoints = [
        path for path in RUNS.glob(f"*/{CHECKPOINT}") if pattern.fullmatch(path.parent.name)
    ]
    checkpoints = [path for path in checkpoints if begun_by(path.parent)]
    checkpoints = [path for path in checkpoints if not in_use(path.parent)] or checkpoints
    if not (
        checkpoints := [path for path in checkpoints if begun_by(path.parent) == verb]
        or checkpoints
    ):
        raise RungError(f"{RUNS}/ has no such unfinished run to resume. Name it with --out.")
    return max(checkpoints, key=lambda path: path.stat().st_mtime).parent


@contextmanager
def claim_folder(out: Path | None, data: Any, resume: bool, verb: str = "train") -> Iterator[Path]:
    """Lock an empty folder, or one to resume. If the block fails before writing, it is removed.

    Meanwhile SIGTERM stops the work as Ctrl-C does, and then ends the program.
    """
    with files.writing(out or RUNS):
        is_new = out is None or not out.exists()
        path = _new_folder(stem(data)) if out is None else out
        path.mkdir(parents=True, exist_ok=True)
    try:
        with (
            sigterm_as_interrupt(exit_status=128 + signal.SIGTERM),
            locked(path, "Wait until it ends, or give another --out."),
        ):
            with files.writing(path):
                _check(path, resume, verb)
            try:
                yield path
            except files.WriteError as error:
                if command := resume_command(path):
                    message = f"{error} What had finished is kept. Go on with: {command}"
                    raise RungError(message) from error
                raise
    finally:
        if is_new:
            with suppress(OSError):
                path.rmdir()


def _new_folder(name: str) -> Path:
    RUNS.mkdir(exist_ok=True)
    for number in count(1):
        path = RUNS / (name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _check(out: Path, resume: bool, verb: str) -> None:
    if begun := begun_by(out):
        if begun != verb:
            raise RungError(
                f"{out} holds an unfinished run of rung {begun}. Give another --out, "
                f"or go on with: {resume_command(out)}"
            )
        if not resume:
            raise RungError(
                f"{out} holds an unfinished run. Go on with --resume, or give another --out."
            )
    elif (out / MANIFEST).exists():
        if not resume:
            raise RungError(f"{out} already holds a run. Give another --out, or delete that one.")
        Journal(out).sweep()
    elif not _unused(out):
        raise RungError(f"{out} holds other files. Give --out a new or empty folder.")
    if (free := shutil.disk_usage(out).free / 1e6) < MIN_FREE_MB:
        raise RungError(
            f"The disk of {out} is full, with {free:.1f} MB free. "
            "Make room, or name another place with --out."
        )


def _unused(out: Path) -> bool:
    """It is empty, or holds only what a run left that was killed before it could be resumed."""
    early = {out / CHECKPOINT / TASK_STATE}
    return bool(files.drafts(out / MANIFEST)) or all(
        entry.name == CHECKPOINT and entry.is_dir() and set(files.visible_entries(entry)) <= early
        for entry in files.visible_entries(out)
    )
