"""Inputs with their outputs, from two aligned files, a table, or a pair of lists."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.records import Finding
from rung.data.reading import read_table
from rung.data.table import Table, find_column
from rung.data.text.files import as_path
from rung.data.text.parallel import counterpart, read_aligned
from rung.data.text.tokens import words_of
from rung.inputs.parts import given_in, places_in
from rung.inputs.text import views
from rung.inputs.text.reading import (
    Place,
    as_texts,
    has_columns,
    is_folder,
    is_text_pair,
    joined_cells,
    later_table,
)
from rung.settings import Settings
from rung.targets import labelled
from rung.task import Raw, Sources, settings_checks

_MAX_RECURRING_LABELS, _FAR_LONGER = 20, 3


@dataclass(frozen=True)
class Origin:
    """How training's pairs were found. ``files`` has the names of two aligned files."""

    place: Place = field(default_factory=Place)
    target: str = "target"
    files: tuple[str, str] | None = None


@dataclass(frozen=True, eq=False)
class Pairs:
    """The aligned inputs and outputs of one source."""

    name: str
    sources: np.ndarray
    targets: np.ndarray
    table: Table | None = None

    @property
    def usable(self) -> np.ndarray:
        return np.array(
            [bool(a and b) for a, b in zip(self.sources, self.targets, strict=True)], bool
        )

    @property
    def notes(self) -> list[Finding]:
        notes = (
            [note for note in self.table.notes if note.subject == self.name] if self.table else []
        )
        if not (usable := self.usable).any():
            raise RungError(f"{self.name} has no input with an output.")
        if usable.all():
            return notes
        message = (
            f"{np.count_nonzero(~usable):,} of {len(usable):,} pairs in {self.name} have an empty "
            "side, and were left out."
        )
        return [
            *notes,
            Finding("input", "note" if usable.mean() > 0.9 else "warning", "target", message),
        ]


@dataclass(frozen=True, eq=False)
class ParallelCorpus:
    """The inputs and outputs of all sources, and how training's were found."""

    sources: np.ndarray
    targets: np.ndarray
    origin: Origin

    @property
    def name(self) -> str:
        """What the outputs are called."""
        return self.origin.files[1] if self.origin.files else self.origin.target


def read_pairs(sources: Sources, settings: Settings) -> Raw[ParallelCorpus]:
    """Read the pairs of all sources."""
    main, origin = _read_training(sources.data, settings)
    parts = [main, *(read_labelled(part, origin, settings) for _, part in sources.parts()[1:])]
    notes = tuple(note for part in parts for note in part.notes)
    inputs, sizes = (
        np.concatenate([part.sources for part in parts]),
        [len(p.sources) for p in parts],
    )
    words = np.mean([len(words_of(text)) for text in main.targets[:2_000]])
    return Raw(
        ParallelCorpus(inputs, np.concatenate([part.targets for part in parts]), origin),
        np.concatenate([part.usable for part in parts]),
        given_in(sources, sizes),
        groups=groups_of(parts, settings),
        digests=views.digests(list(inputs)),
        worth=max(float(words), 1.0),
        notes=notes,
        ids=places_in(sizes),
    )


def groups_of(parts: Sequence[Pairs], settings: Settings) -> np.ndarray | None:
    """Each pair's group, by the column that ``--group`` names."""
    if parts[0].table is None:
        settings_checks.refuse(settings, ["group"], "pairs that come in no table")
    tables = [part.table or Table(part.name, len(part.sources), {}) for part in parts]
    return labelled.groups(tables, settings)


def target_file(source: Any, settings: Settings) -> Path | None:
    """The file that ``--target`` names, if it names one. It may lie beside the inputs."""
    path = as_path(source)
    if path is None or len(settings.target) != 1 or not path.is_file():
        return None
    named = Path(settings.target[0]).expanduser()
    existing = next((file for file in (named, path.parent / named) if _is_file(file)), None)
    return existing if existing and not _is_a_table(path, settings) else None


def names_aligned_file(source: Any, settings: Settings) -> bool:
    """Whether ``--target`` is a file's name like the inputs', even if there is no such file."""
    path = as_path(source)
    if path is None or len(settings.target) != 1 or not path.is_file():
        return False
    stem, dot, _ = Path(settings.target[0]).name.partition(".")
    return bool(dot) and stem == path.name.partition(".")[0] and not _is_a_table(path, settings)


