"""Figures one above another on a shared axis: the ladder, baselines, importance, class counts."""

from collections.abc import Iterable
from dataclasses import dataclass

from markupsafe import Markup

from rung.core.records import Estimate
from rung.reporting.drawing.scales import Scale
from rung.reporting.drawing.svg import element, picture

_MIN_CHARACTERS = 16  # That fit across the narrowest strip.


@dataclass(frozen=True)
class Strip:
    """One horizontal axis, which draws rows of intervals and bars."""

    scale: Scale

    def _row(self, title: str, marks: Iterable[Markup]) -> Markup:
        grid = [
            element(
                "line", "grid" if at else "zero", x1=self.scale(at), x2=self.scale(at), y2=100.0
            )
            for at, _ in self.scale.ticks
        ]
        return picture("strip", title, [*grid, *marks])

    def _across(self, low: float, high: float, look: str) -> list[Markup]:
        if not low < high:
            return []
        x1, x2 = self.scale.within(low), self.scale.within(high)
        return [element("line", look, x1=x1, x2=x2, y1=50.0, y2=50.0)]

    def interval(self, title: str, estimate: Estimate, look: str) -> Markup:
        """A dot on its interval."""
        marks = self._across(estimate.low, estimate.high, f"interval {look}")
        if self.scale.holds(estimate.value):
            x = self.scale(estimate.value)
            marks.append(element("circle", f"dot {look}", cx=x, cy=50.0, r=6))
        return self._row(title, marks)

    def bar(self, title: str, estimate: Estimate, look: str) -> Markup:
        """A bar from zero, with its interval."""
        ends = sorted((0.0, estimate.value)) if self.scale.holds(estimate.value) else (0.0, 0.0)
        marks = self._across(ends[0], ends[1], f"bar {look}")
        return self._row(title, marks + self._across(estimate.low, estimate.high, "whisker ink"))

    def step(self, title: str, start: float, end: float, look: str) -> Markup:
        """A bar from the figure in the row above to that in the row below, tied to both."""
        if not (self.scale.holds(start) and self.scale.holds(end)):
            return self._row(title, [])
        ties = [
            element("line", "tie", x1=self.scale(x), x2=self.scale(x), y1=y, y2=50.0)
            for x, y in ((start, -30.0), (end, 130.0))
        ]
        return self._row(
            title, ties + self._across(min(start, end), max(start, end), f"bar {look}")
        )

    def axis(self) -> Markup:
        """The tick labels. A narrow strip hides those that are ``spare``."""
        needed = self.scale.spaced(_MIN_CHARACTERS)
        labels = [
            element("text", look, [text], x=self.scale(value), y=15)
            for value, text in self.scale.ticks
            for look in ["tick x" if (value, text) in needed else "tick x spare"]
        ]
        return picture("strip", "", labels)
