"""Tabular classification and regression: MLPs on scaled numbers and category codes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from torch import nn

from rung import engine
from rung.core.errors import RungError
from rung.core.graphs import ExportSpec
from rung.core.records import Layer, Role, Shown
from rung.data.cache import blocks
from rung.data.duplicates import row_digests
from rung.data.input_spec import InputSpec
from rung.data.memory import Capacity, memory_for_answers
from rung.data.reading.parts import read_parts
from rung.data.reading.read import Request
from rung.data.schema import Features, encode, unseen_values
from rung.data.splits import Split
from rung.data.table import Table
from rung.inputs.table import (
    table_columns,
    table_export,
    table_fields,
    table_mixing,
    table_rows,
    table_views,
)
from rung.inputs.table.table_fields import Schema
from rung.inputs.table.table_text import TextScores, start_from_scores
from rung.metrics import Decision
from rung.models import dense, engines
from rung.models.dbn_init import DbnInit
from rung.models.ensemble_export import ensemble_export_spec
from rung.nets.dense import DenseNet, Layout
from rung.nets.own import OWN, OwnNet
from rung.nets.summary import summarise, summarise_dense
from rung.run import folder
from rung.settings import Recipe, Settings
from rung.targets import labelled
from rung.targets.labelled import new_examples
from rung.targets.labels import Targets, fit_targets
from rung.task import (
    Ensemble,
    Examples,
    Plan,
    PriorRun,
    Raw,
    Rows,
    Sources,
    State,
    loop_trainer,
    settings_checks,
)
from rung.task.all_ranks import train_on_all_ranks
from rung.training.batches import Batch
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.objective import SupervisedLoss

_PREDICTION_BATCH = 2048
_ENCODING_SETTINGS = ("target", "type", "drop", "na_values", "group", "time", "seed")
"""The settings that a stored run's encoding depends on."""
_MAX_ROWS_FOR_FOLDS = 60_000
_MAX_ROWS_FOR_FOLDS_IN_THE_LOOP = 2_000


