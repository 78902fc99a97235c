"""Weighted metrics and their intervals, in NumPy alone."""

from rung.metrics.catalogue import default_metric, find_metric, head_columns, metrics_for
from rung.metrics.classes import confusion_matrix
from rung.metrics.decision import Decision, Rule, apply_calibration, chosen, covering
from rung.metrics.intervals import difference, estimate, paired_difference, scores
from rung.metrics.metric import Metric, Sums, summed

__all__ = [
    "Decision",
    "Metric",
    "Rule",
    "Sums",
    "apply_calibration",
    "chosen",
    "confusion_matrix",
    "covering",
    "default_metric",
    "difference",
    "estimate",
    "find_metric",
    "head_columns",
    "metrics_for",
    "paired_difference",
    "scores",
    "summed",
]
