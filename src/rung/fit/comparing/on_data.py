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
from rung.fit.familiarity import familiar
from rung.fit.measuring import measured_on
from rung.fit.pipeline import place
from rung.records import IN_MEMORY, Finding
from rung.task import Examples


def meet_on_data(terms: Sequence[Terms], data: Any, reading: dict[str, Any]) -> Meeting:
    """The first run's readable examples with a label for a shared target are those compared."""
    sides, contents, notes = list[Measured](), Contents(), list[Finding]()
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
        stamps = marks.stamps(properties, sides[-1].truth)
        notes += [*familiar(run.stored, run.name, data, stamps), *examples.notes]
    name = Path(path).name if (path := place(data)) else IN_MEMORY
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
