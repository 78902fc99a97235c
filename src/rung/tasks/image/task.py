"""Image classification and regression: heads on a pretrained backbone, fine-tuning, or a new CNN.

A frozen encoder belongs to the task, so all heads share it and a run stores it once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from torch import nn

from rung.core.graphs import ExportSpec
from rung.core.records import Layer, Role, Shown
from rung.data.images import IMAGES
from rung.data.images.augment import augment
from rung.data.input_spec import InputSpec
from rung.data.splits import Split
from rung.inputs import file_dataset
from rung.inputs.image import augmentation, exports, image_stats
from rung.inputs.image.augmenting import safe_amounts
from rung.inputs.image.dataset import ImageDataset, in_float32
from rung.inputs.image.input_config import ImageInputConfig
from rung.metrics import Decision
from rung.models import budgets
from rung.models.ensemble_export import ensemble_export_spec
from rung.models.heads import Heads, with_its_head
from rung.models.image import recipes
from rung.models.image.backbone import ImageBackbone, fresh_encoder
from rung.models.image.networks import Networks
from rung.nets.bins import evenly_spaced
from rung.nets.dense import DenseNet
from rung.nets.hub import storable_state
from rung.nets.summary import summarise
from rung.nets.vision.transfer import ImageFeatures
from rung.settings import Recipe, Settings
from rung.targets import labelled
from rung.targets.labelled import new_examples
from rung.targets.labels import Targets
from rung.task import Ensemble, Examples, Plan, Raw, Sources, State, loop_trainer
from rung.tasks.image.image_files import ImageFiles, features_of, read_image_files
from rung.training.batches import Batch
from rung.training.devices import inference_batch_factor, resolve_device
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.memory import reuse_freed_memory
from rung.training.objective import SupervisedLoss
from rung.training.transfer import defer, device_generator, take_rows

_PIXELS_AT_ONCE = 200_000


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task.

    Heads that learned from ``float32_features`` get such on every machine.
    """

    answers: Targets
    form: ImageInputConfig
    float32_features: bool = False


