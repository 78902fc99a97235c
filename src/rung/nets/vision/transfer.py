"""Wrappers of image networks: standardised features, and test-time augmentation by mirroring."""

from torch import Tensor, nn

from rung.nets.transfer import Backbone
from rung.nets.vision.encoder import Encoder

FROZEN_SHARE = 0.6
"""Of an encoder's blocks, in fine-tuning."""


class ImageFeatures(Backbone):
    """From images to an encoder's features, centred and scaled.

    If ``mirrored``, they are in eval mode the mean over the image and its mirror image.
    """

    def __init__(self, encoder: Encoder, mirrored: bool) -> None:
        super().__init__(encoder.width)
        self.encoder, self.mirrored = encoder, mirrored

    def freeze_early_layers(self) -> None:
        self.encoder.freeze(FROZEN_SHARE)

    def forward(self, images: Tensor) -> Tensor:
        features = self.encoder(images)
        if self.mirrored and not self.training:
            features = (features + self.encoder(images.flip(3))) / 2
        return self.scaled(features)


class FlipAveraged(nn.Module):
    """In eval mode, the mean of a network's outputs for the image and its mirror image."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.network(images)
        return outputs if self.training else (outputs + self.network(images.flip(3))) / 2
