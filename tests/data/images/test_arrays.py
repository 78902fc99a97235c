import gzip
import struct

import numpy as np
import pytest

from rung.core.errors import RungError
from rung.data.images import ImageStats, decode, list_images, sample_image_stats
from rung.settings import Reading

READING = Reading()
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), dtype=np.uint8)
GREY = PIXELS[..., 0]
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(values):
    values = np.asarray(values, np.uint8)
    return struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes()


def pixels(source, size=8, channels=3):
    return decode(list_images(source, READING), size, channels, READING).pixels


def test_idx_files_plain_or_packed(tree):
    source = tree(
        {
            "raw/t10k-images.idx3-ubyte.gz": gzip.compress(idx(GREY[3:])),
            "raw/t10k-labels.idx1-ubyte": idx([2, 10]),
            f"raw/{IMAGES}": idx(GREY[:3]),
            f"raw/{IMAGES}.gz": gzip.compress(idx(GREY[:3])),
            f"raw/{LABELS}.gz": gzip.compress(idx([10, 2, 0])),
        }
    )
    found = list_images(source, READING)
    assert found.part.tolist() == [0, 0, 0, 2, 2]
    assert found.ids.tolist() == list("01234")
    assert found.table.cells["label"].tolist() == [10, 2, 0, 2, 10]
    assert sample_image_stats(found) == ImageStats(8, 8, grey=True)
    assert np.array_equal(pixels(source, channels=1)[:, 0], GREY)


def test_one_idx_file_finds_its_labels_and_needs_none_for_prediction(folder):
    path = folder({"t10k-images-idx3-ubyte": idx(GREY)}) / "t10k-images-idx3-ubyte"
    assert len(list_images(path, READING, labelled=False)) == 5
    folder({"t10k-labels-idx1-ubyte": idx(range(5))})
    found = list_images(path, READING)
    assert found.table.cells["label"].tolist() == [0, 1, 2, 3, 4] and not found.part.any()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({IMAGES: idx(GREY)}, f"Put {LABELS}"),
        ({IMAGES: idx(GREY), LABELS: idx([1])}, "1 labels, but .* 5 images"),
        ({IMAGES: idx(GREY)[:-1]}, "cut short"),
        ({IMAGES: idx(GREY) + b"0"}, "too long"),
        ({IMAGES: idx(GREY[:0])}, "no images"),
        ({IMAGES: b""}, IMAGES),
        ({IMAGES: b"<html>Not found</html>"}, "not an IDX file"),
        ({IMAGES + ".gz": gzip.compress(idx(GREY))[:-30]}, IMAGES),
        ({IMAGES: struct.pack(">HBB3I", 0, 8, 3, 10**9, 28, 28)}, "max_archive_mb"),
        ({IMAGES: idx(GREY), "digits-" + IMAGES: idx(GREY)}, "several sets"),
    ],
)
def test_faulty_idx_files_are_refused(folder, files, message):
    with pytest.raises(RungError, match=message):
        list_images(folder(files), READING)


@pytest.mark.parametrize(
    "array",
    [
        PIXELS,
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.int64),
        PIXELS.astype(np.uint16) * 257,
        PIXELS.transpose(0, 3, 1, 2),
        np.concatenate([PIXELS, np.full_like(PIXELS[..., :1], 255)], axis=3),
    ],
)
def test_arrays_of_any_kind_give_the_same_bytes(array):
    assert np.array_equal(pixels(array), PIXELS.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("array", [PIXELS, GREY])
@pytest.mark.parametrize(("size", "channels"), [(8, 1), (8, 3), (5, 1), (12, 3)])
def test_an_array_and_a_list_of_its_images_agree(array, size, channels):
    assert np.array_equal(pixels(array, size, channels), pixels(list(array), size, channels))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (GREY - 128.0, "standardises them itself"),
        (np.full((2, 8, 8), np.nan), "no missing values"),
        (np.zeros((3, 784)), r"\[3, 784\]"),
        (np.zeros((3, 8, 8, 8)), "four channels"),
        (GREY[:0], "no images"),
        (GREY.astype(str), "must be numbers"),
    ],
)
def test_other_arrays_are_refused(array, message):
    with pytest.raises(RungError, match=message):
        list_images(array, READING)
