"""A causal network run on sound as it comes. However that is cut up, the alarms are the same."""

import math
from typing import cast

import numpy as np
import torch
from torch import nn

from rung.data.sound.spectrograms import Mel
from rung.nets.sound.networks import Spotter
from rung.training.kernels import float32_kernels

FAINTEST = 0.01
"""The least score that is worth telling."""
_SINCE, _AHEAD, _TAIL, _AT_ONCE = 0.7, 0.2, 0.5, 60
"""In seconds. A peak is higher than all for so long before it, and no lower than any so far ahead.
The stream ends with a tail of silence, in which a last word can still be told."""


class Stream:
    """Streaming inference with peak picking.

    The network's view is finite, so the stream keeps just that many samples.
    """

    def __init__(self, network: nn.Module, mel: Mel, device: str) -> None:
        self.network, self.mel, self.device = cast(Spotter, network), mel, device
        self.step = mel.hop * self.network.stride
        self.since, self.ahead = (round(span * mel.rate / self.step) for span in (_SINCE, _AHEAD))
        self.context = math.ceil((self.network.reach * mel.hop + mel.size) / self.step)
        self.samples, self.first, self.scored = np.zeros(0, np.float32), 0, 0
        self.logits = np.full(self.since, -np.inf)
        self.heard = 0

    def hear(self, samples: np.ndarray, last: bool = False) -> list[tuple[float, float]]:
        """Take in ``samples``, and return the time and score of each peak that is now certain."""
        size, peaks = _AT_ONCE * self.mel.rate, []
        self.heard += len(samples)
        for start in range(0, len(samples), size):
            peaks += self._peaks(self.scores(samples[start : start + size]))
        if last:
            tail = np.zeros(round((_TAIL + _AHEAD) * self.mel.rate), np.float32)
            peaks += self._peaks(self.scores(tail))
        return peaks

    def scores(self, samples: np.ndarray) -> np.ndarray:
        """The logits of the steps that these samples complete."""
        hop, self.samples = self.mel.hop, np.concatenate([self.samples, samples])
        frames = len(self.samples) // hop
        if self.first + math.ceil(frames / self.network.stride) == self.scored:
            return np.zeros(0)
        with torch.no_grad(), float32_kernels(self.device):
            levels = self.mel(self.samples[: frames * hop]).to(self.device)
            logits = self.network(levels[None])[0, self.scored - self.first :].cpu().numpy()
        self.scored += len(logits)
        dropped = max(self.scored - self.context - self.first, 0)
        self.samples, self.first = self.samples[dropped * self.step :], self.first + dropped
        return logits

    def _peaks(self, new: np.ndarray) -> list[tuple[float, float]]:
        logits, since, span = np.append(self.logits, new), self.since, self.since + self.ahead
        self.logits = logits[-span:]
        if len(logits) <= span:
            return []
        windows = np.lib.stride_tricks.sliding_window_view(logits, span + 1)
        high = windows[:, since] > math.log(FAINTEST / (1 - FAINTEST))
        places = np.flatnonzero(high & (windows.argmax(axis=1) == since)) + since
        ends = (self.scored - len(logits) + places) * self.step + self.mel.hop
        times, scores = (
            np.minimum(ends, self.heard) / self.mel.rate,
            1 / (1 + np.exp(-logits[places])),
        )
        return list(zip(times.round(2).tolist(), scores.round(5).tolist(), strict=True))
