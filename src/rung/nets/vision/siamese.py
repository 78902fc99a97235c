"""A Siamese network for both images of a pair: from a picture to an embedding of unit length.

Features are averaged in horizontal bands, which keeps eyes apart from mouths while the head turns
(Sun et al., 2018, "Beyond Part Models").
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rung.nets.vision.blocks import dropout_rate
from rung.nets.vision.pooling import adaptive_pool
from rung.nets.vision.trunks import Trunk
from rung.settings import Recipe

BANDS, WIDTH = 4, 512
_MAIN, _SHRINKAGE = 64, 2.0


class Siamese(nn.Module):
    """An embedding network for verification. With no ``trunk``, it reads the guide alone.

    A guide is a frozen encoder's feature map of the image.
    """

    centre: Tensor
    balance: Tensor

    def __init__(self, trunk: Trunk | None, guide: int, recipe: Recipe) -> None:
        super().__init__()
        self.trunk = trunk
        self.strides = sorted(trunk.widths)[-1 if guide else -2 :] if trunk else []
        widths = [trunk.widths[stride] for stride in self.strides] if trunk else []
        self.parts = [BANDS * width for width in (*widths, guide) if width]
        width = sum(self.parts)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("balance", torch.ones(width))
        self.dropout = nn.Dropout(dropout_rate(recipe))
        self.project = nn.Linear(width, WIDTH)

    def features(self, images: Tensor, guide: Tensor | None = None) -> Tensor:
        """The band-pooled features, before the projection."""
        maps = self.trunk(images) if self.trunk else {}
        used = [maps[stride] for stride in self.strides] + ([] if guide is None else [guide])
        bands = (adaptive_pool(x.float(), BANDS, 1, torch.mean).flatten(1) for x in used)
        return torch.cat([F.normalize(band) for band in bands], 1)

    def forward(self, images: Tensor, guide: Tensor | None = None) -> Tensor:
        features = (self.features(images, guide) - self.centre) * self.balance
        features = F.normalize(features) * features.shape[1] ** 0.5
        return F.normalize(self.project(self.dropout(features)).float())

    @torch.no_grad()
    def start_from(self, features: Tensor, persons: Tensor) -> None:
        """Initialise the projection from the training features and their identities.

        Begin with the features' main directions, less those in which one person's photos vary
        (Hatch et al., 2006, "Within-Class Covariance Normalization"). New people differ in other
        ways too, so a random projection keeps the distances in all the remaining directions.
        """
        self.centre.copy_(features.mean(0))
        for balance, part in zip(
            self.balance.split(self.parts), features.split(self.parts, 1), strict=True
        ):
            balance.fill_((part - part.mean(0)).norm().clamp(min=1e-6).reciprocal())
        x = F.normalize((features - self.centre) * self.balance)
        members = F.one_hot(persons.unique(return_inverse=True)[1]).float()
        within = x - members @ (members.T @ x / members.sum(0)[:, None])
        _, spreads, ways = torch.linalg.svd(within, full_matrices=False)
        usual = _SHRINKAGE * spreads.square().mean() + 1e-12
        change = ways.T * ((usual / (spreads.square() + usual)).sqrt() - 1)
        main = torch.linalg.svd(x + x @ change @ ways, full_matrices=False)[2][:_MAIN]
        weight = self.project.weight
        rest = nn.init.orthogonal_(x.new_empty(WIDTH - len(main), x.shape[1]))
        rest *= max(x.shape[1] / len(rest), 1) ** 0.5
        weight.copy_(torch.cat([main, rest - rest @ main.T @ main]))
        weight += weight @ change @ ways
        self.project.get_parameter("bias").zero_()
