"""Straight stacks of convolutions and pooling: LeNet-5, AlexNet, VGG-16, NiN and ``cnn``."""

from itertools import groupby, pairwise

from torch import nn

from rung.core.errors import RungError, shell_quote
from rung.nets.vision.blocks import Backbone, conv_block, dropout_rate, halvings, pooling
from rung.settings import Recipe


def lenet5(recipe: Recipe, channels: int, size: int) -> Backbone:
    """Build LeNet-5's backbone.

    LeCun et al., 1998, "Gradient-Based Learning Applied to Document Recognition".

    Every map feeds every map of the next layer, and pooling has no weights. Images smaller
    than the paper's 32 pixels are padded, as its digits were.
    """
    net = Backbone()
    first = conv_block(recipe, channels, 6, 5, padding=2 if size < 32 else 0)
    net.add_stage("stage1", nn.Sequential(first, pooling(recipe)), 6, 2)
    second = conv_block(recipe, 6, 16, 5, padding=0)
    net.add_stage("stage2", nn.Sequential(second, pooling(recipe)), 16, 2)
    return net


def alexnet(recipe: Recipe, channels: int, size: int) -> Backbone:
    """Build AlexNet's backbone.

    Krizhevsky et al., 2012, "ImageNet Classification with Deep Convolutional Neural Networks".

    Three layers are split into the paper's two groups. Local response normalisation is left out.
    """
    stride = _first_stride(size)
    kernel = {1: 5, 2: 7, 4: 11}[stride]
    stages = (
        (96, 2 * stride, [conv_block(recipe, channels, 96, kernel, stride, padding=2)]),
        (256, 2, [conv_block(recipe, 96, 256, 5, groups=2)]),
        (
            256,
            2,
            [
                conv_block(recipe, 256, 384, 3),
                conv_block(recipe, 384, 384, 3, groups=2),
                conv_block(recipe, 384, 256, 3, groups=2),
            ],
        ),
    )
    net = Backbone()
    for number, (width, step, units) in enumerate(stages, 1):
        stage = nn.Sequential(*units, pooling(recipe, padded=False))
        net.add_stage(f"stage{number}", stage, width, step)
    return net


def vgg16(recipe: Recipe, channels: int, size: int) -> Backbone:
    """Build VGG-16's backbone.

    Simonyan and Zisserman, 2015, "Very Deep Convolutional Networks", configuration D.
    """
    net = Backbone()
    for number, (width, depth) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)), 1):
        units = [
            conv_block(recipe, inputs, width, 3) for inputs in [channels] + [width] * (depth - 1)
        ]
        step = 2 if number <= halvings(size) else 1
        net.add_stage(f"stage{number}", nn.Sequential(*units, pooling(recipe, step)), width, step)
        channels = width
    return net


def nin(recipe: Recipe, channels: int, size: int) -> Backbone:
    """Build the backbone of Network in Network (NiN).

    Lin et al., 2014, "Network in Network", as for CIFAR-10: each convolution is followed by 1×1
    convolutions, a small dense net that slides over the map.

    The last of them, which has one channel for each class, commutes with the global mean and
    so is the head's linear layer.
    """
    stages = ((5, (192, 160, 96)), (5, (192, 192, 192)), (3, (192, 192)))
    net = Backbone()
    stride = _first_stride(size)
    for number, (kernel, widths) in enumerate(stages, 1):
        stage = nn.Sequential(conv_block(recipe, channels, widths[0], kernel, stride))
        stage.extend(conv_block(recipe, *pair, 1) for pair in pairwise(widths))
        if number < len(stages):
            stage.extend([pooling(recipe), nn.Dropout(dropout_rate(recipe))])
            stride *= 2
        net.add_stage(f"stage{number}", stage, widths[-1], stride)
        channels, stride = widths[-1], 1
    return net


def mlp(recipe: Recipe, channels: int, size: int) -> Backbone:
    """Build a backbone with no convolution at all: the dense layers read the pixels."""
    net = Backbone()
    net.add_stage("pixels", nn.Identity(), channels, 1)
    return net


def cnn(recipe: Recipe, channels: int, size: int) -> Backbone:
    """Build a plain CNN, with one convolution for each of ``recipe.channels``.

    A run of equal counts is one stage, which ends in pooling while the map is large enough.

    A maximum is taken before the normalisation and the activation, which then have a quarter
    of the work. A mean is taken after them, since before them it would only blur the kernel.
    """
    if not recipe.channels:
        example = shell_quote("channels=[24, 48, 64]")
        raise RungError(f"`cnn` needs at least one convolution. Use --set {example}.")
    padding = 0 if recipe.padding == "valid" else None
    net = Backbone()
    side = size
    for number, (width, run) in enumerate(groupby(recipe.channels), 1):
        depth = len(list(run))
        stage = nn.Sequential()
        for place in range(1, depth + 1):
            side = _convolved_side(recipe, side, size)
            pool = pooling(recipe) if place == depth and halvings(side) else None
            early = None if recipe.pooling == "mean" else pool
            shape = (channels, width, recipe.kernel, recipe.stride)
            stage.append(conv_block(recipe, *shape, padding=padding, pool=early))
            channels = width
        if pool is not None:
            side = (side + 1) // 2
            if early is None:
                stage.append(pool)
        step = recipe.stride**depth * (1 if pool is None else 2)
        net.add_stage(f"stage{number}", stage, width, step)
    return net


def _convolved_side(recipe: Recipe, side: int, size: int) -> int:
    span = recipe.kernel if recipe.padding == "valid" else 1
    result = (side - span) // recipe.stride + 1
    if result < 1:
        raise RungError(
            f"Images of {size} pixels shrink to {side} inside `cnn`, too few for a kernel of "
            f"{recipe.kernel}. Use --set padding=same, fewer `channels` or a larger `image_size`."
        )
    if result == 1 and recipe.norm == "instance":
        raise RungError(
            f"Images of {size} pixels shrink to one cell inside `cnn`, which instance norm cannot "
            "normalise. Use --set norm=group, fewer `channels` or a larger `image_size`."
        )
    return result


def _first_stride(size: int) -> int:
    return 4 if size >= 96 else 2 if size >= 48 else 1
