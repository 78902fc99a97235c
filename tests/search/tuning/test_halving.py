"""The search on a closed form in place of training."""

import math
from itertools import groupby, islice

import numpy as np
import pytest

from rung.search.tuning.design import Design
from rung.search.tuning.halving import Tuner
from rung.search.tuning.record import Score, TuningTrial, rank_trials
from rung.search.tuning.space import Choices, Range
from rung.search.tuning.verdict import verdict

SPACE = (
    Range("learning_rate", 1e-5, 1.0, "log"),
    Range("momentum", 0.5, 0.99, "momentum"),
    Range("width", 32, 512, "log", whole=True),
    Range("weight_decay", 1e-4, 1.0, "log"),
    Range("dropout", 0.0, 0.5, "linear"),
)
START = {"learning_rate": 1e-4, "momentum": 0.9, "width": 64, "weight_decay": 0.3, "dropout": 0.1}
DESIGN = Design({"epochs": 27}, SPACE, (START,), 1, True)


def bowl(recipe):
    """Lowest at a rate of 0.01 and a decay of 0.001. Nothing else but the length matters."""
    if recipe.learning_rate > 0.3:
        return math.inf
    rate, decay = math.log10(recipe.learning_rate) + 2, math.log10(recipe.weight_decay) + 3
    return rate**2 + 0.1 * decay**2 + 1 / recipe.epochs


class Book:
    def __init__(self):
        self.kept, self.trained = {}, []

    @property
    def trials(self):
        return list(self.kept.values())

    def put(self, *trials):
        self.kept |= {one.key: one for one in trials}


def searching(book, trials, seed=0, design=DESIGN, loss=bowl, miss=lambda _: 0.0, order=list):
    def measure(recipes):
        for index in order(recipes):
            book.trained.append(recipe := recipes[index])
            yield index, (loss(recipe), loss(recipe), miss(recipe))

    return Tuner(design, book, measure, seed, 0, 9).search(trials)


def searched(trials, **options):
    list(searching(book := Book(), trials, **options))
    return book


def story(book):
    return [(t.key, t.values, t.status, [s.error for s in t.scores]) for t in book.trials]


def test_stages_come_in_order_of_importance_and_close_in():
    trials = searched(120).trials
    assert len(trials) == 120
    assert [name for name, _ in groupby(one.stage for one in trials)] == [
        "the rate",
        "momentum, batch and width",
        "depth and decay",
        "the rest",
        "fine",
    ]
    assert all(one.values | {"learning_rate": 1e-4} == START for one in trials[:9])
    rates = np.log10([one.values["learning_rate"] for one in trials])
    assert np.ptp(rates[:9]) > 3.5 and np.ptp(rates[-20:]) < 2


def test_the_best_third_goes_on_to_three_times_the_length():
    book = searched(9)
    assert [recipe.epochs for recipe in book.trained] == [3] * 9 + [9] * 3 + [27]
    by_first = sorted(book.trials, key=lambda one: one.scores[0].error)
    assert [len(one.scores) for one in by_first] == [3, 2, 2, 1, 1, 1, 1, 1, 1]


def test_it_beats_plain_random_search_at_the_same_cost():
    ours, plain = [], []
    for seed in range(5):
        book, rng = searched(60, seed=seed), np.random.default_rng(seed)
        ours.append(rank_trials(book.trials)[0].best.error)
        count = round(sum(recipe.epochs for recipe in book.trained) / 27)
        draws = ({one.name: one.at(rng.random()) for one in SPACE} for _ in range(count))
        plain.append(min(bowl(DESIGN.recipe(values)) for values in draws))
    assert max(ours) < 1 / 27 + 0.03 and np.mean(ours) < np.mean(plain)


def test_only_the_seed_decides_and_not_the_order_in_which_trainings_end():
    backwards = searched(40, order=lambda recipes: list(recipes)[::-1])
    assert story(searched(40)) == story(backwards) != story(searched(40, seed=1))


@pytest.mark.parametrize("cut", [1, 9, 11, 13, 30])
def test_a_search_that_was_cut_off_trains_nothing_twice(cut):
    whole, book = searched(30), Book()
    list(islice(searching(book, 30), cut))
    list(searching(book, 30))
    assert (story(book), book.trained) == (story(whole), whole.trained)


def test_a_requirement_outranks_the_loss():
    book = searched(60, miss=lambda recipe: max(recipe.learning_rate / 0.001 - 1, 0))
    found = verdict(book.trials, SPACE, "loss", False, False)
    assert found.met and 0.0005 < found.winner["learning_rate"] <= 0.001


def test_a_short_training_wins_only_where_epochs_are_searched():
    def overfits(recipe):
        return bowl(recipe) + recipe.epochs

    assert rank_trials(searched(9, loss=overfits).trials)[0].best.epochs == 27
    space = (*SPACE, Range("epochs", 5, 50, "log"))
    design = Design({}, space, (START | {"epochs": 27},), 1, True)
    found = verdict(searched(9, design=design, loss=overfits).trials, space, "loss", False, False)
    assert found.winner["epochs"] == 9


def test_a_small_space_is_searched_once_and_then_ends():
    space = (Choices("learning_rate", (0.001, 0.01, 0.1)), Choices("weight_decay", (0.001, 0.1)))
    design = Design({}, space, ({"learning_rate": 0.1, "weight_decay": 0.1},), 1, True)
    points = [tuple(one.values.values()) for one in searched(math.inf, design=design).trials]
    assert len(points) == len(set(points)) == 6


def test_the_verdict_names_the_settings_that_the_loss_depends_on():
    found = verdict(searched(120).trials, SPACE, "loss", False, False)
    assert list(found.importance)[:2] == ["learning_rate", "weight_decay"]
    assert max(found.importance[name] for name in ("momentum", "width", "dropout")) < 0.1
    errors = [error for _, error in found.progress]
    assert errors[-1] == found.error == bowl(DESIGN.recipe(found.winner))
    assert any(one.status == "diverged" for one in found.trials)


def test_nothing_is_said_to_matter_where_scores_are_noise():
    rng = np.random.default_rng(0)
    book = searched(120, loss=lambda _: rng.random())
    assert verdict(book.trials, SPACE, "loss", False, False).importance == {}


@pytest.mark.parametrize(("seconds", "workers"), [(1.0, 1), (2.5, 2)])
def test_only_workers_that_searched_side_by_side_are_counted(seconds, workers):
    def trial(worker, seconds, clock):
        score = Score(1.0, 27, True, 0.5, 0.5, 0.0, seconds, clock)
        return TuningTrial(worker, 0, 0, "fine", (1.0,), START, (score,), "finished")

    trials = [trial(0, 2.0, 2.0), trial(7, seconds, 3.0)]
    assert verdict(trials, SPACE, "loss", False, False).workers == workers
