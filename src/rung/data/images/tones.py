"""How pixels of more than 8 bits, and transparent ones, become bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

WHITE, GREY = 255, 128
_OUTLIERS, _HEADROOM = 0.001, 0.05
_NEARLY_WHITE = 224


@dataclass(frozen=True)
class Tones:
    """The tone mapping of deep and transparent images to opaque 8-bit ones.

    ``window`` has the values of a deep image that become 0 and 255. Without one, the range of its
    type does. ``background`` is the grey level that shows through transparency.
    """

    window: tuple[float, float] | None = None
    background: int = WHITE

    @classmethod
    def fit(cls, ranges: Sequence[np.ndarray], foregrounds: Sequence[float]) -> Self:
        """From the ``value_range`` of each deep image, and the mean level of what is opaque in
        each image with transparency. White shapes would vanish on white, so they get grey."""
        background = GREY if max(foregrounds, default=0) > _NEARLY_WHITE else WHITE
        return cls(_window(np.array(ranges)) if ranges else None, background)

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        """uint8 from deep pixels [height, width, channels]. A missing value is black."""
        assert self.window is not None
        low, high = self.window
        scaled = (values.astype(np.float32) - low) * (255 / (high - low))
        if has_alpha(values):
            scaled[..., -1] = values[..., -1] / 257
        return np.rint(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8)


def has_alpha(values: np.ndarray) -> bool:
    """Whether [height, width, channels] has an alpha channel."""
    return values.shape[2] in (2, 4)


def colours(values: np.ndarray) -> np.ndarray:
    """The finite values of [height, width, channels] that are not alpha, in a row."""
    values = values[..., :-1] if has_alpha(values) else values
    return values[np.isfinite(values)]


def value_range(values: np.ndarray) -> np.ndarray:
    """The least value, the least and the most without outliers, and the most."""
    finite = colours(values)
    return np.quantile(finite if finite.size else [0], [0, _OUTLIERS, 1 - _OUTLIERS, 1])


def _window(ranges: np.ndarray) -> tuple[float, float]:
    """All values, with a little room for new images, unless outliers would take most of it.

    Those are a few hot pixels in an image, or one image in fifty that is on another scale.
    """
    least, most = ranges[:, 0].min(), ranges[:, 3].max()
    spare = len(ranges) // 50
    low, high = np.sort(ranges[:, 1])[spare], np.sort(ranges[:, 2])[-1 - spare]
    reach = (high - low) / 2 if high > low else np.inf
    low, high = max(least, low - reach), min(most, high + reach)
    room = _HEADROOM * (high - low) or 1.0
    return float(low - room if least < 0 else max(low - room, 0)), float(high + room)
