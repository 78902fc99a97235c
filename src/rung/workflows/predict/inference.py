"""Inference: a stored run's predictions, explanations and samples on new data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from torch import nn

from rung.core import progress
from rung.core.errors import RungError
from rung.core.records import Finding
from rung.data.outputs import Output
from rung.data.reading.parts import merge_notes
from rung.inputs.prediction_parts import PredictionSource
from rung.run.folder import Stored
from rung.settings import Reading, Settings
from rung.settings.parsing import validate_settings
from rung.settings.serving import Extras
from rung.settings.text import Sampling
from rung.task import (
    Ensemble,
    Examples,
    FittedTask,
    Samples,
    Target,
    predict_ensemble,
    settings_checks,
)
from rung.tasks import find_task
from rung.training.devices import resolve_device
from rung.workflows.predict.attributions import Attributions, Explainer
from rung.workflows.predict.embeddings import (
    EMBEDDING,
    OUT_OF_DISTRIBUTION,
    ExportedFeatures,
    Novelty,
    embed,
    encoder_of,
    is_embeddable,
)
from rung.workflows.predict.explanations import Explained, explain
from rung.workflows.predict.ranges import OUT_OF_RANGE, Range, out_of_range, ranges_of
from rung.workflows.predict.writers import OutputWriter, write_samples

# These describe one file, not the job, so a later file does not inherit them.
_OF_ONE_FILE = {"encoding", "separator", "header", "sheet", "decimal", "day_first", "device"}
_OF_ONE_FILE |= {*settings_checks.LARGE}
_AT_PREDICTION = {*settings_checks.LARGE, *settings_checks.DECODING, *settings_checks.SUPPRESSION}
_AT_PREDICTION |= {"detector", *settings_checks.DECISIONS}
"""The settings that some task's trained run may still be given."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """A run's task and networks, ready to predict.

    Where the networks are an export's graphs, the ``original`` ones explain and embed, unless the
    graph gives its encoder's ``features``.
    """

    stored: Stored
    settings: Settings
    task: FittedTask
    model: Ensemble
    original: "Predictor | None" = None
    features: ExportedFeatures = field(default_factory=ExportedFeatures)

    @classmethod
    def of(cls, stored: Stored, module: nn.Module | None, changes: dict[str, Any]) -> Self:
        """Load a stored run.

        ``changes`` say how to read the new files, on which device to run and how to search.
        """
        kind = find_task(stored.manifest.task)
        if other := changes.keys() - {
            "device",
            *Reading.model_fields,
            *_AT_PREDICTION,
            *kind.at_prediction,
        }:
            validate_settings(changes)
            raise RungError(f"A trained run cannot take another {' or '.join(sorted(other))}.")
        own = {*kind.at_prediction, *(kind.settings & {*settings_checks.DECISIONS})}
        foreign = sorted(_AT_PREDICTION - own)
        settings_checks.refuse(validate_settings(changes), foreign, f"a run of {kind.name}")
        kept = {k: v for k, v in stored.manifest.settings.items() if k not in _OF_ONE_FILE}
        settings = validate_settings(kept | changes)
        task = kind.restore(stored.state, settings, module)
        if changes.keys() & {*settings_checks.DECISIONS}:
            decision = task.target.overridden(stored.manifest.decision, settings)
            stored = replace(stored, manifest=replace(stored.manifest, decision=decision))
        return cls(stored, settings, task.decided(stored.manifest.decision), stored.model(task))

    @cached_property
    def answers(self) -> Target:
        return self.task.target.decided(self.stored.manifest.decision)

    @cached_property
    def device(self) -> str:
        return resolve_device(self.settings.device)

    def values(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        """The calibrated predictions for ``rows``."""
        return self.answers.calibrated(
            predict_ensemble(self.task, self.model, examples, rows, self.device)
        )

    def values_and_columns(
        self, examples: Examples, rows: np.ndarray, embedded: bool = False
    ) -> tuple[np.ndarray, dict[str, list[Any]]]:
        """The ``values``, and the columns of any novelty and embedding."""
        novelty, run = self.novelty, self.original or self
        if not (novelty or embedded) or not len(rows):
            return self.values(examples, rows), {}
        self.features.batches = []
        values = self.values(examples, rows)
        vectors, columns = self.features.take(self.task, examples, rows), {}
        if vectors is None and (embedded or encoder_of(run.task.input)):
            vectors = embed(run.task, run.model, examples, rows, run.device)
        if novelty:
            own = vectors if encoder_of(run.task.input) else run.task.input.embed(examples, rows)
            columns = novelty.columns(cast(np.ndarray, own))
        if embedded and vectors is not None:
            columns[EMBEDDING] = vectors.astype(float).round(6).tolist()
        return values, columns

    def novelty_warnings(
        self, columns: dict[str, list[Any]], rows: slice = slice(None)
    ) -> list[Finding]:
        """Any warning that these ``rows`` of the ``columns`` call for."""
        marked = columns.get(OUT_OF_DISTRIBUTION)
        return self.novelty.warnings(marked[rows]) if self.novelty and marked else []

    @cached_property
    def novelty(self) -> Novelty | None:
        return Novelty.of(self.stored)

    @cached_property
    def ranges(self) -> tuple[Range, ...]:
        return ranges_of(self.stored, self.task, self.settings)

    @property
    def time_columns(self) -> tuple[str, ...] | None:
        """The columns of a split in time, which may be none. ``None`` for any other split."""
        settings = self.settings
        if settings.time:
            return (settings.time,)
        return tuple(settings.split_by) if settings.split == "time" else None

    @property
    def split_by_group(self) -> bool:
        settings = self.settings
        grouped = bool(settings.group) or settings.split in ("group", "blocks")
        return grouped and self.time_columns is None

    def check_extras(self, extras: Extras) -> None:
        """Refuse what this run cannot add to its predictions."""
        if is_embeddable(self.task):
            return
        task = f"this run's task is {self.task.name}"
        if extras.explained and not self.task.extras.table:
            raise RungError(f"--explain is for the tasks table, image, text and audio, and {task}.")
        if extras.embed:
            raise RungError(f"--embed is for the tasks image, text and audio, and {task}.")

    @cached_property
    def explainer(self) -> Explainer:
        run = self.original or self
        return Explainer(run.task, run.model, run.device)

    def explain(
        self, examples: Examples, rows: np.ndarray, values: np.ndarray
    ) -> Explained | Attributions:
        """Explain the predictions ``values`` of ``rows``."""
        if not (run := self.original or self).task.extras.table:
            return self.explainer.explain(examples, rows, values)
        return explain(run.task, run.model, run.answers, examples, run.device)

    def predict(
        self,
        source: Any,
        keep: Sequence[str],
        coverage: float | None,
        explained: bool,
        out: Output | None = None,
        pictures: Output | None = None,
        effects: bool = False,
        embedded: bool = False,
    ) -> tuple[pd.DataFrame, tuple[Finding, ...]]:
        """All the ``parts`` as one table."""
        parts = self.parts(source, keep, coverage, explained, out, pictures, effects, embedded)
        tables, notes = zip(*parts, strict=True)
        return pd.concat(tables, ignore_index=True) if tables[1:] else tables[0], notes[-1]

    def parts(
        self,
        source: Any,
        keep: Sequence[str],
        coverage: float | None,
        explained: bool,
        out: Output | None = None,
        pictures: Output | None = None,
        effects: bool = False,
        embedded: bool = False,
    ) -> Iterator[tuple[pd.DataFrame, tuple[Finding, ...]]]:
        """A row for each input, in order and in parts, each with all the notes of reading so far.

        ``out`` appears at the end. ``effects`` explains with the effect of every part. The last
        column is ``out_of_range`` from the first part on that has such a value.
        """
        extras = Extras(explain=bool(explained), effects=bool(effects), embed=bool(embedded))
        self.check_extras(extras)
        task, notes, cells, spec = self.task, self.untrained(), keep, self.task.input.spec()
        if extras.explained and task.extras.table:
            cells = list(dict.fromkeys([*keep, *(column.name for column in spec.columns)]))
        inputs, attributions = PredictionSource.of(source, spec.kind), dict[int, Any]()

        def draw(examples: Examples, row: int, value: Any) -> Any:
            if task.extras.draw:
                return task.extras.draw(examples, row, value, None)
            return self.explainer.draw(examples, row, attributions[row])

        def read(source: Any) -> Iterable[Examples]:
            if task.extras.parts:
                return task.extras.parts(source, cells)
            return [task.examples(source, labelled=False, keep=cells)]

        draws = task.extras.draw or (extras.explained and spec.kind in ("image", "sound"))
        (writer := OutputWriter(self.answers, out, pictures, draw if draws else None)).check(inputs)
        any_outliers = False
        with writer.opened() as write:
            for number, part in enumerate(inputs.parts(read, self.settings)):
                rows = readable_rows(examples := part.examples)
                values, columns = self.values_and_columns(examples, rows, embedded)
                table = self.answers.frame(values, coverage).join(pd.DataFrame(columns))
                if extras.explained:
                    reasons = self.explain(examples, rows, values)
                    table = table.join(reasons.frame(examples.kept, effects))
                    if isinstance(reasons, Attributions):
                        attributions = dict(zip(rows.tolist(), reasons.rows, strict=True))
                outliers, warnings = out_of_range(self.ranges, task, examples)
                if any_outliers := any_outliers or bool(outliers):
                    names = {row: "|".join(columns) for row, columns in outliers.items()}
                    table[OUT_OF_RANGE] = pd.Series(names, dtype="string")
                table = part.identify(_with_inputs(table, examples, rows, keep))
                write(table, part, rows, values)
                notes += [*examples.notes, *warnings, *self.novelty_warnings(columns)]
                yield table, merge_notes(notes) if number else tuple(notes)

    def generate(self, sampling: Sampling, out: Output | None) -> Samples:
        """Draw samples from a generative model, and write them to ``out``."""
        if not (generate := self.task.extras.generate):
            raise RungError(
                "Only a language model, a translator or a generative model draws samples, and "
                f"this run's task is {self.task.name}. Use rung predict."
            )
        samples = generate(self.model, sampling, self.device)
        for finding in self.untrained():
            progress.warn(f"{finding.message} {finding.advice}")
        if out is not None:
            write_samples(samples, out)
        return samples

    def untrained(self) -> list[Finding]:
        """A finding if training diverged."""
        message = f"The training of {self.stored.path} diverged, so its answers mean nothing."
        finding = Finding("diverged", "problem", "model", message, "Fix it with rung improve.")
        return [finding] if self.model[0].status == "diverged" else []


def _with_inputs(
    table: pd.DataFrame, examples: Examples, rows: np.ndarray, keep: Sequence[str]
) -> pd.DataFrame:
    """The predictions for ``rows`` with a row for every input, its id and the columns ``keep``."""
    if examples.errors:
        table = table.set_axis(rows).convert_dtypes().reindex(range(len(examples.ids)))
        table["error"] = pd.Series(examples.errors)
    index = {"id": pd.Series(examples.ids)} if examples.index is None else examples.index
    for position, (name, cells) in enumerate(
        (*index.items(), *islice(examples.kept.items(), len(keep)))
    ):
        title = f"{name}.input" if name in table else name
        table.insert(position, title, cells.reset_index(drop=True))
    return table


def readable_rows(examples: Examples) -> np.ndarray:
    """The rows of the examples that were read without an error."""
    return np.delete(np.arange(len(examples.ids)), list(examples.errors))
