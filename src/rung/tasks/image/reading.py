"""From the user's sources to listings of images whose tables hold the targets by name."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from rung.data.images import LABEL, TRAIN, Decoded, Listing, holds_images, list_images
from rung.data.images.layouts import LABEL_COLUMNS
from rung.data.labels import target_kind
from rung.data.table import Table, find_column
from rung.data.targets import Target
from rung.errors import RungError, listing
from rung.records import Finding
from rung.settings import Settings
from rung.task import Sources
from rung.tasks.labelled import side_columns
from rung.tasks.loose_labels import label_frame, typed_labels
from rung.tasks.table_columns import with_targets

_SETS = ("training", "dev", "test")


def is_pair(source: Any, settings: Settings) -> bool:
    """Whether ``source`` is ``(X, y)``, and not two images."""
    if not isinstance(source, tuple) or len(source) != 2:
        return False
    many = isinstance(source[0], list | tuple) or getattr(source[0], "ndim", 0) in (3, 4)
    return many and holds_images(source[0], settings) and not holds_images(source[1:], settings)


def list_training(source: Any, settings: Settings) -> tuple[Listing, list[str]]:
    """The training source, and the names of its targets."""
    sides = side_columns(settings)
    if is_pair(source, settings):
        frame = label_frame(source[1])
        names = list(settings.target) or [name for name in frame if name not in sides]
        found = _paired(source[0], typed_labels(frame, "y", [*names, *sides], settings), settings)
    else:
        names = list(settings.target)
        found = list_images(source, settings, cells=[*names, *sides])
        if not found.table.header:
            names = [LABEL]
            found = _relabelled(found, LABEL, settings, sides)
        elif not names:
            names = [_evident_target(found.table, settings)]
            found = list_images(source, settings, cells=[*names, *sides])
    found = replace(found, table=with_targets(found.table, settings.changed(target=names)))
    names = [find_column(name, found.table.columns, found.table.source) for name in names]
    return found, list(dict.fromkeys(names))


def list_labelled(source: Any, names: Sequence[str], settings: Settings) -> Listing:
    """A later source with labels. It may lack the group, weight and time columns."""
    sides = side_columns(settings)
    if is_pair(source, settings):
        frame = label_frame(source[1], names)
        wanted = [*names, *(name for name in sides if name in frame)]
        return _paired(source[0], typed_labels(frame, "y", wanted, settings), settings)
    untyped = settings.changed(type={})
    if len(names) == 1 and not (found := list_images(source, untyped)).table.header:
        return _relabelled(found, names[0], settings)
    return list_images(source, settings, cells=names, optional=sides)


def list_unlabelled(source: Any, keep: Sequence[str], settings: Settings) -> Listing:
    images = source[0] if is_pair(source, settings) else source
    return list_images(images, settings.changed(type={}), cells=keep, labelled=False)


def typed_like(table: Table, names: Sequence[str], settings: Settings) -> Settings:
    """Settings by which a later table's targets are numbers where those of ``table`` are."""
    numbers = [name for name in names if target_kind(table, name, settings) == "number"]
    return settings.changed(type=dict.fromkeys(numbers, "number"))


def typed_as(targets: Sequence[Target], settings: Settings) -> Settings:
    """The same, from the targets that a run has stored."""
    kinds = {one.name: "number" for one in targets if one.kind == "number"}
    return settings.changed(type=kinds)


def _paired(images: Any, table: Table, settings: Settings) -> Listing:
    found = list_images(images, settings, labelled=False)
    if len(found) != table.rows:
        raise RungError(f"X has {len(found):,} images, but y has {table.rows:,} labels.")
    return replace(found, table=table, notes=(*found.notes, *table.notes))


def _relabelled(
    found: Listing, name: str, settings: Settings, aliases: Sequence[str] = ()
) -> Listing:
    """Labels from folders or an IDX file as the column ``name``: by default, classes."""
    table = found.table
    if not table.cells:
        raise RungError(
            f"The images of {table.source} have no labels. Give them as a pair (X, y), "
            "as class folders, or as a table of paths and labels."
        )
    if not settings.type:
        column = table.columns[LABEL]
        columns = {name: replace(column, type=replace(column.type, name=name))}
        cells = dict.fromkeys([name, *aliases], table.cells[LABEL])
        return replace(found, table=replace(table, columns=columns, cells=cells))
    frame = pd.DataFrame({name: table.cells[LABEL]})
    return replace(found, table=typed_labels(frame, table.source, [name, *aliases], settings))


def _evident_target(table: Table, settings: Settings) -> str:
    taken = {name.strip().casefold() for name in (*side_columns(settings), *settings.drop)}
    others = [name for name in table.columns if name.strip().casefold() not in taken]
    named = [name for name in others if name.strip().casefold() in LABEL_COLUMNS]
    if len(named or others) == 1:
        return (named or others)[0]
    if not others:
        raise RungError(f"{table.source} names images, but has no column of labels beside them.")
    raise RungError(
        f"Say which column of {table.source} to predict, with --target. "
        f"Beside the images it has {listing(others, most=30)}."
    )


def given_parts(
    sources: Sources, listings: Sequence[Listing]
) -> tuple[np.ndarray, np.ndarray, list[Finding]]:
    """Each image's set, and whether to keep it: ``--dev`` and ``--test`` replace the data's own."""
    main, source = listings[0], listings[0].table.source
    if not (main.part == TRAIN).any():
        raise RungError(
            f"{source} has dev or test images, but none for training. Put those in a folder "
            "called train beside the others, or give one folder of classes."
        )
    given, kept, notes = [main.part], np.ones(sum(map(len, listings)), bool), []
    for (code, _), found in zip(sources.parts()[1:], listings[1:], strict=True):
        check_one_set(found)
        given.append(np.full(len(found), code))
        if len(replaced := np.flatnonzero(main.part == code)):
            kept[replaced] = False
            message = (
                f"Left out the {len(replaced):,} {_SETS[code]} images of {source}: "
                f"--{_SETS[code]} takes their place."
            )
            notes.append(Finding("input", "note", source, message))
    return np.concatenate(given, dtype=np.int64), kept, notes


def check_one_set(found: Listing) -> None:
    """Scoring a source that has splits of its own would score its training images too."""
    if len(parts := np.unique(found.part)) > 1:
        raise RungError(
            f"{found.table.source} holds {' and '.join(_SETS[part] for part in parts)} images. "
            "Give the folder or the file of the one set that is to be scored."
        )


def joined(listings: Sequence[Listing]) -> Listing:
    """The images of all sources in a row, to be decoded into one array."""
    if len(listings) == 1:
        return listings[0]
    each = [found.pictures for found in listings]
    shapes = {one.shape[1:] if isinstance(one, np.ndarray) else None for one in each}
    alike = len(shapes) == 1 and None not in shapes
    pictures = np.concatenate([*map(np.asarray, each)]) if alike else list(chain(*each))
    ids = np.concatenate([found.ids for found in listings])
    return replace(listings[0], ids=ids, pictures=pictures)


def unreadable(decoded: Decoded, source: str, labelled: bool) -> list[Finding]:
    if not (errors := [decoded.errors[row] for row in sorted(decoded.errors)]):
        return []
    more = f" The other {len(errors) - 3:,} are not listed." if errors[3:] else ""
    fate = "is left out" if labelled else "has an error in place of a prediction"
    message = (
        f"{len(errors):,} of {len(decoded.pixels):,} images cannot be read, and each {fate}. "
        f"{' '.join(errors[:3])}{more}"
    )
    many = len(errors) > 0.05 * len(decoded.pixels)
    return [Finding("input", "warning" if many else "note", source, message)]
