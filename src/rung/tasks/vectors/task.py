"""Word embeddings: word2vec (skip-gram and CBOW), GloVe, and Bengio's language model."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from rung.core.errors import RungError
from rung.core.exhibits import TaskFigures
from rung.core.graphs import ExportSpec
from rung.core.records import Layer, Role, Shown
from rung.core.values import object_array
from rung.data.input_spec import InputSpec
from rung.data.splits import Split
from rung.data.text.files import as_path
from rung.data.vectors.files import NAME_IN_A_RUN, write_vectors
from rung.engine.compiled import CORES
from rung.engine.words.scanning import BREAK
from rung.inputs.parts import given_in, places_in
from rung.inputs.text.reading import Place, new_texts
from rung.metrics import Decision
from rung.models import budgets
from rung.nets.text.words import Bengio, Embeddings, MeanLoss
from rung.settings import Recipe, Settings
from rung.task import (
    Ensemble,
    Examples,
    Plan,
    ProbeBudget,
    Raw,
    Sources,
    State,
    initial_network,
    loop_trainer,
)
from rung.tasks.legacy import legacy_task
from rung.tasks.text.base import check_model
from rung.tasks.vectors import export, findings, models, views
from rung.tasks.vectors.answers import DECIMALS, VectorTarget, mean_embedding
from rung.tasks.vectors.bengio import Stretches
from rung.tasks.vectors.corpus import UNKNOWN, Corpus, Passages
from rung.tasks.vectors.kernels import LOT
from rung.tasks.vectors.models import MODELS, WIDTH
from rung.tasks.vectors.negative_sampling import MAX_SCORED, NegativeSampler
from rung.tasks.vectors.scoring import scores_of
from rung.tasks.vectors.training import KERNELS, KernelTrainer
from rung.training.batches import Batches
from rung.training.devices import inference_on
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.words.exhibits import exhibits_of
from rung.words.vectors import Vectors


@dataclass(frozen=True)
class Schema:
    """The vocabulary, the commonest word first. ``covered`` is its share of the training text."""

    words: tuple[str, ...]
    counts: tuple[int, ...]
    covered: float


@dataclass(frozen=True, eq=False)
class VectorsTask:
    """Learn word vectors. A passage is scored by how well its words predict each other."""

    name: ClassVar[str] = "vectors"

    schema: Schema
    settings: Settings
    _samplers: dict[Any, NegativeSampler] = field(default_factory=dict)

    @property
    def answers(self) -> VectorTarget:
        return VectorTarget()

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        models.check(settings)
        corpus = Corpus(settings)
        parts = [corpus.add_passages(source) for _, source in sources.parts()]
        given = given_in(sources, map(len, parts))
        worth = max(float(np.diff(parts[0]).mean()), 1.0)
        if len(parts[0]) < 3:
            raise RungError(f"{as_path(sources.data) or 'The data'} has too little text to split.")
        digests = corpus.digests(np.concatenate(parts))
        return Raw((corpus, parts), np.ones(len(given), bool), given, digests=digests, worth=worth)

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
        examples = task._examples(corpus, spans, places_in(map(len, parts)))
        for code in np.unique(raw.given):
            name = ("the corpus", "the dev text", "the test text")[code]
            examples.inputs.check_pairs(np.flatnonzero(raw.given == code), name)
        examples.inputs.check_pairs(np.setdiff1d(np.arange(len(spans)), train), "the held-out text")
        return task, replace(
            examples, notes=findings.unspaced_findings(task.schema.words, settings)
        )

    def _examples(self, corpus: Corpus, spans: np.ndarray, ids: np.ndarray) -> Examples:
        place = {word: number for number, word in enumerate(self.schema.words)}.get
        numbers = np.array(
            [*(place(word, UNKNOWN) for word in corpus.scanner.words), BREAK], np.int32
        )
        passages = Passages(corpus, spans, numbers)
        return Examples(passages, ids, object_array(passages.lengths.tolist()))

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        return cls(TypeAdapter(Schema).validate_python(state.data), settings)

    def state(self) -> State:
        return State(TypeAdapter(Schema).dump_python(self.schema, mode="json"))

    def input_spec(self) -> InputSpec:
        return InputSpec("text")

    def roles(self) -> tuple[Role, ...]:
        share = f"they make up {self.schema.covered:.1%} of the corpus"
        return (Role(f"{len(self.schema.words):,} distinct words", "text", share),)

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        corpus = Corpus(self.settings)
        if labelled:
            spans = corpus.add_passages(source)
            examples = self._examples(corpus, spans, np.arange(len(spans)))
            examples.inputs.check_pairs(examples.ids, str(as_path(source) or "the text"))
            known = self.metadata(examples, examples.ids)[views.KNOWN].mean()
            return replace(examples, notes=findings.coverage_findings(known, self.schema.covered))
        loaded = new_texts(source, Place(), self.settings, keep)
        inputs = self._examples(corpus, corpus.add_lines(loaded.texts), loaded.ids).inputs
        return Examples(inputs, loaded.ids, kept=loaded.kept, notes=loaded.notes)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        model, fixed = self.settings.model or KERNELS[0], self.settings.fixed()
        words = int(examples.inputs.lengths[split.train].sum())
        values = models.values(model, words)
        recipe, counts = Recipe.model_validate(values | fixed), {}
        if seconds is not None and "epochs" not in fixed:
            epochs = self._affordable_epochs(
                examples, split, recipe, seconds / (1 + self.settings.refit), train_context
            )
            counts = {"epochs": budgets.round_epochs(min(epochs, 10 * recipe.epochs))}
        return Plan(
            (recipe.changed(**counts),),
            (1.0,),
            counts=counts,
            train_sample=max(len(split.dev), 20),
            probing=ProbeBudget(regularise=models.narrower, inspects=False),
            items=words / len(split.train),
        )

    def _affordable_epochs(
        self,
        examples: Examples,
        split: Split,
        recipe: Recipe,
        seconds: float,
        train_context: TrainContext,
    ) -> float:
        if recipe.model == "bengio":
            return budgets.affordable_epochs(self, examples, split, train_context, recipe, seconds)
        rows = examples.inputs.in_lots(split.train, 4 * LOT * CORES)[0]
        for timed_rows in (rows[:1], rows):  # The first loads the kernels.
            began, job = perf_counter(), Job("timing", recipe, 0, timed_rows, split.dev)
            trainer = self._kernel_trainer(examples, job, TrainContext())
            counting, (steps, measuring) = perf_counter() - began, trainer.timed()
        times = len(split.train) / len(rows)
        return (0.9 * seconds - times * counting) / (times * steps + measuring)

    def network(self, recipe: Recipe) -> nn.Module:
        check_model(recipe.model, MODELS)
        size, width = len(self.schema.words), recipe.embedding or WIDTH
        return (Bengio if recipe.model == "bengio" else Embeddings)(size, width, recipe)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        return self.network(job.recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return MeanLoss(network)

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.array(self.schema.counts, np.float64)

    @cached_property
    def _user_recipe(self) -> Recipe:
        """The user's settings, which alone decide what is predicted."""
        return Recipe.model_validate({"model": KERNELS[0]} | self.settings.fixed())

    def _sampler(self, recipe: Recipe) -> NegativeSampler:
        key = recipe.model, recipe.window, recipe.output, recipe.negatives, recipe.subsample
        return self._samplers.setdefault(key, NegativeSampler.of(self._counts, recipe))

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> tuple[Tensor, ...]:
        sampler = self._sampler(recipe or self._user_recipe)
        per_row = [
            sampler.questions(sampler.examination(examples.inputs.known([row]))) for row in rows
        ]
        return tuple(torch.cat(parts).to(device) for parts in zip(*per_row, strict=True))

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        return Stretches(examples.inputs, self._sampler(job.recipe), job, device)

    def dev_batches(self, examples: Examples, rows: np.ndarray, device: str) -> Iterator[Any]:
        lots = examples.inputs.in_lots(rows, MAX_SCORED) if len(rows) else []
        return (self.batch(examples, None, device, lot, torch.Generator()) for lot in lots)

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        for job in jobs:
            if job.recipe.model == "bengio":
                yield from loop_trainer(self, examples, train_context, [job])
            elif train_context.process_group.is_leader and not train_context.stop.is_set():
                yield self._kernel_trainer(examples, job, train_context).run()

    def _kernel_trainer(
        self, examples: Examples, job: Job, train_context: TrainContext
    ) -> KernelTrainer:
        network, sampler = (
            cast(Embeddings, initial_network(self, examples, job)),
            self._sampler(job.recipe),
        )
        return KernelTrainer(job, network, examples.inputs, sampler, self.settings, train_context)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        passages: Passages = examples.inputs
        for network in networks:
            predictions = [mean_embedding(network, passages.known([row])) for row in rows]
            if examples.truth is not None:
                with inference_on(network, device):
                    sampler = self._sampler(cast(Embeddings, network).recipe)
                    scores = scores_of(network, sampler, passages, rows, device)
                for prediction, (total, count) in zip(predictions, scores, strict=True):
                    prediction |= {"total": total, "count": count}
            yield object_array(predictions)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        return export.export_spec(model[0].network, self.schema.words, self.settings)

    def predict_adversarial(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        raise RungError("Words cannot be moved a little, so they have no adversarial score.")

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        tables = network.named_parameters()
        return tuple(
            Layer(n, "Matrix", tuple(p.shape), p.numel(), 0) for n, p in tables if p.ndim > 1
        )

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        return views.properties(examples.inputs, rows)

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return views.passage_embeddings(examples.inputs, rows)

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        return views.passage_previews(examples.inputs, rows)

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        return MeanLoss(network), self.batch(examples, recipe, "cpu", rows[:4], torch.Generator())

    def baselines(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        sampler = self._sampler(self._user_recipe)
        losses = (
            sampler.prior_loss(sampler.examination(examples.inputs.known([row]))) for row in rows
        )
        return {"word-frequency": object_array({"total": total, "count": n} for total, n in losses)}

    def task_figures(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> TaskFigures:
        vectors = Vectors(self.schema.words, _matrix(model[0].network))
        return TaskFigures(
            exhibits_of(vectors), findings.collapse_findings(vectors, model[0].recipe)
        )

    def variance_advice(self) -> str:
        """Fewer epochs would lower the dev loss, and give worse vectors."""
        return (
            "add text. The gap itself does the vectors no harm, so judge other settings with "
            "rung vectors evaluate"
        )

    @property
    def scale(self) -> dict[str, Any]:
        recipe = self._user_recipe
        asked = recipe.model_dump(include={"window", "output", "negatives", "subsample"})
        kind = "skipgram" if recipe.model == "glove" else recipe.model
        return {"model": kind, **asked, "vocabulary": self.schema.words}

    def files(self, model: Ensemble) -> dict[str, bytes]:
        if model[0].status == "diverged":
            return {}
        stream = io.BytesIO()
        write_vectors(stream, self.schema.words, _matrix(model[0].network).round(DECIMALS))
        return {NAME_IN_A_RUN: stream.getvalue()}


def _matrix(network: Any) -> np.ndarray:
    return network.vectors.numpy(force=True)


TASK = legacy_task(VectorsTask)
