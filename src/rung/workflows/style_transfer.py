"""Style transfer: descend on a picture's pixels until a frozen net finds in it the content of one
image and the Gram matrices of another (Gatys et al., 2016, "Image Style Transfer Using
Convolutional Neural Networks").

Through a ResNet the plain recipe is faint and checkered. So the picture starts in the style's
colours, grows from coarse to fine, shifts against the net's strides at each step, and has its Gram
matrices compared after a partial whitening.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rung.core.errors import RungError, listing
from rung.core.progress import advance
from rung.nets.vision.style import StyleFeatures
from rung.settings import Recipe
from rung.settings.style import Styling
from rung.training.batches import ShuffledBatches
from rung.training.loop import Learner, Update, train_steps
from rung.training.rng import derive_seed

STRIDE = 16
COARSEST = 192
OCTAVES = 4
WHITENING = 0.45
# What a weight of 1 comes to beside the style loss, chosen by eye with resnet18.
CONTENT, LAYOUT, VARIATION, GAMUT = 0.45, 0.8, 6.0, 5.0
STYLE = {"resnet50": 0.25}  # At full strength, its style drowns the content.
RECIPE = Recipe(optimizer="adam", learning_rate=0.03, beta2=0.99, precision="float32")


@dataclass(frozen=True, eq=False)
class Painting:
    """The result of a style transfer."""

    pixels: Tensor  # [1, 3, height, width], in 0 to 1
    steps: int  # fewer than were asked for, after Ctrl-C
    losses: dict[str, float]  # of the last step, weighted


def paint(
    net: StyleFeatures, content: Tensor, style: Tensor, options: Styling, device: str
) -> Painting:
    """Optimise a picture towards the content of one image and the style of another.

    Both pictures are [1, 3, height, width], in 0 to 1. The result has the content's shape.
    """
    _check_layers(net, options.layer_weights)
    content = match_colours(content, style)
    net.to(device)
    done = 0
    canvas: Canvas | None = None
    last: Update | None = None
    try:
        for scale, steps in levels(options.size, options.steps):
            shape = scale_shape(content.shape[2:], scale)
            start = resize_picture(content if canvas is None else canvas.picture(), shape)
            canvas = Canvas(start, style)
            subject = resize_picture(content, shape).to(device)
            manner = resize_picture(style, scale_shape(style.shape[2:], scale)).to(device)
            objective = StyleTransferLoss(net, canvas, subject, manner, options)
            for update in train_steps(_learner(objective, steps, options.seed, done, device)):
                last, done = update, done + 1
                if not update.loss.isfinite():
                    raise RungError(
                        f"The loss is not finite, so the weights of {net.name} are damaged or far "
                        "too large. Give other --weights."
                    )
                advance("Painting", done, options.steps)
    except KeyboardInterrupt:
        if last is None:
            raise
    finally:
        advance("Painting", options.steps, options.steps)
    assert canvas is not None and last is not None
    losses = {name: loss.item() for name, loss in last.losses.items()}
    return Painting(resize_picture(canvas.picture(), content.shape[2:]), done, losses)


def levels(size: int, steps: int) -> list[tuple[float, int]]:
    """The scale and steps of each level. Each has twice the pixels of the one before."""
    count = min(steps, max(3, 1 + round(2 * math.log2(size / COARSEST))))
    return [(2 ** ((k + 1 - count) / 2), (steps + k) // count) for k in range(count)]


class Canvas(nn.Module):
    """The pixels, as a start plus changes at several resolutions.

    Adam moves all its parameters about equally far, which on bare pixels makes noise. Here a step
    also moves whole patches, and mostly along the axes on which the style's colours vary.
    """

    start: Tensor  # [1, 3, height, width]
    palette: Tensor  # [3, 3]

    def __init__(self, start: Tensor, style: Tensor) -> None:
        super().__init__()
        spread = _power(_cells(style).T.cov(correction=0), 0.5, floor=1e-5)
        self.register_buffer("start", start)
        self.register_buffer("palette", spread / spread.norm(dim=0).max())
        self.changes = nn.ParameterList(
            torch.zeros(1, 3, *scale_shape(start.shape[2:], 0.5**octave))
            for octave in reversed(range(OCTAVES))
        )

    def forward(self) -> Tensor:
        change, *finer = self.changes
        for detail in finer:
            change = detail + functional.interpolate(change, detail.shape[2:], mode="bilinear")
        return self.start + torch.einsum("ij,njhw->nihw", self.palette, change)

    def picture(self) -> Tensor:
        return self().detach().clamp(0, 1).cpu()


class StyleDistance(nn.Module):
    """How far a map's Gram matrix is from ``target``, as a share of the target's norm.

    A few strong directions fill a ResNet's Gram matrix, and the strokes lie in the weak ones, which
    whitening lifts. The norm is not squared, so that a layer pulls as hard when it is nearly right.
    """

    target: Tensor  # [channels, channels]
    lens: Tensor  # [channels, channels]

    def __init__(self, target: Tensor) -> None:
        super().__init__()
        unit = target.diagonal().mean().clamp_min(1e-12)
        ridge = 0.05 * torch.eye(len(target), device=target.device)
        lens = _power((target / unit).nan_to_num() + ridge, -WHITENING / 2, floor=0.05)
        self.register_buffer("target", target)
        self.register_buffer("lens", lens / (lens @ target @ lens).norm().clamp_min(1e-12).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        return (self.lens @ (gram(features) - self.target) @ self.lens).norm()


class StyleTransferLoss(nn.Module):
    """The objective. Its batch is one shift of the picture, and only the canvas learns."""

    def __init__(
        self, net: StyleFeatures, canvas: Canvas, content: Tensor, style: Tensor, options: Styling
    ) -> None:
        super().__init__()
        self.net, self.canvas, self.content, self.options = net, canvas, content, options
        weights = options.layer_weights or (1.0,) * len(net.layers)
        self.shares = {k: weight / sum(weights) for k, weight in enumerate(weights) if weight}
        self.depth = 1 + max(net.content_layer, *self.shares)
        views = [
            list(map(gram, net(shift_picture(style, 5 * k, 3 * k), self.depth))) for k in range(4)
        ]
        self.distances = nn.ModuleList(
            StyleDistance(torch.stack(grams).mean(0)) for grams in zip(*views, strict=True)
        )

    def forward(self, shift: tuple[int, int]) -> dict[str, Tensor]:
        options, layer = self.options, self.net.content_layer
        picture = self.canvas()
        maps = self.net(shift_picture(picture, *shift), self.depth)
        wanted = self.net(shift_picture(self.content, *shift), layer + 1)[layer]
        content = (maps[layer] - wanted).square().mean() / wanted.square().mean().clamp_min(1e-12)
        # The net's maps say little of where the picture is light and where it is dark.
        layout = functional.avg_pool2d(picture - self.content, 4, ceil_mode=True).square().mean()
        style = torch.stack([w * self.distances[k](maps[k]) for k, w in self.shares.items()]).sum()
        # A clamp would pass no gradient, and leave a pixel stuck outside 0 to 1.
        overshoot = (picture - picture.clamp(0, 1)).square().mean()
        return {
            "style": options.style_weight * STYLE.get(self.net.name, 1.0) * style,
            "content": options.content_weight * (CONTENT * content + LAYOUT * layout),
            "variation": options.smoothness * VARIATION * total_variation(picture),
            "gamut": (options.style_weight + options.content_weight) * GAMUT * overshoot,
        }


def gram(features: Tensor) -> Tensor:
    """The mean product of each pair of channels, from a map [1, channels, height, width]."""
    cells = _cells(features)
    return cells.T @ cells / len(cells)


def total_variation(picture: Tensor) -> Tensor:
    """Squared differences between neighbours, down and across, for each value in the picture."""
    down, across = picture.diff(dim=2), picture.diff(dim=3)
    return (down.square().sum() + across.square().sum()) / picture.numel()


def match_colours(content: Tensor, style: Tensor) -> Tensor:
    """The content with the mean and covariance of the style's colours, as far as 0 to 1 allows."""
    colours, wanted = _cells(content), _cells(style)
    whiten = _power(colours.T.cov(correction=0), -0.5, floor=1e-4)
    colour = _power(wanted.T.cov(correction=0), 0.5, floor=0)
    return (
        ((colours - colours.mean(0)) @ whiten @ colour + wanted.mean(0))
        .T.view_as(content)
        .clamp(0, 1)
    )


