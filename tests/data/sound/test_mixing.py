"""Sound made in bulk for a GPU, held against NumPy and against the CPU's way, clip by clip."""

import numpy as np
import pytest
import torch

from rung.data.sound import augment
from rung.data.sound.spectrograms import SILENCE, Mel
from rung.inputs.sound import on_device
from rung.inputs.sound.clips import stack_spectrograms
from rung.inputs.sound.on_device import ClipStore, VariedClips, plan_of
from rung.settings import Recipe
from rung.tasks.sound.trigger.mixer import SceneMixer
from rung.tasks.sound.trigger.scenes import SceneSampler, Word
from rung.training.transfer import to_device

MEL = Mel(8000, 20)


@pytest.fixture(params=[True, False], ids=["resident", "sent with each batch"], autouse=True)
def fits(request, monkeypatch):
    monkeypatch.setattr(on_device, "fits_on_device", lambda *_: request.param)


def tones(*sizes):
    return [
        np.sin(np.arange(size) * (0.1 + 0.05 * n), dtype=np.float32) for n, size in enumerate(sizes)
    ]


def test_segments_are_interpolated_placed_and_looped():
    first, second = clips = tones(50, 30)
    voices = plan_of([[1, 0]], [[2, 0]], [[0.7, 1.3]], [[5, 40]], [[20, 55]], [[2.0, -1.0]])
    silent = plan_of([0], 0, 1, 0, 0, 0)
    (found,) = to_device(ClipStore(clips, "cpu").mixed(voices, silent, 100), "cpu")
    expected = np.zeros(100)
    expected[5:25] = 2 * np.interp(2 + 0.7 * np.arange(20), np.arange(30), second)
    expected[40:95] = -np.interp(1.3 * np.arange(55), np.arange(50), first, period=50)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("speed", [0.0, 0.3])
def test_spectrograms_are_those_of_each_clip_cut_to_the_window(speed):
    clips, rows, starts = (
        tones(1, 700, 9000, 3000),
        np.array([2, 0, 1, 3, 2]),
        np.array([-40, 3, 10, 15, 50]),
    )
    store = ClipStore([*clips, *augment.synthetic_noise()], "cpu")
    varied = VariedClips(store, 5, MEL, rows, Recipe(speed=speed), np.random.default_rng(0))
    each = [
        MEL(augment.change_speed(clips[row], own))
        for row, own in zip(rows, varied.speeds, strict=True)
    ]
    found, expected = (
        to_device(varied.stacked(starts, 32), "cpu"),
        stack_spectrograms(each, starts.tolist(), 32),
    )
    assert varied.frames.tolist() == [one.shape[1] for one in each]
    assert (found[expected == SILENCE] < -80).all()
    torch.testing.assert_close(found.clamp(min=-50), expected.clamp(min=-50), atol=0.05, rtol=0)


def test_noise_is_mixed_in_at_its_share_and_ratio():
    store, rows = ClipStore([*tones(2000), augment.synthetic_noise()[0]], "cpu"), np.zeros(300, int)

    def waves(**noise):
        varied = VariedClips(store, 1, MEL, rows, Recipe(**noise), np.random.default_rng(0))
        return to_device(varied.stacked(0 * rows, 40).arguments[0], "cpu").numpy()

    added = np.square(waves(noise_share=0.5, snr=(3, 9)) - (clean := waves())).sum(1)
    ratios = 10 * np.log10(np.square(clean[0]).sum() / added[added > 0])
    assert 120 < len(ratios) < 180
    assert 2.99 < ratios.min() < 3.3 and 8.7 < ratios.max() < 9.01


def test_scenes_have_their_words_where_the_host_lays_them():
    trigger, other, recording, background = tones(2000, 3000, 50_000, 700)
    supply, rng = (
        SceneSampler([trigger], [other], [background], 40_000, 8000),
        np.random.default_rng(0),
    )
    mixer, cut = SceneMixer(supply, [recording], "cpu"), Word(recording, False, 123, 40_000)
    quiet = [supply.scene(Recipe(speed=0.2, snr=(10, 10)), rng) for _ in range(3)]
    *found, real = to_device(mixer.mixed([*quiet, cut], rng), "cpu").numpy()
    np.testing.assert_allclose(real, recording[123:40_123], atol=1e-6)
    for own, scene in zip(found, quiet, strict=True):
        assert 0.05 <= np.abs(own).max() <= 1
        assert np.corrcoef(own, scene.samples())[0, 1] > 0.999
    noisy = supply.scene(Recipe(noise_share=1, snr=(10, 10)), rng)
    (own,) = to_device(mixer.mixed([noisy], rng), "cpu").numpy()
    spoken = np.zeros(len(own), bool)
    for word, start in zip(noisy.words, noisy.starts, strict=True):
        spoken[start : start + word.length] = True
    assert np.mean(own[spoken] ** 2) / np.mean(own[~spoken] ** 2) == pytest.approx(11, rel=0.3)
