"""Sequence tagging: named entity recognition (NER) and parts of speech.

An example is a sentence, which is read in pieces if it is very long.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, cast

import numpy as np
import torch
from pydantic import Field, TypeAdapter
from torch import nn

from rung.core.errors import listing
from rung.core.exhibits import TaskFigures
from rung.core.graphs import ExportSpec
from rung.core.records import Finding, Layer, Role
from rung.core.values import object_array
from rung.data.reading.streams import format_suffix
from rung.data.splits import Split
from rung.data.text.conll import SUFFIXES, Columns, Sentence, looks_tagged, read_sentences
from rung.data.text.files import as_path
from rung.data.text.schemes import OUTSIDE, as_iob2, marks_entities, may_follow
from rung.data.text.sequences import span_indices
from rung.data.text.tokens import most_common
from rung.inputs.parts import given_in, places_in
from rung.inputs.text import views
from rung.inputs.text.pretrained_weights import (
    PretrainedEmbeddings,
    encoder_name,
    load_embeddings,
    load_text_encoder,
)
from rung.inputs.text.reading import LoadedTexts, Place, new_texts
from rung.metrics import Decision
from rung.nets.hub import storable_state
from rung.nets.summary import summarise
from rung.nets.text.encoders import ENCODERS
from rung.nets.text.hub import FirstPieces, HubText
from rung.nets.text.tagger import Tagger, WordEncoder
from rung.settings import Recipe, Settings
from rung.task import Ensemble, Examples, Plan, Raw, Sources, State, settings_checks
from rung.tasks.legacy import legacy_task
from rung.tasks.text import text_baselines
from rung.tasks.text.base import OnText, check_model, check_sequences
from rung.tasks.text.tag import export, recipes
from rung.tasks.text.tag.answers import Tags, tags_of
from rung.tasks.text.tag.inputs import EncodedSentences, Spelling, Subwords
from rung.tasks.text.tag.sentences import SplitText, documents, read_tagged
from rung.training.devices import inference_on
from rung.training.jobs import Job, TrainContext
from rung.training.sequences import TaggingLoss, TokenBatch

_WHAT = "taggers"
_UNUSED = ("group", "drop", "tokens", "target_tokens", "frozen", "finetune_epochs")
_MAY_BE_TAGGED = (".txt", ".tsv", ".tab", ".dat", ".data", ".train", ".annotated", ".ner")


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task.

    ``marked`` is for ``SplitText.raw``, and ``typical`` is the words in a sentence.
    """

    answers: Tags
    columns: Columns
    reader: Annotated[Spelling | Subwords, Field(discriminator="kind")]
    marked: tuple[str, ...]
    typical: int


