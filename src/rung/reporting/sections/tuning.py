"""The search of ``rung tune``: its course, the settings that mattered, and each one's scores."""

from collections.abc import Callable
from typing import Any

from rung.records import Estimate
from rung.reporting.blocks import (
    Block,
    Cell,
    Key,
    Plot,
    Text,
    Track,
    Tracks,
    clipped,
    figures,
    hint,
    table,
)
from rung.reporting.document import Document
from rung.reporting.drawing.plane import Plane
from rung.reporting.drawing.scales import Scale
from rung.reporting.drawing.strip import Strip
from rung.reporting.drawing.svg import marker_swatch
from rung.reporting.figures import PERCENT, Unit
from rung.reporting.text import objective_name, search_outcome
from rung.search.tuning.record import Score, Tuning, rank_trials
from rung.search.tuning.space import Choices, Dimension
from rung.settings.parsing import format_setting

_DRAWN_SHARE, _MAX_DOTS, _MAX_LISTED = 0.85, 600, 30
_SERIES = (("stopped early", "dot faint"), ("in full", "dot c0"), ("misses --require", "dot c3"))
_WINNER = "dot large c1"


def tuning(document: Document) -> list[Block]:
    if (found := document.tuning) is None:
        return []
    if not found.trials:
        return [Text(search_outcome(found))]
    rows = [[one.name, format_setting(found.winner[one.name]), clipped(one)] for one in found.space]
    blocks: list[Block] = [Text(search_outcome(found))]
    blocks += table(("Setting", "Winner", "Searched"), rows, words=3, shown=20)
    blocks += figures([_course(found), *([_importance(found)] if found.importance else [])])
    order = list(found.importance) or [one.name for one in found.space]
    varied = [one for one in found.space if not isinstance(one, Choices) or one.values[1:]]
    varied.sort(key=lambda one: order.index(one.name))
    blocks += figures([_against(found, one) for one in varied])
    words = (
        "Each mark is one trial at its best. Trials that were stopped early had a shorter "
        "schedule, so they lie higher, and the worst lie above the charts."
    )
    return [*blocks, hint(words), *_leaders(found)]


def _course(found: Tuning) -> Plot:
    corners = []
    for (when, error), (until, _) in zip(
        found.progress, [*found.progress[1:], (found.seconds, 0)], strict=True
    ):
        corners += [(when, error), (until, error)]
    errors = Scale.linear((error for _, error in found.progress), share=found.share)
    plane = Plane(Scale.linear((0, found.seconds)), errors)
    marks = [plane.line(corners, "c0"), plane.dots(found.progress, "dot c0")]
    return plane.plot("The best so far", ("seconds", objective_name(found)), marks)


def _importance(found: Tuning) -> Tracks:
    strip, tracks = Strip(Scale.linear((0, *found.importance.values()), share=True)), []
    for name, share in found.importance.items():
        figure = Cell(PERCENT.level(share))
        bar = strip.bar(f"{name}: {figure.text}", Estimate(share, share, share), "c0")
        tracks.append(Track(Cell(name), bar, figure, "low"))
    words = (
        "Shares of what a random forest learns from the settings, within the ranges tried. It "
        f"explains {found.explained:.0%} of how unseen trials rank."
    )
    return Tracks("Which settings mattered", tracks, strip.axis(), words)


def _axis(one: Dimension) -> tuple[Scale, Callable[[Any], float], str]:
    """The scale on which the setting was drawn, a value's place on it, and its title."""
    if isinstance(one, Choices):
        ticks = tuple(
            (one.place(value), clipped(format_setting(value), 14)) for value in one.values
        )
        return Scale(0.0, 1.0, ticks), one.place, one.name
    if one.scale == "momentum":
        return Scale.logarithmic((1 - one.high, 1 - one.low)), lambda b: 1 - b, f"1 − {one.name}"
    if one.scale == "log":
        return Scale.logarithmic((one.low, one.high)), float, one.name
    return Scale.linear((one.low, one.high), whole=one.whole), float, one.name


def _against(found: Tuning, one: Dimension) -> Plot:
    tried = rank_trials(found.trials)[:_MAX_DOTS]
    errors = sorted(trial.best.error for trial in tried)
    shown = (errors[0], errors[round(_DRAWN_SHARE * (len(errors) - 1))], found.error)
    scale, place, title = _axis(one)
    plane, marks, keys = Plane(scale, Scale.linear(shown, share=found.share)), [], []

    def series(score: Score, status: str) -> int:
        return 0 if status != "finished" else 2 if score.shortfall else 1

    for number, (name, look) in enumerate(_SERIES):
        own = [trial for trial in tried if series(trial.best, trial.status) == number]
        points = [(place(t.values_at(t.best)[one.name]), t.best.error) for t in own]
        if dots := plane.dots(points, look, number):
            marks.append(dots)
            keys.append(Key(marker_swatch(look, number), name))
    marks.append(plane.dots([(place(found.winner[one.name]), found.error)], _WINNER))
    keys.append(Key(marker_swatch(_WINNER), "winner"))
    axes = title + ", on a log scale" * scale.log, objective_name(found)
    return plane.plot(one.name, axes, marks, keys)


def _leaders(found: Tuning) -> list[Block]:
    unit = Unit(found.share, found.error / 10)
    rows = [
        [
            Cell(
                trial.stage,
                ", ".join(
                    f"{k}={format_setting(v)}" for k, v in trial.values_at(trial.best).items()
                ),
                "misses --require" if trial.best.shortfall else "",
            ),
            Cell(unit.level(trial.best.error)),
            Cell(f"{trial.best.epochs:g}"),
        ]
        for trial in rank_trials(found.trials)[:_MAX_LISTED]
    ]
    name = objective_name(found)
    return table(("The best trials, by stage", name[0].upper() + name[1:], "Epochs"), rows, shown=3)
