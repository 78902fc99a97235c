"""A whole image network: standardised pixels, a backbone, pooling to a vector and dense layers."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from rung.core.errors import RungError, listing, unknown
from rung.nets.dense import DenseNet, Layout
from rung.nets.vision.architectures import ARCHITECTURES, Architecture
from rung.nets.vision.blocks import Backbone, dropout_rate, standardise
from rung.nets.vision.pooling import GridMean, adaptive_pool
from rung.nets.vision.pretrained import ENCODERS
from rung.settings import Recipe

# `auto` averages a larger map down to this side before it flattens it, so that large images do
# not give a dense layer of billions of weights.
LARGEST_GRID = 8


class ImageNet(nn.Module):
    """A CNN from images [n, channels, size, size], in 0 to 1, to outputs [n, outputs]."""

    mean: Tensor  # [channels]
    std: Tensor  # [channels]

    def __init__(self, backbone: Backbone, head: nn.Module, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.full((channels,), 0.45))
        self.register_buffer("std", torch.full((channels,), 0.25))
        self.backbone = backbone
        self.head = head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(standardise(images, self.mean, self.std)))


class PyramidPool(nn.Module):
    """The maxima over grids of 1, 2 and 4 cells a side, so the same count from a map of any size.

    He et al., 2015, "Spatial Pyramid Pooling in Deep Convolutional Networks".
    """

    GRIDS = (1, 2, 4)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([adaptive_pool(x, n, n, torch.amax).flatten(1) for n in self.GRIDS], dim=1)


def image_network(recipe: Recipe, channels: int, size: int, outputs: int) -> ImageNet:
    """The architecture that ``recipe.model`` names (``cnn`` if none), with fresh weights.

    The recipe is taken as it stands: lay the user's settings over the architecture's
    ``defaults`` first.
    """
    name = recipe.model or "cnn"
    architecture = _architecture(name)
    if size < architecture.smallest:
        raise RungError(
            f"{name} needs images of at least {architecture.smallest} pixels a side, and these "
            f"have {size}. Use --set image_size={architecture.smallest}, or --model cnn."
        )
    backbone = architecture.backbone(recipe, channels, size)
    pool, cells = _head_pooling(recipe, architecture, backbone, (1, channels, size, size))
    head = OrderedDict[str, nn.Module](pool=pool, flatten=nn.Flatten())
    if not recipe.hidden:
        if dropout_rate(recipe) and not architecture.inner_dropout:
            head["dropout"] = nn.Dropout(dropout_rate(recipe))
        recipe = recipe.changed(dropout=0.0)
    width = backbone.stages[-1].channels * cells
    # Penalties listed by layer are for the whole network, and the rest is for a table's columns.
    recipe = recipe.changed(l1=0.0, l2=0.0, soft_clip=False, bins=0, input_scale=False)
    head["dense"] = DenseNet(Layout(numbers=width), outputs, recipe)
    return ImageNet(backbone, nn.Sequential(head), channels)


def _architecture(name: str) -> Architecture:
    if name in ARCHITECTURES:
        return ARCHITECTURES[name]
    if name in ENCODERS or "/" in name:
        raise RungError(
            f"{name} is a pretrained encoder. Use --set pretrained=true, or train one of these "
            f"from scratch with --model: {listing(ARCHITECTURES, most=20)}."
        )
    raise unknown("image model", name, ARCHITECTURES | ENCODERS)


def _head_pooling(
    recipe: Recipe, architecture: Architecture, backbone: Backbone, shape: tuple[int, ...]
) -> tuple[nn.Module, int]:
    """The layer that pools the last map, and how many numbers it leaves of each channel."""
    automatic = recipe.head_pooling == "auto"
    kind = architecture.head_pooling if automatic else recipe.head_pooling
    if kind == "mean":
        return nn.AdaptiveAvgPool2d(1), 1
    if kind == "max":
        return nn.AdaptiveMaxPool2d(1), 1
    if kind == "pyramid":
        return PyramidPool(), sum(grid**2 for grid in PyramidPool.GRIDS)
    with torch.no_grad():
        side = backbone.eval()(torch.zeros(shape)).shape[-1]
    backbone.train()
    if automatic and side > LARGEST_GRID:
        return GridMean(LARGEST_GRID), LARGEST_GRID**2
    return nn.Identity(), side**2
