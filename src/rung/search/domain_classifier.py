"""A domain classifier: how much an example resembles one set of examples and not another."""

from collections.abc import Callable

import numpy as np


def fit_domain_classifier(
    source: np.ndarray, target: np.ndarray, class_weight: str | None = None
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from embeddings to their log odds of being from ``target``, and not ``source``."""
    from sklearn.linear_model import LogisticRegression

    from_target = np.repeat([False, True], [len(source), len(target)])
    model = LogisticRegression(max_iter=300, class_weight=class_weight)
    # Weights of 0.1 make the penalty ten times as strong, as no argument does in every release.
    model.fit(np.vstack([source, target]), from_target, np.full(len(from_target), 0.1))
    return model.decision_function
