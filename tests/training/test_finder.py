from copy import deepcopy

import pytest
from torch import nn

from rung.training.rate_finder import find_rate
from tests.training.toy import Toy, assert_same_weights, recipe


def found(toy):
    return find_rate(toy.objective, toy.batches, toy.recipe, toy.seed)


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "rmsprop", "adamw"])
def test_the_rate_found_beats_one_far_lower_or_higher(optimizer):
    def loss(rate):
        toy = Toy(recipe(optimizer=optimizer, learning_rate=rate), rows=512)
        toy.run()
        return toy.dev_loss()

    toy = Toy(recipe(optimizer=optimizer, learning_rate=None), rows=512)
    before = deepcopy(toy.network)
    rate = found(toy)
    assert_same_weights(toy.network, before)
    assert loss(rate) < min(loss(rate / 30), loss(rate * 300))


def test_larger_inputs_get_a_lower_rate():
    def linear():
        layer = nn.Linear(32, 3)
        nn.init.zeros_(layer.weight)
        return nn.Sequential(nn.Flatten(), layer)

    plain, large = (Toy(recipe(optimizer="sgd"), linear) for _ in range(2))
    large.images *= 30
    assert found(large) < found(plain) / 100


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_with_nothing_to_learn_the_customary_rate_stands_in(optimizer):
    assert found(Toy(recipe(optimizer=optimizer), rows=4000, scrambled=True)) == 1e-3
