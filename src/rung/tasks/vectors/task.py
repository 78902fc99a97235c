"""The task: an example is a passage, scored by how well its words predict each other."""

import io
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from time import perf_counter
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from rung.data.splits import Split
from rung.data.vectors.files import NAME_IN_A_RUN, write_vectors
from rung.engine.compiled import CORES
from rung.engine.words.scanning import BREAK
from rung.engine.words.word2vec import Lesson
from rung.errors import RungError
from rung.exhibits import Exhibition
from rung.jobs import Job, Trained, Workshop
from rung.metrics import Metric
from rung.metrics.metric import summed
from rung.metrics.sequences import collector, quotient
from rung.nets.text.words import Bengio, Embeddings, MeanLoss
from rung.records import Layer, Role, Shown
from rung.settings import Recipe, Settings
from rung.task import (
    Ensemble,
    Examples,
    Plan,
    Probing,
    Raw,
    Sources,
    State,
    first_network,
    loop_trainer,
)
from rung.tasks import pacing, scope
from rung.tasks.text import views
from rung.tasks.text.base import Headless, check_model, predicting
from rung.tasks.text.reading import Place, new_texts
from rung.tasks.vectors.bengio import Stretches
from rung.tasks.vectors.corpus import UNKNOWN, Corpus, Passages
from rung.tasks.vectors.lessons import Teacher
from rung.tasks.vectors.training import KERNELS, LOT, Course
from rung.training.batches import Batches
from rung.values import structured
from rung.words.exhibits import exhibits_of
from rung.words.vectors import Vectors

MODELS = (*KERNELS, "bengio")
WIDTH, DECIMALS, MOST_SCORED = 100, 5, 2_000
"""The last is the most words of a passage that its loss is measured on."""
_DEFAULTS: dict[str, dict[str, Any]] = {
    "skipgram": {"learning_rate": 0.025, "epochs": 5},
    "cbow": {"learning_rate": 0.05, "epochs": 5},
    "glove": {"learning_rate": 0.1, "epochs": 15},
    "bengio": {"learning_rate": 4e-3, "hidden": (128,), "weight_decay": 0.05},
}
_OF_ALL = ("model", "embedding", "learning_rate", "epochs", "window")
_ITS_OWN = {
    "skipgram": ("output", "negatives", "subsample"),
    "cbow": ("output", "negatives", "subsample"),
    "glove": ("subsample",),
    "bengio": (
        *(
            "hidden",
            "optimizer",
            "momentum",
            "beta2",
            "epsilon",
            "batch_size",
            "schedule",
            "warmup",
        ),
        *("decay_rate", "decay_every", "clip_norm", "accumulate", "ema", "precision"),
        *("weight_decay", "l1", "l2", "patience"),
    ),
}
_NO_USE = ("target", "drop", "group", "time", "weight", "class_weight", "positive", "folds")
_SKETCH, _READ = 64, 200


@dataclass(frozen=True)
class Guesses(Headless):
    """The truth is a passage's length. A prediction has the ``total`` loss of its ``count``
    guesses, and its known ``words`` with their mean ``vector``."""

    def metrics(self) -> dict[str, Metric]:
        collect = collector(lambda truth, one: (one["total"], one["count"]), 2)
        return {"loss": summed("loss", collect, quotient, perfect=0.0, higher_is_better=False)}

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.array([one["total"] / max(one["count"], 1) for one in predictions], float)

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        return self.losses(truth, predictions), False

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        return {
            "known_words": np.array([one["words"] for one in predictions], np.int64),
            "vector": pd.Series([one["vector"] for one in predictions], dtype=object),
        }

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"length": truth.astype(np.int64)})

    def roles(self) -> tuple[Role, ...]:
        return (Role("each word", "vector", "from its neighbours"),)


@dataclass(frozen=True)
class Schema:
    """The vocabulary, the commonest word first. ``covered`` is its share of the training text."""

    words: tuple[str, ...]
    counts: tuple[int, ...]
    covered: float


