"""The model of a table: dense nets and boosted trees, or the user's own module in the loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self, cast

import numpy as np
import torch
from torch import nn

from rung import engine
from rung.core.errors import RungError
from rung.core.records import Layer
from rung.data.cache import blocks
from rung.data.memory import Capacity
from rung.data.splits import Split
from rung.inputs.table import (
    table_fields,
    table_rows,
)
from rung.inputs.table.input import TableInput
from rung.inputs.table.table_text import start_from_scores
from rung.models import dense, engines, forest_recipes
from rung.models.dbn_init import DbnInit
from rung.models.supervised import Supervised
from rung.nets.dense import DenseNet
from rung.nets.forest import Forest, summarise_forest
from rung.nets.own import OWN, OwnNet
from rung.nets.summary import summarise_dense
from rung.run import folder
from rung.settings import Recipe, Settings
from rung.settings.recipe import TREES
from rung.targets.labels import Targets
from rung.task import Ensemble, Examples, Extras, Plan, Raw, Rows, loop_trainer
from rung.task.all_ranks import train_on_all_ranks
from rung.training.jobs import Job, TrainContext, TrainResult


@dataclass(frozen=True, eq=False)
class TableModel(Supervised[TableInput]):
    """Multi-layer perceptrons and forests.

    The former may start from a ``dbn``, which only training knows.
    """

    dbn: DbnInit | None = None

    @classmethod
    def fit(
        cls, raw: Raw, examples: Examples, train: np.ndarray, input: TableInput, target: Targets
    ) -> tuple[Self, Examples]:
        dbn = _load_dbn(input.settings)
        notes = dbn.notes(input.schema.fields, raw.targets) if dbn else ()
        return cls(input, target, raw.module, dbn), replace(
            examples, notes=(*examples.notes, *notes)
        )

    def extras(self) -> Extras:
        return super().extras() | Extras(fast=self)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        plain = TrainContext(train_context.device, process_group=train_context.process_group)
        probe = partial(train_on_all_ranks, self, examples, plain)
        settings = self.dbn.for_tables(self.settings) if self.dbn else self.settings
        extra = dense.FROM_TEXT if self._has_logits else ()
        trees = self._tree_inputs(examples) if self._tries_trees(settings) else None
        planner = dense.DensePlanner(self._dense(examples), settings, split, extra, trees)
        plan = planner.plan(seconds, probe)
        held_out = sum(map(len, (split.train_dev, split.dev, split.test)))
        scored = held_out + (
            len(split.train) if split.folds else min(len(split.train), plan.train_sample)
        )
        self.input.check_room(
            scored, "--set dev_share=S --set test_share=S, to hold out fewer rows"
        )
        # With this, a machine with other memory takes the same sample.
        rows = {"max_rows": Capacity.of(self.settings).rows} if self.input.sampled else {}
        return replace(plan, counts={**plan.counts, **rows})

    def _tries_trees(self, settings: Settings) -> bool:
        """A run that began before there were trees keeps to networks, unless it is told."""
        told = settings.model or forest_recipes.tree_settings(settings)
        return (
            bool(told or self.input.schema.version > 2)
            and forest_recipes.wants_trees(settings)
            and dense.on_engine(settings)
            and forest_recipes.can_train_trees(settings)
        )

    def _tree_inputs(self, examples: Examples) -> engine.TreeInputs:
        fields = self.input.schema.fields
        return forest_recipes.tree_inputs(fields, self.target, self.settings, examples.groups)

    def _dense(self, examples: Examples) -> engine.DenseData:
        features, labels = examples.inputs, examples.labels
        arrays = features.numbers, features.codes, labels.targets, labels.weights
        return engine.DenseData(*arrays, self.input.layout, self.target.heads)

    def network(self, recipe: Recipe) -> nn.Module:
        if recipe.model == OWN:
            return OwnNet(self.module, self.target.heads, self.input.layout.levels)
        if recipe.model == TREES:
            return Forest(self.input.layout, self.target.outputs)
        return DenseNet(self.input.layout, self.target.outputs, recipe)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        if job.recipe.model in (OWN, TREES):
            return self.network(job.recipe)
        network = engine.fresh_network(self._dense(examples), job)
        if self._starts_from_text(job):
            fields, heads = self.input.schema.fields, self.target.heads
            return start_from_scores(network, fields, heads, examples, job.rows)
        if self.dbn is None or job.initial is not None:
            return network
        return self.dbn.with_embeddings(
            network, self.input.schema.fields, examples.inputs, job.rows
        )

    @property
    def _has_logits(self) -> bool:
        """Whether there are texts whose scores are on the scale of the network's outputs."""
        return bool(self.input.scorers) and self.input.schema.version > 1

    def _starts_from_text(self, job: Job) -> bool:
        return self._has_logits and not job.recipe.hidden and job.initial is None

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        if dense.on_engine(self.settings):
            jobs = [
                replace(job, initial=self.init_model(examples, job))
                if job.recipe.model != TREES and (self.dbn or self._starts_from_text(job))
                else job
                for job in jobs
            ]
            data, trees = self._dense(examples), self._tree_inputs(examples)
            return engines.engine_trainer(data, self.settings, train_context, jobs, trees)
        return loop_trainer(self, examples, train_context, jobs)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        if not all(isinstance(network, DenseNet | Forest) for network in networks):
            return super().predict(networks, examples, rows, device)
        features = examples.inputs
        spans = blocks(len(rows), features.width)
        block = lru_cache(1)(lambda at: features.of(rows[spans[at]]))
        outputs = (
            np.vstack(
                [
                    engine.predict(cast(DenseNet | Forest, net), *block(at))
                    for at in range(len(spans))
                ]
            )
            for net in networks
        )
        return (self.target.decode(torch.from_numpy(logits)) for logits in outputs)

    def row_reader(self) -> Callable[[Rows], tuple[Examples, Sequence[tuple[int, str]]]]:
        reader = table_rows.RowReader(self.input.schema.fields, self.input.scorers)
        cleaner = table_fields.row_cleaner(self.input.schema, self.settings)
        return reader if cleaner is None else lambda rows: reader(cleaner(rows))

    def resident(self, model: Ensemble) -> Callable[[Examples], np.ndarray] | None:
        return table_rows.resident_predictor(self.target, model)

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        if isinstance(network, Forest):
            return summarise_forest(network)
        if isinstance(network, DenseNet):
            return summarise_dense(network)
        return super().layers(network)


def _load_dbn(settings: Settings) -> DbnInit | None:
    """The deep belief net that ``pretrained`` names as the initial weights, if any."""
    if settings.pretrained is True:
        raise RungError("For a table, pretrained names a run of --model dbn to start from.")
    place = settings.pretrained
    return DbnInit.of(folder.read(place), "table", settings) if place else None
