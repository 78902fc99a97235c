"""Scores of a detector of one word in long recordings.

The truth has the ``times`` at which the word ends, and the recording's ``seconds``. A prediction
has ``times`` with their ``scores``, of which those that reach a threshold are alarms.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rung.metrics.metric import Formula, Metric, ratio, summed
from rung.metrics.sequences import collector, quotient, share

EARLY, LATE = 0.5, 1.0
"""An alarm is in time from so many seconds before a word's end to so many after it."""


def alarms(prediction: Any, threshold: float) -> list[float]:
    """The times of the detections that reach ``threshold``."""
    pairs = zip(prediction["times"], prediction["scores"], strict=True)
    return [time for time, score in pairs if score >= threshold]


def hits(ends: Sequence[float], times: Sequence[float]) -> int:
    """The most words that can each have an alarm of their own. Both are in order."""
    count, waiting = 0, iter(times)
    time = next(waiting, None)
    for end in ends:
        while time is not None and time < end - EARLY:
            time = next(waiting, None)
        if time is not None and time <= end + LATE:
            count, time = count + 1, next(waiting, None)
    return count


def counts(truth: Any, prediction: Any, threshold: float) -> tuple[int, int, int, float]:
    """One recording's hits, words, alarms and hours."""
    times = alarms(prediction, threshold)
    return hits(truth["times"], times), len(truth["times"]), len(times), truth["seconds"] / 3600


def trigger_metrics(threshold: float) -> dict[str, Metric]:
    """F1, recall, precision and false alarms per hour, at ``threshold``."""
    collect = collector(lambda true, predicted: counts(true, predicted, threshold), 4)

    def bounded(name: str, formula: Formula, rests_on: list[int]) -> Metric:
        metric = share(name, collect, formula)
        return replace(metric, support=lambda sums, _: sums.amounts[:, rests_on].any(axis=1))

    def false(sums: np.ndarray) -> np.ndarray:
        return ratio(sums[..., 2] - sums[..., 0], sums[..., 3])

    rate = summed("false_alarms_per_hour", collect, false, perfect=0.0, higher_is_better=False)
    metrics = (
        bounded("f1", lambda s: ratio(2 * s[..., 0], s[..., 1] + s[..., 2]), [1, 2]),
        bounded("recall", quotient, [1]),
        replace(rate, exposure=lambda sums: sums.amounts[:, 3]),
        bounded("precision", lambda s: ratio(s[..., 0], s[..., 2]), [2]),
    )
    return {metric.name: metric for metric in metrics}
