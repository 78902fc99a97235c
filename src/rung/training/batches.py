"""A batch is a pure function of the seed and the step, so there is no loader state to save."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rung.errors import RungError
from rung.training.chance import derive

Load = Callable[[np.ndarray, torch.Generator], Any]
"""A task's way from rows to a batch on the device. It draws its augmentation from the generator."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Labelled examples.

    ``targets`` is float[n, heads]: a class index, 0 or 1, or a standardised number. ``weights``
    has the same shape. Both are 0 where a label is missing.
    """

    inputs: tuple[Tensor, ...]
    targets: Tensor
    weights: Tensor

    def __len__(self) -> int:
        return len(self.targets)


class Batches(Protocol):
    """The batch for any 0-based step. What a batch holds is between the task and its objective."""

    @property
    def steps_per_epoch(self) -> int: ...

    def __call__(self, step: int, /) -> Any: ...


class ShuffledBatches:
    """Every row once an epoch, in a new order each time. A ``batch_size`` of 0 means all rows.

    A last batch of one row joins the batch before it, since batch norm needs two.
    """

    def __init__(self, rows: np.ndarray, batch_size: int, seed: int, load: Load) -> None:
        if not len(rows):
            raise RungError("There are no examples to train on.")
        self.rows, self.seed, self.load = rows, seed, load
        self.batch_size = min(batch_size or len(rows), len(rows))
        whole, rest = divmod(len(rows), self.batch_size)
        self.steps_per_epoch = whole + (rest > 1)
        self._epoch, self._order = -1, rows

    def __call__(self, step: int) -> Any:
        epoch, index = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            shuffler = np.random.default_rng(derive(self.seed, "order", epoch))
            self._epoch, self._order = epoch, shuffler.permutation(self.rows)
        start = index * self.batch_size
        end = start + self.batch_size if index + 1 < self.steps_per_epoch else None
        generator = torch.Generator().manual_seed(derive(self.seed, "load", step))
        return self.load(self._order[start:end], generator)


def ordered_batches(rows: np.ndarray, batch_size: int, load: Load) -> Iterator[Any]:
    """Every row once, in order, for evaluation. Each pass gives ``load`` the same generator."""
    size = batch_size or max(len(rows), 1)
    generator = torch.Generator().manual_seed(0)
    for start in range(0, len(rows), size):
        yield load(rows[start : start + size], generator)
