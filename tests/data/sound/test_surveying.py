import io

import numpy as np
import pytest
import soundfile

from rung.data.media.layouts import list_files
from rung.data.sound import statistics
from rung.data.sound.medium import SOUND
from rung.settings import Settings


def tone(pitch, rate, loudness=0.3):
    return loudness * np.sin(2 * np.pi * pitch * np.arange(rate // 4) / rate)


def surveyed(clips, rate):
    files = [io.BytesIO() for _ in clips]
    for file, clip in zip(files, clips, strict=True):
        soundfile.write(file, clip, rate, format="WAV")
    contents = [file.getvalue() for file in files]
    return statistics.SoundSurvey(list_files(SOUND, contents, Settings(), labelled=False))


@pytest.mark.parametrize(
    ("pitch", "own", "chosen"),
    [
        (3_000, 8_000, 8_000),
        (3_000, 44_100, 16_000),
        (10_000, 44_100, 24_000),
        (19_000, 44_100, 44_100),
        (60_000, 250_000, 192_000),
    ],
)
def test_the_rate_keeps_a_faint_tone_in_one_clip(pitch, own, chosen):
    hum = tone(200, own)
    survey = surveyed([*[hum] * 9, hum + tone(pitch, own, 0.001)], own)
    assert survey.rate(speech=False) == chosen
    assert survey.rate(speech=True) == min(own, 16_000)
    assert not list(survey.losses(chosen))


def test_a_rate_that_is_lowered_for_memory_has_its_loss_measured(monkeypatch):
    monkeypatch.setattr(statistics, "_MAX_SAMPLES", 10_000)
    survey = surveyed([tone(200, 44_100), tone(200, 44_100) + tone(10_000, 44_100)], 44_100)
    (loss,) = survey.losses(survey.rate(speech=False))
    assert "16,000 Hz removes 50% of the energy of 50% of the clips" in loss.message
    assert "sample_rate=44100" in loss.advice


@pytest.mark.parametrize(("right", "named"), [(1, False), (0, False), (-1, True)])
def test_channels_that_cancel_are_named(right, named):
    survey = surveyed([np.outer(tone(200, 8_000), [1, right])], 8_000)
    assert [one.subject for one in survey.losses(8_000)] == ["channels"] * named


def test_a_higher_rate_gets_more_mel_bands():
    assert [statistics.mels_at(rate, 40) for rate in (8_000, 16_000, 44_100)] == [40, 40, 56]
