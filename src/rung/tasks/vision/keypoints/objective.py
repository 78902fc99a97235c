"""The loss of a network that locates points."""

from torch import Tensor, nn
from torch.nn import functional as F

from rung.nets.vision.landmarks import KeypointOutputs
from rung.settings import Recipe
from rung.tasks.vision.frames import SceneBatch

_POINT_WEIGHT = 20.0


class KeypointLoss(nn.Module):
    """The distance to each visible point, and a pull of its votes towards the cells near it."""

    capturable = True

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(self, batch: SceneBatch) -> dict[str, Tensor]:
        outputs: KeypointOutputs = self.network(*batch.inputs)
        points, spans, classes = batch.targets
        seen, true = points.isfinite().all(2), points.nan_to_num()
        misses = ((outputs.points - true).square().sum(2) + 1e-4).sqrt() / spans[:, None]
        pitch = 2 * outputs.cells[0, 0]
        across, down = (true[..., axis, None] - outputs.cells[:, axis] for axis in (0, 1))
        near = (-(across.square() + down.square()) / (2 * pitch**2)).clamp(min=-1e4).log_softmax(2)
        spread = (near.clamp(min=-30).exp() * (near.clamp(min=-30) - outputs.votes)).sum(2)
        count = seen.sum().clamp(min=1)
        losses = {
            "points": _POINT_WEIGHT * (misses * seen).sum() / count,
            "votes": (spread * seen).sum() / count,
        }
        if outputs.classes.shape[1]:
            smoothing = self.recipe.label_smoothing * self.training
            named = F.cross_entropy(
                outputs.classes,
                classes,
                ignore_index=-1,
                reduction="sum",
                label_smoothing=smoothing,
            )
            losses["classes"] = named / len(classes)
        return losses
