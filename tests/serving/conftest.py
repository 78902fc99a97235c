import pytest

import rung
from tests.made import QUICK, sales
from tests.made_images import TINY_CNN, class_folders


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("RUNG_TOKEN", raising=False)


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    frame = sales(600).replace({"blue": "<b>blue</b>", "Yes": "<i>Yes</i>"})
    return rung.train(frame, "sold", out=tmp_path_factory.mktemp("table"), **QUICK)


@pytest.fixture(scope="session")
def poor_table(tmp_path_factory):
    """It does not see `size`, which matters most."""
    frame = sales(600).replace({"blue": "<b>blue</b>", "Yes": "<i>Yes</i>"})
    return rung.train(frame, "sold", drop="size", out=tmp_path_factory.mktemp("poor"), **QUICK)


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("pictures") / "shapes")


@pytest.fixture(scope="session")
def images(pictures, tmp_path_factory):
    return rung.train(pictures[0].parent.parent, out=tmp_path_factory.mktemp("images"), **TINY_CNN)
