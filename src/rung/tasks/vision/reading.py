"""From the user's sources to whole images, decoded, with their marks and their groups."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rung.data.file_groups import Files
from rung.data.images import IMAGES, Listing
from rung.data.images.decoding import decode_whole
from rung.data.images.losses import information_losses
from rung.data.images.statistics import fit_tones
from rung.data.scenes import Annotations, Scenes, kind_of
from rung.data.scenes.layout import FolderLayout
from rung.data.scenes.mask_folders import mask_files
from rung.data.scenes.upright import upright
from rung.data.table import Table
from rung.data.trees import is_tree, portable_name
from rung.errors import RungError
from rung.records import Finding
from rung.settings import Settings
from rung.task import Examples, PriorRun, Raw, Sources
from rung.tasks import file_dataset
from rung.tasks.vision.backbone import FrameConfig, SceneBackbone, stored_form
from rung.tasks.vision.checks import check_start
from rung.tasks.vision.frames import Frames
from rung.values import object_array

_EXPORTED_COPY = re.compile(r"(.+)\.rf\.[0-9a-f]{8,}\.\w+")


@dataclass(frozen=True, eq=False)
class Gathered:
    """All sources as listed. ``main`` is the first, from which sizes are judged."""

    main: Scenes
    whole: Scenes
    given: np.ndarray
    kept: np.ndarray
    groups: np.ndarray | None
    prior: PriorRun | None

    @property
    def training(self) -> Listing:
        rows = np.flatnonzero(self.main.listing.part == 0).tolist()
        pictures = self.main.listing.items
        own = (
            pictures[rows] if isinstance(pictures, np.ndarray) else [pictures[row] for row in rows]
        )
        return replace(self.main.listing, ids=self.main.listing.ids[rows], items=own)


def gathered(
    sources: Sources, settings: Settings, read: Callable[[Any, Scenes | None], Scenes]
) -> Gathered:
    """``read`` takes a source and, for a later one, the first."""
    main = read(sources.data, None)
    parts = [main, *(read(source, main) for _, source in sources.parts()[1:])]
    listings = [one.listing for one in parts]
    if len(set(main.listing.part)) == 1:  # A lone file of any split's name is all there is.
        listings[0] = replace(main.listing, part=0 * main.listing.part)
        main = replace(main, listing=listings[0])
    given, kept, notes = file_dataset.given_parts(sources, listings)
    notes += [note for one in listings for note in one.notes]
    joined = replace(file_dataset.joined(listings), notes=tuple(notes))
    whole = replace(main, listing=joined, marks=tuple(chain(*(one.marks for one in parts))))
    if settings.group and settings.group not in main.listing.table.cells:
        raise RungError(
            f"{main.listing.table.source} has no column {settings.group!r}. To group images by a "
            "part of their names, use --set group_pattern='(.*)_'."
        )
    if (groups := groups_of(listings, settings)) is None and settings.group_pattern:
        raise RungError(f"group_pattern matches no two names alike, such as {joined.ids[0]}.")
    return Gathered(main, whole, given, kept, groups, sources.prior)


def groups_of(listings: Sequence[Listing], settings: Settings) -> np.ndarray | None:
    """By ``--group``, by ``group_pattern``, or else by the frame that Roboflow made copies of."""
    try:
        pattern = re.compile(settings.group_pattern or _EXPORTED_COPY)
    except re.error as error:
        raise RungError(f"group_pattern is no regular expression: {error}.") from error
    keys: list[Any] = []
    for found in listings:
        if settings.group and settings.group in found.table.cells:
            keys += [None if pd.isna(c) else str(c) for c in found.table.cells[settings.group]]
        else:
            matches = (
                pattern.search(posixpath.basename(portable_name(name))) for name in found.ids
            )
            keys += [match and (match.groups() or match[0]) for match in matches]
    codes = pd.factorize(pd.Series([key or row for row, key in enumerate(keys)], dtype=object))[0]
    return codes if codes.max() + 1 < len(codes) else None


@dataclass(frozen=True, eq=False)
class Opened:
    """Images in their frames, with marks in their own upright pixels."""

    frames: Frames
    marks: list[Annotations]
    notes: tuple[Finding, ...]

    def examples(self, truth: Sequence[Any], notes: Iterable[Finding] = ()) -> Examples:
        ids, errors = self.frames.listing.ids, self.frames.decoded.errors
        every = (*self.notes, *notes)
        return Examples(self.frames, ids, object_array(truth), errors=errors, notes=every)


def opened(scenes: Scenes, form: FrameConfig, settings: Settings) -> Opened:
    found = scenes.listing
    decoded = decode_whole(found, form.frame, form.channels, settings, form.tones)
    marks, notes = upright(found, scenes.marks, decoded.sizes)
    notes += file_dataset.unreadable(decoded.errors, found, labelled=True)
    return Opened(Frames(found, decoded), marks, (*found.notes, *notes))


def unmarked(found: Listing, form: FrameConfig, settings: Settings) -> Examples:
    """Images to predict."""
    decoded = decode_whole(found, form.frame, form.channels, settings, form.tones)
    notes = (*found.notes, *file_dataset.unreadable(decoded.errors, found, labelled=False))
    return Examples(Frames(found, decoded), found.ids, errors=decoded.errors, notes=notes)


@dataclass(frozen=True, eq=False)
class Content:
    """What ``read`` hands to ``prepare``."""

    scenes: Scenes
    opened: Opened
    start: SceneBackbone
    form: FrameConfig


def raw_of(found: Gathered, start: SceneBackbone, form: FrameConfig, settings: Settings) -> Raw:
    """``form`` is today's choice, which gives way to that of a run that is reopened."""
    check_start(start, settings)
    stored = stored_form(found.prior, settings)
    if stored and found.prior and found.prior.agrees(settings, "image_size"):
        form = stored
    else:
        form = replace(form, tones=stored.tones if stored else fit_tones(found.training, settings))
    content = Content(found.whole, own := opened(found.whole, form, settings), start, form)
    usable = found.kept.copy()
    usable[list(own.frames.decoded.errors)] = False
    digests = own.frames.decoded.digests
    losses = information_losses(found.training, own.frames.decoded, form.tones, settings)
    return Raw(
        content,
        usable,
        found.given,
        groups=found.groups,
        digests=digests,
        notes=(*own.notes, *losses),
        files=Files(found.whole.listing.ids, own.frames.decoded.pixels),
    )


