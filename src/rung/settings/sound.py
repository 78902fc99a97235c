"""How sound is resampled, and turned into log-mel spectrograms."""

from typing import Annotated

from pydantic import Field

from rung.settings.places import Folder
from rung.settings.recipe import Frozen, about


class SoundSettings(Frozen):
    """Sound"""

    sample_rate: Annotated[int, Field(ge=2_000, le=384_000)] | None = about(
        None, "The rate to which sound is resampled: its own, but at most 16,000 for speech."
    )
    mels: Annotated[int, Field(ge=8, le=256)] = about(
        40, "Bands of the log-mel spectrogram; unless set, `audio` takes more above 16 kHz."
    )
    clip_seconds: Annotated[float, Field(ge=0.1, le=60)] | None = about(
        None, "The length of a training window of `audio`, or of a made-up clip of `trigger`."
    )
    spoken_language: str | None = about(
        None, "The language that Whisper writes, such as `de`. Unless set, it is identified."
    )
    noise_clips: Folder | None = about(
        None, "A folder of background noise, to mix into the training clips."
    )
