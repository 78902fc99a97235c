import io
import json

import pandas as pd
from PIL import Image

from tests.made import saved
from tests.made_images import class_folders
from tests.tasks.generative.fixtures import pets

QUICK = ("--set", "epochs=2", "--set", "hidden=8", "--out", "run")


def test_rows_are_printed_as_a_table_that_the_run_reads(call, tmp_path):
    data = saved(pets(100), tmp_path / "pets.csv")
    assert call("check", data, "--task", "generative")[0] == 0
    assert call("train", data, "--task", "generative", *QUICK)[0] == 0
    assert pd.read_csv(io.StringIO(call("generate", "run", "--count", 7)[1])).shape == (7, 5)
    assert len(json.loads(call("generate", "run", "--json")[1])["rows"]) == 100
    assert call("generate", "run", "--out", "new.parquet")[:2] == (0, "")
    code, out, _ = call("predict", "run", "new.parquet")
    assert (code, len(out.splitlines())) == (0, 101)
    assert call("generate", "run", "--out", "new.png")[0] == 2


def test_images_go_on_a_sheet_or_into_a_folder(call, tmp_path):
    class_folders(tmp_path / "shapes")
    assert call("train", tmp_path / "shapes", "--model", "rbm", *QUICK)[0] == 0
    draw = ("generate", "run", "--steps", 5, "--count", 12)
    assert call(*draw)[0] == 0
    assert Image.open("samples.png").width > Image.open("samples.png").height > 36
    assert call(*draw, "--out", tmp_path / "new")[0] == 0
    assert [Image.open(one).size for one in (tmp_path / "new").iterdir()] == [(12, 12)] * 12
    assert call(*draw, "--out", "new.csv")[0] == 2
    assert "rung did not make it" in call(*draw, "--out", next(tmp_path.glob("shapes/*/*")))[2]
