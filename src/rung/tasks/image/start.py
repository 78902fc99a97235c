"""Where a run on images starts: pretrained features, fresh weights, or an earlier run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rung.data.images import Survey
from rung.errors import RungError, listing
from rung.nets.own import OWN
from rung.nets.vision import ARCHITECTURES, ENCODERS, Encoder, build_encoder, load_encoder
from rung.nets.vision.pretrained import DEFAULT_ENCODER
from rung.run import folder
from rung.settings import Settings
from rung.settings.recipe import Augmentation, Network
from rung.tasks.beliefs import DENSE, Belief
from rung.tasks.pacing import budget_share

SMALL_SIDE = 48
"""Images up to this side are too unlike photos for pretrained features to be the default."""

SCRATCH_SIDE, OWN_SIDE = 64, 224
TRANSFER_SIDES = (224, 196, 168, 140, 112)
MOST_ENLARGEMENT = 2
"""Enlarging adds no detail, but shows objects at the scale on which an encoder was trained."""
FEATURE_WORK = 6.5e12
"""Multiply-adds for the features of all images in a default run: about a minute on two cores."""

_STACK = ("channels", "kernel", "stride", "padding", "pooling", "head_pooling", "compound")
_ENCODER, _TUNED_ENCODER = "encoder.", "features.encoder."


@dataclass(frozen=True, eq=False)
class Start:
    """``shape`` and ``weights`` are those of an earlier run's network, if it had no encoder.

    ``spent`` is the seconds that the frozen features took out of a budget.
    """

    model: str
    size: int
    channels: int
    encoder: Encoder | None = None
    shape: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Tensor] = field(default_factory=dict)
    spent: float = 0.0


def choose_start(seen: Survey, count: int, settings: Settings) -> Start:
    """Decide from the settings, and from a look at ``count`` images."""
    place, model = settings.pretrained, settings.model
    if isinstance(place, str) and (Path(place).expanduser() / folder.MANIFEST).is_file():
        start = _earlier(folder.read(place), settings)
    elif _transfers(seen, settings):
        encoder = load_encoder(model, place or True)
        size = settings.image_size or _affordable_side(encoder, seen, count, settings)
        name = model or (place if isinstance(place, str) else DEFAULT_ENCODER)
        start = Start(name, encoder.fit_size(size), 1 if seen.grey else 3, encoder)
    else:
        model = model or "cnn"
        size = settings.image_size or _scratch_side(model, seen, settings)
        start = Start(model, size, 1 if seen.grey else 3)
    _check_settings(start, settings)
    return start


def _transfers(seen: Survey, settings: Settings) -> bool:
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
    return (seen.side > SMALL_SIDE or settings.frozen) and (model is None or model in ENCODERS)


def _affordable_side(encoder: Encoder, seen: Survey, count: int, settings: Settings) -> int:
    each = FEATURE_WORK * budget_share(settings) / count / (1 + settings.test_flips)
    useful = (side for side in TRANSFER_SIDES if side <= MOST_ENLARGEMENT * seen.side)
    fitting = (side for side in useful if encoder.operations(side) <= each)
    return next(fitting, TRANSFER_SIDES[-1])


def _scratch_side(model: str, seen: Survey, settings: Settings) -> int:
    if model not in ARCHITECTURES:
        return max(min(seen.side, OWN_SIDE), 4)
    row = ARCHITECTURES[model]
    return max(row.scaled(min(seen.side, SCRATCH_SIDE), settings), row.smallest)


def _earlier(stored: folder.Stored, settings: Settings) -> Start:
    """The run's encoder, fine-tuned if it was; or else the network with the largest share."""
    manifest = stored.manifest
    if manifest.task == "generative":
        belief = Belief.of(stored, "images", settings)
        size, channels = belief.state["size"], belief.state["channels"]
        return Start(DENSE, size, channels, shape=belief.shape, weights=belief.for_images())
    if manifest.task != "image":
        raise RungError(f"The run {stored.path} learned from a {manifest.task}, not from images.")
    form = manifest.state["form"]
    if (settings.model or form["model"]) != form["model"]:
        raise RungError(
            f"The run {stored.path} holds the model {form['model']}, not {settings.model}. "
            "Leave out --model."
        )
    member = max(manifest.members, key=lambda one: one.weight)
    weights, size = stored.tensors[member.name], settings.image_size or form["size"]
    if form["encoder"] is None:
        shape = member.recipe.model_dump(mode="json", include={*Network.model_fields, *_STACK})
        bare = {name.removeprefix("network."): value for name, value in weights.items()}
        return Start(form["model"], size, form["channels"], shape=shape, weights=bare)
    own = _below(weights, _TUNED_ENCODER) or _below(stored.state.tensors, _ENCODER)
    encoder = fresh_encoder(form["encoder"])
    encoder.load_state_dict(own)
    return Start(form["model"], encoder.fit_size(size), form["channels"], encoder)


def fresh_encoder(config: dict[str, Any]) -> Encoder:
    """For stored weights to be loaded into. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        return build_encoder(config).eval()


def _below(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): value for k, value in tensors.items() if k.startswith(prefix)}


def _check_settings(start: Start, settings: Settings) -> None:
    """Refuse a setting that would have no effect on this start."""
    given = settings.given()
    if start.model == DENSE and (idle := [name for name in _STACK if name in given]):
        raise RungError(f"The model {DENSE} has no convolutions, so it takes no {idle[0]}.")
    if start.encoder is None:
        if settings.frozen or settings.finetune_epochs:
            raise RungError(
                f"`frozen` and `finetune_epochs` are for a pretrained encoder, and this run trains "
                f"all of {start.model}. Use `epochs`, or --model {DEFAULT_ENCODER}."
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
