"""The backbone that a run on whole images starts from, and the frame in which it sees them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from rung.core.errors import RungError, listing, unknown
from rung.data.images.decoding import Size
from rung.data.images.tones import Tones
from rung.models.budgets import budget_share
from rung.models.image.backbone import FEATURE_WORK, SMALL_SIDE, fresh_encoder, is_run
from rung.nets.hub import below
from rung.nets.source import split_revision
from rung.nets.vision import DEFAULT_ENCODER, ENCODERS, load_encoder
from rung.nets.vision.encoder import ResNetEncoder
from rung.nets.vision.pretrained import hub_name
from rung.nets.vision.trunks import PLAIN, STAGED, Trunk, truncated_backbone, unet_encoder
from rung.nets.vision.vit import VisionTransformer
from rung.run import folder
from rung.settings import Recipe, Settings
from rung.task import PriorRun

RESNET = "resnet18"
BACKBONES = (PLAIN, DEFAULT_ENCODER, *STAGED)
GUIDE_STRIDE, MIN_PATCHES, MAX_PATCHES = 8, 64, 1024
_FIXED_STRIDE = 4
"""A pretrained net's first stages are general, and leaving them saves a third of a step."""
_REACH = 160
_BODY, _EARLIER = "body.", "earlier."


@dataclass(frozen=True)
class FrameConfig:
    """How images reach the network. ``guide`` is the config of a frozen vision Transformer, which
    reads each image once, as ``grid`` patches. ``coarsest`` is the last stride of a backbone, and
    ``revision`` the commit on the Hub that its weights came from."""

    frame: Size
    channels: int
    backbone: str
    pretrained: bool
    guide: dict[str, Any] | None = None
    grid: Size = (0, 0)
    coarsest: int = 32
    tones: Tones = field(default_factory=Tones)
    revision: str | None = None

    def seeing(self, extent: float) -> "FrameConfig":
        """The config whose receptive field suits objects of ``extent`` pixels.

        For objects of so many pixels. A backbone's last stage holds most of its weights, and is
        needed only to see further than the stage before it does.
        """
        return replace(self, coarsest=32 if extent > _REACH else 16)

    @property
    def takes_widths(self) -> bool:
        """Whether the setting ``channels`` applies. A published architecture has its own."""
        return self.backbone == PLAIN or bool(self.guide)

    @property
    def widths(self) -> tuple[int, ...]:
        """The usual ``channels``. Beside a guide, the trunk need not see far."""
        return (16, 32, 64) if self.guide else (16, 32, 64, 128, 128)

    def trunk(self, recipe: Recipe, fine: bool = False) -> Trunk:
        """Build the feature extractor.

        A ``fine`` one from scratch keeps a map of the image's own size.
        """
        if self.guide:
            return Trunk(unet_encoder(recipe, halved=True), recipe, self.guide["width"])
        if self.backbone == PLAIN:
            return Trunk(unet_encoder(recipe, halved=not fine), recipe)
        trunk = Trunk(truncated_backbone(self.backbone, self.coarsest), recipe)
        if self.pretrained:
            trunk.fix(max(trunk.widths) if recipe.frozen else _FIXED_STRIDE)
        return trunk

    def describe(self) -> str:
        if self.guide:
            return f"through the frozen {self.backbone}"
        return f"into {'the pretrained ' if self.pretrained else ''}{self.backbone}"


@dataclass(frozen=True, eq=False)
class SceneBackbone:
    """The backbone of a run on whole images, with its initial weights.

    ``body`` are a backbone's published weights, and ``earlier`` those of a run's network.
    """

    backbone: str
    guide: VisionTransformer | None = None
    body: Mapping[str, Tensor] = field(default_factory=dict)
    earlier: Mapping[str, Tensor] = field(default_factory=dict)
    revision: str | None = None

    def form(self, frame: Size, grey: bool, count: int, settings: Settings) -> FrameConfig:
        """The input config for ``count`` images, with as many patches as the budget pays for."""
        form = FrameConfig(frame, 1 if grey else 3, self.backbone, bool(self.guide or self.body))
        form = replace(form.seeing(max(frame)), revision=self.revision)
        if self.guide is None:
            return form
        wanted = frame[0] * frame[1] / GUIDE_STRIDE**2
        paid = FEATURE_WORK * budget_share(settings) / count / _patch_work(self.guide.config)
        zoom = math.sqrt(min(1, max(min(paid, MAX_PATCHES), MIN_PATCHES) / wanted))
        rows, columns = (max(round(zoom * side / GUIDE_STRIDE), 1) for side in frame)
        return replace(form, guide=self.guide.config, grid=(rows, columns))

    def initial(self, form: FrameConfig) -> dict[str, Tensor]:
        """The weights that a run stores, so that it can be trained again without their source."""
        body = dict(self.body)
        if body:
            with torch.device("meta"):
                used = truncated_backbone(
                    RESNET if self.guide else self.backbone, form.coarsest
                ).state_dict()
            body = {name: body[name] for name in used if name in body}
        parts = {_BODY: body, _EARLIER: self.earlier}
        return {
            part + name: value for part, weights in parts.items() for name, value in weights.items()
        }

    def load_into(self, network: nn.Module) -> None:
        """Load the pretrained weights into ``network``.

        Of an earlier run's weights, only those that still have their shape.
        """
        for trunk in network.modules():
            if isinstance(trunk, Trunk) and self.body:
                fresh = trunk.body.state_dict()
                trunk.body.load_state_dict({k: self.body.get(k, v) for k, v in fresh.items()})
        state = network.state_dict()
        fitting = {
            k: v for k, v in self.earlier.items() if k in state and state[k].shape == v.shape
        }
        network.load_state_dict(fitting, strict=False)


