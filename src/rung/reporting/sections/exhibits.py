"""What the task had to show of its model, kind by kind."""

import math
from itertools import groupby

from rung.exhibits import Album, Heatmap, Listing, Map, Passages, Scatter, Scores
from rung.reporting.blocks import (
    Block,
    Cell,
    Key,
    Matrix,
    Pictures,
    Plot,
    Quotes,
    Track,
    Tracks,
    clipped,
    figures,
    heading,
    hint,
    table,
)
from rung.reporting.document import Document
from rung.reporting.drawing.plane import Plane
from rung.reporting.drawing.scales import Scale
from rung.reporting.drawing.strip import Strip
from rung.reporting.drawing.svg import colour, marker_swatch
from rung.reporting.figures import PERCENT, Unit

_SHADES, _FAINTEST = 5, 0.05


def exhibits(document: Document) -> list[Block]:
    """Figures that follow one another stand side by side."""
    blocks: list[Block] = []
    for _, alike in groupby(document.analysis.exhibits, type):
        drawn = []
        for one in alike:
            if isinstance(one, Listing | Passages | Album):
                blocks += [heading(one.title), *_written(one), *[hint(one.hint)] * bool(one.hint)]
            else:
                drawn.append(_drawn(one))
        blocks += figures(drawn)
    return blocks


def _written(exhibit: Listing | Passages | Album) -> list[Block]:
    if isinstance(exhibit, Album):
        keys = [(name, "#" + bytes(colour).hex()) for name, colour in exhibit.keys]
        return [Pictures(exhibit.pictures, keys)]
    if isinstance(exhibit, Passages):
        return [Quotes(exhibit.texts)]
    rows = [[clipped(cell, 200) for cell in row] for row in exhibit.rows]
    return table(exhibit.head, rows, exhibit.words)


def _drawn(exhibit: Scores | Heatmap | Map | Scatter) -> Plot | Tracks | Matrix:
    if isinstance(exhibit, Scatter):
        return _scatter(exhibit)
    if isinstance(exhibit, Scores):
        return _scores(exhibit)
    return _heatmap(exhibit) if isinstance(exhibit, Heatmap) else _map(exhibit)


def _scores(found: Scores) -> Tracks:
    ends = [end for one in found.scores for end in (one.estimate.low, one.estimate.high)]
    unit, tracks = Unit(found.share, max(ends)), []
    strip = Strip(Scale.linear([0, *ends], share=found.share))
    for one in found.scores:
        name, size = clipped(one.name), one.estimate
        figure = Cell(unit.level(size.value), unit.ends(size.low, size.high))
        drawn = strip.bar(f"{name}: {figure.text}", size, "c0")
        tracks.append(Track(Cell(name, one.note), drawn, figure, "low"))
    return Tracks(found.title, tracks, strip.axis(), found.hint)


def _heatmap(found: Heatmap) -> Matrix:
    rows, columns = ([clipped(one, 16) for one in each] for each in (found.rows, found.columns))

    def cell(value: float, row: str, column: str) -> tuple[str, str, str]:
        if not _FAINTEST <= value <= 1:
            return "", "", ""
        words = f"{row}: {PERCENT.level(value)} on {column}"
        return f"{100 * value:.0f}", f"right s{math.ceil(_SHADES * value)}", words

    cells = [
        [cell(value, row, column) for value, column in zip(values, columns, strict=True)]
        for values, row in zip(found.values, rows, strict=True)
    ]
    return Matrix(found.title, rows, columns, cells, found.hint, found.axes)


def _plane(found: Map | Scatter) -> Plane:
    xs, ys, _ = zip(*found.points, strict=True)
    across, up = (Scale.linear(each, margin=0.06) for each in (xs, ys))
    return Plane(Scale(across.low, across.high, ()), Scale(up.low, up.high, ()))


def _map(found: Map) -> Plot:
    return _plane(found).map(
        found.title, [(x, y, clipped(name, 16)) for x, y, name in found.points], found.hint
    )


def _scatter(found: Scatter) -> Plot:
    plane, marks = _plane(found), []
    for place in sorted({place for _, _, place in found.points}):
        points = [(x, y) for x, y, own in found.points if own == place]
        marks.append(plane.dots(points, f"dot {colour(place) if place >= 0 else 'grey'}", place))
    keys = [
        Key(marker_swatch(f"dot large {colour(place)}", place), clipped(name, 30))
        for place, name in enumerate(found.names)
    ]
    return plane.plot(found.title, ("first axis", "second axis"), marks, keys, found.hint)
