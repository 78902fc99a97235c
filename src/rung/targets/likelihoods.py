"""A generative model's outputs for an example: its anomaly score, features and reconstruction.

A prediction is a row of floats: the loss, the reconstruction's error, the count of features, the
features, and whatever is kept of the reconstruction. The truth is a label, which no score reads.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.core.records import Role
from rung.data.slots import Slots, format_slot
from rung.metrics import Metric, Sums, summed
from rung.metrics.sequences import quotient
from rung.targets.structured import SelfSupervised

LOSS, MISS, WIDTH, HEAD = range(4)
_DECIMALS = 4


def features_of(predictions: np.ndarray) -> np.ndarray:
    """The latent features in each prediction."""
    return predictions[:, HEAD : HEAD + int(predictions[:, WIDTH].max(initial=0))]


def reconstructions_of(predictions: np.ndarray) -> np.ndarray:
    """What each prediction holds of its reconstruction."""
    return predictions[:, HEAD + features_of(predictions).shape[1] :]


def _mean(name: str, column: int, sign: int) -> Metric:
    def collect(truth: np.ndarray, predictions: np.ndarray) -> Sums:
        return Sums.of(np.column_stack([sign * predictions[:, column], np.ones(len(truth))]))

    return summed(name, collect, quotient, perfect=0.0, higher_is_better=sign < 0)


@dataclass(frozen=True)
class Likelihoods(SelfSupervised):
    """The target of a generative model: the likelihood of the example itself.

    ``score`` names the model's stand-in for log p. An example has ``sites`` pixels or cells. The
    model fills all that in, since it follows from the input.
    """

    score: str = "bound"
    sites: int = 1
    has_labels: bool = False
    slots: tuple[Slots, ...] = ()

    def metrics(self) -> dict[str, Metric]:
        every = _mean(self.score, LOSS, -1), _mean("reconstruction_error", MISS, 1)
        return {metric.name: metric for metric in every}

    def labelled(self, truth: np.ndarray) -> np.ndarray:
        return np.ones(len(truth), bool)

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, LOSS].astype(float) / self.sites

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        return predictions[:, LOSS].astype(float), False

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        anomaly, miss, features = (
            part.astype(float).round(_DECIMALS)
            for part in (predictions[:, LOSS], predictions[:, MISS], features_of(predictions))
        )
        columns = {"anomaly": anomaly, "reconstruction_error": miss}
        chosen = reconstructions_of(predictions).astype(int)
        for place, slots in enumerate(self.slots):
            cells = slots.cells(chosen[:, place], np.full(len(chosen), 0.5))
            columns[f"{slots.type.name}.reconstruction"] = format_slot(cells, slots.type)
        return columns | {"features": pd.Series(features.tolist(), dtype=object)}

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        frame = pd.DataFrame({"label": pd.Series(truth, dtype="str")})
        return frame if self.has_labels else frame[[]]

    def roles(self) -> tuple[Role, ...]:
        return (Role("the examples themselves", "distribution", "with no target"),)
