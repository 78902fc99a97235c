"""Data augmentation of a whole batch of images, on the device where it lies.

Each image gets its own warp, then its own blur, light, colour and noise. Randomness comes only from
the given generator of that device, or from its global one if none is given.
"""

import torch
from torch import Tensor

from rung.data.images.warp import Warp, as_unit, draw_warp
from rung.settings.recipe import Augmentation

__all__ = ["Warp", "augment", "blur_and_recolour", "draw_warp", "recolour"]

LUMA = (0.299, 0.587, 0.114)


def augment(images: Tensor, recipe: Augmentation, generator: torch.Generator | None) -> Tensor:
    """Augment a batch with a random warp, blur and colour jitter.

    Floats in 0 to 1 from [n, c, h, w], uint8 or in 0 to 1. The input is left as it was.
    """
    moves = (recipe.flip, recipe.flip_vertical, recipe.shift)
    if any((*moves, recipe.rotate, recipe.scale, recipe.stretch, recipe.crop)):
        images = draw_warp(len(images), recipe, generator, images.device).images(images)
    return blur_and_recolour(as_unit(images), recipe, generator)


def blur_and_recolour(
    images: Tensor, recipe: Augmentation, generator: torch.Generator | None
) -> Tensor:
    """Apply a random Gaussian blur, then ``recolour``."""
    if recipe.blur:
        draws = torch.rand(len(images), generator=generator, device=images.device)
        images = gaussian_blur(images, recipe.blur * draws)
    return recolour(images, recipe, generator)


def gaussian_blur(images: Tensor, deviations: Tensor) -> Tensor:
    """Blur each image by its own Gaussian, as a matrix for each side whose rows add up to one."""

    def mixing(side: int) -> Tensor:
        places = torch.arange(side, device=images.device)
        apart = (places[:, None] - places) / deviations.clamp(min=1e-3)[:, None, None, None]
        return (-apart.square() / 2).softmax(-1)

    return (mixing(images.shape[2]) @ images @ mixing(images.shape[3]).mT).clamp_(0, 1)


def recolour(images: Tensor, recipe: Augmentation, generator: torch.Generator | None) -> Tensor:
    """Colour jitter: random colour, contrast, brightness and noise, in that order."""
    count, channels = images.shape[:2]
    coloured = recipe.color and channels == 3
    if not (coloured or recipe.contrast or recipe.brightness or recipe.noise):
        return images

    def uniform(low: float, high: float, per_image: int = 1) -> Tensor:
        draws = torch.rand(count, per_image, 1, 1, generator=generator, device=images.device)
        return low + (high - low) * draws

    if coloured:
        least, most = 1 - recipe.color, 1 + recipe.color
        images = _grey(images).lerp(images, uniform(least, most)).mul_(uniform(least, most, 3))
    if recipe.contrast:
        mean = _grey(images.mean((2, 3), keepdim=True))
        images = mean.lerp(images, uniform(1 - recipe.contrast, 1 + recipe.contrast))
    if recipe.brightness:
        images = images * uniform(1 - recipe.brightness, 1 + recipe.brightness)
    if recipe.noise:
        noise = torch.randn(images.shape, generator=generator, device=images.device)
        images = images.addcmul(noise, uniform(0, recipe.noise))
    return images.clamp_(0, 1)


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    red, green, blue = images.split(1, dim=1)
    return (LUMA[0] * red).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])
