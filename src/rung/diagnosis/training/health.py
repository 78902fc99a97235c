"""The results of examining a network. A figure that is unknown or not finite is ``None``."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import Any

from rung.records import Finding, Rung


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


@dataclass(frozen=True)
class LayerHealth:
    """A module with parameters of its own, and the activation function that follows it."""

    name: str
    kind: str
    mean: float | None  # of its outputs
    spread: float | None  # their standard deviation
    gradient: float | None  # the norm over its parameters
    update_ratio: float | None  # the norm of one step over that of its parameters
    activation: str | None
    dead: float | None  # the share of units that no example turns on
    saturated: float | None  # the share of values where the slope is under 5% of its most


@dataclass(frozen=True)
class TrainingHealth:
    """``chance_loss`` is that of the best constant answer.

    ``one_batch_loss`` is what is left after training on one small batch alone. ``remedies`` has,
    by kind of finding, the settings that did better in a trial.
    """

    layers: tuple[LayerHealth, ...]
    findings: tuple[Finding, ...]
    initial_loss: float | None = None
    chance_loss: float | None = None
    one_batch_loss: float | None = None
    remedies: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Diagnosis:
    """What is wrong with a user's model. ``loss`` and ``ladder`` describe its weights as given."""

    findings: tuple[Finding, ...]
    ladder: tuple[Rung, ...]
    layers: tuple[LayerHealth, ...]
    metric: str | None = None
    loss: float | None = None
    chance_loss: float | None = None
    one_batch_loss: float | None = None

    def __str__(self) -> str:
        parts = [self._findings(), self._ladder(), self._losses(), self._layers()]
        return "\n\n".join(filter(None, parts))

    def _findings(self) -> str:
        lines = [] if any(f.severity == "problem" for f in self.findings) else ["No problem found."]
        for finding in self.findings:
            lines.append(f"{finding.severity}: {finding.kind} ({finding.subject})")
            for text in filter(
                None, (finding.message, finding.advice and f"Next: {finding.advice}")
            ):
                lines += textwrap.wrap(text, 96, initial_indent="  ", subsequent_indent="  ")
        return "\n".join(lines)

    def _ladder(self) -> str:
        form = ".1%" if self.metric == "accuracy" else ".4g"
        lines = [
            f"  {rung.rung:<6}{rung.error:>9{form}}"
            + (f"  ({rung.low:{form}} to {rung.high:{form}})" if rung.examples else "")
            for rung in self.ladder
        ]
        title = "Error" if self.metric == "accuracy" else f"Error ({self.metric})"
        if not lines:
            return "There is no ladder, since the loss shows neither classes nor a distance."
        return "\n".join([title, *lines])

    def _losses(self) -> str:
        named = {
            "as given": self.loss,
            "by chance": self.chance_loss,
            "after training on one batch": self.one_batch_loss,
        }
        known = [f"{value:.3g} {name}" for name, value in named.items() if value is not None]
        return f"Loss: {', '.join(known)}." if known else ""

    def _layers(self) -> str:
        width = max((len(layer.name) for layer in self.layers), default=0) + 6
        titles = ("mean", "spread", "gradient", "update", "dead", "saturated")
        lines = [f"{'Layer':<{width}}" + "".join(f"{title:>10}" for title in titles)]
        for layer in self.layers:
            sizes = (layer.mean, layer.spread, layer.gradient, layer.update_ratio)
            cells = ["" if size is None else f"{size:.2g}" for size in sizes]
            cells += ["" if s is None else f"{s:.0%}" for s in (layer.dead, layer.saturated)]
            row = f"  {layer.name:<{width - 2}}" + "".join(f"{cell:>10}" for cell in cells)
            lines.append(row.rstrip())
        return "\n".join(lines) if self.layers else ""