@dataclass(frozen=True, eq=False)
class ImageTask:
    """Predict classes or numbers from images. Only training knows the backbone ``start``."""

    name: ClassVar[str] = "image"

    answers: Targets
    networks: Networks
    settings: Settings
    start: ImageBackbone | None = None
    float32_features: bool = False

    @property
    def form(self) -> ImageInputConfig:
        return self.networks.form

    @property
    def _feature_precision(self) -> str:
        return "float32" if self.float32_features else self.settings.precision

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        return read_image_files(sources, settings)

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        files: ImageFiles = raw.content
        backbone, began = files.start, perf_counter()
        columns = file_dataset.other_columns(files.tables, [*files.names, *settings.drop])
        dataset = ImageDataset(files.decoded, columns)
        examples = Examples(dataset, files.ids, errors=files.decoded.errors)
        answers, examples = labelled.prepare_examples(
            files.tables, files.names, train, examples, settings
        )
        features = (
            ImageFeatures(backbone.encoder, settings.test_flips) if backbone.encoder else None
        )
        exact = False
        if features:
            exact = in_float32(features, settings.precision, resolve_device(settings.device))
            if raw.prior:
                exact = raw.prior.state.data.get("float32_features", False)
            encoder_settings = settings.changed(precision="float32") if exact else settings
            encoded = features_of(features, files, encoder_settings)
            dataset.encoded = features.standardise(encoded, train)
        networks = Networks(backbone.form, answers.heads, features, files.module)
        backbone = replace(backbone, spent=perf_counter() - began)
        return cls(answers, networks, settings, backbone, exact), examples

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        schema, features = TypeAdapter(Schema).validate_python(state.data), None
        if schema.form.encoder:
            features = ImageFeatures(fresh_encoder(schema.form.encoder), settings.test_flips)
            features.load_state_dict(state.tensors)
        networks = Networks(schema.form, schema.answers.heads, features, module)
        return cls(schema.answers, networks, settings, None, schema.float32_features)

    def state(self) -> State:
        schema = Schema(self.answers, self.form, self.float32_features)
        data = TypeAdapter(Schema).dump_python(schema, mode="json")
        features = self.networks.features
        return State(data, storable_state(features) if features else {})

    def input_spec(self) -> InputSpec:
        return InputSpec("image")

    def roles(self) -> tuple[Role, ...]:
        form = self.form
        way = f"through the pretrained {form.model}" if form.encoder else f"into {form.model}"
        colour = "grey" if form.channels == 1 else "colour"
        return (Role(f"{form.size} × {form.size} {colour} pixels", "image", way),)

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        names = [target.name for target in self.answers.targets]
        if labelled:
            settings = file_dataset.typed_as(self.answers.targets, self.settings)
            listing = file_dataset.list_labelled(IMAGES, source, names, settings)
            file_dataset.check_one_set(listing)
        else:
            listing = file_dataset.list_unlabelled(IMAGES, source, keep, self.settings)
        decoded = self.form.decode(listing, self.settings)
        examples = Examples(
            ImageDataset(
                decoded, file_dataset.other_columns([listing.table], [*names, *self.settings.drop])
            ),
            listing.ids,
            kept={name: listing.table.cells[name] for name in keep},
            errors=decoded.errors,
            notes=(
                *listing.notes,
                *file_dataset.unreadable_notes(decoded.errors, listing, labelled),
            ),
        )
        return new_examples(
            self.answers, replace(listing.table, notes=()), examples, labelled, self.settings
        )

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        assert self.start is not None
        reuse_freed_memory()

        def operations(recipe: Recipe) -> float:
            with torch.random.fork_rng(devices=[]):
                network = self.network(recipe.changed(test_flips=False))
            return sum(layer.operations for layer in self.layers(network))

        pace = partial(budgets.affordable_epochs, self, examples, split, train_context)
        images, heads = len(examples.ids), self.answers.heads
        safe = partial(safe_amounts, _images(examples).pixels, examples.truth, split.train)
        planner = recipes.ImagePlanner(
            self.start, self.settings, split, images, heads, operations, pace, safe
        )
        return planner.plan(seconds and max(seconds - self.start.spent, 0))

    def network(self, recipe: Recipe) -> nn.Module:
        return self.networks.build(recipe)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        earlier = self.start.weights if self.start else {}
        return self.networks.begin(job, _images(examples).pixels, earlier)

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
        own_generator = device_generator(generator, device)

        def build(images: torch.Tensor) -> torch.Tensor:
            return augment(images, recipe, own_generator) if recipe else images / 255

        pixels = take_rows(_images(examples).pixels, rows, device, keep=recipe is not None)
        return examples.inputs.host_batch((defer(device, build, pixels),), rows)

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        reuse_freed_memory()
        if heads := [job for job in jobs if job.recipe.frozen]:
            yield from self._heads(examples, train_context.device).train(train_context, heads)
        whole = budgets.subsample_dev([with_its_head(job) for job in jobs if not job.recipe.frozen])
        yield from loop_trainer(self, examples, train_context, whole)

    def _features(self, examples: Examples, device: str) -> np.ndarray:
        assert self.networks.features is not None
        return _images(examples).features(self.networks.features, self._feature_precision, device)

    def _heads(self, examples: Examples, device: str) -> Heads:
        return Heads(examples, self._features(examples, device), self.answers.heads, self.settings)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        reuse_freed_memory()
        size = max(_PIXELS_AT_ONCE // self.form.size**2, 8) * inference_batch_factor(device)
        encoder, precision = self.networks.features, self._feature_precision
        if encoder is not None and any(isinstance(network, DenseNet) for network in networks):
            dataset = _images(examples)
            features = torch.from_numpy(dataset.features_of(rows, encoder, precision, device))
        for network in networks:
            if isinstance(network, DenseNet):
                with torch.no_grad():
                    outputs = network.eval()(features)
                yield self.answers.decode(outputs)
            else:
                yield from labelled.predict_each(self, [network], examples, rows, device, size)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        channels, size, answers = self.form.channels, self.form.size, self.answers.decided(decision)
        inputs, outside = (
            [exports.pixels(channels, size, size)],
            exports.square_preprocessing(self.form),
        )
        return ensemble_export_spec(model, answers, inputs, outside, self.networks.features)

    def predict_adversarial(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        """The attack is on the pixels, also where only heads were trained."""
        whole = tuple(
            replace(member, network=self.networks.whole(member.network)) for member in model
        )
        return labelled.predict_attacked(self, whole, examples, rows, device)

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        images = torch.zeros(2, self.form.channels, self.form.size, self.form.size)
        return summarise(self.networks.whole(network), (images,))

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        dataset = _images(examples)
        statistics = image_stats.image_statistics(dataset.pixels, dataset.decoded.sizes, rows)
        columns = dataset.columns.iloc[rows].reset_index(drop=True)
        statistics = statistics.rename(columns={name: f"{name} in pixels" for name in columns})
        return pd.concat([statistics, columns], axis=1)

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        if self.networks.features is None:
            return image_stats.thumbnails(_images(examples).pixels, rows)
        return image_stats.random_projection(
            self._features(examples, resolve_device(self.settings.device))[rows]
        )

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        return [image_stats.jpeg(_images(examples).pixels[row]) for row in rows]

    def uncached(self, examples: Examples) -> Examples:
        return labelled.with_values(examples, replace(_images(examples), encoded=None))

    def more_augmentation(self, recipe: Recipe) -> dict[str, Any]:
        return augmentation.stronger_augmentation(recipe)

    def match_augmentation(
        self, examples: Examples, train: np.ndarray, dev: np.ndarray
    ) -> dict[str, Any]:
        dataset = _images(examples)
        before, after = (
            image_stats.image_statistics(
                dataset.pixels, dataset.decoded.sizes, rows[evenly_spaced(len(rows), 2000)]
            )
            for rows in (train, dev)
        )
        return augmentation.match_augmentation(before, after, self.form.size)

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        source = self._heads(examples, "cpu") if isinstance(network, DenseNet) else self
        batch = source.batch(examples, None, "cpu", rows, torch.Generator())
        return self.objective(network, recipe), batch


def _images(examples: Examples) -> ImageDataset:
    return examples.inputs.values
