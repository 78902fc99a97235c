"""The hashes by which a run knows its examples do not depend on a library's release."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from rung.task import Examples
from rung.workflows.train.fingerprint import example_hashes, hashes_of

UNITS = ["s", "ms", "us", "ns"]
TRUTH = np.array([[0.0], [1.0], [1.0]])


def properties(unit):
    days = pd.to_datetime(["2024-02-29 12:00:01", None, "1955-01-31 00:00:00"]).as_unit(unit)
    towns = pd.Categorical(["Zürich", None, "東京"])
    return pd.DataFrame({"day": days, "town": towns, "size": [1.5, np.nan, -2.0]})


@pytest.mark.parametrize("unit", UNITS)
def test_stamps_are_the_same_in_every_unit_of_time_and_every_release(unit):
    assert example_hashes(properties(unit), TRUTH).tolist() == [
        6621893246126298131,
        539443654022554057,
        -4228933719977824516,
    ]


@pytest.mark.parametrize("then", UNITS)
def test_the_stamps_of_the_first_release_are_recognised_whatever_unit_it_hashed(then):
    cells = pd.concat([properties(then), pd.DataFrame(TRUTH)], axis=1)
    stored = pd.util.hash_pandas_object(cells, index=False).to_numpy().view(np.int64)
    task = SimpleNamespace(input=SimpleNamespace(metadata=lambda examples, rows: properties("us")))
    rows = np.arange(3)
    assert np.array_equal(hashes_of(task, Examples(None, rows, TRUTH), rows, like=stored), stored)
