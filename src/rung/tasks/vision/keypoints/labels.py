"""The user's points, or one box an image, whose corners then serve as two points."""

from dataclasses import replace
from typing import Any

from rung.core.errors import RungError, listing
from rung.data.scenes import Annotations, Scenes, kind_of, read_boxes, read_points
from rung.settings import Settings


def scenes_of(source: Any, settings: Settings, known: tuple[str, ...] | None) -> Scenes:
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


def truth_of(annotations: Annotations, count: int) -> dict[str, Any]:
    """One image's size, points and label, as the metrics take them."""
    width, height = annotations.stated or (0, 0)
    points: list[Any] = [point and list(point) for point in annotations.points] or [None] * count
    label = ""
    for box in annotations.boxes:
        points, label = [list(box.corners[:2]), list(box.corners[2:])], box.label
    return {"width": float(width), "height": float(height), "points": points, "label": label}
