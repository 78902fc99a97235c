"""What the tasks with class or number targets share: labels, groups, weights and prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from rung.core.errors import RungError
from rung.core.records import Finding
from rung.data.labels import column_of
from rung.data.reading import level_key
from rung.data.splits import strata_of
from rung.data.table import Table, data_row
from rung.settings import Recipe, Settings
from rung.targets.labels import Targets, fit_targets
from rung.targets.structured import inference_on
from rung.task import Ensemble, Examples, Raw, Trainable
from rung.training.batches import Batch, ordered_batches
from rung.training.objective import fgsm
from rung.training.transfer import in_parts, to_device


@dataclass(frozen=True, eq=False)
class Supervision:
    """The task's own inputs, with the float32 (examples, heads) arrays that a loss needs."""

    values: Any
    targets: np.ndarray
    weights: np.ndarray

    def batch(self, inputs: tuple[Any, ...], rows: np.ndarray, device: str) -> Batch:
        """A batch of ``inputs`` with the targets and weights of ``rows``, on ``device``."""
        return to_device(self.host_batch(inputs, rows), device)

    def host_batch(self, inputs: tuple[Any, ...], rows: np.ndarray) -> Batch:
        """A batch that is yet to go through ``to_device``, and may have deferred inputs."""
        return Batch(inputs, *(torch.from_numpy(a[rows]) for a in (self.targets, self.weights)))


class Labelled(Trainable, Protocol):
    """A trainable task whose targets are classes or numbers."""

    @property
    def answers(self) -> Targets: ...


def side_columns(settings: Settings) -> tuple[str, ...]:
    """The columns that steer the split and the scores."""
    return tuple(filter(None, (settings.group, settings.weight, settings.time)))


def raw_examples(
    content: Any,
    tables: Sequence[Table],
    names: Sequence[str],
    given: np.ndarray,
    settings: Settings,
) -> Raw:
    """The examples before the split, with their strata, groups and times.

    The targets ``names`` decide which examples are usable, and how they are stratified.
    """
    provisional, _ = fit_targets(tables[0], names, np.flatnonzero(given == 0), settings)
    truth, _ = provisional.truth(tables)
    usable = provisional.labelled(truth)
    notes = [note for table in tables for note in table.notes]
    bounds = np.cumsum([table.rows for table in tables])[:-1]
    for table, part in zip(tables, np.split(usable, bounds), strict=True):
        notes += missing_label_notes(table, part)
    strata = np.zeros(len(truth), np.int64)
    for code in np.unique(given):
        rows = usable & (given == code)
        if rows.any():
            strata[rows] = strata_of(truth[rows], provisional.heads)
    times = (
        None if settings.time is None else times_of(tables, settings.time, usable & (given == 0))
    )
    return Raw(
        content,
        usable,
        given,
        strata,
        groups(tables, settings),
        times,
        notes=tuple(notes),
        tables=tables,
        targets=names,
    )


def missing_label_notes(table: Table, usable: np.ndarray) -> list[Finding]:
    """A finding on the examples whose target is missing. It is an error if all are."""
    if not usable.any():
        raise RungError(f"{table.source} has no example with a usable label.")
    if usable.all():
        return []
    message = (
        f"{np.count_nonzero(~usable):,} of {table.rows:,} examples in {table.source} "
        "have a missing or infinite target, and were left out."
    )
    if usable.mean() > 0.9:
        return [Finding("input", "note", "target", message)]
    advice = "Label them if you can: the rest may not be like them."
    return [Finding("input", "warning", "target", message, advice)]


def groups(tables: Sequence[Table], settings: Settings) -> np.ndarray | None:
    """A code for each example's group. An example without one is a group of its own."""
    if settings.group is None:
        return None
    keys: list[np.ndarray] = []
    for table in tables:
        cells = table.cells.get(settings.group, pd.Series([None] * table.rows))
        codes, levels = pd.factorize(cells)
        keys.append(np.array([level_key(level) or None for level in levels] + [None])[codes])
    codes, _ = pd.factorize(np.concatenate(keys))
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def _numbers(table: Table, name: str, flag: str, needed: np.ndarray | bool = True) -> np.ndarray:
    column = column_of(table, name)
    values = column.values
    if values.dtype.kind == "i":
        values = pd.to_numeric(np.array([*column.levels, None]), errors="coerce")[values]
    if len(bad := np.flatnonzero(np.isnan(values) & needed)):
        raise RungError(
            f"{flag} needs a number{' or a date' if flag == '--time' else ''} in every row, "
            f"but {name!r} has none in {len(bad):,} rows of {table.source}, "
            f"first in data row {data_row(table.places, bad[0])}."
        )
    return values


def times_of(tables: Sequence[Table], name: str, needed: np.ndarray) -> np.ndarray:
    """Each example's ``--time`` as a number. Only the training table's rows have one."""
    times = np.zeros(len(needed))
    rows = tables[0].rows
    times[:rows] = np.nan_to_num(_numbers(tables[0], name, "--time", needed[:rows]))
    return times


