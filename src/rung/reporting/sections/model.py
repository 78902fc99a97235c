"""The model: the health of its layers, the recipes tried, its shape, and what made it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rung.diagnosis.training.health import LayerHealth
from rung.reporting.blocks import (
    Block,
    Cell,
    Fold,
    Key,
    Plot,
    Text,
    clipped,
    figures,
    hint,
    table,
)
from rung.reporting.document import Document
from rung.reporting.drawing.plane import Plane
from rung.reporting.drawing.scales import Scale
from rung.reporting.drawing.svg import colour, line_swatch, meter
from rung.reporting.figures import PERCENT, Unit, brief, format_count
from rung.reporting.sections.learning import recipe_curves
from rung.settings import parsing

_DEEP = 6


def _units(share: float | None) -> Cell:
    return Cell() if share is None else Cell(PERCENT.level(share), picture=meter(share, "c1"))


def health(document: Document) -> list[Block]:
    if (found := document.analysis.health) is None:
        return []
    rows = [
        [
            Cell(clipped(one.name or "the network"), ", ".join(filter(None, kinds))),
            *(Cell(brief(v, 2)) for v in (one.mean, one.spread, one.gradient, one.update_ratio)),
            _units(one.dead),
            _units(one.saturated),
        ]
        for one in found.layers
        for kinds in [(one.kind, one.activation)]
    ]
    head = ("Layer", "Mean", "Spread", "Gradient", "Update", "Dead", "Saturated")
    blocks = figures([_depth(found.layers)] if len(found.layers) >= _DEEP else [])
    blocks += table(head, rows, shown=8)
    words = (
        "Mean and spread are those of a layer's outputs. The update is the size of one step over "
        "that of the weights. A dead unit is one that no example turns on."
    )
    blocks += [hint(words)] * bool(rows)
    losses = {
        "at the start": found.initial_loss,
        "for the best constant answer": found.chance_loss,
        "after training on one batch alone": found.one_batch_loss,
    }
    known = [f"{brief(loss)} {when}" for when, loss in losses.items() if loss is not None]
    return blocks + [Text(f"The loss is {', and '.join(known)}.")] * bool(known)


def _depth(layers: Sequence[LayerHealth]) -> Plot:
    series = {
        "spread": [one.spread for one in layers],
        "gradient": [one.gradient for one in layers],
        "update": [one.update_ratio for one in layers],
    }
    sizes = Scale.logarithmic(size for own in series.values() for size in own)
    plane, marks, keys = Plane(Scale.linear([1, len(layers)], whole=True), sizes), [], []
    for i, (name, own) in enumerate(series.items()):
        points = [(depth, size) for depth, size in enumerate(own, 1) if size is not None]
        if line := plane.line(points, look := f"{colour(i)} d{i}"):
            marks.append(line)
            keys.append(Key(line_swatch(look), name))
    axes = "layer, from the input", "size" + ", on a log scale" * sizes.log
    return plane.plot("Signals by depth", axes, marks, keys)


def format_recipe(value: Any) -> str:
    """As ``--set`` takes it, but for a list of names."""
    if value and isinstance(value, list) and all(isinstance(one, str) for one in value):
        return ", ".join(value)
    return parsing.format_setting(value)


def _assignments(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={clipped(format_recipe(value))}" for key, value in settings.items())


def trials(document: Document) -> list[Block]:
    def loss(value: float | None) -> float:
        return math.inf if value is None or math.isnan(value) else value

    tried = sorted(document.summary.trials, key=lambda one: (-one.weight, loss(one.loss)))
    if not tried:
        return []
    shared = {
        key: value
        for key, value in tried[0].settings.items()
        if tried[1:] and all(one.settings.get(key) == value for one in tried)
    }
    history = document.history
    networks = history.groupby("trial")["job"].nunique().to_dict() if len(history) else {}
    unit = Unit(False, min(loss(one.loss) for one in tried) / 10)
    rows = [
        [
            Cell(
                clipped(one.name),
                _assignments({k: v for k, v in one.settings.items() if k not in shared}),
                "" if one.status == "finished" else one.status,
                "problem" if one.status == "diverged" else "note",
            ),
            Cell("" if one.loss is None else unit.number(one.loss)),
            Cell(f"{networks[one.name]:,}" if one.name in networks else ""),
            Cell(f"{one.steps:,}"),
            Cell(PERCENT.level(one.weight), picture=meter(one.weight)) if one.weight else Cell(),
        ]
        for one in tried
    ]
    blocks = table(("Recipe", "Dev loss", "Networks", "Steps", "Weight"), rows, shown=5)
    uneven = "Every dev loss is that of the screening folds, on which all recipes were tried."
    blocks += [hint(uneven)] * (len(set(networks.values())) > 1)
    blocks += [hint(f"Every recipe has {_assignments(shared)}.")] * bool(shared)
    return blocks + figures(recipe_curves(document.summary, history))


def layers(document: Document) -> list[Block]:
    if not (found := document.summary.layers):
        return []
    rows = [
        [
            clipped(one.name or "the network"),
            clipped(one.kind),
            "\N{NO-BREAK SPACE}×\N{NO-BREAK SPACE}".join(map(str, one.shape)),
            *(f"{count:,}" if count else "" for count in (one.parameters, one.operations)),
        ]
        for one in found
    ]
    words = f"One network has {format_count(sum(one.parameters for one in found), 'parameter')}."
    if work := sum(one.operations for one in found):
        words = f"{words[:-1]}, and takes {format_count(work, 'multiply-add')} for each example."
    head = ("Layer", "Kind", "Output", "Parameters", "Multiply-adds")
    return [Text(words), Fold(format_count(len(rows), "layer"), table(head, rows, 2, shown=100))]


def settings(document: Document) -> list[Block]:
    rows = [[key, clipped(format_recipe(value), 300)] for key, value in document.settings.items()]
    blocks = table(("Setting", "Value"), rows, words=2, shown=30)
    blocks += [hint("Everything else was left to rung.")] * bool(rows)
    return blocks + [Text(f"On resuming: {change}") for change in document.summary.changes]
