"""Where a study lies: a journal file, or a database whose password is never shown or stored."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from time import sleep
from urllib.parse import unquote

import optuna
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from rung.core.errors import RungError, missing_extra

SUFFIX = ".journal"
_URL = re.compile(
    r"(?P<scheme>[\w+]+)://(?:(?P<user>[^:/@]*)(?::(?P<password>[^@]*))?@)?"
    r"(?P<place>[^@?]*)(?:\?(?P<query>[^@]*))?"
)
_POSTGRES = ("postgres", "postgresql", "postgresql+psycopg")
_TRIES, _CONNECT_SECONDS = 4, 10
_FAULTS = (SQLAlchemyError, optuna.exceptions.OptunaError, OSError, ImportError, RuntimeError)


@dataclass(frozen=True)
class Address:
    """The URL or path of a study. ``private`` marks a journal that no other process writes."""

    given: str = field(repr=False)
    private: bool = False

    def __post_init__(self) -> None:
        if not self._parts and ("://" in self.given or not self.given.endswith(SUFFIX)):
            raise RungError(
                "--storage takes a URL such as postgresql://user:password@host/database, with any "
                f"@ of the password written as %40, or a file whose name ends in {SUFFIX}."
            )
        if self._parts and self._parts["scheme"] in _POSTGRES and not find_spec("psycopg"):
            raise missing_extra("A study in PostgreSQL", "postgres")

    @property
    def _parts(self) -> re.Match[str] | None:
        return _URL.fullmatch(self.given)

    def __str__(self) -> str:
        """Without the password, and without the query, which can hold one too."""
        if not (parts := self._parts):
            return self.given if self.private else str(Path(self.given).expanduser().resolve())
        user = "" if parts["user"] is None else f"{parts['user']}@"
        return f"{parts['scheme']}://{user}{parts['place']}"

    @property
    def secret(self) -> bool:
        """Whether ``str`` leaves out something that a connection needs."""
        return bool(self._parts) and str(self) != self.given

    @contextmanager
    def guarded(self, doing: str, advice: str) -> Iterator[None]:
        """Turn the storage's faults into a message that is safe to print."""
        try:
            yield
        except RungError:
            raise
        except (*_FAULTS, ValueError, KeyError) as error:
            cause: BaseException = error
            while deeper := getattr(cause, "orig", None) or cause.__cause__:
                cause = deeper
            text = getattr(cause, "strerror", None) or str(cause).strip().partition("\n")[0]
            parts = self._parts
            secrets = [parts["password"] or "", *_passwords(parts["query"] or "")] if parts else []
            for secret in filter(None, (*secrets, *map(unquote, secrets))):
                text = text.replace(secret, "***")
            raise RungError(f"Cannot {doing} {self}: {text.rstrip('.')}. {advice}") from None

    def opened(self) -> BaseStorage:
        """Open the database or the journal file."""
        if parts := self._parts:
            return _database(parts)
        path = Path(self.given).expanduser().resolve()
        if self.private:
            path.with_name(f"{path.name}.lock").unlink(missing_ok=True)
        return JournalStorage(JournalFileBackend(str(path), _RepairingLock(path)))


def _passwords(query: str) -> list[str]:
    return re.findall(r"(?i)(?:pass|pwd)\w*=([^&]*)", query)


class _RepairingLock(JournalFileOpenLock):
    """A lock that, before each write, cuts off any half line left by a kill or a full disk.

    Optuna's other lock is a symbolic link, which needs a privilege on Windows.
    """

    def __init__(self, journal: Path) -> None:
        super().__init__(str(journal))
        self.journal = journal

    def acquire(self) -> bool:
        super().acquire()
        try:
            with self.journal.open("rb+") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                if file.read() not in (b"", b"\n"):
                    file.seek(0)
                    file.truncate(file.read().rfind(b"\n") + 1)
        except OSError:
            self.release()
            raise
        return True


def _database(parts: re.Match[str]) -> RDBStorage:
    """Workers that start together on a new database collide in making its tables, and try again."""
    url, options = parts[0], dict[str, object](pool_pre_ping=True)
    if parts["scheme"] in _POSTGRES:
        url = f"postgresql+psycopg{url.removeprefix(parts['scheme'])}"
        options["connect_args"] = {"connect_timeout": _CONNECT_SECONDS}
    for pause in range(1, _TRIES):
        try:
            return RDBStorage(url, engine_kwargs=options)
        except DBAPIError as error:
            if error.statement is None:  # It never connected.
                raise
        except (AssertionError, optuna.exceptions.StorageInternalError):
            pass
        sleep(pause / 2)
    return RDBStorage(url, engine_kwargs=options)
