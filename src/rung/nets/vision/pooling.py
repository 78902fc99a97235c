"""Adaptive pooling from plain slices, with the cells of ``torch.nn.AdaptiveAvgPool2d``.

Where the cells do not divide the map, Apple's GPUs refuse torch's own or get it wrong, and ONNX
has none.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def adaptive_pool(x: Tensor, rows: int, columns: int, reduce: Callable[..., Tensor]) -> Tensor:
    """Pool to [n, channels, rows, columns] by ``reduce``: ``torch.mean`` or ``torch.amax``."""
    for axis, cells in ((2, rows), (3, columns)):
        size = x.shape[axis]
        spans = ((n * size // cells, ((n + 1) * size + cells - 1) // cells) for n in range(cells))
        x = torch.cat([reduce(x.narrow(axis, a, b - a), axis, True) for a, b in spans], axis)
    return x


class GridMean(nn.Module):
    """The means over a grid of ``cells`` a side."""

    def __init__(self, cells: int) -> None:
        super().__init__()
        self.cells = cells

    def forward(self, x: Tensor) -> Tensor:
        return adaptive_pool(x, self.cells, self.cells, torch.mean)
