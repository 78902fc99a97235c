"""Progress on standard error: bars on a terminal, and plain lines to a pipe."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from rung.core.progress import logger

_SECONDS_BETWEEN_LINES = 30


class LineHandler(logging.Handler):
    """A log handler that prints progress as plain lines.

    A long stage gets a line now and then, so that a log shows that it is alive.
    """

    def __init__(self) -> None:
        super().__init__()
        self.last = monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if bar := getattr(record, "bar", None):
            label, done, total = bar
            if monotonic() - self.last < _SECONDS_BETWEEN_LINES or done >= total:
                return
            message = f"{label.removeprefix('job:')}: {done / total:.0%}"
        print(message, file=sys.stderr, flush=True)
        self.last = monotonic()


class BarHandler(logging.Handler):
    """A log handler that draws progress bars."""

    def __init__(self) -> None:
        from rich import progress as rich
        from rich.console import Console

        super().__init__()
        self.tasks: dict[str, Any] = {}
        self.display = rich.Progress(
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(),
            rich.TaskProgressColumn(),
            rich.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=5,
        )

    def emit(self, record: logging.LogRecord) -> None:
        if not (bar := getattr(record, "bar", None)):
            self.display.console.out(record.getMessage(), highlight=False)
            return
        label, done, total = bar
        if done < total:
            if label not in self.tasks:
                self.tasks[label] = self.display.add_task(label.replace("job:", "  "), total=total)
                self.display.start()
            self.display.update(self.tasks[label], completed=done, total=total)
        elif label in self.tasks:
            self.display.remove_task(self.tasks.pop(label))
            if not self.tasks:
                self.display.stop()

    def close(self) -> None:
        if self.display.live.is_started:
            self.display.stop()
        super().close()


def _set_encodings() -> None:
    """Write UTF-8 to a file or a pipe, where Windows would use a code page that lacks most scripts.

    A terminal keeps its own encoding, and gets an escape for a character that it cannot show.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


@contextmanager
def show_progress() -> Iterator[None]:
    """Show the logger's progress on standard error for the length of the block."""
    _set_encodings()
    handler = BarHandler() if sys.stderr.isatty() else LineHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()
