"""What a search has found, as plain data: each trial, and the run's ``tuning.json``."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from rung.search.tuning.space import Dimension

Standing = tuple[float, ...]


@dataclass(frozen=True)
class Score:
    """One training of a trial, with a whole schedule of ``length`` times its epochs.

    ``error`` is what the search minimises, and is infinite if training diverged. ``shortfall`` is
    by how much the requirements are missed. A score can win if its epochs lie within the space.
    ``seconds`` is the time it took, and ``clock`` the study's age at its end.
    """

    length: float
    epochs: float
    can_win: bool
    error: float = math.inf
    loss: float = math.inf
    shortfall: float = math.inf
    seconds: float = 0.0
    clock: float = 0.0

    @property
    def merit(self) -> Standing:
        """Lower is better, among scores of one length."""
        return self.shortfall, self.error, self.loss

    @property
    def standing(self) -> Standing:
        """Lower is better, among all scores. The longest stands in until one can win."""
        return self.loss == math.inf, 0 if self.can_win else 1 / self.length, *self.merit


@dataclass(frozen=True)
class TuningTrial:
    """One trial: a draw of the round ``round`` of a worker, and how far it got on ``lengths``."""

    worker: int
    round: int
    index: int
    stage: str
    lengths: tuple[float, ...]
    values: dict[str, Any]
    scores: tuple[Score, ...] = ()
    status: Literal["running", "stopped", "finished", "diverged"] = "running"

    @property
    def key(self) -> tuple[int, int, int]:
        return self.worker, self.round, self.index

    @property
    def best(self) -> Score:
        return min(self.scores, key=lambda score: score.standing)

    def values_at(self, score: Score) -> dict[str, Any]:
        """Where epochs are searched, a shortened training is a recipe in its own right."""
        shortened = score.can_win and "epochs" in self.values
        return self.values | ({"epochs": score.epochs} if shortened else {})


def rank_trials(trials: Iterable[TuningTrial]) -> list[TuningTrial]:
    """The trials with a finite loss, the best first."""
    sound = (trial for trial in trials if trial.scores and trial.best.loss < math.inf)
    return sorted(sound, key=lambda trial: (trial.best.standing, trial.key))


@dataclass(frozen=True)
class Tuning:
    """The record of a hyperparameter search, as tuning.json stores it.

    ``objective`` is ``loss``, or the metric whose error was minimised.

    ``error`` is the winner's, and ``met`` whether it met the requirements in the search.
    ``progress`` has the study's age and the leader's error at each change of the lead.
    ``importance`` shares out what a forest explains of the scores, which is ``explained`` of them.
    ``workers`` is the most that searched at one time. With a budget, ``baseline_error`` is that
    of ``rung train``'s model, and ``shipped`` says which of the two the run holds. A budget with no
    room for a search leaves no ``trials`` and an empty ``winner``.
    """

    objective: str
    share: bool
    space: tuple[Dimension, ...]
    winner: dict[str, Any]
    error: float
    met: bool
    progress: tuple[tuple[float, float], ...]
    importance: dict[str, float]
    explained: float | None
    seconds: float
    workers: int
    interrupted: bool
    trials: tuple[TuningTrial, ...]
    baseline_error: float | None = None
    shipped: Literal["winner", "baseline"] = "winner"

    @classmethod
    def without_trials(cls, objective: str, share: bool, interrupted: bool) -> "Tuning":
        """The record of a run that holds the baseline, since nothing was searched."""
        nothing = cls(
            objective, share, (), {}, math.nan, True, (), {}, None, 0.0, 1, interrupted, ()
        )
        return replace(nothing, shipped="baseline")
