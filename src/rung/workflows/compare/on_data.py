"""Pairing runs on new labelled data, which each reads and predicts in its own way."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rung.core.errors import RungError
from rung.core.records import IN_MEMORY, Finding
from rung.data import pairs
from rung.diagnosis.ladder import Measured
from rung.task import Examples
from rung.workflows.compare.compared_runs import ComparedRun
from rung.workflows.compare.label_alignment import AlignedLabels
from rung.workflows.compare.paired_predictions import Contents, PairedPredictions, latency
from rung.workflows.overlap import MIN_SHARE, Overlap, train_overlap
from rung.workflows.predict.inference import Predictor
from rung.workflows.train.measurement import measured_on
from rung.workflows.train.pipeline import place

_GROUPS = Finding(
    "input",
    "note",
    "groups",
    "A run was split by group, and stores no ids by which to know its groups again. New examples "
    "of groups that it was trained on count here, and favour it.",
    "To judge the runs on new groups, give only those.",
)


def pair_on_data(
    aligned: Sequence[AlignedLabels], data: Any, reading: dict[str, Any]
) -> PairedPredictions:
    """Predict ``data`` with each run, and pair the predictions.

    Only readable examples count that have a label for a shared target, and that no run was trained
    on.
    """
    sides, contents, notes = list[Measured](), Contents(), list[Finding]()
    rows, overlaps = np.empty(0, np.intp), dict[str, Overlap]()
    for labels in aligned:
        run = labels.run
        predictor, examples = _read(run, data, reading)
        assert examples.truth is not None
        usable = run.answers.labelled(labels.truth(examples.truth))
        usable[list(examples.errors)] = False
        if not usable.any():
            raise RungError("The data has no readable example with a label that all runs predict.")
        if sides and not np.array_equal(np.flatnonzero(usable), rows):
            raise RungError(
                f"{aligned[0].run.name} and {run.name} read other examples from the data: "
                f"{len(rows):,} and {usable.sum():,}. Leave out those that only one can read."
            )
        rows = np.flatnonzero(usable)
        # Timed first, since a task may keep part of its work on examples that it has predicted.
        contents.latencies[run.name] = latency(predictor, examples, rows)
        sides.append(measured_on("new", examples, rows, predictor.values(examples, rows)))
        _add(contents, predictor, examples, rows)
        overlaps[run.name] = train_overlap(predictor, run.name, data, examples, rows)
        notes += [*examples.notes, *([_GROUPS] if predictor.split_by_group else [])]
    name = Path(path).name if (path := place(data)) else IN_MEMORY
    return _unseen(PairedPredictions(name, sides, contents, list(dict.fromkeys(notes))), overlaps)


def _unseen(paired: PairedPredictions, overlaps: Mapping[str, Overlap]) -> PairedPredictions:
    """``paired`` without the examples that any run was trained on."""
    notes = list(paired.findings)
    for name, overlap in overlaps.items():
        if overlap.share >= MIN_SHARE and not overlap.complete:
            raise RungError(
                f"{name} was trained on about {overlap.share:.0%} of these examples, and does not "
                "record which. Give --data only examples that it has not seen."
            )
        notes += [
            finding
            for finding in overlap.findings
            if finding.kind != "leakage" or not overlap.share
        ]
    trained = {name: overlap.trained for name, overlap in overlaps.items() if overlap.trained.any()}
    if not trained:
        return replace(paired, findings=notes)
    seen = np.any(list(trained.values()), axis=0)
    counts = ", ".join(f"{name} on {mask.sum():,}" for name, mask in trained.items())
    if seen.all():
        raise RungError(
            f"Every one of these {len(seen):,} examples was trained on ({counts}), so none can "
            "tell which run is better. Give --data examples that no run has seen."
        )
    kept = np.flatnonzero(~seen)
    message = (
        f"Left out {seen.sum():,} of {len(seen):,} examples, since a run was trained on them "
        f"({counts}). All figures are for the other {len(kept):,}."
    )
    notes.append(Finding("leakage", "note", paired.name, message))
    sides = [_subset(side, kept) for side in paired.sides]
    return PairedPredictions(paired.name, sides, paired.contents.subset(kept), notes)


def _subset(side: Measured, kept: np.ndarray) -> Measured:
    arrays = (side.truth, side.predictions, side.weights, side.groups, side.ids)
    truth, predictions, weights, groups, ids = (None if a is None else a[kept] for a in arrays)
    return Measured(side.name, truth, predictions, weights, groups, ids)


def _read(run: ComparedRun, data: Any, reading: dict[str, Any]) -> tuple[Predictor, Examples]:
    if pairs.is_table_pair(data):
        data, _ = pairs.join_xy(data, [target.name for target in run.stored.summary.targets])
    try:
        predictor = Predictor.of(run.stored, run.module, reading)
        return predictor, predictor.task.examples(data, labelled=True)
    except RungError as error:
        raise RungError(f"For the run {run.name}: {error}") from error


def _add(contents: Contents, predictor: Predictor, examples: Examples, rows: np.ndarray) -> None:
    properties = predictor.task.input.metadata(examples, rows)
    contents.add(properties, lambda at: predictor.task.input.preview(examples, rows[at]))
