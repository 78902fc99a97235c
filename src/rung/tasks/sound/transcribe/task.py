"""The task ``transcribe``: speech recognition. An example is a clip with its transcript."""

import numpy as np

from rung.core.errors import RungError
from rung.data.file_groups import Files
from rung.data.media.layouts import LABEL_COLUMNS
from rung.data.sound.medium import SOUND
from rung.inputs import file_dataset
from rung.inputs.sound.reading import TRANSCRIPTS, AudioDataset, check_channels
from rung.inputs.sound.speech import SpeechInput
from rung.settings import Settings
from rung.targets import labelled
from rung.task import Raw, Sources, Task
from rung.task import settings_checks as groups
from rung.tasks.sound.transcribe.model import CtcModel
from rung.tasks.sound.transcribe.transcripts import Transcripts, normalise_transcripts
from rung.tasks.sound.transcribe.wav2vec2 import Wav2Vec2Model
from rung.tasks.sound.transcribe.whisper import WhisperModel


def read_speech(sources: Sources, settings: Settings) -> Raw[AudioDataset]:
    """Read the clips, with their tables of transcripts."""
    check_channels(settings)
    if settings.adapter_rank == 0:
        raise RungError("A recogniser is fine-tuned through adapters: give them a rank above 0.")
    if settings.loss != "auto" or (settings.ensemble or 1) > 1:
        raise RungError("A transcriber is one network with its own loss: drop loss and ensemble.")
    usual = (TRANSCRIPTS, LABEL_COLUMNS)
    main, names = file_dataset.list_training(SOUND, sources.data, settings, usual)
    if names[1:]:
        raise RungError("A transcriber has one target: the column of transcripts.")
    later = (file_dataset.list_labelled(SOUND, s, names, settings) for _, s in sources.parts()[1:])
    dataset = AudioDataset.of(sources, [main, *later], settings)
    tables, notes = [files.table for files in dataset.listings], list(dataset.notes)
    texts = [normalise_transcripts(list(table.cells[names[0]]), settings) for table in tables]
    for table, written in zip(tables, texts, strict=True):
        notes += labelled.missing_label_notes(table, written != "")
    return Raw(
        dataset,
        dataset.kept & (np.concatenate(texts) != ""),
        dataset.given,
        groups=labelled.groups(tables, settings),
        digests=dataset.waves.digests,
        worth=max(float(np.mean([len(text.split()) for text in texts[0]])), 1.0),
        notes=tuple(notes),
        tables=tables,
        targets=names,
        files=Files(dataset.whole.ids, dataset.waves.samples),
        ids=dataset.whole.ids,
        errors=dataset.waves.errors,
    )


TASK = Task(
    "transcribe",
    "sound for transcripts",
    read_speech,
    SpeechInput,
    Transcripts,
    (WhisperModel, Wav2Vec2Model, CtcModel),
    {
        *("target", "drop", "group", "channels", *groups.SOUND, *groups.TRANSFER),
        *("tokens", "vocabulary", "lowercase", "bidirectional", "truncate", "beam_width"),
        "adapter_rank",
    }
    - {"clip_seconds"},
    at_prediction={"beam_width"},
)
