"""The word and character n-grams of a text, known by 64-bit hashes that never change.

Among ten million n-grams, the chance that any two share a hash is three in a million.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from itertools import chain, pairwise
from typing import Self

import numpy as np
import pandas as pd
import regex
from scipy import sparse

from rung.data.text.sequences import Tokenised
from rung.data.text.tokens import UNSPACED, code_points, normalise_unicode, words_of

SHORTEST_CHARACTERS = 3
CAPITALS, SHOUTED = regex.compile(r"\p{Lu}{2,}"), "ALL CAPITALS"
MULTIPLIER, SHIFT = np.uint64(0x9E3779B97F4A7C15), 29
_CHUNK_CHARACTERS, _LONG_TEXT = 500_000, 500


@dataclass(frozen=True, eq=False)
class Ngrams:
    """A vocabulary of hashed word and character n-grams.

    ``words`` and ``characters`` are the longest n-grams. ``hashes`` is sorted, and its entry i has
    the number i + 1, as 0 is padding. With ``capitals``, what lower case would hide has n-grams of
    its own: each run of capitals, and ``SHOUTED`` for any of them.
    """

    words: int
    characters: int
    lowercase: bool = True
    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    capitals: bool = False

    def __len__(self) -> int:
        return len(self.hashes) + 1

    def fitted(self, texts: Sequence[str], most: int, least: int = 2) -> Self:
        """With up to ``most`` n-grams, each in ``least`` texts or more."""
        chunks = [_distinct(*self._hash(chunk))[1] for chunk in _chunks(texts)]
        hashes, counts = np.unique(np.concatenate([self.hashes[:0], *chunks]), return_counts=True)
        kept = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts >= least))]
        return replace(self, hashes=hashes[np.sort(kept)])

    @cached_property
    def _index(self) -> pd.Index:
        """Building its hash table takes longer than encoding a few texts."""
        return pd.Index(self.hashes)

    @property
    def shouted(self) -> np.ndarray:
        """The number of the n-gram ``SHOUTED``, if it is known."""
        ((_, hashes),) = _word_windows([[SHOUTED]], 1)
        return np.flatnonzero(self.hashes == hashes.view(np.int64)[0]) + 1

    def encode(self, texts: Sequence[str]) -> Tokenised:
        """Each text's known n-grams, once each."""
        parts = []
        for chunk in _chunks(texts):
            owners, hashes = self._hash(chunk)
            numbers = self._index.get_indexer(pd.Index(hashes)) + 1
            pairs = np.sort((owners * len(self) + numbers)[numbers > 0])
            pairs = pairs[np.diff(pairs, prepend=0) > 0]  # np.unique hashes, which is far slower.
            lengths = np.bincount(pairs // len(self), minlength=len(chunk))
            parts.append(Tokenised.of_lengths((pairs % len(self)).astype(np.int32), lengths))
        return Tokenised.joined(parts)

    def sketch(self, texts: Sequence[str], width: int) -> np.ndarray:
        """``[texts, width]``: each n-gram adds ±1 to one column (Weinberger et al., 2009)."""
        parts = [np.zeros((0, width), np.float32)]
        for chunk in _chunks(texts):
            owners, hashes = _distinct(*self._hash(chunk))
            sums = np.bincount(owners * width + hashes % width, np.sign(hashes), len(chunk) * width)
            parts.append(sums.reshape(-1, width).astype(np.float32))
        return np.concatenate(parts)

    def _hash(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Every n-gram's text and hash."""
        cut = [
            words_of(normalise_unicode(text.lower() if self.lowercase else text)) for text in texts
        ]
        windows = list(_word_windows(cut, self.words))
        if self.capitals:
            runs = (CAPITALS.findall(normalise_unicode(text)) for text in texts)
            windows += _word_windows([run and [*run, SHOUTED] for run in runs], 1)
        if self.characters:
            lines = [f" {' '.join(words)} " for words in cut]
            units = code_points("".join(lines)).astype(np.uint64)
            shortest = min(SHORTEST_CHARACTERS, self.characters)
            windows += _windows(units, [len(line) for line in lines], shortest, self.characters)
        owners, hashes = map(np.concatenate, zip(*windows, strict=True))
        return owners, hashes.view(np.int64)


def characters_help(texts: Sequence[str]) -> bool:
    """Whether character n-grams are worth having for these texts.

    Runs of characters help short texts. Where characters are words, they add nothing.
    """
    sample = "".join(chosen := texts[:: max(len(texts) // 1_000, 1)])
    short = len(sample) <= _LONG_TEXT * len(chosen)
    return short and len(UNSPACED.findall(sample)) <= len(sample) / 3


def presence(bags: Tokenised, size: int) -> sparse.csr_matrix:
    """A row for each text, with 1 for each n-gram that it holds."""
    values = np.ones(len(bags.ids), np.float32)
    return sparse.csr_matrix((values, bags.ids, bags.starts), shape=(len(bags), size))


def tfidf_weights(counts: sparse.csr_matrix, weights: np.ndarray) -> sparse.csr_matrix:
    """TF-IDF weighting: each column times its weight, and then each row of unit length."""
    scaled = counts.data * weights[counts.indices].astype(np.float32)
    owners = np.repeat(np.arange(counts.shape[0], dtype=np.int32), np.diff(counts.indptr))
    lengths = np.sqrt(np.bincount(owners, scaled**2, counts.shape[0]))
    scaled /= np.maximum(lengths, 1e-12).astype(np.float32)[owners]
    return sparse.csr_matrix((scaled, counts.indices, counts.indptr), counts.shape)


def inverse_document_frequency(counts: sparse.csr_matrix) -> np.ndarray:
    """Each column's smoothed inverse document frequency."""
    return (1 + np.log((1 + counts.shape[0]) / (1 + counts.getnnz(axis=0)))).astype(np.float32)


def _chunks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    ends = np.cumsum([len(text) + 1 for text in texts]) // _CHUNK_CHARACTERS
    cuts = [0, *(np.flatnonzero(np.diff(ends)) + 1), len(texts)]
    return (texts[start:end] for start, end in pairwise(cuts) if end > start)


def _word_windows(
    texts: Sequence[Sequence[str]], longest: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    codes, distinct = pd.factorize(np.array(list(chain.from_iterable(texts)), object))
    digests = b"".join(
        blake2b(word.encode(errors="surrogatepass"), digest_size=8).digest() for word in distinct
    )
    return _windows(np.frombuffer(digests, "<u8")[codes], list(map(len, texts)), 1, longest)


def _windows(
    units: np.ndarray, lengths: Sequence[int], shortest: int, longest: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    owners = np.repeat(np.arange(len(lengths)), lengths)
    hashes = np.ones(len(units) + 1, np.uint64)
    for n in range(1, longest + 1):
        hashes = (hashes[:-1] + units[n - 1 :]) * MULTIPLIER
        hashes ^= hashes >> np.uint64(SHIFT)
        if n >= shortest:
            within = owners[: len(hashes)] == owners[n - 1 :]
            yield owners[: len(hashes)][within], hashes[within]


def _distinct(owners: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without the repeats inside one text."""
    first = ~pd.Index(hashes + owners * 0x2545F4914F6CDD1D).duplicated()
    return owners[first], hashes[first]
