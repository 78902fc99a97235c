"""The trials of all workers, held by Optuna.

A trial goes to Optuna once, when it has ended, and on a thread of its own, so training never waits
for a database. Until then each step of it goes into the worker's own log, from which a resumed
search goes on. A killed worker thus leaves nothing half done in the study.
"""

import json
import math
import secrets
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import sleep
from typing import Any

import optuna
from optuna import distributions
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState
from pydantic import TypeAdapter

from rung.core import files
from rung.core.errors import RungError
from rung.core.records import as_json
from rung.search.tuning.design import Design
from rung.search.tuning.halving import FIRST_WORKER
from rung.search.tuning.record import TuningTrial
from rung.search.tuning.space import Choices, Dimension
from rung.search.tuning.storage import Address
from rung.settings.parsing import format_setting

_KEY = "rung.1"
_WAITS = 40
_STATES = {"finished": TrialState.COMPLETE, "stopped": TrialState.PRUNED}
_ATTEMPT, _DESIGN = TypeAdapter(TuningTrial), TypeAdapter(Design)
_RESUME = "Once that is fixed, go on with --resume."


def _plain(record: Any) -> Any:
    return json.loads(as_json(record))


@dataclass(eq=False)
class Study:
    """One worker's view of an Optuna study, with the log of its own trials."""

    address: Address
    storage: BaseStorage
    number: int
    design: Design
    worker: int
    log: Path
    _own_trials: dict[tuple[int, int, int], TuningTrial] = field(default_factory=dict)
    _stored: dict[int, TuningTrial] = field(default_factory=dict)  # by Optuna's number
    _sender: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "rung-study"))
    _pending: list[Future[None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._cached = optuna.storages.get_storage(self.storage)
        self._fetch(self._cached)
        self._own_trials = {
            trial.key: trial for trial in self._stored.values() if trial.worker == self.worker
        }
        logged: dict[tuple[int, int, int], TuningTrial] = {}
        for line in self.log.read_bytes().splitlines() if self.log.exists() else ():
            with suppress(ValueError):  # A kill may have cut it short.
                logged |= {
                    trial.key: trial for trial in map(_ATTEMPT.validate_python, json.loads(line))
                }
        self.put(*(trial for key, trial in logged.items() if key not in self._own_trials))

    @property
    def trials(self) -> list[TuningTrial]:
        """This worker's, and those of the others as last fetched."""
        others = (trial for trial in self._stored.values() if trial.worker != self.worker)
        return [*others, *self._own_trials.values()]

    def put(self, *trials: TuningTrial) -> None:
        """Log the trials, and send those that have ended to the storage in the background."""
        if not trials:
            return
        with files.writing(self.log):
            self.log.parent.mkdir(exist_ok=True)
            with self.log.open("a") as file:  # On one line, so that a round is whole or absent.
                file.write(f"\n{json.dumps(_plain(trials))}")
        self._own_trials |= {trial.key: trial for trial in trials}
        while self._pending and self._pending[0].done():
            self._pending.pop(0).result()
        if ended := [trial for trial in trials if trial.status != "running" and trial.scores]:
            self._pending.append(self._sender.submit(self._send, ended))

    def settle(self) -> None:
        """Wait until all that has ended is stored, and read all that the others have stored."""
        while self._pending:
            self._pending.pop(0).result()
        self._fetch(self.storage)

    def close(self) -> None:
        self._sender.shutdown(cancel_futures=True)
        if isinstance(self.storage, optuna.storages.RDBStorage):
            self.storage.remove_session()
            self.storage.engine.dispose()

    def _send(self, trials: list[TuningTrial]) -> None:
        with self.address.guarded("write to", _RESUME):
            for trial in trials:
                self._cached.create_new_trial(
                    self.number, _to_optuna(trial, self.design.dimensions)
                )
        if not self.address.private:
            self._fetch(self._cached)

    def _fetch(self, storage: BaseStorage) -> None:
        with self.address.guarded("read", _RESUME):
            self._stored = self._stored | {
                trial.number: _ATTEMPT.validate_python(trial.user_attrs[_KEY])
                for trial in storage.get_all_trials(self.number, deepcopy=False)
                if trial.number not in self._stored and _KEY in trial.user_attrs
            }


def _to_optuna(trial: TuningTrial, space: tuple[Dimension, ...]) -> FrozenTrial:
    """The trial in Optuna's terms, so that its tools can read the study. Steps are percent."""
    params, kinds = dict(trial.values), dict[str, distributions.BaseDistribution]()
    for dimension in space:
        if isinstance(dimension, Choices):
            params[dimension.name] = format_setting(params[dimension.name])
            kinds[dimension.name] = distributions.CategoricalDistribution(
                [*map(format_setting, dimension.values)]
            )
        elif dimension.whole:
            ends = int(dimension.low), int(dimension.high)
            kinds[dimension.name] = distributions.IntDistribution(
                *ends, log=dimension.scale == "log"
            )
        else:
            kinds[dimension.name] = distributions.FloatDistribution(
                dimension.low, dimension.high, dimension.scale == "log"
            )
    finite = {
        round(100 * score.length): score.error for score in trial.scores if score.error < math.inf
    }
    return optuna.trial.create_trial(
        state=_STATES.get(trial.status, TrialState.FAIL),
        value=trial.scores[-1].error if trial.status == "finished" else None,
        params=params,
        distributions=kinds,
        intermediate_values=finite,
        user_attrs={_KEY: _plain(trial)},
    )


@contextmanager
def join_study(
    address: Address,
    name: str,
    identity: Mapping[str, Any],
    design: Design,
    log: Path,
    worker: int | None = None,
) -> Iterator[Study]:
    """Make the study, or join one of the same ``identity`` and take over its design."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with address.guarded("open", _RESUME if address.private else "Check --storage."):
            storage = address.opened()
            number, definition, created = _create_or_find(
                storage, name, identity, design, address.private
            )
        if definition is None:
            raise RungError(f"The study {name!r} is not one of rung's. Give another --study.")
        theirs, ours = definition["identity"], _plain(identity)
        if other := sorted(key for key in theirs | ours if theirs.get(key) != ours.get(key)):
            # Settings change the split, and with it the data's fingerprint.
            what = " and ".join(key for key in other if key != "data") or "data"
            way = "start a new run" if address.private else "give another --study"
            raise RungError(f"The study {name!r} differs in its {what}. Use the same, or {way}.")
        if worker is None:
            worker = FIRST_WORKER if created or address.private else 1 + secrets.randbits(31)
        design = _DESIGN.validate_python(definition["design"])
        study = Study(address, storage, number, design, worker, log)
        try:
            yield study
        finally:
            study.close()
    finally:
        optuna.logging.set_verbosity(verbosity)


def _create_or_find(
    storage: BaseStorage, name: str, identity: Mapping[str, Any], design: Design, private: bool
) -> tuple[int, dict[str, Any] | None, bool]:
    """The study's number, what it was made with, and whether this worker made it."""
    try:
        number = storage.create_new_study([optuna.study.StudyDirection.MINIMIZE], name)
    except optuna.exceptions.DuplicatedStudyError:
        number = storage.get_study_id_from_name(name)
        for _ in range(_WAITS):  # Its maker may be about to describe it.
            busy = storage.get_n_trials(number)
            if (definition := storage.get_study_user_attrs(number).get(_KEY)) or busy:
                return number, definition, False
            if private:
                break
            sleep(0.25)
    definition = _plain({"identity": identity, "design": design})
    storage.set_study_user_attr(number, _KEY, definition)
    return number, definition, True
