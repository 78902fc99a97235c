"""The loss of a network that gives each pixel a class."""

import torch
from torch import Tensor, nn

from rung.data.scenes.masks import VOID
from rung.settings import Recipe
from rung.tasks.vision.frames import SceneBatch

_RARITY = 0.3
"""A pixel weighs as its class's count to this negative power."""


def tally_by_index(logs: Tensor, true: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's log probability of its class; each class's pixels, and their summed chances."""
    log_p = logs.gather(1, true[:, None])[:, 0]
    sizes, both = (
        logs.new_zeros(logs.shape[1]).index_add(0, true.flatten(), values.flatten())
        for values in (weights, log_p.exp() * weights)
    )
    return log_p, sizes, both


def tally_by_mask(logs: Tensor, true: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """``tally_by_index`` without scattering, which a GPU does slowly or in no fixed order."""
    is_class = true[:, None] == torch.arange(logs.shape[1], device=logs.device)[:, None, None]
    log_p, counted = logs.where(is_class, 0).sum(1), is_class * weights[:, None]
    return log_p, counted.sum((0, 2, 3)), (counted * log_p.exp()[:, None]).sum((0, 2, 3))


class SegmentationLoss(nn.Module):
    """Cross-entropy, and a soft Dice over the batch's classes, by which rare ones count too."""

    capturable = True

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(self, batch: SceneBatch) -> dict[str, Tensor]:
        logs, weights = self.network(*batch.inputs).log_softmax(1), (batch.targets != VOID).float()
        true = batch.targets.long() * (batch.targets != VOID)
        log_p, sizes, both = (tally_by_index if logs.is_cpu else tally_by_mask)(logs, true, weights)
        smoothing = self.recipe.label_smoothing * self.training
        entropy = -log_p.lerp(logs.mean(1), smoothing) if smoothing else -log_p
        dice = 2 * both / (sizes + (logs.exp() * weights[:, None]).sum((0, 2, 3))).clamp(min=1)
        rare = (sizes + 1) ** -_RARITY
        weights = weights * rare[true] * sizes.sum() / (rare * sizes).sum().clamp(min=1e-9)
        return {
            "pixels": (entropy * weights).sum() / weights.sum().clamp(min=1),
            "dice": ((1 - dice) * (sizes > 0)).sum() / (sizes > 0).sum().clamp(min=1),
        }
