"""The default augmentations that these images' labels survive."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rung.data.images.augment import augment
from rung.inputs.image.image_stats import chunks
from rung.inputs.safe_augmentation import sample_of, unsafe_augmentations
from rung.settings.recipe import Augmentation

_SIDE, _DIRECTIONS = 48, 12
_MAX_SCENES, _PLACE_COLUMNS = 300, 36


def safe_amounts(
    pixels: np.ndarray, classes: np.ndarray | None, train: np.ndarray, amounts: Mapping[str, float]
) -> dict[str, float]:
    """``amounts``, less those that would change ``classes`` [images, targets]."""
    assert classes is not None
    rows = sample_of(train)
    images = torch.cat([F.adaptive_avg_pool2d(chunk, _SIDE) for chunk in chunks(pixels, rows)])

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


def may_flip(pixels: np.ndarray, train: np.ndarray, boxes: Callable[[int], np.ndarray]) -> bool:
    """Whether a horizontal flip leaves the classes of the training objects as they are.

    ``boxes`` gives an image's [objects, 5]: corners in the frame, and a class or -1.
    """
    rows = sample_of(train, _MAX_SCENES)
    objects = [(row, box) for row in rows for box in boxes(row) if box[4] >= 0]
    objects = [objects[place] for place in sample_of(np.arange(len(objects)))]
    if not objects:
        return True
    crops = torch.stack([_crop(pixels[row], box) for row, box in objects])
    places = np.array([(box[0] + box[2]) / pixels.shape[3] - 1 for _, box in objects])

    def features(changes: dict[str, float]) -> np.ndarray:
        flipped = np.random.default_rng(0).random(len(crops)) < changes.get("flip", 0)
        seen = torch.where(torch.from_numpy(flipped)[:, None, None, None], crops.flip(3), crops)
        place = np.where(flipped, -places, places)[:, None].repeat(_PLACE_COLUMNS, axis=1)
        return np.hstack([describe(seen), place])

    classes = np.array([[box[4]] for _, box in objects], float)
    return not unsafe_augmentations({"flip": 0.5}, features, classes)


def _crop(image: np.ndarray, box: np.ndarray) -> torch.Tensor:
    height, width = image.shape[1:]
    left, top = box[:2].clip(0, (width - 1, height - 1)).astype(int)
    right, bottom = np.maximum(box[2:4].astype(int), (left + 1, top + 1))
    return F.adaptive_avg_pool2d(torch.tensor(image[:, top:bottom, left:right]) / 255, _SIDE)
