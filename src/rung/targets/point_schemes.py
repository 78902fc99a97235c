"""What is known of a set of points: which swap in a mirror, and which two set the scale."""

import re
from collections.abc import Sequence

import numpy as np

from rung.core.errors import RungError
from rung.settings import Settings

_FACE_POINTS, _FACE_EYES = 68, (36, 45)
_FACE_RUNS = ((0, 16), (17, 26), (31, 35), (48, 54), (55, 59), (60, 64), (65, 67))
FACE_PAIRS = (
    *((a + n, b - n) for a, b in _FACE_RUNS for n in range((b - a + 1) // 2)),
    *((36, 45), (37, 44), (38, 43), (39, 42), (40, 47), (41, 46)),
)
"""Of the 68 points of Multi-PIE and 300-W (Sagonas et al., 2013)."""
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER = {"left": "right", "right": "left", "l": "r", "r": "l"}
_MAX_LOPSIDED = 0.15


def swaps(pairs: Sequence[tuple[int, int]], count: int) -> tuple[int, ...]:
    """For each point, the one that it becomes."""
    order = dict(pairs) | {b: a for a, b in pairs}
    return tuple(order.get(place, place) for place in range(count))


def is_face(points: np.ndarray) -> bool:
    """Whether these [images, points, 2] are the usual 68: their mean is then its own mirror."""
    if points.shape[1] != _FACE_POINTS or not len(
        whole := points[np.isfinite(points).all(axis=(1, 2))]
    ):
        return False
    shape = (whole - whole.mean(axis=1, keepdims=True)).mean(axis=0)
    mirrored = shape[[*swaps(FACE_PAIRS, _FACE_POINTS)]] * (-1, 1)
    return bool(np.linalg.norm(shape - mirrored) < 2 * _MAX_LOPSIDED * np.linalg.norm(shape))


def mirror(names: Sequence[str], face: bool, settings: Settings) -> tuple[int, ...] | None:
    """For each point, the one that it becomes in a horizontal flip.

    ``None`` unless the user, the points' names or their scheme tells the pairs.
    """
    if settings.mirror_pairs is not None:
        _check("mirror_pairs", [n for pair in settings.mirror_pairs for n in pair], len(names))
        return swaps(settings.mirror_pairs, len(names))
    if face:
        return swaps(FACE_PAIRS, len(names))
    keys = [re.sub(r"(?<=[A-Za-z])(?=[A-Z][a-z])", "_", name).casefold() for name in names]
    others = [_SIDE.sub(lambda side: _OTHER[side[0]], name) for name in keys]
    return tuple(map(keys.index, others)) if keys != others and set(keys) == set(others) else None


def unit(count: int, face: bool, settings: Settings) -> tuple[int, int] | None:
    """The two points whose distance normalises the error, such as a face's outer eye corners."""
    if settings.nme_points is not None:
        _check("nme_points", settings.nme_points, count)
    return settings.nme_points or (_FACE_EYES if face else None)


def _check(setting: str, places: Sequence[int], count: int) -> None:
    if max(places, default=0) >= count or len(set(places)) < len(places):
        raise RungError(f"{setting} takes different points, numbered from 0 to {count - 1}.")
