"""Dev, test and prediction files are read by the training file's types, a row for a row."""

import numpy as np
import pandas as pd
import pytest

from rung.core.errors import RungError
from rung.data.reading import level_key

TRAINING = "firm,size,day,y\nBP,1.5,13/01/1970,a\nEni,2.5,14/01/1970,b\nBP,4,15/01/1970,a\n"
DAY = 86_400


@pytest.fixture
def later(read, plain):
    training = read(TRAINING)
    return lambda content: plain(read(content, like=training, optional=["y"]))


def test_columns_are_matched_by_name(later):
    found = later('extra;DAY; Size;firm;more\n01/02/2024;02/01/1970;3;7;"1,234"\n')
    assert list(found.items()) == [("firm", ["7"]), ("size", [3]), ("day", [DAY])]


def test_a_missing_column_is_named(later):
    with pytest.raises(RungError, match=r"lacks 1 column .*'size'.*'width'"):
        later("firm,width,day\nBP,1,\n")


@pytest.mark.parametrize(
    "content", ["firm,size,day\n", [], pd.DataFrame(columns=["firm", "size", "day"])]
)
def test_no_rows(later, content):
    assert later(content)["size"] == []


@pytest.mark.parametrize(
    "rows",
    [
        [",,"],
        ["BP,1,", ",,", "BP,2,", ",,"],
        ["Total,,"],
        ["BP,1,", "BP,3,", "Total,5,"],
        ["BP,large,soon", "BP,2,1970-01-01", "BP,3,1970-01-01"],
        ["BP,1,1970-01-01", "Notes of a long kind,,"],
    ],
)
def test_no_row_is_dropped(later, rows):
    found = later("firm,size,day\n" + "\n".join(rows))
    assert found["firm"] == [row.split(",")[0] or None for row in rows]


def test_a_blank_line_is_a_row_where_there_is_one_column(read, plain):
    training = read("x,y\n1,a\n2,b\n")
    assert plain(read("x\n1\n\n3\n\n", like=training, optional=["y"])) == {"x": [1, None, 3]}


@pytest.mark.parametrize(
    ("trained", "cell", "value"),
    [
        ("1,5", "1.5", 1.5),
        ("1.5", "1,5", 1.5),
        ("1,5", "1,234", 1.234),
        ("1,5", "1.234", 1234),
        ("1.5", "1,234", 1234),
        ("1.5", "1.234", 1.234),
    ],
)
def test_the_stored_mark_settles_only_what_is_open(read, plain, trained, cell, value):
    training = read(f"x;y\n{trained};a\n")
    assert plain(read(f"x;y\n{cell};a\n", like=training))["x"] == [value]


def test_a_comma_separated_file_has_decimal_points(read, plain):
    assert plain(read("x,y\n1.234,a\n", like=read("x;y\n1,5;a\n")))["x"] == [1.234]


def test_the_stored_order_settles_only_what_is_open(later):
    assert later("firm,size,day\n,,01/02/1970\n")["day"] == [31 * DAY]
    assert later("firm,size,day\n,,01/02/1970\n,,01/13/1970\n")["day"] == [DAY, 12 * DAY]


def test_files_without_a_header_are_read_by_position(read, plain):
    training = read("a,1.5,7\nb,2.5,9\na,0.5,3\n")
    assert plain(read("c,word,1\n", like=training)) == {"0": ["c"], "1": [None], "2": [1]}
    for content in ("0,1\n", np.array([[0, 1]]), pd.DataFrame([[0, 1]])):
        assert plain(read(content, like=training, optional=["0"])) == {"1": [0], "2": [1]}


def test_levels_agree_across_sources(read, plain):
    training = read("n,flag\n1,TRUE\n2,FALSE\n", settings={"type": {"n": "category"}})
    found = plain(read(pd.DataFrame({"n": [1.0, 2.0], "flag": [True, False]}), like=training))
    for name, cells in plain(training).items():
        assert list(map(level_key, found[name])) == list(map(level_key, cells))


def test_untyped_cells(read):
    text = "key,x,y\n007, 1.50,\n008,2,b\n"
    table = read(text, cells=["KEY", "x"], optional=["y", "z"], skip=["key"])
    assert table.cells["KEY"].tolist() == ["007", "008"]
    assert table.cells["x"].tolist() == ["1.50", "2"]
    assert table.cells["y"].isna().tolist() == [True, False]
    assert "z" not in table.cells and "key" not in table.columns
    with pytest.raises(RungError, match="Did you mean 'key'"):
        read(text, cells=["keys"])


@pytest.mark.parametrize(
    ("training", "content", "cells"),
    [
        ("review\nGood\nBad\n", "review\nGood, cheap\nOh, well\n", ["Good, cheap", "Oh, well"]),
        ("1.5\n2.5\n", "1,5\n2,5\n", [1.5, 2.5]),
    ],
)
def test_a_file_of_one_column_is_not_split_at_its_commas(read, plain, training, content, cells):
    assert list(plain(read(content, like=read(training))).values()) == [cells]
