"""Embeddings: how they are scored and written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rung.core.records import Role
from rung.metrics import Decision, Metric, pairs
from rung.targets.structured import StructuredTarget


@dataclass(frozen=True)
class Embeddings(StructuredTarget):
    """The target of face verification.

    Two images are of one person if the cosine of their embeddings exceeds ``threshold``.
    """

    false_accepts: float
    threshold: float = 0.5

    def decided(self, decision: Decision) -> Self:
        return replace(self, threshold=decision.rule(0).threshold)

    def metrics(self) -> dict[str, Metric]:
        return pairs.pair_metrics(self.threshold)

    has_threshold = True

    def thresholds(self, truth: np.ndarray, predictions: np.ndarray) -> Sequence[float]:
        """The threshold of ``false_accepts``, then others for a requirement, from the nearest."""
        compared = pairs.collect(truth, predictions)
        chosen = compared.threshold(self.false_accepts)
        others = [compared.threshold(rate) for rate in np.geomspace(1e-5, 0.9, 60)]
        return sorted({chosen, *others}, key=lambda threshold: (abs(threshold - chosen), threshold))

    def described(self, truth: np.ndarray, predictions: np.ndarray) -> str:
        compared, weights = pairs.collect(truth, predictions), np.ones(len(truth))
        genuine, impostors = (
            compared.accepted(weights, same, self.threshold) for same in (True, False)
        )
        return (
            f"Two images are one person's above a similarity of {self.threshold:.3f}. On dev that "
            f"accepts {genuine:.1%} of the pairs of one person, and {impostors:.2%} of the "
            f"{np.sum(~compared.same):,} pairs of strangers."
        )

    def losses(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return pairs.collect(truth, predictions).misranked()

    def errors(self, truth: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, bool]:
        return self.losses(truth, predictions), True

    def columns(self, predictions: np.ndarray) -> dict[str, Any]:
        return {"embedding": pd.Series([face["embedding"] for face in predictions], dtype=object)}

    def label_frame(self, truth: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"label": pd.Series(truth, dtype="str")})

    def roles(self) -> tuple[Role, ...]:
        return (Role("who is who", "embedding", "scored on pairs of people unseen in training"),)
