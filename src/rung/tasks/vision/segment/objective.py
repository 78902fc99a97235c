"""The loss of a network that gives each pixel a class."""

from torch import Tensor, nn

from rung.data.scenes.masks import VOID
from rung.settings import Recipe
from rung.tasks.vision.frames import Scene

_RARITY = 0.3
"""A pixel weighs as its class's count to this negative power."""


class Segmenting(nn.Module):
    """Cross-entropy, and a soft Dice over the batch's classes, by which rare ones count too."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(self, batch: Scene) -> dict[str, Tensor]:
        logs, weights = self.network(*batch.inputs).log_softmax(1), (batch.targets != VOID).float()
        true = batch.targets.long() * (batch.targets != VOID)
        own = logs.gather(1, true[:, None])[:, 0]
        smoothing = self.recipe.label_smoothing * self.training
        surprise = -own.lerp(logs.mean(1), smoothing) if smoothing else -own
        sizes, both = (
            logs.new_zeros(logs.shape[1]).index_add(0, true.flatten(), one.flatten())
            for one in (weights, own.exp() * weights)
        )
        dice = 2 * both / (sizes + (logs.exp() * weights[:, None]).sum((0, 2, 3))).clamp(min=1)
        rare = (sizes + 1) ** -_RARITY
        weights = weights * rare[true] * sizes.sum() / (rare * sizes).sum().clamp(min=1e-9)
        return {
            "pixels": (surprise * weights).sum() / weights.sum().clamp(min=1),
            "dice": ((1 - dice) * (sizes > 0)).sum() / (sizes > 0).sum().clamp(min=1),
        }
