"""A metric's figures as a sentence gives them."""

from math import ceil, floor, log10

from rung.metrics.metric import Metric


def number(metric: Metric, value: float) -> str:
    """A figure without its unit. A share is in points."""
    if metric.share:
        return f"{100 * value:.{2 if 0 < abs(value) < 0.001 else 1}f}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def level(metric: Metric, value: float) -> str:
    """A score or an error, as 4.2%."""
    return number(metric, value) + ("%" if metric.share else "")


def span(metric: Metric, gap: float) -> str:
    """A difference, as 1.5 points."""
    return number(metric, gap) + (" points" if metric.share else "")


def ends(metric: Metric, low: float, high: float) -> str:
    """An interval, as (1.2 to 3.4)."""
    return f"({number(metric, low)} to {number(metric, high)})"


def round_up(count: float) -> int:
    """Round up to two significant figures."""
    step = 10 ** max(floor(log10(count)) - 1, 0)
    return ceil(count / step) * step
