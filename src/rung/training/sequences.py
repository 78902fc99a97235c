"""Batches with an answer for each token, and their objectives."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rung.settings import Recipe


@dataclass(frozen=True, eq=False)
class TokenBatch:
    """``wanted`` marks those of ``targets``, ``[n, tokens]``, that count. Its length is theirs."""

    inputs: tuple[Tensor, ...]
    targets: Tensor
    wanted: Tensor

    @classmethod
    def of(
        cls, inputs: tuple[np.ndarray, ...], targets: np.ndarray, wanted: np.ndarray, device: str
    ) -> Self:
        *moved, answers, mask = (torch.from_numpy(x).to(device) for x in (*inputs, targets, wanted))
        return cls(tuple(moved), answers, mask)

    def __len__(self) -> int:
        return int(self.wanted.sum())


class NextToken(nn.Module):
    """The mean cross-entropy of the wanted tokens, which alone the network is asked to score."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.smoothing = network, recipe.label_smoothing

    def forward(self, batch: TokenBatch) -> dict[str, Tensor]:
        scores = self.network(*batch.inputs, batch.wanted)
        smoothing = self.smoothing if self.training else 0.0
        targets = batch.targets[batch.wanted]
        return {"loss": functional.cross_entropy(scores, targets, label_smoothing=smoothing)}


def log_probabilities(network: nn.Module, batch: TokenBatch) -> np.ndarray:
    """For each row, that of its wanted tokens."""
    scores = network(*batch.inputs, batch.wanted)
    each = functional.cross_entropy(scores, batch.targets[batch.wanted], reduction="none")
    rows = batch.wanted.nonzero()[:, 0].numpy(force=True)
    return -np.bincount(rows, each.numpy(force=True), len(batch.targets))


class Tagging(nn.Module):
    """Minus the log probability of the sentences' tags, for each word."""

    def __init__(self, network: Any, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.smoothing = network, recipe.label_smoothing

    def forward(self, batch: TokenBatch) -> dict[str, Tensor]:
        scores = self.network(*batch.inputs)
        total = self.network.log_probability(scores, batch.targets, batch.wanted).sum()
        loss = -total / batch.wanted.sum()
        if self.training and self.smoothing:
            even = -scores.log_softmax(2)[batch.wanted].mean()
            loss = (1 - self.smoothing) * loss + self.smoothing * even
        return {"loss": loss}
