"""The task: an example is an image with any number of boxes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from rung.data.images.augment import Warp
from rung.data.images.decoding import Size, survey_whole
from rung.data.scenes import Marks, Scenes, kind_of, read_boxes
from rung.errors import RungError, listing
from rung.exhibits import Exhibition
from rung.graphs import Portable
from rung.metrics import Decision
from rung.metrics.detection import MOST_OF_A_CLASS, areas
from rung.nets.vision import boxes as geometry
from rung.nets.vision.detectors import FasterRcnn, Guesses, OverFeat, Yolo
from rung.nets.vision.trunks import PLAIN
from rung.records import Finding
from rung.settings import Recipe, Settings
from rung.task import Ensemble, Examples, Raw, Sources
from rung.tasks import scope
from rung.tasks.vision import drawing, reading
from rung.tasks.vision.base import OnImages, examples_of
from rung.tasks.vision.detect import export
from rung.tasks.vision.detect.answers import Boxes
from rung.tasks.vision.detect.objective import Detecting, Objects
from rung.tasks.vision.frames import Frames
from rung.tasks.vision.start import RESNET, Form, Start, choose_start, frame_of, model_of

if TYPE_CHECKING:
    from PIL.Image import Image

MODELS = YOLO, FASTER_RCNN, OVERFEAT = "yolo", "faster-rcnn", "overfeat"
_ANCHORS = {YOLO: 5, FASTER_RCNN: 5, OVERFEAT: 3}
_LEAST_SIDE, _MOST_SIDE, _SMALL_OBJECT, _MOST_ENLARGEMENT = 256, 640, 16, 1.25
_CANDIDATES, _LEAST_SEEN, _CLUSTERED = 1500, 0.3, 20_000
_LEGEND = "Thin white boxes are the labels, and coloured ones are the model's."


@dataclass(frozen=True)
class Schema:
    """``shapes`` are the anchors', in the frame. ``numbered`` names the classes as YOLO's files
    number them."""

    form: Form
    answers: Boxes
    model: str
    shapes: tuple[tuple[float, float], ...]
    stride: int
    numbered: tuple[str, ...]


class DetectTask(OnImages[Schema]):
    name: ClassVar[str] = "detect"
    SCHEMA = Schema

    @property
    def answers(self) -> Boxes:
        return self.schema.answers

    @staticmethod
    def recognises(source: Any, settings: Settings) -> bool:
        return settings.model in MODELS or kind_of(source, settings) == "boxes"

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        reading.check_settings(settings, "detection", scope.BOXES)
        model = model_of(settings, MODELS)
        found = reading.gathered(
            sources,
            settings,
            lambda source, main: read_boxes(source, settings, main.names if main else ()),
        )
        size, grey = survey_whole(found.training)
        if model == OVERFEAT:
            scope.refuse(settings, ("backbone", "pretrained", "channels", "dropout"), "overfeat")
        if model == YOLO:
            scope.refuse(settings, ("hidden",), "yolo")
        start = (
            Start(PLAIN)
            if model == OVERFEAT
            else choose_start("detect", settings, min(size), RESNET)
        )
        own = [one for one, code in zip(found.whole.marks, found.given, strict=True) if not code]
        frame = frame_of(size, _side(own, size), settings)
        raw = reading.raw_of(
            found, start, start.form(frame, grey, len(found.given), settings), settings
        )
        labels = [[box.label for box in one.boxes] for one in raw.content.opened.marks]
        worth = np.mean([len(one.boxes) for one in own]) ** 0.5
        return replace(raw, strata=reading.rarest(labels, raw.given), worth=max(worth, 1.0))

    @classmethod
    def prepare(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        content: reading.Content = raw.content
        frames, marks, scenes = content.opened.frames, content.opened.marks, content.scenes
        boxes = [(row, box) for row in train for box in marks[row].boxes if not box.crowd]
        answers = _answers({box.label for _, box in boxes}, scenes, settings)
        some = boxes[:: len(boxes) // _CLUSTERED + 1]
        corners = np.array([frames.into_frame(row, box.corners) for row, box in some])
        model = model_of(settings, MODELS)
        sizes = corners[:, 2:] - corners[:, :2]
        shapes = geometry.clustered(sizes.clip(min=1), settings.anchors or _ANCHORS[model]).round(2)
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
        return read_boxes(source, self.settings, self.schema.numbered)

    def marked(self, opened: reading.Opened) -> Examples:
        frames, truth = opened.frames, [_truth(one) for one in opened.marks]
        numbers = {name: place for place, name in enumerate(self.answers.classes)}
        frames.targets = [
            np.reshape(
                [
                    (
                        *frames.into_frame(row, box.corners),
                        -1 if box.crowd else numbers.get(box.label, -1),
                    )
                    for box in one.boxes
                ],
                (-1, 5),
            ).astype(np.float32)
            for row, one in enumerate(opened.marks)
        ]
        sides = [np.median(areas(one["boxes"])) ** 0.5 if one["boxes"] else np.nan for one in truth]
        counts = [float(len(one["boxes"])) for one in truth]
        frames.columns = pd.DataFrame({"objects": counts, "object size": sides})
        examples = examples_of(opened, truth)
        if new := sorted({label for one in truth for label in one["labels"]} - numbers.keys()):
            message = f"No training image holds {listing(new)}, so those are always missed."
            note = Finding("input", "warning", "classes", message, "Label more images with them.")
            examples = replace(examples, notes=(*examples.notes, note))
        most = (max(Counter(one["labels"]).values(), default=0) for one in truth)
        if full := sum(count > MOST_OF_A_CLASS for count in most):
            message = (
                f"{full:,} image(s) hold over {MOST_OF_A_CLASS} objects of one class. As in COCO, "
                "only so many boxes count, so their scores are too low."
            )
            note = Finding("input", "warning", "objects", message, "Cut them into tiles.")
            examples = replace(examples, notes=(*examples.notes, note))
        return examples

    def values(self) -> dict[str, Any]:
        model = self.schema.model
        values = {"model": model, "flip": 0.5, "scale": 0.25, "shift": 0.1}
        if model == OVERFEAT:
            return values | {"hidden": (128, 128), "learning_rate": 5e-3}
        return values | {
            "hidden": (256, 256) * (model == FASTER_RCNN),
            "channels": _channels(self.form),
        }

    def network(self, recipe: Recipe) -> nn.Module:
        schema, classes = self.schema, len(self.answers.classes)
        if schema.model == OVERFEAT:
            return OverFeat(schema.shapes, classes, recipe)
        kind = Yolo if schema.model == YOLO else FasterRcnn
        return kind(self.form.trunk(recipe), schema.shapes, schema.stride, classes, recipe)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return Detecting(network, recipe)

    def targets(self, frames: Frames, rows: np.ndarray, warp: Warp | None, device: str) -> Any:
        """A box of which little is left in the frame is neither an object nor background."""
        own = [torch.from_numpy(frames.targets[row]) for row in rows]
        padded = nn.utils.rnn.pad_sequence(own, batch_first=True)
        boxes = padded[..., :4]
        whole = geometry.area(boxes)
        if warp:
            boxes, whole = (
                warp.boxes(boxes, self.form.frame),
                whole * warp.growth(self.form.frame)[:, None],
            )
        seen = geometry.area(boxes)
        sure = (padded[..., 4] >= 0) & (seen > _LEAST_SEEN * whole)
        each = zip(
            boxes.to(device),
            padded[..., 4].long().to(device),
            sure,
            (seen > 0) & ~sure,
            strict=True,
        )
        return [
            Objects(one[kept], classes[kept], one[unsure]) for one, classes, kept, unsure in each
        ]

    def answer(self, outputs: Guesses, place: int, frames: Frames, row: int) -> dict[str, Any]:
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
        kept = geometry.suppressed(
            boxes.float(), best, classes, settings.nms_iou, settings.max_boxes
        )
        return {
            "width": size[0],
            "height": size[1],
            "boxes": boxes[kept].tolist(),
            "labels": [self.answers.classes[number] for number in classes[kept].tolist()],
            "scores": best[kept].double().numpy().round(6).tolist(),
        }

    def portable(self, model: Ensemble, decision: Decision) -> Portable:
        candidates = max(_CANDIDATES, self.settings.max_boxes)
        return export.portable(self, model[0].network, self.answers.decided(decision), candidates)

    def drawn(self, examples: Examples, row: int, prediction: Any, side: int | None) -> "Image":
        image, zoom = self.picture(examples, row, side)
        true = None if examples.truth is None else examples.truth[row]
        self.answers.draw(drawing.Pen(image, zoom), prediction, true)
        return image

    def exhibition(
        self, model: Ensemble, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> Exhibition:
        assert examples.truth is not None
        truth, groups = (
            examples.truth[rows],
            None if examples.groups is None else examples.groups[rows],
        )
        exhibits, findings = self.answers.analysis(truth, predictions, groups)
        album = self.album(examples, rows, predictions, _LEGEND)
        return Exhibition((*exhibits, album), tuple(findings))


def _channels(form: Form) -> tuple[int, ...]:
    return (16, 32, 64) if form.guide else (16, 32, 64, 128, 128)


def _truth(marks: Marks) -> dict[str, Any]:
    boxes = marks.boxes
    return {
        "boxes": [list(box.corners) for box in boxes],
        "labels": [box.label for box in boxes],
        "crowds": [place for place, box in enumerate(boxes) if box.crowd],
        "difficult": [place for place, box in enumerate(boxes) if box.difficult],
    }


def _side(marks: Sequence[Marks], size: Size) -> int:
    """The least at which a usual object of the smallest class spans a couple of cells."""
    shares = defaultdict(list)
    for one in marks:
        width, height = one.stated or size[::-1]
        for box in one.boxes:
            share = abs(areas(box.corners)[0]) / (width * height)
            shares[box.label].append((share * min(size) / max(size)) ** 0.5)
    least = min((np.median(own) for own in shares.values()), default=1.0)
    wanted = np.clip(_SMALL_OBJECT / max(least, 1e-6), _LEAST_SIDE, _MOST_SIDE)
    return min(32 * round(wanted / 32), round(_MOST_ENLARGEMENT * max(size)))


def _answers(labels: set[str], scenes: Scenes, settings: Settings) -> Boxes:
    source = scenes.listing.table.source
    if not labels:
        raise RungError(f"No training image of {source} has a box, so there is nothing to learn.")
    if len(labels) > settings.max_classes:
        raise RungError(
            f"The boxes of {source} have {len(labels):,} classes, and the limit is "
            f"{settings.max_classes:,}. Raise it with --set max_classes=N."
        )
    own = dict(zip(scenes.names, scenes.ids, strict=True))
    if labels <= own.keys() and len(set(own.values())) == len(own):
        classes = tuple(name for name in own if name in labels)
        return Boxes(classes, tuple(own[name] for name in classes))
    return Boxes(tuple(sorted(labels)), tuple(range(1, len(labels) + 1)))
