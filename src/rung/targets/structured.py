"""The base of targets with structured outputs, such as sequences, boxes and masks."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np
import pandas as pd

from rung.core.errors import RungError, unknown
from rung.metrics import Metric
from rung.settings import Settings
from rung.task import Examples, Raw, State, Target


class StructuredTarget(Target):
    """A target such as sequences, boxes or masks. Its predictions are not calibrated.

    Where its truth was at hand, a prediction holds the ``loss`` of that truth.
    """

    @abstractmethod
    def metrics(self) -> dict[str, Metric]:
        """The metrics by name, with the default one first."""

    @abstractmethod
    def columns(self, predictions: np.ndarray) -> dict[str, Any]: ...

    def metric(self, name: str | None, truth: np.ndarray) -> Metric:
        known = self.metrics()
        if name is not None and name not in known:
            raise unknown("metric", name, known)
        return known[name or next(iter(known))]

    def labelled(self, truth: np.ndarray) -> np.ndarray:
        return np.array([bool(label) for label in truth], bool)

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.array([prediction.get("loss", np.nan) for prediction in predictions], float)

    def frame(self, predictions: np.ndarray, coverage: float | None = None) -> pd.DataFrame:
        if coverage is not None:
            raise RungError("--coverage is for classes and numbers, and this run gives neither.")
        return pd.DataFrame(self.columns(predictions))


class SelfSupervised(StructuredTarget):
    """A target that is the input itself. The input gives the truth, and nothing is stored."""

    @classmethod
    def fit(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        return cls(), raw.examples()

    def encode(self, examples: Examples, annotations: Any, settings: Settings) -> Examples:
        return examples

    def state(self) -> State:
        return State()

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls()
