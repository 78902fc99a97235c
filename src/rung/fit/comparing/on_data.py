"""Runs meet on new labelled data, which each reads and predicts in its own way."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rung.data import pairs
from rung.diagnosis.ladder import Measured
from rung.errors import RungError
from rung.fit import marks
from rung.fit.applying import Shipped
from rung.fit.comparing.entrants import Entrant
from rung.fit.comparing.meeting import Contents, Meeting, latency
from rung.fit.comparing.terms import Terms
from rung.fit.measuring import measured_on
from rung.fit.pipeline import place
from rung.records import Finding
from rung.run import folder
from rung.task import Examples

_LEAST_SEEN = 0.05  # A few rows may be alike by chance.
_WAY_ON = "Give --data that no run has seen."


def meet_on_data(terms: Sequence[Terms], data: Any, reading: dict[str, Any]) -> Meeting:
    """The first run's readable examples with a label for a shared target are those compared."""
    sides, contents, notes = list[Measured](), Contents(), []
    rows = np.empty(0, np.intp)
    for own in terms:
        run = own.run
        shipped, examples = _read(run, data, reading)
        assert examples.truth is not None
        usable = run.answers.labelled(own.truth(examples.truth))
        usable[list(examples.errors)] = False
        if not usable.any():
            raise RungError("The data has no readable example with a label that all runs predict.")
        if sides and not np.array_equal(np.flatnonzero(usable), rows):
            raise RungError(
                f"{terms[0].run.name} and {run.name} read other examples from the data: "
                f"{len(rows):,} and {usable.sum():,}. Leave out those that only one can read."
            )
        rows = np.flatnonzero(usable)
        # Timed first, since a task may keep part of its work on examples that it has predicted.
        contents.latencies[run.name] = latency(shipped, examples, rows)
        sides.append(measured_on("new", examples, rows, shipped.values(examples, rows)))
        properties = _added(contents, shipped, examples, rows)
        notes += [*_seen(run, data, marks.stamps(properties, sides[-1].truth)), *examples.notes]
    name = Path(path).name if (path := place(data)) else "data in memory"
    return Meeting(name, sides, contents, list(dict.fromkeys(notes)))


def _read(run: Entrant, data: Any, reading: dict[str, Any]) -> tuple[Shipped, Examples]:
    if pairs.is_table_pair(data):
        data, _ = pairs.joined(data, [target.name for target in run.stored.summary.targets])
    try:
        shipped = Shipped.of(run.stored, run.module, reading)
        return shipped, shipped.task.examples(data, labelled=True)
    except RungError as error:
        raise RungError(f"For the run {run.name}: {error}") from error


def _added(
    contents: Contents, shipped: Shipped, examples: Examples, rows: np.ndarray
) -> pd.DataFrame:
    properties = shipped.task.properties(examples, rows)
    contents.add(properties, lambda at: shipped.task.shown(examples, rows[at]))
    return properties


def _seen(run: Entrant, data: Any, stamps: np.ndarray) -> list[Finding]:
    """A warning if the run was trained on these examples, or a note if they were its dev set."""
    own_file = place(data) is not None and place(data) == run.stored.manifest.data
    trained = chosen = 0.0
    if tensors := run.stored.arrays(folder.MEASURED).get(marks.PART):
        own = marks.Marks.restored(tensors)
        if own.digests is not None:  # Otherwise, rows repeat by the data's nature.
            trained = _share(stamps, own.train_stamps, int(own.trained[0]))
            chosen = _share(stamps, own.dev_stamps, len(own.places))
    if own_file or trained >= _LEAST_SEEN:
        part = f"about {trained:.0%} of these examples" if trained >= _LEAST_SEEN else "this data"
        message = f"{run.name} was trained on {part}, which favours a model that learns by heart."
        return [Finding("leakage", "warning", run.name, message, _WAY_ON)]
    if chosen >= _LEAST_SEEN:
        message = (
            f"About {chosen:.0%} of these examples were in the dev set of {run.name}, on which it "
            "made its choices. That flatters it a little."
        )
        return [Finding("dev-overfit", "note", run.name, message, _WAY_ON)]
    return []


def _share(stamps: np.ndarray, some: np.ndarray, whole: int) -> float:
    """The share of ``stamps`` among ``whole`` examples, of which ``some`` are a random sample."""
    return min(float(np.isin(stamps, some).mean()) * whole / len(some), 1.0)
