from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from rung.core.errors import RungError
from rung.data.images.saving import save_images
from rung.data.scenes import kind_of, read_masks
from rung.data.scenes.layout import FolderLayout
from rung.data.scenes.mask_folders import mask_files
from rung.data.scenes.masks import VOID, Legend, count_mask_values, read_values
from rung.settings import Settings
from tests import made_scenes as made
from tests.seeded import seeded

SCENES = list(made.scenes(6))
DRAWN = np.stack([made.mask_of(boxes) for _, boxes in SCENES])
COLOURS = np.array([[0, 0, 0], [0, 0, 200], [128, 64, 0]], np.uint8)


def read(source, ignore=()):
    found = read_masks(source, Settings())
    pairs = zip(found.marks, found.listing.items, strict=True)
    each = [read_values(one.mask, picture, (48, 32), Settings()) for one, picture in pairs]
    total = sum((count_mask_values(values) for values, _ in each), Counter())
    legend, _ = Legend.fitted(total, each[0][1], ignore, "masks")
    return np.stack([legend.classes(values)[0] for values, _ in each]), legend


@pytest.mark.parametrize(
    ("images", "to"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("train/{}.png", "trainannot/{}.png"),
        ("train/img/{}.png", "train/ann/{}.png"),
        ("train/{}.png", "train_labels/{}_L.png"),
        ("all/{}.png", "all/{}_mask.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
    ],
)
def test_paired_folders(images, to, tmp_path):
    made.masks(tmp_path, SCENES, images=images, to=to)
    assert kind_of(tmp_path, Settings()) == "masks"
    np.testing.assert_array_equal(read(tmp_path)[0], DRAWN)
    np.testing.assert_array_equal(read((tmp_path / images).parent)[0], DRAWN)


def test_names_that_repeat_in_each_split_pair_within_it(tmp_path):
    for part, own in (("test", SCENES[:3]), ("train", SCENES[3:])):
        made.masks(tmp_path, own, images=f"{part}/{{}}.png", to=f"{part}annot/{{}}.png")
    np.testing.assert_array_equal(read(tmp_path)[0], DRAWN)
    assert read_masks(tmp_path, Settings()).listing.part.tolist() == [2, 2, 2, 0, 0, 0]


@pytest.mark.parametrize("below", ["", "Total,\n", "\nSource: our lab,\n"])
def test_a_table_of_images_and_masks(below, tmp_path):
    made.masks(tmp_path, SCENES)
    paths = {kind: [f"{kind}s/{n:03}.png" for n in range(6)] for kind in ("mask", "image")}
    made.text(tmp_path / "pairs.csv", pd.DataFrame(paths).to_csv(index=False) + below)
    assert kind_of(tmp_path / "pairs.csv", Settings()) == "masks"
    np.testing.assert_array_equal(read(tmp_path / "pairs.csv")[0], DRAWN)


SPELLINGS = {
    "greys": lambda mask: mask * 100,
    "16 bits": lambda mask: mask.astype(np.uint16) * 1000,
    "greys in colour": lambda mask: mask[..., None].repeat(3, 2),
    "colours": lambda mask: COLOURS[mask],
    "twice the size": lambda mask: mask.repeat(2, 0).repeat(2, 1),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_gives_the_classes_and_is_written_back(spelling, tmp_path):
    classes, legend = read(made.masks(tmp_path, SCENES, SPELLINGS[spelling]))
    np.testing.assert_array_equal(classes, DRAWN)
    if spelling in ("greys", "16 bits", "colours"):
        np.testing.assert_array_equal(legend.image(DRAWN[0]), SPELLINGS[spelling](DRAWN[0]))


def test_a_palette_is_read_by_index_and_kept(tmp_path):
    for path in made.masks(tmp_path, SCENES).glob("masks/*"):
        (mask := Image.open(path).copy()).putpalette(COLOURS[::-1].tobytes())
        mask.save(path)
    classes, legend = read(tmp_path)
    np.testing.assert_array_equal(classes, DRAWN)
    np.testing.assert_array_equal(legend.image(DRAWN[0]).convert("RGB"), COLOURS[::-1][DRAWN[0]])
    assert read(tmp_path, ["#0000c8"])[1].values == (0, 2)


@pytest.mark.parametrize("spell", [lambda m: (m > 0) * np.uint8(255), lambda m: m > 0])
def test_black_and_white_are_two_classes(spell, tmp_path):
    np.testing.assert_array_equal(read(made.masks(tmp_path, SCENES, spell))[0], DRAWN > 0)


def test_soft_edges_and_jpeg_are_cut_at_mid_grey(tmp_path):
    def soft(mask):
        return np.asarray(
            Image.fromarray((mask > 0) * np.uint8(255)).filter(ImageFilter.GaussianBlur(0.4))
        )

    classes, legend = read(made.masks(tmp_path, SCENES, soft, to="masks/{}.jpg"))
    assert legend.values == (0, 255) and np.mean(classes == (DRAWN > 0)) > 0.995


@pytest.mark.parametrize(("value", "ignore"), [(255, ()), (11, ["11"])])
def test_void(value, ignore, tmp_path):
    made.masks(tmp_path, SCENES, lambda mask: np.where(np.arange(48) < 3, np.uint8(value), mask))
    np.testing.assert_array_equal(
        read(tmp_path, ignore)[0], np.where(np.arange(48) < 3, VOID, DRAWN)
    )


def test_a_mask_drawn_before_exif_rotation_is_turned_with_its_image(tmp_path):
    (exif := Image.Exif())[274] = 6
    image = made.picture(tmp_path / "1.jpg", SCENES[0][0], exif=exif)
    values, _ = read_values(made.picture(tmp_path / "m.png", DRAWN[0]), image, (32, 48), Settings())
    np.testing.assert_array_equal(values, np.rot90(DRAWN[0], -1))


@pytest.mark.parametrize(
    ("spell", "words"),
    [
        (lambda m: 0 * m, "hold only '0'"),
        (lambda m: m[:, :20], "is 20 × 32, and its image is 48 × 32"),
    ],
)
def test_useless_masks_are_refused(spell, words, tmp_path):
    with pytest.raises(RungError, match=words):
        read(made.masks(tmp_path, SCENES, spell))


def three(values):
    return st.lists(values, min_size=3, max_size=3, unique=True)


@seeded(30)
@given(
    three(st.integers(0, 254)).map(lambda greys: np.array(greys, np.uint8))
    | three(st.integers(0, 65535)).map(lambda deep: np.array(deep, np.uint16))
    | three(st.tuples(*[st.integers(0, 254)] * 3)).map(lambda rgb: np.array(rgb, np.uint8)),
    st.integers(1, 3),
)
def test_any_values_give_the_same_regions_and_are_written_back(tmp_path_factory, values, zoom):
    assume(255 not in values)
    folder = tmp_path_factory.mktemp("masks")
    made.masks(folder, SCENES, lambda mask: values[mask].repeat(zoom, 0).repeat(zoom, 1))
    classes, legend = read(folder)
    assert len(legend.values) == len(set(zip(classes.flat, DRAWN.flat, strict=True))) == 3
    written = legend.image(classes[0])
    written = written.convert("RGB") if values.ndim == 2 else written
    np.testing.assert_array_equal(written, values[DRAWN[0]])


def test_instance_masks_and_drawings_are_no_photos_but_predicted_masks_can_be_labels(tmp_path):
    made.masks(tmp_path, SCENES, images="JPEGImages/{}.jpg", to="SegmentationObject/{}.png")
    for folder in ("SegmentationClass", "drawn"):
        paths = [tmp_path / f"{folder}/{number:03}.png" for number in range(6)]
        save_images(map(Image.fromarray, DRAWN), paths)
    others = mask_files(FolderLayout.of(tmp_path, Settings()))
    assert {*map(str, tmp_path.glob("*/*"))} - others == {*map(str, tmp_path.glob("JPEGImages/*"))}
    np.testing.assert_array_equal(read(tmp_path)[0], DRAWN)
    assert not read_masks(tmp_path, Settings()).listing.notes


def test_masks_that_jpeg_has_roughened_are_not_a_class_of_images(tmp_path):
    made.masks(tmp_path, SCENES, COLOURS.__getitem__, to="masks/{}.jpg")
    assert kind_of(tmp_path, Settings()) == "masks"
    with pytest.raises(RungError, match="export them as PNG"):
        read(tmp_path)
