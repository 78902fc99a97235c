"""The task ``segment``: a class for every pixel, from a U-Net."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.core.errors import RungError
from rung.core.graphs import ExportSpec, Processing
from rung.core.values import object_array
from rung.data.images.augment import Warp
from rung.data.images.decoding import allocate
from rung.data.scenes import read_masks
from rung.data.scenes.masks import MAX_CLASSES, VOID, format_mask_value
from rung.inputs.file_dataset import unreadable_notes
from rung.inputs.image.scenes import Frames, SceneFiles, SceneInput
from rung.metrics import Decision
from rung.metrics.masks import pack_mask, unpack_mask
from rung.models.image.scenes import DrawingModel, SceneBatch
from rung.nets.vision import DEFAULT_ENCODER
from rung.nets.vision.unet import UNet
from rung.settings import Recipe, Settings
from rung.targets.masks import CountedMasks, Masks
from rung.task import Ensemble, Examples, Extras, Raw, Sources, Task, settings_checks
from rung.tasks.scenes import SETTINGS, SceneSources, model_of, rarest_class_strata
from rung.training.transfer import take_rows

MODELS = ("unet",)
_SIDE, _MAX_ENLARGEMENT, _WORTH = 256, 1.5, 20.0
_LOGITS_AT_ONCE = 1 << 24
_RARITY = 0.3
"""A pixel weighs as its class's count to this negative power."""


def read_segments(sources: Sources, settings: Settings) -> Raw[SceneFiles[CountedMasks]]:
    """Read images with masks, and count each mask's values."""
    settings_checks.refuse(settings, ("hidden",), model_of(settings, MODELS))
    listed = SceneSources.of(
        sources,
        settings,
        lambda source, main: read_masks(source, settings, main.legend if main else None),
    )
    backbone = listed.backbone("segment", DEFAULT_ENCODER)
    enlarged = max(listed.size) * (_MAX_ENLARGEMENT if backbone.pretrained else 1)
    raw = listed.decode(backbone, listed.form(backbone, min(round(enlarged), _SIDE)))
    masks = CountedMasks.of(raw.content.scenes, settings)
    raw.usable[list(masks.faults)] = False
    if not raw.usable[raw.given == 0].any() and masks.faults:
        raise RungError(f"No mask can be used. {next(iter(masks.faults.values()))}")
    # Too many values would fail the split before the legend could name the cause.
    values = [[*mask.counts] for mask in masks.stats]
    few = len(set().union(*values)) <= MAX_CLASSES
    strata = rarest_class_strata(values, raw.given) if few else None
    return replace(raw, content=replace(raw.content, scenes=masks), strata=strata, worth=_WORTH)


