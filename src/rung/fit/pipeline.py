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
from rung.diagnose.ladder import climb
from rung.errors import RungError
from rung.fit import results
from rung.fit.measuring import Fitted, all_scores, measure
from rung.fit.preparing import Prepared, prepare
from rung.fit.resuming import differences, resumed
from rung.jobs import Workshop
from rung.records import Finding, Summary
from rung.run import folder, places
from rung.run.journal import Journal, Start
from rung.search.rounds import Search, refit
from rung.settings import Settings
from rung.task import Plan, Sources
from rung.train.devices import resolve_device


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
        budget = None if start else settings.budget
        plan = prepared.task.plan(prepared.examples, prepared.split, budget, workshop)
        places_of = {key: _place(getattr(sources, key)) for key in ("dev", "test")}
        settings = settings.changed(**places_of, **plan.counts)
        start = Start(_place(sources.data), prepared.fingerprint, settings.given(), changes)
        journal.start(start)
        with _stopping(workshop.stop):
            fitted = _train(replace(prepared, settings=settings), plan, workshop, journal)
            interrupted = workshop.stop.is_set()
            summary = _summary(fitted, path, start, interrupted)
            _store(path, fitted, replace(summary, seconds=perf_counter() - began), start)
        if not interrupted:
            journal.close()
    return path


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


def _train(prepared: Prepared, plan: Plan, workshop: Workshop, journal: Journal) -> Fitted:
    task, examples, settings = prepared.task, prepared.examples, prepared.settings
    trainer = partial(journal.train, task, partial(task.train, examples, workshop))
    search = Search(task, examples, prepared.split, plan, trainer, workshop, settings.seed)
    outcome = search.run()
    model = refit(outcome, trainer) if settings.refit and not workshop.stop.is_set() else None
    if journal.reused:
        progress.say(f"Kept {len(journal.reused)} networks that had finished before.")
    if workshop.stop.is_set():
        progress.say("Stopping. Measuring and storing the best model so far.")
    return measure(prepared, outcome, model or outcome.model, plan.train_sample, workshop.device)


def _summary(fitted: Fitted, path: Path, start: Start, interrupted: bool) -> Summary:
    prepared = fitted.prepared
    task, settings, metric = prepared.task, prepared.settings, prepared.metric
    ladder = climb(
        metric,
        list(fitted.measured.values()),
        human_error=settings.human_error,
        seed=settings.seed,
        cross_validated=bool(prepared.split.folds),
    )
    refitted = fitted.model is not fitted.outcome.model
    notes = list(prepared.examples.notes)
    if refitted:
        message = "The model was refitted on train and dev. Only its test figures are its own; "
        notes.append(Finding("input", "note", "refit", message + "the rest are its parent's."))
    last = list(fitted.measured.values())[-1]
    shares = [
        name for name, one in ({metric.name: metric} | task.answers.metrics()).items() if one.share
    ]
    return Summary(
        task=task.name,
        run=str(path),
        metric=metric.name,
        seconds=0.0,
        scores=all_scores(fitted),
        ladder=ladder.rungs,
        findings=results.by_severity([*ladder.findings, *notes]),
        gaps=ladder.gaps,
        advice=ladder.advice,
        data=Path(start.data).name if start.data else "data in memory",
        split=prepared.split.method,
        model=results.describe_model(fitted),
        shares=(*shares, *(f"adversarial_{name}" for name in shares if settings.adversarial)),
        targets=task.answers.roles(),
        inputs=task.roles(),
        confusion=task.answers.confusion(last.truth, last.predictions, last.weights),
        trials=results.trials(fitted.outcome),
        layers=task.layers(fitted.model[0].network),
        interrupted=interrupted,
        refitted=refitted,
        changes=start.changes,
    )


def _store(path: Path, fitted: Fitted, summary: Summary, start: Start) -> None:
    contents = {
        folder.SUMMARY: folder.as_json(summary),
        folder.PREDICTIONS: folder.as_parquet(results.predictions(fitted)),
        folder.HISTORY: folder.as_parquet(results.history(fitted.outcome)),
    }
    prepared, origin = fitted.prepared, (start.data, start.fingerprint)
    folder.write(path, prepared.task, fitted.model, prepared.settings, origin, contents)
