"""Points: how they are scored, written and shown."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import listing
from rung.core.exhibits import Score, Scores, TaskFigures
from rung.core.records import Role
from rung.data.outputs import Output
from rung.metrics import Metric, Sums, scores, summed
from rung.metrics.detection import iou_matrix
from rung.metrics.metric import ratio
from rung.metrics.sequences import collector, quotient, share
from rung.targets.structured import StructuredTarget
from rung.task import Examples
from rung.tasks.vision.coco import bbox_and_area, write_coco
from rung.tasks.vision.drawing import WHITE, Pen, colour_of, with_noun

CORNERS = ("top left", "bottom right")
_MAX_SHOWN, _NEAR = 10, 0.1


def as_array(points: Any) -> np.ndarray:
    """``points`` as [points, 2], with NaN for a hidden one."""
    return np.array([point or (np.nan, np.nan) for point in points], float).reshape(-1, 2)


def hull(points: np.ndarray) -> list[float]:
    """The left, top, right and bottom of the box around the visible ``points``."""
    return [*np.nanmin(points, axis=0).tolist(), *np.nanmax(points, axis=0).tolist()]


@dataclass(frozen=True)
class Points(StructuredTarget):
    """The target of keypoint location.

    Truth and predictions hold ``points``, of which a hidden one is ``None``.

    Misses are measured in the distance between the points ``unit``. With ``classes``, the points
    are the corners of one object, which also has a ``label``.
    """

    names: tuple[str, ...]
    unit: tuple[int, int] | None = None
    classes: tuple[str, ...] = ()

    suffixes = (".json",)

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

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        return self.losses(truth, predictions), False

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

    def write(
        self, out: Output, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> None:
        categories: list[dict[str, Any]] = [
            {"id": n, "name": c} for n, c in enumerate(self.classes, 1)
        ]
        categories = categories or [{"id": 1, "name": "object", "keypoints": self.names}]

        def entry(image: Any) -> dict[str, Any]:
            annotation = bbox_and_area(_box(image)) | {"score": 1.0}
            if self.classes:
                return annotation | {"category_id": self.classes.index(image["label"]) + 1}
            triples = [value for x, y in image["points"] for value in (x, y, 2)]
            return annotation | {
                "category_id": 1,
                "keypoints": triples,
                "num_keypoints": len(self.names),
            }

        write_coco(out, examples, rows, predictions, categories, ([entry(p)] for p in predictions))

    def draw(self, pen: Pen, predicted: Any, true: Any | None) -> None:
        if self.classes:
            if true:
                pen.box(_box(true), WHITE, thin=True)
            label = predicted["label"]
            pen.box(_box(predicted), colour_of(self.classes.index(label)), label)
            return
        for place, point in enumerate(predicted["points"]):
            colour = colour_of(place if len(self.names) <= _MAX_SHOWN else 8)
            pen.point(point, colour, true["points"][place] if true else None)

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
