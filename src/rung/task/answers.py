"""The target side of a task: metrics, calibration and the columns of a prediction.

``tasks.targets.Targets`` is that of classification and regression.
"""

from collections.abc import Sequence
from typing import Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd

from rung.core.records import Confusion, Head, Role
from rung.data.outputs import Output
from rung.metrics import Decision, Metric
from rung.task.examples import Examples


class Answers(Protocol):
    """The output side of a task: how predictions are scored and written."""

    @property
    def heads(self) -> tuple[Head, ...]:
        """The classes and numbers that are predicted. Other kinds of answer have none."""

    def decided(self, decision: Decision) -> Self:
        """These answers with the calibration and thresholds that were fitted on dev."""

    def calibrated(self, predictions: np.ndarray) -> np.ndarray:
        """Calibrate the ensemble's mean prediction. Scores and frames take the result."""

    def metrics(self) -> dict[str, Metric]: ...

    def metric(self, name: str | None, truth: np.ndarray) -> Metric:
        """The named metric, or the customary one for these training labels."""

    def labelled(self, truth: np.ndarray) -> np.ndarray:
        """Which examples can be scored."""

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Each example's loss, by which recipes are compared and averaged."""

    def confusion(
        self, truth: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Confusion, ...]: ...

    def frame(self, predictions: np.ndarray, coverage: float | None = None) -> pd.DataFrame:
        """The columns that ``predict`` writes, with conformal sets or intervals on request."""

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        """The true labels, in the user's spelling."""

    def roles(self) -> tuple[Role, ...]: ...


@runtime_checkable
class Structured(Protocol):
    """Structured targets, such as boxes or text, which have no classification or regression heads.

    ``rung.core.values`` describes their truth and predictions.
    """

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        """How wrong each example is, for slices and galleries, and whether that is a share."""


@runtime_checkable
class Thresholded(Protocol):
    """Structured targets that rest on one threshold: that of their decision's first rule."""

    def thresholds(self, truth: np.ndarray, predictions: np.ndarray) -> Sequence[float]:
        """The thresholds worth trying on these dev examples, from the best down."""

    def described(self, truth: np.ndarray, predictions: np.ndarray) -> str:
        """A sentence on what the threshold does to these dev examples."""


@runtime_checkable
class HasOutputFormat(Protocol):
    """Targets whose predictions can also be written in their field's format, such as COCO JSON."""

    @property
    def suffixes(self) -> tuple[str, ...]:
        """The file suffixes that ``write`` takes. An empty one means a folder."""

    def write(
        self, out: Output, examples: Examples, rows: np.ndarray, predictions: np.ndarray
    ) -> None: ...
