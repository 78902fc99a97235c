"""The user's own module on the user's own torch ``Dataset`` of ``(input, target)``."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from torch import nn

from rung.core.errors import RungError
from rung.core.graphs import BATCH, ExportSpec, GraphInput, Processing
from rung.core.records import Finding, Layer, Role, Shown
from rung.data.input_spec import InputSpec
from rung.data.splits import Split
from rung.data.table import Table
from rung.inputs.dataset_items import Items, Kind, check_dataset, is_random, kind_of, scan
from rung.inputs.image import image_stats
from rung.inputs.parts import given_in, places_in
from rung.metrics import Decision
from rung.models import budgets
from rung.models.ensemble_export import ensemble_export_spec
from rung.nets.own import OwnNet
from rung.nets.summary import summarise
from rung.settings import Recipe, Settings
from rung.targets import labelled
from rung.targets.labelled import new_examples
from rung.targets.labels import Targets
from rung.targets.loose_labels import label_frame, typed_labels
from rung.task import Ensemble, Examples, Plan, Raw, Sources, State, loop_trainer, settings_checks
from rung.training.batches import Batch
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.memory import reuse_freed_memory
from rung.training.objective import SupervisedLoss

_NAMES = ("the dataset", "the dev dataset", "the test dataset")
_PREDICTION_BATCH = 128
_SHOWN_VALUES = 12
_UNUSED = (*settings_checks.SPECIAL, "work", "target", "group", "weight", "time", "drop")


@dataclass(frozen=True)
class Schema:
    """What a run stores of a Dataset: its targets, and the shape and type of its inputs."""

    answers: Targets
    kind: Kind


@dataclass(frozen=True, eq=False)
class DatasetTask:
    """Train the user's module on a torch ``Dataset`` or ``DataLoader``."""

    name: ClassVar[str] = "dataset"

    schema: Schema
    settings: Settings
    module: nn.Module | None

    @property
    def answers(self) -> Targets:
        return self.schema.answers

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        if sources.module is None:
            raise RungError("A Dataset needs your own module: rung.train(dataset, model=module)")
        settings_checks.refuse(settings, _UNUSED, "your own Dataset")
        parts = [
            (_NAMES[code], check_dataset(source, _NAMES[code])) for code, source in sources.parts()
        ]
        items = Items(parts, kind_of(parts[0][1], parts[0][0]))
        targets, digests = zip(*(scan(data, name, items.kind) for name, data in parts), strict=True)
        frame = label_frame(targets[0], stem="target")
        names, settings = list(frame), _infer_types(frame, settings)
        tables = [
            typed_labels(label_frame(labels, names), name, names, settings)
            for labels, (name, _) in zip(targets, parts, strict=True)
        ]
        given = given_in(sources, (table.rows for table in tables))
        content = items, tables, settings, sources.module
        raw = labelled.raw_examples(content, tables, names, given, settings)
        notes = (*raw.notes, _AUGMENTED) if is_random(items) else raw.notes
        return replace(raw, digests=np.concatenate(digests), notes=notes)

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        items, tables, inferred, module = raw.content
        examples = Examples(items, places_in(table.rows for table in tables))
        names = list(tables[0].columns)
        answers, examples = labelled.prepare_examples(tables, names, train, examples, inferred)
        return cls(Schema(answers, items.kind), settings, module), examples

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        return cls(TypeAdapter(Schema).validate_python(state.data), settings, module)

    def state(self) -> State:
        return State(TypeAdapter(Schema).dump_python(self.schema, mode="json"))

    def input_spec(self) -> InputSpec:
        return InputSpec("tensor", shape=self.schema.kind.shape, whole=self.schema.kind.whole)

    def roles(self) -> tuple[Role, ...]:
        return (Role("input", "tensor", str(self.schema.kind)),)

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        if keep:
            raise RungError("A Dataset has no columns to keep.")
        name, kind = _NAMES[0], self.schema.kind
        items = Items([(name, check_dataset(source, name))], kind)
        table = Table(name, len(source), {})
        if labelled:
            kinds = {target.name: target.kind for target in self.answers.targets}
            frame = label_frame(scan(source, name, kind)[0], list(kinds))
            table = typed_labels(frame, name, list(kinds), self.settings.changed(type=kinds))
        examples = Examples(items, np.arange(table.rows))
        return new_examples(self.answers, table, examples, labelled, self.settings)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        fixed, rows = self.settings.fixed(), len(split.train)
        recipe = Recipe(**(budgets.own_defaults(rows) | fixed))
        if "epochs" in fixed:
            return budgets.loop_plan(recipe, self.settings, split, {})
        if seconds is None:
            network = self.network(recipe)
            operations = sum(layer.operations for layer in self.layers(network))
            # One core fetches the items, however fast the machine is.
            item_work = operations / budgets.compute(self.settings) + budgets.ITEM_WORK
            epochs = budgets.WORK / (rows * item_work)
        else:
            seconds /= budgets.network_count(self.settings, split)
            epochs = budgets.affordable_epochs(
                self, examples, split, train_context, recipe, seconds
            )
        epochs = budgets.clamp_epochs(epochs, rows, recipe.batch_size, seconds is not None)
        counts = {} if seconds is None else {"epochs": epochs}
        return budgets.loop_plan(recipe.changed(epochs=epochs), self.settings, split, counts)

    def network(self, recipe: Recipe) -> nn.Module:
        return OwnNet(self.module, self.answers.heads)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        return self.network(job.recipe)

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
        seed = int(torch.randint(2**31, (), generator=generator)) if recipe else None
        return examples.inputs.batch((_items(examples).inputs(rows, seed),), rows, device)

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        reuse_freed_memory()
        return loop_trainer(self, examples, train_context, budgets.subsample_dev(jobs))

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        return labelled.predict_each(self, networks, examples, rows, device, _PREDICTION_BATCH)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        kind = self.schema.kind
        draw = partial(torch.randint, 2) if kind.whole else torch.rand
        inputs = [GraphInput("inputs", (BATCH, *kind.shape), draw)]
        outside = Processing(("Make each input as your Dataset does, and stack them.",))
        return ensemble_export_spec(model, self.answers.decided(decision), inputs, outside)

    def predict_adversarial(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        return labelled.predict_attacked(self, model, examples, rows, device)

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        return summarise(network, (self.schema.kind.zeros(2),))

    def _flat(self, examples: Examples, rows: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, max(len(rows), 1), _PREDICTION_BATCH):
            inputs = _items(examples).inputs(rows[start : start + _PREDICTION_BATCH])
            yield inputs.float().reshape(len(inputs), np.prod(inputs.shape[1:], dtype=int)).numpy()

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        moments = [np.stack([x.mean(1), x.std(1)], 1) for x in self._flat(examples, rows)]
        return pd.DataFrame(
            np.concatenate(moments), columns=["input mean", "input spread"], dtype=float
        )

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        """Tokens have no distance, so each counts only as the same or another."""
        flat = self._flat(examples, rows)
        parts = (
            (np.sin(x * np.float32(12.9898)) * 2**0.5 for x in flat)
            if self.schema.kind.whole
            else flat
        )
        return np.concatenate([image_stats.random_projection(x) for x in parts])

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        return [Shown("text", _format_values(row)) for x in self._flat(examples, rows) for row in x]

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        batch = self.batch(examples, None, "cpu", rows, torch.Generator())
        return self.objective(network, recipe), batch


_AUGMENTED = Finding(
    "input",
    "note",
    _NAMES[0],
    "The dataset changes its items at random, so what is held out of it is scored as changed.",
    "Give plain datasets as dev= and test=.",
)


def _items(examples: Examples) -> Items:
    return examples.inputs.values


def _infer_types(frame: pd.DataFrame, settings: Settings) -> Settings:
    """The settings with each target's type and positive class filled in.

    As in PyTorch, integers are classes and floats are numbers, and of 0 and 1, 1 is positive.
    """
    binary = {name: set(values.dropna().unique()) == {0, 1} for name, values in frame.items()}
    kinds = {
        name: "number" if values.dtype.kind == "f" and not binary[name] else "category"
        for name, values in frame.items()
    }
    settings = settings.changed(type=kinds | settings.type)
    if any(binary[name] and settings.type[str(name)] == "category" for name in binary):
        positive = str(frame.loc[:, [*binary.values()]].iloc[:, 0].max())
        return settings.changed(positive=settings.positive or positive)
    return settings


def _format_values(values: np.ndarray) -> str:
    rest = " …" if len(values) > _SHOWN_VALUES else ""
    return " ".join(f"{value:.4g}" for value in values[:_SHOWN_VALUES]) + rest
