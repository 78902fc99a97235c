"""Text classification and regression: bags of n-grams, sequence models or a pretrained encoder.

The schema's ``form`` says how texts are tokenised, and so which networks the task can have.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, TypeAdapter
from torch import nn

from rung.core.errors import RungError
from rung.core.graphs import ExportSpec
from rung.core.records import Finding, Layer, Role
from rung.data.input_spec import InputSpec
from rung.data.splits import Split
from rung.data.table import Table
from rung.data.text.ngrams import Ngrams
from rung.data.text.sequences import Tokenised
from rung.inputs.text import views
from rung.inputs.text.reading import new_texts
from rung.metrics import Decision
from rung.models import budgets, dense
from rung.models.ensemble_export import ensemble_export_spec
from rung.models.heads import Heads, with_its_head
from rung.nets.dense import DenseNet
from rung.nets.hub import storable_state
from rung.nets.summary import summarise
from rung.nets.text.classifiers import Bag
from rung.nets.text.hub import HubText, MeanPooledEncoder
from rung.nets.transfer import TransferModel
from rung.settings import Recipe, Settings
from rung.targets import labelled
from rung.targets.labelled import new_examples
from rung.targets.labels import Targets
from rung.targets.structured import inference_on
from rung.task import Ensemble, Examples, Plan, PriorRun, Raw, Sources, State, settings_checks
from rung.tasks.text import text_baselines
from rung.tasks.text.base import TOKENS_AT_ONCE, OnText, check_tokens
from rung.tasks.text.classify import export, pretrained, reading
from rung.tasks.text.classify.bag import BAG, BagConfig, bag_plan, scale_by_counts
from rung.tasks.text.classify.pretrained import HubConfig
from rung.tasks.text.classify.sequence import ON_TOKENS, TokenConfig, token_size_schedule
from rung.tasks.text.pretrained_weights import (
    PretrainedEmbeddings,
    encoder_name,
    load_embeddings,
    load_text_encoder,
)
from rung.training.batches import Batch, by_length
from rung.training.devices import inference_batch_factor, resolve_device
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.objective import SupervisedLoss
from rung.training.padding import bucket, padded_spans
from rung.training.transfer import Deferred, resident

MODELS = (BAG, *ON_TOKENS)
_MAX_TEXTS_FOR_FOLDS = 20_000
_NGRAMS_AT_ONCE = 200_000

Form = Annotated[BagConfig | TokenConfig | HubConfig, Field(discriminator="kind")]


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task: its targets, the columns of text and the tokeniser."""

    answers: Targets
    layout: reading.Layout
    form: Form


