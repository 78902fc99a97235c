"""Greedy ensemble selection with replacement (Caruana et al., 2004)."""

from collections.abc import Callable, Mapping

import numpy as np

Loss = Callable[[np.ndarray], float]
_ROUNDS = 20
_WORTH = 0.07  # The share of the loss that spending the whole allowance must save.


def shortlist(
    predictions: Mapping[int, np.ndarray],
    loss: Loss,
    prices: Mapping[int, float],
    allowance: float,
    most: int,
) -> list[int]:
    """The best trial, then those that most improve the average, while they repay their price."""
    chosen = [min(sorted(predictions), key=lambda trial: loss(predictions[trial]))]
    average, left = predictions[chosen[0]], allowance - prices[chosen[0]]
    while len(chosen) < most:
        share, now = 1 / (len(chosen) + 1), loss(average)
        offers = [
            (loss(mixed), trial, mixed)
            for trial in sorted(predictions.keys() - chosen)
            if prices[trial] <= left
            for mixed in (average + s * (predictions[trial] - average) for s in (share, share / 2))
        ]
        worthy = [o for o in offers if now - o[0] > _WORTH * now * prices[o[1]] / allowance]
        if not worthy:
            break
        _, trial, average = min(worthy, key=lambda offer: offer[:2])
        chosen.append(trial)
        left -= prices[trial]
    return chosen


def select(predictions: Mapping[int, np.ndarray], loss: Loss, most: int) -> dict[int, float]:
    """Shares for at most ``most`` trials, in the order in which they were first picked.

    Each round adds the trial that most lowers the loss of the average. All rounds are kept:
    stopping at the best one would fit the dev set's noise more closely.
    """
    if most == 1 or len(predictions) == 1:
        return {min(sorted(predictions), key=lambda trial: loss(predictions[trial])): 1.0}
    picks: dict[int, int] = {}
    total: np.ndarray | float = 0.0
    for size in range(1, _ROUNDS + 1):
        pool = sorted(picks if len(picks) >= most else predictions)
        best = pool[int(np.argmin([loss((total + predictions[trial]) / size) for trial in pool]))]
        picks[best] = picks.get(best, 0) + 1
        total = total + predictions[best]
    return {trial: count / _ROUNDS for trial, count in picks.items()}
