"""Semantic segmentation with a U-Net. An example is an image with a mask of its own size."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.core.errors import RungError, listing
from rung.core.exhibits import TaskFigures
from rung.core.graphs import ExportSpec, Processing
from rung.core.records import Finding
from rung.core.values import object_array
from rung.data.images.augment import Warp
from rung.data.images.decoding import allocate
from rung.data.images.statistics import typical_size
from rung.data.scenes import Scenes, read_masks
from rung.data.scenes.masks import (
    MAX_CLASSES,
    VOID,
    Legend,
    check_binary,
    format_mask_value,
    unify_palettes,
)
from rung.inputs.file_dataset import unreadable_notes
from rung.metrics import Decision
from rung.metrics.masks import pack_mask
from rung.nets.vision import DEFAULT_ENCODER
from rung.nets.vision.unet import UNet
from rung.settings import Recipe, Settings
from rung.task import Ensemble, Examples, Raw, Sources, settings_checks
from rung.tasks.legacy import legacy_task
from rung.tasks.vision import checks, drawing, exports, reading, showing
from rung.tasks.vision.augmenting import boxes_of_mask
from rung.tasks.vision.backbone import FrameConfig, choose_scene_backbone, frame_of, model_of
from rung.tasks.vision.base import OnImages
from rung.tasks.vision.frames import Frames
from rung.tasks.vision.segment import labels
from rung.tasks.vision.segment.answers import Masks
from rung.tasks.vision.segment.objective import SegmentationLoss
from rung.training.transfer import take_rows

if TYPE_CHECKING:
    from PIL.Image import Image

MODELS = ("unet",)
_SIDE, _MAX_ENLARGEMENT, _WORTH = 256, 1.5, 20.0
_LOGITS_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task: how images are framed, and the masks' classes."""

    form: FrameConfig
    answers: Masks


