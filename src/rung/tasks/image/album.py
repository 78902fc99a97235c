"""The training sources as one album of decoded images, and its frozen features."""

from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from rung import progress
from rung.data.file_groups import Files
from rung.data.images import IMAGES, Decoded, survey
from rung.data.images.surveying import fit_tones
from rung.data.table import Table
from rung.nets.vision.transfer import Features
from rung.settings import Settings
from rung.task import Raw, Sources
from rung.tasks import dense, labelled, listed, scope
from rung.tasks.features import remembered
from rung.tasks.image import recipes
from rung.tasks.image.pictures import encode
from rung.tasks.image.start import Start, choose_start
from rung.training.devices import resolve_device

_MOST_IMAGES_FOR_FOLDS = 20_000


@dataclass(frozen=True, eq=False)
class Album:
    """All sources as read."""

    tables: list[Table]
    names: list[str]
    ids: np.ndarray
    decoded: Decoded
    start: Start
    module: nn.Module | None


def read_album(sources: Sources, settings: Settings) -> Raw:
    scope.refuse_others(settings, "images", (*scope.IMAGES, *scope.TRANSFER))
    scope.refuse(settings, ["work"], "images")
    main, names = listed.list_training(IMAGES, sources.data, settings)
    typed = listed.typed_like(main.table, names, settings)
    listings = [
        main,
        *(listed.list_labelled(IMAGES, s, names, typed) for _, s in sources.parts()[1:]),
    ]
    given, kept, notes = listed.given_parts(sources, listings)
    tables, whole = [found.table for found in listings], listed.joined(listings)
    raw = labelled.raw_examples(None, tables, names, given, settings)
    tones = fit_tones(main, settings)
    start = choose_start(survey(main), tones, len(whole), settings, sources.prior)
    decoded = start.form.decode(whole, settings)
    kept[list(decoded.errors)] = False
    notes += [note for found in listings for note in found.notes]
    notes += listed.unreadable(decoded.errors, whole, labelled=True)
    notes += start.form.losses(main, decoded, settings)
    frozen = start.encoder is not None and not recipes.tunes(start, len(whole), settings)
    folded = frozen and dense.on_engine(settings) and len(whole) <= _MOST_IMAGES_FOR_FOLDS
    return replace(
        raw,
        content=Album(tables, names, whole.ids, decoded, start, sources.module),
        usable=raw.usable & kept,
        digests=decoded.digests,
        files=Files(whole.ids, decoded.pixels),
        folds=dense.FOLDS if folded else 0,
        notes=tuple(dict.fromkeys((*notes, *raw.notes))),
    )


def features_of(features: Features, album: Album, settings: Settings) -> np.ndarray:
    start, decoded, device = album.start, album.decoded, resolve_device(settings.device)

    def compute() -> np.ndarray:
        progress.say(f"Reading images of {start.size} pixels through {start.model}.")
        return encode(features, decoded.pixels, settings.precision, device)

    how = features.encoder.config, features.mirrored, settings.precision, device
    return remembered(compute, features, [decoded.digests], (*how, decoded.pixels.shape))
