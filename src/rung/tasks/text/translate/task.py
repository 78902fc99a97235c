"""Translation and other sequence-to-sequence problems, decoded by beam search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import nn

from rung.core import progress
from rung.core.exhibits import TaskFigures
from rung.core.graphs import ExportSpec
from rung.core.records import Finding, Layer, Role
from rung.core.values import object_array
from rung.data.input_spec import InputSpec
from rung.data.splits import Split
from rung.data.table import Table
from rung.data.text.sequences import Tokenised
from rung.data.text.tokens import END, PAD, START, Vocabulary, words_of
from rung.inputs.parts import given_in, places_in
from rung.inputs.text import views
from rung.inputs.text.pretrained_weights import PretrainedEmbeddings, load_embeddings
from rung.inputs.text.reading import new_texts
from rung.metrics import Decision
from rung.nets.summary import summarise
from rung.nets.text.beam import beam_search
from rung.nets.text.seq2seq import TRANSLATORS, Translator, translator_of
from rung.settings import Recipe, Settings
from rung.targets import labelled
from rung.task import Ensemble, Examples, Plan, Raw, Sources, State, settings_checks
from rung.tasks.legacy import legacy_task
from rung.tasks.text import text_baselines
from rung.tasks.text.base import TOKENS_AT_ONCE, OnText, check_model, check_sequences
from rung.tasks.text.translate import exhibits, export
from rung.tasks.text.translate.answers import Outputs
from rung.tasks.text.translate.pairs import (
    Origin,
    Pairs,
    read_labelled,
    read_training,
)
from rung.tasks.text.translate.recipes import size_schedule, vocabulary_of
from rung.training.batches import by_length
from rung.training.devices import inference_batch_factor, inference_on
from rung.training.jobs import TrainContext
from rung.training.sequences import NextTokenLoss, TokenBatch, log_probabilities

MAX_TOKENS = 256


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task.

    ``typical`` is the mean tokens of each side. ``growth`` bounds an output by its input.
    """

    answers: Outputs
    origin: Origin
    source: Vocabulary
    target: Vocabulary
    longest: int
    typical: tuple[int, int]
    growth: float


@dataclass(frozen=True, eq=False)
class Encoded:
    """The tokens of the inputs and of their references.

    Both sides end with ``END``. Without references, the targets are empty.
    """

    texts: np.ndarray
    sources: Tokenised
    targets: Tokenised

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.stack([self.targets.lengths, self.sources.lengths])


