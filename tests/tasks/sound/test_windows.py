from itertools import combinations_with_replacement, pairwise

import numpy as np
import pytest

from rung.inputs.sound import windows
from tests.made_sounds import RATE, word


def spoken(starts, seconds, rng):
    """Words that start at these seconds, over a faint hiss, and the seconds at which they end."""
    samples, ends = 1e-3 * rng.normal(size=round(seconds * RATE)), []
    for start in starts:
        wave, first = word("up", rng), round(start * RATE)
        samples[first : first + len(wave)] += wave
        ends.append(start + len(wave) / RATE)
    return samples.astype(np.float32), ends


@pytest.mark.parametrize("seed", range(5))
def test_the_alignment_is_the_best_of_all(seed):
    scores = np.random.default_rng(seed).normal(size=(4, 7))

    def total(starts):
        return sum(
            row[a:b].sum() for row, (a, b) in zip(scores, pairwise([*starts, 7]), strict=True)
        )

    best = max(total((0, *later)) for later in combinations_with_replacement(range(8), 3))
    assert total(windows.monotonic_alignment(scores)) == pytest.approx(best)


def test_a_long_recording_is_cut_between_its_words():
    rng = np.random.default_rng(0)
    starts = np.cumsum(rng.uniform(0.35, 0.7, 200))
    samples, ends = spoken(starts, starts[-1] + 1, rng)
    spans = np.array(windows.cut_at_pauses(samples, RATE, 30)) / RATE
    assert spans[0, 0] == 0 and spans[-1, 1] == len(samples) / RATE
    assert (spans[1:, 0] == spans[:-1, 1]).all() and np.ptp(spans, axis=1).max() <= 30
    assert not any(((starts < cut) & (cut < ends)).any() for cut in spans[1:, 0])
    assert windows.cut_at_pauses(samples[: 30 * RATE], RATE, 30) == [(0, 30 * RATE)]


def test_steady_sound_is_silent_and_a_voice_under_it_is_not():
    rng = np.random.default_rng(0)
    hiss, hum = 0.1 * rng.normal(size=3 * RATE), np.sin(np.arange(3 * RATE) * 2 * np.pi * 60 / RATE)
    voice, _ = spoken([1], 3, rng)
    for steady in (np.zeros(0), np.zeros(50), np.full(RATE // 2, 0.1), hiss, hum):
        assert windows.is_silent(steady, RATE)
    for sound in (voice, voice + hiss, voice + 3 * hum, word("high", rng)):
        assert not windows.is_silent(sound, RATE)


def test_early_times_move_to_the_words_own():
    starts = [0.5, 1.3, 2.6]
    samples, ends = spoken(starts, 3.5, np.random.default_rng(0))
    audible = windows.audible_frames(samples, RATE)
    times = windows.snap_to_pauses(np.array([0, *np.subtract(ends, 0.15)]), audible)
    found = [windows.without_pauses(audible, *span) for span in pairwise(times)]
    np.testing.assert_allclose(found, np.transpose([starts, ends]), atol=0.03)


def test_speech_after_the_last_written_word_is_found():
    samples, ends = spoken([0.2, 0.6, 1.5, 2, 2.5, 3], 6, np.random.default_rng(0))
    assert ends[1] < windows.unwritten_from(samples, RATE, round(0.7 * RATE)) / RATE < 1.5
    assert windows.unwritten_from(samples, RATE, round(3.1 * RATE)) is None
