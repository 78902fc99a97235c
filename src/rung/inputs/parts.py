"""The training, dev and test sources, and index arrays once their examples are concatenated."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rung.core import progress
from rung.data.class_folders import TRAIN
from rung.data.reading.cells import format_cell, is_embedded_file, level_key
from rung.data.reading.hub import split_files
from rung.data.reading.sources import first_rows
from rung.data.splits import DEV, TEST
from rung.data.text.files import as_path
from rung.settings import Settings
from rung.task import Sources


def with_split_files(sources: Sources, settings: Settings) -> Sources:
    """``sources`` with the tables of a folder that has one for each split, as a data hub's does.

    The user's own dev and test sets replace the folder's. One without labels is left out. Tables
    with images or sound inside stay a folder, for the readers of those.
    """
    path = as_path(sources.data)
    tables = split_files(path) if path and path.is_dir() else {}
    if TRAIN not in tables:
        return sources
    heads = {part: first_rows(table, settings) for part, table in tables.items()}
    if any(is_embedded_file(cell) for cells in heads[TRAIN].values() for cell in cells[:5]):
        return sources
    filled = {
        part: {level_key(name) for name in head if any(map(format_cell, head[name]))}
        for part, head in heads.items()
    }
    needed = filled[TRAIN] & {*map(level_key, settings.target)} or filled[TRAIN]
    progress.say(f"Training on {tables[TRAIN]}.")
    held_out = {DEV: sources.dev, TEST: sources.test}
    for part in (part for part in held_out if held_out[part] is None and part in tables):
        if needed <= filled[part]:
            held_out[part] = tables[part]
            progress.say(f"Taking {tables[part]} as the {'dev' if part == DEV else 'test'} set.")
        else:
            progress.say(f"Left out {tables[part]}, which has no labels.")
    return replace(sources, data=tables[TRAIN], dev=held_out[DEV], test=held_out[TEST])


def given_in(sources: Sources, sizes: Iterable[int]) -> np.ndarray:
    """``Raw.given``, for sources with so many examples."""
    return np.repeat([code for code, _ in sources.parts()], list(sizes))


def places_in(sizes: Iterable[int]) -> np.ndarray:
    """Each example's place in its own source."""
    return np.concatenate([np.arange(size) for size in sizes])
