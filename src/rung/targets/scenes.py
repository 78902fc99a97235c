"""What the targets on whole images share: boxes, masks, points and identities."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from rung.core.exhibits import TaskFigures
from rung.data.images.saving import files_for
from rung.data.outputs import Output
from rung.data.scenes import Scenes
from rung.data.scenes.coco import SIGNED
from rung.data.scenes.documents import IMAGE_ID
from rung.settings import Settings
from rung.targets.drawing import Colour
from rung.targets.structured import StructuredTarget
from rung.task import Examples, State

if TYPE_CHECKING:
    from PIL.Image import Image

Entry = dict[str, Any]
ScenesT = TypeVar("ScenesT", bound=Scenes)

RESULTS = "results.json"
"""How COCO ends the name of a file of results."""


@dataclass(frozen=True, eq=False)
class Annotated(Generic[ScenesT]):
    """What a target reads of ``Raw.content``: the annotations, in the upright images' pixels."""

    scenes: ScenesT


class SceneTarget(StructuredTarget):
    """A target that is annotated on whole images."""

    @classmethod
    def restore(cls, state: State) -> Self:
        """A released run has some of the fields beside the target's own key."""
        return super().restore(State({"answers": {**state.data, **state.data["answers"]}}))


class DrawnTarget(SceneTarget):
    """A target that is drawn onto its image, and written as COCO JSON."""

    suffixes: ClassVar[tuple[str, ...]] = (".json",)

    @abstractmethod
    def list_scenes(self, source: Any, settings: Settings) -> Scenes:
        """List a source other than training's, with its annotations."""

    @abstractmethod
    def draw(self, image: "Image", zoom: float, predicted: Any, true: Any | None) -> "Image":
        """``image``, which is ``zoom`` times its own size, with the prediction and any truth."""

    @abstractmethod
    def key(self) -> tuple[str, tuple[tuple[str, Colour], ...]]:
        """How to read the drawing of a labelled image: a sentence, and any named colours."""

    @abstractmethod
    def analysis(
        self, truth: np.ndarray, predictions: np.ndarray, groups: np.ndarray | None
    ) -> TaskFigures:
        """The report's figures of these dev predictions."""

    @abstractmethod
    def categories(self) -> list[Entry]:
        """COCO's categories, each with an ``id`` and a ``name``."""

    @abstractmethod
    def objects(self, predicted: Any, results: bool) -> Iterable[tuple[str, Entry]]:
        """The category's name and the COCO annotation of each object in one image."""

    def write(
        self, out: Output, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> None:
        """Write a COCO data set or, under a name that ends as ``RESULTS``, a list of results.

        Images and categories keep the ids of a COCO source.
        """
        scenes: Scenes = examples.inputs.scenes
        ids, coco_ids = examples.ids[rows], scenes.listing.table.cells.get(IMAGE_ID)
        is_coco = coco_ids is not None and coco_ids.is_unique
        numbers = (coco_ids.iloc[rows] if coco_ids is not None and is_coco else rows + 1).tolist()
        categories = {category["name"]: category for category in self.categories()}
        given = dict(zip(scenes.names, scenes.ids, strict=False))
        if is_coco and given.keys() & categories.keys():
            spare = count(max(given.values()) + 1)
            for name, category in categories.items():
                category["id"] = given[name] if name in given else next(spare)
        results = out.path.name.lower().endswith(RESULTS)
        objects = [
            {"image_id": number, "category_id": categories[name]["id"]} | entry
            for number, predicted in zip(numbers, predictions, strict=True)
            for name, entry in self.objects(predicted, results)
        ]
        if results:
            out.write(json.dumps([{"score": 1.0} | entry for entry in objects]))
            return
        homes = (path.parent for path in files_for(ids, Path(), ""))
        images = [
            {"id": number, "file_name": (home / Path(str(name)).name).as_posix()}
            | {"width": predicted["width"], "height": predicted["height"]}
            for number, name, home, predicted in zip(numbers, ids, homes, predictions, strict=True)
        ]
        annotations = [{"id": n, "iscrowd": 0} | entry for n, entry in enumerate(objects, 1)]
        document = {"info": SIGNED, "images": images, "annotations": annotations}
        out.write(json.dumps(document | {"categories": [*categories.values()]}))


def bbox_and_area(corners: Sequence[float]) -> Entry:
    """COCO's ``bbox`` and ``area`` of the box with these corners."""
    left, top, right, bottom = corners
    width, height = round(right - left, 2), round(bottom - top, 2)
    return {"bbox": [left, top, width, height], "area": round(width * height, 2)}
