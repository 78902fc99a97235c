"""What a language model says of a text: how likely it is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rung.core.records import Role
from rung.core.values import object_array
from rung.metrics import Metric
from rung.metrics.sequences import likelihood_metrics
from rung.targets.structured import StructuredTarget


@dataclass(frozen=True)
class Likelihoods(StructuredTarget):
    """The target of a language model: the log probability of each text.

    A text's truth is the number of its characters. An item's end counts as one.
    """

    def metrics(self) -> dict[str, Metric]:
        return likelihood_metrics()

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        totals = np.array([-prediction["log_probability"] for prediction in predictions], float)
        return totals / np.maximum(truth.astype(float), 1)

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        return self.losses(truth, predictions), False

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        totals = np.array([prediction["log_probability"] for prediction in predictions], float)
        tokens = np.array([prediction["tokens"] for prediction in predictions], np.int64)
        perplexity = np.exp(np.minimum(-totals / np.maximum(tokens, 1), 80))
        return {"log_probability": totals, "tokens": tokens, "perplexity": perplexity}

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"characters": truth.astype(np.int64)})

    def roles(self) -> tuple[Role, ...]:
        return (Role("the next token", "probability", "given those before"),)


def truth_of(texts: np.ndarray, running: bool) -> np.ndarray:
    """Each text's count of characters, with one more for the end of an item."""
    return object_array(len(text) + (not running) for text in texts)


def predictions_of(totals: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """A prediction for each text, from its log probability and its count of tokens."""
    pairs = zip(totals.tolist(), tokens.tolist(), strict=True)
    return object_array({"log_probability": total, "tokens": count} for total, count in pairs)
