"""One batch among several processes, through DistributedDataParallel (Li et al., 2020).

Each rank loads a part of the batch that a single process would have. Its loss counts in proportion
to the part's size, so that the mean gradient is the whole batch's even where the parts are uneven.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from rung.training.batches import Batches, Divisible, Part, size_of
from rung.training.distributed import ProcessGroup


class _WithIdleParameter(nn.Module):
    """The objective, with a parameter that is never used.

    Some objectives leave parameters out of a step, and DDP warns if asked to look for those in
    vain. So it always finds ``idle``.
    """

    def __init__(self, objective: nn.Module, device: str) -> None:
        super().__init__()
        self.objective, self.idle = objective, nn.Parameter(torch.zeros(1, device=device))

    def forward(self, batch: Any) -> dict[str, Tensor]:
        return self.objective(batch)


class DataParallel:
    """Splits each batch among the ranks, and averages their gradients (DDP).

    It gives every rank the leader's weights at once, and its buffers before each update.
    """

    def __init__(
        self, process_group: ProcessGroup, objective: nn.Module, batches: Batches, device: str
    ) -> None:
        self.process_group, self.batches = process_group, cast(Divisible, batches)
        self.group = process_group.gradient_group(device)
        self.model = DistributedDataParallel(
            _WithIdleParameter(objective, device),
            process_group=self.group,
            find_unused_parameters=True,
        )

    def part(self, index: int) -> tuple[Any, float]:
        """This rank's part of a batch, and the factor of its loss, which is 1 for an even share.

        Where there are fewer parts than ranks, the others repeat one that then counts for nothing.
        """
        rank = self.process_group.rank
        count = min(self.batches.parts(index), self.process_group.size)
        batch = self.batches(index, Part(rank % count, count))
        size = size_of(batch) if rank < count else 0
        (total,) = self.process_group.all_reduce(size)
        return batch, self.process_group.size * size / max(total, 1)

    def sync_gradients(self, now: bool) -> AbstractContextManager[None]:
        """The context for a forward and backward pass. Unless ``now``, its gradients wait."""
        return nullcontext() if now else self.model.no_sync()

    def average_losses(self, losses: dict[str, Tensor]) -> dict[str, Tensor]:
        """The mean of each loss over the ranks."""
        values = torch.stack([loss.float() for loss in losses.values()]) / self.process_group.size
        distributed.all_reduce(values, group=self.group)
        return dict(zip(losses, values, strict=True))
