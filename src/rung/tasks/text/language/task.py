"""Language modelling: next-token prediction, and sampling of new text.

An example is an item, or a passage of running text that is read after those before.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import nn

from rung.core.exhibits import Passages, TaskFigures
from rung.core.graphs import ExportSpec
from rung.core.records import Layer, Role
from rung.core.values import object_array
from rung.data.splits import Split
from rung.data.text import abc, corpus
from rung.data.text.files import as_path
from rung.data.text.tokens import END, Vocabulary
from rung.inputs.parts import given_in, places_in
from rung.inputs.text import views
from rung.inputs.text.pretrained_weights import PretrainedEmbeddings, load_embeddings
from rung.inputs.text.reading import Place, new_texts
from rung.metrics import Decision
from rung.nets.summary import summarise
from rung.nets.text.encoders import ENCODERS
from rung.nets.text.language import LanguageModel
from rung.settings import Recipe, Settings
from rung.settings.text import Sampling
from rung.task import Ensemble, Examples, Plan, Raw, Sources, State, settings_checks
from rung.tasks.legacy import legacy_task
from rung.tasks.text import text_baselines
from rung.tasks.text.base import OnText, check_model, check_sequences
from rung.tasks.text.language import export
from rung.tasks.text.language.answers import Likelihoods, predictions_of, truth_of
from rung.tasks.text.language.items import neighbours, read_items
from rung.tasks.text.language.recipes import size_schedule
from rung.tasks.text.language.stream import Stream, Windows
from rung.tasks.text.language.writing import TextSampler
from rung.training.batches import Batches, BucketedBatches
from rung.training.devices import inference_on
from rung.training.jobs import Job, TrainContext
from rung.training.sequences import NextTokenLoss, TokenBatch, log_probabilities

CONTEXTS = {"running": 128, "lines": 128, "tunes": 256}
_WHAT = "language models"
_UNUSED = ("target", "group", "drop", "target_tokens", "bidirectional", "character_width")


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task.

    ``typical`` is the tokens in a window, and ``longest`` those in the longest item.
    """

    kind: corpus.Items
    place: Place
    vocabulary: Vocabulary
    context: int
    typical: int
    longest: int


