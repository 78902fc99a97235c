import numpy as np
import pytest
import torch

from rung.core.errors import RungError
from rung.training.batches import CachedBatches, ShuffledBatches, ordered_batches


def listed(rows, generator):
    return rows.tolist(), torch.rand(1, generator=generator).item()


@pytest.mark.parametrize(
    ("count", "batch_size", "sizes"),
    [
        (10, 4, [4, 4, 2]),
        (9, 4, [4, 5]),
        (3, 1, [1, 1, 1]),
        (5, 0, [5]),
        (5, 99, [5]),
        (1, 4, [1]),
    ],
)
def test_an_epoch_holds_every_row_once_and_no_straggler(count, batch_size, sizes):
    rows = np.arange(count) * 3
    batches = ShuffledBatches(rows, batch_size, 0, listed)
    assert batches.steps_per_epoch == len(sizes)
    for first in (0, len(sizes)):
        epoch = [batches(first + step)[0] for step in range(len(sizes))]
        assert list(map(len, epoch)) == sizes
        assert sorted(np.concatenate(epoch)) == rows.tolist()


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    def draw(seed, steps):
        return list(map(ShuffledBatches(np.arange(40), 10, seed, listed), steps))

    forwards = draw(0, range(12))
    assert draw(0, reversed(range(12))) == forwards[::-1]
    rows, numbers = zip(*forwards, *draw(1, range(12)), strict=True)
    assert len(set(map(tuple, rows))) == len(set(numbers)) == 24


def test_ordered_batches_keep_the_order():
    rows = np.array([5, 3, 9, 1, 0])
    assert [batch for batch, _ in ordered_batches(rows, 2, listed)] == [[5, 3], [9, 1], [0]]
    assert [batch for batch, _ in ordered_batches(rows, 0, listed)] == [rows.tolist()]
    assert list(ordered_batches(rows[:0], 0, listed)) == []


def test_no_rows_are_refused():
    with pytest.raises(RungError, match="no examples"):
        ShuffledBatches(np.arange(0), 4, 0, listed)


@pytest.mark.parametrize(("size", "loads"), [(4, 1), (10_000_000, 3)])
def test_small_dev_batches_are_loaded_once_and_cannot_be_spoiled(size, loads):
    calls = []

    def load():
        calls.append(None)
        yield (torch.ones(size),)

    cached = CachedBatches(load)
    for _ in range(3):
        ((ones,),) = cached()
        assert ones.sum() == size
        ones.zero_()
    assert len(calls) == loads
