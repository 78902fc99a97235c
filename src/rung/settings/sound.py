"""How sound is heard."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rung.settings.recipe import Frozen, about


def _absolute(value: Any) -> Any:
    """A run is resumed and improved from any working folder."""
    return str(Path(value).expanduser().resolve()) if isinstance(value, str | Path) else value


class Hearing(Frozen):
    """Sound"""

    sample_rate: Annotated[int, Field(ge=2_000, le=96_000)] | None = about(
        None, "The rate to which sound is resampled: by default its own, up to 16,000."
    )
    mels: Annotated[int, Field(ge=8, le=256)] = about(40, "Bands of the log-mel spectrogram.")
    clip_seconds: Annotated[float, Field(ge=0.1, le=60)] | None = about(
        None, "The length of a training window of `audio`, or of a made-up clip of `trigger`."
    )
    noise_clips: Annotated[str, BeforeValidator(_absolute)] | None = about(
        None, "A folder of background noise, to mix into the training clips."
    )
