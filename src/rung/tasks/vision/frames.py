"""Letterboxed images, and the mapping between their own pixels and those of the frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rung.core import progress
from rung.data.images import DecodedImages, Listing
from rung.data.images.decoding import Size, allocate, letterbox_position
from rung.nets.vision.vit import VisionTransformer
from rung.training.kernels import float32_kernels
from rung.training.memory import reuse_freed_memory
from rung.training.transfer import Deferred, take_rows


@dataclass(eq=False)
class Frames:
    """Decoded images, each letterboxed into the network's frame.

    ``targets`` are the task's own, in the frame. ``guides`` is kept once training needs it.
    """

    listing: Listing
    decoded: DecodedImages
    targets: Any = None
    columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    guides: np.ndarray | None = field(default=None, repr=False)

    @property
    def pixels(self) -> np.ndarray:
        return self.decoded.pixels

    def size(self, row: int) -> tuple[int, int]:
        """The image's own width and height."""
        width, height = self.decoded.sizes[row]
        return int(width), int(height)

    def place(self, row: int) -> tuple[int, int, int, int]:
        """The left, top, width and height of the image within the frame."""
        return letterbox_position(self.size(row), (self.pixels.shape[2], self.pixels.shape[3]))

    def into_frame(self, row: int, points: Any) -> np.ndarray:
        """Map ``points``, whose last axis is x and y by turns, from the image to the frame."""
        left, top, *size = self.place(row)
        pairs = np.reshape(np.asarray(points, float), (-1, 2))
        return (pairs * size / self.size(row) + (left, top)).reshape(np.shape(points))

    def into_image(self, row: int, points: np.ndarray) -> np.ndarray:
        """Map ``points`` from the frame back to the image."""
        left, top, *size = self.place(row)
        pairs = points.reshape(-1, 2).astype(float)
        return ((pairs - (left, top)) * self.size(row) / size).reshape(points.shape)

    def guide_maps(
        self, rows: np.ndarray, guide: VisionTransformer, grid: Size, device: str, keep: bool
    ) -> Tensor | Deferred:
        """The frozen encoder's feature maps of ``rows``.

        float16 [n, rows, columns, width], as ``take_rows`` gives them.
        """
        if self.guides is not None:
            return take_rows(self.guides, rows, device, keep)
        return torch.from_numpy(self._encode(rows.tolist(), guide, grid, device))

    def keep_guides(self, guide: VisionTransformer, grid: Size, device: str) -> None:
        """Compute and cache the frozen encoder's feature maps of all images."""
        if self.guides is None:
            self.guides = self._encode(range(len(self.pixels)), guide, grid, device, shown=True)

    def _encode(
        self,
        rows: Sequence[int],
        guide: VisionTransformer,
        grid: Size,
        device: str,
        shown: bool = False,
    ) -> np.ndarray:
        """One at a time, so that no image's rounding depends on the others."""
        reuse_freed_memory()
        maps = allocate((len(rows), *grid, guide.config["width"]), np.float16)
        guide.eval().to(device)
        with torch.no_grad(), float32_kernels(device):
            for place, row in enumerate(rows):
                image = torch.from_numpy(self.pixels[row][None]).to(device) / 255
                maps[place] = guide.feature_map(image, grid)[0].permute(1, 2, 0).numpy(force=True)
                if shown:
                    progress.advance("Computing features", place + 1, len(rows))
        return maps


def channels_first(maps: Tensor) -> Tensor:
    """Feature maps from [n, rows, columns, width] to float32 [n, width, rows, columns]."""
    return maps.permute(0, 3, 1, 2).float()


@dataclass(frozen=True, eq=False)
class SceneBatch:
    """A batch of whole images. ``inputs`` are the images, and any frozen encoder's maps."""

    inputs: tuple[Tensor, ...]
    targets: Any

    def __len__(self) -> int:
        return len(self.inputs[0])
