"""How figures are written, on the page and in the terminal alike."""

import math

from rung.records import Estimate


def decimals(size: float) -> int:
    """Enough for three significant figures of ``size``."""
    return (
        3
        if not 0 < abs(size) < math.inf
        else min(max(2 - math.floor(math.log10(abs(size))), 0), 12)
    )


def number(value: float, share: bool, like: float | None = None) -> str:
    """A share in points, or a number with the decimals that suit ``like``."""
    if share:
        return f"{100 * value:z,.{2 if 0 < abs(like or value) < 0.005 else 1}f}"
    return f"{value:z,.{decimals(value if like is None else like)}f}"


def level(value: float, share: bool, like: float | None = None) -> str:
    return number(value, share, like) + "%" * share


def with_interval(estimate: Estimate, share: bool) -> str:
    low, high = (number(end, share, estimate.value) for end in (estimate.low, estimate.high))
    return f"{level(estimate.value, share)} ({low} to {high})"
