"""Keypoints, or the corners of one object: how they are read, scored, written and drawn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.exhibits import Score, Scores, TaskFigures
from rung.core.records import Role
from rung.core.values import object_array
from rung.data.scenes import Annotations, Scenes, kind_of, read_boxes, read_points
from rung.metrics import Metric, Sums, scores, summed
from rung.metrics.detection import iou_matrix
from rung.metrics.metric import ratio
from rung.metrics.sequences import collector, quotient, share
from rung.settings import Settings
from rung.targets import point_schemes
from rung.targets.drawing import WHITE, Pen, colour_of, with_noun
from rung.targets.scenes import Annotated, DrawnTarget, Entry, bbox_and_area
from rung.task import Examples, Raw, settings_checks

if TYPE_CHECKING:
    from PIL.Image import Image

CORNERS = ("top left", "bottom right")
_MAX_SHOWN, _NEAR = 10, 0.1


def as_array(points: Any) -> np.ndarray:
    """``points`` as [points, 2], with NaN for a hidden one."""
    return np.array([point or (np.nan, np.nan) for point in points], float).reshape(-1, 2)


def hull(points: np.ndarray) -> list[float]:
    """The left, top, right and bottom of the box around the visible ``points``."""
    return [*np.nanmin(points, axis=0).tolist(), *np.nanmax(points, axis=0).tolist()]


def list_points(source: Any, settings: Settings, known: tuple[str, ...] | None) -> Scenes:
    """Points, in the order of the ``known`` names, or else one box an image."""
    if (scenes := read_points(source, settings)) is None:
        if kind_of(source, settings) != "boxes" and known is None:
            raise RungError(
                f"{source} holds no images with keypoints. rung reads COCO JSON, a table with "
                "columns such as nose_x and nose_y, and any layout with one box an image."
            )
        scenes = read_boxes(source, settings, known or ())
        if many := [
            name
            for name, image in zip(scenes.listing.ids, scenes.marks, strict=True)
            if image.boxes[1:]
        ]:
            raise RungError(
                f"{many[0]} has several boxes, and keypoints locate one. Use --task detect."
            )
        return scenes
    counts = {len(image.points) for image in scenes.marks} - {0}
    names = scenes.names or tuple(map(str, range(max(counts, default=0))))
    if counts - {len(names)}:
        raise RungError(
            f"The objects of {source} should each have {len(names)} points, and some have "
            f"{min(counts - {len(names)})}."
        )
    if known is None or names == known:
        return replace(scenes, names=names)
    if set(names) != set(known):
        raise RungError(
            f"{source} has the points {listing(names)}, and training has {listing(known)}."
        )
    order = [names.index(name) for name in known]
    annotations = (
        replace(image, points=tuple(image.points[n] for n in order if image.points))
        for image in scenes.marks
    )
    return replace(scenes, marks=tuple(annotations), names=known)


def _truth_of(annotations: Annotations, count: int) -> dict[str, Any]:
    """One image's size, points and label, as the metrics take them."""
    width, height = annotations.stated or (0, 0)
    points: list[Any] = [point and list(point) for point in annotations.points] or [None] * count
    label = ""
    for box in annotations.boxes:
        points, label = [list(box.corners[:2]), list(box.corners[2:])], box.label
    return {"width": float(width), "height": float(height), "points": points, "label": label}


