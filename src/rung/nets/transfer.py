"""Transfer learning: a pretrained encoder's standardised features, and a head on them.

Fine-tuning starts from a trained head, so that early gradients do not spoil the features (Kumar
et al., 2022, "Fine-Tuning can Distort Pretrained Features and Underperform Out-of-Distribution").
"""

import numpy as np
import torch
from torch import Tensor, nn


class Backbone(nn.Module):
    """A pretrained encoder of any input, whose ``width`` features are centred and scaled."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def freeze_early_layers(self) -> None:
        """For fine-tuning. The early layers are general, and leaving them saves their gradients."""
        raise NotImplementedError

    def scaled(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.spread

    def standardise(self, raw: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Fit the centre and the spread to ``raw[rows]``, and give all of ``raw`` under them.

        A feature that hardly varies is not blown up.
        """
        spread, centre = torch.std_mean(torch.from_numpy(raw[rows]), 0, correction=0)
        self.centre.copy_(centre)
        self.spread.copy_(spread.clamp(min=max(0.1 * float(spread.mean()), 1e-6)))
        return self.scaled(torch.from_numpy(raw)).numpy()


class TransferModel(nn.Module):
    """A transfer-learning model: pretrained features and a dense head."""

    def __init__(self, features: Backbone, head: nn.Module) -> None:
        super().__init__()
        self.features, self.head = features, head

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.head(self.features(*inputs))
