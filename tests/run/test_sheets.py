from io import BytesIO
from pathlib import Path

import pandas as pd
import pytest

import rung
from rung.run import sheets
from tests.made import QUICK, sales, saved

NEW = b"split,id,label,suggested,score\ndev,8,a,b,0.9\ndev,3,b,a,0.8\ntest,3,b,a,0.7\n"
EDITED = pd.DataFrame(
    [
        ["dev", "3", "b", "a", "0.95", "007", "Jos\xe9 says: fine, really"],
        ["dev", "5", "a", "b", "0.85", "NA", ""],
        ["dev", "6", "a", "b", "0.75", "", ""],
    ],
    columns=["split", "id", "label", "suggested", "score", "checked", "note"],
)


def cells(source):
    return pd.read_csv(source, dtype=str, keep_default_na=False)


def rewritten():
    return sheets.with_annotations(Path(), {"label-errors.csv": NEW})["label-errors.csv"]


@pytest.mark.parametrize(
    "saving",
    [{}, {"sep": ";", "encoding": "utf-8-sig"}, {"sep": "\t", "encoding": "utf-16"}],
    ids=["as written", "European Excel", "Unicode text"],
)
def test_added_columns_follow_their_examples_and_no_note_is_lost(saving):
    EDITED.to_csv("label-errors.csv", index=False, **saving)
    merged = rewritten()
    assert cells(BytesIO(merged)).to_numpy().tolist() == [
        ["dev", "8", "a", "b", "0.9", "", ""],
        ["dev", "3", "b", "a", "0.8", "007", "Jos\xe9 says: fine, really"],
        ["test", "3", "b", "a", "0.7", "", ""],
        ["dev", "5", "a", "b", "", "NA", ""],
    ]
    Path("label-errors.csv").write_bytes(merged)
    assert rewritten() == merged


@pytest.mark.parametrize("rows", [0, 3])
def test_a_sheet_that_nobody_added_to_is_replaced(rows):
    EDITED.iloc[:rows, :5].to_csv("label-errors.csv", index=False)
    assert rewritten() == NEW
    assert len(list(Path().iterdir())) == 1


def test_a_sheet_that_cannot_be_matched_is_kept_beside_the_new_one():
    EDITED.drop(columns="id").to_csv("label-errors.csv", index=False)
    assert rewritten() == NEW
    assert cells("label-errors-earlier-1.csv").equals(EDITED.drop(columns="id"))


def test_diagnosing_again_keeps_notes_and_tags():
    frame = sales(600)
    frame.loc[::6, "sold"] = frame["sold"][::6].map({"Yes": "No", "No": "Yes"})
    run = rung.train(saved(frame, Path("sales.csv")), "sold", **QUICK)
    suspects = cells(run.path / "label-errors.csv")
    suspects = suspects.assign(verdict="wrong " + suspects["id"])
    suspects.to_csv(run.path / "label-errors.csv", index=False)
    errors = cells(run.path / "errors.csv")
    rung.diagnose(run, tags=errors[:6].assign(tags="blurry"))
    rung.diagnose(run, tags=errors[5:11].assign(tags=["", *["foreign"] * 5]))
    tagged = (run.path / "diagnosis.json").read_text(encoding="utf-8")
    assert cells(run.path / "tags.csv")["tags"].value_counts().to_dict() == {
        "blurry": 5,
        "foreign": 5,
    }
    rung.diagnose(run)
    again = (run.path / "diagnosis.json").read_text(encoding="utf-8")
    assert all(tagged.count(tag) == again.count(tag) > 0 for tag in ("blurry", "foreign"))
    after = cells(run.path / "label-errors.csv").set_index("id")["verdict"]
    assert len(suspects) > 0
    assert after[suspects["id"]].tolist() == suspects["verdict"].tolist()