def _patch_work(config: dict[str, Any]) -> float:
    """Multiply-adds for one patch, with attention over several hundred others."""
    return config["depth"] * config["width"] * (4 * config["width"] + 2 * config["hidden"] + 1000)


def is_backbone(name: str | None) -> bool:
    """Whether ``name``, less any revision, is that of a known backbone."""
    return name is not None and split_revision(name)[0] in BACKBONES


def model_of(settings: Settings, models: Sequence[str]) -> str:
    """The chosen one of ``models``.

    ``--model`` may name the backbone, for the first of ``models``.
    """
    if settings.model is not None and settings.model in models:
        return settings.model
    if settings.model is None or (is_backbone(settings.model) and not settings.backbone):
        return models[0]
    raise unknown("model", settings.model, models)


def stored_form(prior: PriorRun | None, settings: Settings) -> FrameConfig | None:
    """The input config of a run that is reopened, unless the settings ask for another backbone."""
    if prior is None or not prior.agrees(settings, "model", "backbone", "pretrained"):
        return None
    form = TypeAdapter(FrameConfig).validate_python(prior.state.data["form"])
    return form if form.pretrained or prior.agrees(settings, "channels") else None


def choose_scene_backbone(
    task: str,
    settings: Settings,
    side: int,
    usual: str,
    depth: float = 1.0,
    prior: PriorRun | None = None,
) -> SceneBackbone:
    """Choose the backbone, and load its weights.

    ``usual`` is the task's backbone for images as large as photos: theirs are ``side`` pixels.

    A vision Transformer keeps the share ``depth`` of its blocks. A run that is reopened starts from
    the weights that it has stored. If it lacks some, they come from the local disk.
    """
    if prior and (form := stored_form(prior, settings)):
        initial, guide = prior.state.initial, None
        if form.guide:
            guide = stored_guide(form.guide, prior.state.tensors)
        if initial or not (is_run(settings.pretrained) or (form.pretrained and not guide)):
            body, earlier = below(initial, _BODY), below(initial, _EARLIER)
            return SceneBackbone(form.backbone, guide, body, earlier, form.revision)
    return _fresh_backbone(task, settings, side, usual, depth, download=prior is None)


def with_resnet(backbone: SceneBackbone, prior: PriorRun | None) -> SceneBackbone:
    """``backbone``, with a pretrained ResNet beside its frozen vision Transformer."""
    if backbone.body:
        return backbone
    encoder = cast(ResNetEncoder, load_encoder(RESNET, True, download=prior is None))
    return replace(backbone, body=encoder.body.state_dict())


def _fresh_backbone(
    task: str, settings: Settings, side: int, usual: str, depth: float, download: bool
) -> SceneBackbone:
    name = settings.backbone or (settings.model if is_backbone(settings.model) else None)
    place = settings.given().get("pretrained")
    if is_run(place):
        return _from_run(folder.read(str(place)), task, name)
    if name is None and not isinstance(place, str):
        wanted = (
            place if place is not None else side > SMALL_SIDE and "channels" not in settings.given()
        )
        name = usual if wanted else PLAIN
    if place is False or (place is None and name in (PLAIN, *STAGED) and name not in ENCODERS):
        if name not in (PLAIN, *STAGED):
            raise RungError(
                f"The backbones that train from scratch are {listing((PLAIN, *STAGED), 9)}."
            )
        return SceneBackbone(name)
    if name == PLAIN:
        raise RungError("The backbone plain has no published weights. Leave out `pretrained`.")
    if name and name not in BACKBONES and "/" not in hub_name(name) and not Path(name).exists():
        raise unknown("backbone", name, BACKBONES)
    encoder = load_encoder(name, place or True, download)
    if isinstance(encoder, ResNetEncoder):
        return SceneBackbone(
            encoder.config["model"], body=encoder.body.state_dict(), revision=encoder.revision
        )
    if not isinstance(encoder, VisionTransformer):
        raise RungError(f"{name or place} gives no map of features. Choose a ResNet or a DINOv2.")
    guide = encoder.truncate(math.ceil(depth * encoder.config["depth"]))
    return SceneBackbone(name or str(place), guide, revision=encoder.revision)


def _from_run(stored: folder.Stored, task: str, name: str | None) -> SceneBackbone:
    manifest = stored.manifest
    if manifest.task != task:
        raise RungError(f"The run {stored.path} is of the task {manifest.task}, not of {task}.")
    form, weights = manifest.state["form"], stored.tensors[manifest.members[0].name]
    if (name or form["backbone"]) != form["backbone"]:
        raise RungError(f"The run {stored.path} has the backbone {form['backbone']}, not {name}.")
    if form["guide"]:
        return SceneBackbone(
            form["backbone"], stored_guide(form["guide"], stored.state.tensors), {}, weights
        )
    body = {key.partition(_BODY)[2]: value for key, value in weights.items() if _BODY in key}
    return SceneBackbone(form["backbone"], None, body if form["pretrained"] else {}, weights)


def stored_guide(config: dict[str, Any], tensors: Mapping[str, Tensor]) -> VisionTransformer:
    """Rebuild the frozen vision Transformer from a run's config and weights."""
    guide = fresh_encoder(config)
    guide.load_state_dict(tensors)
    return cast(VisionTransformer, guide)


def frame_of(size: Size, side: int, settings: Settings) -> Size:
    """The height and width of the network's input.

    Of the images' shape, with a longer side of ``side`` or the user's, in steps of 8 pixels.
    """
    zoom = (settings.image_size or side) / max(size)
    height, width = (max(8 * round(zoom * length / 8), 16) for length in size)
    return height, width
