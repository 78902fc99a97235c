"""From the user's sources to decoded clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rung.core.errors import RungError
from rung.core.records import Finding
from rung.data.media.listing import Listing
from rung.data.sound.decoding import Waves, decode
from rung.data.sound.spectrograms import Mel
from rung.data.sound.statistics import SoundSurvey, mels_at
from rung.inputs import file_dataset
from rung.inputs.sound.clips import Clips
from rung.settings import Settings
from rung.task import PriorRun, Sources

TRANSCRIPTS = {"transcript", "transcription", "sentence", "text"}
_INAUDIBLE = 1e-4


def check_channels(settings: Settings) -> None:
    """Refuse a network that has no convolution."""
    if not settings.channels:
        raise RungError("A network on sound needs a convolution, such as --set channels=[32].")


@dataclass(frozen=True, eq=False)
class AudioDataset:
    """All sources, listed and decoded. ``kept`` leaves out what is replaced or unreadable."""

    listings: Sequence[Listing]
    whole: Listing
    waves: Waves
    mel: Mel
    given: np.ndarray
    kept: np.ndarray
    notes: tuple[Finding, ...]

    @classmethod
    def of(
        cls, sources: Sources, listings: Sequence[Listing], settings: Settings, speech: bool = True
    ) -> Self:
        """Decode the listed clips at one sample rate.

        Unless the clips are ``speech``, all the frequencies that they hold are kept.
        """
        given, kept, notes = file_dataset.given_parts(sources, listings)
        whole = file_dataset.concat_listings(listings)
        survey = SoundSurvey(listings[0])
        mel = _choose_mel(survey, speech, settings, sources.prior)
        waves = decode(whole, mel.rate, settings)
        kept[list(waves.errors)] = False
        if not kept[given == 0].any():
            raise RungError(f"No training clip can be read. {next(iter(waves.errors.values()))}")
        notes += [note for files in listings for note in files.notes]
        notes += [*reading_notes(whole, waves, True), *survey.losses(mel.rate)]
        return cls(listings, whole, waves, mel, given, kept, tuple(notes))

    def clips(self, mel: Mel, taken: Sequence[str]) -> Clips:
        columns = file_dataset.other_columns([files.table for files in self.listings], taken)
        return Clips(self.waves.samples, mel, columns)


def _choose_mel(
    survey: SoundSurvey, speech: bool, settings: Settings, prior: PriorRun | None
) -> Mel:
    if prior and prior.agrees(settings, "sample_rate", "mels"):
        return Mel(**prior.state.data["mel"])
    rate = settings.sample_rate or survey.rate(speech)
    fixed = speech or "mels" in settings.given()
    return Mel(rate, settings.mels if fixed else mels_at(rate, settings.mels))


def reading_notes(files: Listing, waves: Waves, labelled: bool) -> list[Finding]:
    """Findings on clips that are unreadable, silent or of a low sample rate."""
    notes, source = file_dataset.unreadable_notes(waves.errors, files, labelled), files.table.source
    if lower := int(np.sum(waves.own_rates < 0.75 * waves.rate)):
        message = (
            f"{lower:,} of {len(files):,} clips have a lower sample rate than the model's "
            f"{waves.rate:,} Hz, so its highest bands are empty in them."
        )
        advice = f"If that is usual, train with --set sample_rate={waves.own_rates.min()}."
        notes.append(Finding("input", "note", source, message, advice))
    clips = zip(files.ids, waves.samples, strict=True)
    silent = [
        name for name, samples in clips if len(samples) and np.abs(samples).max() < _INAUDIBLE
    ]
    if silent:
        message = f"{len(silent):,} of {len(files):,} clips are silent, such as {silent[0]}."
        notes.append(Finding("input", "note", source, message))
    return notes
