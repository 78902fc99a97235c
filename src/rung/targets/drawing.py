"""Drawing predicted boxes and points onto their images."""

import colorsys
import posixpath
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rung.data.images.saving import load_font
from rung.data.trees import portable_name

if TYPE_CHECKING:
    from PIL.Image import Image

Colour = tuple[int, int, int]

WHITE, BLACK = (255, 255, 255), (0, 0, 0)
_PALETTE = (
    *((0, 114, 178), (230, 159, 0), (0, 158, 115), (213, 94, 0), (204, 121, 167)),
    *((86, 180, 233), (240, 228, 66), (120, 60, 190), (140, 220, 90), (200, 20, 60)),
)


def colour_of(place: int) -> Colour:
    """A distinct colour for the class or the point of this index."""
    if place < len(_PALETTE):
        return _PALETTE[place]
    red, green, blue = colorsys.hsv_to_rgb(place * 0.618 % 1, 0.8, 1 - place % 3 / 4)
    return round(255 * red), round(255 * green), round(255 * blue)


class Pen:
    """Draws boxes and points on an image.

    Takes positions in the pixels of the original image, which is ``zoom`` times this size.
    """

    def __init__(self, image: "Image", zoom: float) -> None:
        from PIL import ImageDraw

        self.draw, self.zoom, self.width = ImageDraw.Draw(image), zoom, image.width
        self.line = max(round(max(image.size) / 250), 2 if max(image.size) > 200 else 1)
        self.font = load_font(max(max(image.size) // 45, 10))

    def box(
        self, corners: Sequence[float], colour: Colour, words: str = "", thin: bool = False
    ) -> None:
        left, top, right, bottom = (self.zoom * side for side in corners)
        self.draw.rectangle((left, top, right, bottom), None, colour, 1 if thin else self.line)
        if words:
            _, _, width, height = self.font.getbbox(words)
            x, y = max(min(left, self.width - width - 2), 0), max(top - height - 1, 0)
            self.draw.rectangle((x, y, x + width + 2, y + height + 1), colour)
            ink = BLACK if np.dot(colour, (0.3, 0.6, 0.1)) > 140 else WHITE
            self.draw.text((x + 1, y), words, ink, self.font)

    def point(self, place: Sequence[float], colour: Colour, true: Sequence[float] | None) -> None:
        x, y = (self.zoom * side for side in place)
        if true is not None:
            self.draw.line((x, y, self.zoom * true[0], self.zoom * true[1]), WHITE)
        reach = 0.8 * self.line
        self.draw.ellipse((x - reach, y - reach, x + reach, y + reach), colour)


def with_noun(noun: str, name: str) -> str:
    """``name``, after ``noun`` if it is a number.

    A bare number would be read as one of the figures beside it.
    """
    return f"{noun} {name}" if name.isdecimal() else name


def name_of(path: Any) -> str:
    """The file name at the end of ``path``."""
    return posixpath.basename(portable_name(str(path)))


def side_by_side(first: "Image", second: "Image", below: bool = False) -> "Image":
    """Two images side by side, or the second ``below`` the first."""
    from PIL import Image

    left, top = (0, first.height + 2) if below else (first.width + 2, 0)
    size = max(first.width, left + second.width), max(first.height, top + second.height)
    both = Image.new("RGB", size, WHITE)
    both.paste(first)
    both.paste(second, (left, top))
    return both