def row_weights(
    tables: Sequence[Table], settings: Settings, needed: np.ndarray | bool = True
) -> np.ndarray | None:
    """Each example's sample weight from ``--weight``, or ``None`` without it.

    A file that lacks the column weighs its rows alike. Only rows ``needed`` must have one.
    """
    if (name := settings.weight) is None:
        return None
    parts = []
    bounds = np.cumsum([table.rows for table in tables])
    masks = np.split(np.broadcast_to(needed, bounds[-1]), bounds[:-1])
    for table, mask in zip(tables, masks, strict=True):
        weights = np.ones(table.rows)
        if name in table.cells:
            weights = np.nan_to_num(_numbers(table, name, "--weight", mask))
        if np.any(weights < 0) or not weights.any():
            raise RungError(f"The weights {name!r} in {table.source} are negative or all zero.")
        parts.append(weights)
    return np.concatenate(parts)


def prepare_examples(
    tables: Sequence[Table],
    names: Sequence[str],
    train: np.ndarray,
    examples: Examples,
    settings: Settings,
) -> tuple[Targets, Examples]:
    """Fit the targets on ``train``, and give ``examples`` their truth and weights."""
    answers, notes = fit_targets(tables[0], names, train, settings)
    truth, matching = answers.truth(tables)
    weights = row_weights(tables, settings, answers.labelled(truth))
    inputs = Supervision(examples.inputs, *answers.for_training(truth, weights, train, settings))
    all_notes = (*examples.notes, *notes, *matching)
    return answers, replace(examples, inputs=inputs, truth=truth, weights=weights, notes=all_notes)


def new_examples(
    answers: Targets, table: Table, examples: Examples, labelled: bool, settings: Settings
) -> Examples:
    """Examples to predict or to score. Their ``Supervision`` is empty."""
    blank = np.zeros((table.rows, 0), np.float32)
    notes = (*table.notes, *examples.notes)
    examples = replace(examples, inputs=Supervision(examples.inputs, blank, blank), notes=notes)
    if not labelled:
        return examples
    truth, matching = answers.truth([table])
    return replace(
        examples,
        truth=truth,
        weights=row_weights([table], settings, answers.labelled(truth)),
        groups=groups([table], settings),
        notes=(*notes, *matching, *missing_label_notes(table, answers.labelled(truth))),
    )


def with_values(examples: Examples, values: Any) -> Examples:
    """The same supervision for other inputs."""
    return replace(examples, inputs=replace(examples.inputs, values=values))


def _batches(
    task: Labelled, examples: Examples, rows: np.ndarray, device: str, size: int
) -> Iterator[Batch]:
    def load(rows: np.ndarray, generator: torch.Generator) -> Batch:
        return to_device(task.batch(examples, None, device, rows, generator), device)

    return iter(ordered_batches(rows, size, load))


def _decode_outputs(answers: Targets, outputs: list[Tensor]) -> np.ndarray:
    return answers.decode(torch.cat(outputs) if outputs else torch.empty(0, answers.outputs))


def _outputs(network: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return network(*inputs).cpu()


def predict_each(
    task: Labelled,
    networks: Sequence[nn.Module],
    examples: Examples,
    rows: np.ndarray,
    device: str,
    batch_size: int,
) -> Iterator[np.ndarray]:
    """Yield each network's predictions for ``rows``."""
    for network in networks:
        with inference_on(network, device):
            batches = _batches(task, examples, rows, device, batch_size)
            forward = partial(_outputs, network)
            outputs = [part for batch in batches for part in in_parts(forward, batch.inputs)]
        yield _decode_outputs(task.answers, outputs)


class _MeanOutput(nn.Module):
    def __init__(self, model: Ensemble) -> None:
        super().__init__()
        self.networks = nn.ModuleList(member.network for member in model)
        self.shares = [member.weight for member in model]

    def forward(self, *inputs: Tensor) -> Tensor:
        outputs = [
            share * net(*inputs) for share, net in zip(self.shares, self.networks, strict=True)
        ]
        return torch.stack(outputs).sum(dim=0)


def predict_attacked(
    task: Labelled, model: Ensemble, examples: Examples, rows: np.ndarray, device: str
) -> np.ndarray:
    """Predictions after an FGSM step along the gradient of the members' mean output."""
    recipe: Recipe = model[0].recipe
    ensemble = _MeanOutput(model).eval().to(device)
    parts = []
    for batch in _batches(task, examples, rows, device, 128):
        inputs = fgsm(ensemble, task.answers.heads, batch, recipe.adversarial).inputs
        with torch.no_grad():
            parts.append(sum(m.weight * task.answers.decode(m.network(*inputs)) for m in model))
    ensemble.cpu()
    return np.concatenate(parts)
