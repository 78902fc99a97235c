"""The user's boxes: their classes, the frame that they need, and what is odd about them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.images.decoding import Size
from rung.data.scenes import Annotations, Scenes
from rung.metrics.detection import MAX_OF_A_CLASS, areas
from rung.settings import Settings
from rung.tasks.vision.detect.answers import Boxes

_MIN_SIDE, _MAX_SIDE, _SMALL_OBJECT, _MAX_ENLARGEMENT = 256, 640, 16, 1.25


def truth_of(annotations: Annotations) -> dict[str, Any]:
    """One image's boxes and labels, as the metrics take them."""
    boxes = annotations.boxes
    return {
        "boxes": [list(box.corners) for box in boxes],
        "labels": [box.label for box in boxes],
        "crowds": [place for place, box in enumerate(boxes) if box.crowd],
        "difficult": [place for place, box in enumerate(boxes) if box.difficult],
    }


def side_for(annotations: Sequence[Annotations], size: Size) -> int:
    """The least image side at which a usual object of the smallest class spans about two cells."""
    shares = defaultdict(list)
    for image in annotations:
        width, height = image.stated or size[::-1]
        for box in image.boxes:
            share = abs(areas(box.corners)[0]) / (width * height)
            shares[box.label].append((share * min(size) / max(size)) ** 0.5)
    least = min((np.median(sides) for sides in shares.values()), default=1.0)
    wanted = np.clip(_SMALL_OBJECT / max(least, 1e-6), _MIN_SIDE, _MAX_SIDE)
    return min(32 * round(wanted / 32), round(_MAX_ENLARGEMENT * max(size)))


def answers_for(labels: set[str], scenes: Scenes, settings: Settings) -> Boxes:
    """The target for the training ``labels``, with the source's own COCO ids if it has them."""
    source = scenes.listing.table.source
    if not labels:
        raise RungError(f"No training image of {source} has a box, so there is nothing to learn.")
    if len(labels) > settings.max_classes:
        raise RungError(
            f"The boxes of {source} have {len(labels):,} classes, and the limit is "
            f"{settings.max_classes:,}. Raise it with --set max_classes=N."
        )
    ids = dict(zip(scenes.names, scenes.ids, strict=True))
    if labels <= ids.keys() and len(set(ids.values())) == len(ids):
        classes = tuple(name for name in ids if name in labels)
        return Boxes(classes, tuple(ids[name] for name in classes))
    return Boxes(tuple(sorted(labels)), tuple(range(1, len(labels) + 1)))


def label_warnings(truth: Sequence[Any], classes: Sequence[str]) -> Iterator[Finding]:
    """Warnings of labels that skew the scores: no objects, unseen classes or too many boxes."""
    if not any(
        len(image["boxes"]) > len({*image["crowds"], *image["difficult"]}) for image in truth
    ):
        message = (
            "No image has an object to find, so mAP, precision and recall are undefined. Only "
            "false_boxes_per_image is scored."
        )
        advice = "If the images do hold objects, check where their labels are."
        yield Finding("input", "warning", "labels", message, advice)
    if new := sorted({label for image in truth for label in image["labels"]} - set(classes)):
        message = f"No training image holds {listing(new)}, so those are always missed."
        yield Finding("input", "warning", "classes", message, "Label more images with them.")
    most = (max(Counter(image["labels"]).values(), default=0) for image in truth)
    if full := sum(count > MAX_OF_A_CLASS for count in most):
        message = (
            f"{full:,} image(s) hold over {MAX_OF_A_CLASS} objects of one class. As in COCO, "
            "only so many boxes count, so their scores are too low."
        )
        yield Finding("input", "warning", "objects", message, "Cut them into tiles.")