def shift_picture(picture: Tensor, right: int, down: int) -> Tensor:
    """Pad the picture by one stride, so that it moves so many pixels right and down."""
    mode = "reflect" if min(picture.shape[2:]) > STRIDE else "replicate"
    return functional.pad(picture, (right, STRIDE - right, down, STRIDE - down), mode=mode)


def scale_shape(shape: Sequence[int], scale: float) -> tuple[int, int]:
    """A height and width times ``scale``, in whole pixels."""
    first, second = (max(1, round(side * scale)) for side in shape)
    return first, second


def resize_picture(picture: Tensor, shape: Sequence[int]) -> Tensor:
    """Resize with bicubic interpolation, staying within 0 to 1."""
    return functional.interpolate(picture, shape, mode="bicubic", antialias=True).clamp(0, 1)


def _learner(
    objective: StyleTransferLoss, steps: int, seed: int, done: int, device: str
) -> Learner:
    seed = derive_seed(seed, "level", done)
    shifts = ShuffledBatches(np.arange(STRIDE**2), 1, seed, lambda k, _: divmod(int(k[0]), STRIDE))
    recipe = RECIPE.changed(epochs=steps / shifts.steps_per_epoch)
    return Learner(objective, shifts, recipe, seed, device)


def _check_layers(net: StyleFeatures, weights: tuple[float, ...] | None) -> None:
    if weights is not None and len(weights) != len(net.layers):
        raise RungError(
            f"--layer-weights takes {len(net.layers)} numbers for {net.name}, not {len(weights)}: "
            f"one each for {listing(net.layers)}."
        )


def _cells(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1).flatten(0, 2)  # [height × width, channels]


def _power(matrix: Tensor, exponent: float, floor: float) -> Tensor:
    """A power of a symmetric matrix, whose eigenvalues are first raised to at least ``floor``."""
    values, vectors = torch.linalg.eigh(matrix.cpu().double())
    return (vectors * values.clamp_min(floor) ** exponent @ vectors.T).float().to(matrix.device)
