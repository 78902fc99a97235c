import numpy as np
import pytest

from rung.search.selection import ranked, select


def squared(values):
    return float(np.mean(values**2))


def test_errors_that_cancel_are_averaged_in_the_right_shares():
    predictions = {0: np.full(5, 3.0), 1: np.full(5, -1.0), 2: np.full(5, 50.0)}
    assert select(predictions, squared, most=3) == {1: pytest.approx(0.75), 0: pytest.approx(0.25)}
    assert select(predictions, squared, most=1) == {1: 1.0}
    assert ranked(predictions, squared) == [1, 0, 2]
