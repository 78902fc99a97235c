"""A run of the first release reads its annotations as it did then."""

import shutil
from pathlib import Path

import pytest

import rung
from rung.run.folder import read
from rung.settings import Settings
from rung.task import Sources
from rung.workflows.diagnose.run_data import load_with_data
from tests import made_scenes as made

STORED = Path(__file__).parents[2] / "stored/format-1"


def test_voc_is_counted_from_zero_in_training_data_and_in_new_data(tmp_path):
    shutil.unpack_archive(STORED / "detect.tar.xz", tmp_path)
    old, new = (made.voc(tmp_path / str(origin), made.scenes(), origin) for origin in (0, 1))
    load_with_data(read(tmp_path / "run"), Sources(old), Settings())
    with pytest.raises(rung.RungError, match="not the data"):
        load_with_data(read(tmp_path / "run"), Sources(new), Settings())
    run = rung.load(tmp_path / "run")
    assert run.evaluate(old).scores == run.evaluate(new, voc_origin=1).scores


def test_masks_keep_the_names_that_they_were_trained_with(tmp_path):
    shutil.unpack_archive(STORED / "segment.tar.xz", tmp_path)
    data = made.masks(tmp_path / "pairs", made.scenes())
    made.text(data / "class_names.txt", "sky\nred\nblue")
    again = load_with_data(read(tmp_path / "run"), Sources(data), Settings())
    assert again.prepared.task.target.classes == ("0", "1", "2")