@dataclass(frozen=True)
class Points(DrawnTarget):
    """The target of keypoint location.

    Truth and predictions hold ``points``, of which a hidden one is ``None``. Misses are measured
    in the distance between the points ``unit``. ``mirror`` has the point that each becomes in a
    mirror image, if that is known. With ``classes``, the points are the corners of one object,
    which also has a ``label``, and ``numbered`` names the classes as YOLO's files number them.
    """

    names: tuple[str, ...]
    unit: tuple[int, int] | None = None
    classes: tuple[str, ...] = ()
    mirror: tuple[int, ...] | None = None
    numbered: tuple[str, ...] = ()

    @classmethod
    def fit(
        cls, raw: Raw[Annotated[Scenes]], train: np.ndarray, settings: Settings
    ) -> tuple[Self, Examples]:
        scenes = raw.content.scenes
        images, names = [scenes.marks[row] for row in train], scenes.names
        if classes := tuple(sorted({box.label for image in images for box in image.boxes})):
            settings_checks.refuse(settings, settings_checks.POINTS, "the corners of a box")
            target = cls(CORNERS, None, classes, (0, 1), names)
        else:
            face = point_schemes.is_face(np.stack([as_array(image.points) for image in images]))
            unit = point_schemes.unit(len(names), face, settings)
            stated = scenes.mirror if settings.mirror_pairs is None else None
            target = cls(names, unit, mirror=stated or point_schemes.mirror(names, face, settings))
        return target, target.encode(raw.examples(), scenes, settings)

    def list_scenes(self, source: Any, settings: Settings) -> Scenes:
        scenes = list_points(source, settings, self.numbered or self.names)
        if any(image.points if self.classes else image.boxes for image in scenes.marks):
            raise RungError(f"This run gives {self.roles()[0].name}, unlike {source}.")
        return scenes

    def encode(self, examples: Examples, annotations: Scenes, settings: Settings) -> Examples:
        truth = (_truth_of(image, len(self.names)) for image in annotations.marks)
        return replace(examples, truth=object_array(truth))

    def span(self, true: Any) -> float:
        """The length by which one image's errors are normalised.

        Without ``unit``, the diagonal of the points' hull or, for a lone point, of the image.
        """
        points = as_array(true["points"])
        if self.unit:
            return float(np.hypot(*(points[self.unit[0]] - points[self.unit[1]]))) or np.nan
        left, top, right, bottom = hull(points)
        return float(
            np.hypot(right - left, bottom - top) or np.hypot(true["width"], true["height"])
        )

    def misses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """The normalised error of each point.

        [images, points], with NaN where there is nothing to measure.
        """
        distances = [
            np.hypot(*(as_array(true["points"]) - predicted["points"]).T) / self.span(true)
            for true, predicted in zip(truth, predictions, strict=True)
        ]
        return np.reshape(distances, (-1, len(self.names)))

    def _means(self, truth: np.ndarray, predictions: np.ndarray, near: bool = False) -> Sums:
        misses = self.misses(truth, predictions)
        seen = np.isfinite(misses).sum(axis=1)
        total = np.nansum(misses <= _NEAR if near else misses, axis=1)
        return Sums.of(np.column_stack([ratio(total, seen, 0.0), seen > 0]))

    def metrics(self) -> dict[str, Metric]:
        metrics = [summed("nme", self._means, quotient, perfect=0.0, higher_is_better=False)]
        if not self.classes:
            metrics.append(share("pck", partial(self._means, near=True), quotient))
        else:
            fit = collector(lambda a, b: (iou_matrix(_box(b), _box(a))[0, 0], 1), 2)
            metrics.append(share("iou", fit, quotient))
        if self.classes[1:]:
            right = collector(lambda a, b: (a["label"] == b["label"], 1), 2)
            metrics.append(share("accuracy", right, quotient))
        return {metric.name: metric for metric in metrics}

    def labelled(self, truth: np.ndarray) -> np.ndarray:
        return np.array([any(image["points"]) for image in truth], bool)

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return self._means(truth, predictions).amounts[:, 0]

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        if self.classes:
            boxes = np.reshape([_box(image) for image in predictions], (-1, 4))
            labels = {
                "prediction": pd.Series([image["label"] for image in predictions], dtype="str")
            }
            return labels | dict(zip(("xmin", "ymin", "xmax", "ymax"), boxes.T, strict=True))
        values = np.reshape([image["points"] for image in predictions], (-1, 2 * len(self.names)))
        names = (f"{name}_{axis}" for name in self.names for axis in "xy")
        points = pd.Series([image["points"] for image in predictions], dtype=object)
        return dict(zip(names, values.T, strict=True)) | {"keypoints": points}

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        labels = [image["label"] or f"{sum(map(bool, image['points']))} points" for image in truth]
        return pd.DataFrame({"label": pd.Series(labels, dtype="str")})

    def roles(self) -> tuple[Role, ...]:
        if self.classes:
            return (Role("one object", "box", listing(self.classes, most=8)),)
        unit = "the diagonal of the box around them"
        if self.unit:
            first, second = (self.names[place] for place in self.unit)
            unit = f"the distance from point {first} to point {second}"
        return (Role(f"{len(self.names)} points", "positions", f"nme is measured in {unit}"),)

    def categories(self) -> list[Entry]:
        categories: list[Entry] = [{"id": n, "name": c} for n, c in enumerate(self.classes, 1)]
        return categories or [{"id": 1, "name": "object", "keypoints": self.names}]

    def objects(self, predicted: Any, results: bool) -> Iterator[tuple[str, Entry]]:
        entry = bbox_and_area(_box(predicted)) | {"score": 1.0}
        if not self.classes:
            triples = [value for x, y in predicted["points"] for value in (x, y, 2)]
            entry |= {"keypoints": triples, "num_keypoints": len(self.names)}
        yield predicted["label"] if self.classes else "object", entry

    def key(self) -> tuple[str, tuple[()]]:
        line = "A white line runs from each of the model's points to its label."
        return "The thin white box is the label." if self.classes else line, ()

    def draw(self, image: "Image", zoom: float, predicted: Any, true: Any | None) -> "Image":
        pen = Pen(image, zoom)
        if self.classes:
            if true:
                pen.box(_box(true), WHITE, thin=True)
            label = predicted["label"]
            pen.box(_box(predicted), colour_of(self.classes.index(label)), label)
        else:
            for place, point in enumerate(predicted["points"]):
                colour = colour_of(place if len(self.names) <= _MAX_SHOWN else 8)
                pen.point(point, colour, true["points"][place] if true else None)
        return image

    def analysis(
        self, truth: np.ndarray, predictions: np.ndarray, groups: np.ndarray | None
    ) -> TaskFigures:
        misses, nme = self.misses(truth, predictions), self.metrics()["nme"]
        seen = np.isfinite(misses)
        sums = (
            Sums.of(np.column_stack(pair))
            for pair in zip(np.nan_to_num(misses).T, seen.T, strict=True)
        )
        metrics = {
            str(n): replace(nme, collect=lambda *_, totals=part: totals)
            for n, part in enumerate(sums)
        }
        estimates = scores(metrics, truth, predictions, groups=groups)
        worst = sorted(estimates, key=lambda n: -estimates[n].value)[:_MAX_SHOWN]
        rows = tuple(
            Score(
                with_noun("point", self.names[n]), f"{seen[:, n].sum():,} in dev", estimates[str(n)]
            )
            for n in map(int, worst)
        )
        title = "Dev error of the points that are missed by most"
        return TaskFigures((Scores(title, rows, False),) if rows else ())


def _box(image: Any) -> list[float]:
    return hull(as_array(image["points"]))
