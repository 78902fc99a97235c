"""Face verification: embeddings from a Siamese network, with a triplet or a pair loss.

An example is a photo of one person, and no person is on both sides of a split.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from rung.core import progress
from rung.core.exhibits import TaskFigures
from rung.core.graphs import ExportSpec, Processing
from rung.core.records import Finding, Role
from rung.core.values import object_array
from rung.data.images import IMAGES, Listing
from rung.data.images.augment import blur_and_recolour, draw_warp
from rung.data.images.statistics import typical_size
from rung.data.scenes import Scenes
from rung.data.splits import Split
from rung.inputs import file_dataset
from rung.inputs.image import image_stats
from rung.metrics import Decision
from rung.nets.bins import evenly_spaced
from rung.nets.vision import DEFAULT_ENCODER
from rung.nets.vision.siamese import Siamese
from rung.settings import Recipe, Settings
from rung.task import Ensemble, Examples, Raw, Sources, settings_checks
from rung.tasks.legacy import legacy_task
from rung.tasks.vision import checks, exports, reading
from rung.tasks.vision.backbone import (
    RESNET,
    FrameConfig,
    choose_scene_backbone,
    frame_of,
    is_backbone,
    model_of,
    with_resnet,
)
from rung.tasks.vision.base import OnImages
from rung.tasks.vision.faces import exhibits, labels
from rung.tasks.vision.faces.answers import Embeddings
from rung.tasks.vision.faces.cropping import crop_faces
from rung.tasks.vision.faces.objective import PairLoss, PersonBatches, TripletLoss
from rung.tasks.vision.frames import Frames, SceneBatch
from rung.training.batches import Batches
from rung.training.jobs import Job

MODELS = TRIPLET, SAME_OR_DIFFERENT = "triplet", "same-or-different"
_SIDE, _ENCODER_ZOOM, _ENCODER_DEPTH = 128, 0.75, 0.75
_BATCH, _STARTING_PHOTOS, _AUGMENTED_PHOTOS, _MAX_DEV_ROWS = 64, 1000, 500, 256
_NUISANCE = Recipe(
    flip=0.5, rotate=12, scale=0.15, stretch=0.08, shift=0.06, brightness=0.2, contrast=0.2
)


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task.

    ``target`` is the column of names, where the data is a table. A ``paired`` network has a ResNet
    beside its encoder: they err on different photos, and only the ResNet is fine-tuned. ``people``
    are those of training.
    """

    form: FrameConfig
    answers: Embeddings
    target: str
    paired: bool
    people: tuple[str, ...] = ()


