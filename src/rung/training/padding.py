"""Padding batches of sequences to a few bucket shapes, since a CUDA graph has one fixed shape."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rung.training.batches import Batch
from rung.training.sequences import TokenBatch

_SMALLEST_BUCKET = 16

B = TypeVar("B", Batch, TokenBatch)


def bucket(size: int, smallest: int = _SMALLEST_BUCKET) -> int:
    """The least of 16, 24, 32, 48, 64, 96, … that holds ``size``. Under a third is padding."""
    power = 1 << (max(size, smallest) - 1).bit_length()
    return 3 * power // 4 if max(size, smallest) <= 3 * power // 4 else power


def pad_to_buckets(batch: B, longest: int) -> B:
    """Pad a batch of tokens on the host with zeros, to buckets of at most ``longest`` tokens.

    Its loss stays the same. A loss for each token also lets the rows be filled up, with copies of
    the first row in which no token is wanted.
    """
    if isinstance(batch, Batch):
        return replace(batch, inputs=tuple(_pad(x, len(x), longest) for x in batch.inputs))
    rows = len(batch.targets)
    *inputs, targets, wanted = (
        _pad(x, bucket(rows, 1), longest) for x in (*batch.inputs, batch.targets, batch.wanted)
    )
    wanted[rows:] = False
    return TokenBatch(tuple(inputs), targets, wanted, bucketed=True)


def padded_spans(ids: Tensor, starts: Tensor, lengths: Tensor, width: int) -> Tensor:
    """int64 [n, width], on the device: spans of the flat ``ids``, padded with zeros."""
    steps = torch.arange(width, device=ids.device)
    inside = steps < lengths[:, None]
    return ids[(starts[:, None] + steps) * inside].long() * inside


def _pad(tokens: Tensor, rows: int, longest: int) -> Tensor:
    values = tokens.numpy()
    sizes = (max(min(bucket(size), longest), size) for size in values.shape[1:])
    padded = np.zeros((rows, *sizes), values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    padded[len(values) :] = padded[0]
    return torch.from_numpy(padded)
