"""``rung.improve``."""

from pathlib import Path
from typing import Any

from torch import nn

from rung.api.runs import Run, destination
from rung.api.verbs import gather, opened
from rung.errors import RungError
from rung.fit.improvement import rounds as improving
from rung.fit.improvement.checkpoint import DEFAULT_ROUNDS
from rung.run import folder
from rung.settings.parsing import validate_settings


def improve(
    run: Run | str | Path,
    *,
    out: str | Path | None = None,
    rounds: int = DEFAULT_ROUNDS,
    budget: float | str | None = None,
    resume: bool = False,
    data: Any = None,
    dev: Any = None,
    test: Any = None,
    model: nn.Module | None = None,
    **settings: Any,
) -> Run:
    """Try remedies for the run's findings one at a time, and keep those that help on dev.

    The result is a new run, whose ``summary.improvement`` lists the steps. ``data``, ``dev`` and
    ``test`` are needed only if they have moved or were in memory, and ``model`` for a loaded run of
    your own module. The settings ``human_error``, ``device`` and ``examples`` may be given,
    and for sound ``noise_clips``, which are tried first. ``resume`` goes on with an improvement
    of this run that was stopped: the one in ``out``, or else the newest.
    """
    if not isinstance(rounds, int) or rounds < 1:
        raise RungError(f"--rounds is a whole number from 1 up, so not {rounds!r}.")
    seconds, first = validate_settings({"budget": budget}).budget, opened(run)
    stored, model = folder.read(first.path), first._module if model is None else model
    sources, changes = gather(
        data, stored.manifest.settings.get("target"), dev, test, model, None, settings
    )
    path = improving.improve(stored, sources, changes, destination(out), rounds, seconds, resume)
    improved = Run(path, model)
    improved.report()
    return improved