class FacesTask(OnImages[Schema]):
    """Embed photos so that those of one person lie close together."""

    name: ClassVar[str] = "faces"
    SCHEMA = Schema

    @property
    def answers(self) -> Embeddings:
        return self.schema.answers

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        checks.check_settings(settings, "faces", settings_checks.FACES)
        settings_checks.refuse(
            settings, ("hidden", "group", "group_pattern"), "faces, which are split by person"
        )
        if model_of(settings, MODELS) == SAME_OR_DIFFERENT:
            settings_checks.refuse(settings, ("margin", "mining"), SAME_OR_DIFFERENT)

        def scenes(source: Any, main: Scenes | None) -> Scenes:
            return labels.scenes_of(source, settings, main.names[0] if main else None)

        dataset = reading.list_scenes(sources, settings, scenes)
        size, grey = typical_size(dataset.training)
        backbone = choose_scene_backbone(
            "faces", settings, min(size), DEFAULT_ENCODER, _ENCODER_DEPTH, prior=sources.prior
        )
        place = isinstance(settings.pretrained, str)
        if backbone.guide and not (settings.backbone or is_backbone(settings.model) or place):
            backbone = with_resnet(backbone, sources.prior)
        side = _SIDE if backbone.guide or backbone.body else min(max(size), _SIDE // 2)
        frame = frame_of(size, side, settings)
        small = round(_ENCODER_ZOOM * frame[0]), round(_ENCODER_ZOOM * frame[1])
        form = replace(backbone.form(small, grey, len(dataset.given), settings), frame=frame)
        # The last stage of a net from ImageNet says "a person", whoever it is.
        raw = reading.raw_of(dataset, backbone, replace(form, coarsest=16), settings)
        names = np.array([annotation.label for annotation in dataset.whole.marks], object)
        usable, persons = raw.usable & (names != ""), pd.factorize(names)[0]
        labels.check_people(names, usable, raw.given, dataset.whole.listing.table.source)
        train, dev, test = (names[usable & (raw.given == code)] for code in range(3))
        notes = (*raw.notes, *labels.identity_leakage(train, dev, "dev"))
        notes += labels.identity_leakage(train, test, "test")
        several = np.bincount(persons, usable)[persons] > 1
        return replace(raw, usable=usable, groups=persons, strata=several.astype(int), notes=notes)

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        content: reading.Content = raw.content
        backbone, answers = content.start, Embeddings(settings.false_accepts)
        paired = bool(
            backbone.guide and (backbone.body or any("trunk." in k for k in backbone.earlier))
        )
        people = tuple(sorted({content.scenes.marks[row].label for row in train}))
        schema = Schema(content.form, answers, content.scenes.names[0], paired, people)
        task = cls(schema, settings, backbone.guide, backbone)
        return task, task.marked(content.opened)

    def roles(self) -> tuple[Role, ...]:
        (role,) = super().roles()
        beside = f", and into the pretrained {RESNET}" if self.schema.paired else ""
        return (replace(role, detail=role.detail + beside),)

    def scenes(self, source: Any) -> Scenes:
        return labels.scenes_of(source, self.settings, self.schema.target)

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        examples = super().examples(source, labelled=labelled, keep=keep)
        if examples.truth is None:
            return examples
        seen = labels.identity_leakage(self.schema.people, examples.truth, "new")
        return replace(examples, groups=examples.inputs.targets, notes=(*examples.notes, *seen))

    def unlabelled(self, source: Any, keep: Sequence[str]) -> Listing:
        listing = file_dataset.list_unlabelled(IMAGES, source, keep, self.settings)
        return crop_faces(listing, self.settings)[0] if self.settings.detector else listing

    def marked(self, opened: reading.DecodedScenes) -> Examples:
        names = [annotation.label for annotation in opened.marks]
        opened.frames.targets = pd.factorize(pd.Series(names))[0]
        return opened.examples(names)

    def values(self) -> dict[str, Any]:
        values = {"model": model_of(self.settings, MODELS), "batch_size": _BATCH, "flip": 0.5}
        values |= {"shift": 0.05, "scale": 0.1, "rotate": 8.0, "channels": (16, 32, 64, 128)}
        if not self.form.pretrained:
            return values
        gentle = {"learning_rate": 1e-4, "epochs": 10, "weight_decay": 0.0, "dropout": 0.1}
        still = dict.fromkeys(("brightness", "contrast", "color"), 0.0) if self.form.guide else {}
        return values | gentle | still

    def network(self, recipe: Recipe) -> nn.Module:
        if not (guide := self.form.guide):
            return Siamese(self.form.trunk(recipe), 0, recipe)
        beside = replace(self.form, backbone=RESNET, guide=None)
        return Siamese(beside.trunk(recipe) if self.schema.paired else None, guide["width"], recipe)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        network = cast(Siamese, super().init_model(examples, job))
        if not self.form.pretrained or (self.start and self.start.earlier):
            return network
        if network.trunk:
            network.trunk.keep_statistics()
        if (key := (job.seed, job.rows.tobytes())) not in self._feature_cache:
            self._feature_cache.clear()
            measured = self._features(network, examples.inputs, job)
            self._feature_cache[key] = *measured, torch.get_rng_state()
        features, persons, rng_state = self._feature_cache[key]
        torch.set_rng_state(rng_state)
        network.start_from(features, persons)
        return network.train()

    @cached_property
    def _feature_cache(self) -> dict[tuple[int, bytes], tuple[Tensor, Tensor, Tensor]]:
        """A cache of the last job's features.

        The diagnosis begins the last job again, and its features cost as much as some epochs.
        """
        return {}

    def _features(self, network: Siamese, frames: Frames, job: Job) -> tuple[Tensor, Tensor]:
        """The features of training photos and of augmented copies, with their persons."""
        distinct = np.unique(job.rows)
        rows = distinct[np.argsort(frames.targets[distinct], kind="stable")][:_STARTING_PHOTOS]
        again = np.tile(rows, 2)[evenly_spaced(2 * len(rows), _AUGMENTED_PHOTOS)]
        plain = (self.inputs(frames, chunk, "cpu") for chunk in _chunks(rows))
        varied = (self._augment(frames, chunk) for chunk in _chunks(again))
        features, total = list[Tensor](), len(rows) + len(again)
        with torch.no_grad():
            for inputs in chain(plain, varied):
                features.append(network.eval().features(*inputs))
                progress.advance("Measuring how photos vary", sum(map(len, features)), total)
        return torch.cat(features), torch.from_numpy(frames.targets[np.concatenate([rows, again])])

    def _augment(self, frames: Frames, rows: np.ndarray) -> tuple[Tensor, ...]:
        """The inputs for photos as if cropped and lit otherwise.

        Training only moves the frozen encoder's feature maps, so here alone the network learns how
        the encoder itself responds to that.
        """
        pixels, generator = torch.from_numpy(frames.pixels[rows]) / 255, torch.default_generator
        moved = draw_warp(len(rows), _NUISANCE, generator).images(pixels)
        pixels = blur_and_recolour(moved, _NUISANCE, generator)
        if self.guide is None:
            return (pixels,)
        return pixels, self.guide.cpu().feature_map(pixels, self.form.grid)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return (TripletLoss if recipe.model == TRIPLET else PairLoss)(network, recipe)

    def labels(self, frames: Frames, rows: np.ndarray, device: str, keep: bool) -> Tensor:
        return torch.from_numpy(frames.targets[rows])

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        load = partial(self.batch, examples, job.recipe, device)
        return PersonBatches(
            job.rows, job.recipe.batch_size, job.seed, load, examples.inputs.targets
        )

    def watching(self, jobs: Sequence[Job]) -> Sequence[Job]:
        return jobs

    def dev_batches(
        self, examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[SceneBatch]:
        """A few batches sampled as in training, since photos drawn at random hold no pairs."""
        if len(rows):
            load = partial(self.batch, examples, None, device)
            batches = PersonBatches(rows, _BATCH, 0, load, examples.inputs.targets)
            yield from map(batches, range(min(batches.steps_per_epoch, _MAX_DEV_ROWS // _BATCH)))

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        return self.objective(network, recipe), next(self.dev_batches(examples, rows, "cpu"))

    def answer(self, outputs: Tensor, place: int, frames: Frames, row: int) -> dict[str, Any]:
        return {
            "embedding": outputs[place]
            .nan_to_num()
            .cpu()
            .double()
            .numpy(force=True)
            .round(6)
            .tolist()
        }

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        before = "Crop the photo to the face, as those of training were. No graph here finds one."
        after = "Two faces are one person's if the dot product of `embeddings` exceeds `threshold`."
        processing = Processing(
            after=(after,), facts={"threshold": self.answers.decided(decision).threshold}
        )
        spec = exports.export_spec(self, model[0].network, "embeddings", processing)
        return replace(spec, outside=Processing((before,)) + spec.outside)

    def baselines(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        pixels = examples.inputs.pixels
        usual = image_stats.thumbnails(
            pixels, train[evenly_spaced(len(train), _STARTING_PHOTOS)]
        ).mean(axis=0)
        vectors = image_stats.thumbnails(pixels, rows) - usual
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
        return {"pixels": object_array({"embedding": vector} for vector in vectors.tolist())}

    def reworded(self, finding: Finding, examples: Examples, split: Split) -> Finding:
        if (finding.kind, finding.subject) != ("small-dev", "groups"):
            return finding
        message, advice = (
            text.replace("groups", "people") for text in (finding.message, finding.advice)
        )
        return replace(finding, message=message, advice=advice)

    def task_figures(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> TaskFigures:
        threshold = self.answers.threshold
        return exhibits.worst_pairs(examples, rows, predictions, threshold, self.settings)


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // _BATCH + 1)


TASK = legacy_task(FacesTask, "detector")
