"""The bounds that ``--require`` sets, parsed from their texts."""

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from math import isfinite
from typing import Any

from rung.core.errors import RungError

COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
FORM = re.compile(
    r"\s*(.*[^\s<>=])\s*(>=|<=|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)\s*"
)


@dataclass(frozen=True)
class Requirement:
    """A bound on a metric or a cost, such as ``recall>=0.9``."""

    name: str
    comparison: str
    bound: float
    percent: bool = False  # how the user wrote the bound, which is a share either way

    def __str__(self) -> str:
        bound = f"{100 * self.bound:.10g}%" if self.percent else f"{self.bound:.10g}"
        return f"{self.name}{self.comparison}{bound}"

    @property
    def sign(self) -> int:
        """1 for a floor, and -1 for a ceiling."""
        return 1 if self.comparison.startswith(">") else -1

    def holds(self, value: Any) -> Any:
        """Of a number or an array. A score that misses by rounding alone counts as the bound."""
        nudge = 1e-12 * self.sign * (-1 if self.comparison.endswith("=") else 1)
        return COMPARISONS[self.comparison](value, self.bound + nudge)


def parse_requirements(texts: Iterable[str]) -> tuple[Requirement, ...]:
    """Parse the texts of ``--require``, and drop duplicates.

    Needs no data, so it can refuse a slip before any file is read.
    """
    return tuple(dict.fromkeys(map(_parse, texts)))


def _parse(text: str) -> Requirement:
    match = FORM.fullmatch(text.replace("≥", ">=").replace("≤", "<="))
    if match is None or re.search("[<>]", match[1]) or not isfinite(float(match[3])):
        raise RungError(
            f"--require takes one metric, one of >=, <=, > and <, and a number, not {text!r}. Write"
            ' it in quotes, as --require "recall>=0.9", and repeat the flag for each requirement.'
        )
    name, comparison, bound, percent = match.groups()
    return Requirement(name, comparison, float(bound) / (100 if percent else 1), bool(percent))
