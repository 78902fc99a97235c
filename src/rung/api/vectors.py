"""``rung.vectors``: word vectors from a run or a file, to query, score and debias."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np

from rung.core import files, progress
from rung.core.errors import RungError, unknown
from rung.data.outputs import Output
from rung.data.reading.streams import COMPRESSIONS
from rung.data.vectors.files import read_vectors, write_vectors
from rung.data.vectors.questions import is_number, read_entries, read_questions
from rung.settings import Reading
from rung.settings.parsing import validate_as
from rung.words import debiasing
from rung.words.debiasing import Change, Debiasing
from rung.words.scoring import WordScore, score_vectors
from rung.words.vectors import Vectors

File = str | os.PathLike[str]
Words = File | Sequence[Any]
"""A JSON or text file, or a list. Numbers that follow a word are ignored."""
_OF_PAIRS = ("pairs", "equalize")


@dataclass(frozen=True, eq=False)
class Debiased:
    """The result of debiasing: the new vectors, the axis removed, and scores before and after."""

    vectors: "WordVectors"
    axis: np.ndarray
    summary: Debiasing


class WordVectors(Vectors):
    """Word embeddings: ``words`` and their ``matrix``. ``vectors[word]`` is one row."""

    def evaluate(self, *tests: File) -> list[WordScore]:
        """Score the vectors on files of analogies or of scored pairs, with a result for each.

        Where the vectors know too few of a file's words, its ``score`` is None.
        """
        paths = [Path(test).expanduser() for test in tests]
        return [score_vectors(self, read_questions(path, Reading()), path.name) for path in paths]

    def save(self, path: File, *, overwrite: bool = False) -> None:
        """Write the vectors in word2vec's text format."""
        if (suffix := Path(path).suffix.lower()) in (*COMPRESSIONS, ".bin", ".zip"):
            raise RungError(
                f"Vectors are written as plain text, so end {path} in .txt, not {suffix}."
            )
        if spaced := next((word for word in self.words if " " in word), None):
            raise RungError(f"The word {spaced!r} holds a space, which the format does not allow.")
        output = Output.of(Path(path), "a file of word vectors", overwrite)
        with output.replacing(), files.atomic(output.path) as draft, draft.open("wb") as stream:
            write_vectors(stream, self.words, self.matrix)

    def debias(
        self,
        pairs: Words,
        *,
        neutral: Words | None = None,
        keep: Words | None = None,
        equalize: Words | None = None,
        measure: Words | None = None,
        test: Sequence[File] = (),
        method: debiasing.Method = "components",
    ) -> Debiased:
        """Vectors of unit length, without the axis that ``pairs`` define.

        The words ``neutral`` lose it, or else all words; those in ``keep`` and in any pair do not.
        The pairs ``equalize``, by default ``pairs``, are set alike on its two sides. Direct bias
        is that of the words ``measure``, by default the neutralised ones.
        """
        if method not in get_args(debiasing.Method):
            raise unknown("method", method, get_args(debiasing.Method))
        lists = {"pairs": pairs, "equalize": equalize, "neutral": neutral}
        lists |= {"keep": keep, "measure": measure}
        indices, skipped = {}, {}
        for name, words in lists.items():
            if words is not None:
                indices[name], skipped[name] = self._look_up(words, 2 if name in _OF_PAIRS else 1)
        defining = indices["pairs"]
        paired = indices.get("equalize", defining)
        kept = np.concatenate([defining, paired, indices.get("keep", defining)], axis=None)
        chosen = np.setdiff1d(indices.get("neutral", np.arange(len(self))), kept)
        if not len(chosen):
            raise RungError("No word is left to neutralise: all are kept, or are in a pair.")
        measured = np.unique(indices.get("measure", chosen))

        axis, share = debiasing.bias_axis(self.units, defining, method)
        matrix = self.units.copy()
        matrix[chosen] = debiasing.neutralise(self.units[chosen], axis.astype(np.float32))
        places, moved = debiasing.equalise(self.units, paired, axis)
        matrix[places] = moved
        after = WordVectors(self.words, matrix)

        leaning = debiasing.most_leaning(self.units, chosen[:50_000], axis)
        was, now = (debiasing.recovered(units[leaning]) for units in (self.units, matrix))
        direct = (debiasing.direct_bias(units[measured], axis) for units in (self.units, matrix))
        summary = Debiasing(
            len(defining),
            share,
            len(chosen),
            len(paired),
            len(measured),
            Change("direct bias", *direct),
            Change("side told from neighbours", was, now) if was and now else None,
            tuple(_changes(self.evaluate(*test), after.evaluate(*test))),
            {name: words for name, words in skipped.items() if words},
        )
        return Debiased(after, axis, summary)

    def _look_up(self, source: Words, width: int) -> tuple[np.ndarray, tuple[str, ...]]:
        """The places ``[entries, width]`` of the entries whose words all have a vector, and the
        words that have none."""
        if isinstance(source, str | os.PathLike):
            name, entries = str(source), read_entries(Path(source).expanduser(), Reading())
        else:
            name, entries = "the list", list(source)
        rows = [list(entry) if isinstance(entry, list | tuple) else [entry] for entry in entries]
        if width == 1:
            rows = [[w] for row in rows for n, w in enumerate(row) if not (n and is_number(w))]
        indices, skipped = [], list[str]()
        for words in rows:
            if len(words) != width or not all(isinstance(word, str) for word in words):
                wanted = "two words" if width == 2 else "a word"
                raise RungError(f"{' '.join(map(repr, words))} in {name} is not {wanted}.")
            places = [self.find(word) for word in words]
            skipped += [word for word, place in zip(words, places, strict=True) if place is None]
            if None not in places and len(set(places)) == width:
                indices.append(places)
        if not indices:
            raise RungError(f"None of the {len(entries):,} entries in {name} has vectors.")
        return np.unique(np.array(indices), axis=0), tuple(dict.fromkeys(skipped))


def _changes(before: Sequence[WordScore], after: Sequence[WordScore]) -> Iterator[Change]:
    for old, new in zip(before, after, strict=True):
        if old.score and new.score:
            yield Change(f"{old.name}, {old.metric}", old.score, new.score)
        else:
            progress.warn(f"The vectors know too few of the words in {old.name} for a score.")


def vectors(source: Any, **reading: Any) -> WordVectors:
    """Open word vectors, to query, score and debias them.

    Args:
        source: A run of word vectors or its folder, or a word2vec (text or binary) or GloVe file.
        **reading: The settings of files, such as ``encoding``.

    Example, with a file of GloVe's:
        >>> words = rung.vectors("glove.6B.50d.txt")
        >>> neighbours = words.similar("frog", count=3)
        >>> answers = words.analogy("man", "king", "woman")
    """
    path = Path(getattr(source, "path", source)).expanduser()
    stored = read_vectors(path, validate_as(Reading, reading))
    return WordVectors(stored.words, stored.matrix)