def has_texts_to_write(source: Any, settings: Settings, table: Table | None = None) -> bool:
    """Whether ``source`` is a table with text, whose one target is texts that mostly differ.

    A few long labels that recur are classes. ``table`` is the source, if it has been read.
    """
    path = as_path(source)
    is_table = isinstance(source, pd.DataFrame) or (
        path is not None and not is_folder(path, settings) and _is_a_table(path, settings)
    )
    if len(settings.target) != 1 or not (is_table or table):
        return False
    table = table or read_table(source, settings)
    target = table.columns.get(find_column(settings.target[0], table.header, table.source))
    texts = [column for column in table.columns.values() if column.type.kind == "text"]
    if target is None or target not in texts or len(texts) < 2 or target.type.listed:
        return False
    return len(target.levels) > max(np.count_nonzero(~target.missing) / 2, _MAX_RECURRING_LABELS)


def _is_a_table(path: Path, settings: Settings) -> bool:
    return has_columns(path, settings, settings.target)


def _is_file(path: Path) -> bool:
    return len(str(path)) < 255 and path.is_file()


def _read_training(source: Any, settings: Settings) -> tuple[Pairs, Origin]:
    """Read the training pairs, and note how they were found."""
    if is_text_pair(source):
        return _from_lists(source), Origin()
    path, name = as_path(source), "".join(settings.target[:1])
    if path is not None and (outputs := target_file(source, settings)):
        return _from_files(path, outputs, settings), Origin(files=(path.name, outputs.name))
    if len(settings.target) != 1 or (
        path and path.is_file() and not has_columns(path, settings, [name])
    ):
        lacking = f"There is no file {name}. " if len(settings.target) == 1 else ""
        raise RungError(
            f"{lacking}Name the outputs with one --target: a column, or an aligned file."
        )
    table = read_table(source, settings)
    if name.isdecimal() and name not in table.header and settings.header is None:
        settings = settings.changed(header=False)  # Rows of words look like a header.
        table = read_table(source, settings)
    target = find_column(name, table.header, table.source)
    origin = Origin(Place((_input_column(table, target, settings),), table.header), target)
    sides = [settings.group] if settings.group else []
    table = read_table(source, settings, cells=[*origin.place.columns, target, *sides])
    return _from_table(table, origin.place.columns, target), origin


def _input_column(table: Table, target: str, settings: Settings) -> str:
    if settings.text_column:
        return find_column(settings.text_column, table.header, table.source)
    named = filter(None, (*settings.drop, settings.group))
    taken = {target, *(find_column(name, table.header, table.source) for name in named)}
    others = [name for name in table.header if name not in taken]
    texts = [name for name in others if table.columns[name].type.kind == "text"]
    likely = texts or [name for name in others if table.columns[name].type.kind != "id"] or others
    if texts[1:]:  # An article, say, beside its title.
        sizes = {name: sum(map(len, table.columns[name].levels)) for name in texts}
        likely = [name for name in texts if _FAR_LONGER * sizes[name] > max(sizes.values())]
    if len(likely) != 1:
        raise RungError(
            f"Say which column of {table.source} holds the inputs, with --set text_column=NAME. "
            f"Beside the target it has {listing(others) or 'none'}."
        )
    return likely[0]


def read_labelled(source: Any, origin: Origin, settings: Settings) -> Pairs:
    """Read pairs that are laid out as training's.

    Aligned files are two paths, or the inputs' path with the outputs beside it.
    """
    if is_text_pair(source):
        return _from_lists(source)
    if isinstance(source, tuple) and len(source) == 2 and all(map(as_path, source)):
        return _from_files(Path(source[0]).expanduser(), Path(source[1]).expanduser(), settings)
    if origin.files and (path := as_path(source)):
        return _from_files(path, counterpart(path, *origin.files), settings)
    columns = (settings.text_column,) if settings.text_column else origin.place.columns
    needed = [*columns, origin.target]
    others = [
        name for name in (*origin.place.header, settings.group) if name and name not in needed
    ]
    place = replace(origin.place, columns=columns)
    table = later_table(source, place, settings, [origin.target], others)
    return _from_table(table, columns, origin.target)


def _from_table(table: Table, columns: Sequence[str], target: str) -> Pairs:
    sources, targets = (
        joined_cells([table.cells[n] for n in side]) for side in (columns, [target])
    )
    return Pairs(table.source, sources, targets, replace(table, columns={}))


def _from_files(inputs: Path, outputs: Path, settings: Settings) -> Pairs:
    if inputs.resolve() == outputs.resolve():
        raise RungError(f"{inputs} is both the inputs and the outputs. Give --target another file.")
    sources, targets = read_aligned(inputs, outputs, settings)
    return Pairs(str(inputs), as_texts(sources), as_texts(targets))


def _from_lists(pair: tuple[Any, Any]) -> Pairs:
    sources, targets = (joined_cells([side]) for side in pair)
    if len(sources) != len(targets):
        raise RungError(f"X has {len(sources):,} texts, and y has {len(targets):,}.")
    return Pairs("the list", sources, targets)
