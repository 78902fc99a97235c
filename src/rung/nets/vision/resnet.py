"""ResNets: each block learns a correction to its input, so that depth does no harm.

He et al., 2016, "Deep Residual Learning for Image Recognition". A bottleneck strides in its 3×3
convolution, and parameters are named as in timm, so that timm's weights load as they are.
"""

from collections.abc import Iterator

from torch import Tensor, nn

from rung.nets.parts import activation
from rung.nets.vision.blocks import Backbone, conv_block, damp, five_steps, pooling
from rung.settings import Recipe


class Residual(nn.Module):
    """A residual block, basic or bottleneck.

    Two 3×3 convolutions, or a 3×3 between two 1×1s that narrow and widen the map fourfold.
    """

    def __init__(
        self, recipe: Recipe, inputs: int, outputs: int, stride: int, bottleneck: bool
    ) -> None:
        super().__init__()
        if bottleneck:
            narrow = outputs // 4
            units = [
                conv_block(recipe, inputs, narrow, 1),
                conv_block(recipe, narrow, narrow, 3, stride),
                conv_block(recipe, narrow, outputs, 1, linear=True),
            ]
        else:
            units = [
                conv_block(recipe, inputs, outputs, 3, stride),
                conv_block(recipe, outputs, outputs, 3, linear=True),
            ]
        damp(units[-1])
        self.branch = []
        for number, layers in enumerate(units, 1):
            for name, layer in _timm_names(layers, number):
                self.add_module(name, layer)
                self.branch.append(name)
        reshapes = stride > 1 or inputs != outputs
        shortcut = conv_block(recipe, inputs, outputs, 1, stride, linear=True) if reshapes else ()
        self.downsample = nn.Sequential(*shortcut)
        self.act = activation(recipe)

    def forward(self, x: Tensor) -> Tensor:
        correction = x
        for name in self.branch:
            correction = getattr(self, name)(correction)
        return self.act(correction + self.downsample(x))


def resnet(
    depths: tuple[int, ...], bottleneck: bool, recipe: Recipe, channels: int, size: int
) -> Backbone:
    """Build a ResNet's backbone, with so many blocks in each of its four stages."""
    first, *steps = five_steps(size)
    net = Backbone()
    *stem, last = _timm_names(conv_block(recipe, channels, 64, 7, first), 1)
    for name, layer in stem:
        net.add_module(name, layer)
    net.add_stage(*last, 64, first)
    net.add_module("maxpool", pooling(recipe, steps[0]))
    channels = 64
    for place, (depth, step) in enumerate(zip(depths, steps, strict=True)):
        width = (256 if bottleneck else 64) * 2**place
        stage = nn.Sequential(Residual(recipe, channels, width, step if place else 1, bottleneck))
        stage.extend(Residual(recipe, width, width, 1, bottleneck) for _ in range(depth - 1))
        net.add_stage(f"layer{place + 1}", stage, width, step)
        channels = width
    return net


def _timm_names(layers: nn.Sequential, number: int) -> Iterator[tuple[str, nn.Module]]:
    for name, layer in layers.named_children():
        yield f"{'bn' if name == 'norm' else name}{number}", layer
