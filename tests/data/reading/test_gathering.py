import numpy as np
import pandas as pd

from rung.data.reading import gathering, read_table
from rung.settings import Reading


def test_sorting_many_distinct_cells_gives_what_hashing_does(monkeypatch):
    words = np.random.default_rng(0).choice(["b", "é", "e\u0301", "", "a", "B"], 300)
    frame = pd.DataFrame({"word": words, "size": np.arange(300) / 7})
    hashed = read_table(frame, Reading()).columns["word"]
    monkeypatch.setattr(gathering, "MAX_HASHED", 0)
    column = read_table(frame, Reading()).columns["word"]
    assert column.levels == hashed.levels and len(column.levels) == 4
    assert np.array_equal(column.values, hashed.values)
