"""The task ``image``: classes or numbers from whole images."""

from dataclasses import replace

from rung.data.file_groups import Files
from rung.data.images import IMAGES, sample_image_stats
from rung.data.images.statistics import fit_tones
from rung.inputs import file_dataset
from rung.inputs.image.input import ImageFiles, ImageInput
from rung.models import dense
from rung.models.image.backbone import choose_image_backbone
from rung.models.image.models import ImageCnn, ImageTransfer, tunes
from rung.settings import Settings
from rung.targets.labels import Targets, raw_examples
from rung.task import Raw, Sources, Task
from rung.task import settings_checks as groups

_MAX_IMAGES_FOR_FOLDS = 20_000


def read_images(sources: Sources, settings: Settings) -> Raw[ImageFiles]:
    """List and decode the sources, at the size that the chosen backbone takes."""
    main, names = file_dataset.list_training(IMAGES, sources.data, settings)
    typed = file_dataset.typed_like(main.table, names, settings)
    listings = [
        main,
        *(file_dataset.list_labelled(IMAGES, s, names, typed) for _, s in sources.parts()[1:]),
    ]
    given, kept, notes = file_dataset.given_parts(sources, listings)
    tables, whole = [files.table for files in listings], file_dataset.concat_listings(listings)
    raw: Raw = raw_examples(None, tables, names, given, settings, whole.ids)
    tones = fit_tones(main, settings)
    start = choose_image_backbone(
        sample_image_stats(main), tones, len(whole), settings, sources.prior
    )
    decoded = start.form.decode(whole, settings)
    kept[list(decoded.errors)] = False
    notes += [note for files in listings for note in files.notes]
    notes += file_dataset.unreadable_notes(decoded.errors, whole, labelled=True)
    notes += start.form.losses(main, decoded, settings)
    frozen = start.encoder is not None and not tunes(
        start.encoder, start.size, len(whole), settings
    )
    folded = frozen and dense.on_engine(settings) and len(whole) <= _MAX_IMAGES_FOR_FOLDS
    return replace(
        raw,
        content=ImageFiles(decoded, start),
        usable=raw.usable & kept,
        errors=decoded.errors,
        digests=decoded.digests,
        files=Files(whole.ids, decoded.pixels),
        folds=dense.FOLDS if folded else 0,
        notes=tuple(dict.fromkeys((*notes, *raw.notes))),
    )


TASK = Task(
    "image",
    "images",
    read_images,
    ImageInput,
    Targets,
    (ImageTransfer, ImageCnn),
    {*groups.SUPERVISED, *groups.PERTURBATIONS, *groups.IMAGES, *groups.TRANSFER},
)
