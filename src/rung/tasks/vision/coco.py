"""Predictions as a COCO JSON file, with their images and categories."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rung.data.images.saving import files_for
from rung.data.outputs import Output
from rung.data.scenes.coco import IMAGE_ID, SIGNED
from rung.task import Examples

Entry = dict[str, Any]


def bbox_and_area(corners: Sequence[float]) -> Entry:
    """COCO's ``bbox`` and ``area`` of the box with these corners."""
    left, top, right, bottom = corners
    width, height = round(right - left, 2), round(bottom - top, 2)
    return {"bbox": [left, top, width, height], "area": round(width * height, 2)}


def write_coco(
    out: Output,
    examples: Examples,
    rows: np.ndarray,
    predictions: np.ndarray,
    categories: Sequence[Entry],
    objects: Iterable[Iterable[Entry]],
) -> None:
    """Write predictions as COCO JSON.

    ``objects`` has the annotations of each image. Images keep the ids of a COCO source.
    """
    ids, coco_ids = examples.ids[rows], examples.inputs.listing.table.cells.get(IMAGE_ID)
    numbers = (
        coco_ids.iloc[rows] if coco_ids is not None and coco_ids.is_unique else rows + 1
    ).tolist()
    homes = (path.parent for path in files_for(ids, Path(), ""))
    images = [
        {"id": number, "file_name": (home / Path(str(name)).name).as_posix()}
        | {"width": prediction["width"], "height": prediction["height"]}
        for number, name, home, prediction in zip(numbers, ids, homes, predictions, strict=True)
    ]
    by_image = [
        (image, entry) for image, entries in zip(numbers, objects, strict=True) for entry in entries
    ]
    annotations = [
        {"id": number, "image_id": image, "iscrowd": 0} | entry
        for number, (image, entry) in enumerate(by_image, 1)
    ]
    document = {"images": images, "annotations": annotations, "categories": categories}
    out.write(json.dumps({"info": SIGNED} | document))
