"""The target of a task: its labels, metrics and calibration, and the columns of a prediction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from rung.core.records import Confusion, Head, Role
from rung.data.outputs import Output
from rung.metrics import Decision, Metric
from rung.settings import Settings
from rung.task.examples import Examples, Raw
from rung.task.state import State

_STORED_AS = "answers"


class Target(ABC):
    """What is predicted, and how predictions are scored and written.

    A subclass is a frozen dataclass of plain data, which the run stores.
    """

    has_threshold: ClassVar[bool] = False
    """Whether a structured answer rests on one threshold: that of its decision's first rule."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """Of the field's own formats that ``write`` takes, such as COCO JSON. Empty is a folder."""

    @classmethod
    @abstractmethod
    def fit(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        """Learn the label space from the rows ``train``, and label all of ``raw.examples()``."""

    @abstractmethod
    def encode(self, examples: Examples, annotations: Any, settings: Settings) -> Examples:
        """New ``examples`` with their truth, from the annotations that ``Input.read`` gave."""

    def state(self) -> State:
        return State({_STORED_AS: State.of(self).data})

    @classmethod
    def restore(cls, state: State) -> Self:
        return TypeAdapter(cls).validate_python(state.data[_STORED_AS])

    @property
    def heads(self) -> tuple[Head, ...]:
        """The classes and numbers that are predicted. Structured targets have none."""
        return ()

    def calibrate(
        self, truth: np.ndarray, predictions: np.ndarray, groups: np.ndarray | None
    ) -> Decision | None:
        """A calibration of its own, fitted on these dev examples, in place of that of its heads."""
        return None

    def overridden(self, decision: Decision, settings: Settings) -> Decision:
        """``decision`` with the settings ``threshold`` and ``quantile``."""
        rules = decision.rules
        if self.has_threshold:
            rules = (decision.rule(0).at(settings.threshold), *rules[1:])
        return Decision(rules, settings.quantile)

    def decided(self, decision: Decision) -> Self:
        """This target with the calibration and thresholds that were fitted on dev."""
        return self

    def calibrated(self, predictions: np.ndarray) -> np.ndarray:
        """Calibrate the ensemble's mean prediction. Scores and frames take the result."""
        return predictions

    @abstractmethod
    def metrics(self) -> dict[str, Metric]:
        """The metrics by name."""

    @abstractmethod
    def metric(self, name: str | None, truth: np.ndarray) -> Metric:
        """The named metric, or the customary one for these training labels."""

    @abstractmethod
    def labelled(self, truth: np.ndarray) -> np.ndarray:
        """Which examples can be scored."""

    @abstractmethod
    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Each example's loss, by which recipes are compared and averaged."""

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        """Without heads: how wrong each example is, for slices, and whether that is a share."""
        return self.losses(truth, predictions), False

    def confusion(
        self, truth: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Confusion, ...]:
        return ()

    @abstractmethod
    def frame(self, predictions: np.ndarray, coverage: float | None = None) -> pd.DataFrame:
        """The columns that ``predict`` writes, with conformal sets or intervals on request."""

    @abstractmethod
    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        """The true labels, in the user's spelling."""

    @abstractmethod
    def roles(self) -> tuple[Role, ...]:
        """How the target was understood, for the user to check."""

    def thresholds(self, truth: np.ndarray, predictions: np.ndarray) -> Sequence[float]:
        """With ``has_threshold``: those worth trying on these dev examples, from the best down."""
        return ()

    def described(self, truth: np.ndarray, predictions: np.ndarray) -> str:
        """With ``has_threshold``: a sentence on what it does to these dev examples."""
        return ""

    def write(
        self, out: Output, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> None:
        """With ``suffixes``: write the predictions for ``rows`` in that format."""
        raise NotImplementedError
