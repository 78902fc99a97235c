"""The backbone of a run on images: a pretrained encoder, fresh weights, or an earlier run's."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter
from torch import Tensor

from rung.core.errors import RungError, listing
from rung.data.images import ImageStats
from rung.data.images.tones import Tones
from rung.inputs.image.input_config import (
    ImageBackbone,
    ImageInputConfig,
    choose_resize,
    fresh_encoder,
)
from rung.models.budgets import budget_share
from rung.models.dbn_init import DENSE, DbnInit
from rung.nets.hub import below
from rung.nets.own import OWN
from rung.nets.vision import ARCHITECTURES, ENCODERS, Encoder, load_encoder
from rung.nets.vision.pretrained import DEFAULT_ENCODER, LARGER_ENCODER
from rung.run import folder
from rung.settings import Settings
from rung.settings.recipe import Augmentation, Network
from rung.task import PriorRun

SMALL_SIDE = 48
"""Images up to this side are too unlike photos for pretrained features to be the default."""

SCRATCH_SIDE, OWN_SIDE = 64, 224
TRANSFER_SIDES = (224, 196, 168, 140, 112)
MAX_ENLARGEMENT = 2
"""Enlarging adds no detail, but shows objects at the scale on which an encoder was trained."""
FEATURE_WORK = 6.5e12
"""Multiply-adds for the features of all images in a default run: about a minute on two cores."""

_LARGER_FROM_COMPUTE, _IMAGES_PER_COMPUTE = 16, 120
_STACK = ("channels", "kernel", "stride", "padding", "pooling", "head_pooling", "compound")
_ENCODER, _TUNED_ENCODER = "encoder.", "features.encoder."
_CONFIG = TypeAdapter(ImageInputConfig)


def choose_image_backbone(
    stats: ImageStats, tones: Tones, count: int, settings: Settings, prior: PriorRun | None = None
) -> ImageBackbone:
    """Choose the backbone from the settings, and from the statistics of ``count`` images.

    A run that is reopened keeps what it has stored, bar what the settings now change.
    """
    place, stored = (
        settings.pretrained,
        prior and _CONFIG.validate_python(prior.state.data["form"]),
    )
    same_model = prior and prior.agrees(settings, "model", "pretrained", *_STACK)
    if prior and stored and same_model and (stored.encoder or not is_run(place)):
        backbone = _with_weights(stored, below(prior.state.tensors, _ENCODER), settings)
    elif is_run(place):
        backbone = _from_run(folder.read(str(place)), settings)
    else:
        backbone = _new_backbone(stats, count, settings, download=prior is None)
    resize = choose_resize(stats, settings)
    if stored:
        resize, tones = settings.resize or stored.resize, stored.tones
    _check_settings(backbone, settings)
    return replace(backbone, form=replace(backbone.form, resize=resize, tones=tones))


def is_run(place: object) -> bool:
    """Whether ``place`` is the path of a run's folder."""
    return isinstance(place, str) and (Path(place).expanduser() / folder.MANIFEST).is_file()


def _new_backbone(
    stats: ImageStats, count: int, settings: Settings, download: bool
) -> ImageBackbone:
    place, model, channels = settings.pretrained, settings.model, 1 if stats.grey else 3
    if not _transfers(stats, settings):
        size = settings.image_size or _scratch_side(model or "cnn", stats, settings)
        return ImageBackbone(ImageInputConfig(size, channels, model or "cnn", None))
    if model is None and not isinstance(place, str):
        model = _default_encoder(count, settings)
    encoder = load_encoder(model, place or True, download)
    size = encoder.fit_size(
        settings.image_size or _affordable_side(encoder, stats, count, settings)
    )
    form = ImageInputConfig(size, channels, model or str(place), encoder.config, encoder.revision)
    return ImageBackbone(form, encoder)


def _default_encoder(count: int, settings: Settings) -> str:
    """The larger one on a machine that can also fine-tune it for three epochs."""
    compute = settings.compute or 1
    affordable = compute >= _LARGER_FROM_COMPUTE and count <= _IMAGES_PER_COMPUTE * compute
    return LARGER_ENCODER if affordable else DEFAULT_ENCODER


