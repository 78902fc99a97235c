"""Training word2vec and GloVe on their kernels, a lot of passages or pairs at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rung import progress
from rung.engine.kernels.rows import aligned
from rung.engine.words import glove, word2vec
from rung.jobs import Job, Status, Trained, Workshop
from rung.nets.text.words import Embeddings
from rung.records import Epoch
from rung.tasks.vectors.corpus import Passages, Spool
from rung.tasks.vectors.lessons import Teacher
from rung.training.board import Board

KERNELS = ("skipgram", "cbow", "glove")
LOT, LAST_RATE_SHARE = 50_000, 0.004
_WORDS_TO_CALIBRATE = 3_000

Step = Callable[[], tuple[float, int]]
"""Trains on one lot, and gives its summed loss and its number of predictions."""


@dataclass(frozen=True, eq=False)
class Course:
    """One job. ``watch`` gives the network's held-out loss."""

    job: Job
    network: Embeddings
    passages: Passages
    teacher: Teacher
    threads: int
    counts_mb: float
    watch: Callable[[], float | None]

    def run(self, workshop: Workshop) -> Trained:
        job, recipe, network = self.job, self.job.recipe, self.network
        tables = _shared(network.inputs), _shared(network.outputs)
        steps = (
            self._glove(*tables) if recipe.model == "glove" else partial(self._word2vec, *tables)
        )
        history: list[Epoch] = []
        status: Status = "finished"
        board = Board(workshop.tensorboard and workshop.tensorboard / job.name)
        with closing(board):
            for epoch in range(math.ceil(recipe.epochs)):
                whole = steps(epoch)
                part = whole[: math.ceil(len(whole) * min(recipe.epochs - epoch, 1))]
                loss = count = done = 0.0
                for done, (summed, predictions) in enumerate(self._each(part), 1):
                    loss, count = loss + summed, count + predictions
                    progress.advance(
                        job.name,
                        epoch * len(whole) + int(done),
                        math.ceil(recipe.epochs * len(whole)),
                    )
                    sound = loss <= self._worst_loss * count
                    if workshop.stop.is_set() or not sound:
                        status = "interrupted" if sound else "diverged"
                        break
                if status == "diverged":
                    break
                if recipe.model == "glove":
                    with threadpool_limits(1):
                        self._calibrate()
                at = epoch + done / len(whole)
                history.append(Epoch(at, loss / max(count, 1), self.watch(), self._rate(at)))
                board.add(history[-1], len(history))
                if status == "interrupted":
                    break
        for table in (network.inputs, network.outputs):
            table.data = table.data.contiguous()
        return Trained(job, network.eval(), tuple(history), status)

    @property
    def _worst_loss(self) -> float:
        """For one prediction, several times what untrained vectors lose."""
        if self.job.recipe.model == "glove":
            return 100.0
        return 3 * math.log(2) * (self.teacher.paths.shape[1] + self.teacher.negatives)

    def _each(self, steps: Sequence[Step]) -> Iterator[tuple[float, int]]:
        pool = ThreadPoolExecutor(self.threads)
        try:
            yield from pool.map(lambda step: step(), steps)
        finally:
            pool.shutdown(cancel_futures=True)

    def _rate(self, epoch: float) -> float:
        """word2vec's falls in a line. AdaGrad lowers GloVe's by itself."""
        recipe = self.job.recipe
        assert recipe.learning_rate is not None
        left = 1.0 if recipe.model == "glove" else max(1 - epoch / recipe.epochs, LAST_RATE_SHARE)
        return recipe.learning_rate * left

    def _rng(self, *path: int) -> np.random.Generator:
        return np.random.default_rng([self.job.seed, *path])

    def _word2vec(self, inputs: np.ndarray, outputs: np.ndarray, epoch: int) -> list[Step]:
        lots = self.passages.in_lots(self._rng(0, epoch).permutation(self.job.rows), LOT)
        paths, cbow = self.teacher.paths, self.job.recipe.model == "cbow"

        def step(place: int) -> tuple[float, int]:
            lesson = self.teacher.lesson(
                self.passages.known(lots[place]), self._rng(1, epoch, place)
            )
            first, last = (self._rate(epoch + at / len(lots)) for at in (place, place + 1))
            return word2vec.descend(inputs, outputs, lesson, paths, cbow, (first, last))

        return [partial(step, place) for place in range(len(lots))]

    def _glove(self, inputs: np.ndarray, outputs: np.ndarray) -> Callable[[int], list[Step]]:
        lots = self.passages.in_lots(self.job.rows, LOT)

        def stretches() -> Iterator[np.ndarray]:
            for place, lot in enumerate(lots):
                progress.advance("Counting pairs", place + 1, len(lots))
                yield self.teacher.thinned(self.passages.known(lot), self._rng(2, place))

        most = int(self.passages.lengths[self.job.rows].sum()) * self.teacher.window
        pairs = counted_pairs(stretches, self.teacher.window, most, self.counts_mb)
        sides = np.tile(np.array([0, 1, 1], np.float32), (len(inputs), 2, 1))

        def step(start: int) -> tuple[float, int]:
            some = pairs.read(start, min(start + LOT, pairs.size))
            return glove.descend(inputs, outputs, sides, some, self._rate(0)), 2 * len(some)

        starts = np.arange(0, max(pairs.size, 1), LOT)
        return lambda epoch: [
            partial(step, int(s)) for s in self._rng(3, epoch).permutation(starts)
        ]

    @torch.no_grad()
    def _calibrate(self) -> None:
        """Fit log odds to GloVe's products on some training text, to give it a held-out loss."""
        from sklearn.linear_model import LogisticRegression

        shuffled = self._rng(4).permutation(self.job.rows)
        rows = self.passages.in_lots(shuffled, _WORDS_TO_CALIBRATE)[0]
        words = self.passages.known(rows)[: 2 * _WORDS_TO_CALIBRATE]
        contexts, targets, signs = self.teacher.questions(self.teacher.lesson(words, self._rng(5)))
        products, present = self.network.products(contexts, targets)
        asked = present[..., None] & (signs != 0)[:, None]
        priors = torch.from_numpy(self.teacher.priors).float()
        columns = [
            x.expand_as(products)[asked].numpy()
            for x in (products, priors[targets][:, None], signs[:, None])
        ]
        if len(np.unique(columns[2])) == 2 and np.isfinite(columns[0]).all():
            model = LogisticRegression(solver="newton-cholesky").fit(
                np.column_stack(columns[:2]).astype(float), columns[2]
            )
            self.network.slope.fill_(model.coef_[0, 0])
            self.network.offsets.copy_(priors * model.coef_[0, 1] + model.intercept_[0])


