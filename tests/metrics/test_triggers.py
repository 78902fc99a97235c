import numpy as np
import pytest
from scipy import stats
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from rung.core.values import object_array
from rung.metrics import estimate, triggers


@pytest.mark.parametrize("seed", range(30))
def test_hits_are_a_largest_matching(seed):
    rng = np.random.default_rng(seed)
    ends, times = (np.sort(rng.uniform(0, 8, rng.integers(1, 9))) for _ in range(2))
    apart = np.subtract.outer(times, ends)
    near = csr_array((apart >= -triggers.EARLY) & (apart <= triggers.LATE))
    assert triggers.hits(ends, times) == np.sum(maximum_bipartite_matching(near) >= 0)


def test_a_second_alarm_for_one_word_is_false():
    truth = object_array([{"times": [10, 20], "seconds": 900}, {"times": [], "seconds": 900}])
    found = object_array(
        [{"times": [10.1, 10.9, 20.1], "scores": [0.9, 0.8, 0.3]}, {"times": [5], "scores": [0.5]}]
    )
    scores = {name: one.score(truth, found) for name, one in triggers.trigger_metrics(0.5).items()}
    expected = {"recall": 0.5, "precision": 1 / 3, "f1": 0.4, "false_alarms_per_hour": 4}
    assert scores == pytest.approx(expected)


def test_no_false_alarm_in_half_an_hour_still_leaves_a_rate_open():
    truth = object_array([{"times": [], "seconds": 18}] * 100)
    found = object_array([{"times": [], "scores": []}] * 100)
    rate = estimate(triggers.trigger_metrics(0.5)["false_alarms_per_hour"], truth, found)
    assert (rate.value, rate.low) == (0, 0)
    assert stats.poisson.cdf(0, 0.5 * rate.high) == pytest.approx(0.025, abs=0.005)
