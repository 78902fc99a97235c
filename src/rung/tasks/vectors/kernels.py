"""word2vec and GloVe as steps on their kernels, one chunk of passages or pairs at a time."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from threading import Event

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rung.core import progress
from rung.engine.kernels.rows import aligned
from rung.engine.words import glove, word2vec
from rung.nets.text.words import Embeddings
from rung.tasks.vectors.corpus import Passages, Spool
from rung.tasks.vectors.negative_sampling import NegativeSampler
from rung.training.jobs import Job

LOT, LAST_RATE_SHARE = 50_000, 0.004
_WORDS_TO_CALIBRATE = 3_000

Step = Callable[[], tuple[float, int]]
"""Trains on one chunk, and gives its summed loss and its number of predictions."""


class Word2vec:
    """The training steps of skip-gram and CBOW.

    ``worst_loss`` is several times what untrained vectors lose on one prediction.
    """

    def __init__(
        self, job: Job, network: Embeddings, passages: Passages, sampler: NegativeSampler
    ) -> None:
        self.job, self.passages, self.sampler = job, passages, sampler
        self.tables = _share_table(network.inputs), _share_table(network.outputs)
        self.sums = np.empty(0, np.float32)
        self.worst_loss = 3 * math.log(2) * (sampler.paths.shape[1] + sampler.negatives)

    def rate(self, epoch: float) -> float:
        recipe = self.job.recipe
        assert recipe.learning_rate is not None
        return recipe.learning_rate * max(1 - epoch / recipe.epochs, LAST_RATE_SHARE)

    def steps(self, epoch: int) -> list[Step]:
        job, sampler = self.job, self.sampler
        chunks = self.passages.in_lots(_rng(job, 0, epoch).permutation(job.rows), LOT)
        paths, cbow = sampler.paths, job.recipe.model == "cbow"

        def step(place: int) -> tuple[float, int]:
            sampled = sampler.sampled(
                self.passages.known(chunks[place]), _rng(job, 1, epoch, place)
            )
            first, last = (self.rate(epoch + at / len(chunks)) for at in (place, place + 1))
            return word2vec.train_batch(*self.tables, sampled, paths, cbow, (first, last))

        return [partial(step, place) for place in range(len(chunks))]

    def calibrate(self) -> None:
        """Its products are log odds already."""


class Glove:
    """The training steps of GloVe.

    It counts the co-occurrences at once, unless told to ``stop``. ``sums`` are the biases and
    AdaGrad's.
    """

    worst_loss = 100.0

    def __init__(
        self,
        job: Job,
        network: Embeddings,
        passages: Passages,
        sampler: NegativeSampler,
        counts_mb: float,
        stop: Event,
    ) -> None:
        self.job, self.network, self.passages, self.sampler = job, network, passages, sampler
        self.tables = _share_table(network.inputs), _share_table(network.outputs)
        self.sums = np.tile(np.array([0, 1, 1], np.float32), (len(network.inputs), 2, 1))
        chunks = passages.in_lots(job.rows, LOT)

        def stretches() -> Iterator[np.ndarray]:
            for place, chunk in enumerate(chunks):
                progress.advance("Counting pairs", place + 1, len(chunks))
                if not stop.is_set():
                    yield sampler.thinned(passages.known(chunk), _rng(job, 2, place))

        most = int(passages.lengths[job.rows].sum()) * sampler.window
        self.pairs = count_cooccurrences(stretches, sampler.window, most, counts_mb)

    def rate(self, epoch: float) -> float:
        """AdaGrad lowers it by itself."""
        assert self.job.recipe.learning_rate is not None
        return self.job.recipe.learning_rate

    def steps(self, epoch: int) -> list[Step]:
        def step(start: int) -> tuple[float, int]:
            pairs = self.pairs.read(start, min(start + LOT, self.pairs.size))
            loss = glove.train_pairs(*self.tables, self.sums, pairs, self.rate(epoch))
            return loss, 2 * len(pairs)

        starts = _rng(self.job, 3, epoch).permutation(np.arange(0, max(self.pairs.size, 1), LOT))
        return [partial(step, int(start)) for start in starts]

    def calibrate(self) -> None:
        """Fit log odds to the products on some training text, to give them a held-out loss."""
        from sklearn.linear_model import LogisticRegression

        job, network, sampler = self.job, self.network, self.sampler
        rows = self.passages.in_lots(_rng(job, 4).permutation(job.rows), _WORDS_TO_CALIBRATE)[0]
        words = self.passages.known(rows)[: 2 * _WORDS_TO_CALIBRATE]
        contexts, targets, signs = sampler.questions(sampler.sampled(words, _rng(job, 5)))
        with torch.no_grad(), threadpool_limits(1):
            products, present = network.products(contexts, targets)
            asked = present[..., None] & (signs != 0)[:, None]
            priors = torch.from_numpy(sampler.priors).float()
            *columns, labels = (
                x.expand_as(products)[asked].numpy()
                for x in (products, priors[targets][:, None], signs[:, None])
            )
            if len(np.unique(labels)) == 2 and np.isfinite(columns[0]).all():
                model = LogisticRegression(solver="newton-cholesky")
                model.fit(np.column_stack(columns).astype(float), labels)
                network.slope.fill_(model.coef_[0, 0])
                network.offsets.copy_(priors * model.coef_[0, 1] + model.intercept_[0])


def _rng(job: Job, *path: int) -> np.random.Generator:
    return np.random.default_rng([job.seed, *path])


def _share_table(table: torch.Tensor) -> np.ndarray:
    """The table laid out for a kernel. The tensor becomes a view of it."""
    matrix = aligned(*table.shape)
    matrix[:, : table.shape[1]] = table.numpy(force=True)
    table.data = torch.from_numpy(matrix[:, : table.shape[1]])
    return matrix


def count_cooccurrences(
    stretches: Callable[[], Iterator[np.ndarray]], window: int, most: int, megabytes: float
) -> Spool:
    """The co-occurrence counts of all pairs, in the order of their hashes.

    A share of the pairs that does not fit in ``megabytes`` is halved, and each half is counted in a
    pass of its own.
    """
    slots = max(min(int(megabytes * 1e6 / glove.PAIR.itemsize), 2 * most, 2**31), 64)
    pairs, waiting, finest = Spool(glove.PAIR), [(0, 1)], 1
    while waiting:
        share, shares = waiting.pop()
        table = glove.PairCounts(slots, share, shares)
        if shares >= finest and all(table.add(words, window) for words in stretches()):
            for start in range(0, slots, LOT):
                cells = table.cells[start : start + LOT]
                pairs.append(cells[cells["count"] > 0])
        else:
            finest = max(finest, 2 * shares)
            waiting += [(share, 2 * shares), (share + shares, 2 * shares)]
        del table
    return pairs
