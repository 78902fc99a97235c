"""MobileNet and EfficientNet: networks of depthwise separable convolutions.

Those filter each channel alone and then mix the channels with a 1×1 convolution, for about a ninth
of the work.
"""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from rung.nets.parts import activation, initialise
from rung.nets.vision.blocks import Backbone, conv_block, damp, five_steps
from rung.settings import Recipe

# For each resolution, its runs of blocks as (expansion, kernel, channels, repeats).
Plan = Sequence[Sequence[tuple[int, int, int, int]]]
MOBILENET_V2: Plan = (
    ((1, 3, 16, 1),),
    ((6, 3, 24, 2),),
    ((6, 3, 32, 3),),
    ((6, 3, 64, 4), (6, 3, 96, 3)),
    ((6, 3, 160, 3), (6, 3, 320, 1)),
)
EFFICIENTNET_B0: Plan = (
    ((1, 3, 16, 1),),
    ((6, 3, 24, 2),),
    ((6, 5, 40, 2),),
    ((6, 3, 80, 3), (6, 5, 112, 3)),
    ((6, 5, 192, 4), (6, 3, 320, 1)),
)
# EfficientNet's α, β and γ. As αβ²γ² is about 2, each step of φ doubles the work.
DEPTH, WIDTH, RESOLUTION = 1.2, 1.1, 1.15


class SqueezeExcite(nn.Module):
    """Gates each channel by the means of all (Hu et al., 2018, "Squeeze-and-Excitation")."""

    def __init__(self, recipe: Recipe, channels: int, narrow: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Linear(channels, narrow),
            activation(recipe),
            nn.Linear(narrow, channels),
            nn.Sigmoid(),
        )
        initialise(self.gate, recipe.init)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.mean((2, 3)))[:, :, None, None]


class InvertedResidual(nn.Module):
    """An inverted residual block (MBConv).

    Widen, filter each channel, and narrow with no activation. The shortcut joins narrow ends.
    """

    def __init__(
        self,
        recipe: Recipe,
        inputs: int,
        outputs: int,
        kernel: int,
        stride: int,
        expansion: int,
        excite: bool,
    ) -> None:
        super().__init__()
        wide = inputs * expansion
        self.shortcut = stride == 1 and inputs == outputs
        self.branch = nn.Sequential()
        if expansion > 1:
            self.branch.append(conv_block(recipe, inputs, wide, 1, capped=True))
        self.branch.append(conv_block(recipe, wide, wide, kernel, stride, groups=wide, capped=True))
        if excite:
            self.branch.append(SqueezeExcite(recipe, wide, inputs // 4))
        projection = conv_block(recipe, wide, outputs, 1, linear=True)
        if self.shortcut:
            damp(projection)
        self.branch.append(projection)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x) if self.shortcut else self.branch(x)


def mobilenet_v1(recipe: Recipe, channels: int, size: int) -> Backbone:
    """Howard et al., 2017, "MobileNets", table 1."""
    stages = ((64, 1), (128, 2), (256, 2), (512, 6), (1024, 2))
    net = Backbone()
    for number, ((width, depth), step) in enumerate(zip(stages, five_steps(size), strict=True), 1):
        stage, stride = nn.Sequential(), step
        if number == 1:
            stage.append(conv_block(recipe, channels, 32, 3, stride, capped=True))
            channels, stride = 32, 1
        for _ in range(depth):
            stage.append(
                conv_block(recipe, channels, channels, 3, stride, groups=channels, capped=True)
            )
            stage.append(conv_block(recipe, channels, width, 1, capped=True))
            channels, stride = width, 1
        net.add_stage(f"stage{number}", stage, width, step)
    return net


def mobilenet_v2(recipe: Recipe, channels: int, size: int) -> Backbone:
    """Sandler et al., 2018, "MobileNetV2: Inverted Residuals and Linear Bottlenecks", table 2."""
    return _inverted(recipe, channels, size, MOBILENET_V2, phi=0, excite=False)


def efficientnet(recipe: Recipe, channels: int, size: int) -> Backbone:
    """Tan and Le, 2019, "EfficientNet": B0 of table 1, made α^φ deeper and β^φ wider."""
    return _inverted(recipe, channels, size, EFFICIENTNET_B0, phi=recipe.compound, excite=True)


def _inverted(
    recipe: Recipe, channels: int, size: int, plan: Plan, phi: float, excite: bool
) -> Backbone:
    net = Backbone()
    for number, (runs, step) in enumerate(zip(plan, five_steps(size), strict=True), 1):
        stage, stride = nn.Sequential(), step
        if number == 1:
            stage.append(conv_block(recipe, channels, _widen(32, phi), 3, stride, capped=True))
            channels, stride = _widen(32, phi), 1
        for expansion, kernel, base, repeats in runs:
            width = _widen(base, phi)
            for _ in range(math.ceil(repeats * DEPTH**phi)):
                stage.append(
                    InvertedResidual(recipe, channels, width, kernel, stride, expansion, excite)
                )
                channels, stride = width, 1
        if number == len(plan):
            stage.append(conv_block(recipe, channels, _widen(1280, phi), 1, capped=True))
            channels = _widen(1280, phi)
        net.add_stage(f"stage{number}", stage, channels, step)
    return net


def _widen(channels: int, phi: float) -> int:
    """``channels`` times β^φ, to the nearest multiple of 8 that is not a tenth too few."""
    exact = channels * WIDTH**phi
    rounded = int(exact + 4) // 8 * 8
    return rounded + 8 if rounded < 0.9 * exact else rounded
