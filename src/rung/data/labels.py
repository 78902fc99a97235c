"""Target columns: whether each holds classes or numbers, and which class each cell names."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.records import Finding, Label
from rung.data.reading import is_missing, level_key
from rung.data.reading.cells import ESCAPED_BAR, format_cell
from rung.data.reading.kinds import LIST_SEPARATORS
from rung.data.reading.nested import STRUCTURE
from rung.data.table import Column, Table, find_column, type_flag
from rung.settings import Settings

_NUMBER_METRICS = ("rmse", "mae", "mape", "r2")
_NUMBER_LOSSES = ("mse", "mae", "smooth_l1")
_CLASS_NAMES = ("none", "na", "nil", "unknown", "missing", "undefined", "-", "--", ".", "inf")
NA = "NA"
_ANSWERS = (
    "YES",
    "NO",
    "TRUE",
    "FALSE",
    "POS",
    "NEG",
    "PASS",
    "FAIL",
    "LOW",
    "HIGH",
    "GOOD",
    "BAD",
)
_MAX_SCATTERED_CODES = 10
_MAX_CONSECUTIVE_CODES = 100


@dataclass(frozen=True, eq=False)
class Cells:
    """A column as an index into its distinct cells, with -1 for a missing value."""

    codes: np.ndarray
    levels: Sequence[Label]


def column_of(table: Table, name: str) -> Column:
    """The typed column that ``name`` means."""
    return table.columns[find_column(name, table.columns, table.source)]


def cells_of(table: Table, name: str) -> Cells:
    """The column ``name`` as labels, in the source's own spelling."""
    column = column_of(table, name)
    if column.type.kind == "labels":
        return Cells(column.values, column.levels)
    cells = table.cells[name]
    if cells.dtype == object:
        cells = cells.map(lambda cell: cell if np.isscalar(cell) else format_cell(cell) or None)
    codes, levels = pd.factorize(cells)
    missing = (
        column.missing | np.array([_is_missing_label(level) for level in levels] + [True])[codes]
    )
    return Cells(np.where(missing, -1, codes), tuple(map(_plain, levels.tolist())))


def _is_missing_label(cell: object) -> bool:
    """Some words for "no value" in a number column are also the names of classes."""
    return is_missing(cell) and level_key(cell) not in _CLASS_NAMES


def _plain(cell: object) -> Label:
    """A cell as a JSON value."""
    if isinstance(cell, bool | int | float):
        return cell
    return str(cell).strip()


def _natural(spellings: list[Label]) -> list[Label]:
    """Numbers for text, if writing the numbers gives the same text again."""
    for kind in (int, float):
        try:
            numbers: list[Label] = [kind(text) for text in spellings]
        except (ValueError, OverflowError):
            continue
        if list(map(str, numbers)) == list(map(str, spellings)) and "nan" not in spellings:
            return numbers
    return spellings if len(set(map(type, spellings))) == 1 else list(map(str, spellings))


def target_kind(table: Table, name: str, settings: Settings) -> str:
    """What the target column holds: ``number``, ``category`` or ``labels``."""
    column = column_of(table, name)
    if column.type.kind == "date":
        raise RungError(
            f"The target {name!r} in {table.source} holds dates. Predict a number made from them, "
            f"or treat each date as a class with {type_flag(name, 'category')}."
        )
    if column.type.withheld == STRUCTURE:
        parts = [other for other in table.header if other.startswith((f"{name}.", f"{name}["))]
        lists = (
            f" If each list is one class, use {type_flag(name, 'category')}; if it lists labels, "
            f"{type_flag(name, 'labels')}."
        )
        raise RungError(
            f"The target {name!r} in {table.source} holds vectors, objects or files, not classes "
            "or numbers."
            + (f" Give a --target for each part: {listing(parts, 3)}." if parts else "")
            + (lists if f"{name}[0]" in parts else "")
        )
    if column.type.kind != "number":
        return "labels" if column.type.kind == "labels" else "category"
    if any(key.strip().casefold() == name.strip().casefold() for key in settings.type):
        return "number"
    values, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    if len(settings.target) == 1:
        if settings.metric in _NUMBER_METRICS or settings.loss in _NUMBER_LOSSES:
            return "number"
        if settings.quantile and len(values) > 2:
            return "number"
        if settings.metric or settings.positive or settings.cost or settings.loss != "auto":
            recurring = len(values) <= max(counts.sum() / 2, 2)
            return "category" if recurring and len(values) <= settings.max_classes else "number"
    return "category" if _look_like_codes(values, counts) else "number"


