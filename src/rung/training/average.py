"""A moving average of the weights (Polyak and Juditsky 1992), with Adam's correction of bias.

After t updates it is Σ (1 − d)·d^(t − i)·wᵢ / (1 − dᵗ), so the initial weights have no share in
it. Batch norm's running statistics are averaged too, and so describe the same stretch of training.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Average:
    """With a ``decay`` of zero it holds nothing and costs nothing."""

    def __init__(self, module: nn.Module, decay: float) -> None:
        self.decay = decay
        self.mass = 0.0  # 1 − dᵗ
        self.live: dict[str, Tensor] = _moving(module) if decay else {}
        self.means = {name: value.clone() for name, value in self.live.items()}

    def update(self) -> None:
        if self.live:
            self.mass = self.decay * self.mass + (1 - self.decay)
            share = (1 - self.decay) / self.mass
            torch._foreach_lerp_(list(self.means.values()), list(self.live.values()), share)

    def restore(self, means: dict[str, Tensor], mass: float) -> None:
        """Go on from a saved average. Without one, the average starts at the next update."""
        if means.keys() >= self.means.keys():
            self.mass = mass
            for name, mean in self.means.items():
                mean.copy_(means[name])

    @contextmanager
    def applied(self) -> Iterator[None]:
        """The module holds the averaged weights during the block, and its own again after it."""
        own = {name: value.clone() for name, value in self.live.items()} if self.mass else {}
        for name in own:
            self.live[name].copy_(self.means[name])
        try:
            yield
        finally:
            for name, value in own.items():
                self.live[name].copy_(value)


def _moving(module: nn.Module) -> dict[str, Tensor]:
    trained = {name: p.detach() for name, p in module.named_parameters() if p.requires_grad}
    return trained | {
        name: buffer
        for name, buffer in module.named_buffers()
        if name.endswith(("running_mean", "running_var"))
    }
