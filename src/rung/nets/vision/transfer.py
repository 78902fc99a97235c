"""Wrappers of image networks: standardised features, and test-time augmentation by mirroring."""

from torch import Tensor, nn

from rung.nets.transfer import StandardisedFeatures
from rung.nets.vision.encoder import Encoder


class ImageFeatures(StandardisedFeatures):
    """From images to an encoder's features, centred and scaled.

    If ``mirrored``, they are in eval mode the mean over the image and its mirror image.
    """

    def __init__(self, encoder: Encoder, mirrored: bool) -> None:
        super().__init__(encoder.width)
        self.encoder, self.mirrored = encoder, mirrored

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
