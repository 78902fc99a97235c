"""Active learning: which unlabelled examples are worth a label.

With few labels, the examples at the centres of clusters. After that, the centres of clusters of
the most uncertain, so that they differ from each other (Zhdanov, 2019, "Diverse mini-batch Active
Learning").
"""

from collections.abc import Sequence

import numpy as np

from rung.core.records import Head
from rung.metrics import head_columns

CANDIDATES = 5
"""How many uncertain examples are clustered for each that is chosen."""
MAX_CLUSTERED = 20_000


def margins(heads: Sequence[Head], predictions: np.ndarray) -> np.ndarray:
    """Each example's least gap between a head's two likeliest classes."""
    spans = (span for head, span in zip(heads, head_columns(heads), strict=True) if head.classes)
    tops = (np.partition(predictions[:, span], -2, axis=1)[:, -2:] for span in spans)
    return np.min([top[:, 1] - top[:, 0] for top in tops], axis=0)


def cluster_centres(embeddings: np.ndarray, count: int, seed: int) -> np.ndarray:
    """``count`` distinct rows, each the nearest that is left to a centre of k-means."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances_argmin

    rng = np.random.default_rng(seed)
    distinct = np.sort(np.unique(embeddings, axis=0, return_index=True)[1])
    chosen = distinct
    if len(distinct) > count:
        kmeans = KMeans(count, n_init=1, max_iter=30, random_state=seed % 2**32)
        centres = kmeans.fit(embeddings[distinct]).cluster_centers_
        chosen = np.unique(distinct[pairwise_distances_argmin(centres, embeddings[distinct])])
    others = rng.permutation(np.setdiff1d(np.arange(len(embeddings)), chosen))
    others = others[np.argsort(~np.isin(others, distinct), kind="stable")]
    return np.append(rng.permutation(chosen), others)[:count]
