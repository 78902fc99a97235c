"""Data loading: shuffled, length-bucketed and ordered mini-batches.

A batch is a pure function of the seed and the step, so there is no loader state to save.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from rung.core.errors import RungError
from rung.training.rng import derive_seed
from rung.training.transfer import flatten, map_tensors

_EXACT = 24
_MAX_CACHED_BYTES = 32 << 20

Load = Callable[[np.ndarray, torch.Generator], Any]
"""A task's way from rows to a batch, which ``to_device`` then finishes. It draws its augmentation
from the generator."""


@dataclass(frozen=True, eq=False)
class Batch:
    """A mini-batch of labelled examples.

    ``targets`` is float[n, heads]: a class index, 0 or 1, or a standardised number. ``weights``
    has the same shape. Both are 0 where a label is missing.
    """

    inputs: tuple[Tensor, ...]
    targets: Tensor
    weights: Tensor

    def __len__(self) -> int:
        return len(self.targets)


def size_of(batch: Any) -> int:
    """The number of examples or tokens that a batch's loss is a mean over."""
    return len(batch[0] if isinstance(batch, tuple) else batch)


class Batches(Protocol):
    """A data loader, which gives the batch for any 0-based step.

    What a batch holds is between the task and its objective.
    """

    @property
    def steps_per_epoch(self) -> int: ...

    def __call__(self, step: int, /) -> Any: ...


class Part(NamedTuple):
    """One of the ``among`` nearly equal stretches of a batch."""

    place: int
    among: int

    def of(self, items: Any) -> Any:
        count = len(items)
        return items[count * self.place // self.among : count * (self.place + 1) // self.among]


WHOLE = Part(0, 1)


class Divisible(Batches, Protocol):
    """Batches that can be cut up, among processes or to fit memory. A task's must be such."""

    def parts(self, step: int, /) -> int:
        """The most parts into which this step's batch may be cut."""

    def __call__(self, step: int, part: Part = WHOLE, /) -> Any: ...


class ShuffledBatches:
    """A loader of every row once an epoch, in a new order each time.

    A ``batch_size`` of 0 means all rows.

    A last batch of one row joins the batch before it, since batch norm needs two.
    """

    smallest_part = 2

    def __init__(self, rows: np.ndarray, batch_size: int, seed: int, load: Load) -> None:
        if not len(rows):
            raise RungError("There are no examples to train on.")
        self.rows, self.seed, self.load = rows, seed, load
        self.batch_size = min(batch_size or len(rows), len(rows))
        whole, rest = divmod(len(rows), self.batch_size)
        self.steps_per_epoch = whole + (rest > 1)
        self._epoch, self._dealt = -1, [rows]

    def __call__(self, step: int, part: Part = WHOLE) -> Any:
        seed = derive_seed(self.seed, "load", step) + part.place
        return self.load(part.of(self._rows_at(step)), torch.Generator().manual_seed(seed))

    def parts(self, step: int) -> int:
        return max(len(self._rows_at(step)) // self.smallest_part, 1)

    def _rows_at(self, step: int) -> np.ndarray:
        epoch, index = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            shuffler = np.random.default_rng(derive_seed(self.seed, "order", epoch))
            self._epoch, self._dealt = epoch, self.deal(shuffler)
        return self._dealt[index]

    def deal(self, shuffler: np.random.Generator) -> list[np.ndarray]:
        """What ``load`` is given at each step of one epoch."""
        cuts = self.batch_size * np.arange(1, self.steps_per_epoch)
        return np.split(shuffler.permutation(self.rows), cuts)


class BucketedBatches(ShuffledBatches):
    """A loader in which sequences of like length share a batch, so that little of it is padding.

    ``lengths`` is ``[sequences, examples]``, where the first sequence counts most. If ``even``,
    all batches hold about as many tokens, and ``batch_size`` examples only on average. A mean loss
    over a batch's tokens then weighs all tokens alike.
    """

    def __init__(
        self,
        rows: np.ndarray,
        batch_size: int,
        seed: int,
        load: Load,
        lengths: np.ndarray,
        even: bool,
    ) -> None:
        super().__init__(rows, batch_size, seed, load)
        self.lengths, self.even = lengths, even

    def deal(self, shuffler: np.random.Generator) -> list[np.ndarray]:
        rows = shuffler.permutation(self.rows)
        lengths = np.maximum(self.lengths[:, rows], 1)
        # Long sequences seldom tie. Rounding them at random gives each epoch other batch mates.
        coarse = _EXACT * (1 + np.log(lengths / _EXACT)) + shuffler.random(lengths.shape)
        order = np.lexsort(np.where(lengths < _EXACT, lengths, np.floor(coarse))[::-1])
        steps = self.steps_per_epoch
        total = np.cumsum(lengths[0, order] if self.even else np.ones(len(rows)))
        cuts = np.searchsorted(total, total[-1] * np.arange(1, steps) / steps, side="right")
        # No batch may be empty, however long one sequence is.
        ahead = np.arange(1, steps)
        cuts = np.maximum.accumulate(np.clip(cuts - ahead, 0, len(rows) - steps)) + ahead
        batches = np.split(rows[order], cuts)
        return [batches[place] for place in shuffler.permutation(steps)]


def by_length(lengths: np.ndarray, most_tokens: int) -> Iterator[np.ndarray]:
    """Positions in ``lengths``, from the shortest up, in batches of so many tokens with padding."""
    order, start = np.argsort(lengths, kind="stable"), 0
    while start < len(order):
        ahead = np.maximum(lengths[order[start : start + most_tokens]], 1)
        size = max(int(np.sum(ahead * np.arange(1, len(ahead) + 1) <= most_tokens)), 1)
        yield order[start : start + size]
        start += size


class CachedBatches:
    """The same batches at every call, which are loaded only once if they are small enough to keep.

    Each call gets copies, since a network may change its input in place.
    """

    def __init__(self, batches: Callable[[], Iterable[Any]]) -> None:
        self.batches = batches
        self.kept: list[Any] | None = None

    def __call__(self) -> Iterator[Any]:
        if self.kept is not None:
            yield from (map_tensors(torch.clone, batch) for batch in self.kept)
            return
        kept, size = [], 0
        for batch in self.batches():
            flatten(batch, tensors := list[Tensor]())
            if (size := size + sum(tensor.nbytes for tensor in tensors)) <= _MAX_CACHED_BYTES:
                kept.append(map_tensors(torch.clone, batch))
            yield batch
        self.kept = kept if size <= _MAX_CACHED_BYTES else None


def ordered_batches(rows: np.ndarray, batch_size: int, load: Load) -> Iterator[Any]:
    """Every row once, in order, for evaluation. Each pass gives ``load`` the same generator."""
    size = batch_size or max(len(rows), 1)
    generator = torch.Generator().manual_seed(0)
    for start in range(0, len(rows), size):
        yield load(rows[start : start + size], generator)
