import numpy as np
import pandas as pd
import pytest

import rung
from rung.data.reading import read_table
from rung.settings import Settings

VALUES = np.random.default_rng(0).uniform(20, 180, 60).round(1)


def with_code(code, values=VALUES, count=6):
    return np.r_[values, [code] * count]


@pytest.mark.parametrize(
    ("code", "values"),
    [
        (-200, VALUES),
        (-999, VALUES - 100),
        (-99.9, VALUES),
        (-9, VALUES),
        (9999, VALUES),
        (99, np.tile([1, 2, 3, 4, 5], 12)),
    ],
)
def test_a_code_apart_from_the_measurements_is_missing(read, notes, code, values):
    table = read(pd.DataFrame({"x": with_code(code, values)}).to_csv(index=False))
    np.testing.assert_allclose(table.columns["x"].values, with_code(np.nan, values))
    assert f"6 cells of {code:g} counted as missing" in notes(table)
    later = read(f"x,y\n{code},1\n3,1\n", like=table)
    np.testing.assert_equal(later.columns["x"].values, [np.nan, 3])


@pytest.mark.parametrize(
    "values",
    [
        with_code(-200, VALUES * 3 - 230),
        with_code(99, VALUES / 2),
        with_code(99, np.tile([5, 12, 25], 20)),
        with_code(999, np.tile([9, 19, 49], 20)),
        with_code(-100, np.tile([0, 100, 200], 20)),
        with_code(-200, count=1),
    ],
    ids=["a loss", "an age", "a dear item", "a price", "a step", "one outlier"],
)
def test_a_measurement_that_looks_like_a_code_stays(read, values):
    np.testing.assert_equal(read(pd.DataFrame({"x": values})).columns["x"].values, values)


def test_a_target_loses_its_rows_only_to_a_sure_code(read, notes):
    def missing(**columns):
        table = read(pd.DataFrame(columns), cells=["y"])
        return table.columns["y"].missing.sum(), notes(table)

    count, said = missing(x=with_code(50), y=with_code(-100))
    assert count == 0 and "as a code for a missing value would be" in said
    assert missing(x=with_code(-100), y=with_code(-100))[0] == 6
    assert missing(x=with_code(50), y=with_code(-999))[0] == 6


def test_na_values_names_words_and_numbers_for_all_columns_or_for_one(read, plain):
    text = "a,b,c\n" + "1.5,red,0\nRefused,refused,7\n0.0,blue,-999\n" * 3
    table = plain(read(text, settings={"na_values": ["refused", 0]}))
    assert [own[:3] for own in table.values()] == [
        [1.5, None, None],
        ["red", None, "blue"],
        [None, 7, -999],
    ]
    table = plain(read(text, settings={"na_values": {"C": 0}}))
    assert (table["b"][1], table["c"][:3]) == ("refused", [None, 7, -999])
    with pytest.raises(rung.RungError, match="column"):
        read(text, settings={"na_values": {"d": 0}})
    frame = pd.DataFrame({"x": np.float32([-1.1, 2, 3]), "y": pd.Categorical(["?", "a", "b"])})
    table = plain(read_table(frame, Settings(na_values=[-1.1, "?"])))
    assert table == {"x": [None, 2, 3], "y": [None, "a", "b"]}


@pytest.mark.parametrize(
    ("labels", "settings", "kind", "rows"),
    [
        (["yes", "no", "NA"], {}, "binary", 60),
        (["YES", "NO", "NA"], {}, "binary", 60),
        (["EU", "APAC", "NA"], {}, "3 classes", 90),
        (["K", "Ca", "Na"], {}, "3 classes", 90),
        (["yes", "no", "NA"], {"na_values": []}, "3 classes", 90),
    ],
)
def test_a_bare_na_in_a_target_is_a_missing_label_unless_it_is_like_the_classes(
    labels, settings, kind, rows
):
    found = rung.check(pd.DataFrame({"x": np.arange(90) / 7, "y": labels * 30}), "y", **settings)
    assert (found.targets[0].kind, sum(found.examples.values())) == (kind, rows)
