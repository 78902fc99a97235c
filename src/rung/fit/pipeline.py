"""One run, from the user's sources to its folder."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from rung import progress
from rung.diagnosis.data import DataChecks
from rung.errors import RungError
from rung.fit import results
from rung.fit.checking import data_checks
from rung.fit.diagnosing import diagnose
from rung.fit.measuring import Fitted, measure
from rung.fit.preparing import Prepared, prepare
from rung.fit.resuming import differences, resumed
from rung.jobs import Workshop
from rung.run import folder, places
from rung.run.journal import Journal, Start
from rung.search.rounds import Diverged, Outcome, Search, refit
from rung.settings import Settings
from rung.task import Plan, Sources
from rung.training.devices import resolve_device

_DIAGNOSIS_SECONDS = 2.0


def fit(sources: Sources, settings: Settings, out: Path | None, resume: bool) -> Path:
    """Train, diagnose and store a run, and give its folder."""
    began = perf_counter()
    if resume and out is None:
        out = places.latest_unfinished(sources.data)
    with places.claimed(out, sources.data, resume) as path:
        journal = Journal(path)
        start, changes = journal.started(), tuple[str, ...]()
        if start:
            settings, changes = resumed(path, start, settings)
        elif (path / folder.MANIFEST).exists():
            return _already_finished(path, settings)
        sources = located(sources, settings, start.data if start else None)
        workshop = Workshop(
            resolve_device(settings.device),
            journal.folder,
            path / "tensorboard" if settings.tensorboard else None,
        )
        prepared = prepare(sources, settings)
        _announce(prepared)
        if start and start.fingerprint != prepared.fingerprint:
            raise RungError(f"The data has changed since {path} began. Give another --out.")
        read = perf_counter()
        checks = data_checks(prepared)
        checking = perf_counter() - read
        _warn_early(checks)
        budget = None if start else _left(settings.budget, checking)
        plan = prepared.task.plan(prepared.examples, prepared.split, budget, workshop)
        settings = settings.changed(
            dev=_place(sources.dev), test=_place(sources.test), **plan.counts
        )
        start = Start(_place(sources.data), prepared.fingerprint, settings.given(), changes)
        journal.start(start)
        with _stopping(workshop.stop):
            fitted, outcome = _train(replace(prepared, settings=settings), plan, workshop, journal)
            found = diagnose(fitted, checks, plan, Workshop(workshop.device, stop=workshop.stop))
            found = replace(
                found, analysis=replace(found.analysis, seconds=found.analysis.seconds + checking)
            )
            summary = replace(
                results.summary(fitted, found, results.trials(outcome)),
                run=str(path),
                data=Path(start.data).name if start.data else "data in memory",
                interrupted=workshop.stop.is_set(),
                changes=changes,
                seconds=perf_counter() - began,
            )
            contents = results.diagnosis_files(summary, found)
            contents |= results.measurement_files(fitted, found, outcome)
            origin = start.data, start.fingerprint
            folder.write(
                path, prepared.task, fitted.model, found.decision, settings, origin, contents
            )
        if not summary.interrupted and fitted.lead.status != "diverged":
            journal.close()
    return path


def _left(budget: float | None, spent: float) -> float | None:
    """What the search may take of a budget, with some set aside for the diagnosis."""
    return None if budget is None else max(budget - spent - _DIAGNOSIS_SECONDS, budget / 3)


def _warn_early(checks: DataChecks) -> None:
    for one in checks.findings:
        if one.severity == "problem":
            progress.say(f"A problem in the data ({one.kind}): {one.message} {one.advice}")


def located(sources: Sources, settings: Settings, earlier: str | None) -> Sources:
    """``sources``, with what it lacks taken from the settings and from an earlier start."""
    data = earlier if sources.data is None else sources.data
    if data is None:
        raise RungError("Give the data to train on.")
    dev = settings.dev if sources.dev is None else sources.dev
    test = settings.test if sources.test is None else sources.test
    return Sources(data, dev, test, sources.module)


def _place(source: Any) -> str | None:
    return str(Path(source).expanduser().resolve()) if isinstance(source, str | Path) else None


def _already_finished(path: Path, settings: Settings) -> Path:
    if changed := differences(folder.read(path).manifest.settings, settings):
        raise RungError(
            f"The run {path} has finished, so it cannot take another {' or '.join(changed)}. "
            "Start a new run with another --out."
        )
    progress.say(f"The run {path} has already finished.")
    return path


def _announce(prepared: Prepared) -> None:
    task, split = prepared.task, prepared.split
    targets = ", ".join(f"{role.name} ({role.kind})" for role in task.answers.roles()[:5])
    progress.say(f"Task: {task.name}. Learning {targets} from {len(split.train):,} examples.")


@contextmanager
def _stopping(stop: threading.Event) -> Iterator[None]:
    """The first Ctrl-C sets ``stop``. A second is left to the caller's own handler."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, frame: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _train(
    prepared: Prepared, plan: Plan, workshop: Workshop, journal: Journal
) -> tuple[Fitted, Outcome]:
    task, examples, settings = prepared.task, prepared.examples, prepared.settings
    trainer = partial(journal.train, task, partial(task.train, examples, workshop))
    search = Search(task, examples, prepared.split, plan, trainer, workshop, settings.seed)
    try:
        outcome = search.run()
        model = refit(outcome, trainer) if settings.refit and not workshop.stop.is_set() else None
    except Diverged:
        outcome, model = search.untrained(), None
    if journal.reused:
        progress.say(f"Kept {len(journal.reused)} networks that had finished before.")
    if workshop.stop.is_set():
        progress.say("Stopping. Measuring and storing the best model so far.")
    return measure(prepared, outcome, model, plan.train_sample, workshop.device), outcome
