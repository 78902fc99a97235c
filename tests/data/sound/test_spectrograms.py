import numpy as np
import pytest
import torch
from scipy import signal

from rung.data.sound import augment, spectrograms
from rung.data.sound.spectrograms import SILENCE, Mel, mel_bank
from rung.settings import Recipe


@pytest.mark.parametrize("rate", [8000, 16000, 22050])
def test_levels_are_scipys_spectrogram_through_the_bank(rate):
    wave, mel = np.random.default_rng(0).normal(0, 0.1, rate // 2), Mel(rate, 40)
    window = signal.get_window("hann", round(0.025 * rate))
    spare = mel.size - len(window)
    window = np.pad(window, (spare // 2, spare - spare // 2))
    padded = np.pad(wave, (mel.size - mel.hop, -len(wave) % mel.hop))
    _, _, power = signal.spectrogram(
        padded, 1, window, noverlap=mel.size - mel.hop, detrend=False, return_onesided=False
    )
    expected = mel_bank(rate, mel.size, 40).T @ power[: mel.size // 2 + 1]
    np.testing.assert_allclose(mel(wave), 10 * np.log10(expected.clip(min=1e-10)), atol=0.01)


@pytest.mark.parametrize("pitch", [300, 1000, 3000])
def test_a_tone_lights_the_band_at_its_place_on_the_mel_scale(pitch):
    low, own, high = 2595 * np.log10(1 + np.array([40, pitch, 3800]) / 700)
    levels = Mel(8000, 40)(np.sin(2 * np.pi * pitch * np.arange(4000) / 8000))
    assert abs(int(levels[:, 20].argmax()) - (41 * (own - low) / (high - low) - 1)) <= 0.6


def test_silence_is_finite_and_long_clips_are_cut_without_a_seam(monkeypatch):
    assert (Mel(8000, 128)(np.zeros(500)) == SILENCE).all()
    wave = np.random.default_rng(0).normal(size=5001)
    whole = Mel(8000, 20)(wave)
    monkeypatch.setattr(spectrograms, "_FRAMES_AT_ONCE", 7)
    torch.testing.assert_close(Mel(8000, 20)(wave), whole)


@pytest.mark.parametrize("noise", [(), (np.random.default_rng(1).random(90, np.float32),)])
def test_noise_is_mixed_in_within_the_range_of_ratios(noise):
    rng, wave = np.random.default_rng(0), np.sin(np.arange(2000, dtype=np.float32))
    recipe = Recipe(noise_share=1, snr=(3, 9))
    added = [augment.augment_waveform(wave, recipe, noise, rng) - wave for _ in range(200)]
    ratios = 10 * np.log10(np.mean(wave**2) / np.mean(np.square(added), axis=1))
    assert 2.99 < ratios.min() < 3.3
    assert 8.7 < ratios.max() < 9.01


def test_speed_scales_the_length_and_the_pitch():
    fast = augment.change_speed(np.sin(2 * np.pi * 400 * np.arange(10000) / 8000), 1.25)
    assert len(fast) == 8000
    assert np.abs(np.fft.rfft(fast)).argmax() == 500


def test_masks_are_whole_bands_and_moments_within_their_share():
    recipe, lengths = Recipe(time_mask=0.3, frequency_mask=0.25), np.full(50, 60)
    masks = augment.draw_masks(lengths, 40, 90, recipe, np.random.default_rng(0))
    hidden = augment.spec_augment(torch.zeros(50, 40, 90), *masks) == SILENCE
    bands, moments = hidden.all(2), hidden.all(1)
    assert torch.equal(hidden, bands[:, :, None] | moments[:, None])
    assert 5 < bands.sum(1).max() <= 10
    assert 9 < moments.sum(1).max() <= 18
    assert not moments[:, 60:].any()


def test_clips_heard_together_do_not_hear_each_other():
    mel, rng = Mel(11025, 20), np.random.default_rng(0)
    clips = [rng.normal(size=size) for size in (1, 110, 111, 900, 220)]
    torch.testing.assert_close(mel.each(clips), [mel(one) for one in clips])
