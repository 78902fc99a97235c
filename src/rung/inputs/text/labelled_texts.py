"""From the user's sources to tables that hold texts and their targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError, listing
from rung.core.records import Finding, information_loss
from rung.core.values import object_array
from rung.data.reading import fasttext, read_table
from rung.data.table import ColumnType, Table, find_column
from rung.data.text.documents import ID, LABEL, TEXT, read_documents
from rung.data.text.files import as_path
from rung.inputs.table import table_columns
from rung.inputs.text.reading import Place, is_folder, is_text_pair, joined_cells, later_table
from rung.settings import Settings
from rung.targets.labelled import side_columns
from rung.targets.loose_labels import label_frame
from rung.task import Sources


@dataclass(frozen=True)
class Layout:
    """Where the training source had its texts and its targets.

    ``others`` are the types of the targets, and of the group, weight and time columns.

    ``capitals`` is whether a bag notes the words in capitals, before it puts all in lower case.
    """

    place: Place
    targets: tuple[str, ...]
    others: tuple[ColumnType, ...]
    left_out: tuple[str, ...] = ()
    capitals: bool = False


@dataclass(frozen=True, eq=False)
class Part:
    """The texts and labels of one source. ``given`` is its split."""

    table: Table
    texts: np.ndarray
    ids: np.ndarray
    given: int = 0


@dataclass(frozen=True, eq=False)
class SourceFrames:
    """A source in a form that the table reader takes. ``name`` is set for a folder."""

    parts: dict[int, Any]
    name: str | None = None
    notes: tuple[Finding, ...] = ()
    by_line: bool = False

    def finished(self, table: Table, columns: Sequence[str], code: int) -> Part:
        texts = joined_cells([table.cells[name] for name in columns])
        if self.name is None:
            return Part(table, texts, np.arange(table.rows), code)
        ids = self.parts[code if code in self.parts else next(iter(self.parts))][ID]
        return Part(
            replace(table, source=self.name, notes=self.notes), texts, ids.to_numpy(object), code
        )


def _frame_source(
    source: Any, targets: Sequence[str], column: str, settings: Settings
) -> SourceFrames:
    if is_text_pair(source):
        labels = label_frame(source[1], targets)
        if len(labels) != len(source[0]):
            raise RungError(f"X has {len(source[0]):,} texts, and y has {len(labels):,} labels.")
        return SourceFrames(
            {0: pd.concat([pd.Series(list(source[0]), name=column), labels], axis=1)}
        )
    path = as_path(source)
    if path is None or not is_folder(path, settings):
        return SourceFrames({0: source})
    if len(targets) > 1:
        raise RungError(f"The texts of {path} have one label each, so there is only one target.")
    documents, names = read_documents(path, settings), {TEXT: column, LABEL: (*targets, LABEL)[0]}
    parts = {code: frame.rename(columns=names) for code, frame in documents.parts.items()}
    return SourceFrames(parts, str(path), documents.notes, documents.by_line)


def read_training(sources: Sources, settings: Settings) -> tuple[list[Part], Layout, Settings]:
    """Read all sources: their parts, their layout, and settings with the targets typed.

    A folder may have a dev and a test part of its own, which ``--dev`` and ``--test`` replace.
    """
    path = as_path(sources.data)
    if path and not settings.target and fasttext.holds_labelled_lines(path, settings):
        settings = settings.changed(target=[fasttext.LABEL])
    framed = _frame_source(sources.data, settings.target, TEXT, settings)
    if 0 not in framed.parts:
        raise RungError(f"{framed.name} has dev or test texts, but none for training.")
    main = framed.parts[0]
    if main is not sources.data:
        targets = [name for name in main if name not in (ID, TEXT, *side_columns(settings))]
        kinds = dict.fromkeys(targets, "category") if framed.name else {}
        settings = settings.changed(target=targets, type=kinds | settings.type, text_column=TEXT)
    wanted = [*settings.target, *side_columns(settings)]
    stored = sources.prior.state.data["layout"] if sources.prior else None
    texts = [ColumnType(name, "text") for name in stored["place"]["columns"]] if stored else []
    reading = table_columns.as_stored(settings, texts)
    skip = table_columns.dropped(settings)
    table = read_table(main, reading, cells=wanted, skip=skip)
    if not settings.target:
        raise table_columns.no_target(table)
    columns, left_out = _text_columns(table, settings)
    table = table_columns.with_targets(
        read_table(main, settings, cells=[*wanted, *columns], skip=skip), settings
    )
    layout = Layout(
        Place(columns, table.header if main is sources.data else (), framed.by_line),
        tuple(table_columns.target_names(table, settings)),
        table_columns.other_types(table, settings),
        left_out if main is sources.data else (),
        stored.get("capitals", False) if stored else True,
    )
    parts, named = [framed.finished(table, columns, 0)], dict(sources.parts())
    for code in (1, 2):
        if code in named:
            parts.append(read_labelled(named[code], layout, settings, code))
        elif code in framed.parts:
            parts.append(
                framed.finished(_read_held_out(framed.parts[code], layout, settings), columns, code)
            )
    return parts, layout, settings


def _text_columns(table: Table, settings: Settings) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The columns of free text or else the wordiest one, and those that are not read."""
    others = table_columns.candidates(table, settings)
    if settings.text_column:
        chosen = [find_column(settings.text_column, others, table.source)]
    else:
        chosen = [name for name in others if table.columns[name].type.kind == "text"]
    sizes = {
        name: np.mean([len(level) for level in table.columns[name].levels])
        for name in others
        if table.columns[name].levels
    }
    if not (chosen or sizes):
        raise RungError(f"{table.source} has no column of text beside {listing(settings.target)}.")
    chosen = chosen or [max(sizes, key=sizes.__getitem__)]
    return tuple(chosen), tuple(name for name in others if name not in chosen)


def read_labelled(source: Any, layout: Layout, settings: Settings, code: int = 0) -> Part:
    """Read a labelled source that is laid out as training's, for the split ``code``."""
    if settings.text_column and not is_text_pair(source):
        layout = replace(layout, place=replace(layout.place, columns=(settings.text_column,)))
    columns = layout.place.columns
    framed = _frame_source(source, layout.targets, columns[0], settings)
    if len(framed.parts) > 1:
        raise RungError(f"{framed.name} holds several sets. Give the folder of the one to score.")
    (frame,) = framed.parts.values()
    if frame is source:
        return framed.finished(_read_held_out(frame, layout, settings), columns, code)
    frame = frame.assign(**dict.fromkeys(columns[1:], ""))
    table = _read_held_out(frame, replace(layout, place=Place(columns)), settings)
    part = framed.finished(table, columns, code)
    # These are single texts. A slice is a plain string, which is not taken for a pair.
    return replace(part, texts=object_array(text[:] for text in part.texts))


def _read_held_out(source: Any, layout: Layout, settings: Settings) -> Table:
    optional, untyped = [*side_columns(settings), *layout.left_out], settings.changed(type={})
    return later_table(source, layout.place, untyped, layout.targets, optional, layout.others)


def unread_column_notes(table: Table, layout: Layout) -> list[Finding]:
    """A finding on the columns that this task leaves out."""
    kinds = {name: table.columns[name].type.kind for name in layout.left_out}
    if not (names := [name for name, kind in kinds.items() if kind not in ("id", "constant")]):
        return []
    message = f"Left out {listing(names, 8)}: this task reads only {listing(layout.place.columns)}."
    return [information_loss(names[0], message, "To use all columns: --task table")]
