"""``rung stylize``."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import rung
from rung.cli.app import INTERRUPTED, Json, app, show
from rung.cli.flags import Overwrite
from rung.settings.parsing import validate_as
from rung.settings.style import MAX_SIZE, MIN_SIZE, Styling

DEFAULT = Styling()


def _flag(metavar: str, words: str) -> Any:
    return Option(metavar=metavar, help=words)


@app.command()
def stylize(
    content: Annotated[Path, Argument(metavar="CONTENT", help="The picture to repaint.")],
    style: Annotated[Path, Argument(metavar="STYLE", help="The painting to imitate.")],
    out: Annotated[Path, _flag("FILE", "A .png, .jpg or .webp file.")],
    size: Annotated[int, _flag("N", f"The long side, {MIN_SIZE} to {MAX_SIZE}.")] = DEFAULT.size,
    steps: Annotated[int, _flag("N", "Updates of the pixels, in all.")] = DEFAULT.steps,
    style_weight: Annotated[float, _flag("X", "More is bolder.")] = DEFAULT.style_weight,
    content_weight: Annotated[
        float, _flag("X", "More stays closer to CONTENT.")
    ] = DEFAULT.content_weight,
    smoothness: Annotated[float, _flag("X", "The weight of total variation.")] = DEFAULT.smoothness,
    layer_weights: Annotated[
        str | None, _flag("X,X,...", "Each layer's share of the style, the finest first.")
    ] = None,
    model: Annotated[
        str | None, _flag("NAME", "resnet18 (the default), resnet34, resnet50, vgg16 or vgg19.")
    ] = None,
    weights: Annotated[
        str | None, _flag("FILE", "The net's weights, as safetensors. VGG needs them.")
    ] = None,
    max_pixels: Annotated[int, _flag("N", "Larger pictures are refused.")] = DEFAULT.max_pixels,
    seed: Annotated[int, _flag("N", "The same seed gives the same picture.")] = DEFAULT.seed,
    device: Annotated[str, _flag("NAME", "auto, cpu, cuda, cuda:N or mps.")] = DEFAULT.device,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Repaint a picture in the style of another."""
    options: dict[str, Any] = {
        "size": size,
        "steps": steps,
        "style_weight": style_weight,
        "content_weight": content_weight,
        "smoothness": smoothness,
        "layer_weights": layer_weights,
        "model": model,
        "weights": weights,
        "max_pixels": max_pixels,
        "seed": seed,
        "device": device,
    }
    validate_as(Styling, options)  # A slip is refused before the wait for torch.
    summary = rung.stylize(content, style, out, overwrite=overwrite, **options).info["stylize"]
    show(summary, f"Wrote {out} in {summary['seconds']:.0f} s.", json)
    if summary["interrupted"]:
        raise typer.Exit(INTERRUPTED)
