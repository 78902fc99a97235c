"""Passages as metadata, embeddings and previews. Only the first words of each are read."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rung.core.records import Shown
from rung.inputs.text import views
from rung.tasks.vectors.corpus import Passages

KNOWN = "share of known words"
_SKETCH, _READ = 64, 200


def _openings(passages: Passages, rows: np.ndarray) -> Iterator[np.ndarray]:
    return (passages.raw(row, _READ) for row in rows)


def properties(passages: Passages, rows: np.ndarray) -> pd.DataFrame:
    """Each passage's mean word length, line length and share of known words."""
    sizes = np.array([*map(len, passages.corpus.scanner.words), 0])
    has_vector = passages.numbers >= 0
    sums = [
        (sizes[ids].sum(), has_vector[ids].sum(), (ids >= 0).sum(), len(ids))
        for ids in _openings(passages, rows)
    ]
    letters, known, words, whole = np.array(sums, float).reshape(-1, 4).T
    per_word, per_line = letters / np.maximum(words, 1), words / np.maximum(whole - words, 1)
    table = {"letters a word": per_word.round(2), "words a line": per_line.round(1)}
    return pd.DataFrame(table | {KNOWN: (known / np.maximum(words, 1)).round(2)})


def passage_embeddings(passages: Passages, rows: np.ndarray) -> np.ndarray:
    """An embedding of each passage, by feature hashing.

    Each distinct word adds ±1 to one column.
    """
    sketches = np.zeros((len(rows), _SKETCH), np.float32)
    for sums, ids in zip(sketches, _openings(passages, rows), strict=True):
        mixed = np.unique(ids[ids >= 0]).astype(np.int64) * 2_654_435_761 >> 16
        sums += np.bincount(mixed % _SKETCH, 1 - 2 * (mixed // _SKETCH % 2), _SKETCH)
    return sketches * _SKETCH**0.5 / np.maximum(np.linalg.norm(sketches, axis=1, keepdims=True), 1)


def passage_previews(passages: Passages, rows: np.ndarray) -> list[Shown]:
    """A preview of each passage."""
    words = passages.corpus.scanner.words
    return views.text_previews(
        [" ".join(words[i] for i in ids if i >= 0) for ids in _openings(passages, rows)]
    )
