"""Which of a table's columns are targets, inputs or left out, and reading later files to match."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rung import progress
from rung.data.labels import column_of
from rung.data.memory import Capacity
from rung.data.reading import read_table
from rung.data.schema import Field, fit_field
from rung.data.table import ColumnType, Table, find_column
from rung.errors import RungError, listing
from rung.records import Finding, Role
from rung.settings import Settings
from rung.task import Handover, Sources
from rung.tasks.labelled import side_columns

_UNUSED = {
    "id": ("id-column", "is a row number or an id"),
    "text": ("input", "is free text in which no word recurs"),
    "constant": ("input", "has one value only"),
}
_LEVEL_BYTES, _BYTES_A_LETTER, _CROWD = 400, 15, 300e6


def capacity_for(source: Any, settings: Settings) -> Capacity | None:
    """A table that is already in memory stays there, and whole, unless the user says otherwise."""
    if isinstance(source, str | os.PathLike) or settings.memory:
        return Capacity.of(settings)
    return Capacity(sys.maxsize, settings.max_rows) if settings.max_rows else None


def _resolved(table: Table, names: Sequence[str | None]) -> list[str]:
    return [find_column(name, table.header, table.source) for name in names if name is not None]


def target_names(table: Table, settings: Settings) -> list[str]:
    return list(dict.fromkeys(_resolved(table, settings.target)))


def candidates(table: Table, settings: Settings) -> list[str]:
    taken = _resolved(table, [*settings.target, *settings.drop, settings.group, settings.weight])
    return [name for name in table.columns if name not in taken]


def input_names(table: Table, settings: Settings) -> list[str]:
    """The columns that may be inputs, whatever the split."""
    columns = (table.columns[name] for name in candidates(table, settings))
    return [column.type.name for column in columns if column.type.kind not in ("id", "constant")]


def text_names(table: Table, settings: Settings) -> list[str]:
    return [
        name for name in input_names(table, settings) if table.columns[name].type.kind == "text"
    ]


def no_target(table: Table) -> RungError:
    return RungError(
        f"Say which column of {table.source} to predict, with --target. "
        f"Its columns are {listing(table.header, most=30)}."
    )


def other_types(table: Table, settings: Settings) -> tuple[ColumnType, ...]:
    names = dict.fromkeys(_resolved(table, [*settings.target, *side_columns(settings)]))
    return tuple(table.columns[name].type for name in names)


def with_targets(table: Table, settings: Settings) -> Table:
    """``table`` with its targets' cells under their true names. An id is no kind for a target."""
    cells, columns = dict(table.cells), dict(table.columns)
    for name in settings.target:
        column = column_of(table, name)
        cells[column.type.name] = table.cells[name]
        if column.type.kind == "id" and all(level.isdecimal() for level in column.levels):
            values = np.array([*column.levels, "nan"], dtype=np.float64)[column.values]
            columns[column.type.name] = type(column)(replace(column.type, kind="number"), values)
    return replace(table, cells=cells, columns=columns)


def read_parts(sources: Sources, settings: Settings) -> list[Table]:
    """The training table, then the user's dev and test tables, typed as it is."""
    wanted = [*settings.target, *side_columns(settings)]
    needed = {name.strip().casefold() for name in wanted}
    skip = [name for name in settings.drop if name.strip().casefold() not in needed]
    capacity = capacity_for(sources.data, settings)
    main = read_table(sources.data, settings, cells=wanted, skip=skip, capacity=capacity)
    if not settings.target:
        raise no_target(main)
    main = with_targets(main, settings)
    targets = target_names(main, settings)
    if clash := set(targets) & set(_resolved(main, [*settings.drop, settings.weight])):
        raise RungError(f"The target {listing(clash)} cannot also be dropped or be the weight.")
    if not (settings.task or settings.model) and (texts := text_names(main, settings)):
        every = np.arange(main.rows)
        rest = (main.columns[name] for name in input_names(main, settings) if name not in texts)
        if not any(fit_field(column, every) for column in rest):
            raise Handover("text")
    if capacity:
        _warn_of_crowds(main, input_names(main, settings), capacity)
    if len(sources.parts()) == 1:
        return [main]
    rows = np.arange(main.rows)
    columns = (main.columns[name] for name in input_names(main, settings))
    inputs = [
        column.type for column in columns if column.type.kind == "text" or fit_field(column, rows)
    ]
    others = other_types(main, settings)
    return [main] + [
        read_labelled(source, inputs, others, targets, main.header, settings)
        for _, source in sources.parts()[1:]
    ]


