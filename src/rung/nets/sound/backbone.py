"""A pretrained speech encoder as a backbone for any sound.

Its last layer has learned to forget all but the words, so every layer is pooled.
"""

import numpy as np
import torch
from torch import Tensor

from rung.nets.hub import HubModule
from rung.nets.sound.hub import SpeechConfig, whisper_layers
from rung.nets.sound.layers import FAINTEST_PEAK, RANGE
from rung.nets.transfer import Backbone

_PEAK, _FAINTEST = 0.5, 0.01
_DECIBELS = 10.0
"""The unit of the levels among the features."""
_EMPHASIS = 3.0
"""Their standard deviation. They are a few among thousands."""


class SpeechEncoder(HubModule):
    """From samples ``[n, samples]`` to the states of every layer, side by side."""

    capturable = False

    def __init__(self, published: SpeechConfig) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            self.build(published.blueprint())
        self.extractor, self.is_whisper = published.feature_extractor(), published.is_whisper
        self.width = (self.body.config.num_hidden_layers + 1) * self.body.config.hidden_size

    def forward(self, samples: Tensor) -> Tensor:
        inputs = self.extractor(samples)
        if self.is_whisper:
            return torch.cat(whisper_layers(self.body, inputs), 2)
        return torch.cat(self.body(inputs, output_hidden_states=True).hidden_states, 2)


class SoundBackbone(Backbone):
    """Each layer's mean and maximum over time, and the levels that the encoder does not hear.

    Those are the ``high_bands`` of rung's own spectrogram that lie above the encoder's range and,
    with ``loudness``, the clip's peak.
    """

    def __init__(self, published: SpeechConfig, high_bands: int, loudness: bool) -> None:
        encoder, unheard = SpeechEncoder(published), 2 * high_bands + loudness
        super().__init__(2 * encoder.width + unheard)
        self.encoder, self.high_bands, self.loudness = encoder, high_bands, loudness

    def forward(self, samples: Tensor, levels: Tensor | None = None) -> Tensor:
        """``samples`` is ``[n, pieces, samples]``, and ``levels`` the whole clips' spectrograms."""
        peaks = samples.abs().amax((1, 2), keepdim=True).clamp(min=_FAINTEST)
        states = self.encoder((samples * (_PEAK / peaks)).flatten(0, 1)).float()
        means, highest = (
            pooled.unflatten(0, (samples.shape[0], -1))
            for pooled in (states.mean(1), states.amax(1))
        )
        unheard = [] if levels is None else [self._unheard(levels) / _DECIBELS]
        return self.scaled(torch.cat([means.mean(1), highest.amax(1), *unheard], 1))

    def _unheard(self, levels: Tensor) -> Tensor:
        """The highest and the mean level of each high band under the clip's peak, and that peak."""
        peaks = levels.amax((1, 2), keepdim=True)
        high = levels[:, levels.shape[1] - self.high_bands :] - peaks.clamp(min=FAINTEST_PEAK)
        high = high.clamp(min=-RANGE)
        parts = [high.amax(2), high.mean(2)] if self.high_bands else []
        return torch.cat([*parts, peaks[:, 0, : int(self.loudness)]], 1)

    def standardise(self, raw: np.ndarray, rows: np.ndarray) -> np.ndarray:
        super().standardise(raw, rows)
        self.spread[2 * self.encoder.width :] /= _EMPHASIS
        return self.scaled(torch.from_numpy(raw)).numpy()

    def freeze_early_layers(self) -> None:
        body = self.encoder.body
        layers = body.layers if self.encoder.is_whisper else body.encoder.layers
        body.requires_grad_(False)
        layers[len(layers) // 2 :].requires_grad_(True)
