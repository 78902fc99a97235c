"""Sentences for a tagger, from tagged files or from raw text."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import regex

from rung.core.errors import RungError, listing
from rung.data.reading.sources import first_rows
from rung.data.reading.streams import format_suffix
from rung.data.table import find_column
from rung.data.text import tagged_tables
from rung.data.text.conll import (
    MAY_BE_TAGGED,
    SUFFIXES,
    Columns,
    Sentence,
    is_tagged_file,
    read_sentences,
)
from rung.data.text.files import as_path
from rung.data.text.schemes import as_iob2, marks_entities
from rung.data.text.tagged_tables import holds_tagged
from rung.data.text.tokens import UNSPACED, WORD, normalise_unicode
from rung.inputs.text.reading import LoadedTexts, Place, has_columns, new_texts
from rung.settings import Settings

_CHUNK = regex.compile(r"\S+")
_WHOLE = (
    r"(?:https?://|www\.)\S*[\w/]|\w[\w.+-]*@\w[\w.-]*\w|[@#]\w+|\d+(?:[.,:/]\d+)+|(?:\p{L}\.){2,}"
)
_TOKEN = regex.compile(rf"{_WHOLE}|{WORD.pattern}", regex.V1)
_CLITIC = regex.compile(r"(?<=\w)(?:n['’]t|['’]\p{L}{1,2})$", regex.IGNORECASE)
_MIN_DOCUMENTS = 30

Offsets = list[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class SplitText:
    """A text, and where its words lie in it."""

    text: str
    offsets: Offsets

    @classmethod
    def joined(cls, words: Sequence[str]) -> Self:
        """``words`` joined by spaces."""
        ends = accumulate(len(word) + 1 for word in words)
        offsets = [(end - 1 - len(word), end - 1) for word, end in zip(words, ends, strict=True)]
        return cls(" ".join(words), offsets)

    @classmethod
    def raw(cls, text: str, marked: Container[str]) -> Self:
        """Split a raw text into words.

        ``marked`` are the training words that hold marks, such as "mr." and "n't", in lower
        case. They show how the training data was cut.
        """
        offsets: Offsets = []
        for chunk in _CHUNK.finditer(text):
            if chunk[0].lower() in marked and not UNSPACED.search(chunk[0]):
                offsets.append(chunk.span())
                continue
            for token in _TOKEN.finditer(text, *chunk.span()):
                start, end = token.span()
                ending = None if token[0].lower() in marked else _CLITIC.search(token[0])
                if ending and ending[0].lower().replace("’", "'") in marked:
                    offsets.append((start, start := start + ending.start()))
                offsets.append((start, end))
        return cls(text, offsets)

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.offsets]


def read_tagged(
    source: Any, settings: Settings, known: Columns | None
) -> tuple[list[Sentence], Columns]:
    """Read tagged sentences: a CoNLL file, a table, or ``(sentences, tags)`` as lists of lists."""
    path, target = as_path(source), next(iter(settings.target), None)
    if path is None and not tagged_tables.may_be_table(source):
        return _from_lists(source), known or Columns(2, 1)
    if len(settings.target) > 1:
        raise RungError("A tagger learns one column of tags. Give one --target.")
    if known and known.table:
        target = None
    if path is None or _is_table(path, settings, target):
        return _from_table(source, settings, target, known)
    sentences, columns = read_sentences(path, settings, target, known)
    if columns.tag is None:
        raise RungError(f"{path} has words, but no column of tags beside them.")
    return sentences, columns


def _is_table(path: Path, settings: Settings, target: str | None) -> bool:
    """A suffix that CoNLL files have too is a table's only if its columns say so."""
    if not tagged_tables.may_be_table(path) or is_tagged_file(path, settings, target):
        return False
    targets = [target] if target else []
    return format_suffix(path) not in MAY_BE_TAGGED or holds_tagged(path, settings, targets)


