"""Skip-gram and CBOW (Mikolov et al., 2013), with negative sampling or hierarchical softmax.

All of a word's context predicts that word at once, against one set of negatives (Ji et al., 2016),
so a step works on a dozen rows that stay in the cache. Threads share the matrices without locks
(Recht et al., 2011).
"""

from dataclasses import dataclass

import numpy as np

from rung.engine.compiled import entry_point
from rung.engine.kernels.activations import exp
from rung.engine.kernels.rows import add, aligned, clear, dot, fetch
from rung.engine.kernels.simd import (
    FLUSH_BITS,
    LANES,
    Vector,
    absolute,
    floats,
    if_less,
    kernel,
    lane_sum,
    load,
    store,
    swap_flush_bits,
    vector,
)


@dataclass(frozen=True, eq=False)
class SampledBatch:
    """A stretch of text, with its sampled windows and negatives.

    ``words`` has -1 at the ends of lines, which no window crosses.

    Word i's context is ``reach[i]`` words to each side, and row i of ``noise`` has its negatives.
    """

    words: np.ndarray
    reach: np.ndarray
    noise: np.ndarray


def train_batch(
    inputs: np.ndarray,
    outputs: np.ndarray,
    sampled: SampledBatch,
    paths: np.ndarray,
    cbow: bool,
    rates: tuple[float, float],
) -> tuple[float, int]:
    """Take an SGD step at each word, at a rate that moves between ``rates``.

    Return the sum of the losses, and the number of predictions.

    Row w of ``paths`` has the outputs that decide word w: n + 1 for an output n that should say
    yes, -(n + 1) for one that should say no, and then zeros.
    """
    contexts = 2 * int(sampled.reach.max(initial=1))
    targets = paths.shape[1] + sampled.noise.shape[1]
    return _descend(
        inputs,
        outputs,
        sampled.words,
        sampled.reach,
        sampled.noise,
        paths,
        cbow,
        *rates,
        np.empty((2, max(contexts, targets)), np.int64),
        aligned(2, contexts * targets + LANES),
        aligned(contexts + 1, inputs.shape[1]),
    )


@kernel
def _log_of_one_plus(x: Vector) -> Vector:
    """For x from 0 to 1, by the series of 2·atanh. LLVM's own log works a lane at a time."""
    z = x / (2.0 + x)
    square = z * z
    return 2.0 * z * (1.0 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7 + square / 9))))


@entry_point
def _descend(
    inputs: np.ndarray,
    outputs: np.ndarray,
    words: np.ndarray,
    reach: np.ndarray,
    noise: np.ndarray,
    paths: np.ndarray,
    cbow: bool,
    first_rate: float,
    last_rate: float,
    places: np.ndarray,
    cells: np.ndarray,
    spare: np.ndarray,
) -> tuple[float, int]:
    flushing = swap_flush_bits(np.int32(FLUSH_BITS))
    width, size = inputs.shape[1], len(words)
    into, out = floats(np.int64(inputs.ctypes.data)), floats(np.int64(outputs.ctypes.data))
    held = floats(np.int64(spare.ctypes.data))
    scores = floats(np.int64(cells.ctypes.data))
    signs = floats(np.int64(cells.ctypes.data) + 4 * cells.shape[1])
    loss, predictions = 0.0, 0
    for i in range(size):
        if i + 1 < size and words[i + 1] >= 0:
            for k in range(noise.shape[1]):
                fetch(out, noise[i + 1, k] * width, width)
            if noise.shape[1]:
                fetch(out, words[i + 1] * width, width)
        if i + 6 < size and words[i + 6] >= 0:
            fetch(into, words[i + 6] * width, width)
        word = words[i]
        if word < 0:
            continue

        count = 0
        for side in (-1, 1):
            for distance in range(1, reach[i] + 1):
                j = i + side * distance
                if j < 0 or j >= size or words[j] < 0:
                    break
                places[0, count] = words[j] * width
                count += 1
        if count == 0:
            continue
        targets = 0
        while targets < paths.shape[1] and paths[word, targets] != 0:
            places[1, targets] = (abs(paths[word, targets]) - 1) * width
            signs[targets] = 1.0 if paths[word, targets] > 0 else -1.0
            targets += 1
        for k in range(noise.shape[1]):
            if noise[i, k] != word:
                places[1, targets], signs[targets] = noise[i, k] * width, -1.0
                targets += 1

        # CBOW's one source is the context's mean, which follows the first of the spare rows.
        sources = 1 if cbow else count
        if cbow:
            clear(held, width, width)
            for c in range(count):
                add(held, width, np.float32(1 / count), into, places[0, c], width)
        source = held if cbow else into
        for c in range(sources):
            start = width if cbow else places[0, c]
            for t in range(targets):
                scores[c * targets + t] = dot(source, start, out, places[1, t], width)
                signs[c * targets + t] = signs[t]

        rate = np.float32(first_rate + (last_rate - first_rate) * i / size)
        store(signs, sources * targets, vector(0.0))
        store(scores, sources * targets, vector(0.0))
        losses = vector(0.0)
        for at in range(0, sources * targets, LANES):
            sign = load(signs, at)
            margin = sign * load(scores, at)
            small = exp(0.0 - absolute(margin))
            losses += absolute(sign) * if_less(margin, 0.0, 0.0 - margin, 0.0)
            losses += absolute(sign) * _log_of_one_plus(small)
            store(scores, at, rate * sign * if_less(margin, 0.0, 1.0, small) / (1.0 + small))
        loss += lane_sum(losses)
        predictions += sources

        for c in range(sources):
            clear(held, c * width, width)
            for t in range(targets):
                add(held, c * width, scores[c * targets + t], out, places[1, t], width)
        for t in range(targets):
            for c in range(sources):
                start = width if cbow else places[0, c]
                add(out, places[1, t], scores[c * targets + t], source, start, width)
        # As in word2vec, each word of CBOW's context takes the whole step of their mean.
        for c in range(count):
            add(into, places[0, c], np.float32(1.0), held, 0 if cbow else c * width, width)
    swap_flush_bits(flushing)
    return loss, predictions
