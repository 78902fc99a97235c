"""Generative models: autoencoders (VAE), Boltzmann machines (RBM) and deep belief nets (DBN)."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import pydantic
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.core import progress
from rung.core.errors import RungError
from rung.core.exhibits import TaskFigures
from rung.core.graphs import ExportSpec
from rung.core.records import Layer, Role, Shown
from rung.data.images import IMAGES, holds_images
from rung.data.images.saving import contact_sheet
from rung.data.input_spec import InputSpec
from rung.data.splits import Split
from rung.data.trees import is_tree
from rung.inputs import file_dataset
from rung.metrics import Decision
from rung.nets.bins import evenly_spaced
from rung.nets.generative.dbn import Dbn
from rung.nets.generative.model import Generative
from rung.nets.generative.rbm import Rbm
from rung.nets.generative.units import cross_entropy
from rung.nets.generative.vae import Vae
from rung.nets.summary import summarise
from rung.settings import Recipe, Settings
from rung.settings.generative import DBN, RBM, VAE
from rung.settings.text import Sampling
from rung.task import Ensemble, Examples, Plan, Raw, Sources, State, initial_network, loop_trainer
from rung.tasks.generative import exhibits, export, models, planning
from rung.tasks.generative.answers import HEAD, Likelihoods, reconstructions_of
from rung.tasks.generative.objective import (
    AnnealedBatches,
    ContrastiveDivergence,
    Elbo,
    VisibleBatch,
)
from rung.tasks.generative.pixels import Pixels
from rung.tasks.generative.rows import Rows
from rung.tasks.generative.stacking import train_layerwise
from rung.tasks.legacy import legacy_task
from rung.training.batches import Batches, ordered_batches
from rung.training.devices import inference_on
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.kernels import training_kernels
from rung.training.memory import reuse_freed_memory
from rung.training.rng import seeded
from rung.training.transfer import defer, device_generator, take_rows

if TYPE_CHECKING:
    from PIL.Image import Image

_MEDIUM = pydantic.TypeAdapter[Pixels | Rows](
    Annotated[Pixels | Rows, pydantic.Field(discriminator="kind")]
)
_PREDICTION_BATCH, _SAMPLING_BATCH, _MAX_DEV_ROWS, _VALUES_SAMPLED = 256, 1024, 512, 16_000_000
_COUNTS, _DRAWN_SIDE = {"images": 64, "table": 100}, 256


@dataclass(frozen=True, eq=False)
class GenerativeTask:
    """Model images or a table's rows. An example is scored by how likely the model finds it."""

    name: ClassVar[str] = "generative"

    medium: Pixels | Rows
    settings: Settings

    @property
    def model(self) -> str:
        return models.model_of(self.settings)

    @property
    def answers(self) -> Likelihoods:
        medium, score = self.medium, "pseudo_likelihood" if self.model == RBM else "bound"
        slots = medium.slots if isinstance(medium, Rows) else ()
        return Likelihoods(score, medium.units().sites, medium.label is not None, slots)

    @property
    def scale(self) -> dict[str, Any]:
        return {"metric": self.answers.score} | self.medium.scale

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        images = file_dataset.is_pair(IMAGES, sources.data, settings) or holds_images(
            sources.data, settings
        )
        images |= isinstance(sources.data, str | os.PathLike) and is_tree(Path(sources.data))
        models.check(settings, images)
        medium = Pixels if images else Rows
        raw = medium.read(sources, settings)
        return replace(raw, content=(medium, raw))

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        kind, medium_raw = raw.content
        medium, examples = kind.prepare(medium_raw, train, settings)
        return cls._of(medium, settings), examples

    @classmethod
    def _of(cls, medium: Pixels | Rows, settings: Settings) -> Self:
        return cast(Self, (OnPixels if isinstance(medium, Pixels) else cls)(medium, settings))

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        return cls._of(_MEDIUM.validate_python(state.data), settings)

    def state(self) -> State:
        return State(_MEDIUM.dump_python(self.medium, mode="json"))

    def input_spec(self) -> InputSpec:
        return self.medium.input_spec()

    def roles(self) -> tuple[Role, ...]:
        return self.medium.roles()

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        return self.medium.examples(source, labelled, keep, self.settings)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        units = self.medium.units()
        return planning.plan(self, units, self.settings, examples, split, seconds, train_context)

    def network(self, recipe: Recipe) -> Generative:
        return models.network(self.medium.units(), recipe)

    def _sample(self, examples: Examples, rows: np.ndarray) -> Tensor:
        most = _VALUES_SAMPLED // self.medium.units().width
        return self.medium.values(examples, rows[evenly_spaced(len(rows), most)], None)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        network = self.network(job.recipe)
        network.start(self._sample(examples, job.rows))
        return network

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        if isinstance(network, Vae):
            return Elbo(network, recipe)
        return ContrastiveDivergence(cast(Rbm | Dbn, network), recipe)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> VisibleBatch:
        varied = (recipe, generator) if recipe else None
        return VisibleBatch(self.medium.values(examples, rows, varied))

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        load = partial(self.batch, examples, job.recipe, device)
        batches = AnnealedBatches(job.rows, job.recipe.batch_size, job.seed, load)
        batches.epochs = job.recipe.epochs
        return batches

    def dev_batches(
        self, examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[VisibleBatch]:
        subsample = rows[evenly_spaced(len(rows), _MAX_DEV_ROWS)]
        return ordered_batches(
            subsample, _PREDICTION_BATCH, partial(self.batch, examples, None, device)
        )

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        reuse_freed_memory()
        for trained in self._train_jobs(examples, train_context, jobs):
            network = cast(Generative, trained.network)
            network.remember(self._sample(examples, trained.job.rows))
            yield trained

    def _train_jobs(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        for job in jobs:
            if self.model != DBN:
                yield from loop_trainer(self, examples, train_context, [job])
            elif not train_context.should_stop():
                network = cast(Dbn, initial_network(self, examples, job))
                batches = partial(self.batches, examples, device=train_context.device)
                dev_batches = partial(self.dev_batches, examples, job.watch, train_context.device)
                sample = self._sample(examples, job.rows)
                yield train_layerwise(job, network, sample, batches, dev_batches, train_context)

    def _predict_batch(
        self, network: Generative, values: Tensor, scored: bool, device: str
    ) -> Tensor:
        """Each example's losses, latent features and reconstruction.

        Every batch is filled up to one size, so that no rounding depends on the others.
        """
        count, units = len(values), network.units
        values = torch.cat([values, values[:1].expand(_PREDICTION_BATCH - count, -1)]).to(device)
        loss, features, logits = network.evaluate(values)
        head = (
            torch.stack([loss, cross_entropy(units, logits, values)], 1)
            - units.floor(values)[:, None]
        )
        head = F.pad(head.clamp(min=0), (0, 1), value=features.shape[1])
        parts = head.cpu(), features.cpu(), self.medium.kept(logits.cpu(), scored)
        return torch.cat(parts, 1)[:count]

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        scored = examples.truth is not None
        for network in cast(Sequence[Generative], networks):
            with inference_on(network, device), training_kernels(device, deterministic=True):
                batches = [
                    self._predict_batch(
                        network, self.medium.values(examples, batch_rows, None), scored, device
                    )
                    for batch_rows in np.split(
                        rows, range(_PREDICTION_BATCH, len(rows), _PREDICTION_BATCH)
                    )
                    if len(batch_rows)
                ]
            blank = np.zeros((0, HEAD + len(self.answers.slots)), np.float32)
            yield torch.cat(batches).numpy() if batches else blank

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        return export.export_spec(cast(Generative, model[0].network), self.medium)

    def predict_adversarial(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        raise RungError("A generative model has no target to be turned away from.")

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        return summarise(network, (torch.zeros(1, self.medium.units().width),))

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        return self.medium.metadata(examples, rows)

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return self.medium.embed(examples, rows)

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        return self.medium.preview(examples, rows)

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        return self.objective(network, recipe), VisibleBatch(
            self.medium.values(examples, rows, None)
        )

    def baselines(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Each site on its own, whose likelihood is also its pseudo-likelihood and its bound."""
        units = self.medium.units()
        logits = units.logits_of(units.usual(self._sample(examples, train)))[None]
        seen = (
            self.medium.values(examples, batch_rows, None)
            for batch_rows in np.array_split(rows, 16)
        )
        losses = torch.cat(
            [cross_entropy(units, logits, values) - units.floor(values) for values in seen]
        )
        name = f"independent {'pixels' if isinstance(self.medium, Pixels) else 'columns'}"
        return {name: np.outer(losses, [1, 1, 0])}

    def generate(self, model: Ensemble, sampling: Sampling, device: str) -> Any:
        option = "temperature" if self.model == VAE else "steps"
        sampling.allow(("count", "seed", option), f"the model {self.model}")
        network, parts = cast(Generative, model[0].network), []
        count = sampling.count or _COUNTS[self.medium.kind]
        with seeded(sampling.seed, device), inference_on(network, device):
            for done in range(0, count, _SAMPLING_BATCH):
                batch_size = min(count - done, _SAMPLING_BATCH)
                imagined = network.sample_logits(
                    batch_size, sampling.steps, sampling.temperature
                ).cpu()
                parts.append(self.medium.samples(imagined))
                progress.advance("Drawing samples", done + batch_size, count)
        if isinstance(self.medium, Pixels):
            return np.concatenate(parts)
        return pd.concat(parts, ignore_index=True)

    def task_figures(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> TaskFigures:
        assert examples.truth is not None
        network, medium = cast(Generative, model[0].network), self.medium
        sampling = Sampling(count=exhibits.SAMPLES, seed=self.settings.seed)
        samples = self.generate(model, sampling, "cpu")
        with inference_on(network, "cpu"):
            if isinstance(medium, Pixels):
                dev = medium.values(
                    examples, rows[evenly_spaced(len(rows), exhibits.SAMPLES // 2)], None
                )
                figures = exhibits.image_figures(medium, network, samples, dev)
            else:
                figures = exhibits.row_figures(medium, network, samples)
        figures += exhibits.latent_map(examples.truth[rows], predictions)
        figures += exhibits.anomalies(predictions)
        return TaskFigures(tuple(figures), exhibits.collapse_findings(network, predictions))


class OnPixels(GenerativeTask):
    """The generative task on images, whose reconstructions can also be drawn."""

    medium: Pixels

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> VisibleBatch:
        varied = (recipe, device_generator(generator, device)) if recipe else None
        images = take_rows(examples.inputs.pixels, rows, device, keep=recipe is not None)
        return VisibleBatch(defer(device, partial(self.medium.values_of, varied=varied), images))

    def drawn(self, examples: Examples, row: int, prediction: Any, side: int | None) -> "Image":
        """The image as the model sees it, and its reconstruction if the prediction holds that."""
        seen = self.medium.values(examples, np.array([row]), None).numpy()
        both = self.medium.images(np.append(seen, reconstructions_of(prediction[None])))
        return contact_sheet(both, side or 2 * _DRAWN_SIDE)


TASK = legacy_task(GenerativeTask)
