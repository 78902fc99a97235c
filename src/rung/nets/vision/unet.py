"""U-Net for semantic segmentation: a class for every pixel."""

from torch import Tensor, nn

from rung.nets.vision.trunks import Trunk, UNetDecoder, bilinear, output
from rung.settings import Recipe

_GAIN = 4.0
"""So few channels feed the logits that, unscaled, they take hundreds of steps to grow."""


class UNet(nn.Module):
    """A segmentation network, which gives logits [n, classes, height, width]."""

    def __init__(self, trunk: Trunk, classes: int, recipe: Recipe) -> None:
        super().__init__()
        self.trunk = trunk
        self.up = UNetDecoder(trunk.widths, 1, recipe, 2 if 1 in trunk.widths else 1, classes)
        self.head = output(self.up.width, classes)

    def forward(self, images: Tensor, guide: Tensor | None = None) -> Tensor:
        logits = self.head(self.up(self.trunk(images, guide))).float()
        # With a few classes innermost, a softmax over them is several times slower.
        logits = _GAIN * logits.contiguous()
        return bilinear(logits, images.shape[2:])
