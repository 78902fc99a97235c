"""From prepared examples and a plan to a measured model."""

import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import pandas as pd
from torch import nn

from rung import progress
from rung.fit import results
from rung.fit.measuring import Fitted, measure
from rung.fit.preparing import Prepared
from rung.jobs import Trainer, Workshop
from rung.records import Trial
from rung.search.adapting import adapted
from rung.search.rounds import Diverged, Search, refit, starts_of
from rung.task import Plan


@dataclass(frozen=True, eq=False)
class Searched:
    """What a run stores of its search. ``starts`` has the network that each member was built on."""

    trials: tuple[Trial, ...]
    history: pd.DataFrame
    starts: Mapping[str, nn.Module | None] = field(default_factory=dict)


def trained(
    prepared: Prepared, plan: Plan, trainer: Trainer, workshop: Workshop
) -> tuple[Fitted, Searched]:
    task, examples, settings = prepared.task, prepared.examples, prepared.settings
    search = Search(task, examples, prepared.split, plan, trainer, workshop, settings.seed)
    try:
        outcome = search.run()
        if len(prepared.adapting) and not workshop.stop.is_set():
            outcome = adapted(outcome, prepared.adapting, search)
        model = refit(outcome, trainer) if settings.refit and not workshop.stop.is_set() else None
    except Diverged:
        outcome, model = search.untrained(), None
    if workshop.stop.is_set():
        progress.say("Stopping. Measuring and storing the best model so far.")
    fitted = measure(prepared, outcome, model, plan.train_sample, workshop.device)
    history = results.history(outcome)
    return fitted, Searched(results.trials(outcome, plan), history, starts_of(outcome))


@contextmanager
def stopping(stop: threading.Event) -> Iterator[None]:
    """The first Ctrl-C sets ``stop``. A second is left to the caller's own handler."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, frame: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
