"""Keypoint detection by soft argmax over a heatmap.

Each cell votes: it says how near a point it is, and which way that lies.

Sun et al., 2018, "Integral Human Pose Regression". The offsets let a point lie outside the image.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rung.nets.vision.trunks import Trunk, UNetDecoder, centres, output
from rung.settings import Recipe

_STRIDE = 4


class KeypointOutputs(NamedTuple):
    """The predicted keypoints, their heatmaps, and the logits of any classes."""

    points: Tensor  # [n, points, 2], in pixels
    votes: Tensor  # [n, points, cells], as log probabilities
    cells: Tensor  # [cells, 2], their centres
    classes: Tensor  # [n, classes], as logits


class Landmarks(nn.Module):
    """A keypoint network: a trunk, a U-Net decoder, and a heatmap and offsets for each point."""

    def __init__(self, trunk: Trunk, points: int, classes: int, recipe: Recipe) -> None:
        super().__init__()
        self.trunk, self.up = trunk, UNetDecoder(trunk.widths, _STRIDE, recipe)
        self.head = output(self.up.width, 3 * points)
        self.classes = output(trunk.widths[max(trunk.widths)], classes) if classes else None

    def forward(self, images: Tensor, guide: Tensor | None = None) -> KeypointOutputs:
        maps = self.trunk(images, guide)
        outputs = self.head(self.up(maps)).float()
        cells = centres(outputs.shape[2], outputs.shape[3], self.up.stride, outputs.device)
        votes, across, down = outputs.flatten(2).chunk(3, dim=1)
        votes = votes.log_softmax(2)
        with torch.autocast(outputs.device.type, enabled=False):  # Pixels need more than 8 bits.
            shares = votes.exp()
            offsets = torch.stack([(shares * across).sum(2), (shares * down).sum(2)], 2)
            points = shares @ cells + self.up.stride * offsets
        classes = outputs.new_zeros(outputs.shape[0], 0)
        if self.classes is not None:
            classes = self.classes(maps[max(maps)].mean((2, 3), keepdim=True)).flatten(1).float()
        return KeypointOutputs(points, votes, cells, classes)
