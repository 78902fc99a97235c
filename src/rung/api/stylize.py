"""``rung.stylize``: neural style transfer, from two images to a painting and its file."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rung.core.errors import RungError, listing
from rung.core.files import atomic
from rung.core.progress import say, warn
from rung.data.images.opening import FULL_SIZE, open_image
from rung.data.outputs import Output
from rung.nets.vision.style import load_features
from rung.settings import Reading
from rung.settings.parsing import validate_as
from rung.settings.style import Styling
from rung.training.devices import resolve_device
from rung.workflows.style_transfer import paint, scale_shape

Given = str | Path | bytes | Image.Image | np.ndarray

_JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}
FORMATS: dict[str, dict[str, Any]] = {
    ".png": {"format": "PNG"},
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": {"format": "WEBP", "quality": 95},
}


def stylize(
    content: Given,
    style: Given,
    out: str | Path | None = None,
    *,
    size: int | None = None,
    steps: int | None = None,
    style_weight: float | None = None,
    content_weight: float | None = None,
    smoothness: float | None = None,
    layer_weights: Sequence[float] | str | None = None,
    model: str | None = None,
    weights: str | Path | None = None,
    max_pixels: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Image.Image:
    """Repaint one picture in the style of another, by neural style transfer.

    The picture's ``info["stylize"]`` holds what ``--json`` prints. Ctrl-C ends the work early, with
    the picture as it stands.

    Args:
        content: The picture to repaint: a path, a file's bytes, a PIL image or an array.
        style: The painting to imitate, likewise.
        out: A .png, .jpg or .webp file to write.
        size: The long side, in pixels.
        steps: Updates of the pixels, in all.
        style_weight: The weight of the style loss. More is bolder.
        content_weight: The weight of the content loss. More stays closer to ``content``.
        smoothness: The weight of total variation.
        layer_weights: Each layer's share of the style, the finest first.
        model: ``resnet18`` (the default), ``resnet34``, ``resnet50``, ``vgg16`` or ``vgg19``.
        weights: That network's weights, as safetensors. VGG needs them.
        max_pixels: Larger pictures are refused.
        seed: The same seed gives the same picture.
        device: ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``.
        overwrite: Let ``out`` replace a file that rung did not write.

    Example:
        >>> from sklearn.datasets import load_sample_images
        >>> temple, flower = load_sample_images().images
        >>> picture = rung.stylize(temple, flower, "painted.png", size=128, steps=50)
    """
    started = perf_counter()
    given = {
        "size": size,
        "steps": steps,
        "style_weight": style_weight,
        "content_weight": content_weight,
        "smoothness": smoothness,
        "layer_weights": layer_weights,
        "model": model,
        "weights": str(weights) if isinstance(weights, Path) else weights,
        "max_pixels": max_pixels,
        "seed": seed,
        "device": device,
    }
    options = validate_as(Styling, given)
    device = resolve_device(options.device)
    if output := Output.optional(out, "a painting", overwrite):
        _check_writable(output.path, (content, style))
        output.check()
    pictures = _open_image(content, "content", options), _open_image(style, "style", options)
    net = load_features(options.model, options.weights)
    painting = paint(net, *_resize_pair(*pictures, options.size), options, device)
    picture = Image.fromarray((painting.pixels[0].permute(1, 2, 0) * 255).round().byte().numpy())
    if interrupted := painting.steps < options.steps:
        warn(f"Stopped after {painting.steps:,} of {options.steps:,} steps.")
    if output:
        with output.replacing() as path, atomic(path) as draft:
            picture.save(draft, **FORMATS[path.suffix.lower()])
    picture.info["stylize"] = {
        "out": str(output.path) if output else None,
        "width": picture.width,
        "height": picture.height,
        "model": net.name,
        "seed": options.seed,
        "steps": painting.steps,
        "interrupted": interrupted,
        "losses": painting.losses,
        "seconds": round(perf_counter() - started, 1),
    }
    return picture


def _check_writable(out: Path, inputs: tuple[Given, ...]) -> None:
    """Refuse now what would otherwise fail, or do harm, once the work is done."""
    if out.suffix.lower() not in FORMATS:
        raise RungError(f"{out} names no format that rung writes. End --out in {listing(FORMATS)}.")
    files = [Path(image).expanduser() for image in inputs if isinstance(image, str | os.PathLike)]
    try:
        place = Path(os.path.realpath(out))  # "new/../x.png" exists only once "new" is made
        if place.is_dir():
            raise RungError(f"{out} is a folder. Give --out the name of a file.")
        if place.exists() and any(file.exists() and place.samefile(file) for file in files):
            raise RungError(f"{out} is one of the inputs. Give another --out.")
        TemporaryFile(dir=next(filter(Path.exists, out.absolute().parents))).close()
    except OSError as error:
        raise RungError(f"Cannot write {out}: {error.strerror or error}.") from error


def _open_image(given: Given, role: str, options: Styling) -> Image.Image:
    if not isinstance(given, str | os.PathLike | bytes | Image.Image | np.ndarray):
        raise RungError(
            f"The {role} is a {type(given).__name__}. Give a path, a PIL image or an array."
        )
    picture = Path(given).expanduser() if isinstance(given, str | os.PathLike) else given
    name = str(picture) if isinstance(picture, Path) else f"The {role} image"
    reading = Reading(max_pixels=options.max_pixels)
    try:
        return open_image(picture, reading, side=options.size, name=name)
    except RungError as error:  # This command has flags of its own, and no --set.
        raise RungError(str(error).replace("--set max_pixels=", "--max-pixels ")) from error


def _resize_pair(content: Image.Image, style: Image.Image, size: int) -> tuple[Tensor, Tensor]:
    """The style gets the content's area, so that its strokes keep their share of the picture."""
    full = content.info[FULL_SIZE]
    width, height = scale_shape(full, size / max(full))
    scale = math.sqrt(width * height / (style.width * style.height))
    shape = scale_shape(style.size, min(scale, 4 * size / max(style.size)))
    say(f"Painting {width} × {height} pixels.")
    return _pixels(content, (width, height)), _pixels(style, shape)


def _pixels(image: Image.Image, size: tuple[int, int]) -> Tensor:
    array = np.array(image.resize(size, Image.Resampling.LANCZOS).convert("RGB"))
    return torch.from_numpy(array).permute(2, 0, 1)[None] / 255
