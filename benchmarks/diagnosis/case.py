"""One trial of the diagnosis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rung.records import Finding


@dataclass(frozen=True)
class Case:
    """``fault`` is the kind of finding that was planted, or ``None`` for a healthy case."""

    name: str
    fault: str | None
    data: str
    run: Callable[[], Sequence[Finding]]