def _look_like_codes(values: np.ndarray, counts: np.ndarray) -> bool:
    """Two values; a few whole numbers that recur; or many that count up in even shares."""
    if len(values) <= 2:
        return True
    if np.any(values != np.round(values)) or counts.sum() < 3 * len(values):
        return False
    counting = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    even = counts.min() >= 10 and counts.max() <= 1.5 * counts.min()
    return len(values) <= _MAX_SCATTERED_CODES or bool(
        counting and even and len(values) <= _MAX_CONSECUTIVE_CODES
    )


def without_na(counts: dict[Label, int]) -> dict[Label, int]:
    """The class counts without R's ``NA``, unless the others are codes like it, such as ``EU``."""
    others = {label: count for label, count in counts.items() if label != NA}
    if len(others) == len(counts) or 2 * sum(map(_is_abbreviation, others)) > len(others):
        return counts
    return dict(sorted(zip(_natural(list(others)), others.values(), strict=True)))


def _is_abbreviation(label: Label) -> bool:
    return bool(re.fullmatch("[A-Z]{2,5}", str(label))) and label not in _ANSWERS


def count_classes(cells: Cells, rows: np.ndarray) -> dict[Label, int]:
    """The classes among ``rows`` in sorted order, each under its commonest spelling."""
    codes = cells.codes[rows]
    counts = np.bincount(codes[codes >= 0], minlength=len(cells.levels))
    spellings: dict[str, Label] = {}
    totals: Counter[str] = Counter()
    for index in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        key = level_key(cells.levels[index])
        spellings.setdefault(key, cells.levels[index])
        totals[key] += int(counts[index])
    return dict(sorted(zip(_natural(list(spellings.values())), totals.values(), strict=True)))


def match_classes(
    cells: Cells, classes: tuple[Label, ...], name: str, source: str
) -> tuple[np.ndarray, list[Finding]]:
    """Each row's class index, and notes on respelled and unseen labels.

    A missing label is NaN, and a class that is not among ``classes`` is ``len(classes)``.
    """
    exact = {level_key(label): index for index, label in enumerate(classes)}
    if NA in cells.levels and NA.lower() not in exact:
        unlabelled = np.array([level == NA for level in cells.levels] + [True])[cells.codes]
        cells = Cells(np.where(unlabelled, -1, cells.codes), cells.levels)
    loose = {_without_punctuation(key): index for key, index in exact.items()}
    if len(loose) < len(exact):
        loose = {}
    keys = [level_key(level) for level in cells.levels]
    places = [exact.get(key, loose.get(_without_punctuation(key), len(classes))) for key in keys]
    indices = np.array([*places, np.nan])[cells.codes]
    counts = np.bincount(cells.codes + 1, minlength=len(keys) + 1)[1:]
    inexact = [i for i, key in enumerate(keys) if counts[i] and key not in exact]
    respelled = [i for i in inexact if places[i] < len(classes)]
    unseen = [i for i in inexact if places[i] == len(classes)]
    notes = []
    if respelled:
        message = (
            f"In {source}, {counts[respelled].sum():,} labels spelled "
            f"{listing(cells.levels[i] for i in respelled)} were read as "
            f"{listing(classes[places[i]] for i in respelled)}."
        )
        notes.append(Finding("input", "note", name, message))
    if unseen:
        count, names = counts[unseen].sum(), listing(cells.levels[i] for i in unseen)
        if 2 * count > counts.sum():
            raise RungError(
                f"In {source}, {count:,} of {counts.sum():,} labels of {name!r} are classes that "
                f"the training examples lack: {names}. Training has {listing(classes)}. "
                "Spell the labels alike, or check the target and the split."
            )
        message = (
            f"In {source}, {count:,} examples have a class that the training examples lack "
            f"({names}). The model cannot predict it, so they count as errors."
        )
        notes.append(Finding("input", "warning", name, message, "Add training examples of it."))
    return indices, notes