def rarest(labels: Sequence[Sequence[Any]], given: np.ndarray) -> np.ndarray:
    """A stratum for each image: its class that the fewest training images hold."""
    counts = Counter(
        label for own, code in zip(labels, given, strict=True) if not code for label in set(own)
    )
    keys = [min(own, key=lambda label: (counts[label], label), default=None) for own in labels]
    return pd.factorize(pd.Series(keys, dtype=object))[0] + 1


def images_alone(
    source: Any, keep: Sequence[str], settings: Settings, read: Callable[[Any], Scenes]
) -> Listing:
    """Images to predict. Masks are none of them, and a table of boxes gives each image once."""
    kind = kind_of(source, settings.changed(task=None, target=()))
    is_folder = isinstance(source, str | os.PathLike) and is_tree(Path(source).expanduser())
    if kind is None:
        return file_dataset.list_unlabelled(IMAGES, source, keep, settings)
    if keep:
        found = file_dataset.list_unlabelled(IMAGES, source, keep, settings)
        firsts = np.flatnonzero(~pd.Series(found.ids).duplicated())
        cells = {name: found.table.cells[name].iloc[firsts].reset_index(drop=True) for name in keep}
        table = Table(found.table.source, len(firsts), {}, cells)
        items = [found.items[n] for n in firsts.tolist()]
        return replace(found, ids=found.ids[firsts], items=items, table=table)
    if not is_folder:
        return replace(read(source).listing, notes=())
    found = file_dataset.list_unlabelled(IMAGES, source, keep, settings)
    masks = mask_files(FolderLayout.of(Path(source).expanduser(), settings))
    rows = [row for row, picture in enumerate(found.items) if str(picture) not in masks]
    return replace(found, ids=found.ids[rows], items=[found.items[row] for row in rows], notes=())
