"""Dropout that costs a CPU one multiplication.

PyTorch draws a mask there at 20 ns a unit, which is a sixth of a small Transformer's step. Here a
mask is a stretch of one long random sequence, from a random place.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

_LENGTH = 1 << 22


@lru_cache(4)
def _masks(share: float) -> Tensor:
    kept = np.random.default_rng(0).random(_LENGTH, np.float32) >= share
    with torch.inference_mode(False):
        return torch.from_numpy(kept * np.float32(1 / (1 - share)))


class Dropout(nn.Dropout):
    """``nn.Dropout``, whose masks on the CPU are slices of one precomputed sequence."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu and 2 * x.numel() <= _LENGTH):
            return super().forward(x)
        start = int(torch.randint(_LENGTH - x.numel(), ()))
        return x * _masks(self.p)[start : start + x.numel()].view(x.shape).to(x.dtype)
