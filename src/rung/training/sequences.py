"""Batches with a target for each token, and their losses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rung.settings import Recipe
from rung.training.transfer import to_device

_IGNORED = -100


@dataclass(frozen=True, eq=False)
class TokenBatch:
    """A batch with a target for each token.

    ``wanted`` marks those of ``targets``, ``[n, tokens]``, that count. Its length is theirs.

    A batch that is ``bucketed`` is for a CUDA graph: no shape may depend on ``wanted``.
    """

    inputs: tuple[Tensor, ...]
    targets: Tensor
    wanted: Tensor
    bucketed: bool = False

    @classmethod
    def of(
        cls, inputs: tuple[np.ndarray, ...], targets: np.ndarray, wanted: np.ndarray, device: str
    ) -> Self:
        *tensors, answers, mask = map(torch.from_numpy, (*inputs, targets, wanted))
        return to_device(cls(tuple(tensors), answers, mask), device)

    def __len__(self) -> int:
        return int(self.wanted.sum())


class NextTokenLoss(nn.Module):
    """The mean cross-entropy of the wanted tokens, which alone the network is asked to score."""

    capturable = True

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.smoothing = network, recipe.label_smoothing

    def forward(self, batch: TokenBatch) -> dict[str, Tensor]:
        if batch.bucketed:
            scores = self.network(*batch.inputs).flatten(0, 1)
            targets = batch.targets.where(batch.wanted, _IGNORED).flatten()
        else:
            scores, targets = self.network(*batch.inputs, batch.wanted), batch.targets[batch.wanted]
        smoothing = self.smoothing if self.training else 0.0
        loss = functional.cross_entropy(
            scores, targets, ignore_index=_IGNORED, label_smoothing=smoothing
        )
        return {"loss": loss}


def log_probabilities(network: Callable[..., Tensor], batch: TokenBatch) -> np.ndarray:
    """The log probability of each row's wanted tokens."""
    scores = network(*batch.inputs, batch.wanted)
    losses = functional.cross_entropy(scores, batch.targets[batch.wanted], reduction="none")
    rows = batch.wanted.nonzero()[:, 0].numpy(force=True)
    return -np.bincount(rows, losses.numpy(force=True), len(batch.targets))


class TaggingLoss(nn.Module):
    """Minus the log probability of the sentences' tags, for each word."""

    capturable = True

    def __init__(self, network: Any, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.smoothing = network, recipe.label_smoothing

    def forward(self, batch: TokenBatch) -> dict[str, Tensor]:
        scores = self.network(*batch.inputs)
        words = batch.wanted
        logs = self.network.log_probability(scores, batch.targets, words)
        loss = -logs.where(words.any(1), 0).sum() / words.sum()
        if self.training and self.smoothing:
            even = -scores.log_softmax(2).mean(2).where(words, 0).sum() / words.sum()
            loss = (1 - self.smoothing) * loss + self.smoothing * even
        return {"loss": loss}
