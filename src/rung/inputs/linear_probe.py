"""A linear probe: how well frozen features tell the labels, by ridge regression."""

from collections.abc import Sequence

import numpy as np

from rung.core.records import Head
from rung.targets.labelled import Supervision

_PENALTIES = np.logspace(-1.5, 2, 8)


def probe_loss(
    features: np.ndarray, heads: Sequence[Head], labels: Supervision, rows: np.ndarray
) -> float:
    """The least leave-one-out squared error with which ``features`` give the labels of ``rows``.

    Classes count as one-hot vectors.
    """
    from sklearn.linear_model import RidgeCV

    columns = [
        (values[:, None] == np.unique(values) if head.classes else values[:, None]) * known[:, None]
        for head, values, known in zip(
            heads, labels.targets[rows].T, labels.weights[rows].T > 0, strict=True
        )
    ]
    spread = features.std(axis=0)
    scaled = features / np.maximum(spread, 0.1 * spread.mean() + 1e-12) / features.shape[1] ** 0.5
    return -float(RidgeCV(_PENALTIES).fit(scaled, np.hstack(columns).astype(float)).best_score_)
