"""One random affine map for each image of a batch, which masks, points and boxes can follow.

Positions are (x, y) in pixels from the top left corner, so the first pixel's centre is (½, ½).
About the image's centre, a point p goes to R·Z·p + t: R rotates, the diagonal Z zooms, stretches
and flips, and t shifts.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn import functional as F

from rung.data.images.decoding import Size
from rung.settings.recipe import Augmentation


@dataclass(frozen=True, eq=False)
class Warp:
    """``draws`` [n, 10] are uniform in 0 to 1, on the CPU; ``recipe`` gives them their ranges."""

    recipe: Augmentation
    draws: Tensor

    @property
    def flipped(self) -> Tensor:
        """bool [n]: the images that became mirror images, whose left eye is now a right eye."""
        return self._flips(0) ^ self._flips(1)

    @property
    def exact(self) -> bool:
        """Whether pixels only change places."""
        recipe = self.recipe
        return not (recipe.rotate or recipe.scale or recipe.stretch or recipe.crop)

    def images(self, images: Tensor) -> Tensor:
        """Warp [n, c, h, w] into floats in 0 to 1. What comes from outside the frame is black."""
        if self.exact and images.is_cpu:
            return as_unit(self._move(images.float() if images.is_floating_point() else images, 0))
        grid, mode = self._grid(images), "nearest" if self.exact else "bilinear"
        return F.grid_sample(as_unit(images), grid, mode, align_corners=False).clamp_(0, 1)

    def masks(self, masks: Tensor, void: int) -> Tensor:
        """Warp class numbers [n, h, w] by nearest neighbour, with ``void`` outside the frame."""
        if self.exact and masks.is_cpu:
            return self._move(masks[:, None], void)[:, 0]
        planes = masks[:, None].float() - void
        moved = F.grid_sample(planes, self._grid(masks), mode="nearest", align_corners=False)
        return (moved[:, 0] + void).to(masks.dtype)

    def maps(self, maps: Tensor, size: Size) -> Tensor:
        """Warp coarse features [n, c, h, w] of images of ``size``. Their border is carried on."""
        grid = self._grid(maps, size)
        return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)

    def points(self, points: Tensor, size: Size) -> Tensor:
        """Where points [n, k, 2] of images of ``size`` go, which may be outside the frame."""
        linear, offset = (each.to(points.device) for each in self._affine(size))
        centre = offset.new_tensor(size[::-1]) / 2
        return (points.float() - centre) @ linear.mT + offset[:, None] + centre

    def boxes(self, boxes: Tensor, size: Size) -> Tensor:
        """The upright boxes around warped boxes [n, k, 4], as (left, top, right, bottom).

        They are clipped to the frame, so one that has left it has no area.
        """
        count, each, _ = boxes.shape
        corners = boxes[..., [0, 1, 2, 1, 0, 3, 2, 3]].reshape(count, each * 4, 2)
        corners = self.points(corners, size).reshape(count, each, 4, 2)
        hull = torch.cat([corners.amin(2), corners.amax(2)], dim=-1)
        return hull.clamp(min=0).minimum(hull.new_tensor(size[::-1] * 2))

    def growth(self, size: Size) -> Tensor:
        """[n]: the factor by which areas grow."""
        return self._affine(size)[0].det().abs()

    def _flips(self, axis: int) -> Tensor:
        return self.draws[:, axis] < (self.recipe.flip, self.recipe.flip_vertical)[axis]

    def _shifts(self, axis: int, side: int) -> tuple[Tensor, int]:
        """Whole pixels, each as likely as another, and the most that they can be."""
        most = round(self.recipe.shift * side)
        return (self.draws[:, 2 + axis] * (2 * most + 1)).long().clamp_(max=2 * most) - most, most

    def _affine(self, size: Size) -> tuple[Tensor, Tensor]:
        """R·Z [n, 2, 2] and t [n, 2]."""
        recipe, (height, width) = self.recipe, size
        turn, scale, stretch = (2 * self.draws[:, 4:7] - 1).unbind(1)
        kept = (1 - recipe.crop * self.draws[:, 7]).sqrt()  # The crop's share of each side.
        aspect = (1 + recipe.stretch) ** (stretch / 2)
        signs = 1 - 2 * torch.stack([self._flips(0), self._flips(1)], 1).float()
        zoom = ((1 + recipe.scale * scale) / kept)[:, None] * torch.stack([aspect, 1 / aspect], 1)
        angle = math.radians(recipe.rotate) * turn
        rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1)
        linear = rotation.view(-1, 2, 2) * (zoom * signs)[:, None]
        window = (self.draws[:, 8:] - 0.5) * (1 - kept)[:, None] * torch.tensor([width, height])
        shift = torch.stack([self._shifts(0, width)[0], self._shifts(1, height)[0]], 1)
        return linear, shift - (linear @ window[..., None])[..., 0]

    def _grid(self, like: Tensor, size: Size | None = None) -> Tensor:
        """[n, h, w, 2]: where each pixel comes from, with the frame running from −1 to 1."""
        height, width = size or like.shape[-2:]
        linear, offset = self._affine((height, width))
        back = torch.linalg.inv(linear)
        back = torch.cat([back, -back @ offset[..., None]], 2) / torch.tensor([[width], [height]])
        across, down, start = (2 * back).to(like.device).unbind(2)
        y, x = (
            (torch.arange(n, device=like.device) - (n - 1) / 2) * (side / n)
            for n, side in zip(like.shape[-2:], (height, width), strict=True)
        )
        # Two planes are far quicker to fill than pairs, and grid_sample takes any strides.
        rows = (down[..., None] * y + start[..., None])[..., None]
        return (rows + (across[..., None] * x)[:, :, None]).permute(0, 2, 3, 1)

    def _move(self, planes: Tensor, fill: int) -> Tensor:
        """Flip and shift [n, c, h, w] on the CPU, where NumPy copies windows faster than torch."""
        count, channels, height, width = planes.shape
        (right, across), (down, along) = self._shifts(0, width), self._shifts(1, height)
        values = planes.numpy(force=True)
        shape = (count, channels, height + 2 * along, width + 2 * across)
        padded = np.full(shape, fill, values.dtype)
        inner = padded[:, :, along : along + height, across : across + width]
        inner[:] = values
        for axis in (0, 1):
            chosen = self._flips(axis).numpy()
            inner[chosen] = np.flip(inner[chosen], 3 - axis)
        windows = sliding_window_view(padded, (height, width), axis=(2, 3))
        top, left = along - down.numpy(), across - right.numpy()
        return torch.from_numpy(windows[np.arange(count), :, top, left])


def draw_warp(count: int, recipe: Augmentation, generator: torch.Generator) -> Warp:
    return Warp(recipe, torch.rand(count, 10, generator=generator))


def as_unit(images: Tensor) -> Tensor:
    """float32 in 0 to 1. Floats are taken to be in that range already."""
    return images.float().div_(255) if images.dtype == torch.uint8 else images.float()
