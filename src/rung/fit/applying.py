"""A stored run put to work on new data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import nn

from rung.errors import RungError
from rung.fit.measuring import measured_on, score
from rung.fit.results import by_severity
from rung.records import Evaluation, Finding
from rung.run.folder import Stored
from rung.settings import Reading, Settings
from rung.settings.parsing import validated
from rung.task import Ensemble, Examples, Task, averaged
from rung.tasks import find_task
from rung.train.devices import resolve_device

# These describe one file, not the job, so a later file does not inherit them.
_OF_ONE_FILE = ("encoding", "separator", "header", "sheet", "decimal", "day_first", "device")


@dataclass(frozen=True, eq=False)
class Shipped:
    """A run's task and networks, ready to predict."""

    stored: Stored
    settings: Settings
    task: Task
    model: Ensemble

    @classmethod
    def of(cls, stored: Stored, module: nn.Module | None, changes: dict[str, Any]) -> Self:
        """``changes`` say how to read the new files, and on which device to run."""
        validated(changes)
        if other := changes.keys() - {"device", *Reading.model_fields}:
            raise RungError(f"A trained run cannot take another {' or '.join(sorted(other))}.")
        kept = {k: v for k, v in stored.manifest.settings.items() if k not in _OF_ONE_FILE}
        settings = validated(kept | changes)
        task = find_task(stored.manifest.task).restore(stored.state, settings, module)
        return cls(stored, settings, task, stored.model(task))

    def values(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return averaged(self.task, self.model, examples, rows, resolve_device(self.settings.device))

    def predict(self, source: Any, keep: Sequence[str]) -> tuple[pd.DataFrame, tuple[Finding, ...]]:
        """A row for each input, in order, with the notes of reading."""
        examples = self.task.examples(source, labelled=False, keep=keep)
        rows = _readable(examples)
        table = self.task.answers.frame(self.values(examples, rows)).set_axis(rows)
        if examples.errors:
            table = table.convert_dtypes().reindex(range(len(examples.ids)))
            table["error"] = pd.Series(examples.errors)
        table = table.reset_index(drop=True)
        table.insert(0, "id", examples.ids)
        for position, (name, cells) in enumerate(examples.kept.items(), start=1):
            title = f"{name}.input" if name in table else name
            table.insert(position, title, cells.reset_index(drop=True))
        return table, examples.notes

    def evaluate(self, source: Any) -> Evaluation:
        examples = self.task.examples(source, labelled=True)
        assert examples.truth is not None
        answers, rows = self.task.answers, _readable(examples)
        rows = rows[answers.labelled(examples.truth[rows])]
        on = measured_on("new", examples, rows, self.values(examples, rows))
        metric = answers.metric(self.stored.summary.metric, on.truth)
        return Evaluation(
            task=self.task.name,
            run=str(self.stored.path),
            metric=metric.name,
            examples=len(rows),
            scores=score({metric.name: metric} | answers.metrics(), on, self.settings.seed),
            confusion=answers.confusion(on.truth, on.predictions, on.weights),
            findings=by_severity(examples.notes),
        )


def _readable(examples: Examples) -> np.ndarray:
    return np.delete(np.arange(len(examples.ids)), list(examples.errors))
