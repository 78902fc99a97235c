"""The one door to training: a trainer takes jobs and yields trained networks.

Search, folds and ensembles know only this. Behind it stand the general loop and the engine.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Literal

import numpy as np
from torch import nn

from rung.records import Epoch
from rung.settings import Recipe
from rung.team import ALONE, Team

Status = Literal["finished", "diverged", "interrupted"]


@dataclass(frozen=True, eq=False)
class Job:
    """Train one network by ``recipe`` on the examples ``rows``, watching the loss on ``watch``.

    The result depends on these fields and the data alone, never on the other jobs or the clock.
    ``name`` is unique within a run, and safe as a file name. ``start`` is an earlier job's
    network for the task to build on. ``initial`` is a network of which a copy is trained further.
    """

    name: str
    recipe: Recipe
    seed: int
    rows: np.ndarray
    watch: np.ndarray
    start: nn.Module | None = None
    initial: nn.Module | None = None


@dataclass(frozen=True, eq=False)
class Trained:
    """A job's network, on the CPU and in eval mode, with its history."""

    job: Job
    network: nn.Module
    history: tuple[Epoch, ...]
    status: Status = "finished"


@dataclass(frozen=True)
class Workshop:
    """Where jobs run. Once ``stop`` is set, running jobs yield what they have; none starts.

    The whole ``team`` goes through each job of the loop. Other jobs are its leader's alone.
    """

    device: str = "cpu"
    checkpoints: Path | None = None
    tensorboard: Path | None = None
    stop: Event = field(default_factory=Event)
    team: Team = ALONE

    def halts(self, done: bool = False) -> bool:
        """Whether to stop. All of the team must ask, and all get the same answer."""
        return self.team.halts(self.stop, done)


Trainer = Callable[[Sequence[Job]], Iterator[Trained]]
"""Yields each job's result as it ends, in any order."""
