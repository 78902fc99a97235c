"""From the user's sources to whole images, decoded, with their annotations and their groups."""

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

from rung.core.errors import RungError
from rung.core.records import Finding
from rung.core.values import object_array
from rung.data.file_groups import Files
from rung.data.images import IMAGES, Listing
from rung.data.images.decoding import decode_whole
from rung.data.images.losses import information_losses
from rung.data.images.statistics import fit_tones
from rung.data.scenes import Annotations, Scenes, kind_of
from rung.data.scenes.layout import FolderLayout
from rung.data.scenes.mask_folders import mask_files
from rung.data.scenes.upright import make_upright
from rung.data.table import Table
from rung.data.trees import is_tree, portable_name
from rung.inputs import file_dataset
from rung.settings import Settings
from rung.task import Examples, PriorRun, Raw, Sources
from rung.tasks.vision.backbone import FrameConfig, SceneBackbone, stored_form
from rung.tasks.vision.checks import check_start
from rung.tasks.vision.frames import Frames

_EXPORTED_COPY = re.compile(r"(.+)\.rf\.[0-9a-f]{8,}\.\w+")


@dataclass(frozen=True, eq=False)
class SceneSources:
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
        items = (
            pictures[rows] if isinstance(pictures, np.ndarray) else [pictures[row] for row in rows]
        )
        return replace(self.main.listing, ids=self.main.listing.ids[rows], items=items)


def list_scenes(
    sources: Sources, settings: Settings, read: Callable[[Any, Scenes | None], Scenes]
) -> SceneSources:
    """List all sources with their annotations.

    ``read`` takes a source and, for a later one, the first.
    """
    main = read(sources.data, None)
    parts = [main, *(read(source, main) for _, source in sources.parts()[1:])]
    listings = [part.listing for part in parts]
    if len(set(main.listing.part)) == 1:  # A lone file of any split's name is all there is.
        listings[0] = replace(main.listing, part=0 * main.listing.part)
        main = replace(main, listing=listings[0])
    given, kept, notes = file_dataset.given_parts(sources, listings)
    notes += [note for files in listings for note in files.notes]
    joined = replace(file_dataset.concat_listings(listings), notes=tuple(notes))
    whole = replace(main, listing=joined, marks=tuple(chain(*(part.marks for part in parts))))
    if settings.group and settings.group not in main.listing.table.cells:
        raise RungError(
            f"{main.listing.table.source} has no column {settings.group!r}. To group images by a "
            "part of their names, use --set group_pattern='(.*)_'."
        )
    if (groups := groups_of(listings, settings)) is None and settings.group_pattern:
        raise RungError(f"group_pattern matches no two names alike, such as {joined.ids[0]}.")
    return SceneSources(main, whole, given, kept, groups, sources.prior)


def groups_of(listings: Sequence[Listing], settings: Settings) -> np.ndarray | None:
    """Each image's group, or ``None`` if no two share one.

    By ``--group``, by ``group_pattern``, or else by the frame that Roboflow made copies of.
    """
    try:
        pattern = re.compile(settings.group_pattern or _EXPORTED_COPY)
    except re.error as error:
        raise RungError(f"group_pattern is no regular expression: {error}.") from error
    keys: list[Any] = []
    for files in listings:
        if settings.group and settings.group in files.table.cells:
            keys += [None if pd.isna(c) else str(c) for c in files.table.cells[settings.group]]
        else:
            matches = (
                pattern.search(posixpath.basename(portable_name(name))) for name in files.ids
            )
            keys += [match and (match.groups() or match[0]) for match in matches]
    codes = pd.factorize(pd.Series([key or row for row, key in enumerate(keys)], dtype=object))[0]
    return codes if codes.max() + 1 < len(codes) else None


@dataclass(frozen=True, eq=False)
class DecodedScenes:
    """Images in their frames, with annotations in their own upright pixels."""

    frames: Frames
    marks: list[Annotations]
    notes: tuple[Finding, ...]

    def examples(self, truth: Sequence[Any], notes: Iterable[Finding] = ()) -> Examples:
        ids, errors = self.frames.listing.ids, self.frames.decoded.errors
        every = (*self.notes, *notes)
        return Examples(self.frames, ids, object_array(truth), errors=errors, notes=every)


