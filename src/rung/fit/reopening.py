"""A stored run joined again with the data that it was trained on."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from rung.errors import RungError
from rung.fit.final import measured_run
from rung.fit.measuring import Fitted
from rung.fit.pipeline import located
from rung.fit.preparing import Prepared, prepare
from rung.fit.resuming import prior_run
from rung.jobs import Workshop
from rung.run import folder
from rung.search.rounds import narrowed
from rung.settings import Settings
from rung.settings.parsing import validated
from rung.task import Plan, Sources
from rung.training.devices import resolve_device
from rung.values import unflattened

_FREE = {"target", "dev", "test", "human_error", "device", "examples", "memory"}


@dataclass(frozen=True, eq=False)
class Reopened:
    """``prepared`` has the split as planned. That of ``fitted`` is narrower if training stopped."""

    sources: Sources
    prepared: Prepared
    plan: Plan
    fitted: Fitted


def reopened(stored: folder.Stored, sources: Sources, changes: Settings) -> Reopened:
    stored = measured_run(stored)
    manifest, path = stored.manifest, stored.path
    changed = {key for key, value in changes.given().items() if manifest.settings.get(key) != value}
    if other := changed - _FREE:
        raise RungError(f"A trained run cannot take another {' or '.join(sorted(other))}.")
    if sources.data is None and manifest.data is None:
        raise RungError(
            f"{path} was trained on data in memory. "
            "Give that data again: data= in Python, or --data."
        )
    if sources.data is None and manifest.data and not Path(manifest.data).exists():
        raise RungError(
            f"{path} was trained on {manifest.data}, which is no longer there. "
            "Say where it is now, with --data."
        )
    settings = validated(manifest.settings | {"device": "auto"} | changes.given())
    sources = replace(located(sources, settings, manifest.data), prior=prior_run(stored))
    prepared = prepare(sources, settings)
    if not prepared.is_that_of(stored, sources.module):
        raise RungError(
            f"This is not the data that {path} was trained on. "
            f"Name those files with --data, --dev and --test.{_other_versions(stored)}"
        )
    arrays = stored.arrays(folder.MEASURED)
    rows = {name: arrays[name]["rows"].numpy() for name in stored.summary.scores}
    raw = {name: unflattened(arrays[name]["values"].numpy()) for name in rows}
    workshop = Workshop(resolve_device(settings.device))
    plan = prepared.task.plan(prepared.examples, prepared.split, None, workshop)
    measured = replace(prepared, split=narrowed(prepared.split, rows["dev"]))
    model, refitted = stored.model(prepared.task), stored.summary.refitted
    fitted = Fitted(measured, model, workshop.device, rows, raw, refitted)
    return Reopened(sources, prepared, plan, fitted)


def _other_versions(stored: folder.Stored) -> str:
    then = stored.manifest.versions
    other = [f"{n} {then.get(n)}" for n in ("rung", "numpy", "pandas") if then.get(n) != version(n)]
    return bool(other) * (
        f" Or else it is, but the run was made with {' and '.join(other)}, which may have read or "
        f"split it in another way: train again with --config {stored.path / folder.SETTINGS}."
    )
