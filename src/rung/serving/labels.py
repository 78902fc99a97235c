"""Feedback on its way into the log, and out of it again: to be scored, or as training data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd

from rung.core import files
from rung.core.errors import RungError, listing
from rung.core.values import object_array
from rung.data.outputs import Output, check_replaceable
from rung.data.reading import level_key
from rung.data.writers import write_table
from rung.serving.kinds import Files
from rung.serving.log import Change, Labelled, Reader, feedback_change
from rung.serving.model import Model
from rung.serving.refusals import Refusal
from rung.tasks.feedback import Case, Labelling

_FORM = 'Feedback is {"id": ..., "label": ...}, with the id of a prediction, or a list of those.'
_MAX_ID_LENGTH = 64


def labelling_of(model: Model) -> Labelling:
    """How ``model`` takes labels. A run without labels is refused."""
    if model.labelling is None:
        raise RungError(
            f"A run of {model.predictor.task.name} takes no "
            "labels from callers. Score it on new data with rung evaluate."
        )
    return model.labelling


def accept_feedback(entries: Sequence[Any], models: Sequence[Model], log: Reader) -> Change:
    """Check feedback, and return the change that logs it: all of it, or none.

    That for a run no longer served is kept as well.
    """
    by_mark, rows = {model.mark: model for model in models}, []
    for entry in entries:
        name, label, new = _parts(entry)
        if (logged := log.prediction(name)) is None:
            raise Refusal(404, f"The log has no prediction with the id {name!r}.")
        mark, given, value = logged
        labelling = labelling_of(by_mark.get(mark, models[0]))
        try:
            label = labelling.checked(label)
            truth = labelling.truth(Case(given, value, label), new)
        except RungError as error:
            raise RungError(f"The label for {name!r} is refused. {error}") from None
        rows.append((name, label, truth if mark in by_mark else None))
    return feedback_change(rows)


def _parts(entry: Any) -> tuple[str, Any, bool]:
    if not isinstance(entry, Mapping) or entry.keys() - {"new"} != {"id", "label"}:
        raise RungError(_FORM)
    name, new = entry["id"], entry.get("new", False)
    if not (isinstance(name, str) and len(name) <= _MAX_ID_LENGTH and isinstance(new, bool)):
        raise RungError(_FORM)
    return name, entry["label"], new


def as_array(model: Model, values: Sequence[Any]) -> np.ndarray:
    """Truths or predictions from the log, as the model's metrics take them."""
    plain = model.answers.heads or (values and isinstance(values[0], list))
    return np.array(values, np.float64) if plain else object_array(values)


def scorable(model: Model, logged: Iterable[Labelled]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The callers, truth and predictions of the log's entries that can be scored."""
    callers, truths, values = [], [], []
    for entry in logged:
        truth = entry.truth
        if truth is None:
            with suppress(RungError):
                truth = labelling_of(model).truth(Case(entry.input, entry.value, entry.label), True)
        if truth is not None:
            callers.append(entry.caller)
            truths.append(truth)
            values.append(entry.value)
    truth, predictions = as_array(model, truths), as_array(model, values)
    rows = np.flatnonzero(model.answers.labelled(truth) if callers else [])
    return [callers[row] for row in rows], truth[rows], predictions[rows]


def write_training_data(
    model: Model, labelled: Iterable[Labelled], output: Output, mode: int
) -> int:
    """A table that ``rung train`` reads, with any files in folders beside it. Gives the count."""
    labelling, rows, count = labelling_of(model), list[dict[str, Any]](), 0
    out, save = output.path, partial(_save_file, model, output, mode)
    suffixes = (".jsonl",) if model.kind.input_spec.kind == "tensor" else labelling.suffixes
    if out.suffix.lower() not in suffixes:
        raise RungError(f"Cannot write {out}: end its name with {listing(suffixes)}.")
    output.check()
    for entry in labelled:
        stem = blake2b(entry.id.encode(), digest_size=8).hexdigest()
        label_rows = labelling.rows(Case(entry.input, entry.value, entry.label))
        cells = {} if labelling.holds_input else _input_cells(model, entry.input, stem, save)
        for row in label_rows:
            taken = set(map(level_key, row))
            row = {k: save(v, f"{k}s", stem) for k, v in row.items()}
            rows.append({k: v for k, v in cells.items() if level_key(k) not in taken} | row)
        count += 1
    if not count:
        raise RungError("The log holds no feedback yet, so there is nothing to write.")
    with output.replacing():
        write_table(pd.DataFrame(rows, dtype=object), out, mode)
    return count


def _input_cells(
    model: Model, given: Any, stem: str, save: Callable[[Any, str, str], Any]
) -> dict[str, Any]:
    kind, settings = model.kind, model.predictor.settings
    if isinstance(kind, Files):
        column = settings.image_column or settings.audio_column or kind.input_spec.kind
        return {column: save(given, kind.folder, stem)}
    if isinstance(given, dict):
        return given
    first, *others = [column.name for column in kind.input_spec.columns] or ["input"]
    return {first: given} | dict.fromkeys(others, "")


def _save_file(model: Model, output: Output, mode: int, cell: Any, folder: str, stem: str) -> Any:
    """Bytes become a file, and the cell its path. Nothing that a caller sent is in its name."""
    if not (isinstance(cell, bytes) and isinstance(model.kind, Files)):
        return cell
    path = output.path.parent / (name := f"{folder}/{stem}{model.kind.suffix(cell)}")
    if not (output.overwrite or output.path.exists()):  # An earlier output's labels may change.
        check_replaceable([path], lambda old: old.read_bytes() == cell, "a file of feedback")
    files.write(path, cell, mode)
    return name
