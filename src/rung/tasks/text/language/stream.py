"""All tokens in a row, and the windows that are cut from them to train and to score."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import Self

import numpy as np

from rung.data.text.sequences import Pieces, ranges, span_indices
from rung.data.text.tokens import END, PAD, START, UNKNOWN, Vocabulary
from rung.inputs.text.generators import HubVocabulary
from rung.training.batches import ShuffledBatches
from rung.training.jobs import Job
from rung.training.sequences import TokenBatch

SCORED_SHARE = 0.75
"""Of a window. The rest is only read, so that every scored token has that much before it."""


def opening(vocabulary: Vocabulary | HubVocabulary, running: bool) -> int:
    """The token that a text follows. In running text, which has no start, it is a line's end."""
    return int(vocabulary.encode(["\n"])[0][-1]) if running else START


@dataclass(frozen=True, eq=False)
class Stream:
    """The token ids of all texts, concatenated.

    Text i has the tokens from ``starts[i]`` to ``ends[i]``, and may look back to ``floors[i]``.

    ``spelling`` is the log probability of its unknown words' letters, each taken as equally likely.
    """

    texts: np.ndarray
    ids: np.ndarray
    floors: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    spelling: np.ndarray
    context: int

    @classmethod
    def of(
        cls,
        texts: np.ndarray,
        follows: np.ndarray,
        vocabulary: Vocabulary | HubVocabulary,
        running: bool,
        context: int,
    ) -> Self:
        """Tokenise ``texts``.

        ``follows`` marks the texts that go on from the one before.
        """
        tokens = vocabulary.encode(list(texts))
        spelling = np.zeros(len(texts))
        if isinstance(vocabulary, Vocabulary) and vocabulary.unit == "words":
            letters = np.array(
                [len(word) + 1 for text in texts for word in vocabulary.pieces(text)]
            )
            price = log(len(set("".join(vocabulary.tokens))) + 1)
            spelling -= price * np.bincount(
                tokens.owners, letters * (tokens.ids == UNKNOWN), len(texts)
            )
        tokens = tokens if running else tokens.framed(last=END)
        ids = np.insert(tokens.ids, tokens.starts[:-1][~follows], opening(vocabulary, running))
        starts = tokens.starts[:-1] + np.cumsum(~follows)
        floors = np.maximum.accumulate(np.where(follows, 0, starts - 1))
        return cls(texts, ids, floors, starts, starts + tokens.lengths, spelling, context)

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each text's count of tokens."""
        return self.ends - self.starts

    @cached_property
    def pieces(self) -> Pieces:
        """What one window scores. A text that fits in one is not cut."""
        fits = self.ends - 1 - self.floors <= self.context
        most = np.where(fits, self.context, int(SCORED_SHARE * self.context))
        return Pieces.of(self.starts, self.ends, most)

    @cached_property
    def firsts(self) -> np.ndarray:
        """Where each piece's window begins."""
        return np.maximum(self.pieces.ends - 1 - self.context, self.floors[self.pieces.owners])

    @cached_property
    def lengths(self) -> np.ndarray:
        return (self.pieces.ends - 1 - self.firsts)[None]

    def windows(self, pieces: np.ndarray, device: str) -> TokenBatch:
        """A batch of the windows that score ``pieces``."""
        places, inside = span_indices(self.firsts[pieces], self.pieces.ends[pieces] - 1)
        wanted = inside & (places + 1 >= self.pieces.starts[pieces, None])
        inputs, targets = (
            np.where(inside, self.ids[places + n], PAD).astype(np.int64) for n in (0, 1)
        )
        return TokenBatch.of((inputs,), targets, wanted, device)


class Windows(ShuffledBatches):
    """Full windows on running text, which begin at other places in every epoch."""

    def __init__(self, stream: Stream, job: Job, device: str) -> None:
        ids = stream.ids[ranges(stream.starts[job.rows], stream.sizes[job.rows])].astype(np.int64)
        self.width = min(stream.context, len(ids))

        def load(firsts: np.ndarray, generator: object) -> TokenBatch:
            tokens = ids[(firsts[:, None] + np.arange(self.width + 1)) % len(ids)]
            wanted = np.ones((len(firsts), self.width), bool)
            inputs, targets = tokens[:, :-1].copy(), tokens[:, 1:].copy()
            batch = TokenBatch.of((inputs,), targets, wanted, "cpu")
            return replace(batch, bucketed=device != "cpu")

        super().__init__(np.arange(0, len(ids), self.width), job.recipe.batch_size, job.seed, load)

    def deal(self, shuffler: np.random.Generator) -> list[np.ndarray]:
        shift = shuffler.integers(self.width)
        return [firsts + shift for firsts in super().deal(shuffler)]
