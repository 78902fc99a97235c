"""The default audio augmentations, less those that would change these clips' labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rung.core.records import Head
from rung.data.sound import augment
from rung.inputs.safe_augmentation import sample_of, unsafe_augmentations
from rung.inputs.sound.clips import Clips
from rung.nets.sound.layers import relative_loudness
from rung.settings import Recipe

_TRIED = ("speed", "equalizer")
_MAX_CLIPS, _MAX_SECONDS = 400, 3


def safe_values(
    values: Mapping[str, Any],
    clips: Clips,
    heads: Sequence[Head],
    truth: np.ndarray | None,
    train: np.ndarray,
) -> dict[str, Any]:
    """A recipe's ``values``, without a change of pitch or of timbre that would change a class."""
    assert truth is not None
    classes = truth[:, [bool(head.classes) for head in heads]]
    rows, mel = sample_of(train, _MAX_CLIPS), clips.mel
    starts = [clips.samples[row][: _MAX_SECONDS * mel.rate] for row in rows]

    def features(changes: dict[str, float]) -> np.ndarray:
        """Each band's mean and highest level."""
        recipe, rng = Recipe.model_validate(changes), np.random.default_rng(0)
        described = []
        for samples in starts:
            levels = mel(augment.augment_waveform(samples, recipe, (), rng))[None]
            frames = levels.shape[2]
            masks = augment.draw_masks(np.array([frames]), mel.mels, frames, recipe, rng)
            levels = augment.spec_augment(levels, *masks)[0]
            loudness = relative_loudness(levels, levels.max())
            described.append(torch.cat([loudness.mean(1), loudness.amax(1)]))
        return torch.stack(described).numpy()

    unsafe = unsafe_augmentations({name: values[name] for name in _TRIED}, features, classes[rows])
    return {**values, **dict.fromkeys(unsafe, 0.0)}
