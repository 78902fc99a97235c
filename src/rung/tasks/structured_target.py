"""What tasks with structured answers do alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from rung.errors import RungError, unknown
from rung.metrics import Decision, Metric
from rung.records import Confusion, Head
from rung.training.kernels import float32_kernels
from rung.training.memory import reuse_freed_memory


@contextmanager
def inference_on(network: nn.Module, device: str) -> Iterator[None]:
    reuse_freed_memory()
    network.eval().to(device)
    with torch.no_grad(), float32_kernels(device):
        yield
    network.cpu()


class StructuredTarget(ABC):
    """Answers such as sequences, boxes and masks. Nothing in them is calibrated.

    Where its truth was at hand, a prediction holds the ``loss`` of that truth.
    """

    @property
    def heads(self) -> tuple[Head, ...]:
        return ()

    @abstractmethod
    def metrics(self) -> dict[str, Metric]:
        """The customary one first."""

    @abstractmethod
    def columns(self, predictions: np.ndarray) -> dict[str, Any]: ...

    def metric(self, name: str | None, truth: np.ndarray) -> Metric:
        known = self.metrics()
        if name is not None and name not in known:
            raise unknown("metric", name, known)
        return known[name or next(iter(known))]

    def decided(self, decision: Decision) -> Self:
        return self

    def calibrated(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def labelled(self, truth: np.ndarray) -> np.ndarray:
        return np.array([bool(label) for label in truth], bool)

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.array([prediction.get("loss", np.nan) for prediction in predictions], float)

    def confusion(
        self, truth: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Confusion, ...]:
        return ()

    def frame(self, predictions: np.ndarray, coverage: float | None = None) -> pd.DataFrame:
        if coverage is not None:
            raise RungError("--coverage is for classes and numbers, and this run gives neither.")
        return pd.DataFrame(self.columns(predictions))
