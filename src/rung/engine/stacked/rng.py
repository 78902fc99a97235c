"""Random numbers that depend on a member's seed and the step, but not on the stack or the device.

Each place has two fixed random numbers a and b, and draws (a·key + b) mod p from a random key
(Carter and Wegman, 1979). So places are independent of each other, and one place's draws are
independent in pairs.
"""

import numpy as np
import torch
from torch import Tensor

PRIME = 2**31 - 1  # so that no product overflows int64


class CounterRng:
    """A counter-based random generator for ``[rows, columns]`` places.

    More rows would leave the draws of these as they are.
    """

    def __init__(self, rows: int, columns: int, purpose: int, device: torch.device) -> None:
        pairs = np.random.default_rng(purpose).integers(PRIME, size=(rows, columns, 2))
        self.a, self.b = (torch.tensor(pairs[..., i].copy(), device=device) for i in (0, 1))

    def __call__(self, keys: Tensor) -> Tensor:
        """``[k, rows, columns]`` whole numbers below ``PRIME``, for ``[k]`` keys."""
        return (keys[:, None, None] * self.a).add_(self.b).remainder_(PRIME)
