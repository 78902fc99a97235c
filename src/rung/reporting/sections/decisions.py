"""Acting on two classes' probabilities: cost against threshold, gain, lift and the top k."""

import numpy as np

from rung.diagnosis.views import Tradeoff
from rung.reporting.blocks import Block, Plot, figures, hint, shorten, table
from rung.reporting.document import Document
from rung.reporting.drawing.plane import Plane
from rung.reporting.drawing.scales import SHARES, Scale
from rung.reporting.figures import PERCENT, brief

_MIN_FLAGGED = 0.01
"""Below this share, the lift rests on too few examples to draw."""


def decisions(document: Document) -> list[Block]:
    """The section on whom to act on, for a run with one target of two classes."""
    views = document.analysis.views
    if views is None or len(views.tradeoffs) != 1 or not (curve := views.tradeoffs[0]).tops:
        return []
    plots = [_cost(curve, views.rung)] if curve.costs else []
    plots += [_gain(curve, views.rung), _lift(curve, views.rung)]
    rows = [
        [
            f"{PERCENT.level(top.share)} ({top.count:,})",
            brief(top.threshold),
            PERCENT.level(top.precision),
            PERCENT.level(top.recall),
            f"{top.lift:.1f}",
        ]
        for top in curve.tops
    ]
    words = (
        f"The {views.rung} examples that are likeliest to be {shorten(curve.positive, 30)!r}. To "
        "flag as many, give a probability from this table to --threshold."
    )
    head = ["Top", "Probability from", "Precision", "Recall", "Lift"]
    return [*figures(plots), *table(head, rows), hint(words)]


def _cost(curve: Tradeoff, rung: str) -> Plot:
    plane = Plane(Scale.linear([0, 1], margin=0), Scale.linear([0, *curve.costs]))
    threshold = curve.operating.threshold or 0.0
    cost = float(np.interp(threshold, curve.thresholds, curve.costs))
    marks = [
        plane.line(zip(curve.thresholds, curve.costs, strict=True), "c0"),
        plane.dots([(threshold, cost)], "dot large c0"),
    ]
    words = f"The dot marks the threshold, {brief(threshold)}. A small dip beside it is chance."
    return plane.plot(f"Cost on {rung}", ("threshold", "cost of an example"), marks, hint=words)


def _gain(curve: Tradeoff, rung: str) -> Plot:
    plane = Plane(SHARES, SHARES)
    marks = [
        plane.line([(0, 0), (1, 1)], "grey thin d1"),
        plane.line(zip(curve.flagged, curve.recall, strict=True), "c0"),
    ]
    words = "The positives that are found by flagging the likeliest. The grey line is chance."
    return plane.plot(f"Gain on {rung}", ("share flagged", "recall"), marks, hint=words)


def _lift(curve: Tradeoff, rung: str) -> Plot:
    pairs = zip(curve.flagged, curve.precision, strict=True)
    points = [(share, p / curve.prevalence) for share, p in pairs if share >= _MIN_FLAGGED]
    plane = Plane(SHARES, Scale.linear([0, 1, *(lift for _, lift in points)]))
    marks = [plane.line([(0, 1), (1, 1)], "grey thin d1"), plane.line(points, "c0")]
    words = "How many times more positives the flagged examples hold than a random choice."
    return plane.plot(f"Lift on {rung}", ("share flagged", "lift"), marks, hint=words)
