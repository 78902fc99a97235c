"""Log-mel spectrograms, in decibels. A frame holds no sample from after its own end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

WINDOW_SECONDS, HOP_SECONDS = 0.025, 0.01
SILENCE = -100.0
"""The least level, in decibels below full scale: about the rounding noise of 16 bits."""
_LOWEST, _FRAMES_AT_ONCE = 40.0, 1 << 15


def _band_edges(rate: int, mels: int) -> np.ndarray:
    low, high = np.log1p(np.array([_LOWEST, 0.475 * rate]) / 700)
    return 700 * np.expm1(np.linspace(low, high, mels + 2))


def mel_bank(rate: int, size: int, mels: int) -> np.ndarray:
    """The mel filter bank.

    [size // 2 + 1, mels]: triangles of unit sum, evenly spaced on HTK's mel scale.
    """
    edges, bins = _band_edges(rate, mels), np.fft.rfftfreq(size, 1 / rate)
    # A band narrower than the transform's bins would catch none of them.
    below, above = (
        np.maximum(np.diff(edges), rate / size)[side] for side in (np.s_[:-1], np.s_[1:])
    )
    apart = bins[:, None] - edges[1:-1]
    bank = np.maximum(1 - np.maximum(-apart / below, apart / above), 0)
    return (bank / bank.sum(axis=0)).astype(np.float32)


@dataclass(frozen=True)
class Mel:
    """The log-mel spectrogram transform, for one sample rate and number of bands."""

    rate: int
    mels: int

    @property
    def hop(self) -> int:
        return round(HOP_SECONDS * self.rate)

    @cached_property
    def size(self) -> int:
        """Of the transform: the power of two that holds the window."""
        return 1 << (round(WINDOW_SECONDS * self.rate) - 1).bit_length()

    @cached_property
    def parts(self) -> tuple[Tensor, Tensor]:
        """The window, and the bank as [mels, bins]."""
        window = torch.hann_window(round(WINDOW_SECONDS * self.rate))
        bank = torch.from_numpy(mel_bank(self.rate, self.size, self.mels))
        return window / window.square().sum().sqrt(), bank.T.contiguous()

    @cached_property
    def _moved_parts(self) -> dict[torch.device, tuple[Tensor, ...]]:
        return {}

    def _parts_on(self, device: torch.device) -> tuple[Tensor, ...]:
        if device not in self._moved_parts:
            self._moved_parts[device] = tuple(part.to(device) for part in self.parts)
        return self._moved_parts[device]

    def bands_above(self, hertz: float) -> int:
        """How many of the bands reach above this frequency."""
        return int(np.sum(_band_edges(self.rate, self.mels)[2:] > hertz + 1))

    def frames(self, samples: int) -> int:
        return -(-samples // self.hop)

    def __call__(self, samples: np.ndarray | Tensor) -> Tensor:
        """From [..., samples] to [..., mels, frames]. White noise has its own power in every band.

        Frame i ends at the sample (i + 1) · hop.
        """
        frames, hop, past = self.frames(samples.shape[-1]), self.hop, self.size - self.hop
        waves = (
            samples
            if isinstance(samples, Tensor)
            else torch.from_numpy(np.asarray(samples, np.float32))
        )
        waves = torch.nn.functional.pad(waves, (past, frames * hop - samples.shape[-1]))
        (window, bank), step, parts = self._parts_on(waves.device), _FRAMES_AT_ONCE * hop, []
        for start in range(0, frames * hop, step):
            block = waves[..., start : start + step + past]
            bins = torch.stft(
                block, self.size, hop, len(window), window, False, return_complex=True
            )
            power = bank @ (bins.real.square() + bins.imag.square())
            parts.append(10 * power.clamp(10 ** (SILENCE / 10), 1e30).log10())
        return torch.cat(parts, -1) if parts else waves.new_zeros(*waves.shape[:-1], self.mels, 0)

    def each(self, clips: Sequence[np.ndarray]) -> list[Tensor]:
        """The same for several clips, in one transform, with enough silence between them."""
        frames = np.array([self.frames(len(clip)) for clip in clips])
        ends = np.cumsum(frames + self.frames(self.size))
        joined = np.zeros(ends[-1] * self.hop, np.float32)
        for clip, start in zip(clips, (ends - frames) * self.hop, strict=True):
            joined[start : start + len(clip)] = clip
        levels = self(joined)
        return [levels[:, end - count : end] for count, end in zip(frames, ends, strict=True)]
