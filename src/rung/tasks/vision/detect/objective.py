"""Which anchors answer for which box, and the loss that follows.

The chance of an object is trained towards the IoU that its box achieves, so that the best-placed
box survives suppression (Li et al., 2020, "Generalized Focal Loss").
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.nets.vision.boxes import area, generalised_iou, iou, middle, shared
from rung.nets.vision.detectors import FasterRcnn, Guesses, proposals
from rung.settings import Recipe
from rung.tasks.vision.frames import Scene

BACKGROUND, IGNORED = -1, -2
_ANCHORS_A_BOX, _OF_THE_BEST, _REGION_OVERLAP, _BOX_WEIGHT = 9, 0.6, 0.5, 2.0


@dataclass(frozen=True, eq=False)
class Objects:
    """One image's boxes and classes. Nothing is learned inside the boxes ``unsure``."""

    boxes: Tensor
    classes: Tensor
    unsure: Tensor


def assigned(anchors: Tensor, objects: Objects, regions: bool = False) -> Tensor:
    """For each anchor, its box's place, or ``BACKGROUND`` or ``IGNORED``.

    A box takes its few best anchors by IoU, so a small one counts as much as a large one. Proposed
    ``regions`` go to any box that they overlap by half.
    """
    owners = torch.full((len(anchors),), BACKGROUND, device=anchors.device)
    if len(objects.unsure):
        owners[shared(anchors[:, None], objects.unsure).amax(1) > area(anchors) / 2] = IGNORED
    if not len(objects.boxes):
        return owners
    fits = iou(objects.boxes[:, None], anchors)
    if regions:
        fits = fits * (fits >= _REGION_OVERLAP)
    else:
        # Anchors inside a box all have one IoU, and the nearest to its middle should win.
        apart = torch.cdist(middle(objects.boxes), middle(anchors))
        fits = (fits + 1e-3) / (1 + apart / (4 * area(objects.boxes).sqrt()[:, None]))
        best, places = fits.topk(min(_ANCHORS_A_BOX, len(anchors)))
        best = best * (best >= _OF_THE_BEST * best[:, :1])
        best[:, 0] += 1  # Where boxes crowd, each keeps its best anchor.
        fits = torch.zeros_like(fits).scatter_(1, places, best)
    best, places = fits.max(0)
    return torch.where(best > 0, places, owners)


def detection_losses(
    guesses: Guesses, truth: Sequence[Objects], smoothing: float, regions: bool = False
) -> dict[str, Tensor]:
    anchors = guesses.anchors.expand(len(truth), -1, -1)
    with torch.autocast(anchors.device.type, enabled=False):
        owners = [assigned(own, one, regions) for own, one in zip(anchors, truth, strict=True)]
    pairs = list(zip(owners, truth, strict=True))
    boxes = torch.cat([one.boxes[own[own >= 0]] for own, one in pairs])
    classes = torch.cat([one.classes[own[own >= 0]] for own, one in pairs])
    taken, count = torch.stack(owners) >= 0, max(len(boxes), 1)
    found, wanted = guesses.boxes[taken], torch.zeros_like(guesses.objects)
    wanted[taken] = iou(found.detach(), boxes)
    surprise = F.binary_cross_entropy_with_logits(guesses.objects, wanted, reduction="none")
    focus = (guesses.objects.sigmoid() - wanted).square() * (torch.stack(owners) != IGNORED)
    losses = {
        "objects": (focus * surprise).sum() / count,
        "boxes": _BOX_WEIGHT * (1 - generalised_iou(found, boxes)).sum() / count,
    }
    if guesses.classes.shape[2]:
        named = F.cross_entropy(
            guesses.classes[taken], classes, reduction="sum", label_smoothing=smoothing
        )
        losses["classes"] = named / count
    return losses


class Detecting(nn.Module):
    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(self, batch: Scene) -> dict[str, Tensor]:
        network, smoothing = self.network, self.recipe.label_smoothing * self.training
        if not isinstance(network, FasterRcnn):
            return detection_losses(network(*batch.inputs), batch.targets, smoothing)
        features = network.proposer.features(*batch.inputs)
        first = network.proposer.guessed(features)
        regions = proposals(first)
        for own, objects in zip(regions, batch.targets, strict=True):
            # The true boxes stand in for the worst proposals, which are all poor at the start.
            count = min(len(objects.boxes), len(own) // 4)
            own[len(own) - count :] = objects.boxes[:count]
        proposing = detection_losses(first, batch.targets, 0.0)
        judging = detection_losses(
            network.judged(features, regions), batch.targets, smoothing, True
        )
        return judging | {f"proposed {name}": loss for name, loss in proposing.items()}