@dataclass(frozen=True, eq=False)
class Encoded:
    """Texts with their tokens.

    ``features`` are a frozen encoder's, where they have been worked out for all texts.
    """

    texts: np.ndarray
    tokens: Tokenised
    features: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class TextTask(OnText):
    """Predict classes or numbers from whole texts.

    A bag has ``ngrams``, and an encoder is ``pooled``. ``spent`` is the seconds of preparing.
    """

    name: ClassVar[str] = "text"
    even = False

    schema: Schema
    settings: Settings
    ngrams: Ngrams | None = None
    pooled: MeanPooledEncoder | None = None
    start: PretrainedEmbeddings | None = None
    spent: float = 0.0

    @property
    def answers(self) -> Targets:
        return self.schema.answers

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        settings_checks.refuse_others(
            settings, "text", (*settings_checks.TEXT, *settings_checks.TRANSFER)
        )
        check_tokens(settings, "text")
        settings_checks.refuse(
            settings, ("target_tokens", "character_width"), "a model of whole texts"
        )
        name = encoder_name(settings, MODELS)
        parts, layout, typed = reading.read_training(sources, settings)
        given = np.repeat([part.given for part in parts], [len(part.ids) for part in parts])
        tables = [part.table for part in parts]
        raw = labelled.raw_examples((parts, layout, typed), tables, layout.targets, given, typed)
        quick = not pretrained.tunes(settings) if name else settings.model in (None, BAG)
        texts = [text for part in parts for text in part.texts]
        if not any(texts):
            raise RungError(f"Every text in {tables[0].source} is empty.")
        return replace(
            raw,
            digests=views.digests(texts),
            folds=dense.FOLDS if quick and len(parts[0].ids) <= _MAX_TEXTS_FOR_FOLDS else 0,
            notes=(*raw.notes, *reading.unread_column_notes(parts[0].table, layout)),
        )

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        began, (parts, layout, typed) = perf_counter(), raw.content
        texts = np.concatenate([part.texts for part in parts])
        examples = Examples(None, np.concatenate([part.ids for part in parts]))
        answers, examples = labelled.prepare_examples(
            [part.table for part in parts], layout.targets, train, examples, typed
        )
        task = cls._fit(answers, layout, list(texts[train]), settings, raw.prior)
        encoded, notes = task._encode(texts)
        if task.pooled is not None:
            features = pretrained.all_features(task.pooled, encoded.tokens, settings)
            encoded = replace(encoded, features=task.pooled.standardise(features, train))
        typical = max(round(encoded.tokens.lengths[train].mean()), 1)
        form = replace(task.schema.form, typical=typical)
        task = replace(task, schema=replace(task.schema, form=form), spent=perf_counter() - began)
        notes += task.start.notes if task.start else ()
        examples = labelled.with_values(examples, encoded)
        return task, replace(examples, notes=(*examples.notes, *notes))

    @classmethod
    def _fit(
        cls,
        answers: Targets,
        layout: reading.Layout,
        texts: list[str],
        settings: Settings,
        prior: PriorRun | None,
    ) -> Self:
        if name := encoder_name(settings, MODELS):
            published, encoder = load_text_encoder(name, settings, prior, "form")
            longest = min(settings.max_tokens or pretrained.MAX_TOKENS, published.longest)
            schema = Schema(answers, layout, HubConfig(published, longest))
            return cls(schema, settings, pooled=MeanPooledEncoder(encoder))
        if settings.model in (None, BAG):
            bag, ngrams = BagConfig.fitted(texts, answers.outputs, settings, layout.capitals)
            return cls(Schema(answers, layout, bag), settings, ngrams)
        form = TokenConfig.fitted(texts, settings)
        vocabulary, start = load_embeddings(form.vocabulary, settings, widen=True)
        schema = Schema(answers, layout, replace(form, vocabulary=vocabulary))
        return cls(schema, settings, start=start)

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        schema = TypeAdapter(Schema).validate_python(state.data)
        if isinstance(schema.form, BagConfig):
            return cls(schema, settings, schema.form.ngrams(state.tensors["hashes"]))
        if isinstance(schema.form, TokenConfig):
            return cls(schema, settings)
        pooled = MeanPooledEncoder(HubText(schema.form.published))
        pooled.load_state_dict(state.tensors)
        return cls(schema, settings, pooled=pooled)

    def state(self) -> State:
        data = TypeAdapter(Schema).dump_python(self.schema, mode="json")
        if self.ngrams is not None:
            return State(data, {"hashes": torch.from_numpy(self.ngrams.hashes)})
        return State(data, storable_state(self.pooled) if self.pooled else {})

    def input_spec(self) -> InputSpec:
        return InputSpec.of_texts(self.schema.layout.place.columns)

    def roles(self) -> tuple[Role, ...]:
        form, layout = self.schema.form, self.schema.layout
        way = form.describe(self._bag) if isinstance(form, BagConfig) else form.describe()
        left_out = (Role(name, "column", "left out") for name in layout.left_out)
        return (Role(" and ".join(layout.place.columns), "text", way), *left_out)

    @property
    def _bag(self) -> Ngrams:
        assert self.ngrams is not None
        return self.ngrams

    def _encode(self, texts: np.ndarray) -> tuple[Encoded, list[Finding]]:
        form, listed = self.schema.form, list(texts)
        tokens, notes = (
            (self._bag.encode(listed), []) if isinstance(form, BagConfig) else form.encode(listed)
        )
        if empty := sum(not text.strip() for text in texts):
            message = f"{empty:,} of {len(texts):,} texts are empty. All of those get one answer."
            notes.append(Finding("input", "note", "texts", message))
        return Encoded(texts, tokens), notes

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        if labelled:
            part = reading.read_labelled(source, self.schema.layout, self.settings)
            table, texts, examples = part.table, part.texts, Examples(None, part.ids)
        else:
            loaded = new_texts(source, self.schema.layout.place, self.settings, keep)
            table, texts = Table("", len(loaded.ids), {}, notes=loaded.notes), loaded.texts
            examples = Examples(None, loaded.ids, kept=loaded.kept)
        encoded, notes = self._encode(texts)
        if self.ngrams is not None:
            filled = np.array([bool(text.strip()) for text in texts], bool)
            notes += views.unknown_text_notes((encoded.tokens.lengths == 0) & filled)
        elif isinstance(self.schema.form, TokenConfig):
            notes += views.unknown_text_notes(views.mostly_unknown(encoded.tokens, framing=1))
        examples = replace(examples, inputs=encoded, notes=tuple(notes))
        return new_examples(self.answers, table, examples, labelled, self.settings)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        form, settings = self.schema.form, self.settings
        seconds = seconds and max(seconds - self.spent, 1e-3)
        pace = partial(budgets.affordable_epochs, self, examples, split, train_context)
        if isinstance(form, BagConfig):
            return bag_plan(self.answers.outputs, settings, split, seconds, pace)
        if isinstance(form, HubConfig):
            return pretrained.transfer_plan(form.published.name, settings, split, seconds, pace)
        schedule = token_size_schedule(str(settings.model), budgets.training_rows(split))
        return self.planned(schedule, examples, split, seconds, train_context)

    def network(self, recipe: Recipe) -> nn.Module:
        if self.pooled is not None:
            return pretrained.network_on(self.pooled, self.answers.outputs, recipe)
        if isinstance(self.schema.form, TokenConfig):
            return self.schema.form.network(self.answers.outputs, recipe)
        if recipe.model != BAG:
            raise RungError(f"The model {recipe.model} cannot read this run's bags of n-grams.")
        return Bag(len(self._bag), self.answers.outputs, recipe)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        network, labels = self.network(job.recipe), examples.inputs
        if isinstance(network, Bag):
            bags, rows = labels.values.tokens.taken(job.rows), job.rows
            scale_by_counts(
                network, bags, labels.targets[rows], labels.weights[rows], self.answers.heads
            )
        if isinstance(network, TransferModel) and job.start is not None:
            network.head.load_state_dict(job.start.state_dict())
        return self.with_embeddings(network)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return SupervisedLoss(network, self.answers.heads, recipe)

    def texts(self, examples: Examples) -> np.ndarray:
        return examples.inputs.values.texts

    def lengths(self, examples: Examples) -> np.ndarray:
        return examples.inputs.values.tokens.lengths[None]

    def grouped(self, examples: Examples, units: np.ndarray, device: str) -> Iterator[np.ndarray]:
        most = TOKENS_AT_ONCE if self.ngrams is None else _NGRAMS_AT_ONCE
        return by_length(self.lengths(examples)[0, units], most * inference_batch_factor(device))

    def load(self, examples: Examples, device: str, units: np.ndarray) -> Batch:
        ids = torch.from_numpy(examples.inputs.values.tokens.padded(units))
        return examples.inputs.batch((ids,), units, device)

    def loader(self, examples: Examples, device: str) -> Callable[[np.ndarray], Batch]:
        """Tokens that fit on a GPU are gathered there. Most of a bag's batches share one width."""
        tokens: Tokenised = examples.inputs.values.tokens
        if not len(tokens.ids) or (ids := resident(tokens.ids, device, keep=True)) is None:
            return super().loader(examples, device)
        longest = int(tokens.lengths.max())
        shortest = 0 if self.ngrams is None else int(3 * np.median(tokens.lengths))

        def load(units: np.ndarray) -> Batch:
            starts, lengths = tokens.starts[units], tokens.lengths[units]
            width = min(bucket(max(int(lengths.max()), shortest)), longest)
            spans = torch.from_numpy(starts), torch.from_numpy(lengths), width
            return examples.inputs.host_batch((Deferred(partial(padded_spans, ids), spans),), units)

        return load

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        if heads := [job for job in jobs if job.recipe.frozen]:
            yield from self._heads(examples).train(train_context, heads)
        whole = [with_its_head(job) for job in jobs if not job.recipe.frozen]
        yield from super().train(examples, train_context, whole)

    def _heads(self, examples: Examples) -> Heads:
        every, device = np.arange(len(examples.ids)), resolve_device(self.settings.device)
        features = self._features(examples, every, device)
        return Heads(examples, features, self.answers.heads, self.settings)

    def _features(self, examples: Examples, rows: np.ndarray, device: str) -> np.ndarray:
        assert self.pooled is not None
        encoded: Encoded = examples.inputs.values
        if encoded.features is not None:
            return encoded.features[rows]
        return pretrained.features_of(self.pooled, encoded.tokens, rows, device)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        if any(isinstance(network, DenseNet) for network in networks):
            features = torch.from_numpy(self._features(examples, rows, device))
        for network in networks:
            outputs = torch.empty(len(rows), self.answers.outputs)
            with inference_on(network, device):
                if isinstance(network, DenseNet):
                    outputs = network(features.to(device))
                else:
                    for places in self.grouped(examples, rows, device):
                        batch = self.load(examples, device, rows[places])
                        outputs[places] = network(*batch.inputs).cpu()
            yield self.answers.decode(outputs)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        columns = self.schema.layout.place.columns
        tokens, outside = export.reading(self.schema.form, self.ngrams, columns)
        return ensemble_export_spec(
            model, self.answers.decided(decision), [tokens], outside, self.pooled
        )

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        if self.pooled is not None and isinstance(network, DenseNet):
            network = TransferModel(self.pooled, network)
        ids = torch.ones(1, self.schema.form.typical, dtype=torch.int64)
        return summarise(network, (ids * (self.ngrams is None or len(self.ngrams) > 1),))

    def uncached(self, examples: Examples) -> Examples:
        return labelled.with_values(examples, replace(examples.inputs.values, features=None))

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        source = self._heads(examples) if isinstance(network, DenseNet) else self
        batch = source.batch(examples, None, "cpu", rows, torch.Generator())
        return self.objective(network, recipe), batch

    def baselines(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        assert examples.truth is not None
        known, new = (list(self.texts(examples)[part]) for part in (train, rows))
        return {
            "TF-IDF": text_baselines.linear(known, examples.truth[train], self.answers.heads, new)
        }
