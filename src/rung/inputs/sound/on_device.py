"""Audio augmentation on a GPU. The host draws a plan, and the device mixes the waveforms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rung.data.sound import augment
from rung.data.sound.mixing import FRACTION_BITS, Segments, mix
from rung.data.sound.spectrograms import SILENCE, Mel
from rung.settings import Recipe
from rung.training.padding import bucket
from rung.training.transfer import Deferred, fits_on_device


def plan_of(
    clip: ArrayLike,
    first: ArrayLike,
    speed: ArrayLike,
    start: ArrayLike,
    length: ArrayLike,
    gain: ArrayLike,
) -> np.ndarray:
    """[..., 6]: play a clip from its sample ``first``, for ``length`` samples from ``start``."""
    return np.stack(np.broadcast_arrays(clip, first, speed, start, length, gain), -1, dtype=float)


class ClipStore:
    """Clips end to end on the device if they fit there, and otherwise sent batch by batch."""

    def __init__(self, clips: Sequence[np.ndarray], device: str) -> None:
        self.clips = clips
        self.lengths = np.array([len(clip) for clip in clips], np.int64)
        fits = fits_on_device(4 * int(self.lengths.sum()), device)
        self.resident = _concatenate(clips, int(self.lengths.sum()) + 1, device) if fits else None
        self.offsets = np.cumsum(self.lengths) - self.lengths

    @cached_property
    def powers(self) -> np.ndarray:
        return np.array([augment.power(clip) for clip in self.clips])

    def mixed(self, voices: np.ndarray, noise: np.ndarray, length: int) -> Deferred:
        """``mix`` of the plans ``voices`` [n, k, 6] and ``noise`` [n, 6]."""
        plans = voices, noise[:, None]
        if self.resident is not None:
            segments = (_segments(plan, self.offsets, self.lengths) for plan in plans)
            return Deferred(partial(mix, self.resident), (*segments, length))
        pieces = [np.zeros(1, np.float32)]
        cut_plans = [self._cut_out(plan, pieces) for plan in plans]
        sizes = np.array([len(piece) for piece in pieces])
        source = _concatenate(pieces, bucket(int(sizes.sum())), "cpu")
        segments = (_segments(plan, np.cumsum(sizes) - sizes, sizes) for plan in cut_plans)
        return Deferred(mix, (source, *segments, length))

    def _cut_out(self, plan: np.ndarray, pieces: list[np.ndarray]) -> np.ndarray:
        """Append to ``pieces`` the samples that each segment reads. Return the plan on those."""
        plan = plan.copy()
        for row in plan.reshape(-1, 6):
            number, first, speed, _, length, gain = row
            row[:2] = 0
            if length and gain:
                clip, start, size = self.clips[int(number)], int(first), int(length * speed) + 3
                piece = clip[start : start + size]
                row[:2] = len(pieces), first - start
                pieces.append(
                    piece if len(piece) == size else augment.loop_samples(clip, start, size)
                )
        return plan

    def noise_plan(
        self,
        clips: np.ndarray,
        start: ArrayLike,
        length: ArrayLike,
        level: ArrayLike,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """A stretch of each of ``clips``, from anywhere and at any speed, as in ``stretch_of``."""
        speeds = np.exp(augment.NOISE_SPEED * rng.uniform(-1, 1, len(clips)))
        return plan_of(clips, rng.integers(self.lengths[clips]), speeds, start, length, level)


def _segments(plan: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> Segments:
    clip, first, speed, start, length, gain = np.moveaxis(plan, -1, 0)
    clip, scale = clip.astype(int), 1 << FRACTION_BITS
    sizes = np.maximum(lengths[clip], 1)
    places = np.stack([start, length, offsets[clip], sizes, first * scale, speed * scale], -1)
    return Segments(*map(torch.from_numpy, (places.round().astype(np.int64), gain.astype("f4"))))


def _concatenate(clips: Sequence[np.ndarray], size: int, device: str) -> Tensor:
    joined = np.zeros(size, np.float32)
    np.concatenate(clips, out=joined[: sum(map(len, clips))])
    return torch.from_numpy(joined).to(device)


@dataclass(frozen=True, eq=False)
class VariedClips:
    """Clips of a store at random speeds, with noise. The store's last ``noises`` clips are that."""

    store: ClipStore
    noises: int
    mel: Mel
    rows: np.ndarray
    recipe: Recipe
    rng: np.random.Generator

    @cached_property
    def speeds(self) -> np.ndarray:
        return 1 + self.recipe.speed * self.rng.uniform(-1, 1, len(self.rows))

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each clip's length in samples, as ``augment.change_speed`` gives it."""
        original = self.store.lengths[self.rows]
        changed = np.ceil((original - 1) / self.speeds).astype(np.int64)
        return np.where((self.speeds == 1) | (original < 2), original, changed)

    @property
    def frames(self) -> np.ndarray:
        return -(-self.lengths // self.mel.hop)

    def stacked(self, starts: np.ndarray, frames: int) -> Deferred:
        """As ``Spectrograms.stacked``. Only the samples that those frames cover are mixed."""
        store, mel, rng, count = self.store, self.mel, self.rng, len(self.rows)
        lead = mel.frames(mel.size)  # The first frames of a window also hear what came before it.
        total, origins = (lead + frames) * mel.hop, (lead + starts) * mel.hop
        begins = origins.clip(0, total)
        lengths = ((origins + self.lengths).clip(0, total) - begins).clip(min=0)
        voices = plan_of(
            self.rows, (begins - origins) * self.speeds, self.speeds, begins, lengths, 1
        )
        snr = rng.uniform(min(self.recipe.snr), max(self.recipe.snr), count)
        levels = np.sqrt(store.powers[self.rows] / 10 ** (snr / 10))
        levels *= rng.random(count) < self.recipe.noise_share
        clips = len(store.clips) - 1 - rng.integers(self.noises, size=count)
        noise = store.noise_plan(clips, begins, lengths, levels, rng)

        def build(sounds: Tensor, ends: Tensor, frames: int) -> Tensor:
            over = torch.arange(frames, device=ends.device) >= ends[:, None]
            return mel(sounds)[:, :, lead:].masked_fill(over[:, None], SILENCE)

        sounds = store.mixed(voices[:, None], noise, total)
        return Deferred(build, (sounds, torch.from_numpy(starts + self.frames), frames))
