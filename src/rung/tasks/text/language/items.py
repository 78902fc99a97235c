"""A language model's examples: the lines, tunes or passages of a source."""

from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.core.values import object_array
from rung.data.reading import read_table
from rung.data.reading.streams import format_suffix
from rung.data.text import corpus
from rung.data.text.files import as_path
from rung.data.trees import is_tree
from rung.inputs.text.reading import Place, has_columns, is_text_list, joined_cells, new_texts
from rung.settings import Settings

NEIGHBOURS = 8
"""Passages that count as one group in intervals, since they share a subject."""


def read_items(
    source: Any, kind: corpus.Items | None, place: Place | None, settings: Settings
) -> tuple[np.ndarray, corpus.Items, Place]:
    """The examples of a source. Its kind and the place of its texts are found, if not given."""
    path = as_path(source)
    if path is not None and (is_tree(path) or not has_columns(path, settings)):
        text = corpus.read_corpus(path, settings)
        kind = kind or ("tunes" if format_suffix(path) == ".abc" else corpus.kind_of(text))
        texts = corpus.items_of(text, kind) if text.strip() else []
    else:
        place = place or (Place() if is_text_list(source) else _place(source, settings))
        listed = [text for text in new_texts(source, place, settings, ()).texts if text.strip()]
        kind = kind or ("running" if len(listed) == 1 else "lines")
        texts = (
            list(joined_cells([pd.Series(listed)]))
            if kind == "lines"
            else corpus.items_of("\n\n".join(listed), kind)
        )
    if not texts:
        raise RungError(f"{path or 'The data'} holds no {'tunes' if kind == 'tunes' else 'text'}.")
    return object_array(texts), kind, place or Place()


def _place(source: Any, settings: Settings) -> Place:
    table = read_table(source, settings)
    names = [name for name, column in table.columns.items() if column.type.kind == "text"]
    names = [settings.text_column] if settings.text_column else names or list(table.header)
    if len(names) != 1:
        raise RungError(
            f"Say which column of {table.source} holds the texts, with --set text_column=NAME."
        )
    return Place((names[0],), table.header)


def neighbours(count: int, places: np.ndarray) -> np.ndarray:
    """A group for each passage, shared with its neighbours.

    A short text needs all the groups that it can get.
    """
    return places // int(np.clip(count // 200, 1, NEIGHBOURS))
