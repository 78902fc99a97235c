"""What every convolutional architecture is made of: a convolution with its normalisation and
activation, a pooling layer, and a backbone that publishes its stages."""

from collections import OrderedDict
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rung.nets.parts import activation, initialise, normalisation
from rung.settings import Recipe


@dataclass(frozen=True)
class Stage:
    """One of a backbone's feature maps."""

    name: str  # of the backbone's child that ends the stage
    channels: int
    stride: int  # pixels of the image from one cell of the feature map to the next


class Backbone(nn.Module):
    """Layers applied in order, from images to a feature map. Some of them end a stage."""

    def __init__(self) -> None:
        super().__init__()
        self.stages: tuple[Stage, ...] = ()

    def add_stage(self, name: str, module: nn.Module, channels: int, step: int) -> None:
        """Append a module whose output is ``step`` times coarser than the last stage's."""
        self.add_module(name, module)
        stride = step * (self.stages[-1].stride if self.stages else 1)
        self.stages += (Stage(name, channels, stride),)

    def forward(self, images: Tensor) -> Tensor:
        for layer in self.children():
            images = layer(images)
        return images

    def forward_stages(self, images: Tensor) -> list[Tensor]:
        """One feature map for each of ``stages``, the finest first."""
        ends = {stage.name for stage in self.stages}
        maps = []
        for name, layer in self.named_children():
            images = layer(images)
            if name in ends:
                maps.append(images)
        return maps


def conv_block(
    recipe: Recipe,
    inputs: int,
    outputs: int,
    kernel: int,
    stride: int = 1,
    *,
    padding: int | None = None,
    groups: int = 1,
    linear: bool = False,
    capped: bool = False,
    pool: nn.Module | None = None,
) -> nn.Sequential:
    """A convolution, then the recipe's normalisation and activation in the recipe's order.

    Padding is "same" unless it is given. A ``linear`` unit has no activation, and a ``capped``
    one turns ReLU into ReLU6. ``pool`` comes straight after the convolution.
    """
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    if padding is None and kernel % 2 == 0:
        layers["pad"] = nn.ZeroPad2d((kernel // 2 - 1, kernel // 2, kernel // 2 - 1, kernel // 2))
        padding = 0
    normalised = recipe.norm != "none"
    norm_first = normalised and (linear or recipe.norm_position == "before")
    layers["conv"] = nn.Conv2d(
        inputs,
        outputs,
        kernel,
        stride,
        kernel // 2 if padding is None else padding,
        groups=groups,
        bias=not norm_first,  # the normalisation brings its own
    )
    initialise(layers["conv"], recipe.init)
    if pool is not None:
        layers["pool"] = pool
    if norm_first:
        layers["norm"] = normalisation(recipe, outputs, spatial=True)
    if not linear:
        layers["act"] = nn.ReLU6() if capped and recipe.activation == "relu" else activation(recipe)
    if normalised and not norm_first:
        layers["norm"] = normalisation(recipe, outputs, spatial=True)
    return nn.Sequential(layers)


@torch.no_grad()
def damp(last: nn.Sequential) -> None:
    """Start the ``last`` unit of a residual branch at a tenth of its usual output.

    A deep net then begins close to its shortcuts, and trains at once (Goyal et al., 2017,
    "Accurate, Large Minibatch SGD"). A tenth, unlike their zero, lets the first gradient through.
    """
    last[-1].get_parameter("weight").mul_(0.1)


def pooling(recipe: Recipe, step: int = 2, *, padded: bool = True) -> nn.Module:
    """The recipe's pooling, which halves the side, rounding up if ``padded``; none at step 1."""
    if step == 1:
        return nn.Identity()
    if recipe.pooling == "overlapping":
        return nn.MaxPool2d(3, 2, padding=int(padded))
    if recipe.pooling == "mean":
        return nn.AvgPool2d(2, ceil_mode=padded)
    return nn.MaxPool2d(2, ceil_mode=padded)


def dropout_rate(recipe: Recipe) -> float:
    """The share dropped outside the head's hidden layers: of a list for those, the largest."""
    return max(recipe.dropout, default=0.0) if isinstance(recipe.dropout, tuple) else recipe.dropout


def halvings(size: int) -> int:
    """How often a side can be halved, rounding up, and still be 2 cells across.

    On a single cell a 3×3 kernel wastes eight of its weights, and batch norm has nothing to
    measure in a batch of one.
    """
    return max(0, (size - 1).bit_length() - 1)


def five_steps(size: int) -> list[int]:
    """The five strides of 2 in an ImageNet architecture, with early ones at 1 for small images."""
    skipped = (1, 0, 2, 3, 4)[: max(0, 5 - halvings(size))]
    return [1 if place in skipped else 2 for place in range(5)]


def standardise(images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """Images centred and scaled by channel, in the memory order that convolves fastest.

    The activations inherit that order, so the weights can stay contiguous, as safetensors needs.
    """
    images = (images - mean[:, None, None]) / std[:, None, None]
    return images if images.is_mps else images.to(memory_format=torch.channels_last)