@dataclass(frozen=True, eq=False)
class VectorsTask:
    name: ClassVar[str] = "vectors"

    schema: Schema
    settings: Settings
    _teachers: dict[Any, Teacher] = field(default_factory=dict)

    @property
    def answers(self) -> Guesses:
        return Guesses()

    @staticmethod
    def recognises(source: Any, settings: Settings) -> bool:
        return settings.model in MODELS

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        _check(settings)
        corpus = Corpus(settings)
        parts = [corpus.add_passages(source) for _, source in sources.parts()]
        given = np.repeat([code for code, _ in sources.parts()], [len(part) for part in parts])
        worth = max(float(np.diff(parts[0]).mean()), 1.0)
        return Raw((corpus, parts), np.ones(len(given), bool), given, worth=worth)

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        corpus, parts = cast(tuple[Corpus, list[np.ndarray]], raw.content)
        spans, words = np.concatenate(parts), corpus.scanner.words
        whole = Passages(corpus, spans, np.append(np.arange(len(words), dtype=np.int32), BREAK))
        counts = np.zeros(len(words), np.int64)
        for lot in whole.in_lots(train, 10 * LOT):
            counts += np.bincount(whole.known(lot) + 1, minlength=len(words) + 1)[1:]
        size = np.count_nonzero(counts >= settings.min_count)
        if size < 2:
            raise RungError(
                f"Of the corpus's {len(words):,} distinct words, {size} occur {settings.min_count} "
                "times or more in training. Give more text, or --set min_count=1."
            )
        order = np.argsort(-counts, kind="stable")[: min(size, settings.vocabulary or size)]
        covered = round(float(counts[order].sum() / counts.sum()), 4)
        task = cls(
            Schema(tuple(words[i] for i in order), tuple(counts[order].tolist()), covered), settings
        )
        return task, task._examples(
            corpus, spans, np.concatenate([np.arange(len(p)) for p in parts])
        )

    def _examples(self, corpus: Corpus, spans: np.ndarray, ids: np.ndarray) -> Examples:
        place = {word: number for number, word in enumerate(self.schema.words)}.get
        numbers = np.array(
            [*(place(word, UNKNOWN) for word in corpus.scanner.words), BREAK], np.int32
        )
        passages = Passages(corpus, spans, numbers)
        return Examples(passages, ids, structured(passages.lengths.tolist()))

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        return cls(TypeAdapter(Schema).validate_python(state.data), settings)

    def state(self) -> State:
        return State(TypeAdapter(Schema).dump_python(self.schema, mode="json"))

    def roles(self) -> tuple[Role, ...]:
        words = f"{len(self.schema.words):,} words, which make up {self.schema.covered:.1%} of it"
        return (Role("the corpus", "text", words),)

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        corpus = Corpus(self.settings)
        if labelled:
            spans = corpus.add_passages(source)
            return self._examples(corpus, spans, np.arange(len(spans)))
        found = new_texts(source, Place(), self.settings, keep)
        inputs = self._examples(corpus, corpus.add_lines(found.texts), found.ids).inputs
        return Examples(inputs, found.ids, kept=found.kept, notes=found.notes)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, workshop: Workshop
    ) -> Plan:
        model, fixed = self.settings.model or KERNELS[0], self.settings.fixed()
        values = {"model": model, "embedding": WIDTH} | _DEFAULTS[model]
        if model == "bengio":
            words = int(examples.inputs.lengths[split.train].sum())
            values |= {"batch_size": pacing.batch_size(words // 8, 1024)}
            values |= {"epochs": pacing.rounded(float(np.clip(2e6 / words, 1, 5)))}
        recipe, counts = Recipe.model_validate(values | fixed), {}
        if seconds is not None and "epochs" not in fixed:
            epochs = self._affordable(
                examples, split, recipe, seconds / (1 + self.settings.refit), workshop
            )
            counts = {"epochs": pacing.rounded(min(epochs, 10 * recipe.epochs))}
        return Plan(
            (recipe.changed(**counts),),
            (1.0,),
            counts=counts,
            train_sample=max(len(split.dev), 20),
            probing=Probing(steadier=_fewer_passes, inspects=False),
        )

    def _affordable(
        self, examples: Examples, split: Split, recipe: Recipe, seconds: float, workshop: Workshop
    ) -> float:
        if recipe.model == "bengio":
            return pacing.affordable_epochs(self, examples, split, workshop.device, recipe, seconds)
        rows = examples.inputs.in_lots(split.train, 4 * LOT * CORES)[0]
        for some in (rows[:1], rows):  # The first loads the kernel.
            began, job = perf_counter(), Job("timing", recipe.changed(epochs=1), 0, some, some[:0])
            list(self.train(examples, Workshop(), [job]))
        return 0.9 * seconds * len(rows) / len(split.train) / (perf_counter() - began)

    def network(self, recipe: Recipe) -> nn.Module:
        check_model(recipe.model, MODELS)
        size, width = len(self.schema.words), recipe.embedding or WIDTH
        return (Bengio if recipe.model == "bengio" else Embeddings)(size, width, recipe)

    def begin(self, examples: Examples, job: Job) -> nn.Module:
        return self.network(job.recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return MeanLoss(network)

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.array(self.schema.counts, np.float64)

    def _teacher(self, recipe: Recipe) -> Teacher:
        key = recipe.model, recipe.window, recipe.output, recipe.negatives, recipe.subsample
        return self._teachers.setdefault(key, Teacher.of(self._counts, recipe))

    def _lesson(self, teacher: Teacher, passages: Passages, row: int) -> Lesson:
        """What is drawn for a passage follows from its words alone."""
        words = passages.known([row])[:MOST_SCORED]
        return teacher.lesson(words, np.random.default_rng(zlib.crc32(words.tobytes())))

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> tuple[Tensor, ...]:
        teacher = self._teacher(recipe or Recipe(**self.settings.fixed()))
        each = [teacher.questions(self._lesson(teacher, examples.inputs, row)) for row in rows]
        return tuple(torch.cat(parts).to(device) for parts in zip(*each, strict=True))

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        return Stretches(examples.inputs, self._teacher(job.recipe), job, device)

    def watched(self, examples: Examples, rows: np.ndarray, device: str) -> Iterator[Any]:
        lots = examples.inputs.in_lots(rows, MOST_SCORED) if len(rows) else []
        return (self.batch(examples, None, device, lot, torch.Generator()) for lot in lots)

    def train(
        self, examples: Examples, workshop: Workshop, jobs: Sequence[Job]
    ) -> Iterator[Trained]:
        for job in jobs:
            if job.recipe.model == "bengio":
                yield from loop_trainer(self, examples, workshop, [job])
            elif not workshop.stop.is_set():
                network = cast(Embeddings, first_network(self, examples, job))
                watch = partial(self._held_out, network, examples.inputs, job.watch)
                teacher, threads = self._teacher(job.recipe), self.settings.threads or CORES
                course = Course(
                    job, network, examples.inputs, teacher, threads, self.settings.counts_mb, watch
                )
                yield course.run(workshop)

    @torch.no_grad()
    def _scored(self, network: Any, passages: Passages, row: int, device: str) -> tuple[float, int]:
        teacher = self._teacher(network.recipe)
        questions = teacher.questions(self._lesson(teacher, passages, row))
        if not len(questions[0]):
            return 0.0, 0
        losses, counts = network(*(part.to(device) for part in questions))
        return float(losses.sum()), int(counts.sum())

    def _held_out(self, network: nn.Module, passages: Passages, rows: np.ndarray) -> float | None:
        total, count = np.sum(
            [(0, 0), *(self._scored(network, passages, r, "cpu") for r in rows)], axis=0
        )
        return float(total / count) if count else None

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        passages: Passages = examples.inputs
        for network in networks:
            matrix, found = _matrix(network), []
            with predicting(network, device):
                for row in rows:
                    words = passages.known([row])
                    distinct, times = np.unique(words[words >= 0], return_counts=True)
                    mean = times @ matrix[distinct] / max(times.sum(), 1)
                    found.append(
                        {"words": int(times.sum()), "vector": mean.round(DECIMALS).tolist()}
                    )
                    if examples.truth is not None:
                        found[-1]["total"], found[-1]["count"] = self._scored(
                            network, passages, row, device
                        )
            yield structured(found)

    def attacked(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        raise RungError("Words cannot be moved a little, so they have no adversarial score.")

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        tables = network.named_parameters()
        return tuple(
            Layer(n, "Matrix", tuple(p.shape), p.numel(), 0) for n, p in tables if p.ndim > 1
        )

    def _openings(self, examples: Examples, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (examples.inputs.raw(row, _READ) for row in rows)

    def properties(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        sizes = np.array([*map(len, examples.inputs.corpus.scanner.words), 0])
        sums = [
            (sizes[ids].sum(), (ids >= 0).sum(), len(ids)) for ids in self._openings(examples, rows)
        ]
        letters, words, whole = np.array(sums, float).reshape(-1, 3).T
        per_word, per_line = letters / np.maximum(words, 1), words / np.maximum(whole - words, 1)
        return pd.DataFrame(
            {"letters a word": per_word.round(2), "words a line": per_line.round(1)}
        )

    def vectors(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        """Each distinct word adds ±1 to one column."""
        found = np.zeros((len(rows), _SKETCH), np.float32)
        for sums, ids in zip(found, self._openings(examples, rows), strict=True):
            mixed = np.unique(ids[ids >= 0]).astype(np.int64) * 2_654_435_761 >> 16
            sums += np.bincount(mixed % _SKETCH, 1 - 2 * (mixed // _SKETCH % 2), _SKETCH)
        return found * _SKETCH**0.5 / np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1)

    def shown(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        words = examples.inputs.corpus.scanner.words
        return views.shown(
            [" ".join(words[i] for i in ids if i >= 0) for ids in self._openings(examples, rows)]
        )

    def inspected(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        return MeanLoss(network), self.batch(examples, recipe, "cpu", rows[:4], torch.Generator())

    def rivals(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        teacher = self._teacher(
            Recipe.model_validate({"model": KERNELS[0]} | self.settings.fixed())
        )
        each = (teacher.prior_loss(self._lesson(teacher, examples.inputs, row)) for row in rows)
        return {"word-frequency": structured({"total": total, "count": n} for total, n in each)}

    def exhibition(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> Exhibition:
        return Exhibition(exhibits_of(Vectors(self.schema.words, _matrix(model[0].network))))

    def files(self, model: Ensemble) -> dict[str, bytes]:
        stream = io.BytesIO()
        write_vectors(stream, self.schema.words, _matrix(model[0].network).round(DECIMALS))
        return {NAME_IN_A_RUN: stream.getvalue()}


def _matrix(network: Any) -> np.ndarray:
    return network.vectors.numpy(force=True)


def _fewer_passes(recipe: Recipe) -> dict[str, Any]:
    return {"epochs": pacing.rounded(0.6 * recipe.epochs)}


def _check(settings: Settings) -> None:
    scope.refuse_others(
        settings, "a corpus", (*scope.VECTORS, "embedding", "vocabulary", "lowercase")
    )
    check_model(settings.model, MODELS)
    model = settings.model or KERNELS[0]
    unused = [name for name in Recipe.model_fields if name not in (*_OF_ALL, *_ITS_OWN[model])]
    unused += ["budget"] if model == "glove" else ["counts_mb"]
    unused += ["threads"] if model == "bengio" else []
    scope.refuse(settings, (*_NO_USE, *unused), f"the model {model}")
    if max(settings.trials or 1, settings.ensemble or 1) > 1:
        raise RungError("Word vectors come from one model. To try several, use rung tune.")
