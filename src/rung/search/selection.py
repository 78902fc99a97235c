"""Greedy ensemble selection with replacement (Caruana et al., 2004)."""

from collections.abc import Callable, Mapping

import numpy as np

Loss = Callable[[np.ndarray], float]
_ROUNDS = 20


def ranked(predictions: Mapping[int, np.ndarray], loss: Loss) -> list[int]:
    return sorted(sorted(predictions), key=lambda trial: loss(predictions[trial]))


def select(predictions: Mapping[int, np.ndarray], loss: Loss, most: int) -> dict[int, float]:
    """Shares for at most ``most`` trials, in the order in which they were first picked.

    Each round adds the trial that most lowers the loss of the average. All rounds are kept:
    stopping at the best one would fit the dev set's noise more closely.
    """
    picks: dict[int, int] = {}
    total: np.ndarray | float = 0.0
    for size in range(1, _ROUNDS + 1):
        pool = sorted(picks if len(picks) >= most else predictions)
        best = pool[int(np.argmin([loss((total + predictions[one]) / size) for one in pool]))]
        picks[best] = picks.get(best, 0) + 1
        total = total + predictions[best]
    return {trial: count / _ROUNDS for trial, count in picks.items()}
