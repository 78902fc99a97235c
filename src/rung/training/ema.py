"""An exponential moving average (EMA) of the weights (Polyak and Juditsky 1992).

It has Adam's correction of bias.

After t updates it is Σ (1 − d)·d^(t − i)·wᵢ / (1 − dᵗ), so the initial weights have no share in
it. Batch norm's running statistics are averaged too, and so describe the same stretch of training.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class WeightEma:
    """The EMA of a module's trainable parameters and batch norm statistics.

    With a ``decay`` of zero it holds nothing and costs nothing.
    """

    def __init__(self, module: nn.Module, decay: float) -> None:
        self.decay = decay
        self.mass = 0.0  # 1 − dᵗ
        self.live: dict[str, Tensor] = _tensors_to_average(module) if decay else {}
        self.means = {name: value.clone() for name, value in self.live.items()}
        first = next(iter(self.live.values()), None)
        # A CUDA graph reads the share from memory, since it would keep a number for good.
        self.share = torch.ones((), device=first.device if first is not None else None)

    def advance(self) -> None:
        """Set the share that the next ``update`` gives to the weights."""
        if self.live:
            self.mass = self.decay * self.mass + (1 - self.decay)
            self.share.fill_((1 - self.decay) / self.mass)

    def update(self) -> None:
        """Move the average towards the current weights."""
        means, live = list(self.means.values()), list(self.live.values())
        if live and self.share.is_cuda:
            moves = torch._foreach_sub(live, means)
            torch._foreach_mul_(moves, self.share)
            torch._foreach_add_(means, moves)
        elif live:
            torch._foreach_lerp_(means, live, float(self.share))

    def restore(self, means: dict[str, Tensor], mass: float) -> None:
        """Go on from a saved average. Without one, the average starts at the next update."""
        if means.keys() >= self.means.keys():
            self.mass = mass
            for name, mean in self.means.items():
                mean.copy_(means[name])

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Swap the averaged weights into the module for the block, and its own back after it."""
        if not self.mass or not (live := list(self.live.values())):
            yield
            return
        backup = [value.clone() for value in live]
        torch._foreach_copy_(live, list(self.means.values()))
        try:
            yield
        finally:
            torch._foreach_copy_(live, backup)


def _tensors_to_average(module: nn.Module) -> dict[str, Tensor]:
    trained = {name: p.detach() for name, p in module.named_parameters() if p.requires_grad}
    return trained | {
        name: buffer
        for name, buffer in module.named_buffers()
        if name.endswith(("running_mean", "running_var"))
    }
