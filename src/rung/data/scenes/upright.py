"""Annotations moved to the pixels of the upright image, which rung decodes and predicts in."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rung.core.records import Finding
from rung.data.images.medium import Picture
from rung.data.images.opening import ORIENTATION, header
from rung.data.media.listing import Listing
from rung.data.scenes.record import RELATIVE, Annotations, Box, count_note
from rung.settings import Reading

_NOTES = {
    "turned": (
        "images were annotated before their EXIF rotation, so their marks are turned",
        "note",
    ),
    "scaled": ("images are not of the annotated size, so their marks are scaled to fit", "warning"),
    "clipped": ("boxes reach outside their image, and are clipped", "note"),
    "empty": ("boxes have no area in their image, and are dropped", "note"),
    "repeated": ("boxes repeat another exactly, and are dropped", "note"),
}


def annotation_orientation(picture: Picture, stated: Sequence[float], size: Sequence[float]) -> int:
    """The image's EXIF orientation, if it was annotated at the ``stated`` size without it, or 1."""
    if size[0] == size[1] or tuple(stated) != tuple(size)[::-1]:
        return 1
    with header(picture, "The image", Reading().max_pixels) as image:
        orientation = image.getexif().get(ORIENTATION)
    return orientation if orientation in (5, 6, 7, 8) else 1


def _transform(
    points: np.ndarray, annotations: Annotations, size: np.ndarray, orientation: int
) -> np.ndarray:
    """``points`` are [..., 2]."""
    if orientation == 1:
        return points * size / annotations.stated if annotations.stated else points
    points = points[..., ::-1]
    return np.where([orientation in (6, 7), orientation in (7, 8)], size - points, points)


def make_upright(
    images: Listing, annotations: Sequence[Annotations], sizes: np.ndarray
) -> tuple[list[Annotations], list[Finding]]:
    """Rotate, scale and clip annotations to fit the decoded images, with notes on what changed.

    ``sizes`` are those of the decoded images. One that could not be read keeps no annotations.
    """
    events: dict[str, list[str]] = defaultdict(list)
    settled = []
    for name, picture, given, size in zip(
        images.ids, images.items, annotations, sizes, strict=True
    ):
        if np.isnan(size).any():
            settled.append(Annotations())
            continue
        size, turn = size.astype(float), 1
        if given.stated not in (None, RELATIVE, tuple(size)) and (given.boxes or given.points):
            turn = annotation_orientation(picture, given.stated or (), size)
            events["turned" if turn > 1 else "scaled"].append(name)
        boxes: dict[Box, None] = {}
        for box in given.boxes:
            ends = np.sort(_transform(np.reshape(box.corners, (2, 2)), given, size, turn), axis=0)
            inside = ends.clip(0, size).round(2)
            zoom = size.prod() / np.prod(given.stated or size)
            area = None if box.area is None else float(box.area * zoom)
            kept = replace(box, corners=tuple(inside.ravel().tolist()), area=area)
            if (inside[1] <= inside[0]).any():
                events["empty"].append(name)
            elif kept in boxes:
                events["repeated"].append(name)
            else:
                if np.abs(inside - ends).max() > 0.5:
                    events["clipped"].append(name)
                boxes[kept] = None
        points = tuple(
            point and tuple(_transform(np.array(point), given, size, turn).round(3).tolist())
            for point in given.points
        )
        settled.append(replace(given, boxes=tuple(boxes), points=points, stated=tuple(size)))
    many = len(events["empty"]) > 0.05 * sum(len(given.boxes) for given in annotations)
    notes = []
    for event, (what, severity) in _NOTES.items():
        grave = severity == "warning" or (event == "empty" and many)
        notes += count_note(
            images.table.source, events[event], what, "warning" if grave else "note"
        )
    return settled, notes
