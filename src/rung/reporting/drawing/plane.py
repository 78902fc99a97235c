"""Charts of two axes. What cannot be drawn, such as NaN, is left out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from markupsafe import Markup

from rung.reporting.blocks import Key, Plot
from rung.reporting.drawing.scales import Scale
from rung.reporting.drawing.svg import element, marker, path_box, picture

_CHARACTERS = 34  # That fit across the narrowest chart.
_MAX_GUTTER = 12
_LETTER, _LINE = 0.85, 2.6  # The size of a name on a map, in percent of the map.


@dataclass(frozen=True)
class Plane:
    """A pair of axes, which draws lines, dots and bars in the data's coordinates."""

    x: Scale
    y: Scale

    def holds(self, x: float, y: float) -> bool:
        return self.x.holds(x) and self.y.holds(y)

    def line(self, points: Iterable[tuple[float, float]], look: str) -> Markup:
        """A line, broken at any point that cannot be drawn. A point on its own becomes a dot."""
        runs = [list(run) for ok, run in groupby(points, lambda point: self.holds(*point)) if ok]
        path = "".join(
            "M" + " ".join(f"{self.x(x):z.2f},{100 - self.y(y):z.2f}" for x, y in run)
            for run in runs
            if run[1:]
        )
        alone = self.dots([run[0] for run in runs if not run[1:]], f"dot {look}")
        return path_box([element("path", f"line {look}", d=path)]) + alone if path else alone

    def band(self, spans: Iterable[tuple[float, float, float]], look: str) -> Markup:
        """The area from each x's low to its high, broken where either cannot be drawn."""
        path = ""
        for ok, run in groupby(spans, lambda span: all(self.holds(span[0], y) for y in span[1:])):
            if ok:
                xs, lows, highs = zip(*run, strict=True)
                outline = zip((*xs, *xs[::-1]), (*lows, *highs[::-1]), strict=True)
                path += "M" + " ".join(
                    f"{self.x(x):z.2f},{100 - self.y(y):z.2f}" for x, y in outline
                )
        return path_box([element("path", f"area {look}", d=path)]) if path else Markup()

    def dots(self, points: Iterable[tuple[float, float]], look: str, series: int = 0) -> Markup:
        places = [(self.x(x), 100 - self.y(y)) for x, y in points if self.holds(x, y)]
        marks = [marker(x, y, "", series) for x, y in places if 0 <= x <= 100 and 0 <= y <= 100]
        return element("g", look, marks) if marks else Markup()

    def whisker(self, x: float, low: float, high: float, look: str) -> Markup:
        if not (self.holds(x, low) and self.holds(x, high)):
            return Markup()
        y1, y2 = (100 - self.y.within(end) for end in (low, high))
        return element("line", f"whisker {look}", x1=self.x(x), x2=self.x(x), y1=y1, y2=y2)

    def bar(self, left: float, right: float, height: float, look: str) -> Markup:
        if not (self.holds(left, height) and self.holds(right, 0)):
            return Markup()
        x, top = self.x(left), self.y(height)
        width, tall = self.x(right) - x, top - self.y(0)
        return element("rect", f"column {look}", x=x, y=100 - top, width=width, height=tall)

    def regions(self, looks: Sequence[Sequence[str]]) -> Markup:
        """An even grid of samples from edge to edge, whose first row is the lowest."""
        paths: dict[str, list[str]] = {}
        for j, row in enumerate(reversed(looks)):
            i = 0
            for look, run in groupby(row):
                width = len(list(run))
                paths.setdefault(look, []).append(f"M{i} {j}h{width}v1h-{width}z")
                i += width
        marks = [element("path", look, d="".join(parts)) for look, parts in paths.items() if look]
        box = f"0.5 0.5 {len(looks[0]) - 1} {len(looks) - 1}"
        return element("svg", "regions", marks, viewBox=box, preserveAspectRatio="none")

    def map(self, title: str, points: Iterable[tuple[float, float, str]], hint: str) -> Plot:
        """Names at their places. One that would lie on an earlier name is left out."""
        placed: list[tuple[float, float, str]] = []
        for x, y, name in (
            (self.x(x), 100 - self.y(y), n) for x, y, n in points if self.holds(x, y)
        ):
            if all(
                abs(y - b) > _LINE or abs(x - a) > _LETTER * (len(name) + len(other) + 2) / 2
                for a, b, other in placed
            ):
                placed.append((x, y, name))
        marks = [element("text", "name", [name], x=x, y=y) for x, y, name in placed]
        frame = element("rect", "frame", width=100.0, height=100.0)
        return Plot(title, picture("plane map", title, [frame, *marks]), 0, "", "", (), hint, True)

    def plot(
        self,
        title: str,
        axes: tuple[str, str],
        marks: Iterable[Markup],
        keys: Sequence[Key] = (),
        hint: str = "",
    ) -> Plot:
        """The finished chart: ``marks`` on a grid with ticks. ``axes`` names x and y."""
        frame = []
        for value, text in self.y.ticks:
            y = 100 - self.y(value)
            frame.append(element("line", "grid", x2=100.0, y1=y, y2=y))
            frame.append(element("text", "tick y", [text], y=y, dx=-6, dy=4))
        for value, text in self.x.spaced(_CHARACTERS):
            x = self.x(value)
            frame.append(element("line", "grid", x1=x, x2=x, y2=100.0))
            frame.append(element("text", "tick x", [text], x=x, y=100.0, dy=16))
        frame.append(element("rect", "frame", width=100.0, height=100.0))
        x_title, y_title = axes
        svg = picture("plane", f"{title}: {y_title} against {x_title}", [*frame, *marks])
        widest = max((len(text) for _, text in self.y.ticks), default=0)
        gutter = min(max(widest + widest % 2, 4), _MAX_GUTTER)
        return Plot(title, svg, gutter, x_title, y_title, keys, hint)
