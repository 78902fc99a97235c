"""Default preprocessing keeps what the label is about, and a stored run keeps its own."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import rung
from rung.settings import Settings
from rung.task import Sources
from rung.workflows.train.preparation import prepare
from tests.made_images import TINY_CNN, shapes
from tests.stored.making import HERE

COUNT = 60
LABELS = np.arange(COUNT) % 2
TINY_FOR_SOUND = {
    "hidden": [16],
    "channels": [4, 8],
    "epochs": 10,
    "batch_size": 6,
    "learning_rate": 0.02,
}


def accuracy(run, inputs, labels=LABELS):
    return np.mean(run.predict(inputs)["prediction"].to_numpy() == labels)


def wide_photos(seed, widths):
    """The second class has a mark at the far left."""
    rng = np.random.default_rng(seed)
    photos = [rng.integers(0, 60, (10, rng.choice(widths)), np.uint8) for _ in LABELS]
    for photo, label in zip(photos, LABELS, strict=True):
        photo[:, :4] += np.uint8(180 * label)
    return [*map(Image.fromarray, photos)]


@pytest.mark.parametrize("widths", [[24], [20, 24, 28]], ids=["one shape", "several shapes"])
def test_the_sides_of_a_wide_photo_are_seen(widths):
    run = rung.train((wide_photos(0, widths), LABELS), **TINY_CNN)
    assert accuracy(run, wide_photos(1, widths)) == 1


def test_a_crop_that_cuts_the_signal_off_is_named():
    run = rung.train((wide_photos(0, [24]), LABELS), resize="crop", **TINY_CNN)
    (loss,) = (one for one in run.findings if one.kind == "information-loss")
    assert loss.severity != "note" and "58%" in loss.message


def test_a_run_that_was_stored_with_a_crop_still_crops(tmp_path):
    shutil.unpack_archive(HERE / "format-1" / "images.tar.xz", tmp_path)
    run, (images, _) = rung.load(tmp_path / "run"), shapes(6)
    wide = np.pad(images, ((0, 0), (0, 0), (6, 6)), constant_values=255)
    assert run.predict(wide).equals(run.predict(images))


def test_few_bits_in_sixteen_are_learned_and_the_window_is_stored():
    def files(seed):
        images, names = shapes(seed=seed)
        for row, (image, name) in enumerate(zip(images, names, strict=True)):
            (folder := Path(f"deep{seed}", name)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.astype(np.uint16) // 2).save(folder / f"{row}.png")
        return f"deep{seed}"

    run = rung.load(rung.train(files(0), **TINY_CNN).path)
    assert run.evaluate(files(1)).scores["accuracy"].value == 1


def clips(seed, rate, seconds, change):
    rng = np.random.default_rng(seed)
    times = np.arange(round(rate * seconds)) / rate
    for row, label in enumerate(LABELS):
        (folder := Path(f"clips{seed}", "ab"[label])).mkdir(parents=True, exist_ok=True)
        noise = 0.02 * rng.normal(size=len(times))
        samples = change(noise, times) if label else noise
        soundfile.write(folder / f"{row}.wav", samples, rate)
    return f"clips{seed}"


@pytest.mark.parametrize(
    ("rate", "change"),
    [
        (44_100, lambda noise, times: noise + 0.05 * np.sin(2 * np.pi * 12_000 * times)),
        (8_000, lambda noise, _: 8 * noise),
    ],
    ids=["a high tone", "loudness alone"],
)
def test_a_classifier_of_sound_hears(rate, change):
    run = rung.train(clips(0, rate, 0.3, change), **TINY_FOR_SOUND)
    assert run.evaluate(clips(1, rate, 0.3, change)).scores["accuracy"].value > 0.95


def notes_on(waves, rate, **settings):
    gains = np.linspace(0.9, 1, COUNT)  # No two clips are copies.
    data = [(np.float32(g * wave), rate) for g, wave in zip(gains, waves, strict=True)], LABELS
    notes = prepare(Sources(data), Settings(split="random", **settings)).examples.notes
    return {note.subject: note.message for note in notes if note.kind == "information-loss"}


def test_what_a_classifier_cannot_hear_is_measured():
    times = np.arange(8_000) / 8_000
    fade = np.hanning(len(times))
    hum, whine = (fade * np.sin(2 * np.pi * pitch * times) for pitch in (100, 3_000))
    assert not notes_on([hum + 0.1 * label * whine for label in LABELS], 8_000)
    assert "faint sound" in notes_on([hum + 1e-4 * label * whine for label in LABELS], 8_000)
    assert "20% of it" in notes_on([hum] * COUNT, 8_000, clip_seconds=0.2)["clip length"]
