from pathlib import Path
from types import SimpleNamespace

import optuna
from optuna.storages.journal import _file

from rung.search.tuning.storage import Address


def test_the_lock_of_a_killed_worker_is_broken_in_the_end(monkeypatch):
    Path("runs").mkdir()
    address = Address("runs/study.journal")
    with monkeypatch.context() as killed:
        killed.setattr(_file.JournalFileOpenLock, "release", lambda self: None)
        optuna.create_study(storage=address.opened(), study_name="first")
    clock = iter(range(20, 10_000, 20))
    hurried = SimpleNamespace(monotonic=clock.__next__, sleep=lambda seconds: None)
    monkeypatch.setattr(_file, "time", hurried)
    storage = address.opened()
    optuna.create_study(storage=storage, study_name="second")
    assert optuna.get_all_study_names(storage) == ["first", "second"]
