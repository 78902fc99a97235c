"""The base of the tasks on whole images: planning, augmented batches and prediction."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from rung.core import progress
from rung.core.errors import RungError
from rung.core.records import Layer, Role, Shown
from rung.core.values import object_array
from rung.data.images import Listing
from rung.data.images.augment import Warp, blur_and_recolour, draw_warp
from rung.data.input_spec import InputSpec
from rung.data.scenes import Scenes
from rung.data.splits import Split
from rung.inputs import file_dataset
from rung.inputs.image import augmentation, image_stats
from rung.metrics import Decision
from rung.models import budgets
from rung.nets.bins import evenly_spaced
from rung.nets.summary import summarise
from rung.nets.vision.vit import VisionTransformer
from rung.settings import Recipe, Settings
from rung.task import Ensemble, Examples, Plan, ProbeBudget, State, loop_trainer
from rung.task.model import subsample_dev
from rung.tasks.vision import reading
from rung.tasks.vision.augmenting import may_flip
from rung.tasks.vision.backbone import FrameConfig, SceneBackbone, stored_guide
from rung.tasks.vision.frames import Frames, SceneBatch, channels_first
from rung.training.batches import Batches, ShuffledBatches, ordered_batches
from rung.training.devices import inference_on
from rung.training.jobs import Job, TrainContext, TrainResult
from rung.training.memory import reuse_freed_memory
from rung.training.transfer import defer, device_generator, take_rows, to_device

WORK = 2.5 * budgets.WORK
"""The size of a default run: three to seven minutes on two cores."""
_STEP_WORK = 1e9
"""What a step costs beside its convolutions, in multiply-adds."""
_BATCH, _AT_ONCE_ON_A_GPU, _MIN_WATCHED = 8, 16, 16
_MIN_STEPS, _MAX_EPOCHS = 300, 60


class Schema(Protocol):
    """A dataclass of plain data: all that a task has learned before its networks."""

    @property
    def form(self) -> FrameConfig: ...

    @property
    def answers(self) -> Any: ...


S = TypeVar("S", bound=Schema)


@dataclass(frozen=True, eq=False)
class OnImages(ABC, Generic[S]):
    """The base of detection, segmentation, keypoints and faces.

    ``guide`` is a frozen vision Transformer, if there is one. ``start`` is known only while
    training.
    """

    SCHEMA: ClassVar[type]
    USUAL: ClassVar[dict[str, Any]] = {
        "norm": "batch",
        "hidden": (),
        "learning_rate": 2e-3,
        "weight_decay": 0.05,
        "beta2": 0.99,
        "warmup": 0.1,
        "clip_norm": 10.0,
        "brightness": 0.25,
        "contrast": 0.25,
        "color": 0.1,
    }

    schema: S
    settings: Settings
    guide: VisionTransformer | None = None
    start: SceneBackbone | None = None

    @property
    def form(self) -> FrameConfig:
        return self.schema.form

    @abstractmethod
    def values(self) -> dict[str, Any]:
        """The task's recipe, over ``USUAL``."""

    @abstractmethod
    def network(self, recipe: Recipe) -> nn.Module: ...

    @abstractmethod
    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module: ...

    @abstractmethod
    def scenes(self, source: Any) -> Scenes:
        """List a source other than training's, with its annotations."""

    @abstractmethod
    def marked(self, opened: reading.DecodedScenes) -> Examples:
        """The images as examples, with their truth, and their ``targets`` in the frame."""

    @abstractmethod
    def labels(self, frames: Frames, rows: np.ndarray, device: str, keep: bool) -> Any:
        """The labels of ``rows`` for a batch, on the host. ``keep`` is as for ``take_rows``."""

    def targets(self, labels: Any, warp: Warp | None) -> Any:
        """On the device: ``labels`` as the objective takes them, moved as their images were."""
        return labels

    @abstractmethod
    def answer(self, outputs: Any, place: int, frames: Frames, row: int) -> dict[str, Any]:
        """The prediction for the image ``row``, which has this ``place`` in ``outputs``."""

    def objects(self, frames: Frames, row: int) -> np.ndarray:
        """[objects, 5]: the corners and the class of all that a mirror might give another class."""
        return np.zeros((0, 5))

    @classmethod
    def restore(cls, state: State, settings: Settings, module: nn.Module | None) -> Self:
        schema: Any = TypeAdapter(cls.SCHEMA).validate_python(state.data)
        return cls(
            schema, settings, schema.form.guide and stored_guide(schema.form.guide, state.tensors)
        )

    def state(self) -> State:
        data = TypeAdapter[Any](self.SCHEMA).dump_python(self.schema, mode="json")
        initial = self.start.initial(self.form) if self.start else {}
        return State(data, self.guide.state_dict() if self.guide else {}, initial)

    def input_spec(self) -> InputSpec:
        return InputSpec("image")

    def roles(self) -> tuple[Role, ...]:
        (height, width), colour = self.form.frame, "grey" if self.form.channels == 1 else "colour"
        return (Role(f"{width} × {height} {colour} pixels", "image", self.form.describe()),)

    def examples(self, source: Any, *, labelled: bool, keep: Sequence[str] = ()) -> Examples:
        if labelled:
            file_dataset.check_one_set((scenes := self.scenes(source)).listing)
            examples = self.marked(reading.decode_scenes(scenes, self.form, self.settings))
            return replace(examples, groups=reading.groups_of([scenes.listing], self.settings))
        files = self.unlabelled(source, keep)
        kept = {name: files.table.cells[name] for name in keep}
        return replace(reading.decode_unlabelled(files, self.form, self.settings), kept=kept)

    def unlabelled(self, source: Any, keep: Sequence[str]) -> Listing:
        """Of an annotated source, just the images that it annotates, each once."""
        return reading.images_alone(source, keep, self.settings, self.scenes)

    def plan(
        self, examples: Examples, split: Split, seconds: float | None, train_context: TrainContext
    ) -> Plan:
        reuse_freed_memory()
        began, settings, rows = perf_counter(), self.settings, len(split.train)
        values = self.USUAL | {"batch_size": min(_BATCH, rows)} | self.values()
        if values.get("flip") and not may_flip(
            examples.inputs.pixels, split.train, partial(self.objects, examples.inputs)
        ):
            values["flip"] = 0.0
        # The winner of ``tune`` is read anew with its recipe, and must get the same backbone.
        values["pretrained"] = self.form.pretrained
        if not self.form.takes_widths:
            del values["channels"]
        fixed = settings.fixed() | {"model": values["model"]}
        recipe, counts = budgets.recipe_of(values, fixed), {}
        if "epochs" not in fixed and seconds is None:
            with torch.random.fork_rng(devices=[]):
                cost = rows * sum(layer.operations for layer in self.layers(self.network(recipe)))
            least = _MIN_STEPS * (recipe.batch_size or rows) / rows
            most = values.get("epochs", max(_MAX_EPOCHS, least))
            paid = WORK * budgets.compute(settings) / cost
            recipe = recipe.changed(epochs=budgets.round_epochs(min(max(paid, least, 1), most)))
        elif "epochs" not in fixed and seconds is not None:
            self._keep_guides(examples, train_context.device)
            left = max(seconds - (perf_counter() - began), seconds / 4)
            share = left / budgets.network_count(settings, split)
            epochs = budgets.affordable_epochs(self, examples, split, train_context, recipe, share)
            most = values.get("epochs", budgets.MAX_EPOCHS_IN_A_BUDGET)
            counts = {"epochs": budgets.round_epochs(min(epochs, most))}
            recipe = recipe.changed(**counts)
        counts |= budgets.hardware_counts(recipe, rows, settings)
        plan = budgets.loop_plan(recipe, settings, split, counts)
        return replace(
            plan,
            ensemble=1,
            probing=ProbeBudget(regularise=self.more_augmentation, step_work=_STEP_WORK),
        )

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        network = self.network(job.recipe)
        if self.start is not None:
            self.start.load_into(network)
        return network

    def _keep_guides(self, examples: Examples, device: str) -> None:
        if self.guide:
            examples.inputs.keep_guides(self.guide, self.form.grid, device)

    def inputs(self, frames: Frames, rows: np.ndarray, device: str) -> tuple[Tensor, ...]:
        pixels = torch.from_numpy(frames.pixels[rows]).to(device) / 255
        if self.guide is None:
            return (pixels,)
        maps = frames.guide_maps(rows, self.guide, self.form.grid, device, keep=False)
        return pixels, channels_first(to_device(maps, device))

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        rows: np.ndarray,
        generator: torch.Generator,
    ) -> SceneBatch:
        frames, keep = examples.inputs, recipe is not None
        own_generator = device_generator(generator, device)

        def build(pixels: Tensor, guides: list[Tensor], labels: Any) -> SceneBatch:
            pixels, guides, warp = pixels / 255, [channels_first(maps) for maps in guides], None
            if recipe:
                warp = draw_warp(len(pixels), recipe, own_generator, pixels.device)
                pixels = blur_and_recolour(warp.images(pixels), recipe, own_generator)
                guides = [warp.maps(maps, self.form.frame) for maps in guides]
            return SceneBatch((pixels, *guides), self.targets(labels, warp))

        guides = (
            [frames.guide_maps(rows, self.guide, self.form.grid, device, keep)]
            if self.guide
            else []
        )
        pixels = take_rows(frames.pixels, rows, device, keep)
        return defer(device, build, pixels, guides, self.labels(frames, rows, device, keep))

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        load = partial(self.batch, examples, job.recipe, device)
        return ShuffledBatches(job.rows, job.recipe.batch_size, job.seed, load)

    def dev_batches(
        self, examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[SceneBatch]:
        return ordered_batches(rows, _BATCH, partial(self.batch, examples, None, device))

    def train(
        self, examples: Examples, train_context: TrainContext, jobs: Sequence[Job]
    ) -> Iterator[TrainResult]:
        reuse_freed_memory()
        self._keep_guides(examples, train_context.device)
        return loop_trainer(self, examples, train_context, self.watching(jobs))

    def watching(self, jobs: Sequence[Job]) -> Sequence[Job]:
        return subsample_dev(jobs, _MIN_WATCHED)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        """A CPU gains nothing from batches of images so large, and one alone rounds the same."""
        frames, size = examples.inputs, 1 if device == "cpu" else _AT_ONCE_ON_A_GPU
        for network in networks:
            predictions = []
            with inference_on(network, device):
                for start in range(0, len(rows), size):
                    chunk = rows[start : start + size]
                    outputs = network(*self.inputs(frames, chunk, device))
                    predictions += [
                        self.answer(outputs, n, frames, row) for n, row in enumerate(chunk)
                    ]
                    progress.advance("Looking at images", len(predictions), len(rows))
            yield object_array(predictions)

    def predict_adversarial(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
    ) -> np.ndarray:
        raise RungError("Only classes and numbers have an adversarial score.")

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        inputs = [torch.zeros(1, self.form.channels, *self.form.frame)]
        if self.form.guide:
            inputs.append(torch.zeros(1, self.form.guide["width"], *self.form.grid))
        return summarise(network, tuple(inputs))

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        frames: Frames = examples.inputs
        statistics = image_stats.image_statistics(frames.pixels, frames.decoded.sizes, rows)
        return statistics.assign(
            **{name: cells.to_numpy()[rows] for name, cells in frames.columns.items()}
        )

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return image_stats.thumbnails(examples.inputs.pixels, rows)

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        return [image_stats.jpeg(examples.inputs.pixels[row]) for row in rows]

    def decided(self, decision: Decision) -> Self:
        schema: Any = self.schema
        return replace(self, schema=replace(schema, answers=schema.answers.decided(decision)))

    def uncached(self, examples: Examples) -> Examples:
        return replace(examples, inputs=replace(examples.inputs, guides=None))

    def more_augmentation(self, recipe: Recipe) -> dict[str, Any]:
        return augmentation.stronger_augmentation(recipe)

    def match_augmentation(
        self, examples: Examples, train: np.ndarray, dev: np.ndarray
    ) -> dict[str, Any]:
        before, after = (
            self.metadata(examples, rows[evenly_spaced(len(rows), 2000)]) for rows in (train, dev)
        )
        return augmentation.match_augmentation(before, after, min(self.form.frame))

    def sample_batch(
        self, network: nn.Module, recipe: Recipe, examples: Examples, rows: np.ndarray
    ) -> tuple[nn.Module, Any]:
        batch = self.batch(
            examples, None, "cpu", rows[evenly_spaced(len(rows), _BATCH)], torch.Generator()
        )
        return self.objective(network, recipe), batch
