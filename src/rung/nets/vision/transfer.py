"""Networks around others: standardised features, a head on them, and test-time mirroring.

Fine-tuning starts from a trained head, so that early gradients do not spoil the features (Kumar
et al., 2022, "Fine-Tuning can Distort Pretrained Features and Underperform Out-of-Distribution").
"""

import numpy as np
import torch
from torch import Tensor, nn

from rung.nets.vision.encoder import Encoder


class Features(nn.Module):
    """From images to an encoder's features, centred and scaled.

    If ``mirrored``, they are in eval mode the mean over the image and its mirror image.
    """

    centre: Tensor  # [width]
    spread: Tensor  # [width]

    def __init__(self, encoder: Encoder, mirrored: bool) -> None:
        super().__init__()
        self.encoder, self.mirrored = encoder, mirrored
        self.register_buffer("centre", torch.zeros(encoder.width))
        self.register_buffer("spread", torch.ones(encoder.width))

    def forward(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        if self.mirrored and not self.training:
            features = (features + self.encoder(images.flip(3))) / 2
        return (features - self.centre) / self.spread

    def standardise(self, raw: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Fit the centre and the spread to ``raw[rows]``, and give all of ``raw`` under them.

        A feature that hardly varies is not blown up.
        """
        spread, centre = torch.std_mean(torch.from_numpy(raw[rows]), 0, correction=0)
        self.centre.copy_(centre)
        self.spread.copy_(spread.clamp(min=max(0.1 * float(spread.mean()), 1e-6)))
        return ((torch.from_numpy(raw) - self.centre) / self.spread).numpy()


class Transferred(nn.Module):
    """From images to outputs, through pretrained features and a dense head."""

    def __init__(self, features: Features, head: nn.Module) -> None:
        super().__init__()
        self.features, self.head = features, head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))


class Mirrored(nn.Module):
    """In eval mode, the mean of a network's outputs for the image and its mirror image."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.network(images)
        return outputs if self.training else (outputs + self.network(images.flip(3))) / 2
