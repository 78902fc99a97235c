"""GloVe (Pennington et al., 2014): count the pairs of near words, and fit the logs of the counts.

A pair is counted once for both of its orders. AdaGrad keeps one sum for each row, which halves the
memory that a step touches.
"""

import math
from typing import Any

import numpy as np

from rung.engine.compiled import entry_point
from rung.engine.kernels.rows import dot, fetch
from rung.engine.kernels.simd import LANES, floats, lane_sum, load, store, vector

PAIR = np.dtype([("first", np.int32), ("second", np.int32), ("count", np.float32)])
FULL_COUNT, POWER, MAX_LOAD = 10.0, 0.75, 0.75
"""A pair's weight is (count ÷ FULL_COUNT) ^ POWER, and at most 1."""
MAX_ERROR = 2.0
"""A larger error pulls no harder. At the start the commonest pairs are off by 10 or more."""


class PairCounts:
    """A hash table of co-occurrence counts, for one shard of the pairs.

    It holds those whose hash leaves ``share`` when divided by ``shares``.
    """

    def __init__(self, slots: int, share: int, shares: int) -> None:
        self.cells, self.share, self.shares, self.used = np.zeros(slots, PAIR), share, shares, 0

    def add(self, words: np.ndarray, window: int) -> bool:
        """Count a pair that is d words apart as 1/d. Return whether there was room."""
        self.used = _count(words, window, self.cells, self.used, self.share, self.shares)
        return self.used >= 0


@entry_point
def _count(
    words: np.ndarray, window: int, cells: np.ndarray, used: int, share: int, shares: int
) -> int:
    slots = len(cells)
    for i in range(len(words)):
        for j in range(i - 1, max(i - window, 0) - 1, -1):
            if words[i] < 0 or words[j] < 0:
                break
            first, second = min(words[i], words[j]), max(words[i], words[j])
            digest = np.uint64((first << 32) + second + 1) * np.uint64(0x9E3779B97F4A7C15)
            digest = (digest ^ (digest >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
            digest ^= digest >> np.uint64(29)
            if np.int64(digest & np.uint64(shares - 1)) != share:
                continue
            slot: Any = np.int64(((digest >> np.uint64(32)) * np.uint64(slots)) >> np.uint64(32))
            while cells[slot].count and (
                cells[slot].first != first or cells[slot].second != second
            ):
                slot = slot + 1 if slot + 1 < slots else 0
            if not cells[slot].count:
                used += 1
                if used > MAX_LOAD * slots:
                    return -1
                cells[slot].first, cells[slot].second = first, second
            cells[slot].count += (2 if first == second else 1) / (i - j)
    return used


@entry_point
def train_pairs(
    inputs: np.ndarray, outputs: np.ndarray, sides: np.ndarray, pairs: np.ndarray, rate: float
) -> float:
    """Step on both orders of each pair, and return the sum of weight × error² ÷ 2.

    ``sides`` is ``[words, 2, 3]``: for the input and the output, the bias, the sum of its squared
    gradients, and that of the mean squared gradients of the row.
    """
    width, loss = inputs.shape[1], 0.0
    into, out = floats(np.int64(inputs.ctypes.data)), floats(np.int64(outputs.ctypes.data))
    for place in range(len(pairs)):
        if place + 2 < len(pairs):
            for word in (pairs[place + 2].first, pairs[place + 2].second):
                fetch(into, word * width, width)
                fetch(out, word * width, width)
        pair = pairs[place]
        target = math.log(pair.count)
        weight = min(math.exp(POWER * (target - math.log(FULL_COUNT))), 1.0)
        for order in range(1 if pair.first == pair.second else 2):
            i, j = (pair.second, pair.first) if order else (pair.first, pair.second)
            error = dot(into, i * width, out, j * width, width) + sides[i, 0, 0] + sides[j, 1, 0]
            error -= target
            slope = weight * min(max(error, -MAX_ERROR), MAX_ERROR)
            loss += weight * error * error / 2
            input_step = np.float32(rate * slope / math.sqrt(sides[i, 0, 2]))
            output_step = np.float32(rate * slope / math.sqrt(sides[j, 1, 2]))
            input_squares, output_squares = vector(0.0), vector(0.0)
            for at in range(0, width, LANES):
                w, c = load(into, i * width + at), load(out, j * width + at)
                store(into, i * width + at, w - input_step * c)
                store(out, j * width + at, c - output_step * w)
                input_squares += c * c
                output_squares += w * w
            sides[i, 0, 2] += slope * slope * lane_sum(input_squares) / width
            sides[j, 1, 2] += slope * slope * lane_sum(output_squares) / width
            for word, side in ((i, 0), (j, 1)):
                sides[word, side, 0] -= rate * slope / math.sqrt(sides[word, side, 1])
                sides[word, side, 1] += slope * slope
    return loss
