"""From an image to feature maps at several strides, and back up to a fine one, as in a U-Net.

Ronneberger et al., 2015, "U-Net: Convolutional Networks for Biomedical Image Segmentation".
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.nets.vision.architectures import ARCHITECTURES
from rung.nets.vision.blocks import Backbone, conv_block, dropout_rate, pooling, standardise
from rung.nets.vision.encoder import IMAGENET_MEAN, IMAGENET_STD
from rung.settings import Recipe

PLAIN = "plain"
STAGED = (
    "resnet18",
    "resnet34",
    "resnet50",
    "mobilenet-v1",
    "mobilenet-v2",
    "efficientnet",
    "vgg16",
)
"""The architectures whose maps keep their places, as padded convolutions do."""

Maps = dict[int, Tensor]
"""By stride."""

_WIDTHS = {1: 16, 2: 24, 4: 48, 8: 96, 16: 128, 32: 192}
_GUIDE_WIDTH = 128


def unet_encoder(recipe: Recipe, halved: bool) -> Backbone:
    """Build a U-Net's encoder: two convolutions for each of ``channels``, with pooling between.

    If ``halved``, the first convolution strides, and no map has the image's own size.
    """
    body, inputs = Backbone(), 3
    for place, width in enumerate(recipe.channels):
        stride = 2 if halved and not place else 1
        layers = (conv_block(recipe, inputs, width, 3, stride), conv_block(recipe, width, width, 3))
        stage = nn.Sequential(*([pooling(recipe)] if place else []), *layers)
        body.add_stage(f"down{place + 1}", stage, width, 2 if place else stride)
        inputs = width
    return body


def truncated_backbone(name: str, most_stride: int) -> Backbone:
    """An architecture, up to its last map of at most that stride."""
    row = ARCHITECTURES[name]
    body = row.backbone(Recipe(**row.defaults), 3, 224)
    body.stages = tuple(stage for stage in body.stages if stage.stride <= most_stride)
    names = [name for name, _ in body.named_children()]
    for name in names[names.index(body.stages[-1].name) + 1 :]:
        delattr(body, name)
    return body


class Trunk(nn.Module):
    """A backbone that gives its feature maps by stride.

    A *guide* is a frozen encoder's map of the image, which joins the last.

    ``widths`` has the channels at each stride.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, body: Backbone, recipe: Recipe, guide: int = 0) -> None:
        super().__init__()
        self.body, self.steady = body, list[str]()
        self.widths = {stage.stride: stage.channels for stage in body.stages}
        self.dropout = nn.Dropout2d(dropout_rate(recipe))
        self.guide = conv_block(recipe, guide, _GUIDE_WIDTH, 1) if guide else None
        self.widths[max(self.widths)] += _GUIDE_WIDTH * bool(guide)
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN))
        self.register_buffer("std", torch.tensor(IMAGENET_STD))

    def fix(self, stride: int) -> None:
        """Freeze the layers up to the map of this stride, with their batch norm statistics."""
        names = [name for name, _ in self.body.named_children()]
        last = [stage.name for stage in self.body.stages if stage.stride <= stride][-1]
        self.steady = names[: names.index(last) + 1]
        for name in self.steady:
            self.body.get_submodule(name).requires_grad_(False).eval()

    def keep_statistics(self) -> None:
        """Freeze the batch norm statistics of the whole backbone."""
        self.steady = [name for name, _ in self.body.named_children()]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self.steady:
            self.body.get_submodule(name).eval()
        return self

    def forward(self, images: Tensor, guide: Tensor | None = None) -> Maps:
        pixels = standardise(images.expand(-1, 3, -1, -1), self.mean, self.std)
        strides = (stage.stride for stage in self.body.stages)
        maps = dict(zip(strides, self.body.forward_stages(pixels), strict=True))
        last = maps[max(maps)]
        if self.guide is None:
            return maps | {max(maps): self.dropout(last)}
        hints = bilinear(self.guide(self.dropout(guide)), last.shape[2:])
        return maps | {max(maps): torch.cat([last, hints], 1)}


class UNetDecoder(nn.Module):
    """A U-Net's decoder, with skip connections.

    Each step doubles the map by a transposed convolution, and joins the trunk's of that size.

    It ends at the stride nearest to ``finest`` that the trunk has. A step has ``depth``
    convolutions, of ``least`` channels or more.
    """

    def __init__(
        self, widths: dict[int, int], finest: int, recipe: Recipe, depth: int = 1, least: int = 0
    ) -> None:
        super().__init__()
        self.strides = sorted((s for s in widths if s >= min(finest, max(widths))), reverse=True)
        ups = {stride: max(_WIDTHS[min(stride, max(_WIDTHS))], least) for stride in self.strides}
        top = self.strides[0]
        self.stride, self.width = self.strides[-1], ups[self.strides[-1]]
        self.top = _convolutions(recipe, widths[top], ups[top], (1, 3))
        steps = list(pairwise(self.strides))
        self.ups = nn.ModuleList(nn.ConvTranspose2d(ups[a], ups[b], 2, 2) for a, b in steps)
        self.merges = nn.ModuleList(
            _convolutions(recipe, ups[b] + widths[b], ups[b], (3,) * depth) for _, b in steps
        )

    def forward(self, maps: Maps) -> Tensor:
        x = self.top(maps[self.strides[0]])
        for stride, up, merge in zip(self.strides[1:], self.ups, self.merges, strict=True):
            skip = maps[stride]
            x = merge(torch.cat([up(x)[:, :, : skip.shape[2], : skip.shape[3]], skip], 1))
        return x


def _convolutions(recipe: Recipe, inputs: int, width: int, kernels: Sequence[int]) -> nn.Module:
    return nn.Sequential(
        *(
            conv_block(recipe, width if place else inputs, width, k)
            for place, k in enumerate(kernels)
        )
    )


def bilinear(maps: Tensor, size: Sequence[int]) -> Tensor:
    """``maps`` [n, c, h, w] resized to ``size``."""
    if maps.requires_grad and not maps.is_cpu:
        return bilinear_by_products(maps, size)
    return F.interpolate(maps, size, mode="bilinear")


def bilinear_by_products(maps: Tensor, size: Sequence[int]) -> Tensor:
    """As a matrix for each side, since a GPU adds ``interpolate``'s gradients in no fixed order."""
    if tuple(size) == maps.shape[2:]:
        return maps
    down, across = (
        F.interpolate(torch.eye(before, device=maps.device)[None], after, mode="linear")[0]
        for before, after in zip(maps.shape[2:], size, strict=True)
    )
    return (down.T @ (maps @ across)).to(maps.dtype)


def centres(rows: int, columns: int, stride: float, device: torch.device) -> Tensor:
    """[rows × columns, 2]: the x and y of each cell's centre, in pixels."""
    y, x = (stride * (torch.arange(n, device=device) + 0.5) for n in (rows, columns))
    return torch.cartesian_prod(y, x).flip(1)


def output(inputs: int, outputs: int) -> nn.Conv2d:
    """A 1×1 convolution as an output layer, whose outputs start near zero."""
    layer = nn.Conv2d(inputs, outputs, 1)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer
