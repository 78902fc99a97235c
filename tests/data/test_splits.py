"""The promises of a split, as properties."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rung.core.errors import RungError
from rung.core.records import Head
from rung.data.splits import held_out_share, make_split, merge_groups, strata_of
from tests.seeded import seeded

pytestmark = pytest.mark.filterwarnings("error")


def parts_of(split):
    learning = split.folds or (split.train, split.dev)
    return [*learning, split.train_dev, split.test]


def part_numbers(split, count):
    numbers = np.full(count, -1)
    for number, part in enumerate(parts_of(split)):
        numbers[part] = number
    return numbers


def sources(free, dev=0, test=0):
    return np.repeat([0, 1, 2], [free, dev, test]).astype(np.int8)


@seeded(400)
@given(st.integers(1, 60), st.integers(0, 999), st.sampled_from([0, 2, 5]), st.data())
def test_any_split_is_a_partition_that_keeps_its_promises(count, seed, folds, data):
    rng = np.random.default_rng(seed)
    strata, groups, times = (
        kinds and rng.integers(kinds, size=count)
        for kinds in (data.draw(st.none() | st.integers(1, 40)) for _ in range(3))
    )
    try:
        split = make_split(count, seed=seed, strata=strata, groups=groups, times=times, folds=folds)
    except RungError as error:
        assert "--dev" in str(error)
        assert count == 1 or any(each is not None for each in (strata, groups, times))
        return
    assert sorted(np.concatenate(parts_of(split))) == list(range(count))
    assert all(len(part) for part in (split.train, split.dev, *split.folds))
    numbers = part_numbers(split, count)
    if groups is not None:
        assert len(set(zip(groups, numbers, strict=True))) == len(set(groups))
    if times is not None and groups is None:
        earlier = numbers[:, None] < numbers
        assert (times[:, None] < times)[earlier].all()
    if strata is not None and times is None and len(set(strata)) > 1:
        assert set(np.flatnonzero(np.bincount(strata)[strata] <= 2)) <= set(split.train)


def test_shares_shrink_with_the_count():
    assert make_split(1000, seed=0).method == "shuffled, 60/20/20"
    assert make_split(1_000_000, seed=0).method == "shuffled, 98/1/1"
    counts = np.geomspace(10, 1e8, 50).astype(int)
    shares = np.array([held_out_share(count) for count in counts])
    assert (np.diff(shares) <= 0).all() and (np.diff(shares * counts) > 0).all()


@pytest.mark.parametrize("folds", [0, 5])
def test_rows_sorted_by_class_are_shuffled_and_stratified(folds):
    strata = np.repeat([0, 1, 2], [800, 170, 30])
    split = make_split(1000, seed=0, strata=strata, folds=folds)
    for part in filter(len, parts_of(split)):
        assert np.bincount(strata[part]) == pytest.approx(
            np.bincount(strata) * len(part) / 1000, abs=1.5
        )
        assert part[strata[part] == 0].mean() == pytest.approx(400, abs=60)


def test_the_seed_decides_the_split():
    first, again, other = (make_split(100, seed=seed).test.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_folds_are_even_and_make_up_both_train_and_dev():
    split = make_split(100, seed=0, strata=np.arange(100) % 2, folds=5)
    assert [len(fold) for fold in split.folds] == [16] * 5
    assert split.train.tolist() == split.dev.tolist() == sorted(np.concatenate(split.folds))
    assert split.method == "stratified, 5 folds"


@pytest.mark.parametrize("seed", range(5))
def test_groups_of_one_class_each_are_stratified(seed):
    groups = np.arange(30).repeat(np.random.default_rng(seed).integers(10, 40, 30))
    strata = (groups < 6).astype(int)
    split = make_split(len(groups), seed=seed, strata=strata, groups=groups)
    for part in (split.dev, split.test):
        assert len(part) / len(groups) == pytest.approx(0.2, abs=0.04)
        assert strata[part].mean() == pytest.approx(strata.mean(), abs=0.08)


@pytest.mark.parametrize("seed", range(5))
def test_a_giant_group_and_a_class_within_one_group_stay_in_training(seed):
    groups = np.concatenate([np.full(500, -1), np.full(10, -2), np.arange(490)])
    split = make_split(1000, seed=seed, strata=(groups == -2).astype(int), groups=groups)
    assert set(range(510)) <= set(split.train)
    assert len(split.dev) == len(split.test) == 200


def test_time_puts_the_oldest_and_the_undated_in_training():
    days = np.random.default_rng(0).permutation(100)
    times = np.datetime64("2024-01-01") + days
    times[days == 99] = np.datetime64("NaT", "D")
    split = make_split(100, seed=0, times=times)
    assert split.folds == () and split.method == "by time, 60/20/20"
    assert set(days[split.train]) == {*range(59), 99}
    assert set(days[split.test]) == set(range(79, 99))


def test_a_group_goes_by_its_latest_time():
    groups = np.arange(100)
    groups[0] = 99
    split = make_split(100, seed=0, times=np.arange(100.0), groups=groups)
    assert 0 in split.test and split.train.max() < split.dev.min()


def test_a_users_dev_set_brings_a_train_dev_set_and_is_halved_for_test():
    groups = np.arange(1400) // 2
    split = make_split(1400, seed=0, groups=groups, given=sources(1000, dev=400), folds=5)
    assert [len(part) for part in parts_of(split)] == [800, 200, 200, 200]
    assert sorted([*split.dev, *split.test]) == list(range(1000, 1400))
    assert not set(groups[split.dev]) & set(groups[split.test])
    assert "halved" in split.method


def test_a_small_dev_set_of_the_users_leaves_no_test_set():
    split = make_split(1050, seed=0, given=sources(1000, dev=50))
    assert (len(split.dev), len(split.test)) == (50, 0)
    assert "too little data for a test set" in split.method


@pytest.mark.parametrize("head", [Head("y", "regression"), Head("y", "multiclass", (0, 1, 2, 3))])
@pytest.mark.parametrize(("folds", "dev"), [(0, 0), (5, 0), (0, 300)])
def test_the_users_test_set_moves_nothing(head, folds, dev):
    def split_beside(tests):
        rng = np.random.default_rng(tests)
        own = np.random.default_rng(0).integers(4, size=500 + dev)
        truth = np.append(own, np.full(tests, rng.integers(4)))[:, None].astype(float)
        groups = rng.permutation(len(truth))[np.arange(len(truth)) // 2]
        marks = sources(500, dev, tests)
        strata = strata_of(truth, [head], marks)
        split = make_split(
            len(truth), seed=0, strata=strata, groups=groups, given=marks, folds=folds
        )
        assert split.test.tolist() == list(range(500 + dev, len(truth)))
        return part_numbers(split, len(truth))[: 500 + dev].tolist()

    assert split_beside(2) == split_beside(30_000)


def test_tiny_inputs_lose_their_test_set_and_some_folds():
    assert [len(part) for part in parts_of(make_split(2, seed=0))] == [1, 1, 0, 0]
    split = make_split(2, seed=0, strata=np.arange(2), folds=5)
    assert split.method == "stratified, 2 folds, too little data for a test set"
    split = make_split(40, seed=0, groups=np.arange(40) % 4, folds=5)
    assert [len(part) for part in parts_of(split)] == [10, 10, 10, 0, 10]


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (0, {}, "no examples to train on"),
        (1, {"folds": 5}, "only 1 sample"),
        (9, {"folds": 1}, "two folds or more"),
        (9, {"groups": np.zeros(9)}, "--group"),
        (9, {"times": np.zeros(9)}, "--time"),
        (9, {"strata": np.arange(9)}, "more examples of each class"),
    ],
)
def test_what_cannot_be_split_is_refused(count, options, message):
    with pytest.raises(RungError, match=message):
        make_split(count, seed=0, **options)


def test_strata_of_numbers_are_even_quantiles():
    numbers = np.random.default_rng(0).lognormal(size=(1000, 1))
    strata = strata_of(numbers, [Head("y", "regression")])
    assert np.bincount(strata).tolist() == [100] * 10
    assert (np.diff(strata[numbers[:, 0].argsort()]) >= 0).all()


def test_strata_of_several_labels_follow_the_rarest():
    rows = np.arange(100)
    truth = np.column_stack([rows % 2, rows < 4]).astype(float)
    truth[50:52, 1] = np.nan
    strata = strata_of(truth, [Head(name, "binary", (False, True)) for name in "ab"])
    assert sorted(np.unique(strata, return_counts=True)[1]) == [4, 48, 48]
    assert len(set(strata[:4])) == 1


def test_merged_groups_follow_chains():
    merged = merge_groups(np.array(list("aabbccd")), np.array([9, 5, 5, 7, 1, 2, 3]))
    assert merged.tolist() == [0, 0, 0, 0, 1, 1, 2]


@seeded(60)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=15))
def test_merged_groups_are_the_closure_of_both(pairs):
    a, b = np.transpose(pairs)
    linked = (a[:, None] == a) | (b[:, None] == b)
    merged = merge_groups(a, b)
    assert ((merged[:, None] == merged) == np.linalg.matrix_power(linked, len(a))).all()


@seeded(60)
@given(st.lists(st.integers(5, 300), min_size=2, max_size=5), st.integers(0, 999))
def test_each_class_gets_its_share_of_each_part(sizes, seed):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    split = make_split(len(strata), seed=seed, strata=strata)
    for part in (split.train, split.dev, split.test):
        found = np.bincount(strata[part], minlength=len(sizes))
        assert found == pytest.approx(np.multiply(sizes, len(part) / len(strata)), abs=3)


def test_folds_in_time_are_stretches_of_it_before_the_test_set():
    times = np.random.default_rng(0).permutation(100).astype(float)
    split = make_split(100, seed=0, times=times, folds=4)
    spans = [(times[part].min(), times[part].max()) for part in (*split.folds, split.test)]
    assert spans == [(0, 19), (20, 39), (40, 59), (60, 79), (80, 99)]


@pytest.mark.parametrize(
    ("shares", "sizes"),
    [
        ({"dev_share": 0.1, "test_share": 0.3}, (600, 100, 300)),
        ({"dev_share": 0.05}, (750, 50, 200)),
        ({"test_share": 0}, (800, 200, 0)),
    ],
)
def test_dev_and_test_take_the_shares_that_are_given(shares, sizes):
    split = make_split(1000, seed=0, **shares)
    assert (len(split.train), len(split.dev), len(split.test)) == sizes
    assert "too little" not in split.method


def test_shares_that_leave_no_training_set_are_refused():
    with pytest.raises(RungError, match="dev_share or test_share"):
        make_split(1000, seed=0, dev_share=0.5, test_share=0.5)
