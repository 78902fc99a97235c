"""GoogLeNet: each block tries several kernel sizes side by side, behind 1×1 bottlenecks.

Szegedy et al., 2015, "Going Deeper with Convolutions", table 1. The two auxiliary classifiers
and local response normalisation are left out.
"""

import torch
from torch import Tensor, nn

from rung.nets.vision.blocks import Backbone, conv_block, five_steps, pooling
from rung.settings import Recipe

# Channels of the 1×1, the 3×3's bottleneck, the 3×3, the 5×5's bottleneck, the 5×5 and the pool.
STAGES = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)


class Inception(nn.Module):
    """An Inception block: 1×1, 3×3, 5×5 and pooling branches, concatenated."""

    def __init__(self, recipe: Recipe, inputs: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        pointwise, before_three, three, before_five, five, pooled = widths
        self.outputs = pointwise + three + five + pooled
        self.one = conv_block(recipe, inputs, pointwise, 1)
        self.three = nn.Sequential(
            conv_block(recipe, inputs, before_three, 1), conv_block(recipe, before_three, three, 3)
        )
        self.five = nn.Sequential(
            conv_block(recipe, inputs, before_five, 1), conv_block(recipe, before_five, five, 5)
        )
        self.pooled = nn.Sequential(nn.MaxPool2d(3, 1, 1), conv_block(recipe, inputs, pooled, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.children()], dim=1)


def inception(recipe: Recipe, channels: int, size: int) -> Backbone:
    """Build GoogLeNet's backbone."""
    first, second, *steps = five_steps(size)
    net = Backbone()
    net.add_stage("stage1", conv_block(recipe, channels, 64, 7, first), 64, first)
    stem = nn.Sequential(
        pooling(recipe, second), conv_block(recipe, 64, 64, 1), conv_block(recipe, 64, 192, 3)
    )
    net.add_stage("stage2", stem, 192, second)
    channels = 192
    for number, (step, blocks) in enumerate(zip(steps, STAGES, strict=True), 3):
        stage = nn.Sequential(pooling(recipe, step))
        for widths in blocks:
            block = Inception(recipe, channels, widths)
            stage.append(block)
            channels = block.outputs
        net.add_stage(f"stage{number}", stage, channels, step)
    return net