@dataclass(frozen=True, eq=False)
class TagTask(OnText):
    """Predict a tag for each word.

    ``encoder`` has the pretrained weights, and is known only while training.
    """

    name: ClassVar[str] = "tag"

    schema: Schema
    settings: Settings
    start: PretrainedEmbeddings | None = None
    encoder: HubText | None = None

    @property
    def answers(self) -> Tags:
        return self.schema.answers

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        check_sequences(settings, _WHAT, settings_checks.TRANSFER)
        settings_checks.refuse(settings, _UNUSED, _WHAT)
        encoder_name(settings, ENCODERS)
        main, columns = read_tagged(sources.data, settings, None)
        parts = [main, *(read_tagged(s, settings, columns)[0] for _, s in sources.parts()[1:])]
        given = given_in(sources, map(len, parts))
        tags = [tag for sentence in main for tag in sentence.tags or ()]
        answers = sum(tag[0] == "B" for tag in tags) if marks_entities(tags) else len(tags)
        groups = documents(parts)
        # Phrases such as "Thanks ." recur, and would chain all documents into one group.
        texts = [" ".join(sentence.words) for part in parts for sentence in part]
        return Raw(
            (parts, columns),
            np.ones(len(given), bool),
            given,
            groups=groups,
            digests=views.digests(texts) if groups is None else None,
            worth=max(answers / len(main), 1.0),
        )

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        parts, columns = cast(tuple[list[list[Sentence]], Columns], raw.content)
        sentences = [sentence for part in parts for sentence in part]
        words = [word for row in train for word in sentences[row].words]
        answers = tags_of([tag for row in train for tag in sentences[row].tags or ()], settings)
        reader: Spelling | Subwords
        start = encoder = None
        if name := encoder_name(settings, ENCODERS):
            published, encoder = load_text_encoder(name, settings, raw.prior, "reader")
            reader = Subwords(published, min(settings.max_tokens or 256, published.longest))
        else:
            reader = Spelling.fitted(words, settings)
            vocabulary, start = load_embeddings(reader.words, settings, widen=True)
            reader = replace(reader, words=vocabulary)
        marked = most_common(
            Counter(w.lower() for w in words if w[1:] and not w.isalnum()), 2_000, 2
        )
        schema = Schema(answers, columns, reader, marked, max(round(len(words) / len(train)), 1))
        task = cls(schema, settings, start, encoder)
        examples = task._labelled_examples(sentences)
        ids = places_in(map(len, parts))
        notes = (*examples.notes, *(start.notes if start else ()))
        return task, replace(examples, ids=ids, notes=notes)

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        return cls(TypeAdapter(Schema).validate_python(state.data), settings)

    def state(self) -> State:
        data = TypeAdapter(Schema).dump_python(self.schema, mode="json")
        return State(data, initial=storable_state(self.encoder) if self.encoder else {})

    def roles(self) -> tuple[Role, ...]:
        column = f"with the tags of column {self.schema.columns.tag}"
        return (Role("sentences", "text", f"{column}, {self.schema.reader.describe()}"),)

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        settings, columns, path = self.settings, self.schema.columns, as_path(source)
        if labelled:
            sentences, _ = read_tagged(source, settings, columns)
            return replace(self._labelled_examples(sentences), groups=documents([sentences]))
        listed = source[0] if isinstance(source, tuple) and len(source) == 2 else source
        if path is not None and is_tagged_file(path, settings.changed(target=())):
            sentences = read_sentences(path, settings, None, columns)[0]
            known = [
                tag in self.answers.tags for sentence in sentences for tag in sentence.tags or ()
            ]
            if format_suffix(path) in SUFFIXES or 2 * sum(known) > len(known):
                listed = [sentence.words for sentence in sentences]
        if isinstance(listed, list) and listed and isinstance(listed[0], list | tuple):
            cuts = [SplitText.joined([*map(str, words)]) for words in listed]
            loaded: LoadedTexts = new_texts([cut.text for cut in cuts], Place(), settings, keep)
        else:
            loaded = new_texts(source, Place(), settings, keep, verbatim=True)
            marked = set(self.schema.marked)
            cuts = [SplitText.raw(text, marked) for text in loaded.texts]
        return Examples(self._encode(cuts, []), loaded.ids, kept=loaded.kept, notes=loaded.notes)

    def _labelled_examples(self, sentences: Sequence[Sentence]) -> Examples:
        tags = [tag for sentence in sentences for tag in sentence.tags or ()]
        encoded = self._encode([SplitText.joined(sentence.words) for sentence in sentences], tags)
        truth = object_array(
            {"words": sentence.words, "tags": sentence.tags} for sentence in sentences
        )
        notes = []
        if new := sorted(set(tags) - set(self.answers.tags)):
            message = f"Training has no word tagged {listing(new)}, so those are always wrong."
            notes.append(Finding("input", "warning", "tags", message))
        return Examples(encoded, np.arange(len(truth)), truth, notes=tuple(notes))

    def _encode(self, cuts: list[SplitText], tags: Sequence[str]) -> EncodedSentences:
        starts = np.cumsum([0, *(len(cut.offsets) for cut in cuts)])
        lexicon, pieces = self.schema.reader.encode([w for cut in cuts for w in cut.words], starts)
        numbers, known = {tag: i for i, tag in enumerate(self.answers.tags)}, list(tags)
        if self.answers.entities:  # Each piece must be a valid sequence of known tags.
            known = [tag if tag in numbers else OUTSIDE for tag in known]
            for start, end in zip(pieces.starts, pieces.ends, strict=True) if tags else ():
                known[start:end] = as_iob2(known[start:end])
        tag_ids = np.array([numbers.get(tag, 0) for tag in known] or [0] * starts[-1], np.int64)
        return EncodedSentences(cuts, starts, lexicon, pieces, tag_ids)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        schema, rows = self.schema, len(split.train)
        schedule = (
            recipes.fine_tuning(schema.reader.published.name, rows)
            if isinstance(schema.reader, Subwords)
            else recipes.from_scratch(
                self.settings.model, rows, schema.typical, self.answers.entities
            )
        )
        return self.planned(schedule, examples, split, seconds, train_context)

    def network(self, recipe: Recipe) -> nn.Module:
        reader, tags, allowed = self.schema.reader, self.answers.tags, None
        if self.answers.entities:
            allowed = torch.tensor([[may_follow(a, b) for b in tags] for a in (*tags, None)])
        if isinstance(reader, Subwords):
            encoder = HubText(reader.published).freeze_early_layers()
            return Tagger(FirstPieces(encoder), encoder.width, len(tags), allowed)
        check_model(recipe.model, ENCODERS)
        words = WordEncoder(len(reader.words), len(reader.characters), recipe, reader.longest)
        return Tagger(words, words.width, len(tags), allowed)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        network = cast(Tagger, self.network(job.recipe))
        if isinstance(network.reader, FirstPieces) and self.encoder:
            network.reader.encoder.load_state_dict(self.encoder.state_dict())
        elif isinstance(network.reader, WordEncoder):
            table = network.reader.embedding
            counts = examples.inputs.passages(job.rows, len(table.weight))
            table.drop_rare_tokens(torch.from_numpy(counts))
        return self.with_embeddings(network)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return TaggingLoss(network, recipe)

    def units(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return examples.inputs.pieces.belonging(rows)

    def load(self, examples: Examples, device: str, units: np.ndarray) -> TokenBatch:
        encoded: EncodedSentences = examples.inputs
        starts, ends = encoded.pieces.starts[units], encoded.pieces.ends[units]
        places, inside = span_indices(starts, ends)
        inputs = self.schema.reader.inputs(encoded.lexicon, starts, ends)
        return TokenBatch.of(inputs, encoded.tags[places], inside, device)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        encoded: EncodedSentences = examples.inputs
        pieces, units = encoded.pieces, self.units(examples, np.unique(rows))
        for network in cast(Sequence[Tagger], networks):
            chosen, totals = np.zeros(len(encoded.tags), np.int64), np.zeros(len(encoded.cuts))
            with inference_on(network, device):
                for batch_units in (
                    units[places] for places in self.grouped(examples, units, device)
                ):
                    batch = self.load(examples, device, batch_units)
                    scores = network(*batch.inputs)
                    places, inside = span_indices(
                        pieces.starts[batch_units], pieces.ends[batch_units]
                    )
                    best = network.best(scores, batch.wanted).numpy(force=True)
                    chosen[places[inside]] = best[inside]
                    log_probabilities = network.log_probability(scores, batch.targets, batch.wanted)
                    np.add.at(
                        totals, pieces.owners[batch_units], log_probabilities.numpy(force=True)
                    )
            labelled = examples.truth is not None
            yield object_array(self._prediction(encoded, r, chosen, totals, labelled) for r in rows)

    def _prediction(
        self,
        encoded: EncodedSentences,
        row: int,
        chosen: np.ndarray,
        totals: np.ndarray,
        labelled: bool,
    ) -> dict[str, Any]:
        cut, numbers = encoded.cuts[row], chosen[encoded.starts[row] : encoded.starts[row + 1]]
        prediction: dict[str, Any] = {"text": cut.text, "words": cut.words}
        prediction["offsets"] = [list(pair) for pair in cut.offsets]
        prediction["tags"] = [self.answers.tags[number] for number in numbers]
        return prediction | {"loss": float(-totals[row] / len(numbers))} if labelled else prediction

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        return export.export_spec(cast(Tagger, model[0].network), self.schema.reader, self.answers)

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        encoded = self._encode([SplitText.joined(["sentence"] * self.schema.typical)], [])
        batch = self.load(Examples(encoded, np.arange(1)), "cpu", np.arange(1))
        return summarise(network, batch.inputs)

    def baselines(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        assert examples.truth is not None
        known = ((sentence["words"], sentence["tags"]) for sentence in examples.truth[train])
        commonest = text_baselines.commonest_tags(
            known, (sentence["words"] for sentence in examples.truth[rows])
        )
        counts = Counter(tag for sentence in examples.truth[train] for tag in sentence["tags"])
        ((usual, _),) = counts.most_common(1)
        return {
            "majority": object_array({"tags": [usual] * len(tags)} for tags in commonest),
            "commonest-tag": object_array({"tags": tags} for tags in commonest),
        }

    def task_figures(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> TaskFigures:
        assert examples.truth is not None
        groups = None if examples.groups is None else examples.groups[rows]
        return TaskFigures(tuple(self.answers.exhibits(examples.truth[rows], predictions, groups)))


def is_tagged_file(path: Path | None, settings: Settings) -> bool:
    """Whether a file has a word and its tags on each line (CoNLL), by its suffix or its start."""
    if path is None or not path.is_file() or path.suffix.lower() == ".zip":
        return False
    if (suffix := format_suffix(path)) in SUFFIXES:
        return True
    unnamed = all(map(str.isdecimal, settings.target))
    return unnamed and suffix in _MAY_BE_TAGGED and looks_tagged(path, settings)


TASK = legacy_task(TagTask)
