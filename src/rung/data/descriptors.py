"""Perceptual descriptors of images and clips, which change little between near duplicates."""

from collections.abc import Sequence
from itertools import product

import numpy as np

_SIDE, _FREQUENCIES, _IMAGES_AT_ONCE = 16, 8, 64
_FRAME, _FRAMES, _STRETCHES, _BANDS = 512, 48, 4, 24
_CORRELATED = 0.97
_SILENT = 0.02  # Of the peak.


def describe(signals: np.ndarray | Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """A descriptor for each of the images or clips ``rows``: float32 [rows, about 100].

    ``signals`` are pixels [channels, height, width] or sound samples.
    """
    if np.ndim(signals[rows[0]]) == 1:
        return np.stack([_of_sound(signals[row]) for row in rows]).astype(np.float32)
    parts = np.array_split(rows, -(-len(rows) // _IMAGES_AT_ONCE))
    return np.vstack([_of_images(np.stack([signals[row] for row in part])) for part in parts])


def _of_images(pixels: np.ndarray) -> np.ndarray:
    """The sizes of the lowest cosine frequencies, as in a perceptual hash.

    A flip changes only their signs, and a quarter turn swaps their axes. Brightness and contrast
    go with the constant term and the length.
    """
    from scipy.fft import dctn

    small = _thumbnails(pixels)
    sizes = np.abs(dctn(small, axes=(2, 3), norm="ortho")[..., :_FREQUENCIES, :_FREQUENCIES])
    down, across = np.triu_indices(_FREQUENCIES)
    weighted = (sizes + sizes.swapaxes(2, 3))[..., down, across] * np.sqrt(down + across)
    vectors = weighted.reshape(len(pixels), -1)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1)).astype(np.float32)


def confirm(
    signals: np.ndarray | Sequence[np.ndarray], rows: np.ndarray, links: np.ndarray
) -> np.ndarray:
    """The ``links`` [rows, rows] between images whose pixels agree after some flip or turn.

    Close descriptors do not prove that: one shape in two places has much the same frequencies.
    """
    linked = np.flatnonzero(links.any(axis=1))
    if not len(linked) or np.ndim(signals[rows[0]]) == 1:
        return links
    small = np.stack([_thumbnails(signals[row]) for row in rows[linked]])
    small -= small.mean(axis=(2, 3), keepdims=True)
    small /= np.sqrt((small**2).sum(axis=(1, 2, 3), keepdims=True)).clip(1)
    flat, agree = small.reshape(len(small), -1), np.zeros((len(small), len(small)), bool)
    for side, turns in product((small, small[..., ::-1]), range(4)):
        agree |= flat @ np.rot90(side, turns, axes=(2, 3)).reshape(flat.shape).T >= _CORRELATED
    confirmed = np.zeros_like(links)
    confirmed[np.ix_(linked, linked)] = agree
    return links & confirmed


def _thumbnails(pixels: np.ndarray) -> np.ndarray:
    return _shrinking(pixels.shape[-2]) @ pixels @ _shrinking(pixels.shape[-1]).T


def _shrinking(length: int) -> np.ndarray:
    """[16, length]: each row averages the pixels that it covers."""
    edges = np.arange(_SIDE + 1)[:, None] * length / _SIDE
    covered = np.diff(np.clip(edges - np.arange(length), 0, 1), axis=0)
    return (covered * _SIDE / length).astype(np.float32)


def _of_sound(samples: np.ndarray) -> np.ndarray:
    """The log energy in some bands during each quarter of the sound, relative to its loudest.

    Silence at either end is cut, or all short sounds in long clips would be alike.
    """
    sizes = np.abs(samples)
    if len(audible := np.flatnonzero(sizes > _SILENT * sizes.max(initial=0))):
        samples = samples[audible[0] : audible[-1] + 1]
    samples = np.pad(samples, (0, max(_FRAME - len(samples), 0)))
    starts = np.linspace(0, len(samples) - _FRAME, _FRAMES).astype(int)
    frames = samples[starts[:, None] + np.arange(_FRAME)] * np.hanning(_FRAME)
    power = np.abs(np.fft.rfft(frames)) ** 2
    edges = np.unique(np.geomspace(2, _FRAME // 2, _BANDS).astype(int))
    bands = np.add.reduceat(power, edges, axis=1).reshape(_STRETCHES, -1, len(edges)).mean(axis=1)
    return np.log(bands / max(bands.max(), 1e-20) + 1e-6).ravel()
