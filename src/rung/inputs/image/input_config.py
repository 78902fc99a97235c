"""How images reach a network that takes squares. A run stores this, and reopens by it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from rung.core.records import Finding
from rung.data.images import DecodedImages, ImageStats, Listing, decode
from rung.data.images.decoding import Resize
from rung.data.images.losses import information_losses
from rung.data.images.tones import Tones
from rung.nets.vision import Encoder, build_encoder
from rung.nets.vision.trunks import Trunk
from rung.settings import Reading, Settings


@dataclass(frozen=True)
class Squares:
    """The size, channels and resizing of square input images.

    The defaults are what a run did that has stored no other choice.
    """

    size: int
    channels: int
    resize: Resize = field(default="crop", kw_only=True)
    tones: Tones = field(default=Tones(), kw_only=True)

    def decode(self, listing: Listing, reading: Reading) -> DecodedImages:
        return decode(listing, self.size, self.channels, reading, self.resize, self.tones)

    def losses(self, listing: Listing, decoded: DecodedImages, reading: Reading) -> list[Finding]:
        """Findings on the information that decoding has lost."""
        return information_losses(listing, decoded, self.tones, reading, self.resize == "crop")


@dataclass(frozen=True)
class ImageInputConfig(Squares):
    """The input format of an image model, with its architecture.

    ``encoder`` is the config of a pretrained one, and ``revision`` its commit on the Hub.
    """

    model: str
    encoder: dict[str, Any] | None
    revision: str | None = None


@dataclass(frozen=True, eq=False)
class ImageBackbone:
    """The network that reads the pixels, and the weights that training starts from.

    ``encoder`` is a pretrained one, and ``revision`` its commit on the Hub. ``body`` are the
    published weights of a CNN that is trained as a part of the network. ``weights`` and ``shape``
    are those of an earlier run's network. ``form`` is the input config of the run that it is from.
    """

    name: str
    encoder: Encoder | None = None
    revision: str | None = None
    body: Mapping[str, Tensor] = field(default_factory=dict)
    weights: Mapping[str, Tensor] = field(default_factory=dict)
    shape: Mapping[str, Any] = field(default_factory=dict)
    form: Mapping[str, Any] | None = None

    @property
    def pretrained(self) -> bool:
        return bool(self.encoder or self.body)

    def load_into(self, network: nn.Module) -> None:
        """Load ``body`` into each trunk, and then those of ``weights`` that keep their shape."""
        for trunk in network.modules():
            if isinstance(trunk, Trunk) and self.body:
                trunk.body.load_state_dict(self.body, strict=False)
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        fitting = {name: w for name, w in self.weights.items() if shapes.get(name) == w.shape}
        network.load_state_dict(fitting, strict=False)


def fresh_encoder(config: dict[str, Any]) -> Encoder:
    """Build an encoder to load stored weights into. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        return build_encoder(config).eval()


def choose_resize(stats: ImageStats, settings: Settings) -> Resize:
    """Choose between stretching and padding, unless the user has.

    Stretching wastes no pixels, and a camera's format says nothing of its subject. Objects that
    were cut out have their own proportions, which stretching would hide, so those are padded.
    """
    return settings.resize or ("pad" if stats.mixed else "stretch")
