"""Keypoint (landmark) detection, and localisation of a single object."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from rung.core.errors import RungError, shell_quote
from rung.core.exhibits import TaskFigures
from rung.core.graphs import ExportSpec, Processing
from rung.core.values import object_array
from rung.data.images.augment import Warp
from rung.data.images.statistics import typical_size
from rung.data.scenes import Scenes
from rung.data.scenes.record import count_note
from rung.metrics import Decision
from rung.nets.vision.landmarks import KeypointOutputs, Landmarks
from rung.settings import Recipe, Settings
from rung.task import Ensemble, Examples, Raw, Sources, settings_checks
from rung.tasks.legacy import legacy_task
from rung.tasks.vision import checks, exports, reading, showing
from rung.tasks.vision.backbone import (
    RESNET,
    FrameConfig,
    choose_scene_backbone,
    frame_of,
    model_of,
)
from rung.tasks.vision.base import OnImages
from rung.tasks.vision.frames import Frames
from rung.tasks.vision.keypoints import labels, scheme
from rung.tasks.vision.keypoints.answers import CORNERS, Points, as_array, hull
from rung.tasks.vision.keypoints.objective import KeypointLoss

if TYPE_CHECKING:
    from PIL.Image import Image

MODELS = ("landmarks",)
_SIDE, _MAX_ENLARGEMENT = 192, 1.15


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task.

    ``mirror`` has the point that each becomes in a mirror image, if that is known.
    """

    form: FrameConfig
    answers: Points
    mirror: tuple[int, ...] | None
    numbered: tuple[str, ...] = ()


