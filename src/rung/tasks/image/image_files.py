"""Reading the training sources as one data set of decoded images, and its frozen features."""

from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from rung.core import progress
from rung.data.file_groups import Files
from rung.data.images import IMAGES, DecodedImages, sample_image_stats
from rung.data.images.statistics import fit_tones
from rung.data.table import Table
from rung.inputs import file_dataset
from rung.inputs.image.dataset import encode
from rung.models import dense
from rung.models.feature_cache import cached_features
from rung.models.image import recipes
from rung.models.image.backbone import ImageBackbone, choose_image_backbone
from rung.nets.vision.transfer import ImageFeatures
from rung.settings import Settings
from rung.targets import labelled
from rung.task import Raw, Sources, settings_checks
from rung.training.devices import resolve_device

_MAX_IMAGES_FOR_FOLDS = 20_000


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """The decoded images of all sources, with their labels and the chosen backbone."""

    tables: list[Table]
    names: list[str]
    ids: np.ndarray
    decoded: DecodedImages
    start: ImageBackbone
    module: nn.Module | None


def read_image_files(sources: Sources, settings: Settings) -> Raw:
    """List and decode the sources, at the size that the chosen backbone takes."""
    settings_checks.refuse_others(
        settings, "images", (*settings_checks.IMAGES, *settings_checks.TRANSFER)
    )
    settings_checks.refuse(settings, ["work"], "images")
    main, names = file_dataset.list_training(IMAGES, sources.data, settings)
    typed = file_dataset.typed_like(main.table, names, settings)
    listings = [
        main,
        *(file_dataset.list_labelled(IMAGES, s, names, typed) for _, s in sources.parts()[1:]),
    ]
    given, kept, notes = file_dataset.given_parts(sources, listings)
    tables, whole = [files.table for files in listings], file_dataset.concat_listings(listings)
    raw = labelled.raw_examples(None, tables, names, given, settings)
    tones = fit_tones(main, settings)
    backbone = choose_image_backbone(
        sample_image_stats(main), tones, len(whole), settings, sources.prior
    )
    decoded = backbone.form.decode(whole, settings)
    kept[list(decoded.errors)] = False
    notes += [note for files in listings for note in files.notes]
    notes += file_dataset.unreadable_notes(decoded.errors, whole, labelled=True)
    notes += backbone.form.losses(main, decoded, settings)
    frozen = backbone.encoder is not None and not recipes.tunes(backbone, len(whole), settings)
    folded = frozen and dense.on_engine(settings) and len(whole) <= _MAX_IMAGES_FOR_FOLDS
    return replace(
        raw,
        content=ImageFiles(tables, names, whole.ids, decoded, backbone, sources.module),
        usable=raw.usable & kept,
        digests=decoded.digests,
        files=Files(whole.ids, decoded.pixels),
        folds=dense.FOLDS if folded else 0,
        notes=tuple(dict.fromkeys((*notes, *raw.notes))),
    )


def features_of(features: ImageFeatures, files: ImageFiles, settings: Settings) -> np.ndarray:
    """The frozen features of all images, from the cache if it has them."""
    backbone, decoded, device = files.start, files.decoded, resolve_device(settings.device)

    def compute() -> np.ndarray:
        progress.say(f"Reading images of {backbone.size} pixels through {backbone.model}.")
        return encode(features, decoded.pixels, settings.precision, device)

    how = features.encoder.config, features.mirrored, settings.precision, device
    return cached_features(compute, features, [decoded.digests], (*how, decoded.pixels.shape))
