"""What a language model says of a text: how likely it is."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rung.core.records import Role
from rung.core.values import object_array
from rung.metrics import Metric
from rung.metrics.sequences import likelihood_metrics
from rung.settings import Settings
from rung.targets.structured import StructuredTarget
from rung.task import Examples, Raw, State


@dataclass(frozen=True)
class NextTokens(StructuredTarget):
    """The target of a language model: the log probability of each text.

    A text's truth is the number of its characters. An item's end counts as one.
    """

    @classmethod
    def fit(cls, raw: Raw, train: np.ndarray, settings: Settings) -> tuple[Self, Examples]:
        return cls(), cls().encode(raw.examples(), raw.content, settings)

    def encode(self, examples: Examples, annotations: Any, settings: Settings) -> Examples:
        ends = annotations.kind != "running"
        return replace(examples, truth=object_array(len(text) + ends for text in annotations.texts))

    def state(self) -> State:
        return State()

    @classmethod
    def restore(cls, state: State) -> Self:
        return cls()

    def metrics(self) -> dict[str, Metric]:
        return likelihood_metrics()

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        totals = np.array([-prediction["log_probability"] for prediction in predictions], float)
        return totals / np.maximum(truth.astype(float), 1)

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        totals = np.array([prediction["log_probability"] for prediction in predictions], float)
        tokens = np.array([prediction["tokens"] for prediction in predictions], np.int64)
        perplexity = np.exp(np.minimum(-totals / np.maximum(tokens, 1), 80))
        return {"log_probability": totals, "tokens": tokens, "perplexity": perplexity}

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"characters": truth.astype(np.int64)})

    def roles(self) -> tuple[Role, ...]:
        return (Role("the next token", "probability", "given those before"),)


def predictions_of(totals: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """A prediction for each text, from its log probability and its count of tokens."""
    pairs = zip(totals.tolist(), tokens.tolist(), strict=True)
    return object_array({"log_probability": total, "tokens": count} for total, count in pairs)
