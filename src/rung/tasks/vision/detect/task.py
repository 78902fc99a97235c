"""Object detection with anchors and non-maximum suppression (NMS): YOLO, Faster R-CNN, OverFeat."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from rung.core.exhibits import TaskFigures
from rung.core.graphs import ExportSpec
from rung.data.images.augment import Warp
from rung.data.images.statistics import typical_size
from rung.data.scenes import Scenes, read_boxes
from rung.data.scenes.record import Box
from rung.metrics import Decision
from rung.metrics.detection import areas
from rung.nets.vision import boxes as geometry
from rung.nets.vision.detectors import Detections, FasterRcnn, OverFeat, Yolo
from rung.nets.vision.trunks import PLAIN
from rung.settings import Recipe, Settings
from rung.task import Ensemble, Examples, Raw, Sources, settings_checks
from rung.tasks.legacy import legacy_task
from rung.tasks.vision import checks, reading, showing
from rung.tasks.vision.backbone import (
    RESNET,
    FrameConfig,
    SceneBackbone,
    choose_scene_backbone,
    frame_of,
    model_of,
)
from rung.tasks.vision.base import OnImages
from rung.tasks.vision.detect import export, labels
from rung.tasks.vision.detect.answers import Boxes
from rung.tasks.vision.detect.objective import DetectionLoss, Objects
from rung.tasks.vision.frames import Frames
from rung.training.padding import bucket

if TYPE_CHECKING:
    from PIL.Image import Image

MODELS = YOLO, FASTER_RCNN, OVERFEAT = "yolo", "faster-rcnn", "overfeat"
_ANCHORS = {YOLO: 5, FASTER_RCNN: 5, OVERFEAT: 3}
_CANDIDATES, _MIN_VISIBLE, _MAX_BOXES_FOR_ANCHORS = 1500, 0.3, 20_000
_LEGEND = "Thin white boxes are the labels, and coloured ones are the model's."


@dataclass(frozen=True)
class Schema:
    """What a run stores of the task.

    ``shapes`` are the anchors', in the frame. ``numbered`` names the classes as YOLO's files number
    them.
    """

    form: FrameConfig
    answers: Boxes
    model: str
    shapes: tuple[tuple[float, float], ...]
    stride: int
    numbered: tuple[str, ...]


class DetectTask(OnImages[Schema]):
    """Predict any number of boxes in an image, each with a class and a score."""

    name: ClassVar[str] = "detect"
    SCHEMA = Schema

    @property
    def answers(self) -> Boxes:
        return self.schema.answers

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        checks.check_settings(settings, "detection", settings_checks.BOXES)
        model = model_of(settings, MODELS)

        def boxes(source: Any, main: Scenes | None) -> Scenes:
            if main is None:
                return read_boxes(source, settings)
            classes = {box.label for annotation in main.marks for box in annotation.boxes}
            return read_boxes(source, settings, main.names, sorted(classes))

        dataset = reading.list_scenes(sources, settings, boxes)
        size, grey = typical_size(dataset.training)
        if model == OVERFEAT:
            settings_checks.refuse(
                settings, ("backbone", "pretrained", "channels", "dropout"), "overfeat"
            )
        if model == YOLO:
            settings_checks.refuse(settings, ("hidden",), "yolo")
        backbone = (
            SceneBackbone(PLAIN)
            if model == OVERFEAT
            else choose_scene_backbone("detect", settings, min(size), RESNET, prior=sources.prior)
        )
        training = [
            annotation
            for annotation, code in zip(dataset.whole.marks, dataset.given, strict=True)
            if not code
        ]
        frame = frame_of(size, labels.side_for(training, size), settings)
        raw = reading.raw_of(
            dataset, backbone, backbone.form(frame, grey, len(dataset.given), settings), settings
        )
        classes = [
            [box.label for box in annotation.boxes] for annotation in raw.content.opened.marks
        ]
        worth = np.mean([len(annotation.boxes) for annotation in training]) ** 0.5
        return replace(
            raw, strata=reading.rarest_class_strata(classes, raw.given), worth=max(worth, 1.0)
        )

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        content: reading.Content = raw.content
        frames, annotations, scenes = content.opened.frames, content.opened.marks, content.scenes
        boxes = [(row, box) for row in train for box in annotations[row].boxes if not box.crowd]
        answers = labels.answers_for({box.label for _, box in boxes}, scenes, settings)
        subsample = boxes[:: len(boxes) // _MAX_BOXES_FOR_ANCHORS + 1]
        corners = np.array([frames.into_frame(row, box.corners) for row, box in subsample])
        model = model_of(settings, MODELS)
        sizes = corners[:, 2:] - corners[:, :2]
        shapes = geometry.kmeans_anchors(
            sizes.clip(min=1), settings.anchors or _ANCHORS[model]
        ).round(2)
        least = shapes.min()
        stride = 4 if least < 10 else 8 if least < 48 else 16
        anchors = tuple((width, height) for width, height in shapes.tolist())
        schema = Schema(
            content.form.seeing(np.quantile(sizes.max(axis=1), 0.98)),
            answers,
            model,
            anchors,
            stride,
            scenes.names,
        )
        task = cls(schema, settings, content.start.guide, content.start)
        return task, task.marked(content.opened)

    def scenes(self, source: Any) -> Scenes:
        return read_boxes(source, self.settings, self.schema.numbered, self.answers.classes)

    def marked(self, opened: reading.DecodedScenes) -> Examples:
        frames, truth = opened.frames, [labels.truth_of(annotation) for annotation in opened.marks]
        numbers = {name: place for place, name in enumerate(self.answers.classes)}

        def target(row: int, box: Box) -> tuple[float, ...]:
            number = -1 if box.crowd else numbers.get(box.label, -1)
            return *frames.into_frame(row, box.corners), number

        frames.targets = [
            np.array([target(row, box) for box in annotation.boxes], np.float32).reshape(-1, 5)
            for row, annotation in enumerate(opened.marks)
        ]
        sides = [
            np.median(areas(scene["boxes"])) ** 0.5 if scene["boxes"] else np.nan for scene in truth
        ]
        counts = [float(len(scene["boxes"])) for scene in truth]
        frames.columns = pd.DataFrame({"objects": counts, "object size": sides})
        return opened.examples(truth, labels.label_warnings(truth, self.answers.classes))

    def objects(self, frames: Frames, row: int) -> np.ndarray:
        return frames.targets[row]

    def values(self) -> dict[str, Any]:
        model = self.schema.model
        values = {"model": model, "flip": 0.5, "scale": 0.25, "shift": 0.1}
        if model == OVERFEAT:
            return values | {"hidden": (128, 128), "learning_rate": 5e-3}
        return values | {
            "hidden": (256, 256) if model == FASTER_RCNN else (),
            "channels": self.form.widths,
        }

    def network(self, recipe: Recipe) -> nn.Module:
        schema, classes = self.schema, len(self.answers.classes)
        if schema.model == OVERFEAT:
            return OverFeat(schema.shapes, classes, recipe)
        kind = Yolo if schema.model == YOLO else FasterRcnn
        return kind(self.form.trunk(recipe), schema.shapes, schema.stride, classes, recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return DetectionLoss(network, recipe)

    def labels(self, frames: Frames, rows: np.ndarray, device: str, keep: bool) -> torch.Tensor:
        """[n, boxes, 5]: corners and class, padded with empty boxes."""
        count = max(1, *(len(frames.targets[row]) for row in rows))
        padded = np.zeros((len(rows), bucket(count) if device != "cpu" else count, 5), np.float32)
        for boxes, row in zip(padded, rows, strict=True):
            boxes[: len(frames.targets[row])] = frames.targets[row]
        return torch.from_numpy(padded)

    def targets(self, labels: torch.Tensor, warp: Warp | None) -> Objects:
        """A box of which little is left in the frame is neither an object nor background."""
        boxes, classes = labels[..., :4], labels[..., 4].long()
        whole = geometry.area(boxes)
        if warp:
            boxes = warp.boxes(boxes, self.form.frame)
            whole = whole * warp.growth(self.form.frame)[:, None]
        seen = geometry.area(boxes)
        sure = (classes >= 0) & (seen > _MIN_VISIBLE * whole)
        return Objects(boxes, classes.clamp(min=0), sure, (seen > 0) & ~sure)

    def answer(self, outputs: Detections, place: int, frames: Frames, row: int) -> dict[str, Any]:
        settings, size = self.settings, frames.size(row)
        scores = outputs.scores[place]
        best, places = (
            scores.flatten()
            .nan_to_num()
            .cpu()
            .topk(min(scores.numel(), max(_CANDIDATES, settings.max_boxes)))
        )
        anchors, classes = places // scores.shape[1], places % scores.shape[1]
        corners = frames.into_image(row, outputs.boxes[place].cpu()[anchors].numpy())
        boxes = torch.from_numpy(corners.clip(0, size * 2).round(2))
        fit = (best >= settings.min_score) & (best > 0) & (geometry.area(boxes) > 0)
        boxes, best, classes = boxes[fit], best[fit], classes[fit]
        kept = geometry.nms(boxes.float(), best, classes, settings.nms_iou, settings.max_boxes)
        return {
            "width": size[0],
            "height": size[1],
            "boxes": boxes[kept].tolist(),
            "labels": [self.answers.classes[number] for number in classes[kept].tolist()],
            "scores": best[kept].double().numpy().round(6).tolist(),
        }

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        candidates = max(_CANDIDATES, self.settings.max_boxes)
        return export.export_spec(
            self, model[0].network, self.answers.decided(decision), candidates
        )

    def drawn(self, examples: Examples, row: int, prediction: Any, side: int | None) -> "Image":
        return showing.draw_annotations(
            self.answers.draw, examples, row, prediction, side, self.settings
        )

    def task_figures(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> TaskFigures:
        return showing.task_figures(self, self.answers, examples, rows, predictions, _LEGEND)


TASK = legacy_task(DetectTask, *settings_checks.SUPPRESSION)
