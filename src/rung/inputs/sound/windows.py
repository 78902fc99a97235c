"""Speech in time: cutting a recording at its pauses, telling silence, and timing its words."""

from itertools import pairwise

import numpy as np

LONGEST_WINDOW = 30.0
_CUTS_BETWEEN, _PAUSE, _FRAME = (10.0, 22.0), 0.4, 0.02
"""In seconds. A long recording is cut well short of the longest window, to leave it a margin."""
_INAUDIBLE, _STEADY_SECONDS, _STEADY_FRAME, _STEADY_RATIO = 1e-4, 1.0, 0.05, 2.0
_BELOW_PEAK, _ABOVE_NOISE, _SPEECH_SHARE = 1e-3, 4.0, 0.05
"""As ratios of power: what is heard beside a peak and over noise, and what is as loud as speech."""
_SHORTEST_PAUSE, _EARLY, _WORD, _MIN_UNWRITTEN = 0.12, 0.35, 0.8, 1.0


def frame_powers(samples: np.ndarray, size: int) -> np.ndarray:
    """The mean square of each whole frame of ``size`` samples."""
    return np.square(samples[: len(samples) // size * size]).reshape(-1, size).mean(1, dtype=float)


def cut_at_pauses(samples: np.ndarray, rate: int, longest: float) -> list[tuple[int, int]]:
    """The start and end of windows of at most ``longest`` seconds, cut where it is quietest."""
    least, most = (round(seconds * longest / LONGEST_WINDOW * rate) for seconds in _CUTS_BETWEEN)
    cuts = [0]
    while len(samples) - cuts[-1] > longest * rate:
        cuts.append(_quietest(samples, rate, cuts[-1] + least, cuts[-1] + most))
    return [*pairwise([*cuts, len(samples)])]


def _quietest(samples: np.ndarray, rate: int, start: int, end: int) -> int:
    """The middle of the quietest pause between two samples."""
    powers = frame_powers(samples[start:end], size := round(_FRAME * rate))
    pause = np.hanning(min(round(_PAUSE / _FRAME), len(powers)))
    return start + size * (int(np.convolve(powers, pause, "valid").argmin()) + len(pause) // 2)


def unwritten_from(samples: np.ndarray, rate: int, last_word: int) -> int | None:
    """The pause after the sample ``last_word``, if much as loud as the speech before it follows."""
    size, end = round(_FRAME * rate), last_word + round(_WORD * rate)
    if len(samples) < end + _MIN_UNWRITTEN * rate:
        return None
    powers, cut = frame_powers(samples, size), _quietest(samples, rate, last_word, end)
    loud = powers[cut // size :] > _SPEECH_SHARE * np.quantile(powers[: cut // size], 0.9)
    is_speech = loud.sum() * _FRAME >= _MIN_UNWRITTEN / 2 and not is_silent(samples[cut:], rate)
    return cut if is_speech else None


def is_silent(samples: np.ndarray, rate: int) -> bool:
    """Whether the sound is inaudible, or as steady as a hiss or a hum, which speech never is.

    The samples' differences must be steady too, since they show a voice under a louder hum.
    """
    if not len(samples) or np.ptp(samples) < 2 * _INAUDIBLE:
        return True
    if len(samples) < _STEADY_SECONDS * rate:
        return False
    size = round(_STEADY_FRAME * rate)
    both = (frame_powers(wave, size) for wave in (samples, np.diff(samples)))
    return all(powers.max() < _STEADY_RATIO * np.quantile(powers, 0.1) for powers in both)


def monotonic_alignment(scores: np.ndarray) -> np.ndarray:
    """The step at which each token starts, by dynamic time warping.

    Each step of ``scores`` [tokens, steps] goes to one token, in order, for the highest total.
    """
    sums = np.pad(scores.astype(float), ((0, 0), (1, 0))).cumsum(1)
    best, gains = sums[0], []
    for own in sums[1:]:
        gains.append(best - own)
        best = own + np.maximum.accumulate(gains[-1])
    starts = [scores.shape[1]]
    for gain in reversed(gains):
        starts.append(int(gain[: starts[-1] + 1].argmax()))
    return np.array([0, *starts[:0:-1]])


def audible_frames(samples: np.ndarray, rate: int) -> np.ndarray:
    """Which frames stand out from the noise."""
    powers = frame_powers(np.pad(samples, (0, round(_FRAME * rate))), round(_FRAME * rate))
    noise = min(_ABOVE_NOISE * np.quantile(powers, 0.1), _SPEECH_SHARE * powers.max())
    return powers >= max(_BELOW_PEAK * powers.max(), noise)


def snap_to_pauses(times: np.ndarray, audible: np.ndarray) -> np.ndarray:
    """Move each of the tokens' ``times`` that comes just before a pause in its token to that pause.

    Whisper's attention turns to the next word before the last has ended.
    """
    shortest, frames = round(_SHORTEST_PAUSE / _FRAME), np.round(times / _FRAME).astype(int)
    quiet = np.convolve(np.pad(audible, (0, shortest)), np.ones(shortest), "valid") == 0
    moved = times.copy()
    for place in range(1, len(times)):
        start, is_last = frames[place], place == len(times) - 1
        if len(pauses := np.flatnonzero(quiet[start : start + round(_EARLY / _FRAME)])):
            pause = start + pauses[0]
            if is_last or audible[pause : frames[place + 1]].any():
                moved[place] = pause * _FRAME
    return moved


def without_pauses(audible: np.ndarray, start: float, end: float) -> tuple[float, float]:
    """A word's start and end in seconds, less the quiet at each end of that span."""
    first = round(start / _FRAME)
    if not len(heard := first + np.flatnonzero(audible[first : round(end / _FRAME)])):
        return start, end
    return int(heard[0]) * _FRAME, (int(heard[-1]) + 1) * _FRAME
