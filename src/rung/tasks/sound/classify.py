"""The task ``audio``: classes or numbers from whole clips."""

from dataclasses import replace
from typing import Any

from rung.data.file_groups import Files
from rung.data.media.layouts import LABEL_COLUMNS
from rung.data.media.listing import Listing
from rung.data.sound.medium import SOUND
from rung.inputs import file_dataset
from rung.inputs.sound.reading import TRANSCRIPTS, AudioDataset, check_channels
from rung.inputs.sound.whole import CHOICE, ClipFiles, ClipInput
from rung.models import dense
from rung.models.audio import AudioCnn, AudioTransfer, tunes
from rung.settings import Settings
from rung.targets.labels import Targets, raw_examples
from rung.task import Raw, Sources, Task
from rung.task import settings_checks as groups

_MAX_CLIPS_FOR_FOLDS = 20_000


def list_clips(source: Any, settings: Settings) -> tuple[Listing, list[str]]:
    """List the training clips, decoding none, and name their targets."""
    return file_dataset.list_training(SOUND, source, settings, (LABEL_COLUMNS, TRANSCRIPTS))


def read_clips(
    sources: Sources, settings: Settings, listed: tuple[Listing, list[str]] | None = None
) -> Raw[ClipFiles]:
    """Read the clips. ``listed`` is the result of ``list_clips``, if that has been run."""
    main, names = listed or list_clips(sources.data, settings)
    check_channels(settings)
    pretrained, notes = CHOICE.choose(settings, sources.prior)
    typed = file_dataset.typed_like(main.table, names, settings)
    later = (file_dataset.list_labelled(SOUND, s, names, typed) for _, s in sources.parts()[1:])
    dataset = AudioDataset.of(sources, [main, *later], settings, speech=False)
    tables, ids = [listing.table for listing in dataset.listings], dataset.whole.ids
    raw = raw_examples(ClipFiles(dataset, pretrained), tables, names, dataset.given, settings, ids)
    quick = pretrained is not None and not tunes(settings) and dense.on_engine(settings)
    return replace(
        raw,
        usable=raw.usable & dataset.kept,
        errors=dataset.waves.errors,
        digests=dataset.waves.digests,
        notes=tuple(dict.fromkeys((*dataset.notes, *notes, *raw.notes))),
        folds=dense.FOLDS if quick and len(ids) <= _MAX_CLIPS_FOR_FOLDS else 0,
        files=Files(ids, dataset.waves.samples),
    )


TASK = Task(
    "audio",
    "sound for classes or numbers",
    read_clips,
    ClipInput,
    Targets,
    (AudioTransfer, AudioCnn),
    {*groups.SUPERVISED, *groups.PERTURBATIONS, *groups.SOUND, *groups.TRANSFER, "channels"}
    - {"spoken_language"},
)
