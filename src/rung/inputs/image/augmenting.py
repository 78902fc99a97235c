"""The default augmentations that these images' labels survive."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rung.data.images.augment import augment
from rung.inputs.image.image_stats import chunks
from rung.inputs.safe_augmentation import sample_of, unsafe_augmentations
from rung.settings.recipe import Augmentation

SIDE = 48
_DIRECTIONS = 12


def safe_amounts(
    pixels: np.ndarray, classes: np.ndarray | None, train: np.ndarray, amounts: Mapping[str, float]
) -> dict[str, float]:
    """``amounts``, less those that would change ``classes`` [images, targets]."""
    assert classes is not None
    rows = sample_of(train)
    images = torch.cat([F.adaptive_avg_pool2d(chunk, SIDE) for chunk in chunks(pixels, rows)])

    def features(changes: dict[str, float]) -> np.ndarray:
        recipe = Augmentation.model_validate(changes)
        return describe(augment(images, recipe, torch.Generator().manual_seed(0)))

    unsafe = unsafe_augmentations(amounts, features, classes[rows])
    return {name: amount for name, amount in amounts.items() if name not in unsafe}


def describe(images: Tensor) -> np.ndarray:
    """A thumbnail, and the strength of the edges that face each way, wherever they lie."""
    grey = images.mean(1)
    across, down = grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2], grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1]
    ways = (torch.atan2(down, across) * _DIRECTIONS / (2 * torch.pi)).round().long() % _DIRECTIONS
    strengths = (across.square() + down.square()).flatten(1)
    edges = torch.zeros(len(images), _DIRECTIONS).scatter_add_(1, ways.flatten(1), strengths)
    edges = edges / edges.sum(1, keepdim=True).clamp(min=1e-9)
    thumbnails = F.adaptive_avg_pool2d(grey, 6).flatten(1)
    # Repeated, so that the few directions weigh as much as the thumbnail's cells.
    return torch.cat([thumbnails, images.mean((2, 3)), (4 * edges).repeat(1, 3)], 1).numpy()
