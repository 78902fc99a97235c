"""A batch of training scenes mixed on a GPU, as ``Scene.samples`` mixes one on the host."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rung.data.sound import augment
from rung.inputs.sound.on_device import ClipStore
from rung.tasks.sound.trigger.scenes import Scene, SceneSampler, Word, draw_peak
from rung.training.padding import bucket
from rung.training.transfer import Deferred


class SceneMixer:
    """Holds the words, backgrounds and real ``recordings`` of one job on the device."""

    def __init__(
        self, sampler: SceneSampler, recordings: Sequence[np.ndarray], device: str
    ) -> None:
        words = *sampler.triggers, *sampler.others
        clips = {
            id(clip): clip
            for clip in (*words, *sampler.backgrounds, *augment.synthetic_noise(), *recordings)
        }
        self.numbers = {key: number for number, key in enumerate(clips)}
        self.store, self.length = ClipStore(list(clips.values()), device), sampler.length

    def mixed(self, sounds: Sequence[Scene | Word], rng: np.random.Generator) -> Deferred:
        """[n, samples]. A stretch of a real recording stays as it is."""
        most = max(len(sound.words) if isinstance(sound, Scene) else 1 for sound in sounds)
        voices = np.zeros((len(sounds), bucket(most), 6))
        voices[..., 3] = self.length  # Padding starts after the end.
        backgrounds, levels, peaks = np.zeros((3, len(sounds)))
        for place, sound in enumerate(sounds):
            if isinstance(sound, Word):
                voices[place, 0] = self._plan(sound, 0, 1.0)
                continue
            for slot, (word, start) in enumerate(zip(sound.words, sound.starts, strict=True)):
                samples = word.stretch
                gain = sound.gain(float(samples @ samples) / max(len(samples), 1), rng)
                voices[place, slot] = self._plan(word, start, gain)
            peaks[place] = draw_peak(rng)
            if sound.backgrounds:
                clip = augment.random_clip(sound.backgrounds, rng)
                backgrounds[place], levels[place] = self.numbers[id(clip)], 1
        noise = self.store.noise_plan(backgrounds.astype(int), 0, self.length, levels, rng)
        mixed = self.store.mixed(voices, noise, self.length)
        return Deferred(_at_peaks, (mixed, torch.from_numpy(peaks[:, None]).float()))

    def _plan(self, word: Word, start: int, gain: float) -> tuple[float, ...]:
        """A row of ``plan_of``."""
        return self.numbers[id(word.clip)], word.first, word.speed, start, word.length, gain


def _at_peaks(sounds: Tensor, peaks: Tensor) -> Tensor:
    """Each sound scaled to its peak, unless that is given as 0."""
    scaled = sounds * (peaks / sounds.abs().amax(1, keepdim=True).clamp(min=1e-6))
    return scaled.where(peaks > 0, sounds)
