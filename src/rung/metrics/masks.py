"""Segmentation metrics (IoU, Dice) over the pixels of all images, and COCO's run-length form.

A mask is a PNG of class numbers in base64, so that it is small and plain data.
"""

import base64
import io
from functools import lru_cache, partial
from typing import Any

import numpy as np

from rung.metrics.metric import Metric, Sums, defined_mean, ratio
from rung.metrics.sequences import share

_CACHE_SIZE = 4096


def pack_mask(classes: np.ndarray) -> str:
    """An array of class numbers as a PNG in base64."""
    from PIL import Image

    Image.fromarray(classes).save(file := io.BytesIO(), "PNG", compress_level=3)
    return base64.b64encode(file.getvalue()).decode()


def unpack_mask(mask: str) -> np.ndarray:
    """The inverse of ``pack_mask``."""
    from PIL.PngImagePlugin import PngImageFile

    return np.asarray(PngImageFile(io.BytesIO(base64.b64decode(mask))))


@lru_cache(_CACHE_SIZE)  # A diagnosis scores the same images many times.
def confusion(true: str, predicted: str, classes: int) -> np.ndarray:
    """The confusion matrix of pixels [true, predicted]. A number beyond the classes is void."""
    rows = np.minimum(unpack_mask(true), classes).astype(np.uint16)
    pairs = rows * classes + unpack_mask(predicted)
    return np.bincount(pairs.ravel(), minlength=classes**2)[: classes**2].reshape(classes, classes)


def pixel_counts(classes: int, truth: Any, predictions: Any) -> Sums:
    """For each class: the pixels in both masks, the true ones, and the predicted ones."""
    matrices = (
        confusion(a["mask"], b["mask"], classes) for a, b in zip(truth, predictions, strict=True)
    )
    amounts = [np.stack([matrix.diagonal(), matrix.sum(1), matrix.sum(0)]) for matrix in matrices]
    return Sums.of(np.reshape(amounts, (-1, 3 * classes)).astype(float))


def class_ious(sums: np.ndarray) -> np.ndarray:
    """Each class's intersection over union."""
    both, true, predicted = np.split(sums, 3, axis=-1)
    return ratio(both, true + predicted - both)


def _dice(sums: np.ndarray) -> np.ndarray:
    ious = class_ious(sums)
    return defined_mean(2 * ious / (1 + ious))


def _accuracy(sums: np.ndarray) -> np.ndarray:
    both, true, _ = np.split(sums, 3, axis=-1)
    return ratio(both.sum(axis=-1), true.sum(axis=-1))


def mask_metrics(classes: int) -> dict[str, Metric]:
    """Mean IoU, Dice and pixel accuracy.

    Means are over the classes that are true or predicted anywhere.
    """
    collect = partial(pixel_counts, classes)
    formulas = {"miou": lambda s: defined_mean(class_ious(s)), "dice": _dice, "accuracy": _accuracy}
    return {name: share(name, collect, formula) for name, formula in formulas.items()}


def run_lengths(inside: np.ndarray) -> dict[str, Any]:
    """A boolean mask as pycocotools writes it: the runs down its columns, five bits a letter."""
    edges = np.flatnonzero(np.diff(inside.ravel("F"), prepend=False))
    runs = np.diff(edges, prepend=0, append=inside.size)
    runs[3:] -= runs[1:-2].copy()
    letters = bytearray()
    for rest in runs.tolist():
        more = True
        while more:
            bits, rest = rest & 31, rest >> 5
            more = rest != (-1 if bits & 16 else 0)
            letters.append(48 + bits + 32 * more)
    return {"size": list(inside.shape), "counts": letters.decode()}