def _shared(table: torch.Tensor) -> np.ndarray:
    """The table laid out for a kernel. The tensor becomes a view of it."""
    matrix = aligned(*table.shape)
    matrix[:, : table.shape[1]] = table.numpy(force=True)
    table.data = torch.from_numpy(matrix[:, : table.shape[1]])
    return matrix


def counted_pairs(
    stretches: Callable[[], Iterator[np.ndarray]], window: int, most: int, megabytes: float
) -> Spool:
    """All counts, in the order of their hashes. A share of the pairs that does not fit in
    ``megabytes`` is halved, and each half is counted in a pass of its own."""
    slots = max(min(int(megabytes * 1e6 / glove.PAIR.itemsize), 2 * most, 2**31), 64)
    pairs, waiting, finest = Spool(glove.PAIR), [(0, 1)], 1
    while waiting:
        share, shares = waiting.pop()
        table = glove.Table(slots, share, shares)
        if shares >= finest and all(table.add(words, window) for words in stretches()):
            for start in range(0, slots, LOT):
                cells = table.cells[start : start + LOT]
                pairs.append(cells[cells["count"] > 0])
        else:
            finest = max(finest, 2 * shares)
            waiting += [(share, 2 * shares), (share + shares, 2 * shares)]
        del table
    return pairs
