"""Data augmentation for sound: speed perturbation, added noise and SpecAugment.

Ko et al., 2015, for speed; Park et al., 2019, "SpecAugment", for the masks.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from rung.data.sound.spectrograms import SILENCE
from rung.settings import Recipe

NOISE_SPEED = 0.3
"""The logarithm of the most that noise is sped up or slowed down by."""
_MASKS, _RIPPLES = 2, 3
_COLOURS, _MADE_LENGTH = (0.0, 0.5, 1.0, 1.5, 2.0), 1 << 17


def power(samples: np.ndarray) -> float:
    """The mean square of the samples."""
    return float(np.square(samples, dtype=np.float64).sum()) / max(len(samples), 1)


def change_speed(samples: np.ndarray, factor: float) -> np.ndarray:
    """Speed perturbation: the samples played ``factor`` times as fast."""
    if factor == 1 or len(samples) < 2:
        return samples
    places = np.arange(0, len(samples) - 1, factor)
    return np.interp(places, np.arange(len(samples)), samples).astype(np.float32)


def loop_samples(samples: np.ndarray, start: int, length: int) -> np.ndarray:
    """``length`` samples from ``start`` on, going round at the end."""
    return samples.take(np.arange(start, start + length), mode="wrap")


def add_noise(samples: np.ndarray, noise: np.ndarray, snr: float) -> np.ndarray:
    """Add ``noise``, of the same length, ``snr`` decibels below ``samples``."""
    gain = (power(samples) / max(power(noise), 1e-12) / 10 ** (snr / 10)) ** 0.5
    return samples + np.float32(gain) * noise


@lru_cache(1)
def synthetic_noise() -> tuple[np.ndarray, ...]:
    """Fixed clips of noise, from white to brown."""
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(_MADE_LENGTH))
    pitches = np.linspace(0, 1, len(spectrum)).clip(min=0.01)
    waves = (np.fft.irfft(spectrum / pitches ** (colour / 2)) for colour in _COLOURS)
    return tuple((wave / wave.std()).astype(np.float32) for wave in waves)


def random_clip(clips: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """One of the clips, at random."""
    return clips[int(rng.integers(len(clips)))]


def random_noise_segment(
    noise: Sequence[np.ndarray], length: int, rng: np.random.Generator
) -> np.ndarray:
    """A random stretch of noise, of any clip and at any speed, so that few clips go further."""
    clip, factor = random_clip(noise, rng), np.exp(NOISE_SPEED * rng.uniform(-1, 1))
    piece = loop_samples(clip, int(rng.integers(len(clip))), round(length * factor) + 3)
    return change_speed(piece, factor)[:length]


def moves_samples(recipe: Recipe) -> bool:
    """Whether the recipe augments the waveform, and not only the spectrogram."""
    return bool(recipe.speed or recipe.noise_share)


def augment_waveform(
    samples: np.ndarray, recipe: Recipe, noise: Sequence[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Change a clip's speed at random, and add noise to a share of the clips."""
    samples = change_speed(samples, 1 + recipe.speed * rng.uniform(-1, 1))
    if rng.random() >= recipe.noise_share:
        return samples
    snr = rng.uniform(min(recipe.snr), max(recipe.snr))
    return add_noise(
        samples, random_noise_segment(noise or synthetic_noise(), len(samples), rng), snr
    )


def draw_masks(
    lengths: np.ndarray, mels: int, frames: int, recipe: Recipe, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Draw the arguments of ``spec_augment``. Time masks lie within each spectrogram's length."""
    count, gains = len(lengths), None
    if recipe.equalizer:
        ripples = np.cos(np.pi * np.outer(np.arange(1, _RIPPLES + 1), np.linspace(0, 1, mels)))
        drawn = rng.uniform(-1, 1, (count, _RIPPLES)) @ ripples * recipe.equalizer / _RIPPLES
        gains = torch.from_numpy(drawn).float()
    bands = _spans(np.full(count, mels), mels, recipe.frequency_mask, _MASKS, rng)
    # Two masks a second, so that none hides a whole word of a long clip.
    moments = _spans(lengths, frames, recipe.time_mask, _MASKS * max(frames // 100, 1), rng)
    return torch.from_numpy(bands), torch.from_numpy(moments), gains


def spec_augment(levels: Tensor, bands: Tensor, moments: Tensor, gains: Tensor | None) -> Tensor:
    """SpecAugment: equalize ``levels`` [n, mels, frames] in decibels, and mask bands and frames."""
    if gains is not None:
        levels = (levels + gains[..., None]).clamp(min=SILENCE).where(levels > SILENCE, SILENCE)
    return levels.masked_fill(bands[:, :, None] | moments[:, None], SILENCE)


def _spans(
    lengths: np.ndarray, size: int, share: float, masks: int, rng: np.random.Generator
) -> np.ndarray:
    widths = rng.random((masks, len(lengths), 1)) * share * lengths[:, None] / masks
    starts = rng.random(widths.shape) * (lengths[:, None] - widths)
    places = np.arange(size) + 0.5
    return ((places >= starts) & (places < starts + widths)).any(axis=0)
