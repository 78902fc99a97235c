"""Batches of several photos of several people, and the losses on their pairs and triplets.

Schroff et al., 2015, "FaceNet"; Hermans et al., 2017, "In Defense of the Triplet Loss"; Taigman et
al., 2014, "DeepFace", for the head that says whether two faces are the same.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.models.image.scenes import SceneBatch
from rung.settings import Recipe
from rung.training.batches import Load, ShuffledBatches

PHOTOS_TOGETHER = 4
_SHARPNESS = 10.0
_MAX_STATIC_BATCH = 256
"""Up to this size a GPU scores all n³ triplets, in shapes that a CUDA graph can capture."""


class PersonBatches(ShuffledBatches):
    """Every photo once an epoch, beside up to three others of its person."""

    smallest_part = 4 * PHOTOS_TOGETHER  # Pairs and triplets are found within a part.

    def __init__(
        self, rows: np.ndarray, batch_size: int, seed: int, load: Load, persons: np.ndarray
    ) -> None:
        super().__init__(rows, batch_size, seed, load)
        self.persons = persons

    def deal(self, shuffler: np.random.Generator) -> list[np.ndarray]:
        rows = shuffler.permutation(self.rows)
        rows = rows[np.argsort(self.persons[rows], kind="stable")]
        places = np.arange(len(rows)) - np.searchsorted(self.persons[rows], self.persons[rows])
        sets = np.cumsum(places % PHOTOS_TOGETHER == 0) - 1
        order = np.argsort(shuffler.permutation(sets[-1] + 1)[sets], kind="stable")
        return np.split(rows[order], self.batch_size * np.arange(1, self.steps_per_epoch))


def triplet_loss(vectors: Tensor, persons: Tensor, margin: float, mining: str) -> Tensor:
    """max(‖a − p‖² − ‖a − n‖² + margin, 0), averaged over the triplets that ``mining`` picks."""
    distances = (vectors[:, None] - vectors).square().sum(2)
    same = persons[:, None] == persons
    positive = same & ~torch.eye(len(same), dtype=torch.bool, device=same.device)
    if mining == "hard":
        farthest, nearest = (distances * positive).amax(1), (distances + 8 * same).amin(1)
        losses, picked = farthest - nearest + margin, positive.any(1) & ~same.all(1)
    else:
        if distances.is_cpu or len(same) > _MAX_STATIC_BATCH:
            anchors, partners = positive.nonzero(as_tuple=True)
            losses = distances[anchors, partners, None] - distances[anchors] + margin
            picked = ~same[anchors] & (losses > 0)
        else:
            losses = distances[:, :, None] - distances[:, None] + margin
            picked = positive[:, :, None] & ~same[:, None] & (losses > 0)
        if mining == "semi-hard":
            picked &= losses < margin
    return (losses.relu() * picked).sum() / picked.sum().clamp(min=1)


class TripletLoss(nn.Module):
    """The triplet loss on a batch, with the recipe's margin and mining."""

    capturable = True

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe, self.chance = network, recipe, recipe.margin

    def forward(self, batch: SceneBatch) -> dict[str, Tensor]:
        vectors, recipe = self.network(*batch.inputs), self.recipe
        return {"triplets": triplet_loss(vectors, batch.targets, recipe.margin, recipe.mining)}


class PairLoss(nn.Module):
    """The binary cross-entropy of whether two photos show one person.

    It is that of a logistic unit on the squared differences of two vectors. Their weights are
    shared, since the layer before can scale each. So the unit only sets a distance, and is not
    stored.
    """

    capturable = True

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.chance = network, math.log(2)
        self.unit = nn.Parameter(torch.tensor([math.log(_SHARPNESS), 1.2]))

    def forward(self, batch: SceneBatch) -> dict[str, Tensor]:
        vectors = self.network(*batch.inputs)
        distances = (vectors[:, None] - vectors).square().sum(2)
        same = batch.targets[:, None] == batch.targets
        pairs = torch.ones_like(same).triu(1)
        logits = self.unit[0].exp() * (self.unit[1] - distances)
        losses = F.binary_cross_entropy_with_logits(logits, same.float(), reduction="none")
        return {
            name: (losses * kind).sum() / (2 * kind.sum().clamp(min=1))
            for name, kind in (("same", same & pairs), ("different", ~same & pairs))
        }
