"""Loading a pretrained image encoder by its name, or from a place that holds its weights."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rung.core.errors import RungError, listing, unknown
from rung.nets.source import Source, split_revision
from rung.nets.vision.architectures import ARCHITECTURES
from rung.nets.vision.encoder import IMAGENET_MEAN, IMAGENET_STD, Encoder, ResNetEncoder
from rung.nets.vision.hub import HubEncoder, hub_config
from rung.nets.vision.vit import VisionTransformer, dinov2_config

DEFAULT_ENCODER, LARGER_ENCODER = "dinov2-small", "dinov2-base"
_DINOV2_SMALL = {
    "kind": "vit",
    "width": 384,
    "depth": 12,
    "heads": 6,
    "hidden": 1536,
    "patch": 14,
    "grid": 37,
    "epsilon": 1e-6,
}
_DINOV2 = {
    DEFAULT_ENCODER: _DINOV2_SMALL,
    LARGER_ENCODER: _DINOV2_SMALL | {"width": 768, "heads": 12, "hidden": 3072},
}
_RESNETS = {name: row.hub for name, row in ARCHITECTURES.items() if row.hub}

# The encoders that have a short name and need no extra, with their weights on the Hub.
ENCODERS: dict[str, str] = {name: f"facebook/{name}" for name in _DINOV2} | _RESNETS
_SHORT_NAMES = {hub: name for name, hub in ENCODERS.items()}


def build_encoder(config: dict[str, Any]) -> Encoder:
    """The encoder that an ``Encoder.config`` describes, with fresh weights and no download."""
    kinds = {"resnet": ResNetEncoder, "vit": VisionTransformer, "transformers": HubEncoder}
    kind = str(config.get("kind"))
    if kind not in kinds:
        raise unknown("kind of encoder", kind, kinds)
    return kinds[kind](config)


def load_encoder(model: str | None, pretrained: bool | str, download: bool = True) -> Encoder:
    """Load an image encoder, in evaluation mode.

    ``model`` is one of ``ENCODERS``, a Hub name or a folder. ``pretrained`` is true for that
    model's own weights, false for fresh ones, or else where other weights lie. With no ``model``,
    it is the one that those weights describe, or the default. Any name may end in ``@revision``.
    """
    place = pretrained if isinstance(pretrained, str) and pretrained else None
    model = model or (None if place else DEFAULT_ENCODER)
    if model is None:
        described = source = Source(hub_name(str(place)), download=download)
    else:
        described = Source(_source_name(model), download=download)
        source = Source(hub_name(place), download=download) if place else described
        model = _SHORT_NAMES.get(split_revision(described.name)[0], model)
    config = _named_config(model) if model in ENCODERS else _published_config(described)
    weights = source.weights() if pretrained else None
    with torch.random.fork_rng(devices=[], enabled=weights is not None):
        encoder = _build_published(config, described)
        if weights is not None:
            _load(encoder, weights, source, model)
    if model not in ENCODERS:
        _adopt_preprocessing(encoder, described)
    encoder.revision = source.commit
    return encoder.eval()


def hub_name(name: str) -> str:
    """A short name in full, with any revision that it has. Other names stay as they are."""
    model, revision = split_revision(name)
    return f"{ENCODERS.get(model, model)}@{revision}" if revision else ENCODERS.get(name, name)


def _source_name(model: str) -> str:
    if split_revision(model)[0] in ENCODERS:
        return hub_name(model)
    if model in ARCHITECTURES:
        raise RungError(
            f"rung loads no published weights for {model}. Train it from scratch with "
            f"--set pretrained=false, or choose --model from {listing(ENCODERS)}."
        )
    if "/" not in model and not Path(model).exists():
        raise unknown("image model", model, ARCHITECTURES | ENCODERS)
    return model


def _named_config(model: str) -> dict[str, Any]:
    return {"kind": "resnet", "model": model} if model in _RESNETS else dict(_DINOV2[model])


def _published_config(source: Source) -> dict[str, Any]:
    published = source.json("config.json")
    if "model_type" in published:
        return dinov2_config(published) or hub_config(published)
    architecture = published.get("architecture")  # as timm writes it
    if architecture is None:
        raise RungError(
            f"{source.name} has no config.json that says which network its weights are for. "
            f"Name it with --model, one of {listing(ENCODERS)}, and use "
            f"--set pretrained={source.name}."
        )
    if str(architecture) not in _RESNETS:
        raise RungError(
            f"{source.name} is timm's {architecture}. Of timm's models rung loads only "
            f"{listing(_RESNETS)}; any image encoder of transformers also serves."
        )
    return _named_config(architecture)


def _build_published(config: dict[str, Any], source: Source) -> Encoder:
    try:
        return build_encoder(config)
    except RungError as error:
        raise RungError(f"{source.name}: {error}") from error
    # The config is the user's input, and transformers has no one class of error for a bad one.
    except Exception as error:
        raise RungError(
            f"The config.json of {source.name} does not describe an image encoder "
            f"that rung can run: {_first_words(error)}. Choose another --model."
        ) from error


def _load(encoder: Encoder, weights: dict[str, Tensor], source: Source, model: str | None) -> None:
    try:
        encoder.load(weights)
    except RuntimeError as error:
        raise RungError(
            f"The weights in {source.name} do not fit {model or 'its config.json'}: "
            f"{_first_words(error)}. Give the --model that they were trained as, or leave "
            "--model out to go by their config.json."
        ) from error


def _adopt_preprocessing(encoder: Encoder, source: Source) -> None:
    """Scale pixels and order their channels as the publisher's image processor does."""
    if encoder.config["kind"] == "resnet":
        published = source.json("config.json").get("pretrained_cfg", {})
        processor = {f"image_{key}": published.get(key) for key in ("mean", "std")}
    else:
        nested = source.json("processor_config.json").get("image_processor")
        processor = nested or source.json("preprocessor_config.json")
    try:
        if processor.get("do_flip_channel_order", processor.get("do_flip_channels")):
            encoder.config = encoder.config | {"colours": "bgr"}
        encoder.mean[:], encoder.std[:] = _pixel_statistics(processor)
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise RungError(
            f"The image processor of {source.name} should give one mean and deviation, or one for "
            f"each channel: {_first_words(error)}."
        ) from error


def _pixel_statistics(processor: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """The mean and deviation of pixels in 0 to 1 that do all of an image processor's scaling.

    MobileViT's, which alone knows of flipping channels, states a mean and does not use it.
    EfficientNet's may subtract one first, and with ``include_top`` divides twice.
    """
    mean = torch.tensor(processor.get("image_mean") or IMAGENET_MEAN, dtype=torch.float64)
    std = torch.tensor(processor.get("image_std") or IMAGENET_STD, dtype=torch.float64)
    again = std if processor.get("include_top") else 1
    flips = any(key.startswith("do_flip_channel") for key in processor)
    if not processor.get("do_normalize", not flips):
        mean, std = torch.zeros_like(mean), torch.ones_like(std)
    scale = 255.0
    if processor.get("do_rescale", True):
        scale *= processor.get("rescale_factor", 1 / 255)
        mean += bool(processor.get("rescale_offset"))
    return mean / scale, std * again / scale


def _first_words(error: Exception) -> str:
    words = " ".join(str(error).split()).rstrip(".")
    return words if len(words) <= 200 else f"{words[:200]}…"