def _warn_of_crowds(table: Table, names: Sequence[str], capacity: Capacity) -> None:
    """What is learned about an input's distinct cells is in memory, wherever its rows are."""
    needs = {}
    for name in names:
        column = table.columns[name]
        letters = np.mean([*map(len, column.levels[:1000]), 0]) * (column.type.kind == "text")
        needs[name] = len(column.levels) * (_LEVEL_BYTES + _BYTES_A_LETTER * letters)
    if (need := sum(needs.values())) > max(capacity.room / 2, _CROWD):
        name = max(needs, key=needs.__getitem__)
        progress.warn(
            f"The distinct cells of {table.source} may take {need / 1e9:,.1f} GB of memory, with "
            f"{len(table.columns[name].levels):,} in {name!r}. If memory runs out, leave that "
            "column out with --drop, or take a sample with --set max_rows=N."
        )


def read_labelled(
    source: Any,
    inputs: Sequence[ColumnType],
    others: Sequence[ColumnType],
    targets: Sequence[str],
    header: Sequence[str],
    settings: Settings,
) -> Table:
    """A later file with labels. It may lack the group, weight and time columns."""
    stored = {kind.name: kind for kind in (*inputs, *others)}
    required = {kind.name.casefold() for kind in inputs}
    optional = [name for name in side_columns(settings) if name.strip().casefold() not in required]
    capacity = capacity_for(source, settings)
    return read_table(
        source,
        settings,
        stored=[*stored.values()],
        cells=targets,
        optional=optional,
        header=header,
        capacity=capacity and capacity.held_out(),
    )


def fit_fields(
    table: Table, train: np.ndarray, settings: Settings
) -> tuple[tuple[Field, ...], tuple[Role, ...], tuple[Finding, ...]]:
    """The inputs, the columns left out, and a note for each reason to leave one out."""
    fields: list[Field] = []
    unused: dict[str, list[str]] = {}
    for name in candidates(table, settings):
        kind = table.columns[name].type.kind
        if kind not in _UNUSED and (field := fit_field(table.columns[name], train)):
            fields.append(field)
        else:
            unused.setdefault(kind if kind in _UNUSED else "constant", []).append(name)
    notes = tuple(_left_out(reason, names, table) for reason, names in unused.items())
    if not fields:
        causes = " ".join(f"{note.message} {note.advice}".strip() for note in notes)
        raise RungError(f"{table.source} has no column to predict from. {causes}".strip())
    roles = [Role(name, why, "left out") for why, names in unused.items() for name in names]
    return tuple(fields), tuple(roles), notes


def _left_out(reason: str, names: list[str], table: Table) -> Finding:
    kind, cause = _UNUSED[reason]
    message = f"Left out {listing(names, 8)}: {'each' if names[1:] else 'it'} {cause}."
    digits = all(level.lstrip("-").isdecimal() for level in table.columns[names[0]].levels[:100])
    other = "number" if reason == "id" and digits else "category"
    advice = "" if reason == "constant" else f"To use it: --type '{names[0]}={other}'"
    return Finding(kind, "note", names[0], message, advice)


def role(field: Field) -> Role:
    values = len(field.levels) + (len(field.rare.keys) if field.rare else 0)
    details = [f"{values:,} values"] if values else []
    details += [f"{field.gaps:,} gaps"] if field.gaps else []
    return Role(field.type.name, field.type.kind, ", ".join(details))
