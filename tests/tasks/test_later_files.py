"""Files that differ from the training file in ways that must not pass in silence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rung
from rung import RungError
from tests.made import QUICK, messages, sales, saved, shop
from tests.made_images import class_folders
from tests.made_texts import spelled_numbers


def train(data, target="sold", **settings):
    return rung.train(data, target, **QUICK | settings)


def music(rows=300):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 2))
    lists = [
        [name for name, one in zip(("hip hop", "jazz"), row > 0, strict=True) if one] for row in x
    ]
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "tags": lists})


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    frame = music().assign(tags=lambda f: f["tags"].str.join("; "))
    frame.loc[:39, "tags"] = "n/a"
    return train(frame, "tags", type={"tags": "labels"}, out=tmp_path_factory.mktemp("run"))


def test_a_list_of_labels_is_cut_as_in_training_whatever_the_other_rows(tagger):
    frame = music().assign(tags=lambda f: f["tags"].str.join("; "), sold=lambda f: f["a"] > 0)
    single = frame[frame["tags"] == "hip hop"]
    assert tagger.evaluate(single).scores["accuracy"].value > 0.9
    run = train(frame[["tags", "sold"]], type={"tags": "labels"})
    assert run.predict(single)["prediction"].all()


def test_missing_and_unknown_labels_in_lists(tagger):
    assert tagger.summary.targets[0].detail == "'hip hop', 'jazz'"
    assert "40 of 300 examples" in messages(tagger, "input")
    renamed = pd.DataFrame({"a": [1, -1, 1], "b": [1, 1, -1], "tags": ["blues", "blues", "jazz"]})
    assert "2 examples list a label" in messages(tagger.evaluate(renamed), "input")


def test_real_lists_are_labels_and_can_be_weighed():
    plain, weighed = (
        train(music(), "tags", type={"tags": "labels"}, class_weight=weights, epochs=3)
        for weights in (None, {"jazz": 20})
    )
    shares = [
        run.predict(music())["prediction"].str.contains("jazz").mean() for run in (plain, weighed)
    ]
    assert 0.4 < shares[0] < shares[1] - 0.03


def test_spellings_that_a_spreadsheet_changes_are_matched(caplog):
    rng = np.random.default_rng(0)
    zips, flags = rng.choice(["02134", "00501", "90210"], 300), rng.choice(["TRUE", "FALSE"], 300)
    frame = pd.DataFrame({"zip": zips, "flag": flags, "sold": (zips < "1") & (flags == "TRUE")})
    run = train(frame, type={"flag": "category"})
    changed = pd.DataFrame({"zip": zips.astype(int), "flag": (flags == "TRUE").astype(int)})
    pd.testing.assert_frame_equal(run.predict(changed), run.predict(frame))
    assert not caplog.text
    run.predict(changed.assign(zip=["10001", *zips[1:]], flag=None))
    assert "1 of 300 cells hold values" in caplog.text
    assert "'flag' of the DataFrame is empty" in caplog.text


def test_another_unit_is_noticed(caplog):
    frame = sales().assign(mass=lambda f: f["noise"].abs().astype(str) + " kg")
    frame["share"] = [f"{row % 90}%" for row in range(len(frame))]
    run = train(frame)
    with pytest.raises(RungError, match=r"is in 'g', and the training file's was in 'kg'"):
        run.predict(frame.assign(mass="700 g"))
    run.predict(frame.assign(share=0.45))
    assert "fractions, so" not in caplog.text
    run.predict(frame.assign(share=45))
    assert "45 is 4,500%" in caplog.text


def test_unnamed_columns_too_many_are_refused(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2)).round(2)
    with pytest.raises(RungError, match="3 columns without names"):
        train(x, x[:, 0] > 0).predict(np.c_[np.arange(200), x])
    files = {"train": np.c_[x, x[:, 0] > 0], "wide": np.c_[x, x]}
    for name, values in files.items():
        np.savetxt(tmp_path / f"{name}.csv", values, "%g", ",")
    with pytest.raises(RungError, match="4 columns without names"):
        train(tmp_path / "train.csv", "2").predict(tmp_path / "wide.csv")


def test_a_diverged_run_says_so_when_it_predicts(caplog):
    frame = shop().drop(columns="sold")
    train(frame, "price", optimizer="sgd", learning_rate=1e9).predict(frame)
    assert "diverged, so its answers mean nothing" in caplog.text


def test_a_wild_target_is_named_and_an_extreme_one_refused():
    frame = shop().drop(columns="sold")
    wild = frame.assign(price=frame["price"].mask(frame.index == 6, 99_999_999))
    assert "99,999,999 in data row 7" in messages(train(wild, "price", test=frame[200:]), "input")
    for factor in (1e-300, 1e160):
        with pytest.raises(RungError, match="too extreme"):
            train(frame.assign(price=frame["price"] * factor), "price")
    with pytest.raises(RungError, match="accuracy"):
        train(frame, "price", metric="accuracy")


def test_a_row_with_no_label_needs_no_weight():
    frame = sales().assign(weight=2.0)
    frame.loc[3, ["sold", "weight"]] = None
    assert "1 of 400 examples" in messages(train(frame, weight="weight"), "input")


def test_a_finished_run_does_not_resume_on_other_data(tmp_path):
    first = train(saved(sales(), tmp_path / "a.csv"))
    with pytest.raises(RungError, match="another data set"):
        train(saved(sales(seed=1), tmp_path / "b.csv"), out=first.path, resume=True)


def test_a_side_column_that_dev_lacks_is_no_shift():
    for name, seed in (("train", 0), ("dev", 1)):
        paths = class_folders(Path(name), 150, seed=seed)
        frame = pd.DataFrame({"path": paths, "label": [one.parent.name for one in paths]})
        sides = {"camera": ["old", "new"] * 75, "light": np.random.default_rng(0).normal(size=150)}
        saved(frame.assign(**sides) if name == "train" else frame, f"{name}.csv")
    found = messages(rung.check("train.csv", "label", dev="dev.csv", pretrained=False), "shift")
    assert "camera" not in found and "'light'" not in found


def test_the_index_that_pandas_writes_is_not_the_text_to_translate():
    pairs = spelled_numbers().assign(number=lambda f: f["number"].str[:3])
    pairs.to_csv("indexed.csv")
    found = [
        rung.check(path, "words", task="translate").inputs
        for path in ("indexed.csv", saved(pairs, "plain.csv"))
    ]
    assert found[0] == found[1]
