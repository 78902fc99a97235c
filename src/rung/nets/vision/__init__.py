"""Image networks: the classic architectures to train from scratch, and pretrained encoders."""

from rung.nets.vision.architectures import ARCHITECTURES, Architecture
from rung.nets.vision.blocks import Backbone, Stage
from rung.nets.vision.encoder import Encoder
from rung.nets.vision.network import ImageNet, image_network
from rung.nets.vision.pretrained import DEFAULT_ENCODER, ENCODERS, build_encoder, load_encoder

__all__ = [
    "ARCHITECTURES",
    "DEFAULT_ENCODER",
    "ENCODERS",
    "Architecture",
    "Backbone",
    "Encoder",
    "ImageNet",
    "Stage",
    "build_encoder",
    "image_network",
    "load_encoder",
]
