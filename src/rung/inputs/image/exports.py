"""What a graph on images reads, and how a program without rung makes that from a file."""

import torch

from rung.core.graphs import BATCH, GraphInput, Processing
from rung.data.images.tones import WHITE, Tones
from rung.inputs.image.input_config import Squares


def pixels(channels: int, height: int, width: int) -> GraphInput:
    """The graph's input: a batch of images from 0 to 1."""
    return GraphInput("images", (BATCH, channels, height, width), torch.rand)


PADDING = (
    "Resize the whole image to the largest size that fits in `width` × `height`, keeping its "
    "proportions, and lay it in the middle of a black frame of that size. Round its size to the "
    "nearest pixel, and its left and top margins down."
)
_RESIZING = {
    "crop": "Cut out the largest square in the middle, and resize it to `width` × `height`.",
    "stretch": "Resize the whole image to `width` × `height`, whatever its proportions.",
    "pad": PADDING,
}
_WINDOW = (
    "If the image has more than 8 bits, map its values from the two ends of `window` to 0 and 255, "
    "clip them to that range, and round them."
)


def image_preprocessing(
    step: str, channels: int, height: int, width: int, tones: Tones
) -> Processing:
    """The preprocessing from an image file to the graph's input.

    ``step`` brings an image to the network's size.
    """
    colours = "RGB" if channels == 3 else "grey (0.299 R + 0.587 G + 0.114 B)"
    behind = "white" if tones.background == WHITE else f"a grey of {tones.background}"
    steps = (
        f"Turn the image upright as its EXIF says, and lay any transparency over {behind}.",
        f"{step} rung uses Pillow's bicubic filter, which smooths as it shrinks.",
        f"Take the pixels in {colours}, with channels first, and divide them by 255.",
    )
    outside = Processing(steps, facts={"channels": channels, "height": height, "width": width})
    if tones.window is None:
        return outside
    return Processing((_WINDOW,), facts={"window": list(tones.window)}) + outside


def square_preprocessing(form: Squares) -> Processing:
    """The preprocessing for a network that takes square images."""
    return image_preprocessing(
        _RESIZING[form.resize], form.channels, form.size, form.size, form.tones
    )
