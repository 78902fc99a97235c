"""A label for each frame, from the times at which the word ends, and the loss on those labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.data.sound import augment
from rung.data.sound.spectrograms import Mel
from rung.inputs.sound.clips import stack_spectrograms
from rung.settings import Recipe
from rung.training.transfer import Deferred, defer

_ONES, _UNSURE = (0.0, 0.25), (-0.15, 0.5)
"""In seconds from a word's end: where the label is 1, and around that where there is none."""


@dataclass(frozen=True, eq=False)
class TriggerBatch:
    """A batch of scenes. ``since`` is each frame's seconds from the nearest end of the word."""

    inputs: tuple[Any]
    since: Tensor

    def __len__(self) -> int:
        return len(self.since)


class TriggerLoss(nn.Module):
    """Binary cross-entropy for each frame, bar those around a word's end that are unsure."""

    capturable = True

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: TriggerBatch) -> dict[str, Tensor]:
        logits = self.network(*batch.inputs)
        since = batch.since[:, :: self.network.stride]
        positive = (since >= _ONES[0]) & (since <= _ONES[1])
        known = positive | (since < _UNSURE[0]) | (since > _UNSURE[1])
        losses = F.binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
        return {"loss": (losses * known).sum() / known.sum().clamp(min=1)}


def trigger_batch(
    mel: Mel,
    length: int,
    sounds: Sequence[np.ndarray] | Deferred,
    truth: Any,
    recipe: Recipe | None,
    device: str,
    rng: np.random.Generator,
) -> TriggerBatch:
    """A batch of spectrograms with their frame labels, from ``length`` samples of each sound."""
    count, frames = len(truth), mel.frames(length)
    levels: Tensor | Deferred
    if isinstance(sounds, Deferred):
        levels = Deferred(mel, (sounds,))
    else:
        levels = stack_spectrograms(mel.each(sounds), [0] * count, frames)
    if recipe:
        masks = augment.draw_masks(np.full(count, frames), mel.mels, frames, recipe, rng)
        levels = defer(device, augment.spec_augment, levels, *masks)
    moments, since = np.arange(1, frames + 1) * mel.hop / mel.rate, np.empty((count, frames))
    for row, label in zip(since, truth, strict=True):
        apart = moments[:, None] - np.append(label["times"], -1e3)
        row[:] = apart[np.arange(frames), np.abs(apart).argmin(axis=1)]
    return TriggerBatch((levels,), torch.from_numpy(since).float())
