"""What word vectors say of a passage: how well its words predict each other, and their mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from rung.core.records import Role
from rung.data.vectors.files import NAME_IN_A_RUN
from rung.metrics import Metric
from rung.metrics.metric import ratio, summed
from rung.metrics.sequences import collector, quotient
from rung.targets.structured import SelfSupervised

DECIMALS = 5


@dataclass(frozen=True)
class VectorTarget(SelfSupervised):
    """The target of word vectors: the loss of predicting a passage's words.

    The truth is a passage's length. A prediction has the ``total`` loss of its ``count``
    guesses, and its known ``words`` with their mean ``vector``.
    """

    def metrics(self) -> dict[str, Metric]:
        collect = collector(lambda truth, passage: (passage["total"], passage["count"]), 2)
        return {"loss": summed("loss", collect, quotient, perfect=0.0, higher_is_better=False)}

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Each passage's part of the whole, so that their mean is the metric."""
        totals, counts = _sums(predictions)
        return totals * len(counts) / max(counts.sum(), 1)

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        """A passage with nothing to guess counts as an average one."""
        totals, counts = _sums(predictions)
        return ratio(totals, counts, totals.sum() / max(counts.sum(), 1)), False

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        return {
            "known_words": np.array([passage["words"] for passage in predictions], np.int64),
            "vector": pd.Series([passage["vector"] for passage in predictions], dtype=object),
        }

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"length": truth.astype(np.int64)})

    def roles(self) -> tuple[Role, ...]:
        return (Role("each word", "vector", f"written to {NAME_IN_A_RUN}"),)


def _sums(predictions: np.ndarray) -> np.ndarray:
    pairs = [(passage["total"], passage["count"]) for passage in predictions]
    return np.array(pairs, float).reshape(-1, 2).T


def mean_embedding(network: Any, words: np.ndarray) -> dict[str, Any]:
    """A passage's count of known words, and their mean vector."""
    distinct, times = np.unique(words[words >= 0], return_counts=True)
    vectors = network.look_up(torch.from_numpy(distinct).long()).numpy(force=True)
    mean = np.einsum("w,wd->d", times / max(times.sum(), 1), vectors)
    return {"words": int(times.sum()), "vector": mean.round(DECIMALS).tolist()}
