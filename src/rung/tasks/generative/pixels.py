"""Images as a generative model sees them: a bit for each pixel of each channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter
from torch import Tensor

from rung.core.errors import RungError
from rung.core.records import Role, Shown
from rung.data.images import IMAGES, Listing, sample_image_stats
from rung.data.images.augment import augment
from rung.data.images.statistics import fit_tones
from rung.data.input_spec import InputSpec
from rung.inputs import file_dataset
from rung.inputs.image import image_stats
from rung.inputs.image.input_config import Squares, choose_resize
from rung.nets.generative.units import BernoulliUnits
from rung.settings import Recipe, Settings
from rung.targets import labelled
from rung.task import Examples, PriorRun, Raw, Sources
from rung.tasks.generative.labels import labels_of

_SIDES = {1: 48, 3: 32}
"""By channels. Dense layers learn little more from larger images."""
_MAX_VALUES = 3 * 128 * 128


@dataclass(frozen=True)
class Pixels(Squares):
    """Images as the input of a generative model.

    ``label`` is the column of labels, if there is one. The inputs are ``Decoded``.
    """

    binary: bool
    label: str | None
    kind: Literal["images"] = "images"

    @staticmethod
    def read(sources: Sources, settings: Settings) -> Raw:
        main, label = _list_training(sources.data, settings)
        listings = [main, *(_list_later(part, label, settings) for _, part in sources.parts()[1:])]
        given, kept, notes = file_dataset.given_parts(sources, listings)
        medium, whole = (
            Pixels._choose(main, label, settings, sources.prior),
            file_dataset.concat_listings(listings),
        )
        decoded = medium.decode(whole, settings)
        kept[list(decoded.errors)] = False
        notes += [note for files in listings for note in files.notes]
        notes += file_dataset.unreadable_notes(decoded.errors, whole, labelled=True)
        tables, time = [files.table for files in listings], settings.time
        examples = Examples(decoded, whole.ids, labels_of(tables, label), errors=decoded.errors)
        return Raw(
            PixelFiles(medium, examples),
            kept,
            given,
            groups=labelled.groups(tables, settings),
            times=labelled.times_of(tables, time, kept & (given == 0)) if time else None,
            digests=decoded.digests,
            notes=tuple(notes),
        )

    @classmethod
    def _choose(
        cls, main: Listing, label: str | None, settings: Settings, prior: PriorRun | None
    ) -> Self:
        if prior and prior.agrees(settings, "image_size", "resize", "binarize"):
            return TypeAdapter(cls).validate_python(prior.state.data)
        seen = sample_image_stats(main)
        channels = 1 if seen.grey else 3
        size = settings.image_size or max(min(seen.long_side, _SIDES[channels]), 4)
        if channels * size**2 > _MAX_VALUES:
            most = int((_MAX_VALUES / channels) ** 0.5)
            raise RungError(f"These models are dense, so image_size is at most {most}, not {size}.")
        resize, tones = choose_resize(seen, settings), fit_tones(main, settings)
        return cls(size, channels, settings.binarize, label, resize=resize, tones=tones)

    def examples(
        self, source: Any, scored: bool, keep: Sequence[str], settings: Settings
    ) -> Examples:
        if scored:
            file_dataset.check_one_set(files := _list_later(source, self.label, settings))
        else:
            files = file_dataset.list_unlabelled(IMAGES, source, keep, settings)
        decoded, table = self.decode(files, settings), files.table
        return Examples(
            decoded,
            files.ids,
            labels_of([table], self.label) if scored else None,
            groups=labelled.groups([table], settings),
            kept={name: table.cells[name] for name in keep},
            errors=decoded.errors,
            notes=(*files.notes, *file_dataset.unreadable_notes(decoded.errors, files, scored)),
        )

    def units(self) -> BernoulliUnits:
        return BernoulliUnits(self.channels * self.size**2)

    def input_spec(self) -> InputSpec:
        return InputSpec("image")

    def roles(self) -> tuple[Role, ...]:
        name = f"{self.size} × {self.size} {'grey' if self.channels == 1 else 'colour'} pixels"
        return (Role(name, "image", "each on or off" if self.binary else "each a chance"),)

    @property
    def scale(self) -> dict[str, Any]:
        return {"image_size": (self.size, self.channels), "binarize": self.binary}

    def values(
        self, examples: Examples, rows: np.ndarray, varied: tuple[Recipe, torch.Generator] | None
    ) -> Tensor:
        return self.values_of(torch.from_numpy(examples.inputs.pixels[rows]), varied)

    def values_of(
        self, images: Tensor, varied: tuple[Recipe, torch.Generator | None] | None
    ) -> Tensor:
        """The visible units of uint8 ``images``, on their device."""
        values = (augment(images, *varied) if varied else images / 255).flatten(1)
        return values.gt_(0.5) if self.binary else values

    def kept(self, logits: Tensor, scored: bool) -> Tensor:
        """What a prediction holds of its reconstruction. A run stores no pixels."""
        return logits[:, :0] if scored else logits.sigmoid()

    def images(self, values: np.ndarray) -> np.ndarray:
        """From ``[n, width]`` in 0 to 1 to uint8 ``[n, side, side]``, or with colours last."""
        whole = (255 * np.nan_to_num(values).clip(0, 1)).round().astype(np.uint8)
        whole = whole.reshape(-1, self.channels, self.size, self.size)
        return whole[:, 0] if self.channels == 1 else whole.transpose(0, 2, 3, 1)

    def samples(self, logits: Tensor) -> np.ndarray:
        """Each pixel's chance, which looks better than a toss of its coin."""
        return self.images(logits.sigmoid().numpy())

    def metadata(self, examples: Examples, rows: np.ndarray) -> pd.DataFrame:
        return image_stats.image_statistics(examples.inputs.pixels, examples.inputs.sizes, rows)

    def embed(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return image_stats.thumbnails(examples.inputs.pixels, rows)

    def preview(self, examples: Examples, rows: np.ndarray) -> list[Shown]:
        return [image_stats.jpeg(examples.inputs.pixels[row]) for row in rows]


@dataclass(frozen=True, eq=False)
class PixelFiles:
    """The images of all sources. Nothing more is learned from the training ones."""

    medium: Pixels
    examples: Examples

    def fit(self, train: np.ndarray, settings: Settings) -> tuple[Pixels, Examples]:
        return self.medium, self.examples


def _list_training(source: Any, settings: Settings) -> tuple[Listing, str | None]:
    """With the labels and the split that a classifier would find, if it would find any."""
    try:
        files, names = file_dataset.list_training(IMAGES, source, settings)
    except RungError:
        if settings.target:
            raise
        return file_dataset.list_unlabelled(
            IMAGES, source, labelled.side_columns(settings), settings
        ), None
    return files, names[0]


def _list_later(source: Any, label: str | None, settings: Settings) -> Listing:
    """It need not have the labels."""
    for names in ([label], []) if label else ([],):
        try:
            return file_dataset.list_labelled(IMAGES, source, names, settings.changed(type={}))
        except RungError:
            continue
    return file_dataset.list_unlabelled(IMAGES, source, (), settings)
