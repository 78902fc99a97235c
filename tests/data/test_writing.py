import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from rung.core.errors import RungError
from rung.data.writers import csv_text, table_writer, write_table

FRAME = pd.DataFrame({"label": ["é", "a,b"], "p": [1e-20, np.nan], "n": [1, 2]})


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("out.csv", pd.read_csv),
        ("out.TSV", pd.read_table),
        ("out.parquet", pd.read_parquet),
        ("out.jsonl", lambda path: pd.DataFrame(map(json.loads, path.read_bytes().splitlines()))),
    ],
)
def test_what_is_written_reads_back(tmp_path, name, load):
    write_table(FRAME, tmp_path / name)
    pd.testing.assert_frame_equal(load(tmp_path / name), FRAME, check_exact=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_stay_text_and_the_rest_is_unchanged(dtype):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "-cmd|x!A0", "+a+b", "'=1"]
    ordinary = ["-3", "-1.5e-3", "-1,5", "+4", "<=50K", "-", "+", "--", "<script>", "a=b"]
    ordinary += ["+ve", "-ve", "@user0", "-inf", "'tis"]
    frame = pd.DataFrame({"=head": pd.Series(formulas + ordinary, dtype=dtype), "n": -1})
    rows = list(csv.reader(io.StringIO(csv_text(frame))))
    assert [row[0] for row in rows] == ["'=head", *(f"'{cell}" for cell in formulas), *ordinary]
    assert rows[1][1] == "-1"
    assert frame["=head"].tolist() == formulas + ordinary


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet", ".txt"])
@pytest.mark.parametrize("before", [1, 2])
def test_a_column_that_later_rows_bring_is_empty_for_the_earlier(tmp_path, suffix, before):
    early = pd.DataFrame({"prediction": ['two\n"lines"', "a,b"], "p": [0.5, np.nan]})
    late = early.assign(mark=pd.array([None, "x"], "string"))
    whole, parts = tmp_path / f"whole{suffix}", tmp_path / f"parts{suffix}"
    frames = [*[early] * before, late, late]
    write_table(pd.concat(frames, ignore_index=True), whole)
    with table_writer(parts) as write:
        for frame in frames:
            write(frame)
    if suffix == ".parquet":
        assert pd.read_parquet(parts).to_json() == pd.read_parquet(whole).to_json()
    else:
        assert parts.read_bytes() == whole.read_bytes()


def test_parquet_takes_a_mixed_column_as_text(tmp_path):
    write_table(pd.DataFrame({"label": [1, "a"]}), tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")["label"].tolist() == ["1", "a"]


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(RungError, match=r"\.csv, \.tsv"):
        write_table(FRAME, tmp_path / "out.doc")
