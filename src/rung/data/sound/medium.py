"""Sound as a medium: its files, and its form in memory, which is a pair of samples and a rate."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from rung.core.errors import RungError
from rung.data.media.listing import Listing, list_items
from rung.data.media.medium import Medium
from rung.data.sound.ljspeech import read_transcript_list
from rung.data.trees import File
from rung.settings import Reading

BY_FFMPEG = (".m4a", ".m4b", ".aac", ".wma", ".amr", ".3gp", ".mka", ".weba")
"""The formats that libsndfile does not read, and which need the extra ``video``."""
_MAX_CHANNELS = 32


@dataclass(frozen=True, eq=False)
class Recording:
    """A clip in memory. ``samples`` are float32, in one channel."""

    samples: np.ndarray
    rate: int


def to_mono(samples: Any, name: str) -> np.ndarray:
    """Mix samples down to one channel of float32.

    From floats in ±1 or from PCM's integers, with the channels along either axis.
    """
    values = np.asarray(samples)
    if values.ndim == 2 and 0 < len(values) <= _MAX_CHANNELS < values.shape[1]:
        values = values.T
    if values.dtype.kind not in "fiu" or values.ndim not in (1, 2):
        raise RungError(f"{name} should be an array of samples, with one channel or several.")
    if values.dtype.kind != "f" and values.itemsize > 4:
        raise RungError(f"{name} is {values.dtype}, which has no full scale. Give int16 or floats.")
    if values.dtype.kind != "f":
        half = 2 ** (8 * values.itemsize - 1)
        values = values / half - (values.dtype.kind == "u")
    values = np.nan_to_num(values.astype(np.float32), posinf=1, neginf=-1)
    return values if values.ndim == 1 else values.mean(axis=1)


class Sound(Medium):
    """The ``Medium`` of sound."""

    noun, formats = "clip", "WAV, FLAC, Ogg, MP3, M4A"
    suffixes = (
        ".wav",
        ".flac",
        ".ogg",
        ".oga",
        ".opus",
        ".mp3",
        ".aif",
        ".aiff",
        ".caf",
        *BY_FFMPEG,
    )
    folders, column = ("audio", "clips", "wavs", "recordings"), "audio_column"

    def is_in_memory(self, source: Any) -> bool:
        is_pair = isinstance(source, tuple) and len(source) == 2
        return (
            is_pair and getattr(source[0], "ndim", 0) in (1, 2) and isinstance(source[1], Integral)
        )

    def is_content(self, content: bytes) -> bool:
        from rung.data.sound.decoding import open_sound

        with suppress(RungError), open_sound(content, ""):
            return True
        return False

    def in_memory(self, source: Any) -> Listing:
        if self.is_in_memory(source) or isinstance(source, bytes):
            source = [source]
        is_list = isinstance(source, np.ndarray) and source.dtype.kind in "OU"
        if not (is_list or isinstance(source, list | tuple | pd.Series)):
            raise RungError(
                f"Cannot read sound from a value of type {type(source).__name__}. Give a path, a "
                "DataFrame, a pair (samples, rate), or a list of paths or of such pairs."
            )
        return list_items(source, self._checked, self.noun)

    def own_table(
        self, file: File, reading: Reading, names_file: Callable[[str], bool]
    ) -> pd.DataFrame | None:
        return read_transcript_list(file, reading, names_file)

    def _checked(self, item: Any, row: int) -> Recording | bytes:
        if isinstance(item, bytes):
            return item
        if not self.is_in_memory(item) or item[1] < 1:
            raise RungError(f"Item {row} of the list is neither a path nor a pair (samples, rate).")
        return Recording(to_mono(item[0], f"Clip {row}"), int(item[1]))


SOUND = Sound()
