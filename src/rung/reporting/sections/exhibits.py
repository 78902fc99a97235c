"""A task's own figures, kind by kind."""

import math
from itertools import groupby

from rung.core.exhibits import Album, Heatmap, Lines, Listing, Map, Passages, Scatter, Scores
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
    figures,
    heading,
    hint,
    shorten,
    table,
)
from rung.reporting.document import Document
from rung.reporting.drawing.plane import Plane
from rung.reporting.drawing.scales import Scale
from rung.reporting.drawing.strip import Strip
from rung.reporting.drawing.svg import colour, line_swatch, marker_swatch
from rung.reporting.figures import PERCENT, Unit

_SHADES, _MIN_SHADED = 5, 0.05


def exhibits(document: Document) -> list[Block]:
    """The section of a task's own figures. Charts that follow one another stand side by side."""
    blocks: list[Block] = []
    for _, alike in groupby(document.analysis.exhibits, type):
        drawn = []
        for exhibit in alike:
            if isinstance(exhibit, Listing | Passages | Album):
                blocks += [heading(exhibit.title), *_text_blocks(exhibit)]
                blocks += [hint(exhibit.hint)] if exhibit.hint else []
            else:
                drawn.append(chart(exhibit))
        blocks += figures(drawn)
    return blocks


def _text_blocks(exhibit: Listing | Passages | Album) -> list[Block]:
    if isinstance(exhibit, Album):
        keys = [(name, "#" + bytes(colour).hex()) for name, colour in exhibit.keys]
        return [Pictures(exhibit.pictures, keys)]
    if isinstance(exhibit, Passages):
        return [Quotes(exhibit.texts)]
    rows = [[shorten(cell, 200) for cell in row] for row in exhibit.rows]
    return table(exhibit.head, rows, exhibit.words)


def chart(exhibit: Scores | Heatmap | Map | Scatter | Lines) -> Plot | Tracks | Matrix:
    """Draw an exhibit that is a chart."""
    if isinstance(exhibit, Lines):
        return _lines(exhibit)
    if isinstance(exhibit, Scatter):
        return _scatter(exhibit)
    if isinstance(exhibit, Scores):
        return _scores(exhibit)
    return _heatmap(exhibit) if isinstance(exhibit, Heatmap) else _map(exhibit)


def _lines(exhibit: Lines) -> Plot:
    xs = [x for line in exhibit.lines for x in line.xs]
    ys = [y for line in exhibit.lines for y in (*line.ys, *line.lows, *line.highs)]
    across = Scale.dates(xs) if exhibit.dates else Scale.linear(xs, margin=0.01, whole=True)
    plane = Plane(across, Scale.linear([0, *ys] if exhibit.from_zero else ys))
    marks, keys = [], []
    for place, line in enumerate(exhibit.lines):
        look = f"thin {colour(place)}" + (f" d{place}" if place and not line.lows else "")
        marks.append(plane.band(zip(line.xs, line.lows, line.highs, strict=False), colour(place)))
        marks.append(plane.line(zip(line.xs, line.ys, strict=True), look))
        keys.append(Key(line_swatch(look), shorten(line.name, 40)))
    axes = shorten(exhibit.axes[0], 30), shorten(exhibit.axes[1], 30)
    return plane.plot(shorten(exhibit.title, 60), axes, marks, keys, exhibit.hint)


def _scores(exhibit: Scores) -> Tracks:
    ends = [end for score in exhibit.scores for end in (score.estimate.low, score.estimate.high)]
    unit, tracks = Unit(exhibit.share, max(ends)), []
    strip = Strip(Scale.linear([0, *ends], share=exhibit.share))
    for score in exhibit.scores:
        name, size = shorten(score.name), score.estimate
        figure = Cell(unit.level(size.value), unit.ends(size.low, size.high))
        drawn = strip.bar(f"{name}: {figure.text}", size, "c0")
        tracks.append(Track(Cell(name, score.note), drawn, figure, "low"))
    return Tracks(exhibit.title, tracks, strip.axis(), exhibit.hint)


def _heatmap(heatmap: Heatmap) -> Matrix:
    rows, columns = ([shorten(n, 16) for n in axis] for axis in (heatmap.rows, heatmap.columns))

    def cell(value: float, row: str, column: str) -> tuple[str, str, str]:
        if not _MIN_SHADED <= value <= 1:
            return "", "", ""
        words = f"{row}: {PERCENT.level(value)} on {column}"
        return f"{100 * value:.0f}", f"right s{math.ceil(_SHADES * value)}", words

    cells = [
        [cell(value, row, column) for value, column in zip(values, columns, strict=True)]
        for values, row in zip(heatmap.values, rows, strict=True)
    ]
    return Matrix(heatmap.title, rows, columns, cells, heatmap.hint, heatmap.axes)


def _plane(exhibit: Map | Scatter) -> Plane:
    xs, ys, _ = zip(*exhibit.points, strict=True)
    across, up = (Scale.linear(values, margin=0.06) for values in (xs, ys))
    return Plane(Scale(across.low, across.high, ()), Scale(up.low, up.high, ()))


def _map(exhibit: Map) -> Plot:
    return _plane(exhibit).map(
        exhibit.title, [(x, y, shorten(name, 16)) for x, y, name in exhibit.points], exhibit.hint
    )


def _scatter(scatter: Scatter) -> Plot:
    plane, marks = _plane(scatter), []
    for place in sorted({place for _, _, place in scatter.points}):
        points = [(x, y) for x, y, group in scatter.points if group == place]
        marks.append(plane.dots(points, f"dot {colour(place) if place >= 0 else 'grey'}", place))
    keys = [
        Key(marker_swatch(f"dot large {colour(place)}", place), shorten(name, 30))
        for place, name in enumerate(scatter.names)
    ]
    return plane.plot(scatter.title, ("first axis", "second axis"), marks, keys, scatter.hint)
