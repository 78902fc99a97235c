"""What a comparison found: all that ``rung compare --json`` prints."""

from dataclasses import dataclass
from typing import Any

from rung.core.records import Estimate, Finding, Shown
from rung.diagnosis.disagreements import WonSlice
from rung.diagnosis.significance import ComparisonVerdict, PairedTest


@dataclass(frozen=True)
class RunScore:
    """One run. ``latency_ms`` is for one example that has been read, if it could be measured."""

    name: str
    run: str
    model: str
    scores: dict[str, Estimate]
    size_mb: float
    latency_ms: float | None
    seconds: float


@dataclass(frozen=True)
class Disagreement:
    """An example, with the winner's prediction and its rival's. ``shown`` needs the data."""

    id: str
    label: str
    prediction: str
    rival_prediction: str
    shown: Shown | None


@dataclass(frozen=True)
class Wins:
    """The ``count`` examples on which ``run`` errs less than ``rival``, and the clearest few."""

    run: str
    rival: str
    count: int
    slices: tuple[WonSlice, ...]
    examples: tuple[Disagreement, ...]


@dataclass(frozen=True)
class Compared:
    """The result of a comparison.

    ``on`` is ``dev``, or the name of the new data. ``settings`` has a value for each run.

    ``pairs`` holds every pair, by ``metric``. ``differences`` is keyed by run, then by metric: its
    score less the first run's. ``wins`` sets the leader against each other run, both ways. Its
    errors are shares of wrong answers if ``mistakes``, and otherwise the sizes of misses.
    """

    task: str
    on: str
    examples: int
    metric: str
    verdict: ComparisonVerdict
    advice: str
    runs: tuple[RunScore, ...]
    settings: dict[str, tuple[Any, ...]]
    pairs: tuple[PairedTest, ...]
    differences: dict[str, dict[str, Estimate]]
    wins: tuple[Wins, ...]
    mistakes: bool
    shares: tuple[str, ...]
    findings: tuple[Finding, ...]
