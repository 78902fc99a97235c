"""Looking words up, and finding those that lie nearest by the cosine."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from rung.core.errors import RungError
from rung.data.text.tokens import normalise_unicode
from rung.data.vectors.files import VectorFile

_SUGGESTED_FROM = 50_000


@dataclass(frozen=True)
class Neighbour:
    """A word, and its cosine similarity to a query."""

    word: str
    similarity: float


def unit(matrix: np.ndarray) -> np.ndarray:
    """Normalise each row to length one. A row of zeros stays as it is."""
    return matrix / np.maximum(np.linalg.norm(matrix, axis=-1, keepdims=True), 1e-30)


@dataclass(frozen=True, eq=False, repr=False)
class Vectors(VectorFile):
    """Word vectors, with look-up, nearest neighbours and analogies."""

    def __repr__(self) -> str:
        return f"<{len(self):,} word vectors of {self.matrix.shape[1]} numbers>"

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: str) -> bool:
        return self.find(word) is not None

    def __getitem__(self, word: str) -> np.ndarray:
        return self.matrix[self.place(word)]

    @cached_property
    def units(self) -> np.ndarray:
        return unit(self.matrix)

    @cached_property
    def folded(self) -> dict[str, int]:
        """For each word in capitals, the place of its first spelling."""
        return {word.upper(): place for word, place in reversed(self.places.items())}

    def find(self, word: str) -> int | None:
        """The place of the word as it is spelled, or else in any case."""
        word = normalise_unicode(word.strip())
        return self.places[word] if word in self.places else self.folded.get(word.upper())

    def place(self, word: str) -> int:
        """As ``find``, but an unknown word raises an error that suggests close ones."""
        if (place := self.find(word)) is not None:
            return place
        closest = get_close_matches(word.lower(), self.words[:_SUGGESTED_FROM], n=3, cutoff=0.75)
        hint = (
            f"Did you mean {' or '.join(map(repr, closest))}?"
            if closest
            else ("Only words that were common enough in the corpus have one.")
        )
        raise RungError(f"{word!r} is not among the {len(self):,} words with a vector. {hint}")

    def nearest(
        self, plus: Sequence[str], minus: Sequence[str] = (), count: int = 10
    ) -> list[Neighbour]:
        """The other words nearest to the sum of ``plus`` less that of ``minus``, at unit length."""
        if count < 1 or not plus:
            raise RungError("Give at least one word, and ask for at least one neighbour.")
        added, taken = ([self.place(word) for word in words] for words in (plus, minus))
        cosines = self.units @ unit(self.units[added].sum(0) - self.units[taken].sum(0))
        asked = {self.words[place].upper() for place in (*added, *taken)}
        neighbours = []
        for place in np.argsort(-cosines, kind="stable"):
            if self.words[place].upper() not in asked:
                neighbours.append(Neighbour(self.words[place], float(cosines[place])))
            if len(neighbours) == count:
                break
        return neighbours

    def similar(self, *words: str, count: int = 10) -> list[Neighbour]:
        """The other words nearest to the sum of ``words``, by cosine similarity."""
        return self.nearest(words, (), count)

    def analogy(self, a: str, b: str, c: str, count: int = 10) -> list[Neighbour]:
        """The best answers to: ``a`` is to ``b`` as ``c`` is to what?"""
        return self.nearest([b, c], [a], count)
