"""The base class for classification or regression on inputs that are written as text.

A graph's edges, a molecule's formula or a series of readings is one cell of a table, or one file.
Such a task says how a cell becomes an array, and which network reads it. The rest is here.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from torch import nn

from rung.core.errors import RungError
from rung.core.graphs import ExportSpec, GraphInput, Processing
from rung.core.records import Layer, Role, Shown
from rung.data.input_spec import InputSpec
from rung.data.splits import Split
from rung.data.table import Table
from rung.inputs.text import views
from rung.inputs.text.reading import new_texts
from rung.metrics import Decision
from rung.models import budgets
from rung.models.ensemble_export import ensemble_export_spec
from rung.nets.summary import summarise
from rung.settings import Recipe, Settings
from rung.targets import labelled
from rung.targets.labelled import new_examples
from rung.targets.labels import Targets
from rung.task import Ensemble, Examples, Plan, Raw, Sources, State, loop_trainer, settings_checks
from rung.tasks.text.classify.reading import Layout, read_labelled, read_training
from rung.training.batches import Batch
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.objective import SupervisedLoss

_PREDICTION_BATCH = 128
_SPOIL_PADDING = ("mixup", "input_noise", "adversarial")
_UNUSED = ("model", "work")


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task.

    ``typical`` is the shape of a training example of middling size.
    """

    answers: Targets
    layout: Layout
    typical: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Encoded:
    """Each example's text, and the array that ``encode`` made of it."""

    texts: np.ndarray
    arrays: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class CustomInput(ABC):
    """A task defined by how a text becomes an array, and by the network that reads the array.

    A batch is padded with zeros along each axis, which must not change a network's answer.
    """

    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]]
    """The recipe, with a ``learning_rate`` and a ``weight_decay`` for Adam."""
    idle: ClassVar[tuple[str, ...]] = ()
    """Settings that the network has no use for, and which are therefore refused."""
    input: ClassVar[GraphInput]
    """A batch, as the exported graph takes it."""
    encoding: ClassVar[str]
    """What ``encode`` does, for a program without rung."""

    schema: Schema
    settings: Settings

    @staticmethod
    @abstractmethod
    def encode(text: str) -> np.ndarray:
        """Turn one example into an array. A ``ValueError`` says what is wrong with the text."""

    @staticmethod
    @abstractmethod
    def describe(array: np.ndarray) -> dict[str, float]:
        """What a person would sort examples by. Slices, shift and drift go by it."""

    @staticmethod
    @abstractmethod
    def vector(array: np.ndarray) -> np.ndarray:
        """An embedding of one length and about unit scale, for baselines and near duplicates."""

    @abstractmethod
    def network(self, recipe: Recipe) -> nn.Module:
        """The network from a batch to ``[n, answers.outputs]``."""

    @property
    def answers(self) -> Targets:
        return self.schema.answers

    @classmethod
    def read(cls, sources: Sources, settings: Settings) -> Raw:
        settings_checks.refuse_others(settings, f"for the task {cls.name}", ())
        settings_checks.refuse(
            settings, (*cls.idle, *_SPOIL_PADDING, *_UNUSED), f"the task {cls.name}"
        )
        parts, layout, typed = read_training(sources, settings)
        given = np.repeat([part.given for part in parts], [len(part.ids) for part in parts])
        tables = [part.table for part in parts]
        raw = labelled.raw_examples((parts, layout, typed), tables, layout.targets, given, typed)
        return replace(raw, digests=views.digests([text for part in parts for text in part.texts]))

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        parts, layout, typed = raw.content
        arrays = [a for p in parts for a in cls._arrays(p.texts, p.ids, f" of {p.table.source}")]
        encoded = Encoded(np.concatenate([part.texts for part in parts]), arrays)
        examples = Examples(encoded, np.concatenate([part.ids for part in parts]))
        tables = [part.table for part in parts]
        answers, examples = labelled.prepare_examples(
            tables, layout.targets, train, examples, typed
        )
        typical = sorted((arrays[row] for row in train), key=np.size)[len(train) // 2].shape
        return cls(Schema(answers, layout, typical), settings), examples

    @classmethod
    def _arrays(cls, texts: np.ndarray, ids: np.ndarray, where: str) -> Iterator[np.ndarray]:
        for text, name in zip(texts, ids, strict=True):
            try:
                yield np.asarray(cls.encode(text), np.float32)
            except ValueError as error:
                raise RungError(f"Cannot read example {name}{where}: {error}.") from None

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        return cls(TypeAdapter(Schema).validate_python(state.data), settings)

    def state(self) -> State:
        return State(TypeAdapter(Schema).dump_python(self.schema, mode="json"))

    def roles(self) -> tuple[Role, ...]:
        layout = self.schema.layout
        left_out = (Role(name, "column", "left out") for name in layout.left_out)
        return (Role(" and ".join(layout.place.columns), self.name), *left_out)

    def input_spec(self) -> InputSpec:
        return InputSpec.of_texts(self.schema.layout.place.columns)

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        if labelled:
            part = read_labelled(source, self.schema.layout, self.settings)
            table, texts, examples = part.table, part.texts, Examples(None, part.ids)
        else:
            loaded = new_texts(source, self.schema.layout.place, self.settings, keep)
            table, texts = Table("", len(loaded.ids), {}, notes=loaded.notes), loaded.texts
            examples = Examples(None, loaded.ids, kept=loaded.kept)
        encoded = Encoded(texts, list(self._arrays(texts, examples.ids, "")))
        examples = replace(examples, inputs=encoded)
        return new_examples(self.answers, table, examples, labelled, self.settings)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        settings, rows = self.settings, budgets.training_rows(split)
        values = {"model": self.name, "batch_size": budgets.batch_size(rows, 64), **self.defaults}
        recipe = budgets.recipe_of(values, settings.fixed())
        if "epochs" in settings.fixed():
            return budgets.loop_plan(recipe, settings, split, {})
        if seconds is None:
            with torch.random.fork_rng(devices=[]):
                operations = sum(layer.operations for layer in self.layers(self.network(recipe)))
            epochs = budgets.WORK / (rows * (operations + budgets.ITEM_WORK))
        else:
            seconds_per_network = seconds / budgets.network_count(settings, split)
            epochs = budgets.affordable_epochs(
                self, examples, split, train_context, recipe, seconds_per_network
            )
        epochs = budgets.clamp_epochs(epochs, rows, recipe.batch_size, seconds is not None)
        counts = {} if seconds is None else {"epochs": epochs}
        return budgets.loop_plan(recipe.changed(epochs=epochs), settings, split, counts)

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
        arrays = _arrays_of(examples, rows)
        padded = np.zeros(
            (len(rows), *np.max([array.shape for array in arrays], axis=0)), np.float32
        )
        for place, array in zip(padded, arrays, strict=True):
            place[tuple(map(slice, array.shape))] = array
        return examples.inputs.batch((torch.from_numpy(padded),), rows, device)

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        return loop_trainer(self, examples, train_context, budgets.subsample_dev(jobs))

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        return labelled.predict_each(self, networks, examples, rows, device, _PREDICTION_BATCH)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        outside = Processing((self.encoding, "Pad the examples with zeros to one shape."))
        return ensemble_export_spec(model, self.answers.decided(decision), [self.input], outside)

    def predict_adversarial(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        raise RungError(f"The task {self.name} has no adversarial score.")

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        return summarise(network, (torch.ones(2, *self.schema.typical),))

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(map(self.describe, _arrays_of(examples, rows)), dtype=float)

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return np.array([*map(self.vector, _arrays_of(examples, rows))], np.float32)

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        return views.text_previews(list(examples.inputs.values.texts[rows]))

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        batch = self.batch(examples, None, "cpu", rows, torch.Generator())
        return self.objective(network, recipe), batch


def _arrays_of(examples: Examples, rows: np.ndarray) -> list[np.ndarray]:
    return [examples.inputs.values.arrays[row] for row in rows]
