"""The network for a recipe: its shape, and the weights that its training begins with."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rung.core.records import Head
from rung.inputs.image.input_config import ImageInputConfig
from rung.nets.bins import evenly_spaced
from rung.nets.dense import DenseNet, Layout
from rung.nets.own import OWN, OwnNet
from rung.nets.transfer import TransferModel
from rung.nets.vision import ImageNet, image_network
from rung.nets.vision.transfer import FlipAveraged, ImageFeatures
from rung.settings import Recipe
from rung.training.jobs import Job

FIXED_SHARE = 0.6
"""Of an encoder's blocks. The early ones are general, and leaving them saves their gradients."""

_PIXELS_SAMPLED = 1_000_000


@dataclass(frozen=True, eq=False)
class Networks:
    """Builds and initialises the networks of a run on images."""

    form: ImageInputConfig
    heads: tuple[Head, ...]
    features: ImageFeatures | None
    module: nn.Module | None

    def build(self, recipe: Recipe) -> nn.Module:
        """A new network for ``recipe``.

        A frozen recipe's network takes features. Any other takes images.
        """
        outputs = sum(head.width for head in self.heads)
        if self.features is None:
            network = (
                OwnNet(self.module, self.heads)
                if self.form.model == OWN
                else image_network(recipe, self.form.channels, self.form.size, outputs)
            )
            return FlipAveraged(network) if recipe.test_flips else network
        layout = Layout(self.features.encoder.width)
        if recipe.frozen:
            return DenseNet(layout, outputs, recipe)
        features = deepcopy(self.features)
        features.encoder.freeze(FIXED_SHARE)
        # Penalties listed by layer are for the whole network.
        return TransferModel(features, DenseNet(layout, outputs, recipe.changed(l1=0.0, l2=0.0)))

    def begin(self, job: Job, pixels: np.ndarray, earlier: Mapping[str, Tensor]) -> nn.Module:
        """A network with its initial weights and its input normalisation.

        ``earlier`` are another run's weights, of which those that fit are taken.
        """
        network = self.build(job.recipe)
        inner = network.network if isinstance(network, FlipAveraged) else network
        if isinstance(inner, ImageNet):
            rows = job.rows[
                evenly_spaced(len(job.rows), max(_PIXELS_SAMPLED // self.form.size**2, 32))
            ]
            std, mean = torch.std_mean(torch.from_numpy(pixels[rows]) / 255, (0, 2, 3))
            inner.mean.copy_(mean)
            inner.std.copy_(std.clamp(min=0.01))
        if isinstance(inner, TransferModel) and job.start is not None:
            inner.head.load_state_dict(job.start.state_dict())
        state = inner.state_dict()
        fitting = {k: v for k, v in earlier.items() if k in state and state[k].shape == v.shape}
        inner.load_state_dict(fitting, strict=False)
        return network

    def whole(self, network: nn.Module) -> nn.Module:
        """``network`` from the pixels on."""
        if self.features is not None and isinstance(network, DenseNet):
            return TransferModel(self.features, network)
        return network
