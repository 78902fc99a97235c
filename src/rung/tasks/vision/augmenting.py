"""Whether a horizontal flip would change objects' classes, as it does a left and a right lung's."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch.nn import functional as F

from rung.inputs.image.augmenting import SIDE, describe
from rung.inputs.safe_augmentation import sample_of, unsafe_augmentations

_MAX_IMAGES, _PLACE_COLUMNS = 300, 36


def boxes_of_mask(mask: np.ndarray, classes: int) -> np.ndarray:
    """[classes that occur, 5]: the box around each class, and its number."""

    def boxes() -> Iterator[tuple[int, ...]]:
        for number in np.unique(mask[mask < classes]):
            rows, columns = np.nonzero(mask == number)
            yield columns.min(), rows.min(), columns.max() + 1, rows.max() + 1, number

    return np.array(list(boxes()), np.float32).reshape(-1, 5)


def may_flip(pixels: np.ndarray, train: np.ndarray, boxes: Callable[[int], np.ndarray]) -> bool:
    """Whether a horizontal flip leaves the classes of the training objects as they are.

    ``boxes`` gives an image's [objects, 5]: corners in the frame, and a class or -1.
    """
    rows = sample_of(train, _MAX_IMAGES)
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
    return F.adaptive_avg_pool2d(torch.tensor(image[:, top:bottom, left:right]) / 255, SIDE)
