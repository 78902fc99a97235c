import numpy as np
import pandas as pd
import pytest

from rung.data.reading import read_table
from rung.data.slots import MAX_LEVELS, fit_slots, format_slot
from rung.settings import Reading

RNG = np.random.default_rng(0)


def column(cells, kind=None):
    reading = Reading(type={"x": kind} if kind else {})
    return read_table(pd.DataFrame({"x": cells}), reading).columns["x"]


def redrawn(own, ranges=10):
    slots = fit_slots(own, np.arange(len(own.values)), ranges)
    return slots, format_slot(slots.cells(slots.of(own), RNG.random(len(own.values))), slots.type)


def test_numbers_keep_their_spike_their_gaps_their_decimals_and_their_quantiles():
    values = np.where(RNG.random(4000) < 0.6, 0, RNG.lognormal(3, 1, 4000).round(1))
    values[:100] = np.nan
    slots, drawn = redrawn(column(values))
    assert np.array_equal(drawn == 0, values == 0)
    assert np.array_equal(drawn.isna(), np.isnan(values))
    assert drawn.equals(drawn.round(1))
    shares = [0.7, 0.8, 0.9, 0.97]
    np.testing.assert_allclose(drawn.quantile(shares), np.nanquantile(values, shares), rtol=0.06)
    assert np.ptp(np.bincount(slots.of(column(values[values > 0])))[1:]) < 20


def test_what_training_never_had_gets_the_last_slot():
    slots, drawn = redrawn(column(100 * RNG.integers(10, 90, 500), "number"))
    assert drawn.dtype == "Int64"
    assert not (drawn % 100).any()
    found = slots.of(column([np.nan, 1e6, -1e6, 9000.0, 900.0], "number"))
    assert found.tolist() == [slots.count - 1] * 3 + [slots.count - 2, 0]
    levels, _ = redrawn(column(["Yes", "yes ", "Yes", "No"] * 5))
    assert levels.of(column(["YES", "maybe", None, "no"], "category")).tolist() == [0, 2, 2, 1]


def test_rare_values_share_a_slot_and_are_drawn_from_it():
    cells = [f"common {n}" for n in range(MAX_LEVELS)] * 3 + [f"rare {n}" for n in range(50)]
    slots, drawn = redrawn(column(cells, "category"))
    assert slots.count == MAX_LEVELS + 2
    assert drawn[:-50].tolist() == cells[:-50]
    assert 20 < drawn[-50:].nunique() <= len(set(drawn[-50:]) & set(cells[-50:]))


@pytest.mark.parametrize(
    "cells",
    [
        ["45%", "7.5%"],
        ["1,25", "2,5"],
        ["3 kg", "4.5 kg"],
        ["2024-02-29", "1969-07-20"],
        ["=1+1", "b"],
    ],
    ids=str,
)
def test_cells_come_back_as_they_were_written(cells):
    assert redrawn(column(cells * 10))[1].tolist() == cells * 10
