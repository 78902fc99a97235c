"""The log of predictions and their labels, in SQLite.

Whatever ``write`` has returned from is on the disk.
"""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from rung.core import progress
from rung.core.errors import RungError
from rung.serving.refusals import Refusal

FORMAT = 1
_APPLICATION = int.from_bytes(b"rung")
_PATIENCE = 10.0
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS starts (
    number INTEGER PRIMARY KEY, time REAL NOT NULL, purpose TEXT NOT NULL, runs TEXT NOT NULL,
    split REAL
);
CREATE TABLE IF NOT EXISTS predictions (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, time REAL NOT NULL, run TEXT NOT NULL,
    test TEXT, arm TEXT, caller TEXT NOT NULL, input NOT NULL, output TEXT NOT NULL,
    value TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS predictions_by_run ON predictions (run);
CREATE TABLE IF NOT EXISTS feedback (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE REFERENCES predictions (id),
    time REAL NOT NULL, label TEXT NOT NULL, truth TEXT
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_PREDICTION = (
    "INSERT INTO predictions (id, time, run, test, arm, caller, input, output, value) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
)
_FEEDBACK = (
    "INSERT INTO feedback (id, time, label, truth) VALUES (?, ?, ?, ?) ON CONFLICT (id) "
    "DO UPDATE SET time = excluded.time, label = excluded.label, truth = excluded.truth"
)
_LABELLED = """
SELECT id, arm, caller, CASE WHEN truth IS NULL OR :inputs THEN input END, value, label, truth
FROM feedback CROSS JOIN predictions USING (id)
"""

Change = tuple[str, list[tuple[Any, ...]]]
"""A statement, and its parameters for each row."""


@dataclass(frozen=True)
class Purpose:
    """A run's task, input and targets. Runs of one purpose take the same inputs and labels."""

    task: str
    input: str
    targets: dict[str, str]

    def __str__(self) -> str:
        targets = ", ".join(f"{name!r} ({kind})" for name, kind in self.targets.items())
        return f"the task {self.task}, " + (
            f"for {targets}" if targets else f"on {self.input} inputs"
        )


@dataclass(frozen=True)
class Start:
    """What a server was started with. All the runs of one log have the same purpose."""

    purpose: Purpose
    runs: tuple[str, ...]
    split: float | None


@dataclass(frozen=True)
class Origin:
    """The ids of the run that answered, of the A/B test under way, and of who asked."""

    run: str
    test: str | None
    arm: str | None
    caller: str


@dataclass(frozen=True, eq=False)
class Labelled:
    """A logged prediction with its label.

    ``truth`` is ``None`` if the label came while its run was not served.
    """

    id: str
    arm: str | None
    caller: str
    input: Any
    value: Any
    label: Any
    truth: Any


def _text(value: Any) -> str:
    return to_json(value, fallback=str).decode()


def _read(cell: bytes | str | None) -> Any:
    return from_json(cell) if isinstance(cell, str) else cell


def prediction_change(origin: Origin, entries: Sequence[tuple[str, Any, Any, Any]]) -> Change:
    """The change that logs predictions.

    An entry has an id, an input, an output and a value. A file is kept as its bytes.
    """
    head = (time.time(), origin.run, origin.test, origin.arm, origin.caller)
    return _PREDICTION, [
        (name, *head, x if isinstance(x, bytes) else _text(x), _text(output), _text(value))
        for name, x, output, value in entries
    ]


def feedback_change(entries: Sequence[tuple[str, Any, Any]]) -> Change:
    """The change that logs feedback.

    An entry has an id, a label, and a truth or ``None``. A later label replaces an earlier.
    """
    return _FEEDBACK, [
        (name, time.time(), _text(label), None if truth is None else _text(truth))
        for name, label, truth in entries
    ]


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.resolve().as_uri()}?mode=rw"
    database = sqlite3.connect(uri, timeout=_PATIENCE, uri=True, check_same_thread=False)
    database.execute("PRAGMA trusted_schema = OFF")
    return database


def _check(database: sqlite3.Connection, path: Path) -> None:
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
        raise RungError(f"{path} is not a log of rung serve. Name another file.")
    if (stored := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        raise RungError(
            f"The log {path} has format {stored}, and this rung reads up to {FORMAT}. Upgrade rung."
        )


class Writer:
    """A connection that writes the log.

    For one thread at a time. Only its owner may read a new log, as it holds callers' data.
    """

    def __init__(self, path: Path, start: Start) -> None:
        self.path, self.failing = path, False
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            with ExitStack() as undo:
                self.database = undo.enter_context(closing(_connect(path)))
                self._begin(path, start)
                undo.pop_all()
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise RungError(f"Cannot keep a log in {path}: {cause}.") from error

    def _begin(self, path: Path, start: Start) -> None:
        database = self.database
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.executescript(_TABLES)
        _check(database, path)
        Reader(database, path).check_purpose(start.purpose)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        with database:
            database.execute(
                "INSERT INTO starts (time, purpose, runs, split) VALUES (?, ?, ?, ?)",
                (time.time(), _text(start.purpose), _text(start.runs), start.split),
            )

    def write(self, changes: Sequence[Change]) -> list[None]:
        """Apply all changes in one transaction, and so with one wait for the disk."""
        try:
            with self.database:
                for statement, rows in changes:
                    self.database.executemany(statement, rows)
        except sqlite3.Error as error:
            if not self.failing:
                progress.warn(f"Cannot write {self.path}: {error}. Requests fail until it can be.")
            self.failing = True
            raise Refusal(503, f"The server cannot write its log: {error}.") from error
        self.failing = False
        return [None] * len(changes)

    def close(self) -> None:
        self.database.close()


@dataclass(frozen=True)
class Reader:
    """The queries on a log."""

    database: sqlite3.Connection
    path: Path

    def last_start(self) -> Start | None:
        query = "SELECT purpose, runs, split FROM starts ORDER BY number DESC LIMIT 1"
        row = self.database.execute(query).fetchone()
        return row and Start(Purpose(**_read(row[0])), tuple(_read(row[1])), row[2])

    def check_purpose(self, purpose: Purpose) -> None:
        if (last := self.last_start()) and last.purpose != purpose:
            raise RungError(
                f"The log {self.path} is of {last.purpose}, and this run is of {purpose}. "
                "Each needs a log of its own."
            )

    def prediction(self, name: str) -> tuple[str, Any, Any] | None:
        """The run's id, the input and the value of the prediction with the id ``name``."""
        query = "SELECT run, input, value FROM predictions WHERE id = ?"
        row = self.database.execute(query, (name,)).fetchone()
        return row and (row[0], _read(row[1]), _read(row[2]))

    def count(self, run: str) -> int:
        query = "SELECT count(*) FROM predictions WHERE run = ?"
        return self.database.execute(query, (run,)).fetchone()[0]

    def recent(self, run: str) -> Iterator[tuple[Any, Any]]:
        """Inputs and values, from the newest."""
        query = "SELECT input, value FROM predictions WHERE run = ? ORDER BY number DESC"
        return ((_read(x), _read(value)) for x, value in self.database.execute(query, (run,)))

    def of_run(self, run: str, most: int) -> Iterator[Labelled]:
        """A run's labelled predictions, from the newest label."""
        rest = "WHERE run = :run ORDER BY feedback.number DESC LIMIT :most"
        return self._labelled(rest, run=run, most=most, inputs=False)

    def of_test(self, test: str) -> Iterator[Labelled]:
        """The first label that came for each caller."""
        rest = """WHERE feedback.number IN (
            SELECT min(feedback.number) FROM feedback CROSS JOIN predictions USING (id)
            WHERE test = :test GROUP BY caller
        )"""
        return self._labelled(rest, test=test, inputs=False)

    def everything(self) -> Iterator[Labelled]:
        """All labelled predictions with their inputs, in the order in which they were made."""
        return self._labelled("ORDER BY predictions.number", inputs=True)

    def _labelled(self, rest: str, **parameters: Any) -> Iterator[Labelled]:
        for name, arm, caller, *cells in self.database.execute(_LABELLED + rest, parameters):
            yield Labelled(name, arm, caller, *map(_read, cells))


@contextmanager
def reading(path: Path) -> Iterator[Reader]:
    """Open a snapshot of the log. A server may go on writing it."""
    if not path.is_file():
        raise RungError(f"There is no log {path}. Make one with rung serve RUN --log FILE.")
    try:
        with closing(_connect(path)) as database:
            database.execute("PRAGMA query_only = ON")
            database.execute("BEGIN")
            _check(database, path)
            yield Reader(database, path)
    except sqlite3.Error as error:
        raise Refusal(503, f"Cannot read {path} as a log: {error}.") from error
