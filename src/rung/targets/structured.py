"""The base of targets with structured outputs, such as sequences, boxes and masks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from rung.core.errors import RungError, unknown
from rung.core.records import Confusion, Head
from rung.metrics import Decision, Metric
from rung.training.kernels import float32_kernels
from rung.training.memory import reuse_freed_memory


@contextmanager
def inference_on(network: nn.Module, device: str) -> Iterator[None]:
    """Run ``network`` on ``device`` in eval mode without gradients, then move it back."""
    reuse_freed_memory()
    network.eval().to(device)
    with torch.no_grad(), float32_kernels(device):
        yield
    network.cpu()


class StructuredTarget(ABC):
    """A target such as sequences, boxes or masks. Its predictions are not calibrated.

    Where its truth was at hand, a prediction holds the ``loss`` of that truth.
    """

    @property
    def heads(self) -> tuple[Head, ...]:
        return ()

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
