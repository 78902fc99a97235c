"""What a graph on images reads, and how a program without rung makes that from a file."""

import torch

from rung.graphs import BATCH, Input, Outside


def pixels(channels: int, height: int, width: int) -> Input:
    return Input("images", (BATCH, channels, height, width), torch.rand)


def fitted(step: str, channels: int, height: int, width: int) -> Outside:
    """``step`` brings an image to the network's size."""
    colours = "RGB" if channels == 3 else "grey (0.299 R + 0.587 G + 0.114 B)"
    steps = (
        "Turn the image upright as its EXIF says, and lay any transparency over white.",
        f"{step} rung uses Pillow's bicubic filter, which smooths as it shrinks.",
        f"Take the pixels in {colours}, with channels first, and divide them by 255.",
    )
    return Outside(steps, facts={"channels": channels, "height": height, "width": width})


def cropped(channels: int, size: int) -> Outside:
    step = "Cut out the largest square in the middle, and resize it to `width` × `height`."
    return fitted(step, channels, size, size)