@dataclass(frozen=True, eq=False)
class TableTask:
    """Predict classes or numbers from a table's other columns."""

    name: ClassVar[str] = "table"

    schema: Schema
    settings: Settings
    module: nn.Module | None
    background: Features
    scorers: tuple[TextScores, ...] = ()
    dbn: DbnInit | None = None  # known only while training
    sampled: bool = False  # likewise: whether any file had more rows than were read

    @property
    def answers(self) -> Targets:
        return self.schema.answers

    @property
    def layout(self) -> Layout:
        scalers = [scaler for field in self.schema.fields for scaler in field.scalers]
        levels = tuple(field.codes for field in self.schema.fields if field.codes)
        return Layout(len(scalers), levels, tuple(i for i, s in enumerate(scalers) if s.binned))

    @staticmethod
    def read(sources: Sources, settings: Settings, main: Table | None = None) -> Raw:
        """Read the tables. ``main`` is the training table, if that has been read already."""
        dense.check_settings(settings)
        prior = TableTask._prior(sources.prior, settings)
        if main is None:
            stored = prior.schema.inputs if prior else ()
            main = table_columns.read_training(sources, settings, stored)
        tables = table_columns.with_held_out(main, sources, settings)
        settings_checks.refuse_others(
            settings, "a table", (*settings_checks.COLUMNS, *settings_checks.LARGE, "pretrained")
        )
        given = np.repeat([code for code, _ in sources.parts()], [t.rows for t in tables])
        names = table_columns.target_names(tables[0], settings)
        raw = labelled.raw_examples((tables, sources.module), tables, names, given, settings)
        limit = (
            _MAX_ROWS_FOR_FOLDS if dense.on_engine(settings) else _MAX_ROWS_FOR_FOLDS_IN_THE_LOOP
        )
        if tables[0].rows <= limit and (not prior or prior.schema.version > 1):
            provisional, _ = fit_targets(tables[0], names, np.flatnonzero(given == 0), settings)
            limit = min(limit, dense.MAX_FOLDED_ANSWERS // _answer_width(provisional))
        return replace(
            raw,
            digests=row_digests(tables, table_columns.compared_names(tables, settings)),
            folds=dense.FOLDS if tables[0].rows <= limit else 0,
        )

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        tables: list[Table] = raw.content[0]
        main = tables[0]
        ids = np.concatenate([table.ids for table in tables])
        names = table_columns.target_names(main, settings)
        examples = Examples(None, ids)
        answers, examples = labelled.prepare_examples(tables, names, train, examples, settings)
        prior = cls._prior(raw.prior, settings)
        reusable = raw.prior and raw.prior.agrees(settings, *_ENCODING_SETTINGS)
        stored = (prior.schema, prior.scorers) if prior and reusable else None
        encoding = table_fields.fit_encoding(raw, train, answers, examples.inputs, settings, stored)
        schema, features, notes = encoding.schema, encoding.features, encoding.notes
        if dbn := _load_dbn(settings):
            notes += (*dbn.notes(schema.fields, names),)
        inputs = replace(examples.inputs, values=features)
        examples = replace(examples, inputs=inputs, notes=(*notes, *examples.notes))
        background = table_mixing.background(schema.fields, features, train, settings.seed)
        sampled = any(table.places is not None for table in tables)
        module, scorers = raw.content[1], encoding.scorers
        return cls(schema, settings, module, background, scorers, dbn, sampled), examples

    @classmethod
    def _prior(cls, prior: PriorRun | None, settings: Settings) -> Self | None:
        """The task of a stored run, if that was a run of this task."""
        return cls.restore(prior.state, settings, None) if prior and is_table_run(prior) else None

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        background = Features(state.tensors["numbers"].numpy(), state.tensors["codes"].numpy())
        schema = TypeAdapter(Schema).validate_python(state.data)
        scorers = [TextScores.restored(n, i, state.tensors) for i, n in enumerate(schema.texts)]
        texts = {name: scorer.name for scorer in scorers for name in scorer.names}
        fields = tuple(replace(field, of=texts.get(field.type.name, "")) for field in schema.fields)
        return cls(replace(schema, fields=fields), settings, module, background, tuple(scorers))

    def state(self) -> State:
        tensors = {
            "numbers": torch.from_numpy(self.background.numbers),
            "codes": torch.from_numpy(self.background.codes),
        }
        for place, scorer in enumerate(self.scorers):
            tensors |= scorer.tensors(place)
        return State(TypeAdapter(Schema).dump_python(self.schema, mode="json"), tensors)

    def input_spec(self) -> InputSpec:
        fields = self.schema.fields
        levels = {f.type.name: f.spellings for f in fields if f.codes and not f.twin}
        return InputSpec("row", self.schema.inputs, levels)

    def roles(self) -> tuple[Role, ...]:
        return (*table_fields.roles(self.schema.fields), *self.schema.left_out)

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        if not labelled:
            return self._encode(self._request(source, keep).read(), False, keep)
        schema, targets = self.schema, [target.name for target in self.answers.targets]
        table = table_columns.read_labelled(
            source, self.input_spec().columns, schema.others, targets, schema.header, self.settings
        )
        self._check_room(table.rows, "--set max_rows=N, to score a sample")
        return self._encode(table, True, keep)

    def parts(self, source: Any, keep: Sequence[str]) -> Iterator[Examples]:
        request = self._request(source, keep)
        capacity = table_columns.capacity_for(source, self.settings)
        if capacity is None:
            return iter([self._encode(request.read(), False, keep)])
        flags = sum(len(field.scalers) - 1 for field in self.schema.fields if field.scalers)
        tables = read_parts(request, capacity, flags + 4 * (self.answers.outputs + 1))
        return (self._encode(table, False, keep) for table in tables)

    def _request(self, source: Any, keep: Sequence[str]) -> Request:
        targets = [target.name for target in self.answers.targets]
        return Request.of(
            source, self.settings, self.input_spec().columns, keep, targets, self.schema.header
        )

    def _encode(self, table: Table, labelled: bool, keep: Sequence[str]) -> Examples:
        for scorer in self.scorers:
            table = scorer.added_to(table)
        kept = {name: table.cells[name] for name in keep}
        notes = tuple(note for field in self.schema.fields for note in unseen_values(field, table))
        features = encode(self.schema.fields, [table])
        examples = Examples(features, table.ids, kept=kept, notes=notes)
        return new_examples(self.answers, table, examples, labelled, self.settings)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        plain = TrainContext(train_context.device, process_group=train_context.process_group)
        probe = partial(train_on_all_ranks, self, examples, plain)
        settings = self.dbn.for_tables(self.settings) if self.dbn else self.settings
        extra = dense.FROM_TEXT if self._has_logits else ()
        plan = dense.DensePlanner(self._dense(examples), settings, split, extra).plan(
            seconds, probe
        )
        held_out = sum(map(len, (split.train_dev, split.dev, split.test)))
        scored = held_out + (
            len(split.train) if split.folds else min(len(split.train), plan.train_sample)
        )
        self._check_room(scored, "--set dev_share=S --set test_share=S, to hold out fewer rows")
        # With this, a machine with other memory takes the same sample.
        rows = {"max_rows": Capacity.of(self.settings).rows} if self.sampled else {}
        return replace(plan, counts={**plan.counts, **rows})

    def _check_room(self, rows: int, remedy: str) -> None:
        """Refuse to score so many rows, if their predictions would not fit in memory."""
        width = _answer_width(self.answers)
        if need := memory_for_answers(self.settings, rows, width):
            size = f"{math.ceil(need / 1e9)}GB"
            raise RungError(
                f"Scoring {rows:,} rows with {width:,} outputs each takes up to {size} of memory, "
                f"which is more than may be used. Give {remedy}; or merge rare classes; or, if "
                f"the machine has that much, give --set memory={size}."
            )

    def _dense(self, examples: Examples) -> engine.DenseData:
        data = examples.inputs
        arrays = data.values.numbers, data.values.codes, data.targets, data.weights
        return engine.DenseData(*arrays, self.layout, self.answers.heads)

    def network(self, recipe: Recipe) -> nn.Module:
        if recipe.model == OWN:
            return OwnNet(self.module, self.answers.heads, self.layout.levels)
        return DenseNet(self.layout, self.answers.outputs, recipe)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        if job.recipe.model == OWN:
            return self.network(job.recipe)
        network = engine.fresh_network(self._dense(examples), job)
        if self._starts_from_text(job):
            fields, heads = self.schema.fields, self.answers.heads
            return start_from_scores(network, fields, heads, examples.inputs, job.rows)
        if self.dbn is None or job.initial is not None:
            return network
        return self.dbn.with_embeddings(
            network, self.schema.fields, examples.inputs.values, job.rows
        )

    @property
    def _has_logits(self) -> bool:
        """Whether there are texts whose scores are on the scale of the network's outputs."""
        return bool(self.scorers) and self.schema.version > 1

    def _starts_from_text(self, job: Job) -> bool:
        return self._has_logits and not job.recipe.hidden and job.initial is None

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return SupervisedLoss(network, self.answers.heads, recipe)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> Batch:
        inputs = tuple(map(torch.from_numpy, examples.inputs.values.of(rows)))
        return examples.inputs.batch(inputs, rows, device)

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        if dense.on_engine(self.settings):
            jobs = [
                replace(job, initial=self.init_model(examples, job))
                if self.dbn or self._starts_from_text(job)
                else job
                for job in jobs
            ]
            return engines.engine_trainer(self._dense(examples), self.settings, train_context, jobs)
        return loop_trainer(self, examples, train_context, jobs)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        if not all(isinstance(network, DenseNet) for network in networks):
            return labelled.predict_each(self, networks, examples, rows, device, _PREDICTION_BATCH)
        features = examples.inputs.values
        spans = blocks(len(rows), features.width)
        block = lru_cache(1)(lambda at: features.of(rows[spans[at]]))
        outputs = (
            np.vstack([engine.predict(cast(DenseNet, net), *block(at)) for at in range(len(spans))])
            for net in networks
        )
        return (self.answers.decode(torch.from_numpy(logits)) for logits in outputs)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        inputs, answers = table_export.inputs(self.layout), self.answers.decided(decision)
        outside = table_export.table_preprocessing(self.schema, self.scorers, self.settings)
        return ensemble_export_spec(model, answers, inputs, outside)

    def row_reader(self) -> Callable[[Rows], tuple[Examples, Sequence[tuple[int, str]]]]:
        reader = table_rows.RowReader(self.schema.fields, self.scorers)
        cleaner = table_fields.row_cleaner(self.schema, self.settings)
        return reader if cleaner is None else lambda rows: reader(cleaner(rows))

    def resident(self, model: Ensemble) -> Callable[[Examples], np.ndarray] | None:
        return table_rows.resident_predictor(self.answers, model)

    def predict_adversarial(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        return labelled.predict_attacked(self, model, examples, rows, device)

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        if isinstance(network, DenseNet):
            return summarise_dense(network)
        codes = torch.zeros(2, len(self.layout.levels), dtype=torch.int32)
        return summarise(network, (torch.zeros(2, self.layout.numbers), codes))

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        return table_views.columns(self.schema.fields, examples.inputs.values, rows)

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return table_views.row_embeddings(self.schema.fields, examples.inputs.values, rows)

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        texts = table_views.texts(examples.inputs.values, rows)
        return table_views.row_previews(self.metadata(examples, rows), texts)

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Batch]:
        batch = self.batch(examples, None, "cpu", rows, torch.Generator())
        return self.objective(network, recipe), batch

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(field.source for field in self.schema.fields))

    def mixed(
        self, examples: Examples, rows: np.ndarray, donors: np.ndarray, mask: np.ndarray
    ) -> Examples:
        features = examples.inputs.values
        return table_mixing.unlabelled_examples(
            table_mixing.mix_rows(self.schema.fields, features, rows, donors, mask)
        )

    def with_background(self, examples: Examples) -> tuple[Examples, np.ndarray]:
        joined = table_mixing.unlabelled_examples(examples.inputs.values, self.background)
        return joined, joined.ids[len(examples.ids) :]


def is_table_run(prior: PriorRun | None) -> bool:
    """Whether a stored run is of this task. One on a table of texts is not."""
    return prior is not None and "fields" in prior.state.data


def _answer_width(answers: Targets) -> int:
    """The numbers in one row's prediction."""
    return sum(len(head.classes) or 1 for head in answers.heads)


def _load_dbn(settings: Settings) -> DbnInit | None:
    """The deep belief net that ``pretrained`` names as the initial weights, if any."""
    if settings.pretrained is True:
        raise RungError("For a table, pretrained names a run of --model dbn to start from.")
    place = settings.pretrained
    return DbnInit.of(folder.read(place), "table", settings) if place else None
