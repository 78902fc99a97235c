"""What the names of a table's columns say of boxes and points."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

Form = Literal["corners", "sized", "centred", "packed"]

_WIDTH, _HEIGHT = "w|width", "h|height"
_BOXES: tuple[tuple[Form, tuple[str, ...]], ...] = (
    ("corners", ("xmin|minx|left", "ymin|miny|top", "xmax|maxx|right", "ymax|maxy|bottom")),
    ("corners", ("x1", "y1", "x2", "y2")),
    (
        "centred",
        ("cx|xc|xcent(er|re)|cent(er|re)x", "cy|yc|ycent(er|re)|cent(er|re)y", _WIDTH, _HEIGHT),
    ),
    ("sized", ("x|xmin|left", "y|ymin|top", _WIDTH, _HEIGHT)),
    ("packed", ("bbox|(objects?|annotations?)bbox(es)?",)),
)
_PREFIXED_X = re.compile(r"(.+)[ _.-]x", re.IGNORECASE)
_SHAPE_PREFIX = re.compile(r"region|shape|rect|roi|box", re.IGNORECASE)
VIA_SHAPE = "region_shape_attributes"
"""The VGG Image Annotator's column of shapes, whose ``name`` says what each one is."""
_AXIS = re.compile(r"([xy])[ _.-]*(\d*)|([xy])[ _.-]+(.+)|(.*?(?:[ _.-]|\d))([xy])", re.IGNORECASE)
LABELS = (
    "(objects?|annotations?)(class|label|categor)(y|e?s|ies|y?name|y?id)?"
    "|class|label|category|(class|label|category)(name|id)|type|name"
    "|regionattributes(class|label|category|type|name)|regionattributes.+"
)
WIDTHS, HEIGHTS = "(image|img)?(w|width)", "(image|img)?(h|height)"


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def named(header: Iterable[str], pattern: str, prefix: str = "") -> str | None:
    """The first column whose letters and digits match, by the first alternative that any does."""
    names = list(header)
    for choice in re.split(r"\|(?![^(]*\))", pattern):
        if matches := [
            name for name in names if re.fullmatch(f"{prefix}(?:{choice})", _bare(name))
        ]:
            return matches[0]
    return None


def box_columns(header: Sequence[str]) -> tuple[Form, list[str]] | None:
    """The form in which a header's columns give boxes, and their names, if it has any."""
    if named(header, "x0|x3") and named(header, "y0|y3"):  # These are points.
        return None
    for form, patterns in _BOXES:
        columns = [
            named(header, pattern, "b?box") or named(header, pattern) for pattern in patterns
        ]
        if all(columns):
            return form, [name for name in columns if name]
    for prefix in (_bare(match[1]) for name in header if (match := _PREFIXED_X.fullmatch(name))):
        columns = [named(header, pattern, prefix) for pattern in ("x", "y", _WIDTH, _HEIGHT)]
        if all(columns):
            return "sized", [name for name in columns if name]
    return None


def may_be_features(box: Sequence[str]) -> bool:
    """Whether a box's columns, as ``face_x`` and its kin, may only describe an image."""
    return (
        bool(_PREFIXED_X.fullmatch(box[0]))
        and not _SHAPE_PREFIX.search(box[0])
        and (not named(box[:1], "cent(er|re)x|minx"))
    )


def point_columns(header: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Each point's name with its two columns: ``nose_x``, ``x_nose``, ``x0``, or 0, 1, 2, 3."""
    axes: dict[str, dict[str, str]] = {}
    for column in (name for name in header if not name.startswith(VIA_SHAPE)):
        if match := _AXIS.fullmatch(column.strip()):
            axis, name = (match[1] or match[3] or match[6]), (match[2] or match[4] or match[5])
            axes.setdefault((name or "point").strip(" _.-"), {})[axis.lower()] = column
    if pairs := {name: (pair["x"], pair["y"]) for name, pair in axes.items() if len(pair) == 2}:
        return pairs
    counted = [column for column in header if column.strip().isdecimal()]
    first = int(counted[0]) if counted else 0
    if len(counted) < 4 or [*map(int, counted)] != [*range(first, first + len(counted) // 2 * 2)]:
        return {}
    return {str(n): pair for n, pair in enumerate(zip(counted[::2], counted[1::2], strict=True))}


def visibility(header: Sequence[str], x: str) -> str | None:
    """The column that says whether the point of the column ``x`` is seen."""
    spelled = {name.strip().casefold(): name for name in header}
    place = r"(?<![a-z])x(?![a-z])"
    words = ("v", "vis", "visible", "visibility")
    wanted = (re.sub(place, word, x.strip().casefold()) for word in words)
    return next((spelled[name] for name in wanted if name in spelled and spelled[name] != x), None)