def tally_by_index(logs: Tensor, true: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's log probability of its class; each class's pixels, and their summed chances."""
    log_p = logs.gather(1, true[:, None])[:, 0]
    sizes, both = (
        logs.new_zeros(logs.shape[1]).index_add(0, true.flatten(), values.flatten())
        for values in (weights, log_p.exp() * weights)
    )
    return log_p, sizes, both


def tally_by_mask(logs: Tensor, true: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """``tally_by_index`` without scattering, which a GPU does slowly or in no fixed order."""
    is_class = true[:, None] == torch.arange(logs.shape[1], device=logs.device)[:, None, None]
    log_p, counted = logs.where(is_class, 0).sum(1), is_class * weights[:, None]
    return log_p, counted.sum((0, 2, 3)), (counted * log_p.exp()[:, None]).sum((0, 2, 3))


class SegmentationLoss(nn.Module):
    """Cross-entropy, and a soft Dice over the batch's classes, by which rare ones count too."""

    capturable = True

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(self, batch: SceneBatch) -> dict[str, Tensor]:
        logs, weights = self.network(*batch.inputs).log_softmax(1), (batch.targets != VOID).float()
        true = batch.targets.long() * (batch.targets != VOID)
        log_p, sizes, both = (tally_by_index if logs.is_cpu else tally_by_mask)(logs, true, weights)
        smoothing = self.recipe.label_smoothing * self.training
        entropy = -log_p.lerp(logs.mean(1), smoothing) if smoothing else -log_p
        dice = 2 * both / (sizes + (logs.exp() * weights[:, None]).sum((0, 2, 3))).clamp(min=1)
        rare = (sizes + 1) ** -_RARITY
        weights = weights * rare[true] * sizes.sum() / (rare * sizes).sum().clamp(min=1e-9)
        return {
            "pixels": (entropy * weights).sum() / weights.sum().clamp(min=1),
            "dice": ((1 - dice) * (sizes > 0)).sum() / (sizes > 0).sum().clamp(min=1),
        }


class Segmenter(DrawingModel[Masks]):
    """Predicts a class for each pixel."""

    def extras(self) -> Extras:
        key = {"classes": [*map(format_mask_value, self.target.legend.values)]}
        return super().extras() | Extras(baselines=self.baselines, comparability_key=key)

    def encode(self, examples: Examples) -> Examples:
        """The labels are the masks in the frame, with void around them."""
        from PIL import Image

        if examples.truth is None:
            return examples
        frames, labels = examples.inputs, allocate((len(examples.ids), *self.input.form.frame))
        labels[:] = VOID
        for row in np.flatnonzero(examples.truth).tolist():
            left, top, width, height = frames.place(row)
            mask = Image.fromarray(unpack_mask(examples.truth[row]["mask"]))
            small = mask.resize((width, height), Image.Resampling.NEAREST)
            labels[row, top : top + height, left : left + width] = small
        faults = {
            n: fault for n, fault in examples.errors.items() if n not in frames.decoded.errors
        }
        notes = unreadable_notes(faults, frames.scenes.listing, labelled=True)
        return replace(examples, labels=labels, notes=(*examples.notes, *notes))

    def objects(self, labels: np.ndarray, row: int) -> np.ndarray:
        return boxes_of_mask(labels[row], len(self.target.classes))

    def defaults(self) -> dict[str, Any]:
        values = {"model": MODELS[0], "flip": 0.5, "scale": 0.3, "shift": 0.1}
        guided = {"learning_rate": 4e-3, "channels": (16, 32, 48), "dropout": 0.1, "epochs": 40}
        return values | guided if self.input.form.guide else values

    def network(self, recipe: Recipe) -> nn.Module:
        return UNet(self.trunk(recipe, fine=True), len(self.target.classes), recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return SegmentationLoss(network, recipe)

    def host_labels(self, labels: Any, rows: np.ndarray, device: str, keep: bool) -> Any:
        return take_rows(labels, rows, device, keep)

    def warp_labels(self, labels: Tensor, warp: Warp | None) -> Tensor:
        return warp.masks(labels, VOID) if warp else labels

    def decode(self, outputs: Tensor, place: int, frames: Frames, row: int) -> dict[str, Any]:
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
        return self.target.value(classes.numpy(force=True))

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        step = (
            "Cut the margins off `logits`, and resize the rest bilinearly to the image's own size. "
            "A pixel's class is the entry of `classes` with the largest logit."
        )
        processing = Processing(after=(step,), facts={"classes": self.target.classes})
        return self.export_network(model[0].network, "logits", processing)

    def baselines(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        assert examples.truth is not None
        usual = np.sum([scene["shares"] for scene in examples.truth[train]], axis=0).argmax()
        sizes = [(scene["height"], scene["width"]) for scene in examples.truth[rows]]
        plain = {size: {"mask": pack_mask(np.full(size, usual, np.uint8))} for size in set(sizes)}
        return {"majority": object_array(plain[size] for size in sizes)}


def boxes_of_mask(mask: np.ndarray, classes: int) -> np.ndarray:
    """[classes that occur, 5]: the box around each class, and its number."""
    places = {number: np.nonzero(mask == number) for number in np.unique(mask[mask < classes])}
    boxes = [(x.min(), y.min(), x.max() + 1, y.max() + 1, n) for n, (y, x) in places.items()]
    return np.array(boxes, np.float32).reshape(-1, 5)


TASK = Task(
    "segment",
    "images with masks",
    read_segments,
    SceneInput,
    Masks,
    (Segmenter,),
    {*SETTINGS, *settings_checks.MASKS},
)
