"""The setting ``labels``: the training source with corrected and new labels, made in memory.

The user's files are never written to.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rung.core import progress
from rung.core.errors import RungError, listing
from rung.data.class_folders import TRAIN
from rung.data.images import IMAGES
from rung.data.label_file import CHOSEN, IN_MEMORY, LABEL, RANDOM, LabelFile, all_cells
from rung.data.media.layouts import list_files
from rung.data.media.listing import Listing, make_listing
from rung.data.media.medium import Medium
from rung.data.sound.medium import SOUND
from rung.data.splits import DEV, FREE, TEST
from rung.data.table import find_column
from rung.data.text import documents
from rung.data.text.files import as_path
from rung.inputs import file_dataset
from rung.inputs.text.reading import is_folder
from rung.settings import Settings
from rung.targets.loose_labels import typed_labels
from rung.task import Raw, Sources

_MEDIA = {"image": IMAGES, "audio": SOUND, "transcribe": SOUND}
_ITEM, _PART = "\0item", "\0part"


@dataclass(frozen=True, eq=False)
class Corrected:
    """The sources with the labels applied. ``splits`` has that of each training example, by id."""

    sources: Sources
    settings: Settings
    splits: pd.Series

    def finish(self, raw: Raw) -> Raw:
        """``raw``, with the examples' own ids, and with those that were chosen or drawn marked."""
        ids, count = raw.examples().ids, len(self.splits)
        if not np.array_equal(ids[:count].astype(str), own := self.splits.index.to_numpy(str)):
            ids = np.concatenate([own, ids[count:].astype(str)]).astype(object)
        splits = np.append(self.splits.to_numpy(object), [""] * (len(ids) - count))
        return replace(raw, ids=ids, train_only=splits == CHOSEN, held_out=splits == RANDOM)


def apply_labels(task: str, sources: Sources, settings: Settings) -> Corrected:
    """Apply the file ``settings.labels`` to the training data of ``task``."""
    path = as_path(sources.data)
    read = partial(LabelFile.read, str(settings.labels), data=str(path.resolve()) if path else None)
    if medium := _MEDIA.get(task):
        return _of_files(medium, sources, settings, read)
    if task not in ("table", "text") or isinstance(sources.data, tuple | list):
        raise RungError("--labels is for a table, a folder of texts, whole images or clips.")
    if path and is_folder(path, settings):
        return _of_documents(sources, settings, read)
    if not settings.target:
        raise RungError("Say which column --labels fills, with --target.")
    cells = all_cells(sources.data, settings)
    names = [_spelling(name, cells) for name in settings.target]
    labels = read(names)

    def pool(source: str) -> pd.DataFrame:
        offered = (
            labels.own_examples()
            if source == IN_MEMORY
            else all_cells(source or sources.data, settings)
        )
        offered = offered.rename(columns=lambda name: _spelling(name, cells))
        dropped = {*names, *(_spelling(name, cells) for name in settings.drop)}
        if lacking := [name for name in cells if name not in offered and name not in dropped]:
            progress.warn(
                f"The pool {source} lacks {listing(lacking)}: its rows have none of that."
            )
        return offered

    cells, splits = labels.apply(cells, pool)
    return Corrected(replace(sources, data=cells.reset_index(drop=True)), settings, splits)


def _spelling(name: str, cells: pd.DataFrame) -> str:
    """The column that ``name`` means. A table with no labels need not have it."""
    try:
        return find_column(name, cells.columns, "the data")
    except RungError:
        return name


def _of_files(
    medium: Medium, sources: Sources, settings: Settings, read: Callable[..., LabelFile]
) -> Corrected:
    def pool(source: Any) -> Listing:
        return list_files(medium, source or sources.data, settings.changed(type={}), labelled=False)

    try:
        files, names = file_dataset.list_training(medium, sources.data, settings)
        examples = _frame_of(files)
    except RungError:  # It has no labels of its own, or else ``pool`` says what is wrong.
        files, names = pool(None), list(settings.target) or [LABEL]
        examples = _frame_of(files).iloc[:0]
    labels = read(names)
    paths = labels.own_examples().index.tolist()
    examples, splits = labels.apply(
        examples, lambda source: _frame_of(pool(paths if source == IN_MEMORY else source))
    )
    items, part = examples.pop(_ITEM).tolist(), examples.pop(_PART).fillna(TRAIN).astype(int)
    kinds = {} if files.table.header else dict.fromkeys(names, "category")
    typed = settings.changed(target=names, type=kinds | settings.type)
    table = typed_labels(examples.reset_index(drop=True), files.table.source, [*examples], typed)
    listed = make_listing(table, items, [*examples.index], part.to_numpy(), files.notes)
    return Corrected(replace(sources, data=replace(listed, noun=medium.noun)), typed, splits)


def _frame_of(files: Listing) -> pd.DataFrame:
    table = files.table
    columns = {**file_dataset.other_columns([table], [*table.cells]), **table.cells}
    frame = pd.DataFrame({name: np.asarray(cells, object) for name, cells in columns.items()})
    items = pd.Series([*files.items], dtype=object)
    return frame.assign(**{_ITEM: items, _PART: files.part}).set_axis(files.ids)


def _of_documents(
    sources: Sources, settings: Settings, read: Callable[..., LabelFile]
) -> Corrected:
    def pool(source: str) -> pd.DataFrame:
        path = as_path(source or sources.data)
        assert path is not None
        return documents.read_unlabelled(path, settings).set_index(documents.ID)

    name, path = (*settings.target, LABEL)[0], as_path(sources.data)
    assert path is not None
    if not (path.is_dir() and any(entry.is_dir() for entry in path.iterdir())):
        raise RungError("--labels takes texts in a table, or in a folder for each class.")
    parts = documents.read_documents(path, settings).parts
    frames = {
        code: frame.set_index(documents.ID).rename(columns={documents.LABEL: name})
        for code, frame in parts.items()
    }
    texts, splits = read([name]).apply(frames[FREE], pool)
    dev, test = (
        frames.get(code) if own is None else own
        for code, own in ((DEV, sources.dev), (TEST, sources.test))
    )
    typed = settings.changed(target=name, text_column=documents.TEXT)
    typed = typed.changed(type={name: "category"} | settings.type)
    return Corrected(
        replace(sources, data=texts.reset_index(drop=True), dev=dev, test=test), typed, splits
    )
