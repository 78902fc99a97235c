"""What every reader of annotations gives: images, and each one's annotations as in its file."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from rung.core.errors import RungError, listing
from rung.core.records import Finding, Severity
from rung.data.images.medium import Picture
from rung.data.media.listing import Listing, make_listing
from rung.data.scenes.regions import Corners, DrawnMask, Region
from rung.data.table import Table
from rung.data.trees import File

OBJECT = "object"
"""The class of objects that have none."""
RELATIVE = (1.0, 1.0)
"""The stated size of an image whose coordinates run from 0 to 1."""
IF_UNLABELLED = "If they hold objects that were never labelled, take them out."

Point = tuple[float, float] | None
"""A hidden point is ``None``."""


@dataclass(frozen=True)
class Box:
    """A labelled bounding box, whose ``corners`` are left, top, right and bottom.

    A ``crowd`` covers many objects, and a ``difficult`` object need not be found. ``area`` is the
    object's own, in pixels, where the annotation gives one.
    """

    label: str
    corners: Corners
    crowd: bool = False
    difficult: bool = False
    area: float | None = field(default=None, compare=False)


@dataclass(frozen=True, eq=False, slots=True)
class Shape:
    """One annotated object, with all that its file says of it.

    ``points`` are its keypoints by name. ``other`` names a kind that no task learns, as "polyline".
    """

    label: str
    box: Corners | None = None
    region: Region | None = None
    points: Sequence[tuple[str, Point]] = ()
    other: str = ""
    crowd: bool = False
    difficult: bool = False
    area: float | None = None


@dataclass(frozen=True)
class Annotations:
    """One image's boxes, keypoints, mask or label.

    ``stated`` is the width and height that the annotation gives its image, if it gives any. A
    reader gives the ``shapes`` and ``tags`` of the file, from which a task's own are then taken.
    Shapes that are ``layered`` come in the order of drawing.
    """

    boxes: tuple[Box, ...] = ()
    points: tuple[Point, ...] = ()
    mask: File | bytes | DrawnMask | None = None
    label: str = ""
    stated: tuple[float, float] | None = None
    shapes: Sequence[Shape] = ()
    tags: Sequence[str] = ()
    layered: bool = True


@dataclass(frozen=True)
class Entry:
    """One image, with its split and its annotations."""

    id: str
    picture: Picture
    part: int
    marks: Annotations


@dataclass(frozen=True, eq=False)
class Scenes:
    """Images with their annotations.

    ``names`` are the classes or the points, in the source's order, and ``ids`` their numbers there
    or their values in the masks. ``mirror`` has the point that each becomes in a mirror image, if
    the source says so. It may also list ``unannotated`` images, which nobody has looked at yet.
    """

    listing: Listing
    marks: tuple[Annotations, ...]
    names: tuple[str, ...] = ()
    ids: tuple[int, ...] = ()
    mirror: tuple[int, ...] | None = None
    unannotated: tuple[Entry, ...] = ()

    @property
    def legend(self) -> Mapping[int, str]:
        """The name of each of the ``ids``."""
        return dict(zip(self.ids, self.names, strict=True))

    def to_predict(self) -> Self:
        """All the images that the source lists, without annotations or notes on them."""
        files, more = replace(self.listing, notes=()), self.unannotated
        if more:
            ids = [*files.ids, *(entry.id for entry in more)]
            pictures = [*files.items, *(entry.picture for entry in more)]
            files = make_listing(Table(files.table.source, len(ids), {}), pictures, ids)
        return replace(self, listing=files, marks=(), unannotated=())

    def noting(self, notes: Sequence[Finding]) -> Self:
        return replace(self, listing=replace(self.listing, notes=(*self.listing.notes, *notes)))


def scenes_of(
    source: str,
    entries: Sequence[Entry],
    notes: Sequence[Finding] = (),
    names: Iterable[str] = (),
    ids: Iterable[int] = (),
    table: Table | None = None,
) -> Scenes:
    """Collect a reader's entries into ``Scenes``. There must be at least one."""
    if not entries:
        raise RungError(f"{source} holds no annotated images.")
    images = make_listing(
        table or Table(source, len(entries), {}),
        [entry.picture for entry in entries],
        [entry.id for entry in entries],
        [entry.part for entry in entries],
        notes,
    )
    return Scenes(images, tuple(entry.marks for entry in entries), tuple(names), tuple(ids))


def count_note(
    source: str, names: Sequence[object], what: str, severity: Severity = "note", advice: str = ""
) -> list[Finding]:
    """A finding such as "3 images have no mask: 'a', 'b', 'c'.", or none."""
    message = f"{len(names):,} {what}: {listing(dict.fromkeys(names), most=3)}."
    return [Finding("input", severity, source, message, advice)] if names else []


def numbers(values: Iterable[Any], place: str) -> tuple[float, ...]:
    """Parse finite numbers, or raise an error that names ``place``.

    Tools write a decimal comma where the system's language has one.
    """
    values = list(values)
    try:
        parsed = tuple(float(v.replace(",", ".") if isinstance(v, str) else v) for v in values)
    except (TypeError, ValueError, OverflowError):
        parsed = (math.nan,)
    if not all(map(math.isfinite, parsed)):
        raise RungError(f"{place} should hold numbers, and holds {listing(values, most=6)}.")
    return parsed


def stated_area(area: Any) -> float | None:
    """The area that an annotation states, if it is usable. Tools write 0 where they have none."""
    return area if isinstance(area, int | float) and 0 < area < math.inf else None


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """The width and height that an annotation states, if they are usable.

    Tools leave the size out, or write zeros, when they could not open the image.
    """
    try:
        size = float(width), float(height)
    except (TypeError, ValueError):
        return None
    return size if all(1 < side < math.inf for side in size) else None
