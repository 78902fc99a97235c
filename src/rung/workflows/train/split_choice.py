"""The automatic choice of a split (random, by group or in time), for ``split = "auto"``."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from rung.data import column_names
from rung.data.file_groups import MIN_GROUPS, Likeness
from rung.data.grouping import column_values, entity_codes, joined_values, joint_codes
from rung.data.splits import DEV, FREE, TEST
from rung.data.table import find_column
from rung.diagnosis.independence import Choice, choose_split, sample_table
from rung.diagnosis.independence.entities import MIN_ENTITIES
from rung.settings import Settings
from rung.targets.labels import fit_targets
from rung.task import Raw

_MIN_INDIVIDUALS = 4


def likeness_of(raw: Raw) -> Likeness | None:
    """What finds related files among the examples, or ``None`` if they are not files."""
    rows = np.flatnonzero(raw.usable & (raw.given == FREE))
    if raw.files is None or not len(rows):
        return None
    classes = 0 * rows if raw.strata is None else pd.factorize(raw.strata[rows])[0]
    return Likeness(raw.files, rows, classes, np.flatnonzero(raw.usable & (raw.given != FREE)))


def choose_for_table(raw: Raw, settings: Settings) -> Choice:
    """Choose a table's split. The user's own dev set already says how the model will be used."""
    if (raw.given == DEV).any():
        return Choice()
    table, rows = raw.tables[0], np.flatnonzero(raw.usable & (raw.given == FREE))
    targets, _ = fit_targets(table, raw.targets, rows, settings)
    truth, _ = targets.truth([table])
    sample = sample_table(table, _others(raw, settings), rows, truth, targets.heads, raw.targets[0])
    return choose_split(sample, distinct=raw.digests is not None, allows=partial(_suits_test, raw))


def choose_for_files(raw: Raw, likeness: Likeness, settings: Settings) -> Choice | None:
    """Find a column beside the files, or a field of ``name_pattern``, to group them by."""
    if not raw.tables or (raw.given == DEV).any():
        return None
    return next(filter(partial(_suits_test, raw), _by_column(raw, likeness, settings)), None)


def _by_column(raw: Raw, likeness: Likeness, settings: Settings) -> Iterator[Choice]:
    columns = (raw.tables[0].columns[name] for name in _others(raw, settings))
    candidates = []
    for column in columns:
        name, words = column.type.name, column_names.words_of(column.type.name)
        groups = entity_codes(column_values(column, likeness.rows))
        fewest = MIN_GROUPS if settings.name_pattern else MIN_ENTITIES
        if column_names.names_individual(words) and likeness.can_split(groups, _MIN_INDIVIDUALS):
            candidates.append((np.inf, name))
        elif not words & column_names.ORDINARY and likeness.can_split(groups, fewest):
            candidates.append((likeness.evidence(groups), name))
    for evidence, name in sorted(candidates, reverse=True):
        if evidence:
            yield Choice("group", f"Files with the same {name!r} have one source.", group=name)


def _others(raw: Raw, settings: Settings) -> list[str]:
    """The columns that are neither targets nor weights."""
    table = raw.tables[0]
    weight = [find_column(settings.weight, table.columns, table.source)] if settings.weight else []
    return [name for name in table.columns if name not in (*raw.targets, *weight)]


def _suits_test(raw: Raw, choice: Choice) -> bool:
    """Whether the user's test set, if any, has new groups or later times too.

    Only its inputs are looked at. Without a column, nothing shows where its rows belong.
    """
    free, test = (raw.usable & (raw.given == code) for code in (FREE, TEST))
    if choice.split == "random" or not test.any():
        return True
    if not choice.columns or set(choice.columns) & set(raw.targets):
        return False
    columns = [joined_values(raw.tables, name) for name in choice.columns]
    if np.isnan(columns[0][test]).all():
        return choice.split != "time"
    codes = joint_codes(columns)
    if choice.split == "time":
        return bool(np.median(codes[test]) >= np.quantile(codes[free], 0.9))
    return bool(np.isin(codes[test], codes[free]).mean() <= 0.5)
