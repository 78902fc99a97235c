import numpy as np
import pytest

from rung.search.selection import select, shortlist


def squared(values):
    return float(np.mean(values**2))


def test_errors_that_cancel_are_averaged_in_the_right_shares():
    predictions = {0: np.full(5, 3.0), 1: np.full(5, -1.0), 2: np.full(5, 50.0)}
    assert select(predictions, squared, most=3) == {1: pytest.approx(0.75), 0: pytest.approx(0.25)}
    assert select(predictions, squared, most=1) == {1: 1.0}


def test_the_shortlist_takes_what_helps_the_average_and_can_be_paid_for():
    predictions = {0: np.full(5, 1.2), 1: np.full(5, -1.0), 2: np.full(5, -1.1), 3: np.full(5, 2.5)}
    prices = {0: 5.0, 1: 1.0, 2: 1.0, 3: 1.0}
    assert shortlist(predictions, squared, prices, allowance=6, most=2) == [1, 0]
    assert shortlist(predictions, squared, prices, allowance=2, most=8) == [1, 3]
    assert shortlist(predictions, squared, prices, allowance=0, most=8) == [1]


def test_the_shortlist_does_not_pay_for_a_trifle():
    predictions = {0: np.array([100.0, 1.0]), 1: np.array([100.0, -1.0])}
    assert shortlist(predictions, squared, {0: 1.0, 1: 1.0}, allowance=2, most=8) == [0]
    assert shortlist(predictions, squared, {0: 1.0, 1: 1.0}, allowance=1000, most=8) == [0, 1]
