"""The layers that audio networks share: a loudness scale, a convolutional stem and a TCN."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.nets.dense import per_layer
from rung.nets.parts import activation, initialise, normalisation
from rung.nets.text.dropout import Dropout
from rung.settings import Recipe

RANGE, FAINTEST_PEAK = 60.0, -45.0
"""The decibels below the peak that are heard. Nothing fainter is taken for a peak."""
_KERNEL = 3


def relative_loudness(levels: Tensor, peak: Tensor) -> Tensor:
    """Scale decibels to 0 for silence and 3 at the peak, however loud the recording."""
    return (levels - peak.clamp(min=FAINTEST_PEAK) + RANGE).clamp(min=0) * (3 / RANGE)


class ConvBlock(nn.Sequential):
    """A convolution, normalisation and activation on [n, channels, bands, frames].

    A ``causal`` one sees only the past.
    """

    def __init__(self, convolution: nn.Conv2d, recipe: Recipe, causal: bool) -> None:
        norm = normalisation(recipe, convolution.out_channels, spatial=True)
        initialise(convolution, recipe.init)
        super().__init__(convolution, norm, activation(recipe))
        self.span = (_KERNEL - 1) * convolution.dilation[1]
        self.causal = causal

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(F.pad(x, (self.span, 0)) if self.causal else x)


class ConvStem(nn.Module):
    """2D convolutions that downsample a spectrogram to a sequence of features.

    Each convolution halves the bands, and the first ``halvings`` halve the frames as well.

    A voice of another pitch is much the same picture moved up or down, which they share weights
    across. The result is [n, width, 1, frames].
    """

    def __init__(self, mels: int, width: int, halvings: int, recipe: Recipe, causal: bool) -> None:
        super().__init__()
        layers, inputs = [], 1
        self.stride, self.reach = 1, 0
        for place, outputs in enumerate(recipe.channels):
            stride = 2 if place < halvings else 1
            padding = (1, 0 if causal else 1)
            convolution = nn.Conv2d(inputs, outputs, _KERNEL, (2, stride), padding, bias=False)
            layers.append(ConvBlock(convolution, recipe, causal))
            self.reach += (_KERNEL - 1) * self.stride
            inputs, mels, self.stride = outputs, -(-mels // 2), self.stride * stride
        self.layers = nn.Sequential(*layers)
        self.joined = ConvBlock(nn.Conv2d(inputs * mels, width, 1, bias=False), recipe, False)

    def forward(self, loudness: Tensor) -> Tensor:
        x = self.layers(loudness[:, None].contiguous(memory_format=torch.channels_last))
        return self.joined(x.flatten(1, 2)[:, :, None])

    def frames(self, frames: Tensor) -> Tensor:
        """The output's length for inputs of so many ``frames``."""
        return (frames + self.stride - 1) // self.stride


class TCN(nn.Module):
    """A temporal convolutional network.

    Residual convolutions along time, each of which reaches twice as far as the one before.
    """

    def __init__(self, widths: Sequence[int], recipe: Recipe, causal: bool) -> None:
        super().__init__()
        self.layers, self.reach = nn.ModuleList(), 0
        for place, (inputs, outputs) in enumerate(zip([widths[0], *widths], widths, strict=False)):
            apart = 2 ** (place % 5)
            padding = (0, 0 if causal else apart)
            convolution = nn.Conv2d(
                inputs, outputs, (1, _KERNEL), 1, padding, (1, apart), bias=False
            )
            self.layers.append(ConvBlock(convolution, recipe, causal))
            self.reach += (_KERNEL - 1) * apart
        self.dropouts = nn.ModuleList(map(Dropout, per_layer(recipe, "dropout")))

    def forward(self, x: Tensor) -> Tensor:
        for layer, dropout in zip(self.layers, self.dropouts, strict=True):
            change = dropout(layer(x))
            x = x + change if change.shape == x.shape else change
        return x
