"""Metrics that are formulas on sums of each example's counts, as for tags and language models."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from math import log
from typing import Any

import numpy as np

from rung.metrics.metric import Formula, Metric, Sums, ratio, summed

Counter = Callable[[Any, Any], Sequence[float]]
"""From one example's truth and prediction to what it adds to each sum."""


def collector(count: Counter, size: int) -> Callable[[Any, Any], Sums]:
    """A metric's ``collect``, from a function that gives ``size`` counts for each example."""

    def collect(truth: Any, predictions: Any) -> Sums:
        amounts = [count(*pair) for pair in zip(truth, predictions, strict=True)]
        return Sums.of(np.array(amounts, np.float64).reshape(-1, size))

    return collect


def share(name: str, collect: Callable[[Any, Any], Sums], formula: Formula) -> Metric:
    """A score from 0 to 1, whose interval has a width even at either end."""
    metric = summed(name, collect, formula, perfect=1.0, higher_is_better=True, share=True)
    return replace(metric, support=lambda sums, _: sums.amounts.any(axis=1))


def quotient(sums: np.ndarray) -> np.ndarray:
    """The first sum over the second."""
    return ratio(sums[..., 0], sums[..., 1])


def set_metrics(
    true: Callable[[Any], Iterable[Hashable]], predicted: Callable[[Any], Iterable[Hashable]]
) -> dict[str, Metric]:
    """F1, precision and recall of outputs that are sets, such as entities.

    An item is right only if all of it is.
    """

    def count(truth: Any, prediction: Any) -> tuple[int, int, int]:
        wanted, given = set(true(truth)), set(predicted(prediction))
        return len(wanted & given), len(wanted), len(given)

    collect = collector(count, 3)
    formulas: dict[str, Formula] = {
        "f1": lambda s: ratio(2 * s[..., 0], s[..., 1] + s[..., 2]),
        "precision": lambda s: ratio(s[..., 0], s[..., 2]),
        "recall": quotient,
    }
    return {name: share(name, collect, formula) for name, formula in formulas.items()}


def likelihood_metrics() -> dict[str, Metric]:
    """A language model's nats and bits per character, and its perplexity.

    The truth is a text's characters. A prediction has its log probability and its tokens.

    Figures for a character compare models with any tokens. Perplexity is for one token.
    """
    collect = collector(lambda size, text: (-text["log_probability"], size, text["tokens"]), 3)
    formulas: dict[str, tuple[Formula, float]] = {
        "nats_per_character": (quotient, 0.0),
        "bits_per_character": (lambda s: quotient(s) / log(2), 0.0),
        "perplexity": (lambda s: np.exp(np.minimum(ratio(s[..., 0], s[..., 2]), 80)), 1.0),
    }
    return {
        name: summed(name, collect, formula, perfect=perfect, higher_is_better=False)
        for name, (formula, perfect) in formulas.items()
    }