class SegmentTask(OnImages[Schema]):
    """Predict a class for each pixel."""

    name: ClassVar[str] = "segment"
    SCHEMA = Schema

    @property
    def answers(self) -> Masks:
        return self.schema.answers

    @property
    def scale(self) -> dict[str, Any]:
        return {"classes": [*map(format_mask_value, self.answers.legend.values)]}

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        checks.check_settings(settings, "segmentation", settings_checks.MASKS)
        settings_checks.refuse(settings, ("hidden",), model_of(settings, MODELS))
        dataset = reading.list_scenes(
            sources, settings, lambda source, _: read_masks(source, settings)
        )
        size, grey = typical_size(dataset.training)
        backbone = choose_scene_backbone(
            "segment", settings, min(size), DEFAULT_ENCODER, prior=sources.prior
        )
        enlarged = max(size) * (_MAX_ENLARGEMENT if backbone.guide or backbone.body else 1)
        form = backbone.form(
            frame_of(size, min(round(enlarged), _SIDE), settings),
            grey,
            len(dataset.given),
            settings,
        )
        raw = reading.raw_of(dataset, backbone, form, settings)
        counts, palettes, faults = labels.count_masks(raw.content.opened, settings)
        counts, *spelling = unify_palettes(counts, palettes)
        if not settings.ignore:
            check_binary(counts, dataset.training.table.source)
        raw.usable[list(faults)] = False
        if not raw.usable[raw.given == 0].any() and faults:
            raise RungError(f"No mask can be used. {next(iter(faults.values()))}")
        # Too many values would fail the split before the legend could name the cause.
        few = len(set().union(*counts)) <= MAX_CLASSES
        strata = (
            reading.rarest_class_strata([list(mask_counts) for mask_counts in counts], raw.given)
            if few
            else None
        )
        return replace(raw, content=(raw.content, counts, *spelling), strata=strata, worth=_WORTH)

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        content, counts, palette, by_colour = raw.content
        total: Counter[int] = Counter()
        for row in train:
            total.update(counts[row])
        legend, notes = Legend.fitted(
            total, palette, settings.ignore, content.scenes.listing.table.source
        )
        legend = replace(legend, by_colour=by_colour)
        names = settings.class_names or tuple(map(format_mask_value, legend.values))
        if len(set(names)) != len(legend.values) or len(names) != len(legend.values):
            raise RungError(
                f"class_names has {len(set(names))} different names, and the training masks hold "
                f"{len(legend.values)} classes: "
                f"{listing(map(format_mask_value, legend.values), most=30)}. "
                "Leave a void value out with --ignore."
            )
        task = cls(
            Schema(content.form, Masks(names, legend)), settings, content.start.guide, content.start
        )
        examples = task.marked(content.opened)
        return task, replace(examples, notes=(*examples.notes, *notes))

    def scenes(self, source: Any) -> Scenes:
        return read_masks(source, self.settings)

    def marked(self, opened: reading.DecodedScenes) -> Examples:
        from PIL import Image

        frames, truth, unknown = opened.frames, list[Any](), set[int]()
        frames.targets, faults = allocate((len(opened.marks), *self.form.frame)), dict[int, str]()
        frames.targets[:] = VOID
        for row, values, palette in labels.each_mask(opened, self.settings, faults):
            truth += [{}] * (row - len(truth))
            legend = self.answers.legend
            classes, others = legend.classes(legend.respelled(values, palette))
            unknown |= others
            truth.append(self.answers.value(classes))
            left, top, width, height = frames.place(row)
            small = Image.fromarray(classes).resize((width, height), Image.Resampling.NEAREST)
            frames.targets[row, top : top + height, left : left + width] = small
        examples = opened.examples(truth + [{}] * (len(opened.marks) - len(truth)))
        source = frames.listing.table.source
        notes = unreadable_notes(faults, frames.listing, labelled=True)
        if unknown:
            message = (
                "Masks outside training hold "
                f"{listing(map(format_mask_value, sorted(unknown)))}, which no "
                "training mask does. Those pixels are not scored."
            )
            notes.append(Finding("input", "warning", source, message))
        return replace(
            examples, errors={**examples.errors, **faults}, notes=(*examples.notes, *notes)
        )

    def objects(self, frames: Frames, row: int) -> np.ndarray:
        return boxes_of_mask(frames.targets[row], len(self.answers.classes))

    def values(self) -> dict[str, Any]:
        values = {
            "model": MODELS[0],
            "flip": 0.5,
            "scale": 0.3,
            "shift": 0.1,
            "learning_rate": 4e-3,
        }
        if self.form.guide:
            return values | {"channels": (16, 32, 48), "dropout": 0.1, "epochs": 40}
        return values | {"channels": self.form.widths, "learning_rate": 2e-3}

    def network(self, recipe: Recipe) -> nn.Module:
        return UNet(self.form.trunk(recipe, fine=True), len(self.answers.classes), recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return SegmentationLoss(network, recipe)

    def labels(self, frames: Frames, rows: np.ndarray, device: str, keep: bool) -> Any:
        return take_rows(frames.targets, rows, device, keep)

    def targets(self, labels: Tensor, warp: Warp | None) -> Tensor:
        return warp.masks(labels, VOID) if warp else labels

    def answer(self, outputs: Tensor, place: int, frames: Frames, row: int) -> dict[str, Any]:
        """The logits are resized, a few classes at a time, so that edges stay smooth."""
        (left, top, width, height), size = frames.place(row), frames.size(row)[::-1]
        logits = outputs[place, :, top : top + height, left : left + width]
        best, classes = logits.new_full(size, -torch.inf), logits.new_zeros(size, dtype=torch.uint8)
        step = max(_LOGITS_AT_ONCE // best.numel(), 1)
        for first in range(0, len(logits), step):
            resized = F.interpolate(logits[None, first : first + step], size, mode="bilinear")[0]
            most, places = resized.max(0)
            classes = torch.where(most > best, (first + places).byte(), classes)
            best = torch.maximum(best, most)
        return self.answers.value(classes.numpy(force=True))

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        step = (
            "Cut the margins off `logits`, and resize the rest bilinearly to the image's own size. "
            "A pixel's class is the entry of `classes` with the largest logit."
        )
        processing = Processing(after=(step,), facts={"classes": self.answers.classes})
        return exports.export_spec(self, model[0].network, "logits", processing)

    def baselines(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        assert examples.truth is not None
        usual = np.sum([scene["shares"] for scene in examples.truth[train]], axis=0).argmax()
        sizes = [(scene["height"], scene["width"]) for scene in examples.truth[rows]]
        plain = {size: {"mask": pack_mask(np.full(size, usual, np.uint8))} for size in set(sizes)}
        return {"majority": object_array(plain[size] for size in sizes)}

    def drawn(self, examples: Examples, row: int, prediction: Any, side: int | None) -> "Image":
        image, _ = showing.picture(examples, row, side, self.settings)
        predicted = self.answers.tinted(image, prediction["mask"])
        if examples.truth is None:
            return predicted
        true = self.answers.tinted(image, examples.truth[row]["mask"])
        return drawing.side_by_side(true, predicted, below=image.width >= image.height)

    def task_figures(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> TaskFigures:
        hint = "In each pair the label comes first, with void in black, and then the model's mask."
        colours = zip(self.answers.classes, self.answers.colours(), strict=True)
        keys = tuple((name, colour) for name, colour in colours if colour)
        return showing.task_figures(self, self.answers, examples, rows, predictions, hint, keys)


TASK = legacy_task(SegmentTask)
