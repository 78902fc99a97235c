"""The task ``keypoints``: the landmarks of one object, or its class and box."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.core.errors import RungError, shell_quote
from rung.core.graphs import ExportSpec, Processing
from rung.core.values import object_array
from rung.data.images.augment import Warp
from rung.data.scenes.record import count_note
from rung.inputs.image.scenes import Frames, SceneFiles, SceneInput
from rung.metrics import Decision
from rung.models.image.scenes import INTO_IMAGE, RESNET, DrawingModel, SceneBatch
from rung.nets.vision.landmarks import KeypointOutputs, Landmarks
from rung.settings import Recipe, Settings
from rung.targets.points import Points, as_array, hull, list_points
from rung.task import Ensemble, Examples, Extras, Raw, Sources, Task, settings_checks
from rung.tasks.scenes import (
    SETTINGS,
    SceneSources,
    model_of,
    rarest_class_strata,
    with_stored_origin,
)

MODELS = ("landmarks",)
_SIDE, _MAX_ENLARGEMENT, _POINT_WEIGHT = 192, 1.15, 20.0


def read_keypoints(sources: Sources, settings: Settings) -> Raw[SceneFiles]:
    """Read images with points, or with one box each."""
    settings = with_stored_origin(settings, sources.prior)
    settings_checks.refuse(settings, ("hidden", "flip_vertical"), model_of(settings, MODELS))
    listed = SceneSources.of(
        sources,
        settings,
        lambda source, main: list_points(source, settings, main.names if main else None),
    )
    backbone = listed.backbone("keypoints", RESNET)
    side = min(round(_MAX_ENLARGEMENT * max(listed.size)), _SIDE)
    raw = listed.decode(backbone, listed.form(backbone, side))
    images, files = raw.content.scenes.marks, listed.whole.listing
    bare = np.array([not (image.boxes or any(image.points)) for image in images]) & raw.usable
    what = "images have no point to learn from, and are left out"
    notes = (*raw.notes, *count_note(files.table.source, list(files.ids[bare]), what))
    strata = rarest_class_strata([[b.label for b in image.boxes] for image in images], raw.given)
    return replace(raw, usable=raw.usable & ~bare, strata=strata, notes=notes)


class KeypointLoss(nn.Module):
    """The distance to each visible point, and a pull of its votes towards the cells near it."""

    capturable = True

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(self, batch: SceneBatch) -> dict[str, Tensor]:
        outputs: KeypointOutputs = self.network(*batch.inputs)
        points, spans, classes = batch.targets
        seen, true = points.isfinite().all(2), points.nan_to_num()
        misses = ((outputs.points - true).square().sum(2) + 1e-4).sqrt() / spans[:, None]
        pitch = 2 * outputs.cells[0, 0]
        across, down = (true[..., axis, None] - outputs.cells[:, axis] for axis in (0, 1))
        near = (-(across.square() + down.square()) / (2 * pitch**2)).clamp(min=-1e4).log_softmax(2)
        spread = (near.clamp(min=-30).exp() * (near.clamp(min=-30) - outputs.votes)).sum(2)
        count = seen.sum().clamp(min=1)
        losses = {
            "points": _POINT_WEIGHT * (misses * seen).sum() / count,
            "votes": (spread * seen).sum() / count,
        }
        if outputs.classes.shape[1]:
            smoothing = self.recipe.label_smoothing * self.training
            named = F.cross_entropy(
                outputs.classes,
                classes,
                ignore_index=-1,
                reduction="sum",
                label_smoothing=smoothing,
            )
            losses["classes"] = named / len(classes)
        return losses


class Locator(DrawingModel[Points]):
    """Predicts the points, or the box, of the one object in an image."""

    @classmethod
    def fit(
        cls,
        raw: Raw[SceneFiles],
        examples: Examples,
        train: np.ndarray,
        input: SceneInput,
        target: Points,
    ) -> tuple[Self, Examples]:
        if input.guide and not target.classes:  # A left eye's features stay a left eye's.
            settings_checks.refuse(
                input.settings, ("flip",), f"keypoints through {input.form.backbone}"
            )
            target = replace(target, mirror=None)
        if input.settings.flip and target.mirror is None:
            raise RungError(
                "A flip makes a left point a right one, and the pairs are not known. Give them, "
                f"as --set {shell_quote('mirror_pairs=[[0, 1], [3, 4]]')}, or leave out flip."
            )
        return super().fit(raw, examples, train, input, target)

    def extras(self) -> Extras:
        key = {"points": self.target.names, "nme_points": self.target.unit}
        return super().extras() | Extras(baselines=self.baselines, comparability_key=key)

    def encode(self, examples: Examples) -> Examples:
        """The labels are each image's points in the frame, their span, and its class or -1."""
        if (truth := examples.truth) is None:
            return examples
        frames, target = examples.inputs, self.target
        points = np.full((len(truth), len(target.names), 2), np.nan, np.float32)
        spans, sizes = np.ones(len(truth), np.float32), np.full(len(truth), np.nan)
        for row in np.flatnonzero(target.labelled(truth)).tolist():
            points[row] = frames.into_frame(row, as_array(truth[row]["points"]))
            left, top, right, bottom = hull(points[row])
            sizes[row] = np.hypot(right - left, bottom - top) / np.hypot(*frames.place(row)[2:])
            spans[row] = max(np.hypot(right - left, bottom - top), max(self.input.form.frame) / 4)
        numbers = {name: place for place, name in enumerate(target.classes)}
        classes = np.array([numbers.get(image["label"], -1) for image in truth])
        frames = replace(frames, columns=pd.DataFrame({"object size": sizes}))
        return replace(examples, inputs=frames, labels=(points, spans, classes))

    def defaults(self) -> dict[str, Any]:
        flip, rotate = 0.5 * bool(self.target.mirror), 0.0 if self.target.classes else 20.0
        return {"model": MODELS[0], "scale": 0.25, "shift": 0.1, "flip": flip, "rotate": rotate}

    def network(self, recipe: Recipe) -> nn.Module:
        classes = len(self.target.classes)
        return Landmarks(
            self.trunk(recipe), len(self.target.names), classes * (classes > 1), recipe
        )

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return KeypointLoss(network, recipe)

    def host_labels(self, labels: Any, rows: np.ndarray, device: str, keep: bool) -> Any:
        """Each image's points, those of its mirror image, its span and its class."""
        points, spans, classes = (torch.from_numpy(array[rows]) for array in labels)
        mirrored = points[:, [*self.target.mirror]] if self.target.mirror else points
        return points, mirrored, spans, classes

    def warp_labels(self, labels: Any, warp: Warp | None) -> Any:
        points, mirrored, spans, classes = labels
        if warp and self.target.classes:
            points = warp.boxes(points.reshape(-1, 1, 4), self.input.form.frame).reshape(-1, 2, 2)
        elif warp:
            points = torch.where(warp.flipped[:, None, None], mirrored, points)
            points = warp.points(points, self.input.form.frame)
        return points, spans, classes

    def decode(
        self, outputs: KeypointOutputs, place: int, frames: Frames, row: int
    ) -> dict[str, Any]:
        (width, height), classes = frames.size(row), self.target.classes
        points = frames.into_image(row, outputs.points[place].nan_to_num().numpy(force=True))
        points = points.clip(0, (width, height)) if classes else points
        label = classes[int(outputs.classes[place].argmax())] if classes[1:] else "".join(classes)
        return {
            "width": width,
            "height": height,
            "points": points.round(2).tolist(),
            "label": label,
        }

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        names, classes = self.target.names, self.target.classes
        steps = (
            f"`points` has an x and a y in the frame for each of `names`. {INTO_IMAGE}",
            "The object is the entry of `labels` with the largest of `classes`.",
        )
        count = 2 if classes[1:] else 1
        processing = Processing(after=steps[:count], facts={"names": names, "labels": classes})
        return self.export_network(model[0].network, ("points", "classes")[:count], processing)

    def baselines(
        self, examples: Examples, train: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The mean shape, stretched to each image."""
        assert examples.truth is not None
        known = examples.truth[train]
        shares = np.stack(
            [as_array(scene["points"]) / (scene["width"], scene["height"]) for scene in known]
        )
        shape = np.ma.masked_invalid(shares).mean(axis=0).filled(0.5)
        label = pd.Series([scene["label"] for scene in known]).mode()[0]
        sizes = ((scene["width"], scene["height"]) for scene in examples.truth[rows])
        return {
            "mean": object_array(
                {"points": (shape * size).tolist(), "label": label} for size in sizes
            )
        }


TASK = Task(
    "keypoints",
    "images with keypoints",
    read_keypoints,
    SceneInput,
    Points,
    (Locator,),
    {*SETTINGS, *settings_checks.POINTS},
)
