"""Boxes: how they are scored, written and shown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from rung.core.errors import listing
from rung.core.exhibits import Exhibit, Score, Scores, TaskFigures
from rung.core.records import Estimate, Finding, Role
from rung.data.outputs import Output
from rung.metrics import Decision, Metric, detection, estimate, summed
from rung.metrics.detection_errors import KINDS, costs, mistakes_at
from rung.metrics.sequences import collector, quotient
from rung.targets.structured import StructuredTarget
from rung.task import Examples
from rung.tasks.vision.coco import bbox_and_area, write_coco
from rung.tasks.vision.drawing import WHITE, Pen, colour_of

_THRESHOLDS = np.append([0.01, 0.02, 0.03], np.arange(2, 39) / 40)
_MAX_SHOWN, _MAX_NAMED, _NOTICED = 20, 12, 0.02
_HALF = detection.OVERLAPS[:1]
_ADVICE = {
    "missed": "If those objects are small, raise --set image_size. Otherwise label more like them.",
    "background": "Look at the worst images: objects that nobody labelled count as background. "
    "If the boxes are truly wrong, add images that hold no object.",
    "wrong class": "Check that the classes are labelled alike everywhere, and add examples of "
    "those that are mixed up.",
    "badly placed": "Check that the labels' boxes are drawn tightly and alike, or train longer.",
    "duplicate": "Lower --set nms_iou, which `predict` and `evaluate` also take.",
}


@dataclass(frozen=True)
class Boxes(StructuredTarget):
    """The target of object detection.

    ``ids`` are the classes' numbers in COCO JSON. A box that reaches ``threshold`` is *sure*.
    """

    classes: tuple[str, ...]
    ids: tuple[int, ...]
    threshold: float = 0.5

    suffixes = (".json",)

    def decided(self, decision: Decision) -> Self:
        return replace(self, threshold=decision.rule(0).threshold)

    def metrics(self) -> dict[str, Metric]:
        false = summed(
            "false_boxes_per_image",
            collector(self._false_boxes, 2),
            quotient,
            perfect=0.0,
            higher_is_better=False,
        )
        false = replace(false, exposure=lambda sums: sums.amounts[:, 1])
        return detection.detection_metrics(self.threshold) | {false.name: false}

    def _counts(self, true: Any, predicted: Any) -> tuple[int, int, int]:
        """One image's hits and false boxes among the sure ones, and its true boxes."""
        sure = {key: predicted[key][: self.sure(predicted)] for key in ("boxes", "labels")}
        matched = detection.match(true, sure, _HALF)
        hits, false = (int(np.sum(matched.fates == f)) for f in (detection.HIT, detection.FALSE))
        return hits, false, int(matched.wanted.sum())

    def _false_boxes(self, true: Any, predicted: Any) -> tuple[int, int]:
        return self._counts(true, predicted)[1], 1

    has_threshold = True

    def thresholds(self, truth: np.ndarray, predictions: np.ndarray) -> Sequence[float]:
        curves = detection.collect(truth, predictions, _HALF)
        f1 = np.nan_to_num([detection.f1_at(curves, threshold) for threshold in _THRESHOLDS])
        return _THRESHOLDS[np.lexsort((np.abs(_THRESHOLDS - 0.5), -f1))].tolist()

    def described(self, truth: np.ndarray, predictions: np.ndarray) -> str:
        return (
            f"Boxes are counted and drawn from a score of {self.threshold:g}, which was chosen on "
            "dev. Precision, recall and F1 rest on it, and mAP on all boxes."
        )

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """One less the image's own average precision or, with no object, its highest score."""

        def loss(true: Any, predicted: Any) -> float:
            matched = detection.match(true, predicted, _HALF)
            hits = matched.fates[matched.fates != detection.IGNORED]
            if not matched.wanted.any():
                return max(predicted["scores"], default=0.0) * bool(len(hits))
            return 1 - hits @ (hits.cumsum() / np.arange(1, len(hits) + 1)) / matched.wanted.sum()

        return np.array([loss(*pair) for pair in zip(truth, predictions, strict=True)])

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        """One less the F1 of each image's sure boxes."""
        hits, false, wanted = collector(self._counts, 3)(truth, predictions).amounts.T
        return (wanted - hits + false) / np.maximum(wanted + hits + false, 1), True

    def sure(self, predicted: Any) -> int:
        """How many of an image's boxes reach the threshold. They come first."""
        return sum(score >= self.threshold for score in predicted["scores"])

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        counted = [_format_counts(image["labels"][: self.sure(image)]) for image in predictions]
        columns: dict[str, Any] = {"prediction": pd.Series(counted, dtype="str")}
        columns["objects"] = np.array([self.sure(image) for image in predictions], int)
        for key in ("boxes", "labels", "scores"):
            columns[key] = pd.Series([image[key] for image in predictions], dtype=object)
        return columns

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(
            {"label": pd.Series([_format_counts(t["labels"]) for t in truth], dtype="str")}
        )

    def roles(self) -> tuple[Role, ...]:
        return (Role("objects", "boxes", listing(self.classes, most=8)),)

    def write(
        self, out: Output, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> None:
        numbers = dict(zip(self.classes, self.ids, strict=True))
        objects = (
            [
                {"category_id": numbers[label], "score": score} | bbox_and_area(box)
                for box, label, score in zip(
                    image["boxes"], image["labels"], image["scores"], strict=True
                )
            ]
            for image in predictions
        )
        categories = [{"id": number, "name": name} for name, number in numbers.items()]
        write_coco(out, examples, rows, predictions, categories, objects)

    def draw(self, pen: Pen, predicted: Any, true: Any | None) -> None:
        for box in true["boxes"] if true else ():
            pen.box(box, WHITE, thin=True)
        sure, named = self.sure(predicted), set()
        for box, label, score in zip(
            predicted["boxes"][:sure], predicted["labels"], predicted["scores"], strict=False
        ):
            # Among many boxes in a small picture, each class is named once.
            captioned = not true or sure <= _MAX_NAMED // 2 or label not in named
            words = f"{label} {score:.2f}" if captioned else ""
            pen.box(box, colour_of(self.classes.index(label)), words)
            named.add(label)

    def analysis(
        self, truth: np.ndarray, predictions: np.ndarray, groups: np.ndarray | None
    ) -> TaskFigures:
        """Figures of the dev mAP by kind of mistake, by class and by object size."""
        curves = detection.collect(truth, predictions, _HALF)
        if not curves.by_class:
            return TaskFigures()

        def scored(name: str, subset: detection.Curves) -> Score:
            metric = detection.mean_precision(name, lambda *_: subset)
            count = sum(len(curve.owners) for curve in subset.by_class.values())
            return Score(
                name, f"{count:,} in dev", estimate(metric, truth, predictions, groups=groups)
            )

        names = sorted(curves.by_class, key=lambda name: -len(curves.by_class[name].owners))
        classes = tuple(
            scored(name, detection.of_class(curves, name)) for name in names[:_MAX_SHOWN]
        )
        gather = partial(detection.collect, truth, predictions, _HALF)
        by_size = {name: gather(size) for name, size in detection.SIZES.items()}
        sizes = tuple(scored(name, subset) for name, subset in by_size.items() if subset.by_class)
        lost = costs(truth, predictions, groups)
        pairs = zip(truth, predictions, strict=True)
        counts = sum((mistakes_at(*pair, self.threshold) for pair in pairs), Counter[str]())
        kinds = tuple(Score(k, f"{counts[k]:,} at the threshold", lost[k]) for k in KINDS)
        exhibits: list[Exhibit] = [
            Scores(
                "What each kind of mistake costs in dev mAP@0.5",
                kinds,
                True,
                "The costs add up to all that is lost.",
            ),
            Scores("Dev AP@0.5 of each class", classes, True),
            Scores(
                "Dev mAP@0.5 by object size",
                sizes,
                True,
                "Small is under 32 × 32 pixels of the original image, and large is over 96 × 96.",
            ),
        ]
        return TaskFigures(tuple(exhibits), tuple(_costliest(lost)))


def _costliest(lost: dict[str, Estimate]) -> Iterator[Finding]:
    kind, total = max(lost, key=lambda k: lost[k].value), sum(cost.value for cost in lost.values())
    if lost[kind].value >= _NOTICED:
        parts = sorted(lost.items(), key=lambda item: -item[1].value)
        split = ", ".join(f"{name} {100 * max(cost.value, 0):.1f}" for name, cost in parts)
        message = f"Dev mAP@0.5 loses {100 * total:.1f} points: {split}."
        yield Finding("weak-slice", "note", kind, message, _ADVICE[kind])


def _format_counts(labels: Sequence[str]) -> str:
    return ", ".join(f"{n} {label}" for label, n in Counter(labels).most_common()) or "nothing"
