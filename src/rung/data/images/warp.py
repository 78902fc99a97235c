"""One random affine map for each image of a batch, which masks, points and boxes can follow.

Positions are (x, y) in pixels from the top left corner, so the first pixel's centre is (½, ½).
About the image's centre, a point p goes to R·Z·p + t: R rotates, the diagonal Z zooms, stretches
and flips, and t shifts. Nothing is copied from the host, so a CUDA graph can capture a warp.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn import functional as F

from rung.data.images.decoding import Size
from rung.settings.recipe import Augmentation


@dataclass(frozen=True, eq=False)
class Warp:
    """A random affine transform for each image of a batch.

    ``draws`` [n, 10] are uniform in 0 to 1, on any device. ``recipe`` has the ranges.
    """

    recipe: Augmentation
    draws: Tensor
    _affines: dict[Size, tuple[Tensor, Tensor]] = field(default_factory=dict, repr=False)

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
        if self.exact:
            return as_unit(self._move(images.float() if images.is_floating_point() else images, 0))
        return F.grid_sample(as_unit(images), self._grid(images), align_corners=False).clamp_(0, 1)

    def masks(self, masks: Tensor, void: int) -> Tensor:
        """Warp class numbers [n, h, w] by nearest neighbour, with ``void`` outside the frame."""
        if self.exact:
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
        linear, offset = self._affine(size)
        centre = _width_and_height(size, points.device) / 2
        return (points.float() - centre) @ linear.mT + offset[:, None] + centre

    def boxes(self, boxes: Tensor, size: Size) -> Tensor:
        """The upright boxes around warped boxes [n, k, 4], as (left, top, right, bottom).

        They are clipped to the frame, so one that has left it has no area.
        """
        count, per_image, _ = boxes.shape
        left, top, right, bottom = boxes.unbind(2)
        corners = torch.stack([left, top, right, top, left, bottom, right, bottom], 2)
        corners = self.points(corners.view(count, per_image * 4, 2), size).reshape(
            count, per_image, 4, 2
        )
        corners = corners.clamp(min=0).minimum(_width_and_height(size, boxes.device))
        return torch.cat([corners.amin(2), corners.amax(2)], dim=-1)

    def growth(self, size: Size) -> Tensor:
        """[n]: the factor by which areas grow."""
        a, b, c, d = self._affine(size)[0].flatten(1).unbind(1)
        return (a * d - b * c).abs()

    def _flips(self, axis: int) -> Tensor:
        return self.draws[:, axis] < (self.recipe.flip, self.recipe.flip_vertical)[axis]

    def _shifts(self, axis: int, side: int) -> tuple[Tensor, int]:
        """Whole pixels, each as likely as another, and the most that they can be."""
        most = round(self.recipe.shift * side)
        return (self.draws[:, 2 + axis] * (2 * most + 1)).long().clamp_(max=2 * most) - most, most

    def _affine(self, size: Size) -> tuple[Tensor, Tensor]:
        """R·Z [n, 2, 2] and t [n, 2]."""
        if (size := (size[0], size[1])) not in self._affines:
            self._affines[size] = self._compute_affine(size)
        return self._affines[size]

    def _compute_affine(self, size: Size) -> tuple[Tensor, Tensor]:
        recipe, (height, width) = self.recipe, size
        turn, scale, stretch = (2 * self.draws[:, 4:7] - 1).unbind(1)
        kept = (1 - recipe.crop * self.draws[:, 7]).sqrt()  # The crop's share of each side.
        aspect = (1 + recipe.stretch) ** (stretch / 2)
        signs = 1 - 2 * torch.stack([self._flips(0), self._flips(1)], 1).float()
        zoom = ((1 + recipe.scale * scale) / kept)[:, None] * torch.stack([aspect, 1 / aspect], 1)
        angle = math.radians(recipe.rotate) * turn
        rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1)
        linear = rotation.view(-1, 2, 2) * (zoom * signs)[:, None]
        sides = _width_and_height(size, self.draws.device)
        window = (self.draws[:, 8:] - 0.5) * (1 - kept)[:, None] * sides
        shift = torch.stack([self._shifts(0, width)[0], self._shifts(1, height)[0]], 1)
        return linear, shift - (linear @ window[..., None])[..., 0]

    def _grid(self, like: Tensor, size: Size | None = None) -> Tensor:
        """[n, h, w, 2]: where each pixel comes from, with the frame running from −1 to 1."""
        height, width = size or like.shape[-2:]
        linear, offset = self._affine((height, width))
        # The columns of R·Z are orthogonal, so its inverse is its transpose with scaled rows.
        back = linear.mT / linear.square().sum(1)[..., None]
        back = torch.cat([back, -back @ offset[..., None]], 2)
        sides = _width_and_height((height, width), like.device)
        across, down, start = (2 * back / sides[:, None]).unbind(2)
        y, x = (
            (torch.arange(n, device=like.device) - (n - 1) / 2) * (side / n)
            for n, side in zip(like.shape[-2:], (height, width), strict=True)
        )
        # Two planes are far quicker to fill than pairs, and grid_sample takes any strides.
        rows = (down[..., None] * y + start[..., None])[..., None]
        return (rows + (across[..., None] * x)[:, :, None]).permute(0, 2, 3, 1)

    def _move(self, planes: Tensor, fill: int) -> Tensor:
        """Flip and shift [n, c, h, w]."""
        return (self._copy_windows if planes.is_cpu else self._gather)(planes, fill)

    def _gather(self, planes: Tensor, fill: int) -> Tensor:
        for axis, side in enumerate(planes.shape[:1:-1]):
            shifts, most = self._shifts(axis, side)
            if not (most or (self.recipe.flip, self.recipe.flip_vertical)[axis]):
                continue
            sources = torch.arange(side, device=planes.device) - shifts[:, None]
            sources = torch.where(self._flips(axis)[:, None], side - 1 - sources, sources)
            sources = sources[:, None, :, None] if axis else sources[:, None, None]
            inside = sources.clamp(0, side - 1)
            planes = planes.gather(3 - axis, inside.expand_as(planes))
            planes = planes.masked_fill_(inside != sources, fill)
        return planes

    def _copy_windows(self, planes: Tensor, fill: int) -> Tensor:
        """On the CPU, NumPy copies windows faster than torch gathers."""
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


def _width_and_height(size: Size, device: torch.device) -> Tensor:
    sides = torch.full((2,), float(size[1]), device=device)
    sides[1:].fill_(size[0])
    return sides


def draw_warp(
    count: int,
    recipe: Augmentation,
    generator: torch.Generator | None,
    device: torch.device | str = "cpu",
) -> Warp:
    """Draw a random ``Warp`` for ``count`` images.

    With no ``generator``, the draws come from the device's global one.
    """
    return Warp(recipe, torch.rand(count, 10, generator=generator, device=device))


def as_unit(images: Tensor) -> Tensor:
    """Pixels as float32 in 0 to 1. Floats are taken to be in that range already."""
    return images.float().div_(255) if images.dtype == torch.uint8 else images.float()
