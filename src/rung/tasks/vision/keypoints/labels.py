"""The user's points, or one box an image, whose corners then serve as two points."""

from dataclasses import replace
from typing import Any

from rung.data.scenes import Annotations, Scenes, kind_of, read_boxes, read_points
from rung.errors import RungError, listing
from rung.settings import Settings


def scenes_of(source: Any, settings: Settings, known: tuple[str, ...] | None) -> Scenes:
    """Points, in the order of the ``known`` names, or else one box an image."""
    if (found := read_points(source, settings)) is None:
        if kind_of(source, settings) != "boxes" and known is None:
            raise RungError(
                f"{source} holds no images with keypoints. rung reads COCO JSON, a table with "
                "columns such as nose_x and nose_y, and any layout with one box an image."
            )
        found = read_boxes(source, settings, known or ())
        if many := [
            name for name, one in zip(found.listing.ids, found.marks, strict=True) if one.boxes[1:]
        ]:
            raise RungError(
                f"{many[0]} has several boxes, and keypoints locate one. Use --task detect."
            )
        return found
    counts = {len(one.points) for one in found.marks} - {0}
    names = found.names or tuple(map(str, range(max(counts, default=0))))
    if counts - {len(names)}:
        raise RungError(
            f"The objects of {source} should each have {len(names)} points, and some have "
            f"{min(counts - {len(names)})}."
        )
    if known is None or names == known:
        return replace(found, names=names)
    if set(names) != set(known):
        raise RungError(
            f"{source} has the points {listing(names)}, and training has {listing(known)}."
        )
    order = [names.index(name) for name in known]
    marks = (
        replace(one, points=tuple(one.points[n] for n in order if one.points))
        for one in found.marks
    )
    return replace(found, marks=tuple(marks), names=known)


def truth_of(marks: Annotations, count: int) -> dict[str, Any]:
    width, height = marks.stated or (0, 0)
    points: list[Any] = [point and list(point) for point in marks.points] or [None] * count
    label = ""
    for box in marks.boxes:
        points, label = [list(box.corners[:2]), list(box.corners[2:])], box.label
    return {"width": float(width), "height": float(height), "points": points, "label": label}