def decode_scenes(scenes: Scenes, form: FrameConfig, settings: Settings) -> DecodedScenes:
    """Decode annotated images into their frames."""
    files = scenes.listing
    decoded = decode_whole(files, form.frame, form.channels, settings, form.tones)
    annotations, notes = make_upright(files, scenes.marks, decoded.sizes)
    notes += file_dataset.unreadable_notes(decoded.errors, files, labelled=True)
    return DecodedScenes(Frames(files, decoded), annotations, (*files.notes, *notes))


def decode_unlabelled(files: Listing, form: FrameConfig, settings: Settings) -> Examples:
    """Decode images without annotations, as examples to predict for."""
    decoded = decode_whole(files, form.frame, form.channels, settings, form.tones)
    notes = (*files.notes, *file_dataset.unreadable_notes(decoded.errors, files, labelled=False))
    return Examples(Frames(files, decoded), files.ids, errors=decoded.errors, notes=notes)


@dataclass(frozen=True, eq=False)
class Content:
    """What ``read`` hands to ``prepare``."""

    scenes: Scenes
    opened: DecodedScenes
    start: SceneBackbone
    form: FrameConfig


def raw_of(
    sources: SceneSources, start: SceneBackbone, form: FrameConfig, settings: Settings
) -> Raw:
    """Decode all sources, as the examples before the split.

    ``form`` is today's choice, which gives way to that of a run that is reopened.
    """
    check_start(start, settings)
    stored = stored_form(sources.prior, settings)
    if stored and sources.prior and sources.prior.agrees(settings, "image_size"):
        form = stored
    else:
        form = replace(
            form, tones=stored.tones if stored else fit_tones(sources.training, settings)
        )
    content = Content(
        sources.whole, images := decode_scenes(sources.whole, form, settings), start, form
    )
    usable = sources.kept.copy()
    usable[list(images.frames.decoded.errors)] = False
    digests = images.frames.decoded.digests
    losses = information_losses(sources.training, images.frames.decoded, form.tones, settings)
    return Raw(
        content,
        usable,
        sources.given,
        groups=sources.groups,
        digests=digests,
        notes=(*images.notes, *losses),
        files=Files(sources.whole.listing.ids, images.frames.decoded.pixels),
    )


def rarest_class_strata(labels: Sequence[Sequence[Any]], given: np.ndarray) -> np.ndarray:
    """A stratum for each image: its class that the fewest training images hold."""
    counts = Counter(
        label
        for classes, code in zip(labels, given, strict=True)
        if not code
        for label in set(classes)
    )
    keys = [
        min(classes, key=lambda label: (counts[label], label), default=None) for classes in labels
    ]
    return pd.factorize(pd.Series(keys, dtype=object))[0] + 1


def images_alone(
    source: Any, keep: Sequence[str], settings: Settings, read: Callable[[Any], Scenes]
) -> Listing:
    """List the images to predict for. Masks are left out, and a table of boxes gives each once."""
    kind = kind_of(source, settings.changed(task=None, target=()))
    is_folder = isinstance(source, str | os.PathLike) and is_tree(Path(source).expanduser())
    if kind is None:
        return file_dataset.list_unlabelled(IMAGES, source, keep, settings)
    if keep:
        files = file_dataset.list_unlabelled(IMAGES, source, keep, settings)
        firsts = np.flatnonzero(~pd.Series(files.ids).duplicated())
        cells = {name: files.table.cells[name].iloc[firsts].reset_index(drop=True) for name in keep}
        table = Table(files.table.source, len(firsts), {}, cells)
        items = [files.items[n] for n in firsts.tolist()]
        return replace(files, ids=files.ids[firsts], items=items, table=table)
    if not is_folder:
        return replace(read(source).listing, notes=())
    files = file_dataset.list_unlabelled(IMAGES, source, keep, settings)
    masks = mask_files(FolderLayout.of(Path(source).expanduser(), settings))
    rows = [row for row, picture in enumerate(files.items) if str(picture) not in masks]
    return replace(files, ids=files.ids[rows], items=[files.items[row] for row in rows], notes=())
