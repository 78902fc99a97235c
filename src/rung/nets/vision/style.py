"""The frozen nets through which style transfer sees a picture: a ResNet, or VGG-16 or VGG-19."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from rung.core.errors import RungError, listing, unknown
from rung.nets.source import Source
from rung.nets.vision.blocks import standardise
from rung.nets.vision.encoder import IMAGENET_MEAN, IMAGENET_STD
from rung.nets.vision.pretrained import ENCODERS, load_encoder

RESNETS = ("resnet18", "resnet34", "resnet50")
VGGS = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}  # convolutions in each block
MODELS = (*RESNETS, *VGGS)


class StyleFeatures(nn.Module):
    """A frozen feature extractor for style transfer.

    From a picture [1, 3, height, width], in 0 to 1, it gives a map for each layer, the finest
    first.

    The last layer has a stride of 16, and the one before it, at 8, stands for the content.
    """

    mean: Tensor  # [3]
    std: Tensor  # [3]

    def __init__(self, name: str, layers: dict[str, nn.Module]) -> None:
        super().__init__()
        self.name = name
        self.layers = nn.ModuleDict(layers)
        self.content_layer = len(layers) - 2
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN))
        self.register_buffer("std", torch.tensor(IMAGENET_STD))
        self.requires_grad_(False)
        for weight in self.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, picture: Tensor, depth: int | None = None) -> list[Tensor]:
        maps = [standardise(picture, self.mean, self.std)]
        for layer in list(self.layers.values())[:depth]:
            maps.append(layer(maps[-1]))
        return maps[1:]


def load_features(model: str | None, weights: str | None) -> StyleFeatures:
    """Load the feature extractor for style transfer.

    With ``weights`` and no ``model``, the names of the weights say which net they are for.
    """
    if model is not None and model not in MODELS:
        raise unknown("model for style transfer", model, MODELS)
    if weights is None and model in VGGS:
        raise RungError(
            f"rung downloads no weights for {model} by itself. Give --weights a safetensors "
            "file whose weights are named as in torchvision or timm: features.0.weight."
        )
    weights = weights or model or RESNETS[0]
    tensors = Source(ENCODERS.get(weights, weights), "give --weights FOLDER").weights()
    detected = _identify_model(tensors)
    if detected is None:
        raise RungError(
            f"The weights in {weights} are for none of {listing(MODELS)}, as torchvision and timm "
            "name them. A VGG with batch norm does not serve."
        )
    if model not in (None, detected):
        raise RungError(f"The weights in {weights} are for {detected}. Leave out --model {model}.")
    return (_vgg if detected in VGGS else _resnet)(detected, tensors, weights)


def _identify_model(tensors: dict[str, Tensor]) -> str | None:
    if "layer1.0.conv3.weight" in tensors:
        return "resnet50"
    if "layer1.0.conv1.weight" in tensors:
        return "resnet34" if "layer1.2.conv1.weight" in tensors else "resnet18"
    names = {name for name in tensors if name.startswith("features.")}
    for model, depths in VGGS.items():
        convolutions = [name for block in _vgg_names(depths) for name in block]
        if names == {f"{name}.{part}" for name in convolutions for part in ("weight", "bias")}:
            return model
    return None


def _resnet(model: str, tensors: dict[str, Tensor], place: str) -> StyleFeatures:
    """The last stage is left out: it knows classes rather than strokes."""
    with torch.random.fork_rng(devices=[]):
        encoder = load_encoder(model, pretrained=False)
    try:
        encoder.load(tensors)
    except RuntimeError as error:
        raise RungError(
            f"The weights in {place} are a ResNet's, but not of the shapes of "
            f"{listing(RESNETS)}. Give other --weights."
        ) from error
    body = encoder.get_submodule("body")
    _fold_norms(body)
    part = dict(body.named_children())
    layers = {
        "stem": nn.Sequential(part["conv1"], part["act1"]),
        "layer1": nn.Sequential(part["maxpool"], part["layer1"]),
        "layer2": part["layer2"],
        "layer3": part["layer3"],
    }
    return StyleFeatures(model, layers)


def _fold_norms(net: nn.Module) -> None:
    """Move each batch norm into its convolution: quicker, and unaffected by ``train()``."""
    for module in list(net.modules()):
        for (first, conv), (second, norm) in pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                module.add_module(first, nn.utils.fuse_conv_bn_eval(conv, norm))
                module.add_module(second, nn.Identity())


def _vgg(model: str, tensors: dict[str, Tensor], place: str) -> StyleFeatures:
    """Cut after the first convolution of each block, where Gatys et al. measure style."""
    layers: dict[str, nn.Module] = {}
    layer, channels = nn.Sequential(), 3
    for number, block in enumerate(_vgg_names(VGGS[model]), 1):
        for name in block:
            weight, bias = tensors[f"{name}.weight"], tensors[f"{name}.bias"]
            if weight.shape[1:] != (channels, 3, 3) or bias.shape != weight.shape[:1]:
                raise RungError(
                    f"{name} in {place} has a weight of {list(weight.shape)} and a bias of "
                    f"{list(bias.shape)}, where {model} has [n, {channels}, 3, 3] and [n]."
                )
            conv = nn.Conv2d(channels, len(weight), 3, padding=1, device="meta")
            conv.load_state_dict({"weight": weight.float(), "bias": bias.float()}, assign=True)
            layer.extend([conv, nn.ReLU(inplace=True)])
            channels = len(weight)
            if name == block[0]:
                layers[f"relu{number}_1"], layer = layer, nn.Sequential()
        layer.append(nn.MaxPool2d(2))
    return StyleFeatures(model, layers)


def _vgg_names(depths: tuple[int, ...]) -> list[list[str]]:
    """The convolutions of each block. The published numbers also count ReLUs and pooling."""
    blocks, start = [], 0
    for depth in depths:
        blocks.append([f"features.{start + 2 * place}" for place in range(depth)])
        start += 2 * depth + 1
    return blocks
