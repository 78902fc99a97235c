"""Synthetic scenes: short words laid over a long background, with the times of the trigger."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rung.data.sound import augment
from rung.data.sound.spectrograms import Mel
from rung.settings import Recipe

HELD_OUT_SNR = (5.0, 25.0)
_QUIET, _GAP, _REST = 35.0, 0.05, 0.7
"""A clip is trimmed to what lies within so many decibels of its peak. In seconds, the least gap
after any word, and after the trigger."""
_ABOVE_ROOM = 5.0
_WORD_SHARE, _CUT_SHARE, _LONGEST_OTHER, _MEAN_GAP = 0.3, 0.1, 3.0, 0.3


@dataclass(frozen=True, eq=False)
class Word:
    """A word: ``size`` samples of ``clip`` from its sample ``first``, played at ``speed``."""

    clip: np.ndarray
    is_trigger: bool
    first: int = 0
    size: int | None = None
    speed: float = 1.0

    @property
    def stretch(self) -> np.ndarray:
        return self.clip[self.first :][: self.size]

    @property
    def samples(self) -> np.ndarray:
        return augment.change_speed(self.stretch, self.speed)

    @cached_property
    def length(self) -> int:
        size = len(self.stretch)
        return size if self.speed == 1 or size < 2 else math.ceil((size - 1) / self.speed)


def trim_silence(samples: np.ndarray, mel: Mel) -> np.ndarray:
    """``samples`` without the silence or steady noise around them, so they end with the word."""
    hop = mel.hop
    powers = np.add.reduceat(np.square(samples, dtype=float), np.arange(0, len(samples), hop))
    least = powers.max() * 10 ** (-_QUIET / 10)
    low, higher = np.quantile(powers, (0.1, 0.3))
    if higher < 2 * low:  # So much of it is level that this is the room's noise.
        least = max(least, min(_ABOVE_ROOM * higher, powers.max() / _ABOVE_ROOM))
    loud = np.flatnonzero(powers >= least)
    return samples[loud[0] * hop : (loud[-1] + 1) * hop]


@dataclass(frozen=True, eq=False)
class Scene:
    """``words`` in a row, each from its start, over a background. ``seed`` decides the rest."""

    words: Sequence[Word]
    starts: np.ndarray
    length: int
    backgrounds: Sequence[np.ndarray]
    snr: tuple[float, float]
    seed: int

    @classmethod
    def of(
        cls,
        words: Sequence[Word],
        backgrounds: Sequence[np.ndarray],
        length: int,
        rate: int,
        snr: tuple[float, float],
        rng: np.random.Generator,
    ) -> "Scene":
        """Lay out ``words`` over a background.

        The words are spread at random. Where they need more than ``length``, it grows.
        """
        takes = np.array([room(word, rate) for word in words], int)
        length = max(length, int(takes.sum()))
        gaps = (length - takes.sum()) * rng.dirichlet(np.ones(len(words) + 1))[:-1]
        starts = np.cumsum(gaps.astype(int) + takes) - takes
        return cls(words, starts, length, backgrounds, snr, int(rng.integers(1 << 62)))

    def truth(self, rate: int) -> dict[str, Any]:
        placed = zip(self.words, self.starts.tolist(), strict=True)
        ends = [round((at + word.length) / rate, 2) for word, at in placed if word.is_trigger]
        return {"times": ends, "seconds": self.length / rate}

    def samples(self) -> np.ndarray:
        """Mix the scene's waveform.

        Each word has its own ratio to the background, and the whole has any loudness.
        """
        rng, sound = np.random.default_rng(self.seed), np.zeros(self.length, np.float32)
        if self.backgrounds:
            sound = augment.random_noise_segment(self.backgrounds, self.length, rng)
            sound /= max(augment.power(sound), 1e-12) ** 0.5
        for word, start in zip(self.words, self.starts, strict=True):
            samples = word.samples
            sound[start : start + len(samples)] += (
                np.float32(self.gain(augment.power(samples), rng)) * samples
            )
        peak = max(float(np.abs(sound).max()), 1e-6)
        return sound * np.float32(draw_peak(rng) / peak)

    def gain(self, power: float, rng: np.random.Generator) -> float:
        """The factor that gives a word of this power a random ratio to a background of power 1."""
        wanted = 10 ** (rng.uniform(min(self.snr), max(self.snr)) / 10)
        return (wanted / max(power, 1e-12)) ** 0.5


def samples_of(sound: Scene | Word) -> np.ndarray:
    """The waveform of a scene or a word."""
    return sound.samples() if isinstance(sound, Scene) else sound.samples


def draw_peak(rng: np.random.Generator) -> float:
    """A random peak amplitude, log-uniform from 0.05 to 1."""
    return 10 ** rng.uniform(-1.3, 0)


def room(word: Word, rate: int) -> int:
    """The samples that a word takes in a scene, with the pause after it."""
    return word.length + round((_REST if word.is_trigger else _GAP) * rate)


@dataclass(frozen=True, eq=False)
class SceneSampler:
    """The source clips from which every training step makes new scenes."""

    triggers: Sequence[np.ndarray]
    others: Sequence[np.ndarray]
    backgrounds: Sequence[np.ndarray]
    length: int
    rate: int

    def scene(self, recipe: Recipe, rng: np.random.Generator) -> Scene:
        """Draw a training scene.

        Some are without noise, and some have made-up noise, which no net can learn by heart.
        """
        words, left = list[Word](), float(self.length)
        while (left := left - rng.exponential(_MEAN_GAP * self.rate)) > 0:
            word = self._word(recipe, rng)
            if (left := left - room(word, self.rate)) > 0:
                words.append(word)
        pool = self.backgrounds if rng.random() < 0.75 else augment.synthetic_noise()
        backgrounds = pool if rng.random() < recipe.noise_share else ()
        return Scene.of(words, backgrounds, self.length, self.rate, recipe.snr, rng)

    def _word(self, recipe: Recipe, rng: np.random.Generator) -> Word:
        """Now and then, half of the trigger stands for another word."""
        draw = rng.random()
        from_trigger = bool(self.triggers) and (draw < _WORD_SHARE + _CUT_SHARE or not self.others)
        samples = augment.random_clip(self.triggers if from_trigger else self.others, rng)
        whole, first, size = from_trigger and draw < _WORD_SHARE, 0, len(samples)
        if not whole:
            size = min(len(samples), round(_LONGEST_OTHER * self.rate))
            size = max(round(len(samples) * rng.uniform(0.2, 0.4)), 1) if from_trigger else size
            first = int(rng.integers(len(samples) - size + 1))
        return Word(samples, whole, first, size, 1 + recipe.speed * rng.uniform(-1, 1))
