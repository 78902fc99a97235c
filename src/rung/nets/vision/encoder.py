"""Encoders: pretrained networks without their heads, which turn an image into a vector."""

import re
from itertools import groupby
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from rung.nets.summary import summarise
from rung.nets.vision.architectures import ARCHITECTURES
from rung.nets.vision.blocks import standardise
from rung.settings import Recipe

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BT601_LUMA = (0.299, 0.587, 0.114)

# The start of a parameter's name that says which repeated block it lies in, as in `layer3.1`,
# `layers.7` or `encoder.stages.2.layers.4`.
_BLOCK = re.compile(r".*?\.\d+(\.(layers|blocks)\.\d+)?(?=\.)")


class Encoder(nn.Module):
    """The base of pretrained image encoders.

    It maps grey or colour images [n, 1 or 3, side, side], in 0 to 1, to features [n, width].

    ``config`` is plain JSON, from which ``build_encoder`` makes the same shapes again. Its
    ``colours``, if any, says that the network takes ``bgr`` or ``grey`` pixels.
    ``revision`` is the commit on the Hub that its weights came from.
    """

    mean: Tensor  # [3]
    std: Tensor  # [3]

    def __init__(self, config: dict[str, Any], width: int) -> None:
        super().__init__()
        self.config = config
        self.width = width
        self.revision: str | None = None
        self.fixed_statistics = False
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN))
        self.register_buffer("std", torch.tensor(IMAGENET_STD))

    def forward(self, images: Tensor) -> Tensor:
        return self.features(self.preprocess(images))

    def preprocess(self, images: Tensor) -> Tensor:
        """Images in 0 to 1 as the network was trained to take them."""
        images, colours = images.expand(-1, 3, -1, -1), self.config.get("colours")
        if colours == "grey":
            grey = sum(share * images[:, [channel]] for channel, share in enumerate(_BT601_LUMA))
            return standardise(cast(Tensor, grey), self.mean[:1], self.std[:1])
        pixels = standardise(images, self.mean, self.std)
        return pixels.flip(1) if colours == "bgr" else pixels

    def features(self, pixels: Tensor) -> Tensor:
        """The features of preprocessed images, in float32 even under mixed precision."""
        raise NotImplementedError

    def fit_size(self, size: int) -> int:
        """The side nearest to ``size`` that this encoder can use."""
        raise NotImplementedError

    def load(self, weights: dict[str, Tensor]) -> None:
        """Take weights as their publisher names them. Raises RuntimeError if they do not fit."""
        raise NotImplementedError

    def blocks(self) -> list[list[nn.Parameter]]:
        """The parameters in order of depth: the stem's, each block's, then any last layer's."""

        def block(named: tuple[str, nn.Parameter]) -> str:
            return match[0] if (match := _BLOCK.match(named[0])) else ""

        return [[p for _, p in run] for _, run in groupby(self.named_parameters(), block)]

    def freeze(self, share: float) -> None:
        """Freeze the earliest ``share`` of the blocks for fine-tuning.

        Batch norm keeps the statistics that it has, which a few small batches would spoil.
        """
        blocks = self.blocks()
        for place, block in enumerate(blocks):
            for parameter in block:
                parameter.requires_grad_(place >= round(share * len(blocks)))
        self.fixed_statistics = True
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.fixed_statistics:
            for module in self.modules():
                if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                    module.eval()
        return self

    def operations(self, size: int) -> int:
        """Multiply-adds for one image, at the usable side nearest to ``size``."""
        side = self.fit_size(size)
        image = self.mean.new_zeros(1, 3, side, side)
        return sum(layer.operations for layer in summarise(self, (image,)))


class ResNetEncoder(Encoder):
    """A ResNet whose features are the mean of each channel in its last two stages.

    The last alone is more particular to ImageNet's classes, and transfers less well.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        architecture = ARCHITECTURES[config["model"]]
        body = architecture.backbone(Recipe(**architecture.defaults), 3, architecture.size)
        super().__init__(config, sum(stage.channels for stage in body.stages[-2:]))
        self.body = body

    def features(self, pixels: Tensor) -> Tensor:
        return pooled_maps(self.body.forward_stages(pixels)[-2:])

    def fit_size(self, size: int) -> int:
        return max(size, self.body.stages[-1].stride)

    def load(self, weights: dict[str, Tensor]) -> None:
        self.body.load_state_dict({k: v for k, v in weights.items() if not k.startswith("fc.")})


def pooled_maps(maps: list[Tensor]) -> Tensor:
    """Global average pooling of each feature map, concatenated."""
    return torch.cat([x.float().mean((2, 3)) for x in maps], dim=1)


def pooled_tokens(tokens: Tensor, first_patch: int = 1) -> Tensor:
    """The class token beside the mean of the patch tokens, from tokens [n, count, width]."""
    tokens = tokens.float()
    return torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], dim=1)


def nearest_multiple(size: int, step: int) -> int:
    return max(1, (size + step // 2) // step) * step