@dataclass(frozen=True, eq=False)
class LanguageTask(OnText):
    """Model running text, lines or tunes, one token at a time."""

    name: ClassVar[str] = "language-model"

    schema: Schema
    settings: Settings
    start: PretrainedEmbeddings | None = None

    @property
    def answers(self) -> Likelihoods:
        return Likelihoods()

    @property
    def running(self) -> bool:
        return self.schema.kind == "running"

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        check_sequences(settings, _WHAT, ())
        settings_checks.refuse(settings, _UNUSED, _WHAT)
        check_model(settings.model, ENCODERS)
        main, kind, place = read_items(sources.data, settings.items, None, settings)
        parts = [
            main,
            *(read_items(part, kind, place, settings)[0] for _, part in sources.parts()[1:]),
        ]
        given = given_in(sources, map(len, parts))
        usable, places = np.ones(len(given), bool), np.arange(len(given))
        worth = max(float(np.mean([len(text) for text in main])) / 8, 1.0)
        content = parts, kind, place
        if kind != "running":
            digests = views.digests([text for part in parts for text in part])
            return Raw(content, usable, given, digests=digests, worth=worth)
        groups = given * len(given) + neighbours(len(main), places)
        return Raw(content, usable, given, groups=groups, times=places.astype(float), worth=worth)

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        parts, kind, place = raw.content
        texts, running = np.concatenate(parts), kind == "running"
        unit = settings.tokens or ("words" if settings.embeddings else "characters")
        size = sum(map(len, texts[train]))
        most = int(np.clip(size / 500, 500, 8_000)) if unit == "subwords" else 10_000
        blank = Vocabulary(unit, bool(settings.lowercase), "kept")
        learned = [*texts[train], "\n\n"] if running else list(texts[train])
        vocabulary = blank.fitted(learned, settings.vocabulary or most, 1 + (unit == "words"))
        vocabulary, start = load_embeddings(vocabulary, settings, widen=False)
        context = settings.max_tokens or CONTEXTS[kind]
        ids = places_in(map(len, parts))
        stream = Stream.of(texts, (ids > 0) & running, vocabulary, running, context)
        sizes = (stream.ends - stream.starts)[train]
        typical = context if running else min(round(sizes.mean()), context)
        schema = Schema(kind, place, vocabulary, context, typical, int(sizes.max()))
        examples = Examples(
            stream, ids, truth_of(texts, running), notes=start.notes if start else ()
        )
        return cls(schema, settings, start), examples

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        return cls(TypeAdapter(Schema).validate_python(state.data), settings)

    def state(self) -> State:
        return State(TypeAdapter(Schema).dump_python(self.schema, mode="json"))

    def roles(self) -> tuple[Role, ...]:
        schema = self.schema
        name = {"running": "running text, in passages", "lines": "one item a line"}.get(schema.kind)
        tokens = f"{len(schema.vocabulary.tokens):,} {schema.vocabulary.unit}"
        return (Role(name or "ABC tunes", "text", f"{tokens}, {schema.context:,} at once"),)

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        """To predict, a file has a text a line, unless it holds tunes or ``items`` is set."""
        schema, settings = self.schema, self.settings
        kind = schema.kind if labelled or schema.kind == "tunes" else settings.items or "lines"
        if labelled or (kind != "lines" and as_path(source)):
            texts, kind, _ = read_items(source, kind, schema.place, settings)
            loaded = new_texts(list(texts), schema.place, settings, keep)
        else:
            loaded, kind = new_texts(source, schema.place, settings, keep), "lines"
        if schema.kind == "tunes":
            loaded = replace(loaded, texts=object_array(map(abc.strip_tune, loaded.texts)))
        places = np.arange(len(loaded.ids))
        follows = (places > 0) & (kind == "running")
        stream = Stream.of(loaded.texts, follows, schema.vocabulary, self.running, schema.context)
        return Examples(
            stream,
            loaded.ids,
            truth_of(loaded.texts, self.running) if labelled else None,
            groups=neighbours(len(places), places) if kind == "running" else None,
            kept=loaded.kept,
            notes=loaded.notes,
        )

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        schema, stream = self.schema, examples.inputs
        tokens = int((stream.ends - stream.starts)[split.train].sum())
        schedule = size_schedule(
            self.settings.model, schema.vocabulary.unit, tokens, schema.typical
        )
        return self.planned(schedule, examples, split, seconds, train_context)

    def network(self, recipe: Recipe) -> nn.Module:
        check_model(recipe.model, ENCODERS)
        return LanguageModel(len(self.schema.vocabulary), recipe, self.schema.context)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return NextTokenLoss(network, recipe)

    def units(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return examples.inputs.pieces.belonging(rows)

    def load(self, examples: Examples, device: str, units: np.ndarray) -> TokenBatch:
        return examples.inputs.windows(units, device)

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        stream: Stream = examples.inputs
        if self.running:
            return Windows(stream, job, device)
        # Sorted by length, a batch would teach that its items all end at one place.
        alike = np.ceil(np.log2(np.maximum(stream.lengths, 16))).astype(np.int64)
        load = self.loader(examples, device)
        return BucketedBatches(
            self.units(examples, job.rows),
            job.recipe.batch_size,
            job.seed,
            lambda pieces, generator: load(pieces),
            alike,
            even=False,
        )

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        stream: Stream = examples.inputs
        pieces = self.units(examples, np.unique(rows))
        for network in networks:
            totals = stream.spelling.copy()
            with inference_on(network, device):
                for chosen in (pieces[places] for places in self.grouped(examples, pieces, device)):
                    piece_totals = log_probabilities(network, stream.windows(chosen, device))
                    np.add.at(totals, stream.pieces.owners[chosen], piece_totals)
            yield predictions_of(totals[rows], (stream.ends - stream.starts)[rows])

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        schema = self.schema
        return export.export_spec(model[0].network, schema.vocabulary, schema.context, self.running)

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        return summarise(network, (torch.full((1, self.schema.typical), END),))

    def baselines(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        stream, prepared = examples.inputs, self.schema.vocabulary.prepared
        known, new = ([prepared(text) for text in stream.texts[part]] for part in (train, rows))
        totals = text_baselines.character_ngram(known, new, not self.running)
        name = f"character {text_baselines.ORDER}-gram"
        return {name: predictions_of(totals, (stream.ends - stream.starts)[rows])}

    def _writer(self, model: Ensemble, device: str) -> TextSampler:
        schema = self.schema
        return TextSampler(model[0].network, schema.vocabulary, schema.kind, schema.longest, device)

    def generate(self, model: Ensemble, sampling: Sampling, device: str) -> list[str]:
        sampling.allow(Sampling.model_fields.keys() - {"steps"}, _WHAT)
        return self._writer(model, device).texts(sampling)

    def task_figures(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> TaskFigures:
        kind, seed = self.schema.kind, self.settings.seed
        count = {"running": 2, "lines": 30, "tunes": 10}[kind]
        length = 300 if self.running else min(2 * self.schema.longest, 1_000)
        generator = torch.Generator().manual_seed(seed)
        samples = self._writer(model, "cpu").drawn(count, Sampling(length=length), generator)
        texts, hint = [text for text, _ in samples], "More with rung generate."
        if kind == "lines":
            duplicates = len(set(texts).intersection(self.texts(examples)))
            hint = f"Your data already has {duplicates or 'none'} of these {count}. {hint}"
            texts = ["\n".join(texts[start : start + 10]) for start in range(0, count, 10)]
        if kind == "tunes":
            whole = sum(ended for _, ended in samples)
            hint = f"Of {count} tunes drawn, {whole} have a key, their parts and an end. {hint}"
        return TaskFigures((Passages("Written by the model", tuple(texts[:3]), hint),))


TASK = legacy_task(LanguageTask)