def _with_weights(
    form: ImageInputConfig, weights: Mapping[str, Tensor], settings: Settings
) -> ImageBackbone:
    """A stored form with the weights of its encoder, if it has one."""
    size = settings.image_size or form.size
    if form.encoder is None:
        return ImageBackbone(replace(form, size=size))
    encoder = fresh_encoder(form.encoder)
    encoder.load_state_dict(weights)
    return ImageBackbone(replace(form, size=encoder.fit_size(size)), encoder)


def _transfers(stats: ImageStats, settings: Settings) -> bool:
    model = settings.model
    if model == OWN:
        if settings.pretrained:
            raise RungError("Your own module starts from its own weights: leave out `pretrained`.")
        return False
    if "pretrained" in settings.given():
        return bool(settings.pretrained)
    if model is not None and model not in ARCHITECTURES:
        return True
    if model is None and any(name in settings.given() for name in _STACK):
        return False
    return (stats.side > SMALL_SIDE or settings.frozen) and (model is None or model in ENCODERS)


def _affordable_side(encoder: Encoder, stats: ImageStats, count: int, settings: Settings) -> int:
    per_image = FEATURE_WORK * budget_share(settings) / count / (1 + settings.test_flips)
    useful = (side for side in TRANSFER_SIDES if side <= MAX_ENLARGEMENT * stats.long_side)
    fitting = (side for side in useful if encoder.operations(side) <= per_image)
    return next(fitting, TRANSFER_SIDES[-1])


def _scratch_side(model: str, stats: ImageStats, settings: Settings) -> int:
    if model not in ARCHITECTURES:
        return max(min(stats.long_side, OWN_SIDE), 4)
    row = ARCHITECTURES[model]
    return max(row.scaled(min(stats.long_side, SCRATCH_SIDE), settings), row.smallest)


def _from_run(stored: folder.Stored, settings: Settings) -> ImageBackbone:
    """The run's encoder, fine-tuned if it was; or else the network with the largest share."""
    manifest = stored.manifest
    if manifest.task == "generative":
        dbn = DbnInit.of(stored, "images", settings)
        size, channels = dbn.state["size"], dbn.state["channels"]
        return ImageBackbone(
            ImageInputConfig(size, channels, DENSE, None), None, dbn.shape, dbn.for_images()
        )
    if manifest.task != "image":
        raise RungError(f"The run {stored.path} learned from a {manifest.task}, not from images.")
    form = _CONFIG.validate_python(manifest.state["form"])
    if (settings.model or form.model) != form.model:
        raise RungError(
            f"The run {stored.path} holds the model {form.model}, not {settings.model}. "
            "Leave out --model."
        )
    member = max(manifest.members, key=lambda candidate: candidate.weight)
    weights = stored.tensors[member.name]
    encoder = below(weights, _TUNED_ENCODER) or below(stored.state.tensors, _ENCODER)
    backbone = _with_weights(form, encoder, settings)
    if backbone.encoder is not None:
        return backbone
    shape = member.recipe.model_dump(mode="json", include={*Network.model_fields, *_STACK})
    bare = {name.removeprefix("network."): value for name, value in weights.items()}
    return replace(backbone, shape=shape, weights=bare)


def _check_settings(backbone: ImageBackbone, settings: Settings) -> None:
    """Refuse a setting that would have no effect on this start."""
    given = settings.given()
    if backbone.model == DENSE and (idle := [name for name in _STACK if name in given]):
        raise RungError(f"The model {DENSE} has no convolutions, so it takes no {idle[0]}.")
    if backbone.encoder is None:
        if settings.frozen or settings.finetune_epochs:
            raise RungError(
                f"`frozen` and `finetune_epochs` are for a pretrained encoder, and this run trains "
                f"all of {backbone.model}. Use `epochs`, or --model {DEFAULT_ENCODER}."
            )
        return
    if idle := [name for name in _STACK if name in given]:
        raise RungError(
            f"A pretrained encoder has its own {listing(idle)}. To train from scratch, "
            "use --set pretrained=false."
        )
    if settings.frozen and settings.finetune_epochs:
        raise RungError("frozen=true rules out fine-tuning. Leave out it or finetune_epochs.")
    augmenting = [name for name in Augmentation.model_fields if given.get(name)]
    if augmenting and (settings.frozen or (settings.finetune_epochs == 0 and not settings.budget)):
        raise RungError(
            f"Frozen features are computed once, so {listing(augmenting)} would have no effect. "
            "Allow fine-tuning, as with --set finetune_epochs=3."
        )
