"""word2vec's sampling: subsampling of frequent words, windows, negatives and Huffman paths."""

import heapq
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rung.engine.words.word2vec import SampledBatch
from rung.settings import Recipe

NOISE_POWER, _DRAWS_FOR_A_WORD = 0.75, 32
MAX_SCORED = 2_000
"""The most words of a passage that its loss is measured on."""


def huffman_paths(counts: np.ndarray) -> np.ndarray:
    """Each word's way from the root of Huffman's tree, in the form that the kernel takes."""
    words = len(counts)
    heap = [(count, word) for word, count in enumerate(counts.tolist())]
    heapq.heapify(heap)
    steps = np.zeros(2 * words - 1, np.int32)  # from each node's parent to it
    for inner in range(words - 1):
        (less, left), (more, right) = heapq.heappop(heap), heapq.heappop(heap)
        steps[left], steps[right] = inner + 1, -(inner + 1)
        heapq.heappush(heap, (less + more, words + inner))
    columns, nodes = [], np.arange(words)
    while (step := steps[nodes]).any():
        columns.append(step)
        nodes = np.where(step == 0, nodes, words + np.abs(step) - 1)
    return np.column_stack(columns)


@dataclass(frozen=True, eq=False)
class NegativeSampler:
    """Draws the words that stay, their windows and their negative samples.

    ``counts`` are those of the vocabulary in training.
    """

    counts: np.ndarray
    model: str
    window: int
    negatives: int
    subsample: float

    @classmethod
    def of(cls, counts: np.ndarray, recipe: Recipe) -> "NegativeSampler":
        """The sampler for ``recipe``.

        Bengio's model reads every word. No negatives means a softmax of either kind.
        """
        if recipe.model == "bengio":
            return cls(counts, "bengio", recipe.window, 0, 0.0)
        negatives = recipe.negatives if recipe.output == "negative" else 0
        return cls(counts, str(recipe.model), recipe.window, negatives, recipe.subsample)

    @cached_property
    def kept(self) -> np.ndarray:
        """word2vec's chance that a word stays, and last a 1 for the ends of lines."""
        rarity = (
            self.subsample * self.counts.sum() / self.counts
            if self.subsample
            else 1.0 + 0 * self.counts
        )
        return np.append(np.minimum(np.sqrt(rarity) + rarity, 1), 1).astype(np.float32)

    @cached_property
    def noise_shares(self) -> np.ndarray:
        return self.counts**NOISE_POWER / np.sum(self.counts**NOISE_POWER)

    @cached_property
    def noise(self) -> np.ndarray:
        """Words in proportion to those shares, shuffled. A stretch of it is a run of draws."""
        size = max(_DRAWS_FOR_A_WORD * len(self.counts), 1 << 16)
        times = np.diff(np.round(np.cumsum(self.noise_shares) * size), prepend=0).astype(np.int64)
        return np.random.default_rng(0).permutation(
            np.arange(len(times), dtype=np.int32).repeat(times)
        )

    @cached_property
    def paths(self) -> np.ndarray:
        if self.negatives or self.model == "bengio":
            return np.arange(1, len(self.counts) + 1, dtype=np.int32)[:, None]
        return huffman_paths(self.counts)

    def thinned(self, words: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """``words`` after subsampling the frequent ones."""
        return words[rng.random(len(words), np.float32) < self.kept[words]]

    def sampled(self, words: np.ndarray, rng: np.random.Generator) -> SampledBatch:
        """Subsample ``words``, and draw a window and negatives for each."""
        words = self.thinned(words, rng)
        reach = rng.integers(1, self.window + 1, len(words), np.uint8)
        needed, noise = len(words) * self.negatives, np.empty(0, np.int32)
        while len(noise) < needed:
            start = rng.integers(len(self.noise))
            noise = np.concatenate([noise, self.noise[start : start + needed - len(noise)]])
        return SampledBatch(words, reach, noise.reshape(len(words), self.negatives))

    def examination(self, words: np.ndarray) -> SampledBatch:
        """The batch on which a passage is scored. What is drawn follows from its words alone."""
        words = words[:MAX_SCORED]
        return self.sampled(words, np.random.default_rng(zlib.crc32(words.tobytes())))

    def questions(self, sampled: SampledBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The batch as a network takes it: contexts, targets and signs."""
        words, window = sampled.words.astype(np.int64), self.window
        places, lines = np.flatnonzero(words >= 0), np.cumsum(words < 0)
        offsets = np.arange(-window, 0)
        offsets = offsets if self.model == "bengio" else np.concatenate([offsets, -offsets])
        near = places[:, None] + offsets
        inside = (near >= 0) & (near < len(words))
        near = np.where(inside, near, 0)
        inside &= lines[near] == lines[places, None]
        if self.model != "bengio":
            inside &= np.abs(offsets) <= sampled.reach[places, None]
        noise = sampled.noise[places]
        steps = np.hstack(
            [self.paths[words[places]], -(noise + 1) * (noise != words[places, None])]
        )
        targets, signs = np.maximum(np.abs(steps).astype(np.int64) - 1, 0), np.sign(steps)
        contexts = np.where(inside, words[near], -1)
        return (
            torch.from_numpy(contexts),
            torch.from_numpy(targets),
            torch.from_numpy(signs).float(),
        )

    @cached_property
    def priors(self) -> np.ndarray:
        """By frequency alone, each word's log odds against noise, or its log probability."""
        shares = self.counts * self.kept[:-1] / np.sum(self.counts * self.kept[:-1])
        return np.log(shares / (self.negatives * self.noise_shares) if self.negatives else shares)

    def prior_loss(self, sampled: SampledBatch) -> tuple[float, int]:
        """The summed loss of ``priors`` on the batch, and the number of predictions."""
        contexts, targets, signs = (part.numpy() for part in self.questions(sampled))
        counts = (contexts >= 0).sum(axis=1)
        counts = {"cbow": counts > 0, "bengio": counts >= 0}.get(self.model, counts)
        losses = -self.priors[sampled.words[sampled.words >= 0]]
        if self.negatives:
            losses = (np.logaddexp(0, -signs * self.priors[targets]) * np.abs(signs)).sum(axis=1)
        return float(losses @ counts), int(counts.sum())
