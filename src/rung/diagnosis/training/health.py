"""The results of examining a network. A figure that is unknown or not finite is ``None``."""

import math
from dataclasses import dataclass, field
from typing import Any

from rung.core.records import Finding, Rung


def finite(value: float | None) -> float | None:
    """``value``, or ``None`` if it is NaN or infinite."""
    return value if value is not None and math.isfinite(value) else None


@dataclass(frozen=True)
class LayerHealth:
    """The statistics of one layer's activations and gradients.

    A module with parameters of its own, and the activation function that follows it.
    """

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
    """The layer statistics and findings on the training of one of rung's own networks.

    ``chance_loss`` is that of the best constant answer. ``one_batch_loss`` is what is left after
    training on one small batch alone. ``remedies`` has, by kind of finding, the settings that did
    better in a trial.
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
