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
from rung.data.scenes.masks import VOID, Legend, MaskStats, read_values
from rung.settings import Settings
from tests import made_scenes as made
from tests.made_exports import hub_parquet
from tests.seeded import seeded

SCENES = list(made.scenes(6))
DRAWN = np.stack([made.mask_of(boxes) for _, boxes in SCENES])
COLOURS = np.array([[0, 0, 0], [0, 0, 200], [128, 64, 0]], np.uint8)


def read(source, ignore=(), size=(48, 32), **settings):
    found, settings = read_masks(source, Settings()), Settings(ignore=ignore, **settings)
    pairs = zip(found.marks, found.listing.items, strict=True)
    each = [read_values(one.mask, picture, size, settings) for one, picture in pairs]
    stats = [MaskStats.of(one.mask, *mask) for one, mask in zip(found.marks, each, strict=True)]
    legend, _ = Legend.fit(stats, found.legend, settings, "masks")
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


def enlarged(folder, spell):
    """Scenes four times the size, with their masks in JPEG, and the masks that were drawn."""
    for number, (pixels, _) in enumerate(SCENES):
        made.picture(folder / f"images/{number}.png", pixels.repeat(4, 0).repeat(4, 1))
        made.picture(folder / f"masks/{number}.jpg", spell(DRAWN[number].repeat(4, 0).repeat(4, 1)))
    return DRAWN.repeat(4, 1).repeat(4, 2)


@pytest.mark.parametrize("values", [np.array([0, 128, 255], np.uint8), COLOURS])
def test_jpeg_masks_keep_their_classes(values, tmp_path):
    drawn = enlarged(tmp_path, values.__getitem__)
    assert kind_of(tmp_path, Settings()) == "masks"
    classes, legend = read(tmp_path, size=(192, 128))
    assert len(legend.values) == 3 and np.mean(classes == drawn) > 0.995


def test_a_thin_class_in_jpeg_masks_is_found_too(tmp_path):
    lines = np.arange(192) % 40 < 2
    drawn = enlarged(
        tmp_path, lambda mask: np.where(lines, np.uint8(128), (mask > 0) * np.uint8(255))
    )
    classes, _ = read(tmp_path, size=(192, 128))
    assert np.mean(classes == np.where(lines, 1, 2 * (drawn > 0))) > 0.995


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 3, 255)])
def test_jpeg_masks_with_close_values_are_refused(values, tmp_path):
    enlarged(tmp_path, np.array(values, np.uint8).__getitem__)
    with pytest.raises(RungError, match="JPEG, which has spoiled them"):
        read(tmp_path, size=(192, 128))


def blobs(folder, values_of):
    """Masks with 2 to 9 squares, whose values ``values_of`` gives for the mask's number."""
    masks = np.zeros((8, 32, 48), np.uint16)
    for number, mask in enumerate(masks):
        for place, value in enumerate(values_of(number)):
            mask[place // 5 * 12 : place // 5 * 12 + 7, place % 5 * 9 : place % 5 * 9 + 7] = value
        made.picture(folder / f"images/{number}.png", SCENES[0][0])
        made.picture(folder / f"masks/{number}.tif", mask)
    return masks


@pytest.mark.parametrize("first", [lambda number: 1, lambda number: 1 + 50 * number])
def test_masks_that_number_their_objects_are_object_against_background(first, tmp_path):
    masks = blobs(tmp_path, lambda number: range(first(number), first(number) + number + 2))
    classes, legend = read(tmp_path)
    np.testing.assert_array_equal(classes, masks > 0)
    assert legend.names({}) == ("background", "object")
    assert not read(tmp_path, class_names=[*"abcdefghij"])[1].instances


@pytest.mark.parametrize(
    "values_of",
    [
        lambda number: range(1, 8),
        lambda number: np.random.default_rng(number).permutation(9)[: number // 2 + 2] + 1,
        lambda number: [*range(1, number // 2 + 3)] * 2,
    ],
)
def test_classes_are_not_taken_for_instances(values_of, tmp_path):
    blobs(tmp_path, values_of)
    assert not read(tmp_path)[1].instances


@pytest.mark.parametrize(
    ("name", "content", "spelling"),
    [
        ("_classes.csv", "Pixel Value, Class\n0, sky\n100, a: b\n200, car\n7, bus", "greys"),
        ("class_dict.csv", "name,r,g,b\ncar,128,64,0\nsky,0,0,0\na: b,0,0,200", "colours"),
        ("labelmap.txt", "# label:rgb\nsky:0,0,0::\ncar:128,64,0::\na: b:0,0,200::", "colours"),
        ("labelmap.txt", "sky:0,0,0::\na: b:0,0,200::\ncar:128,64,0::", "twice the size"),
        ("label_colors.txt", "0 0 0 sky\n128 64 0 car\n0 0 200 a: b", "colours"),
        ("class_names.txt", "sky\na: b\ncar", "twice the size"),
    ],
)
def test_classes_have_the_names_that_the_export_gives(name, content, spelling, tmp_path):
    made.text(made.masks(tmp_path, SCENES, SPELLINGS[spelling]) / name, content)
    for source in (tmp_path, tmp_path / "images"):
        named = read_masks(source, Settings()).legend
        assert read(source)[1].names(named) == ("sky", "a: b", "car")


def test_a_stray_line_among_the_names_is_refused(tmp_path):
    made.text(made.masks(tmp_path, SCENES) / "labelmap.txt", "My classes\nsky:0,0,0::")
    with pytest.raises(RungError, match=r"'My classes' in .* is not a class and a colour"):
        read(tmp_path)


def test_masks_in_a_parquet_file_of_the_hub(tmp_path):
    made.masks(tmp_path / "files", SCENES)
    columns = {
        name: [{"bytes": path.read_bytes(), "path": None} for path in sorted(paths)]
        for name, paths in (
            ("pixel_values", tmp_path.glob("*/images/*")),
            ("label", tmp_path.glob("*/masks/*")),
        )
    }
    path = hub_parquet(tmp_path / "hub/train.parquet", columns, {})
    assert kind_of(path, Settings()) == kind_of(path.parent, Settings()) == "masks"
    np.testing.assert_array_equal(read(path)[0], DRAWN)
