"""Words as a tagger reads them: by vocabulary and spelling, or as a pretrained encoder's tokens."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd

from rung.core.values import object_array
from rung.data.text.sequences import Pieces, Tokenised, ranges, span_indices
from rung.data.text.tokens import END, PAD, START, UNKNOWN, Vocabulary, most_common
from rung.nets.text.hub import PretrainedConfig
from rung.settings import Settings
from rung.tasks.text.tag.sentences import SplitText

MAX_WORDS, MAX_VOCABULARY = 256, 50_000
EDGE = 7
"""The characters that are read at each end of a long word."""
MAX_PIECES_IN_A_WORD = 8
_PASSAGE = 25


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The distinct words of all sentences, each encoded once.

    Word i of all sentences is the distinct word ``codes[i]``, and ``spelled`` has those.
    """

    codes: np.ndarray
    spelled: Tokenised
    numbers: np.ndarray | None = None
    shapes: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class EncodedSentences:
    """Sentences, encoded for a tagger.

    ``tags`` has an entry for each word of all sentences, and ``starts`` cuts it up.
    """

    cuts: list[SplitText]
    starts: np.ndarray
    lexicon: Lexicon
    pieces: Pieces
    tags: np.ndarray

    @cached_property
    def texts(self) -> np.ndarray:
        return object_array(cut.text for cut in self.cuts)

    @property
    def lengths(self) -> np.ndarray:
        return self.pieces.lengths[None]

    def passages(self, rows: np.ndarray, size: int) -> np.ndarray:
        """In how many passages each word stands. A name that fills one story is still rare."""
        assert self.lexicon.numbers is not None
        words = Tokenised(self.lexicon.numbers[self.lexicon.codes], self.starts).taken(rows)
        pairs = np.unique(rows[words.owners] // _PASSAGE * size + words.ids)
        return np.bincount(pairs % size, minlength=size)


def _shape(word: str) -> int:
    marks = [word[:1].isupper(), word.isupper(), any(map(str.isupper, word[1:]))]
    marks += [any(map(str.isdigit, word)), not word.isalnum()]
    return sum(mark << place for place, mark in enumerate(marks))


@dataclass(frozen=True)
class Spelling:
    """Encodes each word by its id, its shape and its characters."""

    words: Vocabulary
    characters: Vocabulary
    longest: int
    kind: Literal["spelling"] = "spelling"

    @classmethod
    def fitted(cls, words: Sequence[str], settings: Settings) -> Self:
        blank = Vocabulary("words", settings.lowercase is not False)
        counts = Counter(map(blank.prepared, words))
        known = replace(blank, tokens=most_common(counts, settings.vocabulary or MAX_VOCABULARY, 1))
        letters = Vocabulary("characters").fitted(words, 5_000, 2)
        return cls(known, letters, settings.max_tokens or MAX_WORDS)

    def describe(self) -> str:
        return f"{len(self.words.tokens):,} words and {len(self.characters.tokens):,} characters"

    def encode(self, words: Sequence[str], starts: np.ndarray) -> tuple[Lexicon, Pieces]:
        codes, distinct = pd.factorize(np.array(words, object))
        short = [w if len(w) <= 2 * EDGE else w[:EDGE] + w[-EDGE:] for w in distinct]
        numbers = self.words.numbered([map(self.words.prepared, distinct)]).ids.astype(np.int64)
        shapes = np.array([_shape(word) for word in distinct], np.int64)
        lexicon = Lexicon(codes, self.characters.encode(short).framed(START, END), numbers, shapes)
        return lexicon, Pieces.of(starts[:-1], starts[1:], self.longest)

    def inputs(
        self, lexicon: Lexicon, starts: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        assert lexicon.numbers is not None
        assert lexicon.shapes is not None
        places, inside = span_indices(starts, ends)
        codes = lexicon.codes[places]
        letters = lexicon.spelled.padded(codes.ravel()).reshape(*codes.shape, -1)
        words, shapes = (np.where(inside, x[codes], PAD) for x in (lexicon.numbers, lexicon.shapes))
        return words, shapes, letters * inside[..., None]


@dataclass(frozen=True)
class Subwords:
    """Encodes each word as a pretrained encoder's subword tokens."""

    published: PretrainedConfig
    longest: int
    kind: Literal["subwords"] = "subwords"

    def describe(self) -> str:
        return f"through the pretrained {self.published.name}"

    def encode(self, words: Sequence[str], starts: np.ndarray) -> tuple[Lexicon, Pieces]:
        codes, distinct = pd.factorize(np.array(words, object))
        cut = self.published.encode([f" {word}" for word in distinct])
        room = max(self.longest - 2, 1)
        widest = min(MAX_PIECES_IN_A_WORD, room)
        blank = self.published.encode([" ."])[0] or [UNKNOWN]
        spelled = Tokenised.of((tokens or blank)[:widest] for tokens in cut)
        before = np.concatenate([[0], np.cumsum(spelled.lengths[codes])])
        most = np.maximum(np.diff(starts), 1)
        while True:
            pieces = Pieces.of(starts[:-1], starts[1:], most)
            if not (over := before[pieces.ends] - before[pieces.starts] > room).any():
                return Lexicon(codes, spelled), pieces
            most[pieces.owners[over]] = (pieces.lengths[over] + 1) // 2

    def inputs(
        self, lexicon: Lexicon, starts: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        words = lexicon.spelled.taken(lexicon.codes[ranges(starts, ends - starts)])
        bounds = np.concatenate([[0], np.cumsum(ends - starts)])
        first, last = self.published.frame
        ids = Tokenised(words.ids, words.starts[bounds]).framed(first, last)
        places, _ = span_indices(bounds[:-1], bounds[1:])
        firsts = words.starts[places] - words.starts[bounds[:-1], None] + (first is not None)
        return ids.padded(np.arange(len(starts))), firsts