@dataclass(frozen=True, eq=False)
class TranslateTask(OnText):
    """Predict one text from another."""

    name: ClassVar[str] = "translate"

    schema: Schema
    settings: Settings
    start: PretrainedEmbeddings | None = None

    @property
    def answers(self) -> Outputs:
        return self.schema.answers

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        check_sequences(settings, "translations", settings_checks.DECODING)
        settings_checks.refuse(settings, ["character_width"], "translations")
        check_model(settings.model, TRANSLATORS)
        main, origin = read_training(sources.data, settings)
        parts = [main, *(read_labelled(part, origin, settings) for _, part in sources.parts()[1:])]
        notes = tuple(note for part in parts for note in part.notes)
        words = np.mean([len(words_of(text)) for text in main.targets[:2_000]])
        return Raw(
            (parts, origin),
            np.concatenate([part.usable for part in parts]),
            given_in(sources, (len(part.sources) for part in parts)),
            groups=_groups(parts, settings),
            digests=views.digests([text for part in parts for text in part.sources]),
            worth=max(float(words), 1.0),
            notes=notes,
        )

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        parts, origin = cast(tuple[list[Pairs], Origin], raw.content)
        texts = np.concatenate([part.sources for part in parts])
        truth = _references(np.concatenate([part.targets for part in parts]), settings)
        unit = settings.tokens or ("words" if settings.embeddings else None)
        source = vocabulary_of(list(texts[train]), unit, settings)
        source, start = load_embeddings(source, settings, widen=False)
        target = vocabulary_of(
            list(truth[train]), settings.target_tokens or settings.tokens, settings
        )
        name = origin.files[1] if origin.files else origin.target
        answers, longest = Outputs.of(name, list(truth[train])), settings.max_tokens or MAX_TOKENS
        schema = Schema(answers, origin, source, target, longest, (1, 1), 1.0)
        encoded, notes = _encode(schema, texts, truth)
        written, read = encoded.lengths[:, train]
        growth = round(float(1.2 * np.quantile(written / read, 0.999)), 2)
        schema = replace(schema, typical=(round(read.mean()), round(written.mean())), growth=growth)
        ids = places_in(len(part.sources) for part in parts)
        notes += start.notes if start else ()
        return cls(schema, settings, start), Examples(encoded, ids, truth, notes=tuple(notes))

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        return cls(TypeAdapter(Schema).validate_python(state.data), settings)

    def state(self) -> State:
        return State(TypeAdapter(Schema).dump_python(self.schema, mode="json"))

    def input_spec(self) -> InputSpec:
        return InputSpec.of_texts(self.schema.origin.place.columns)

    def roles(self) -> tuple[Role, ...]:
        schema = self.schema
        name = (schema.origin.files or schema.origin.place.columns)[0]
        read, written = (f"{len(v.tokens):,} {v.unit}" for v in (schema.source, schema.target))
        return (Role(name, "text", f"from {read} to {written}"),)

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        if not labelled:
            loaded = new_texts(source, self.schema.origin.place, self.settings, keep)
            encoded, notes = _encode(
                self.schema, loaded.texts, object_array([""] * len(loaded.ids))
            )
            return Examples(encoded, loaded.ids, kept=loaded.kept, notes=(*loaded.notes, *notes))
        pairs = read_labelled(source, self.schema.origin, self.settings)
        encoded, notes = _encode(self.schema, pairs.sources, pairs.targets)
        truth = _references(np.where(pairs.usable, pairs.targets, ""), self.settings)
        ids, groups = np.arange(len(truth)), _groups([pairs], self.settings)
        return Examples(encoded, ids, truth, groups=groups, notes=(*pairs.notes, *notes))

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        schedule = size_schedule(self.settings.model, len(split.train), self.schema.typical[1])
        return self.planned(schedule, examples, split, seconds, train_context)

    def network(self, recipe: Recipe) -> nn.Module:
        check_model(recipe.model, TRANSLATORS)
        schema = self.schema
        return translator_of(len(schema.source), len(schema.target), recipe, schema.longest + 1)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return NextTokenLoss(network, recipe)

    def load(self, examples: Examples, device: str, units: np.ndarray) -> TokenBatch:
        sources, targets = (
            examples.inputs.sources.padded(units),
            examples.inputs.targets.padded(units),
        )
        previous = np.column_stack([np.full(len(units), START), targets[:, :-1]])
        return TokenBatch.of((sources, previous), targets, targets != PAD, device)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        for network in networks:
            with inference_on(network, device):
                predictions = self._translate(
                    cast(Translator, network), examples.inputs, rows, device
                )
                for places in (
                    self.grouped(examples, rows, device) if examples.truth is not None else ()
                ):
                    totals = log_probabilities(network, self.load(examples, device, rows[places]))
                    losses = -totals / examples.inputs.targets.lengths[rows[places]]
                    for place, loss in zip(places, losses, strict=True):
                        predictions[place]["loss"] = float(loss)
            yield predictions

    def _translate(
        self, network: Translator, encoded: Encoded, rows: np.ndarray, device: str
    ) -> np.ndarray:
        schema, lengths = self.schema, encoded.sources.lengths[rows]
        limits = np.minimum(np.ceil(schema.growth * lengths) + 5, schema.longest).astype(np.int64)
        predictions, done = np.empty(len(rows), object), 0
        tokens = TOKENS_AT_ONCE * inference_batch_factor(device) // self.settings.beam_width
        for places in by_length(lengths, max(tokens, 1)):
            source, most = (
                torch.from_numpy(x).to(device)
                for x in (encoded.sources.padded(rows[places]), limits[places])
            )
            outputs = beam_search(network.step, *network.begin(source), most, self.settings)
            predictions[places] = [
                {
                    "text": schema.target.decode(hypothesis.tokens).strip(),
                    "log_probability": hypothesis.log_probability,
                    "tokens": len(hypothesis.tokens) + 1,
                }
                for hypothesis in outputs
            ]
            progress.advance("Translating", done := done + len(places), len(rows))
        return predictions

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        schema, network = self.schema, cast(Translator, model[0].network)
        vocabularies = schema.source, schema.target
        return export.export_spec(
            network, vocabularies, schema.longest, schema.growth, self.settings
        )

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        return summarise(network, tuple(torch.full((1, n), END) for n in self.schema.typical))

    def baselines(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        assert examples.truth is not None
        texts = self.texts(examples)
        nearest = examples.truth[
            train[text_baselines.nearest(list(texts[train]), list(texts[rows]))]
        ]
        return {"nearest-example": object_array({"text": text} for text in nearest)}

    def task_figures(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> TaskFigures:
        assert examples.truth is not None
        schema, encoded, truth = self.schema, examples.inputs, examples.truth[rows]
        network, sources = cast(Translator, model[0].network), encoded.sources.taken(rows)
        metric = self.answers.metric(self.settings.metric, truth)
        return TaskFigures(
            (
                *exhibits.by_length(
                    metric, truth, predictions, sources.lengths - 1, schema.source.unit
                ),
                *exhibits.attention(network, schema.source, schema.target, sources, predictions),
            ),
            exhibits.beam_finding(truth, predictions, encoded.targets.lengths[rows], self.settings),
        )


def _references(texts: np.ndarray, settings: Settings) -> np.ndarray:
    """The reference texts, in lower case for a model that cannot write capitals."""
    return object_array(text.lower() for text in texts) if settings.lowercase else texts


def _groups(parts: Sequence[Pairs], settings: Settings) -> np.ndarray | None:
    if parts[0].table is None:
        settings_checks.refuse(settings, ["group"], "pairs that come in no table")
    tables = [part.table or Table(part.name, len(part.sources), {}) for part in parts]
    return labelled.groups(tables, settings)


def _encode(
    schema: Schema, texts: np.ndarray, references: np.ndarray
) -> tuple[Encoded, list[Finding]]:
    sides = schema.source.encode(list(texts)), schema.target.encode(list(references))
    notes = views.truncation_notes(sides[0].lengths, schema.longest, "inputs")
    notes += views.unknown_text_notes(views.mostly_unknown(sides[0]), "inputs")
    notes += views.truncation_notes(sides[1].lengths, schema.longest, "outputs")
    return Encoded(texts, *(side.cut(schema.longest).framed(last=END) for side in sides)), notes


TASK = legacy_task(TranslateTask, *settings_checks.DECODING)
