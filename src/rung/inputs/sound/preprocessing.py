"""A sound classifier's preprocessing: the training crop's length, and whether loudness is kept."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from rung.core.records import Finding, Head, information_loss
from rung.data.sound.spectrograms import HOP_SECONDS
from rung.inputs.sound.clips import Clips
from rung.nets.bins import evenly_spaced
from rung.nets.sound.layers import FAINTEST_PEAK, RANGE
from rung.settings import Settings
from rung.task import PriorRun

MAX_WINDOW_SECONDS, MIN_FRAMES = 5.0, 16
_MEASURED = 500
_MIN_EXPLAINED = 0.5
"""The share of a level's variance that a target must explain for the level to matter."""
_MIN_COVERED, _MIN_HIDDEN = 0.8, 0.9
_ENCODER_RANGE = 80.0


@dataclass(frozen=True)
class Preprocessing:
    """The crop length and the loudness normalisation of a sound classifier.

    Training sees ``window`` frames of a clip. Levels are taken relative to the clip's peak, so
    that a microphone's gain plays no part. Where the labels depend on the peak more than on any
    band beside it, it is an input too, and ``loudness`` has its mean and deviation in decibels.
    """

    window: int
    loudness: tuple[float, float] | None = None

    @classmethod
    def fit(
        cls,
        clips: Clips,
        heads: Sequence[Head],
        truth: np.ndarray | None,
        train: np.ndarray,
        settings: Settings,
        prior: PriorRun | None,
    ) -> Self:
        """Choose both from the training clips, or keep those of a run that is reopened."""
        if prior and prior.agrees(settings, "clip_seconds", "sample_rate", "mels"):
            return TypeAdapter(cls).validate_python(prior.state.data)
        assert truth is not None
        usual = np.quantile([len(clips.samples[row]) for row in train], 0.95) / clips.mel.rate
        seconds = settings.clip_seconds or min(usual, MAX_WINDOW_SECONDS)
        window = max(4 * math.ceil(seconds / HOP_SECONDS / 4), MIN_FRAMES)
        rows = train[evenly_spaced(len(train), _MEASURED)]
        bands = _highest_levels(clips, rows)
        peaks = bands.max(axis=1)
        of_timbre = max(_best_r2(band - peaks, truth[rows], heads) for band in bands.T)
        if _best_r2(peaks, truth[rows], heads) < max(_MIN_EXPLAINED, of_timbre):
            return cls(window)
        return cls(window, (round(float(peaks.mean()), 1), round(float(peaks.std()), 1)))

    def losses(
        self,
        clips: Clips,
        heads: Sequence[Head],
        truth: np.ndarray | None,
        train: np.ndarray,
        scratch: bool,
    ) -> Iterator[Finding]:
        """Findings on the information that cropping and the level's floor lose.

        Only a network from ``scratch`` learns from crops alone.
        """
        assert truth is not None
        depth = RANGE if scratch else _ENCODER_RANGE
        rows = train[evenly_spaced(len(train), _MEASURED)]
        frames = np.array([clips.mel.frames(len(clips.samples[row])) for row in rows])
        if scratch and (covered := np.minimum(self.window / frames, 1).mean()) < _MIN_COVERED:
            message = (
                f"A step of training hears {self.window * HOP_SECONDS:g} s of a clip, which is "
                f"{covered:.0%} of it on average, and may miss a brief sound that its label is "
                "about."
            )
            advice = "Cut the clips around those sounds, or raise --set clip_seconds, up to 60."
            yield information_loss("clip length", message, advice)
        bands = _highest_levels(clips, rows)
        peaks = bands.max(axis=1, keepdims=True)
        below_floor = bands < np.maximum(peaks, FAINTEST_PEAK) - depth
        hidden = below_floor.mean(axis=0) >= _MIN_HIDDEN
        shares = np.array([_best_r2(band, truth[rows], heads) for band in bands.T])
        if (
            (best := shares[hidden].max(initial=0))
            >= _MIN_EXPLAINED
            > shares[~hidden].max(initial=0)
        ):
            message = (
                f"The labels explain {best:.0%} of the level of a band that lies over {depth:g} dB "
                "below the clips' peak, where the network hears nothing."
            )
            advice = "Filter the loud frequencies out of the clips."
            yield information_loss("faint sound", message, advice)


def _highest_levels(clips: Clips, rows: np.ndarray) -> np.ndarray:
    """[clips, bands], in decibels."""
    return np.array([clips.levels(row).amax(1).numpy() for row in rows])


def _best_r2(levels: np.ndarray, truth: np.ndarray, heads: Sequence[Head]) -> float:
    return max(_r2(levels, target, head) for target, head in zip(truth.T, heads, strict=True))


def _r2(values: np.ndarray, target: np.ndarray, head: Head) -> float:
    """The adjusted R² of ``values`` on a target. It is zero where they differ by under 1 dB."""
    values, target = values[known := ~np.isnan(target)], target[known]
    if len(values) < 3 or values.std() < 1 or not np.ptp(target):
        return 0.0
    if head.classes:
        means = pd.Series(values).groupby(target).transform("mean")
        share, terms = np.var(means) / values.var(), len(np.unique(target))
    else:
        share, terms = np.corrcoef(values, target)[0, 1] ** 2, 2
    spare = len(values) - terms
    return float(1 - (1 - share) * (len(values) - 1) / spare) if spare > terms else 0.0
