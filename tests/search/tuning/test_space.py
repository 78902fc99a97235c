import numpy as np
import pytest

from rung.core.errors import RungError
from rung.search.tuning.space import Choices, Range, parse_space
from rung.settings import Settings

EVEN = (np.arange(3000) + 0.5) / 3000


def drawn(name, low, high, **more):
    (one,) = parse_space({name: {"low": low, "high": high, **more}}, Settings())
    return np.array([one.at(place) for place in EVEN])


def test_each_decade_of_a_rate_gets_an_equal_share():
    shares = np.histogram(drawn("learning_rate", 1e-4, 0.1), [1e-4, 1e-3, 1e-2, 0.1])[0] / len(EVEN)
    assert shares == pytest.approx([1 / 3] * 3, abs=0.01)


def test_a_momentum_is_drawn_by_the_log_of_its_complement():
    values = drawn("momentum", 0.9, 0.999)
    assert np.median(values) == pytest.approx(0.99, abs=1e-4)
    assert (values.min(), values.max()) == (0.9, 0.999)


def test_whole_numbers_are_equally_likely_and_a_narrow_range_keeps_its_digits():
    assert np.bincount(drawn("depth", 1, 4))[1:] == pytest.approx([750] * 4, abs=2)
    assert len(set(drawn("dropout", 0.201, 0.205))) > 20
    assert set(drawn("width", 33, 40)) == set(range(33, 41))
    assert np.median(drawn("weight_decay", 0, 1, scale="linear")) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    "one",
    [Range("momentum", 0.5, 0.99, "momentum"), Range("batch_size", 1, 512, "log", whole=True)],
)
def test_a_value_is_found_again_at_its_place(one):
    for value in {one.at(place) for place in EVEN}:
        assert one.at(one.place(value)) == value


def test_a_list_is_choices_and_one_value_pins():
    space = parse_space({"hidden": [[8], (8, 8), [8]], "activation": "tanh"}, Settings())
    assert space == (Choices("hidden", ([8], [8, 8])), Choices("activation", ("tanh",)))


@pytest.mark.parametrize(
    ("space", "given", "words"),
    [
        ([1, 2], {}, "is a table"),
        ({"learning_rat": [0.1]}, {}, "Did you mean 'learning_rate'"),
        ({"seed": [1, 2]}, {}, "holds for a whole search"),
        ({"image_size": [32, 64]}, {}, "holds for a whole search"),
        ({"dropout": [0.1]}, {"dropout": 0.2}, "both set and in the space"),
        ({"width": [8]}, {"hidden": [4]}, "hidden settles the width"),
        ({"depth": [1, 2]}, {"dropout": [0.1, 0.2]}, "for each layer"),
        ({"dropout": [[0.1, 0.2]]}, {}, "one number for all layers"),
        ({"dropout": []}, {}, "no choices"),
        ({"dropout": {"low": 0, "high": 1}}, {}, "dropout cannot be 1"),
        ({"dropout": {"min": 0, "max": 0.5}}, {}, "has min, max"),
        ({"dropout": {"low": 0.5, "high": 0.1}}, {}, "must be below"),
        ({"dropout": {"low": 0, "high": 0.5, "scale": "lin"}}, {}, "Did you mean 'linear'"),
        ({"l2": {"low": 0, "high": 0.1}}, {}, "cannot start at 0"),
        ({"l2": {"low": 0, "high": 2, "scale": "momentum"}}, {}, "ends below 1"),
        ({"epochs": {"low": 1, "high": float("inf")}}, {}, "finite"),
        ({"hidden": {"low": 8, "high": 64}}, {}, "range of width"),
        ({"soft_clip": {"low": False, "high": True}}, {}, "no single number"),
        ({"width": {"low": 1.5, "high": 8}}, {}, "whole number"),
        ({"activation": ["relu", "gelu"]}, {}, "cannot be 'gelu'"),
    ],
)
def test_a_slip_is_refused_by_name(space, given, words):
    with pytest.raises(RungError, match=words):
        parse_space(space, Settings(**given))
