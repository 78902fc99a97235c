"""The search of ``rung.train`` on a frame in memory, with no folder and no test set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.reading import level_key, read_table
from rung.data.reading.sheet import name_columns
from rung.data.schema import fit_field
from rung.data.table import Table, find_column
from rung.diagnosis.importance import Importance
from rung.estimators.rows import canonical_rows
from rung.inputs.table import table_columns
from rung.metrics import head_columns
from rung.models import dense
from rung.search.rounds import Search, refit
from rung.settings import Kind, Settings
from rung.task import Ensemble, FittedTask, Sources, predict_ensemble
from rung.tasks.table import TASK
from rung.training.devices import resolve_device
from rung.training.jobs import TrainContext
from rung.workflows.diagnose.column_importance import ColumnEffects
from rung.workflows.train.preparation import prepare

_IMPORTANCE_EFFORT = 0.2


@dataclass(frozen=True, eq=False)
class Outputs:
    """An estimator's targets, with the weights of their rows.

    ``values`` is ``[rows, outputs]``: numbers, or indices into ``classes`` many classes.

    ``weights`` count as copies of a row. ``emphasis``, from class weights, only multiplies them.
    """

    values: np.ndarray
    classes: tuple[int, ...]
    weights: np.ndarray
    emphasis: np.ndarray


@dataclass(frozen=True, eq=False)
class FittedState:
    """The state of a fitted estimator.

    ``priors`` has each output's mean or class shares. Networks replace those in ``places``.
    """

    names: tuple[str, ...]
    priors: tuple[np.ndarray, ...]
    notes: tuple[Finding, ...]
    places: tuple[int, ...] = ()
    task: FittedTask | None = None
    model: Ensemble = ()
    importance: tuple[Importance, ...] = ()

    def predict(self, frame: pd.DataFrame) -> tuple[list[np.ndarray], tuple[Finding, ...]]:
        """Predict ``[rows, classes]`` or ``[rows, 1]`` for each output, with reading's notes."""
        results = [np.tile(prior, (len(frame), 1)) for prior in self.priors]
        if (task := self.task) is None:
            return results, ()
        examples = task.examples(frame.set_axis(self.names, axis=1), labelled=False)
        device = resolve_device(task.input.settings.device)
        values = predict_ensemble(task, self.model, examples, np.arange(len(frame)), device)
        heads = task.target.heads
        for place, head, columns in zip(self.places, heads, head_columns(heads), strict=True):
            results[place][:] = 0
            results[place][:, [int(label) for label in head.classes] or [0]] = values[:, columns]
        return results, examples.notes


def learn(frame: pd.DataFrame, outputs: Outputs, settings: Settings) -> FittedState:
    """Run the search on ``frame``, and return the fitted state.

    Where an output or all of the inputs never vary, the answer is the prior.
    """
    dense.check_settings(settings)
    TASK.check_settings(settings)
    if "na_values" not in settings.given():  # Arrays have NaN, and y must keep all of its rows.
        settings = settings.changed(na_values=())
    names = tuple(name_columns(list(frame.columns)))
    kept = np.flatnonzero(outputs.weights * outputs.emphasis)
    if not len(kept):
        raise RungError("Every row has a weight of zero. Check sample_weight and class_weight.")
    frame = frame.set_axis(names, axis=1).iloc[kept]
    table = _read_with_dtypes(frame, settings)
    inputs, left_out = table_columns.input_names(table, settings), _left_out(table, settings)
    if left_out and not inputs:
        (note,) = left_out
        raise RungError(f"X has no column to predict from. {note.message} {note.advice}")
    rows, weights = canonical_rows(table, inputs, outputs.values[kept], outputs.weights[kept])
    values, weights = outputs.values[kept[rows]], weights * outputs.emphasis[kept[rows]]

    priors = _priors(values, outputs.classes, weights)
    notes = (*table.notes, *left_out)
    places = tuple(map(int, np.flatnonzero(np.ptp(values, axis=0))))
    if not places or not any(fit_field(table.columns[name], rows) for name in inputs):
        return FittedState(names, priors, notes)

    *targets, weight = _free_names([*(f"y[{place}]" for place in places), "sample_weight"], names)
    added = pd.DataFrame(values[:, places], columns=targets).assign(**{weight: weights})
    kinds: dict[str, Kind] = {name: column.type.kind for name, column in table.columns.items()}
    kinds |= dict.fromkeys(targets, "category" if outputs.classes else "number")
    kinds[weight] = "number"
    if settings.group and not table_columns.is_typed(settings.group, settings):
        del kinds[find_column(settings.group, names, "X")]  # A type would make it an input.
    settings = settings.changed(task=TASK.name, target=targets, weight=weight, type=kinds)
    frame = pd.concat([frame.iloc[rows].reset_index(drop=True), added], axis=1)
    return FittedState(names, priors, notes, places, *_search(frame, settings))


def _read_with_dtypes(frame: pd.DataFrame, settings: Settings) -> Table:
    """A column with a numeric dtype is numbers, never an id or a date, unless the user says so."""
    kinds: dict[str, Kind] = {
        name: "number" for name, dtype in frame.dtypes.items() if dtype.kind in "iuf"
    }
    kinds |= {find_column(name, frame.columns, "X"): kind for name, kind in settings.type.items()}
    return read_table(frame, settings.changed(type=kinds))


def _left_out(table: Table, settings: Settings) -> list[Finding]:
    named = map(level_key, [*settings.type, *settings.drop, settings.group])
    unused = {level_key(n): n for n, c in table.columns.items() if c.type.kind == "id"}
    if not (names := sorted(unused[key] for key in unused.keys() - named)):
        return []
    message = f"Left out {listing(names, 8)}, as ids."
    advice = "To use such a column, give it the dtype 'category'."
    return [Finding("input", "warning", names[0], message, advice)]


def _priors(
    values: np.ndarray, classes: tuple[int, ...], weights: np.ndarray
) -> tuple[np.ndarray, ...]:
    if not classes:
        means = values[0] + np.average(values - values[0], axis=0, weights=weights)
        return tuple(means[:, None])
    pairs = zip(values.T, classes, strict=True)
    totals = [np.bincount(column, weights, count) for column, count in pairs]
    return tuple(total / total.sum() for total in totals)


def _free_names(wanted: list[str], taken: Sequence[str]) -> list[str]:
    keys = set(map(level_key, taken))
    while keys.intersection(wanted):
        wanted = [f"{name}_" for name in wanted]
    return wanted


def _search(
    frame: pd.DataFrame, settings: Settings
) -> tuple[FittedTask, Ensemble, tuple[Importance, ...]]:
    """Folds use every row. A search with one dev set does so by refitting, unless told not to."""
    prepared = prepare(Sources(frame), settings, tested=False)
    examples, split = prepared.examples, prepared.split
    if "refit" not in settings.given():
        settings = settings.changed(refit=not split.folds)
    task = prepared.task.with_input(settings=settings)
    train_context = TrainContext(resolve_device(settings.device))
    plan = task.model.plan(examples, split, settings.budget, train_context)
    trainer = prepared.trainer(train_context)
    outcome = Search(task, examples, split, plan, trainer, train_context, settings.seed).run()
    effects = ColumnEffects(task, outcome.model, task.target, examples, split, train_context.device)
    metric = task.target.metric(
        "log_loss" if task.target.heads[0].classes else "rmse", prepared.truth
    )
    importance = effects.importance(metric, settings.seed, _IMPORTANCE_EFFORT)
    return task, (settings.refit and refit(outcome, trainer)) or outcome.model, importance
