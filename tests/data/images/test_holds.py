import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rung.data.images import holds_images
from rung.settings import Reading

READING = Reading()
WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, sep=";"),
    "t.csv.gz": lambda frame, path: frame.to_csv(path),
    "t.csv.xz": lambda frame, path: frame.to_csv(path),
    "t.txt": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16"),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.xlsx": lambda frame, path: frame.to_excel(path),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("pics\\a b.JPG", True),
        ("https://example.com/a.jpg", False),
        ("https://example.com/w_300,h_200/a.jpg", False),
        ("see a.jpg for more", False),
    ],
)
def test_tables(tmp_path, name, cell, expected):
    frame = pd.DataFrame({"x": [cell] * 4, "y": range(4)})
    WRITERS[name](frame, tmp_path / name)
    assert holds_images(frame, READING) is expected
    assert holds_images(tmp_path / name, READING) is expected


def test_only_the_start_of_a_table_is_read(tmp_path):
    (tmp_path / "t.csv").write_text("x\n" + "1\n" * 100 + "a.jpg\n" * 100_000)
    assert not holds_images(tmp_path / "t.csv", READING)
    assert holds_images(tmp_path / "t.csv", Reading(image_column="x"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a/1.png", True), ("t10k-images-idx3-ubyte.gz", True), ("t.csv", False), ("._1.png", False)],
)
def test_folders_and_archives(tree, name, expected):
    assert holds_images(tree([name]), READING) is expected


def test_objects(tmp_path):
    images = [np.zeros((2, 4, 4)), np.zeros((2, 4, 4, 3)), ["a.png"], [Image.new("L", (2, 2))]]
    others = [np.zeros((2, 4)), [[1, 2]], [], ["text"], {"a": [1]}, tmp_path / "nothing.csv"]
    assert all(holds_images(source, READING) for source in images)
    assert not any(holds_images(source, READING) for source in others)


def test_looking_imports_neither_torch_nor_pillow(folder):
    code = (
        "import sys; from rung.data.images import holds_images; from rung.settings import Reading;"
        "print(holds_images(sys.argv[1], Reading()), 'torch' in sys.modules, 'PIL' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, folder(["a/1.png"])], text=True)
    assert printed.split() == ["True", "False", "False"]