def _from_table(
    source: Any, settings: Settings, target: str | None, known: Columns | None
) -> tuple[list[Sentence], Columns]:
    table = tagged_tables.read_raw_table(source, settings)
    columns = known.table if known else None
    if not (columns and table.cells.keys() >= {columns.words, columns.tags}):
        named = find_column(target, table.cells, table.source) if target and not known else None
        columns = tagged_tables.find_columns(table.cells, named)
    if columns is None:
        raise RungError(
            f"{table.source} holds no tagged sentences. A table of them has a text with its spans, "
            "a list of words with a list of tags, or a row for each word. Its columns are "
            f"{listing(table.cells, 10)}."
        )
    sentences = tagged_tables.read_table_sentences(
        table, columns, lambda text: SplitText.raw(text, ()).offsets
    )
    return sentences, Columns(0, None, columns)


def read_untagged(
    source: Any,
    settings: Settings,
    columns: Columns,
    tags: Container[str],
    marked: Container[str],
    keep: Sequence[str],
) -> tuple[list[SplitText], LoadedTexts]:
    """Read sentences to predict for: raw texts, or words laid out as training's may be.

    ``tags`` are the known ones, and ``marked`` is for ``SplitText.raw``.
    """
    listed = source[0] if isinstance(source, tuple) and len(source) == 2 else source
    path, table, kept = as_path(source), columns.table, {}
    if path is not None and is_tagged_file(path, settings):
        sentences = read_sentences(path, settings, None, columns)[0]
        known = [tag in tags for sentence in sentences for tag in sentence.tags or ()]
        if format_suffix(path) in SUFFIXES or 2 * sum(known) > len(known):
            listed = [sentence.words for sentence in sentences]
    elif table and table.layout != "spans" and _has_column(source, table.words, settings):
        raw = tagged_tables.read_raw_table(source, settings)
        if table.layout == "lists":
            listed = [
                [*filter(None, tagged_tables.word_list(one))] for one in raw.cells[table.words]
            ]
            names = {name: find_column(name, raw.cells, raw.source) for name in keep}
            kept, keep = {name: pd.Series(raw.cells[names[name]]) for name in names}, ()
        else:
            untagged = replace(table, tags="")
            listed = [sentence.words for sentence in tagged_tables.sentences_of_rows(raw, untagged)]
    if isinstance(listed, list) and listed and isinstance(listed[0], list | tuple):
        cuts = [SplitText.joined([*map(str, words)]) for words in listed]
        loaded = new_texts([cut.text for cut in cuts], Place(), settings, keep)
        return cuts, replace(loaded, kept=loaded.kept | kept)
    has_texts = table and table.layout == "spans" and _has_column(source, table.words, settings)
    place = Place((table.words,)) if table and has_texts else Place()
    loaded = new_texts(source, place, settings, keep, verbatim=True)
    return [SplitText.raw(text, marked) for text in loaded.texts], loaded


def _has_column(source: Any, name: str, settings: Settings) -> bool:
    path = as_path(source)
    is_lines = path is not None and path.is_file() and not has_columns(path, settings, [name])
    return (
        not is_lines and tagged_tables.may_be_table(source) and name in first_rows(source, settings)
    )


def _from_lists(source: Any) -> list[Sentence]:
    try:
        pairs = [(list(w), [*map(str, t)]) for w, t in zip(*source, strict=True)]
        is_valid = isinstance(source, tuple) and not any(isinstance(w, str) for w in source[0])
    except (TypeError, ValueError):
        is_valid = False
    if not (is_valid and pairs and all(0 < len(w) == len(t) for w, t in pairs)):
        raise RungError(
            "Tagged sentences are a CoNLL file or, in Python, (X, y): lists of words, and for each "
            "a list of as many tags."
        )
    entities = marks_entities(tag for _, tags in pairs for tag in tags)
    return [
        Sentence(
            [normalise_unicode(str(word)) for word in words], as_iob2(tags) if entities else tags
        )
        for words, tags in pairs
    ]


def documents(parts: Sequence[Sequence[Sentence]]) -> np.ndarray | None:
    """A group for each sentence by its document, or ``None`` if no two share one.

    Sentences of one document share its names. A file of few documents is taken as loose.
    """
    groups: list[np.ndarray] = []
    for part in parts:
        codes = np.unique([sentence.document for sentence in part], return_inverse=True)[1]
        codes = codes if codes.max() + 1 >= _MIN_DOCUMENTS else np.arange(len(part))
        groups.append(codes + sum(map(len, groups)))
    whole = np.concatenate(groups)
    return None if len(np.unique(whole)) == len(whole) else whole