def _without_punctuation(key: str) -> str:
    return key.strip(" .'\"").casefold() if re.search(r"[^\d\s.'\"]", key) else key.rstrip(".")


def split_labels(cell: Label, separators: str) -> list[str]:
    """The labels in a cell such as ``rock; pop`` or ``['rock', 'pop']``. ``n/a`` has none."""
    if _is_missing_label(cell):
        return []
    pieces = re.split(rf"(?!(?<=\\)\|)[{re.escape(separators)}]", str(cell))
    parts = (piece.strip(" []'\"").replace(ESCAPED_BAR, "|") for piece in pieces)
    return [part for part in parts if part]


def label_separator(levels: Sequence[Label]) -> str:
    """The character between the labels of a multi-label column's cells."""
    cells = [str(cell) for cell in levels]
    return next((mark for mark in LIST_SEPARATORS if any(_divides(mark, c) for c in cells)), " ")


def _divides(mark: str, cell: str) -> bool:
    """``#`` divides doccano's ``a#b``, but neither ``C# Java`` nor ``#one #two``."""
    return bool(re.search(r"\S#\S", cell)) if mark == "#" else mark in cell


def _lists(cells: Cells, labels: tuple[Label, ...], separator: str) -> Iterator[list[str]]:
    """Cut at training's ``separator``, and at any usual one that none of its labels holds.

    A label with a bar in it stays whole in plain text too, unless its parts are labels.
    """
    others = (mark for mark in LIST_SEPARATORS if not any(mark in str(text) for text in labels))
    separators = separator + "".join(others)
    names = set(map(str, labels))
    barred = sorted(name for name in names if not names.issuperset(name.split("|")))
    for level in cells.levels:
        for name in barred:
            level = str(level).replace(name, name.replace("|", ESCAPED_BAR))
        yield split_labels(level, separators)


def multi_hot(cells: Cells, labels: tuple[Label, ...], separator: str) -> np.ndarray:
    """Which of ``labels`` each row lists. An empty cell lists none."""
    place = {level_key(label): index for index, label in enumerate(labels)}
    listed = np.zeros((len(cells.levels) + 1, len(labels)), np.float32)
    for row, row_labels in enumerate(_lists(cells, labels, separator)):
        listed[row, [place[key] for key in map(level_key, row_labels) if key in place]] = 1
    return listed[cells.codes]


def match_labels(
    cells: Cells, labels: tuple[Label, ...], separator: str, name: str, source: str
) -> tuple[np.ndarray, list[Finding]]:
    """``multi_hot`` for a target, with NaN where the cell is a missing value such as ``n/a``."""
    listed = multi_hot(cells, labels, separator)
    known = set(map(level_key, labels))
    if NA.lower() not in known:
        cells = Cells(cells.codes, ["n/a" if level == NA else level for level in cells.levels])
    listed[np.array([*map(_is_missing_label, cells.levels), False])[cells.codes]] = np.nan
    lists = _lists(cells, labels, separator)
    unseen = [[label for label in row if level_key(label) not in known] for row in lists]
    if not (count := np.array([*map(bool, unseen), False])[cells.codes].sum()):
        return listed, []
    names = listing(dict.fromkeys(label for row in unseen for label in row))
    message = (
        f"In {source}, {count:,} examples list a label that the training examples lack "
        f"({names}). The model cannot predict it, and the scores leave it out."
    )
    return listed, [Finding("input", "warning", name, message, "Add training examples of it.")]


def count_labels(cells: Cells, rows: np.ndarray) -> Counter[str]:
    """How many of ``rows`` list each label, under its first spelling."""
    separator = label_separator(cells.levels)
    counts = np.bincount(cells.codes[rows] + 1, minlength=len(cells.levels) + 1)[1:]
    spellings: dict[str, str] = {}
    totals: Counter[str] = Counter()
    for index in np.flatnonzero(counts).tolist():
        for label in split_labels(cells.levels[index], separator):
            totals[spellings.setdefault(level_key(label), label)] += int(counts[index])
    return totals
