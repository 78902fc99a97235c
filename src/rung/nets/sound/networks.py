"""An audio classifier, a CTC speech recogniser, and a causal spotter of a trigger word."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.nets.sound.layers import TCN, ConvStem, relative_loudness
from rung.nets.text.cells import Recurrent
from rung.settings import Recipe

_MEMORY = 100
"""The frames over which a causal network takes its peak."""
_PRIOR = 0.02


def _loudness(levels: Tensor) -> Tensor:
    return relative_loudness(levels, levels.amax((1, 2), keepdim=True))


class ClipNet(nn.Module):
    """An audio classifier for clips of any length, which gives [n, outputs].

    It pools each feature's mean and maximum over time.

    ``loudness`` has the mean and the deviation of the clips' peaks, if those are an input too.
    """

    def __init__(
        self, mels: int, outputs: int, recipe: Recipe, loudness: tuple[float, float] | None = None
    ) -> None:
        super().__init__()
        self.front = ConvStem(mels, recipe.hidden[0], 2, recipe, causal=False)
        self.course = TCN(recipe.hidden, recipe, causal=False)
        self.head = nn.Linear(2 * recipe.hidden[-1], outputs)
        nn.init.normal_(self.head.weight, std=0.01)
        self.loudness = loudness
        if loudness is not None:
            self.of_loudness = nn.Linear(1, recipe.hidden[0])

    def forward(self, levels: Tensor) -> Tensor:
        x = self.front(_loudness(levels))
        if self.loudness is not None:
            mean, deviation = self.loudness
            peaks = (levels.amax((1, 2))[:, None] - mean) / deviation
            x = x + self.of_loudness(peaks)[:, :, None, None]
        x = self.course(x)[:, :, 0]
        return self.head(torch.cat([x.mean(2), x.amax(2)], 1))


class Transcriber(nn.Module):
    """A speech recogniser for CTC: a convolutional stem and recurrent layers.

    Gives log probabilities [n, frames, tokens], and how many of the frames are each clip's.
    """

    def __init__(self, mels: int, tokens: int, halvings: int, recipe: Recipe) -> None:
        super().__init__()
        self.front = ConvStem(mels, recipe.hidden[0], halvings, recipe, causal=False)
        self.recurrent = Recurrent(
            str(recipe.model), recipe.hidden[0], recipe, recipe.bidirectional
        )
        self.skip = nn.Linear(recipe.hidden[0], self.recurrent.width)
        self.head = nn.Linear(self.recurrent.width, tokens)

    def forward(self, levels: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = self.front(_loudness(levels))[:, :, 0].transpose(1, 2)
        frames = self.front.frames(lengths)
        mask = torch.arange(x.shape[1], device=x.device) < frames[:, None]
        x = self.recurrent(x, mask) + self.skip(x)
        return self.head(x).float().log_softmax(2), frames


class Spotter(nn.Module):
    """A causal keyword spotter.

    Gives logits [n, steps]. Step i rests on frame i · ``stride`` and the ``reach`` before it.
    """

    def __init__(self, mels: int, recipe: Recipe) -> None:
        super().__init__()
        self.front = ConvStem(mels, recipe.hidden[0], 2, recipe, causal=True)
        self.course = TCN(recipe.hidden, recipe, causal=True)
        self.head = nn.Linear(recipe.hidden[-1], 1)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.constant_(self.head.bias, math.log(_PRIOR))
        self.stride = self.front.stride
        self.reach = _MEMORY + self.front.reach + self.stride * self.course.reach

    def forward(self, levels: Tensor) -> Tensor:
        loudest = F.pad(levels.amax(1, keepdim=True), (_MEMORY, 0), value=-math.inf)
        # Tracing max_pool1d would fix the number of frames.
        peaks = F.max_pool2d(loudest[:, None], (1, _MEMORY + 1), 1)[:, 0]
        x = self.front(relative_loudness(levels, peaks))
        return self.head(self.course(x)[:, :, 0].transpose(1, 2))[..., 0].float()
