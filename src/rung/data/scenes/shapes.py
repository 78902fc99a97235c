"""From the shapes that a reader gives to what one task learns: boxes, keypoints or masks."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.scenes.masks import BACKGROUND, VOID
from rung.data.scenes.record import Annotations, Box, Point, Scenes, Shape, count_note
from rung.data.scenes.regions import DrawnMask, Polygons
from rung.data.scenes.spelling import spelling_key

_BACKGROUNDS, _IGNORED = (BACKGROUND, "_background_"), "__ignore__"
TASKS = {"boxes": "detect", "masks": "segment", "points": "keypoints", "tags": "image"}
NOUNS = {"boxes": "boxes", "masks": "polygons or masks", "points": "keypoints", "tags": "tags"}


def count_kinds(images: Iterable[Annotations]) -> Counter[str]:
    """How many annotations there are of each kind.

    An object counts once: as ``points`` if it has any, or else as ``boxes``, ``masks`` or other.
    """
    counts = Counter[str]()
    for image in images:
        counts.update(map(_kind, image.shapes))
        counts["tags"] += len(image.tags)
    return +counts


def _kind(shape: Shape) -> str:
    return shape.other or ("points" if shape.points else "boxes" if shape.box else "masks")


def group_points(points: Iterable[tuple[Hashable, str, Point]]) -> list[Shape]:
    """An object for each group, of points that are given as their group, name and place."""
    groups = defaultdict(list)
    for group, name, point in points:
        groups[group].append((name, point))
    return [Shape("", points=named) for named in groups.values()]


def _unused(scenes: Scenes, counts: Mapping[str, int]) -> list[Finding]:
    source = scenes.listing.table.source
    return [
        Finding(
            "input",
            "note" if kind in TASKS else "warning",
            source,
            f"The {count:,} {NOUNS.get(kind, f'shapes of the kind {kind!r}')} in {source} are not "
            "used.",
            f"To learn them, use --task {TASKS[kind]}." if kind in TASKS else "",
        )
        for kind, count in counts.items()
        if count
    ]


def _except(counts: Mapping[str, int], *used: str) -> dict[str, int]:
    return {kind: count for kind, count in counts.items() if kind not in used}


def to_boxes(scenes: Scenes) -> Scenes:
    """Each object as a box: its own, or else the smallest one around its region."""

    def boxes(image: Annotations) -> Iterable[Box]:
        for shape in image.shapes:
            corners = shape.box or (shape.region and shape.region.bounds())
            if corners and shape.label != _IGNORED:
                yield Box(shape.label, corners, shape.crowd, shape.difficult, shape.area)

    marks = tuple(Annotations(tuple(boxes(image)), stated=image.stated) for image in scenes.marks)
    source, kinds = scenes.listing.table.source, count_kinds(scenes.marks)
    notes = _unused(scenes, _except(kinds, "boxes", "masks"))
    if outlined := sum(bool(shape.region) for image in scenes.marks for shape in image.shapes):
        message = (
            f"{outlined:,} objects in {source} have an outline, of which only the box is used."
        )
        notes.append(
            Finding("input", "note", source, message, "To learn the outlines, use --task segment.")
        )
    return replace(scenes, marks=marks).noting(notes)


def to_points(scenes: Scenes) -> Scenes:
    """The keypoints of each image's largest object, in the order of the source's names."""
    source, ids = scenes.listing.table.source, scenes.listing.ids
    poses = [
        [shape.points for shape in image.shapes if any(point for _, point in shape.points)]
        for image in scenes.marks
    ]
    largest = [max(objects, key=_extent, default=()) for objects in poses]
    named = _number_repeats(largest, ids.tolist())
    names = tuple(dict.fromkeys(name for pose in named for name in pose))
    marks = tuple(
        Annotations(points=tuple(map(pose.get, names)) if pose else (), stated=image.stated)
        for pose, image in zip(named, scenes.marks, strict=True)
    )
    crowded = [name for name, objects in zip(ids, poses, strict=True) if objects[1:]]
    what = "images have several objects, of which only the largest is used"
    advice = "To learn from them all, crop each object into an image of its own."
    notes = count_note(source, crowded, what, "warning", advice)
    notes += _unused(scenes, _except(count_kinds(scenes.marks), "points"))
    return replace(scenes, marks=marks, names=names, ids=tuple(range(len(names)))).noting(notes)


def _extent(points: Sequence[tuple[str, Point]]) -> float:
    xs, ys = zip(*(point for _, point in points if point), strict=True)
    return max(xs) - min(xs) + max(ys) - min(ys)


def _number_repeats(
    poses: Sequence[Sequence[tuple[str, Point]]], ids: Sequence[str]
) -> list[dict[str, Point]]:
    """Four points called "corner" are "corner 1" to "corner 4", if every image has four."""
    usual: dict[str, tuple[int, str]] = {}
    named = []
    for pose, image in zip(poses, ids, strict=True):
        counts, seen, points = Counter(name for name, _ in pose), Counter[str](), {}
        for name, point in pose:
            count, other = usual.setdefault(name, (counts[name], image))
            if count != counts[name]:
                raise RungError(
                    f"{image} has {counts[name]} points called {name!r}, and {other} has {count}. "
                    "Keypoints are the same points of one object in each image: give each its own "
                    "name, and group those of an object. To count things, draw boxes."
                )
            seen[name] += 1
            points[f"{name} {seen[name]}" if count > 1 else name] = point
        named.append(points)
    return named


def to_masks(scenes: Scenes, known: Mapping[int, str]) -> Scenes:
    """Each image's regions as a mask, with 0 for the background. A box among them is filled.

    ``known`` names the values of the training masks, if this is a later source.
    """
    source = scenes.listing.table.source
    shapes = [shape for image in scenes.marks for shape in image.shapes]
    if not known and not any(shape.region for shape in shapes):
        kinds = [NOUNS.get(kind, kind) for kind in count_kinds(scenes.marks)]
        only = f", only {listing(kinds)}" if kinds else ""
        raise RungError(f"{source} has no polygons or masks to segment by{only}.")
    legend = {0: BACKGROUND} | dict(known)
    values = dict.fromkeys(_BACKGROUNDS, 0) | {_IGNORED: VOID}
    values |= {spelling_key(name): value for value, name in legend.items()}
    labels = {shape.label for shape in shapes if shape.region or shape.box}
    for label in [*(name for name in scenes.names if name in labels), *sorted(labels)]:
        if spelling_key(label) not in values:
            value = max(legend) + 1 + (max(legend) + 1 == VOID)
            values[spelling_key(label)], legend[value] = value, label

    def mask(name: str, image: Annotations) -> Annotations:
        regions = [
            (values[spelling_key(shape.label)], region)
            for shape in (image.shapes if image.layered else sorted(image.shapes, key=_depth))
            if (region := shape.region or (shape.box and Polygons.rectangle(shape.box, name)))
        ]
        return Annotations(mask=DrawnMask(name, tuple(regions), image.stated))

    marks = tuple(map(mask, scenes.listing.ids.tolist(), scenes.marks))
    notes = _unused(scenes, _except(count_kinds(scenes.marks), "boxes", "masks"))
    filled = [shape.label for shape in shapes if shape.box and not shape.region]
    notes += count_note(source, filled, "objects have only a box, which is filled")
    return replace(scenes, marks=marks, names=(*legend.values(),), ids=(*legend,)).noting(notes)


def _depth(shape: Shape) -> float:
    """Where a format keeps no order, a small object lies on a large one."""
    left, top, right, bottom = shape.box or (shape.region.bounds() if shape.region else (0,) * 4)
    return -(right - left) * (bottom - top)
