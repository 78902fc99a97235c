"""Every clip is decoded once, mixed down and resampled."""

import base64
import hashlib
import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rung.core import progress
from rung.core.cores import usable_cores
from rung.core.errors import RungError
from rung.data.media.ffmpeg import AudioStream, import_av, is_container, open_container
from rung.data.media.listing import Absent, Listing
from rung.data.sound.medium import BY_FFMPEG, Recording, to_mono
from rung.data.trees import Member
from rung.settings import Reading

SPEECH_RATE, _FULL_RATE = 16_000, 44_100
_BLOCK, _THREADS = 1 << 20, 4
_SUFFIXES = {"FLAC": ".flac", "OGG": ".ogg", "MP3": ".mp3", "AIFF": ".aiff"}
_SUFFIXES |= {"mov": ".m4a", "aac": ".aac", "matroska": ".mka", "asf": ".wma", "amr": ".amr"}


@dataclass(frozen=True, eq=False)
class Waves:
    """A data set's clips, decoded to mono at one sample rate.

    float32 ``samples`` at ``rate``, each file's ``own_rates``, and a uint64 hash of each.

    A clip that could not be read has no samples, and ``errors`` has a sentence that names it.
    """

    samples: Sequence[np.ndarray]
    rate: int
    own_rates: np.ndarray
    digests: np.ndarray
    errors: dict[int, str]


@contextmanager
def open_sound(item: Any, name: str) -> Iterator[Any]:
    """Open a path, an archive's member or bytes as a ``soundfile.SoundFile``, or as its like."""
    import soundfile

    if isinstance(item, Absent):
        raise RungError(item.reason)
    packed = item.read_bytes() if isinstance(item, Member) else item
    try:
        with packed.open("rb") if isinstance(packed, Path) else io.BytesIO(packed) as stream:
            if is_container(stream):
                with open_container(stream, name, "sound") as container:
                    yield AudioStream(container, name)
            else:
                with soundfile.SoundFile(stream) as file:
                    yield file
    except OSError as error:
        raise RungError(f"Cannot read {name}: {error.strerror}.") from error
    except (soundfile.SoundFileError, TypeError) as error:
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise RungError(f"Cannot read {name} as sound: {cause}.") from error


def duration(item: Any, name: str) -> float:
    """A file's seconds, from its header."""
    with open_sound(item, name) as file:
        return file.frames / file.samplerate


def suffix_of(content: bytes) -> str:
    """The file suffix that fits these bytes of sound."""
    with open_sound(content, "the clip") as file:
        return _SUFFIXES.get(file.format, ".wav")


class Resampler:
    """A streaming resampler, which gives the same samples however its input is cut into pieces."""

    def __init__(self, source: int, target: int) -> None:
        import soxr

        self._stream = None if source == target else soxr.ResampleStream(source, target, 1)

    def __call__(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        return self._stream.resample_chunk(samples, last) if self._stream else samples


def resample(recording: Recording, rate: int) -> np.ndarray:
    """The recording's samples at ``rate``."""
    return Resampler(recording.rate, rate)(recording.samples, last=True)


def read_clip(item: Any, name: str, rate: int, reading: Reading) -> tuple[np.ndarray, int]:
    """Decode one clip to mono at ``rate``.

    The samples, and the clip's own rate. A long file is shrunk block by block.
    """

    def check(frames: int, file_rate: int) -> None:
        if frames > 60 * reading.max_minutes * file_rate:
            raise RungError(
                f"{name} lasts more than {reading.max_minutes:,} minutes. Raise that limit with "
                "--set max_minutes=N."
            )

    if isinstance(item, Recording):
        check(len(item.samples), item.rate)
        samples, file_rate = resample(item, rate), item.rate
    else:
        with open_sound(item, name) as file:
            check(file.frames, file_rate := file.samplerate)
            resampler, parts = Resampler(file_rate, rate), []
            while len(block := file.read(_BLOCK, "float32", always_2d=True)):
                parts.append(resampler(to_mono(block.mean(axis=1), name)))
            samples = np.concatenate([*parts, resampler(np.zeros(0, np.float32), last=True)])
    if not len(samples):
        raise RungError(f"{name} holds no sound.")
    return samples, file_rate


def decode(listing: Listing, rate: int, reading: Reading) -> Waves:
    """Decode every clip to mono at ``rate``, in a few threads."""
    errors: dict[int, str] = {}
    if name := next((name for name in listing.ids if name.lower().endswith(BY_FFMPEG)), None):
        import_av(f"Reading {name}")  # Without it, whole classes might be left out.

    def read_row(row: int) -> tuple[np.ndarray, int]:
        name = str(listing.ids[row])
        try:
            return read_clip(
                listing.items[row], f"clip {name}" if name.isdecimal() else name, rate, reading
            )
        except RungError as error:
            errors[row] = str(error)
            return np.zeros(0, np.float32), rate

    clips = []
    with ThreadPoolExecutor(min(_THREADS, usable_cores())) as pool:
        try:
            for clip in pool.map(read_row, range(len(listing))):
                clips.append(clip)
                progress.advance("Reading sound", len(clips), len(listing))
        finally:
            pool.shutdown(cancel_futures=True)
    samples, rates = zip(*clips, strict=True)
    hashes = b"".join(hashlib.blake2b(wave.tobytes(), digest_size=8).digest() for wave in samples)
    digests = np.frombuffer(hashes, np.uint64)
    return Waves(samples, rate, np.array(rates), digests, dict(sorted(errors.items())))


def as_mp3(recording: Recording) -> str:
    """The recording as an MP3 in base64, brought to one loudness."""
    import soundfile

    rate = SPEECH_RATE if recording.rate <= SPEECH_RATE else _FULL_RATE
    samples = resample(recording, rate)
    samples = 0.8 * samples / max(float(np.abs(samples).max(initial=0)), 1e-3)
    soundfile.write(file := io.BytesIO(), samples, rate, format="MP3")
    return base64.b64encode(file.getvalue()).decode()
