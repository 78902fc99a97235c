"""Plain results that pass between the layers."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["problem", "warning", "note"]
Label = bool | int | float | str


@dataclass(frozen=True)
class Finding:
    """Something that the user should know, with its evidence and one next step."""

    kind: str
    severity: Severity
    subject: str
    message: str
    advice: str = ""


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Rung:
    """The distance from a perfect score on one set of examples."""

    rung: str
    error: float
    low: float
    high: float
    examples: int


@dataclass(frozen=True)
class Gap:
    """The error of the rung ``lower`` less that of the rung ``upper``, with its own interval."""

    name: str
    upper: str
    lower: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Head:
    """One target's share of a network's output.

    A ``binary`` head has one logit, that of ``classes[1]``, the positive class. A ``multiclass``
    head has a logit for each class. A ``regression`` head has one standardised value.
    """

    name: str
    kind: Literal["binary", "multiclass", "regression"]
    classes: tuple[Label, ...] = ()

    @property
    def width(self) -> int:
        return len(self.classes) if self.kind == "multiclass" else 1


@dataclass(frozen=True)
class Epoch:
    """A point on the loss curves. Neither loss includes a penalty on the weights.

    ``train_loss`` is the mean over the batches since the last point, as they were trained on.
    ``dev_loss`` is measured in eval mode, without smoothing, on the job's watched examples.
    """

    epoch: float
    train_loss: float
    dev_loss: float | None
    learning_rate: float
