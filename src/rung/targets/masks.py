"""Masks, the target of semantic segmentation: how they are read, scored, written and drawn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from rung.core import progress
from rung.core.errors import RungError, listing
from rung.core.exhibits import Heatmap, Score, Scores, TaskFigures
from rung.core.records import Finding, Role
from rung.core.values import object_array
from rung.data.images.saving import files_for, save_images
from rung.data.outputs import Output
from rung.data.scenes import Scenes, read_masks
from rung.data.scenes.masks import (
    VOID,
    Legend,
    MaskStats,
    format_mask_value,
    read_values,
    reconcile_masks,
)
from rung.metrics import Metric, masks, scores
from rung.metrics.metric import ratio
from rung.metrics.sequences import share
from rung.settings import Settings
from rung.targets.drawing import BLACK, Colour, colour_of, side_by_side, with_noun
from rung.targets.scenes import Annotated, DrawnTarget, Entry, bbox_and_area
from rung.task import Examples, Raw

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_SHOWN, _MAX_NAMED, _TINT = 20, 3, 0.55


@dataclass(frozen=True, eq=False, kw_only=True)
class CountedMasks(Scenes):
    """Scenes with the ``stats`` of each mask, and the ``faults`` of any that cannot be read."""

    stats: list[MaskStats]
    faults: dict[int, str]

    @classmethod
    def of(cls, scenes: Scenes, settings: Settings) -> Self:
        stats, faults = [MaskStats() for _ in scenes.marks], dict[int, str]()
        for row, values, palette in _each_mask(scenes, settings, faults):
            stats[row] = MaskStats.of(scenes.marks[row].mask, values, palette)
        stats = reconcile_masks(stats, settings, scenes.listing.table.source)
        return cls(**vars(scenes), stats=stats, faults=faults)


def _each_mask(
    scenes: Scenes, settings: Settings, faults: dict[int, str]
) -> Iterator[tuple[int, np.ndarray, dict[int, int]]]:
    """The row, values and palette of each mask that can be read. ``faults`` gains the others."""
    for row, (picture, marks) in enumerate(zip(scenes.listing.items, scenes.marks, strict=True)):
        if marks.mask is not None and marks.stated:
            width, height = map(int, marks.stated)
            try:
                yield row, *read_values(marks.mask, picture, (width, height), settings)
            except RungError as error:
                faults[row] = str(error)
        progress.advance("Reading masks", row + 1, len(scenes.marks))


@dataclass(frozen=True)
class Masks(DrawnTarget):
    """The target of semantic segmentation.

    Truth and predictions hold a ``mask`` of the image's own size, and classes' ``shares``.
    """

    classes: tuple[str, ...]
    legend: Legend

    suffixes = ("", ".json")

    @classmethod
    def fit(
        cls, raw: Raw[Annotated[CountedMasks]], train: np.ndarray, settings: Settings
    ) -> tuple[Self, Examples]:
        scenes = raw.content.scenes
        stats, source = [scenes.stats[row] for row in train], scenes.listing.table.source
        legend, notes = Legend.fit(stats, scenes.legend, settings, source)
        names = settings.class_names or legend.names(scenes.legend)
        if len(set(names)) != len(legend.values) or len(names) != len(legend.values):
            raise RungError(
                f"class_names has {len(set(names))} different names, and the training masks hold "
                f"{len(legend.values)} classes: "
                f"{listing(map(format_mask_value, legend.values), most=30)}. "
                "Leave a void value out with --ignore."
            )
        target, prior = cls(names, legend), raw.prior
        if prior and prior.agrees(settings, "ignore", "class_names"):
            # The first release read JPEG, instances and files of class names in another way.
            stored = cls.restore(prior.state)
            target, notes = stored, notes if stored == target else []
        examples = target.encode(raw.examples(), scenes, settings)
        return target, replace(examples, notes=(*examples.notes, *notes))

    def list_scenes(self, source: Any, settings: Settings) -> Scenes:
        return read_masks(
            source, settings, dict(zip(self.legend.values, self.classes, strict=True))
        )

    def encode(self, examples: Examples, annotations: Scenes, settings: Settings) -> Examples:
        truth, faults = object_array({} for _ in annotations.marks), dict[int, str]()
        source, unknown = annotations.listing.table.source, set[int]()
        for row, values, palette in _each_mask(annotations, settings, faults):
            classes, others = self.legend.classes(self.legend.respelled(values, palette))
            truth[row], unknown = self.value(classes), unknown | others
        notes = []
        if unknown:
            message = (
                f"Masks outside training hold {listing(map(format_mask_value, sorted(unknown)))}, "
                "which no training mask does. Those pixels are not scored."
            )
            notes.append(Finding("input", "warning", source, message))
        errors = {**examples.errors, **faults}
        return replace(examples, truth=truth, errors=errors, notes=(*examples.notes, *notes))

    def value(self, classes: np.ndarray) -> dict[str, Any]:
        """A truth or a prediction, from an array with each pixel's class."""
        counts = np.bincount(classes.ravel(), minlength=VOID + 1)[: len(self.classes)]
        (height, width), shares = classes.shape, (counts / classes.size).round(6).tolist()
        return {
            "width": width,
            "height": height,
            "mask": masks.pack_mask(classes),
            "shares": shares,
        }

    def metrics(self) -> dict[str, Metric]:
        return masks.mask_metrics(len(self.classes))

    def labelled(self, truth: np.ndarray) -> np.ndarray:
        return np.array([bool(image) and any(image["shares"]) for image in truth], bool)

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """The share of each image's pixels that are wrong."""
        amounts = masks.pixel_counts(len(self.classes), truth, predictions).amounts
        right, true, _ = (part.sum(axis=1) for part in np.split(amounts, 3, axis=1))
        return 1 - ratio(right, true, 1.0)

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        return self.losses(truth, predictions), True

    def _summary(self, image: Any) -> str:
        order = np.argsort(image["shares"], kind="stable")[::-1][:_MAX_NAMED]
        largest = ((with_noun("class", self.classes[n]), image["shares"][n]) for n in order)
        return ", ".join(f"{name}: {part:.0%}" for name, part in largest if part)

    def _regions(self, image: Any) -> Iterator[tuple[int, np.ndarray]]:
        mask = masks.unpack_mask(image["mask"])
        return ((int(place), mask == place) for place in np.unique(mask))

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        regions = [
            [
                {"label": self.classes[n]} | masks.run_lengths(inside)
                for n, inside in self._regions(image)
            ]
            for image in predictions
        ]
        shares = np.reshape([image["shares"] for image in predictions], (-1, len(self.classes)))
        return {
            "prediction": pd.Series([self._summary(image) for image in predictions], dtype="str"),
            **{
                f"share_{name}": column for name, column in zip(self.classes, shares.T, strict=True)
            },
            "masks": pd.Series(regions, dtype=object),
        }

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(
            {"label": pd.Series([self._summary(image) for image in truth], dtype="str")}
        )

    def roles(self) -> tuple[Role, ...]:
        detail = listing(self.classes, most=12)
        if self.classes == tuple(map(format_mask_value, self.legend.values)):
            detail += "; the setting class_names names them"
        return (Role("each pixel's class", "mask", detail),)

    def write(
        self, out: Output, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> None:
        if out.path.suffix.lower() == ".json":
            super().write(out, examples, rows, predictions)
        else:
            images = (self.legend.image(masks.unpack_mask(image["mask"])) for image in predictions)
            save_images(images, files_for(examples.ids[rows], out.path, ".png"), out.overwrite)

    def categories(self) -> list[Entry]:
        return [{"id": n, "name": name} for n, name in enumerate(self.classes)]

    def objects(self, predicted: Any, results: bool) -> Iterator[tuple[str, Entry]]:
        """A result has no box, since ``loadRes`` would take the area from that."""
        for place, inside in self._regions(predicted):
            ys, xs = (np.flatnonzero(inside.any(axis)).tolist() for axis in (1, 0))
            box = {} if results else bbox_and_area((xs[0], ys[0], xs[-1] + 1, ys[-1] + 1))
            outline = {"segmentation": masks.run_lengths(inside), "area": int(inside.sum())}
            yield self.classes[place], box | outline

    def key(self) -> tuple[str, tuple[tuple[str, Colour], ...]]:
        hint = "In each pair the label comes first, with void in black, and then the model's mask."
        colours = zip(self.classes, self.colours(), strict=True)
        return hint, tuple((name, colour) for name, colour in colours if colour)

    def draw(self, image: "Image", zoom: float, predicted: Any, true: Any | None) -> "Image":
        drawn = self._tint(image, predicted["mask"])
        if true is None:
            return drawn
        return side_by_side(self._tint(image, true["mask"]), drawn, image.width >= image.height)

    def colours(self) -> list[Colour | None]:
        """Each class's colour.

        The user's own, if the masks have any. Of two classes, the first is left clear.
        """
        palette: list[Colour | None] = [
            self.legend.colour(n) or colour_of(n) for n in range(len(self.classes))
        ]
        return [None, palette[1]] if len(palette) == 2 else palette

    def _tint(self, image: "Image", mask: str) -> "Image":
        """``image`` with the classes' colours laid over it."""
        from PIL import Image

        small = Image.fromarray(masks.unpack_mask(mask)).resize(
            image.size, Image.Resampling.NEAREST
        )
        table = np.zeros((VOID + 1, 4), np.uint8)
        table[VOID] = (*BLACK, 255)
        for place, colour in enumerate(self.colours()):
            table[place] = (*colour, round(255 * _TINT)) if colour else 0
        tint = Image.fromarray(table[np.asarray(small)])
        return Image.alpha_composite(image.convert("RGBA"), tint).convert("RGB")

    def analysis(
        self, truth: np.ndarray, predictions: np.ndarray, groups: np.ndarray | None
    ) -> TaskFigures:
        """Figures of each class's dev IoU, and the confusion matrix of pixels."""
        count = len(self.classes)
        pairs = zip(truth, predictions, strict=True)
        each_image = (masks.confusion(a["mask"], b["mask"], count) for a, b in pairs)
        pixels = sum(each_image, np.zeros((count, count)))
        true = pixels.sum(axis=1)
        shown = [n for n in np.argsort(-true, kind="stable")[:_MAX_SHOWN] if true[n]]
        collect = partial(masks.pixel_counts, count)
        metrics = [
            share(str(n), collect, lambda s, n=n: masks.class_ious(s)[..., n])  # type: ignore[misc]
            for n in shown
        ]
        estimates = scores(metrics, truth, predictions, groups=groups)
        notes = (f"{true[n] / true.sum():.1%} of pixels" for n in shown)
        rows = tuple(
            Score(with_noun("class", self.classes[n]), note, estimates[str(n)])
            for n, note in zip(shown, notes, strict=True)
        )
        names = tuple(self.classes[n] for n in shown)
        values = tuple(map(tuple, (pixels[shown][:, shown] / true[shown, None]).tolist()))
        title = "Where each class's dev pixels go, in per cent"
        confusion = Heatmap(title, names, names, values, ("label", "model"), private=False)
        return TaskFigures((Scores("Dev IoU of each class", rows, True), confusion))
