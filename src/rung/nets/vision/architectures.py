"""The table of architectures that ``--model`` chooses from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from rung.nets.vision import mobile, plain
from rung.nets.vision.blocks import Backbone
from rung.nets.vision.inception import inception
from rung.nets.vision.resnet import resnet
from rung.settings import Recipe


@dataclass(frozen=True)
class Architecture:
    """One architecture: how to build its backbone, and its default hyperparameters."""

    backbone: Callable[[Recipe, int, int], Backbone]  # from a recipe, channels and a side
    defaults: dict[str, Any]  # settings that give the published net, and train it from scratch
    size: int = 224  # the side in the paper
    smallest: int = 8
    head_pooling: Literal["mean", "flatten"] = "mean"
    hub: str | None = None  # its pretrained weights
    growth: float = 1.0  # of the side, for each step of `compound`
    inner_dropout: bool = False  # whether `dropout` acts in the backbone, not on its features

    def scaled(self, size: int, recipe: Recipe) -> int:
        """The side to use in place of ``size`` once compound scaling has grown it."""
        return round(size * self.growth**recipe.compound)


_PLAIN = {
    "norm": "none",
    "activation": "relu",
    "pooling": "max",
    "hidden": (),
    "dropout": 0.0,
    "batch_size": 64,
    "weight_decay": 0.05,
}
_NORMALISED = _PLAIN | {"norm": "batch", "learning_rate": 2e-3}
_WIDE_HEAD = _PLAIN | {"hidden": (4096, 4096), "dropout": 0.5, "clip_norm": 1.0}
_OVERLAPPING = {"pooling": "overlapping"}

ARCHITECTURES: dict[str, Architecture] = {
    "cnn": Architecture(
        plain.cnn,
        _NORMALISED
        | {"hidden": (128,), "batch_size": 128}
        | {"learning_rate": 1e-2, "warmup": 0.25, "beta2": 0.99},
        size=32,
        smallest=4,
        head_pooling="flatten",
    ),
    "mlp": Architecture(
        plain.mlp,
        _PLAIN
        | {"hidden": (256, 256), "head_pooling": "flatten", "batch_size": 128}
        | {"learning_rate": 3e-3},
        size=32,
        smallest=4,
    ),
    "lenet5": Architecture(
        plain.lenet5,
        _PLAIN
        | {"activation": "tanh", "init": "xavier", "pooling": "mean"}
        | {"hidden": (120, 84), "learning_rate": 3e-3},
        size=32,
        smallest=12,
        head_pooling="flatten",
    ),
    "alexnet": Architecture(
        plain.alexnet,
        _WIDE_HEAD | _OVERLAPPING | {"learning_rate": 3e-4},
        smallest=15,
        head_pooling="flatten",
    ),
    "vgg16": Architecture(
        plain.vgg16, _WIDE_HEAD | {"learning_rate": 2e-4}, head_pooling="flatten"
    ),
    "nin": Architecture(
        plain.nin,
        _PLAIN | _OVERLAPPING | {"dropout": 0.5, "learning_rate": 1e-3, "clip_norm": 1.0},
        size=32,
        inner_dropout=True,
    ),
    "inception": Architecture(
        inception, _PLAIN | _OVERLAPPING | {"dropout": 0.4, "learning_rate": 3e-4, "clip_norm": 1.0}
    ),
    "resnet18": Architecture(
        partial(resnet, (2, 2, 2, 2), False),
        _NORMALISED | _OVERLAPPING,
        hub="timm/resnet18.a1_in1k",
    ),
    "resnet34": Architecture(
        partial(resnet, (3, 4, 6, 3), False),
        _NORMALISED | _OVERLAPPING,
        hub="timm/resnet34.a1_in1k",
    ),
    "resnet50": Architecture(
        partial(resnet, (3, 4, 6, 3), True),
        _NORMALISED | _OVERLAPPING | {"learning_rate": 1e-3},
        hub="timm/resnet50.a1_in1k",
    ),
    "mobilenet-v1": Architecture(mobile.mobilenet_v1, _NORMALISED),
    "mobilenet-v2": Architecture(mobile.mobilenet_v2, _NORMALISED | {"dropout": 0.2}),
    "efficientnet": Architecture(
        mobile.efficientnet,
        _NORMALISED | {"activation": "swish", "dropout": 0.2},
        growth=mobile.RESOLUTION,
    ),
}
