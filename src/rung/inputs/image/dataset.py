"""Decoded images as a task holds them, with their frozen features once those are needed."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch

from rung.core import progress
from rung.data.images import DecodedImages
from rung.nets.vision.transfer import ImageFeatures
from rung.training.devices import autocast, compute_type
from rung.training.kernels import float32_kernels
from rung.training.memory import reuse_freed_memory

_AT_ONCE = {"cpu": 8}
_AT_ONCE_ELSEWHERE = 64


@dataclass(eq=False)
class ImageDataset:
    """Decoded images, with a cache of their frozen features.

    ``columns`` are the other columns of a table of paths.
    """

    decoded: DecodedImages
    columns: pd.DataFrame
    encoded: np.ndarray | None = field(default=None, repr=False)

    @property
    def pixels(self) -> np.ndarray:
        return self.decoded.pixels

    def features(self, network: ImageFeatures, precision: str, device: str) -> np.ndarray:
        """The features of all images, computed once."""
        if self.encoded is None:
            self.encoded = encode(network, self.pixels, precision, device)
        return self.encoded

    def features_of(
        self, rows: np.ndarray, network: ImageFeatures, precision: str, device: str
    ) -> np.ndarray:
        """The features of ``rows``.

        A few images are encoded on their own, and so cost what they would in service.
        """
        if self.encoded is None and len(rows) < len(self.pixels):
            return encode(network, self.pixels[rows], precision, device)
        return self.features(network, precision, device)[rows]


def in_float32(network: ImageFeatures, precision: str, device: str) -> bool:
    """Whether ``encode`` works in float32. A GPU does unless asked for mixed precision."""
    on_gpu = precision == "auto" and device.startswith("cuda")
    return on_gpu or compute_type(network, precision, device) == torch.float32


def encode(network: ImageFeatures, pixels: np.ndarray, precision: str, device: str) -> np.ndarray:
    """Run the frozen encoder over ``pixels``, and return ``[images, width]``.

    Every batch is filled up to one size, so that no image's rounding depends on the others.
    """
    precision = "float32" if in_float32(network, precision, device) else precision
    reuse_freed_memory()
    size = _AT_ONCE.get(device, _AT_ONCE_ELSEWHERE)
    encoded = np.empty((len(pixels), network.encoder.width), np.float32)
    batch = torch.zeros(size, *pixels.shape[1:], device=device)
    network.eval().to(device)
    with torch.no_grad(), float32_kernels(device), autocast(network, precision, device):
        for start in range(0, len(pixels), size):
            images = torch.from_numpy(pixels[start : start + size])
            batch[: len(images)] = images.to(device) / 255
            encoded[start : start + size] = network(batch)[: len(images)].cpu().numpy()
            progress.advance("Computing features", start + len(images), len(pixels))
    network.cpu()
    return encoded
