"""Unfinished runs of the first release, whose checkpoints hold no state of the task."""

import json
import shutil
from pathlib import Path

import pytest

import rung
from tests.contract_fixtures import images
from tests.stored.making import HERE


@pytest.fixture
def data():
    """The stored run gets the checkpoint that it would have had if it had been stopped."""
    shutil.unpack_archive(HERE / "format-1" / "images.tar.xz")
    manifest = json.loads(Path("run/run.json").read_text())
    start = {key: manifest[key] for key in ("data", "fingerprint", "settings", "format")}
    Path("run/checkpoint").mkdir()
    Path("run/checkpoint/start.json").write_text(json.dumps(start))
    Path("data").mkdir()
    return images(Path("data")).data


def test_a_stopped_run_goes_on_with_its_own_preprocessing(data):
    run = rung.train(data, out="run", resume=True)
    assert json.loads((run.path / "run.json").read_text())["state"]["form"]["resize"] == "crop"


def test_a_killed_run_says_which_release_can_finish_it(data):
    Path("run/run.json").unlink()
    with pytest.raises(rung.RungError, match="earlier release"):
        rung.train(data, out="run", resume=True)
