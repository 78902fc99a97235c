"""Which of a table's columns are targets, inputs or left out, and reading later files to match."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rung.core import progress
from rung.core.errors import RungError, listing
from rung.data.labels import column_of
from rung.data.memory import Capacity
from rung.data.reading import level_key, read_table
from rung.data.reading.gathering import Levels
from rung.data.reading.hub import Shards
from rung.data.reading.identifiers import personal_data
from rung.data.schema import fit_field
from rung.data.table import Column, ColumnType, Table, find_column
from rung.inputs.table.table_evidence import is_marked
from rung.settings import Settings
from rung.targets.labelled import side_columns
from rung.task import Sources

_LEVEL_BYTES, _BYTES_A_LETTER, _MIN_WARNED_BYTES = 400, 15, 300e6


def capacity_for(source: Any, settings: Settings) -> Capacity | None:
    """The limits on memory and rows for reading ``source``.

    A table that is already in memory stays there, and whole, unless the user says otherwise.
    """
    if isinstance(source, str | os.PathLike | Shards) or settings.memory:
        return Capacity.of(settings)
    return Capacity(sys.maxsize, settings.max_rows) if settings.max_rows else None


def _resolve(table: Table, names: Sequence[str | None]) -> list[str]:
    return [find_column(name, table.header, table.source) for name in names if name is not None]


def target_names(table: Table, settings: Settings) -> list[str]:
    """The targets, as the table's header spells them."""
    return list(dict.fromkeys(_resolve(table, settings.target)))


def is_typed(name: str, settings: Settings) -> bool:
    """Whether ``--type`` names the column."""
    return level_key(name) in map(level_key, settings.type)


def candidates(table: Table, settings: Settings) -> list[str]:
    """The columns with no other role. That of ``--group`` is among them if it has a ``--type``."""
    group = None if settings.group and is_typed(settings.group, settings) else settings.group
    taken = _resolve(table, [*settings.target, *settings.drop, group, settings.weight])
    return [name for name in table.columns if name not in taken]


def personal_inputs(table: Table, settings: Settings) -> tuple[str, ...]:
    """The inputs that identify people or groups, which ``--type`` has asked for."""
    group = _resolve(table, [settings.group])
    return tuple(
        name
        for name in input_names(table, settings)
        if is_typed(name, settings)
        and (name in group or personal_data(name, Levels.of_column(table.columns[name])))
    )


def as_stored(settings: Settings, types: Iterable[ColumnType]) -> Settings:
    """The settings by which a run's training file is read again as it was."""
    kinds = {column.name: column.kind for column in types if not is_typed(column.name, settings)}
    return settings.changed(type=kinds | settings.type)


def input_names(table: Table, settings: Settings) -> list[str]:
    """The columns that may be inputs, whatever the split."""
    columns = (table.columns[name] for name in candidates(table, settings))
    return [column.type.name for column in columns if column.type.kind not in ("id", "constant")]


def compared_names(tables: Sequence[Table], settings: Settings) -> list[str]:
    """The columns in which duplicate rows agree."""
    main, group = tables[0], _resolve(tables[0], [settings.group])
    names = (name for name in input_names(main, settings) if name not in group)
    if len(tables) == 1:
        return list(names)
    return [name for name in names if _varies(main.columns[name])]


def _varies(column: Column) -> bool:
    return column.type.kind == "text" or bool(fit_field(column, np.arange(len(column.values))))


def text_names(table: Table, settings: Settings) -> list[str]:
    """The input columns that hold free text."""
    return [
        name for name in input_names(table, settings) if table.columns[name].type.kind == "text"
    ]


def no_target(table: Table) -> RungError:
    """The error that asks for ``--target``."""
    return RungError(
        f"Say which column of {table.source} to predict, with --target. "
        f"Its columns are {listing(table.header, most=30)}."
    )


def other_types(table: Table, settings: Settings) -> tuple[ColumnType, ...]:
    """The types of the target, group, weight and time columns."""
    names = dict.fromkeys(_resolve(table, [*settings.target, *side_columns(settings)]))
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


def dropped(settings: Settings) -> list[str]:
    """The columns of ``--drop`` that have no other role, and so need not be read."""
    needed = {name.strip().casefold() for name in (*settings.target, *side_columns(settings))}
    return [name for name in settings.drop if name.strip().casefold() not in needed]


def read_training(sources: Sources, settings: Settings, stored: Sequence[ColumnType] = ()) -> Table:
    """Read the training table. ``stored`` has the inputs of a run that has been trained on it."""
    wanted = [*settings.target, *side_columns(settings)]
    capacity = capacity_for(sources.data, settings)
    reading = as_stored(settings, stored)
    main = read_table(
        sources.data, reading, cells=wanted, skip=dropped(settings), capacity=capacity
    )
    if not settings.target:
        raise no_target(main)
    main = with_targets(main, settings)
    targets = target_names(main, settings)
    if clash := set(targets) & set(_resolve(main, [*settings.drop, settings.weight])):
        raise RungError(f"The target {listing(clash)} cannot also be dropped or be the weight.")
    return main


def has_only_text(table: Table, settings: Settings) -> bool:
    """Whether the table has text among its inputs, and no other input that tells anything."""
    texts = text_names(table, settings)
    rest = (table.columns[name] for name in input_names(table, settings) if name not in texts)
    return bool(texts) and not any(_varies(column) or is_marked(column.missing) for column in rest)


def with_held_out(main: Table, sources: Sources, settings: Settings) -> list[Table]:
    """The training table ``main``, then the user's dev and test tables, typed as it is."""
    targets = target_names(main, settings)
    if capacity := capacity_for(sources.data, settings):
        _warn_of_high_cardinality(main, input_names(main, settings), capacity)
    if len(sources.parts()) == 1:
        return [main]
    inputs, others = [], [*other_types(main, settings)]
    for column in (main.columns[name] for name in input_names(main, settings)):
        if _varies(column):
            inputs.append(column.type)
        elif is_marked(column.missing):
            others.append(column.type)
    return [main] + [
        read_labelled(source, inputs, others, targets, main.header, settings)
        for _, source in sources.parts()[1:]
    ]


def _warn_of_high_cardinality(table: Table, names: Sequence[str], capacity: Capacity) -> None:
    """Warn if high-cardinality columns may not fit in memory.

    What is learned about an input's distinct cells is in memory, wherever its rows are.
    """
    needs = {}
    for name in names:
        column = table.columns[name]
        letters = np.mean([*map(len, column.levels[:1000]), 0]) * (column.type.kind == "text")
        needs[name] = len(column.levels) * (_LEVEL_BYTES + _BYTES_A_LETTER * letters)
    if (need := sum(needs.values())) > max(capacity.room / 2, _MIN_WARNED_BYTES):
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
    """Read a dev or test file. It may lack those of ``others`` that are no targets."""
    stored = {kind.name: kind for kind in (*inputs, *others)}
    required = {kind.name.casefold() for kind in inputs}
    optional = [name for name in side_columns(settings) if name.strip().casefold() not in required]
    named = set(map(level_key, [*targets, *side_columns(settings)]))
    optional += [kind.name for kind in others if level_key(kind.name) not in named]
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
