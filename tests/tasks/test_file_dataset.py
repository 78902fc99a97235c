from pathlib import Path

import pytest

from rung.data.images import IMAGES
from rung.inputs.file_dataset import list_labelled
from rung.settings import Settings
from tests.made_images import class_folders


@pytest.mark.parametrize(
    ("stem", "labels"), [("{}", ["across", "down", "spot"]), ("cat_{}", ["cat"])]
)
def test_a_later_source_goes_by_the_name_pattern_only_if_its_names_fit(stem, labels):
    for path in class_folders(Path("dev"), count=9):
        path.rename(path.with_stem(stem.format(path.stem)))
    found = list_labelled(IMAGES, "dev", ["label"], Settings(name_pattern="{label}_{take}"))
    assert (len(found), sorted(set(found.table.cells["label"]))) == (9, labels)
