"""Shapley values of a table's columns for each prediction, as a table and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rung.core.records import Head
from rung.data.reading.cells import format_cell
from rung.diagnosis.shapley import Explanations, shapley_values
from rung.task import Ensemble, Examples, FittedTask, Target
from rung.workflows.diagnose.column_importance import mixed_predictions

REASONS = 3
_MAX_VALUE_LENGTH = 100
_NOTHING = np.array(None)


@dataclass(frozen=True, eq=False)
class Explained:
    """The Shapley values of some predictions, with the names of their heads and columns."""

    heads: tuple[Head, ...]
    columns: tuple[str, ...]
    shapley: Explanations

    def _by_head(self) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        """A head's name, baselines and effects, and for each row the columns that moved it most."""
        for index, head in enumerate(self.heads):
            effects = self.shapley.effects[:, index]
            order = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :REASONS]
            yield head.name, self.shapley.baselines[:, index], effects, order

    def _classes(self) -> dict[str, list[Any]]:
        """By head, the class whose probability is explained in each row."""
        places = zip(self.heads, self.shapley.classes.T.tolist(), strict=True)
        return {h.name: [h.classes[at] for at in indices] for h, indices in places if h.classes}

    def frame(self, cells: Mapping[str, pd.Series], all_effects: bool) -> pd.DataFrame:
        """The columns that ``predict`` adds. What moved nothing is not a reason.

        ``cells`` are the input's own, by column.
        """
        table: dict[str, Any] = {}
        names, classes = np.array(self.columns, dtype=object), self._classes()
        for head, baselines, effects, order in self._by_head():
            prefix = f"{head}." if self.heads[1:] else ""
            if head in classes:
                table[f"{prefix}explained"] = classes[head]
            table[f"{prefix}baseline"] = baselines
            for rank, column in enumerate(order.T, start=1):
                effect = effects[np.arange(len(column)), column]
                reasons = np.where(effect != 0, names[column], _NOTHING)
                table[f"{prefix}reason_{rank}"] = reasons
                table[f"{prefix}value_{rank}"] = _values(cells, reasons)
                table[f"{prefix}effect_{rank}"] = np.where(effect != 0, effect, np.nan)
            if all_effects:
                titles = (f"{prefix}effect_of_{name}" for name in self.columns)
                table |= dict(zip(titles, effects.T, strict=True))
        return pd.DataFrame(table)

    def records(self, rows: Sequence[Mapping[str, Any]], all_effects: bool) -> list[dict[str, Any]]:
        """The keys that the server adds for each of ``rows``, by head if there are several."""
        records: list[dict[str, Any]] = [{} for _ in rows]
        classes = self._classes()
        for head, baselines, effects, order in self._by_head():
            by_row = zip(records, rows, baselines.tolist(), effects.tolist(), order, strict=True)
            for place, (record, row, baseline, row_effects, largest) in enumerate(by_row):
                reasons = [
                    {"column": name, "value": row.get(name), "effect": row_effects[at]}
                    for at, name in ((at, self.columns[at]) for at in largest if row_effects[at])
                ]
                parts = {"baseline": baseline, "reasons": reasons}
                if head in classes:
                    parts["explained"] = classes[head][place]
                if all_effects:
                    parts["effects"] = dict(zip(self.columns, row_effects, strict=True))
                for key, part in parts.items():
                    record[key] = record.get(key, {}) | {head: part} if self.heads[1:] else part
        return records


def _values(cells: Mapping[str, pd.Series], reasons: np.ndarray) -> np.ndarray:
    """Each row's cell in the column that ``reasons`` names for it, as text."""
    values = np.full(len(reasons), None, object)
    for name in cells.keys() & set(reasons):
        rows = np.flatnonzero(reasons == name)
        values[rows] = [
            format_cell(cell)[:_MAX_VALUE_LENGTH] or None for cell in cells[name].iloc[rows]
        ]
    return values


def explain(
    task: FittedTask, model: Ensemble, answers: Target, examples: Examples, device: str
) -> Explained:
    """Compute Shapley values for all ``examples``, against the run's stored background rows."""
    assert task.extras.table is not None
    joined, background = task.extras.table.with_background(examples)
    predict = partial(mixed_predictions, task, model, answers, joined, device)
    rows, columns = np.arange(len(examples.ids)), task.extras.table.columns
    shapley = shapley_values(answers.heads, rows, background, len(columns), predict)
    return Explained(answers.heads, columns, shapley)