class KeypointsTask(OnImages[Schema]):
    """Predict the points, or the box, of the one object in an image."""

    name: ClassVar[str] = "keypoints"
    SCHEMA = Schema

    @property
    def answers(self) -> Points:
        return self.schema.answers

    @property
    def scale(self) -> dict[str, Any]:
        return {"points": self.answers.names, "nme_points": self.answers.unit}

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        checks.check_settings(settings, "keypoints", settings_checks.POINTS)
        settings_checks.refuse(settings, ("hidden", "flip_vertical"), model_of(settings, MODELS))
        dataset = reading.list_scenes(
            sources,
            settings,
            lambda source, main: labels.scenes_of(source, settings, main.names if main else None),
        )
        size, grey = typical_size(dataset.training)
        backbone = choose_scene_backbone(
            "keypoints", settings, min(size), RESNET, prior=sources.prior
        )
        frame = frame_of(size, min(round(_MAX_ENLARGEMENT * max(size)), _SIDE), settings)
        raw = reading.raw_of(
            dataset, backbone, backbone.form(frame, grey, len(dataset.given), settings), settings
        )
        annotations, ids = raw.content.opened.marks, dataset.whole.listing.ids
        bare = (
            np.array(
                [not (annotation.boxes or any(annotation.points)) for annotation in annotations]
            )
            & raw.usable
        )
        notes = count_note(
            dataset.whole.listing.table.source,
            list(ids[bare]),
            "images have no point to learn from, and are left out",
        )
        strata = reading.rarest_class_strata(
            [[box.label for box in annotation.boxes] for annotation in annotations], raw.given
        )
        return replace(raw, usable=raw.usable & ~bare, strata=strata, notes=(*raw.notes, *notes))

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        content: reading.Content = raw.content
        annotations, names = [content.opened.marks[row] for row in train], content.scenes.names
        if classes := tuple(
            sorted({box.label for annotation in annotations for box in annotation.boxes})
        ):
            settings_checks.refuse(settings, settings_checks.POINTS, "the corners of a box")
            schema = Schema(content.form, Points(CORNERS, None, classes), (0, 1), names)
        else:
            face = scheme.is_face(
                np.stack([as_array(annotation.points) for annotation in annotations])
            )
            answers = Points(names, scheme.unit(len(names), face, settings))
            schema = Schema(content.form, answers, scheme.mirror(names, face, settings))
        if content.form.guide and not classes:  # A left eye's features stay a left eye's.
            settings_checks.refuse(
                settings, ("flip",), f"keypoints through {content.form.backbone}"
            )
            schema = replace(schema, mirror=None)
        if settings.flip and schema.mirror is None:
            raise RungError(
                "A flip makes a left point a right one, and the pairs are not known. Give them, "
                f"as --set {shell_quote('mirror_pairs=[[0, 1], [3, 4]]')}, or leave out flip."
            )
        task = cls(schema, settings, content.start.guide, content.start)
        return task, task.marked(content.opened)

    def scenes(self, source: Any) -> Scenes:
        scenes = labels.scenes_of(source, self.settings, self.schema.numbered or self.answers.names)
        if any(
            annotation.points if self.answers.classes else annotation.boxes
            for annotation in scenes.marks
        ):
            raise RungError(f"This run gives {self.answers.roles()[0].name}, unlike {source}.")
        return scenes

    def marked(self, opened: reading.DecodedScenes) -> Examples:
        frames, answers = opened.frames, self.answers
        truth = [labels.truth_of(annotation, len(answers.names)) for annotation in opened.marks]
        points = np.full((len(truth), len(answers.names), 2), np.nan, np.float32)
        spans, sizes = np.ones(len(truth), np.float32), np.full(len(truth), np.nan)
        for row in np.flatnonzero(answers.labelled(object_array(truth))).tolist():
            points[row] = frames.into_frame(row, as_array(truth[row]["points"]))
            left, top, right, bottom = hull(points[row])
            sizes[row] = np.hypot(right - left, bottom - top) / np.hypot(*frames.place(row)[2:])
            spans[row] = max(np.hypot(right - left, bottom - top), max(self.form.frame) / 4)
        numbers = {name: place for place, name in enumerate(answers.classes)}
        frames.targets = (
            points,
            spans,
            np.array([numbers.get(scene["label"], -1) for scene in truth]),
        )
        frames.columns = pd.DataFrame({"object size": sizes})
        return opened.examples(truth)

    def values(self) -> dict[str, Any]:
        flip = 0.5 * bool(self.schema.mirror)
        values = {"model": MODELS[0], "scale": 0.25, "shift": 0.1, "flip": flip}
        return values | {
            "rotate": 0.0 if self.answers.classes else 20.0,
            "channels": self.form.widths,
        }

    def network(self, recipe: Recipe) -> nn.Module:
        classes = len(self.answers.classes)
        return Landmarks(
            self.form.trunk(recipe), len(self.answers.names), classes * (classes > 1), recipe
        )

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return KeypointLoss(network, recipe)

    def labels(self, frames: Frames, rows: np.ndarray, device: str, keep: bool) -> Any:
        """Each image's points, those of its mirror image, its span and its class."""
        points, spans, classes = (torch.from_numpy(array[rows]) for array in frames.targets)
        mirrored = points[:, [*self.schema.mirror]] if self.schema.mirror else points
        return points, mirrored, spans, classes

    def targets(self, labels: Any, warp: Warp | None) -> Any:
        points, mirrored, spans, classes = labels
        if warp and self.answers.classes:
            points = warp.boxes(points.reshape(-1, 1, 4), self.form.frame).reshape(-1, 2, 2)
        elif warp:
            points = torch.where(warp.flipped[:, None, None], mirrored, points)
            points = warp.points(points, self.form.frame)
        return points, spans, classes

    def answer(
        self, outputs: KeypointOutputs, place: int, frames: Frames, row: int
    ) -> dict[str, Any]:
        (width, height), classes = frames.size(row), self.answers.classes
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
        names, classes = self.answers.names, self.answers.classes
        steps = (
            f"`points` has an x and a y in the frame for each of `names`. {exports.INTO_IMAGE}",
            "The object is the entry of `labels` with the largest of `classes`.",
        )
        count = 2 if classes[1:] else 1
        processing = Processing(after=steps[:count], facts={"names": names, "labels": classes})
        return exports.export_spec(
            self, model[0].network, ("points", "classes")[:count], processing
        )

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

    def drawn(self, examples: Examples, row: int, prediction: Any, side: int | None) -> "Image":
        return showing.draw_annotations(
            self.answers.draw, examples, row, prediction, side, self.settings
        )

    def task_figures(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> TaskFigures:
        hint = "A white line runs from each of the model's points to its label."
        hint = "The thin white box is the label." if self.answers.classes else hint
        return showing.task_figures(self, self.answers, examples, rows, predictions, hint)


TASK = legacy_task(KeypointsTask)
