"""Regions of an image, as polygons or run-length codes, and the masks that are drawn from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rung.core.errors import RungError

Corners = tuple[float, float, float, float]
"""Left, top, right and bottom."""
_ELLIPSE_VERTICES = 64


@dataclass(frozen=True, eq=False)
class Polygons:
    """The union of polygons, each given as x0, y0, x1, y1 and so on.

    The first pixel reaches from 0 to 1, and a pixel is inside if its centre is. The numbers are
    checked only when they are used, since a detector uses none of COCO's millions.
    """

    rings: Sequence[Any]
    place: str

    @classmethod
    def rectangle(cls, corners: Corners, place: str) -> Self:
        left, top, right, bottom = corners
        return cls([[left, top, right, top, right, bottom, left, bottom]], place)

    @classmethod
    def ellipse(cls, x: float, y: float, radii: Sequence[float], place: str) -> Self:
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTICES, endpoint=False)
        return cls([np.column_stack([np.cos(angles), np.sin(angles)]) * radii + (x, y)], place)

    def vertices(self) -> list[np.ndarray]:
        """[vertices, 2] for each polygon."""
        try:
            rings = [np.asarray(ring, float).reshape(-1, 2) for ring in self.rings]
        except (TypeError, ValueError):
            rings = []
        if not rings or not all(ring.size and np.isfinite(ring).all() for ring in rings):
            raise RungError(f"{self.place} should have a polygon of pairs of numbers.")
        return rings

    def rotate(self, degrees: float, pivot: Sequence[float]) -> Self:
        """Turn clockwise, as seen in an image."""
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        rings = [(ring - pivot) @ [[cos, sin], [-sin, cos]] + pivot for ring in self.vertices()]
        return type(self)(rings, self.place)

    def bounds(self) -> Corners:
        points = np.concatenate(self.vertices())
        (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
        return left, top, right, bottom

    def paint(self, mask: np.ndarray, value: int, zoom: Sequence[float]) -> None:
        """Fill by the even-odd rule: along a row, each edge that is crossed switches sides."""
        for ring in self.vertices():
            start = ring * zoom
            end = np.roll(start, -1, axis=0)
            left, top = np.floor(start.min(axis=0)).clip(0, mask.shape[::-1]).astype(int)
            right, bottom = np.ceil(start.max(axis=0)).clip(0, mask.shape[::-1]).astype(int)
            centres = np.arange(top, bottom)[:, None] + 0.5
            rows, edges = np.nonzero((start[:, 1] <= centres) != (end[:, 1] <= centres))
            (x0, y0), (x1, y1) = start[edges].T, end[edges].T
            crossings = x0 + (centres[rows, 0] - y0) * (x1 - x0) / (y1 - y0)
            columns = np.ceil(crossings - 0.5).clip(left, right).astype(int) - left
            switches = np.zeros((bottom - top, right - left + 1), bool)
            np.logical_xor.at(switches, (rows, columns), True)
            mask[top:bottom, left:right][np.logical_xor.accumulate(switches, 1)[:, :-1]] = value


@dataclass(frozen=True, eq=False)
class Bitmap:
    """Painted pixels. ``unpack`` gives them as bool [height, width], from ``left`` and ``top``."""

    unpack: Callable[[], np.ndarray]
    place: str
    left: int = 0
    top: int = 0

    def _pixels(self) -> np.ndarray:
        try:
            return self.unpack()
        except RungError:
            raise
        except (TypeError, ValueError, KeyError, IndexError, OverflowError) as error:
            raise RungError(f"{self.place} has a mask that is damaged or cut short.") from error

    def bounds(self) -> Corners:
        pixels = self._pixels()
        xs, ys = np.flatnonzero(pixels.any(0)) + self.left, np.flatnonzero(pixels.any(1)) + self.top
        return (int(xs[0]), int(ys[0]), int(xs[-1]) + 1, int(ys[-1]) + 1) if xs.size else (0,) * 4

    def paint(self, mask: np.ndarray, value: int, zoom: Sequence[float]) -> None:
        rows, columns = np.nonzero(self._pixels())
        rows, columns = rows + self.top, columns + self.left
        inside = (rows >= 0) & (rows < mask.shape[0]) & (columns >= 0) & (columns < mask.shape[1])
        mask[rows[inside], columns[inside]] = value


Region = Polygons | Bitmap


def expand_runs(runs: Sequence[Any], shape: tuple[int, int], max_pixels: int) -> np.ndarray:
    """The bool array whose rows hold runs of these lengths, false and true by turns."""
    lengths = np.asarray(runs, np.int64)
    if not sum(lengths.tolist()) == shape[0] * shape[1] <= max_pixels:
        raise ValueError("The runs do not fill the mask.")
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(shape)


@dataclass(frozen=True, eq=False)
class DrawnMask:
    """A mask that is drawn when it is needed: each region in its value, later ones on top.

    ``stated`` is the width and height in which the regions lie, if the annotation gives them.
    """

    name: str
    regions: tuple[tuple[int, Region], ...]
    stated: tuple[float, float] | None

    def __str__(self) -> str:
        return f"The annotation of {self.name}"

    def size_for(self, image_size: Sequence[float]) -> tuple[int, int]:
        """The width and height to draw at. Shares of the image's sides are drawn at its size."""
        width, height = self.stated if self.stated and max(self.stated) > 1 else image_size
        return round(width), round(height)

    def draw(self, size: tuple[int, int]) -> np.ndarray:
        """int32 [height, width], with 0 where there is no region."""
        mask, zoom = np.zeros(size[::-1], np.int32), np.divide(size, self.stated or size).tolist()
        for value, region in self.regions:
            region.paint(mask, value, zoom)
        return mask
