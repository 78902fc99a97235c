"""Copies, frames, clips and speakers stay on one side of a split, and other files do not."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rung
from rung.data.file_groups import confirm, describe
from rung.run import folder
from rung.settings import Settings
from rung.task import Sources
from rung.workflows.diagnose.run_data import load_with_data
from rung.workflows.train.preparation import prepare
from tests.made_sounds import RATE, recorded

PLAIN = {"pretrained": False, "model": "mlp", "image_size": 32}


def photo(rng):
    coarse = Image.fromarray(rng.integers(40, 200, (6, 6, 3), dtype=np.uint8))
    return np.asarray(coarse.resize((32, 32), Image.Resampling.BICUBIC)).astype(float)


def written(names_and_pixels):
    for name, pixels in names_and_pixels:
        (path := Path("photos", name)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return "photos"


def album(name, change, sources=30, each=4):
    """The folder, and the source of each file by its name."""
    rng, files, source_of = np.random.default_rng(0), [], {}
    for source in range(sources):
        pixels = photo(rng)
        for copy in range(each):
            own = name(source, copy, rng.bytes(8).hex())
            files.append((f"{'ab'[source % 2]}/{own}", change(pixels, copy, rng)))
            source_of[Path(own).name] = source
    return written(files), source_of


def unrelated(pixels, copy, rng):
    return photo(rng)


def augmented(pixels, copy, rng):
    turned = (pixels, pixels[:, ::-1], np.rot90(pixels), pixels)[copy]
    return turned * rng.uniform(0.85, 1.15) + rng.normal(0, 2, pixels.shape)


def moving(pixels, copy, rng):
    return 0.7 * pixels + 0.3 * photo(rng)


def sources_on_both_sides(prepared, source_of):
    split, ids = prepared.split, prepared.examples.ids
    parts = (*(split.folds or (split.train, split.dev)), split.train_dev, split.test)
    sets = [{source_of[Path(name).name] for name in ids[rows]} for rows in parts]
    return sum(map(len, sets)) - len(set().union(*sets))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (lambda s, c, tag: f"bean_{s}_jpg.rf.{tag}.png", unrelated),
        (lambda s, c, tag: f"leaf{s}{('', '_aug1', '_flip', ' - Copy')[c]}.png", unrelated),
        (lambda s, c, tag: f"cam{s}_frame_{c:04}.png", unrelated),
        (lambda s, c, tag: f"{s}-x-{tag}.png", moving),
        (lambda s, c, tag: f"take{s}/{tag}.png", moving),
        (lambda s, c, tag: f"{tag}.png", augmented),
        (lambda s, c, tag: f"{tag}.png", lambda pixels, c, rng: pixels[:, c : c + 28]),
    ],
    ids=[
        "Roboflow",
        "suffixes",
        "frames",
        "a part of the name",
        "folders",
        "near duplicates",
        "a pan",
    ],
)
def test_images_of_one_source_stay_on_one_side(name, change):
    data, source_of = album(name, change)
    prepared = prepare(Sources(data), Settings(**PLAIN))
    assert prepared.settings.split == "files"
    assert sources_on_both_sides(prepared, source_of) == 0
    assert sources_on_both_sides(
        prepare(Sources(data), Settings(split="random", **PLAIN)), source_of
    )


@pytest.mark.parametrize(
    "name",
    [
        lambda s, c, tag: f"{s}_{c}.png",
        lambda s, c, tag: f"{tag}_frame_{'7' * 60}x.png",
        lambda s, c, tag: f"img{s} ({c}).png",
        lambda s, c, tag: f"{'ab'[s % 2]}_frame_{4 * s + c}.png",
    ],
    ids=["a shared part", "a long number", "numbered by a browser", "one source a class"],
)
def test_names_alone_do_not_group_unrelated_images(name):
    data, _ = album(name, unrelated)
    assert prepare(Sources(data), Settings(**PLAIN)).settings.split == "random"


def test_a_reopened_run_takes_its_groups_from_what_it_stored(monkeypatch):
    data, source_of = album(lambda s, c, tag: f"{tag}.png", augmented)
    run = rung.train(data, epochs=1, trials=1, **PLAIN)
    monkeypatch.setattr("rung.data.file_groups._first_linked", lambda links: np.arange(len(links)))
    again = load_with_data(folder.read(run.path), Sources(None), Settings())
    assert sources_on_both_sides(again.prepared, source_of) == 0


@pytest.mark.parametrize("field", ["speaker", "q"])
def test_a_speaker_in_name_pattern_stays_on_one_side_and_a_take_does_not_count(field):
    rng, source_of, seconds = np.random.default_rng(0), {}, np.arange(RATE // 4) / RATE
    for speaker, pitch in enumerate(np.geomspace(150, 1200, 8)):
        for label, own in (("low", 2000), ("high", 3000)):
            for take in range(6):
                voice = sum(
                    np.sin(2 * np.pi * f * rng.normal(1, 0.02) * seconds) for f in (pitch, own)
                )
                wave = 0.2 * voice + rng.uniform(0.005, 0.01) * rng.normal(size=len(seconds))
                path = recorded(Path("clips", f"{label}_v{speaker}_{take}.wav"), wave)
                source_of[path.name] = speaker
    settings = Settings(name_pattern=f"{{label}}_{{{field}}}_{{take}}", target=["label"])
    prepared = prepare(Sources("clips"), settings)
    assert prepared.settings.group == field
    split, ids = prepared.split, prepared.examples.ids
    train, dev, test = (
        {source_of[Path(name).name] for name in ids[rows]}
        for rows in (split.train, split.dev, split.test)
    )
    assert not train & (dev | test) and not dev & test


def test_a_descriptor_ignores_flips_turns_and_gain():
    rng = np.random.default_rng(0)
    pixels = photo(rng).transpose(2, 0, 1)
    same = [pixels, pixels[:, ::-1], np.rot90(pixels, axes=(1, 2)), 0.8 * pixels + 10]
    vectors = describe(same, np.arange(4))
    assert np.allclose(vectors, vectors[0], atol=1e-4)
    wave = rng.normal(size=4000)
    loud, quiet, empty = describe([wave, wave / 10, wave[:0]], np.arange(3))
    assert np.allclose(loud, quiet, atol=1e-4) and np.isfinite(empty).all()


def test_one_shape_in_two_places_is_no_copy():
    pixels = np.zeros((3, 1, 32, 32), np.uint8)
    pixels[0, :, 2:12, 4:12] = pixels[1, :, 2:12, 20:28] = pixels[2, :, 8:18, 10:18] = 200
    links = confirm(pixels, np.arange(3), ~np.eye(3, dtype=bool))
    assert np.argwhere(links).tolist() == [[0, 1], [1, 0]]  # The second is the first one's mirror.
