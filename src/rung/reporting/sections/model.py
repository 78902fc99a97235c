"""The model: the health of its layers, the recipes tried, its shape, and what made it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rung.diagnosis.training.health import LayerHealth
from rung.reporting.blocks import Block, Cell, Fold, Key, Plot, Text, figures, hint, shorten, table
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
    """The section on each layer's activations, gradients and dead units."""
    if (measured := document.analysis.health) is None:
        return []
    rows = [
        [
            Cell(shorten(layer.name or "the network"), ", ".join(filter(None, kinds))),
            *(
                Cell(brief(v, 2))
                for v in (layer.mean, layer.spread, layer.gradient, layer.update_ratio)
            ),
            _units(layer.dead),
            _units(layer.saturated),
        ]
        for layer in measured.layers
        for kinds in [(layer.kind, layer.activation)]
    ]
    head = ("Layer", "Mean", "Spread", "Gradient", "Update", "Dead", "Saturated")
    blocks = figures([_depth(measured.layers)] if len(measured.layers) >= _DEEP else [])
    blocks += table(head, rows, shown=8)
    words = (
        "Mean and spread are those of a layer's outputs. The update is the size of one step over "
        "that of the weights. A dead unit is one that no example turns on."
    )
    blocks += [hint(words)] if rows else []
    losses = {
        "at the start": measured.initial_loss,
        "for the best constant answer": measured.chance_loss,
        "after training on one batch alone": measured.one_batch_loss,
    }
    known = [f"{brief(loss)} {when}" for when, loss in losses.items() if loss is not None]
    return blocks + ([Text(f"The loss is {', and '.join(known)}.")] if known else [])


def _depth(layers: Sequence[LayerHealth]) -> Plot:
    series = {
        "spread": [layer.spread for layer in layers],
        "gradient": [layer.gradient for layer in layers],
        "update": [layer.update_ratio for layer in layers],
    }
    sizes = Scale.logarithmic(size for values in series.values() for size in values)
    plane, marks, keys = Plane(Scale.linear([1, len(layers)], whole=True), sizes), [], []
    for i, (name, values) in enumerate(series.items()):
        points = [(depth, size) for depth, size in enumerate(values, 1) if size is not None]
        if line := plane.line(points, look := f"{colour(i)} d{i}"):
            marks.append(line)
            keys.append(Key(line_swatch(look), name))
    axes = "layer, from the input", "size" + (", on a log scale" if sizes.log else "")
    return plane.plot("Signals by depth", axes, marks, keys)


def format_recipe(value: Any) -> str:
    """A setting's value as ``--set`` takes it, but for a list of names."""
    if value and isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value)
    return parsing.format_setting(value)


def _assignments(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={shorten(format_recipe(value))}" for key, value in settings.items())


def trials(document: Document) -> list[Block]:
    """The section on the recipes that the search tried."""

    def loss(value: float | None) -> float:
        return math.inf if value is None or math.isnan(value) else value

    tried = sorted(document.summary.trials, key=lambda trial: (-trial.weight, loss(trial.loss)))
    if not tried:
        return []
    shared = {
        key: value
        for key, value in tried[0].settings.items()
        if tried[1:] and all(trial.settings.get(key) == value for trial in tried)
    }
    history = document.history
    networks = history.groupby("trial")["job"].nunique().to_dict() if len(history) else {}
    unit = Unit(False, min(loss(trial.loss) for trial in tried) / 10)
    rows = [
        [
            Cell(
                shorten(trial.name),
                _assignments({k: v for k, v in trial.settings.items() if k not in shared}),
                "" if trial.status == "finished" else trial.status,
                "problem" if trial.status == "diverged" else "note",
            ),
            Cell("" if trial.loss is None else unit.number(trial.loss)),
            Cell(f"{networks[trial.name]:,}" if trial.name in networks else ""),
            Cell(f"{trial.steps:,}"),
            Cell(PERCENT.level(trial.weight), picture=meter(trial.weight))
            if trial.weight
            else Cell(),
        ]
        for trial in tried
    ]
    blocks = table(("Recipe", "Dev loss", "Networks", "Steps", "Weight"), rows, shown=5)
    uneven = "Every dev loss is that of the screening folds, on which all recipes were tried."
    if len(set(networks.values())) > 1:
        blocks.append(hint(uneven))
    if shared:
        blocks.append(hint(f"Every recipe has {_assignments(shared)}."))
    return blocks + figures(recipe_curves(document.summary, history))


def layers(document: Document) -> list[Block]:
    """The section on the network's layers, parameters and multiply-adds."""
    if not (network := document.summary.layers):
        return []
    rows = [
        [
            shorten(layer.name or "the network"),
            shorten(layer.kind),
            "\N{NO-BREAK SPACE}×\N{NO-BREAK SPACE}".join(map(str, layer.shape)),
            *(f"{count:,}" if count else "" for count in (layer.parameters, layer.operations)),
        ]
        for layer in network
    ]
    parameters = sum(layer.parameters for layer in network)
    words = f"One network has {format_count(parameters, 'parameter')}."
    if work := sum(layer.operations for layer in network):
        words = f"{words[:-1]}, and takes {format_count(work, 'multiply-add')} for each example."
    head = ("Layer", "Kind", "Output", "Parameters", "Multiply-adds")
    return [Text(words), Fold(format_count(len(rows), "layer"), table(head, rows, 2, shown=100))]


def settings(document: Document) -> list[Block]:
    """The section on the settings that were given."""
    rows = [[key, shorten(format_recipe(value), 300)] for key, value in document.settings.items()]
    blocks = table(("Setting", "Value"), rows, words=2, shown=30)
    blocks += [hint("Everything else was left to rung.")] if rows else []
    return blocks + [Text(f"On resuming: {change}") for change in document.summary.changes]
