"""Each column's Shapley value for one prediction (Štrumbelj and Kononenko, 2014).

A walk turns a background row into the explained one, a column at a time, and credits each column
with the change that it makes. A round walks every background row in a random order of the columns
and in its reverse, which is exact for a model with no interaction of more than two columns. A row
gets further rounds only while its two largest effects are too close to rank.

The orders are fixed, and a row's own figures alone decide its rounds. So its explanation does not
depend on the rows that are explained with it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rung.core import progress
from rung.core.records import Head
from rung.diagnosis.importance import MAX_ANSWERS, PredictMixed, call_size
from rung.metrics import head_columns
from rung.metrics.classes import choose, default_cutoff

MAX_ROUNDS = 24
MAX_STEPS = 300  # Of a row's rounds times the columns, so that a wide table gets fewer rounds.
CLEAR_LEAD = 1.0  # In units of the bound on the lead's standard error.


@dataclass(frozen=True, eq=False)
class Explanations:
    """The Shapley values of some rows.

    For each row and head, ``baselines`` plus the sum of the ``effects`` is the explained output.
    That is a number, the positive class's probability, or of many classes, the predicted one's.
    ``baselines`` is [rows, heads]: its mean on the background. ``effects`` has a further axis, the
    columns. ``classes`` is [rows, heads]: the place of the explained class among its head's.
    """

    baselines: np.ndarray
    effects: np.ndarray
    classes: np.ndarray


def shapley_values(
    heads: Sequence[Head],
    rows: np.ndarray,
    background: np.ndarray,
    width: int,
    predict_mixed: PredictMixed,
) -> Explanations:
    """Estimate the Shapley values of ``rows``, with ``width`` columns, against ``background``."""
    baselines, effects = np.zeros((len(rows), len(heads))), np.zeros((len(rows), len(heads), width))
    outputs = np.zeros((len(rows), len(heads)), np.intp)
    walker = _Walker(heads, background, width, predict_mixed)
    block = max(walker.call_rows // (2 * len(background) * width), 1)
    for start in range(0, len(rows), block):
        span = slice(start, start + block)
        baselines[span], effects[span], outputs[span] = walker.explain(rows[span])
        if len(rows) > block:
            progress.advance("Explaining", min(start + block, len(rows)), len(rows))
    return Explanations(baselines, effects, outputs - [span.start for span in head_columns(heads)])


class _Walker:
    """Samples permutations of the columns, from each background row to an explained row.

    ``turns`` is [rounds, 2 × background, columns]: the step at which each column comes in.
    """

    def __init__(
        self, heads: Sequence[Head], background: np.ndarray, width: int, predict: PredictMixed
    ) -> None:
        self.heads, self.width, self.predict = heads, width, predict
        self.donors = np.tile(background, 2)
        self.starts = np.tile(self._whole(background), (2, 1))  # [walks, outputs]
        self.call_rows = min(call_size(width), max(MAX_ANSWERS // self.starts.shape[1], 1))
        rounds = min(max(MAX_STEPS // width, 1), MAX_ROUNDS) if width > 2 else 1
        orders = np.tile(np.arange(width), (rounds, len(background), 1))
        forward = np.random.default_rng(0).permuted(orders, axis=-1)
        self.turns = np.concatenate([forward, width - 1 - forward], axis=1)

    def _whole(self, rows: np.ndarray) -> np.ndarray:
        return self.predict(rows, rows, np.zeros((len(rows), self.width), bool))

    def explain(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        predictions = self._whole(rows)
        outputs = _explained_outputs(self.heads, predictions)
        ends = np.take_along_axis(predictions, outputs, axis=1)
        sums, squares = np.zeros((2, *outputs.shape, self.width))
        rounds, unsettled = np.zeros((len(rows), 1, 1)), np.arange(len(rows))
        for turns in self.turns:
            moves = self._moves(rows[unsettled], outputs[unsettled], ends[unsettled], turns)
            forward, backward = np.split(moves, 2, axis=2)
            sums[unsettled] += moves.mean(axis=2)
            squares[unsettled] += np.sum((forward - backward) ** 2, axis=2) / len(turns) ** 2
            rounds[unsettled] += 1
            unsettled = unsettled[_too_close(sums[unsettled], squares[unsettled]).any(axis=1)]
            if not len(unsettled):
                break
        return self.starts.mean(axis=0)[outputs], sums / rounds, outputs

    def _moves(
        self, rows: np.ndarray, outputs: np.ndarray, ends: np.ndarray, turns: np.ndarray
    ) -> np.ndarray:
        """What each column changes in each walk: [rows, heads, walks, columns]."""
        walks, inner = len(turns), self.width - 1
        values = np.empty((len(rows) * walks * inner, len(self.heads)))
        for start in range(0, len(values), self.call_rows):
            places = np.arange(start, min(start + self.call_rows, len(values)))
            row, walk, step = np.unravel_index(places, (len(rows), walks, inner))
            mixed = self.predict(rows[row], self.donors[walk], turns[walk] > step[:, None])
            values[places] = np.take_along_axis(mixed, outputs[row], axis=1)
        path = np.empty((*outputs.shape, walks, self.width + 1))
        path[..., 0], path[..., -1] = self.starts.T[outputs], ends[..., None]
        path[..., 1:-1] = np.moveaxis(
            values.reshape(len(rows), walks, inner, len(self.heads)), 3, 1
        )
        return np.take_along_axis(np.diff(path), turns[None, None], axis=-1)


def _explained_outputs(heads: Sequence[Head], predictions: np.ndarray) -> np.ndarray:
    """[rows, heads]: the column of ``predictions`` that is explained."""
    outputs = np.empty((len(predictions), len(heads)), np.intp)
    for index, (head, span) in enumerate(zip(heads, head_columns(heads), strict=True)):
        outputs[:, index] = span.stop - 1
        if head.kind == "multiclass":
            outputs[:, index] = span.start + choose(predictions[:, span], default_cutoff(head))
    return outputs


def _too_close(sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """[rows, heads]: whether any column is within sampling error of the largest effect.

    The error is taken from how far each walk and its reverse disagree. That overstates it, since
    their mean cancels the interactions of two columns.
    """
    sizes = np.abs(sums)
    first = sizes.argmax(axis=-1)[..., None]
    is_leader = np.take_along_axis(sizes, first, -1) - sizes
    errors = np.sqrt(np.take_along_axis(squares, first, -1) + squares)
    return np.any((is_leader < CLEAR_LEAD * errors) & (np.arange(sums.shape[-1]) != first), axis=-1)
