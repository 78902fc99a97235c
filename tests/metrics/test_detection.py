import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rung.core.values import object_array
from rung.metrics import detection, estimate
from rung.metrics.detection_errors import KINDS, costs, mistakes_at
from rung.metrics.sample import Sample
from tests.seeded import seeded

METRICS = detection.detection_metrics(0.5)


def random_set(seed, images=25):
    """With crowds, empty images, ties in score, repeats, near misses and a class never true."""
    rng, truth, found = np.random.default_rng(seed), [], []
    for _ in range(images):
        count = rng.integers(0, 6)
        starts = rng.integers(0, 150, (count, 2))
        boxes = np.hstack([starts, starts + rng.integers(8, 160, (count, 2))]).astype(float)
        labels = rng.choice(list("abc"), count)
        crowds = np.flatnonzero(rng.random(count) < 0.1).tolist()
        truth.append({"boxes": boxes.tolist(), "labels": labels.tolist(), "crowds": crowds})
        picks = rng.integers(0, count, 2 * count) if count else np.zeros(0, int)
        guesses = np.vstack([boxes[picks], [[20, 20, 70, 90]] * 2])
        guesses += rng.integers(-3, 4, guesses.shape) * rng.choice([0, 1], (len(guesses), 1))
        guesses[:, 2:] *= rng.choice([1, 1, 1.2, 1.7], (len(guesses), 1))
        names = np.append(labels[picks], ["a", "d"])
        names = np.where(rng.random(len(names)) < 0.15, "b", names)
        scores = np.sort(rng.integers(1, 40, len(names)) / 40)[::-1]
        order = rng.permutation(len(names))
        found.append(
            {
                "boxes": guesses[order].tolist(),
                "labels": names[order].tolist(),
                "scores": scores.tolist(),
            }
        )
    return object_array(truth), object_array(found)


def by_pycocotools(truth, found):
    def entries(images):
        for image, one in enumerate(images):
            for place, ((a, b, c, d), label) in enumerate(
                zip(one["boxes"], one["labels"], strict=True)
            ):
                entry = {"image_id": image, "category_id": ord(label), "bbox": [a, b, c - a, d - b]}
                entry |= {"area": (c - a) * (d - b), "iscrowd": int(place in one.get("crowds", ()))}
                entry |= {"area": one["areas"][place]} if "areas" in one else {}
                yield entry | ({"score": one["scores"][place]} if "scores" in one else {})

    known = COCO()
    known.dataset = {"info": {}, "images": [{"id": image} for image in range(len(truth))]}
    known.dataset["annotations"] = [one | {"id": n} for n, one in enumerate(entries(truth), 1)]
    known.dataset["categories"] = [{"id": ord(label)} for label in "abcd"]
    known.createIndex()
    scorer = COCOeval(known, known.loadRes(list(entries(found))), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return scorer.stats


@pytest.mark.parametrize("seed", range(6))
def test_both_figures_and_each_size_agree_with_pycocotools(seed):
    truth, found = random_set(seed)
    for image in truth[::2]:  # An outline covers a part of its box.
        image["areas"] = (0.3 * detection.areas(image["boxes"])).tolist()
    expected = by_pycocotools(truth, found)
    assert METRICS["map"].score(truth, found) == pytest.approx(expected[0], abs=1e-12)
    assert METRICS["map50"].score(truth, found) == pytest.approx(expected[1], abs=1e-12)
    for size, figure in zip(detection.SIZES.values(), expected[3:6], strict=True):
        own = detection.collect(truth, found, size=size).mean(np.ones(len(truth)), range(10))
        assert np.nan_to_num(own, nan=-1) == pytest.approx(figure, abs=1e-12)


def test_only_a_hundred_boxes_of_a_class_count_as_in_pycocotools():
    boxes = [[10.0 * n, 0, 10.0 * n + 8, 8] for n in range(130)]
    truth = object_array([{"boxes": boxes, "labels": ["a"] * 110 + ["b"] * 20}])
    found = object_array([truth[0] | {"scores": np.linspace(1, 0.1, 130).tolist()}])
    assert METRICS["map50"].score(truth, found) == pytest.approx(by_pycocotools(truth, found)[1])


@pytest.mark.parametrize("name", METRICS)
def test_whole_weights_equal_repeating_the_images(name):
    truth, found = random_set(7)
    untied = np.random.default_rng(0)
    found = object_array(
        one | {"scores": sorted(untied.random(len(one["scores"])))[::-1]} for one in found
    )
    counts = untied.integers(0, 4, len(truth))
    repeated = METRICS[name].score(truth.repeat(counts), found.repeat(counts))
    assert METRICS[name].score(truth, found, counts) == pytest.approx(repeated)


def test_the_draws_spread_as_a_true_bootstrap_does():
    truth, found = random_set(3, images=120)
    metric, sample = METRICS["map50"], Sample.of(120, None, None, 0)
    curves = metric.collect(truth, found)
    exact = [metric.value(curves, sample.drawn_weights(draw)) for draw in range(300)]
    quick = metric.redraw(curves, sample)[:300]
    assert np.corrcoef(exact, quick)[0, 1] > 0.9
    assert np.std(quick) == pytest.approx(np.std(exact), rel=0.15)


def test_a_perfect_score_has_an_interval_with_a_width():
    truth = object_array([{"boxes": [[0, 0, 9, 9]], "labels": ["a"]}] * 20)
    found = estimate(
        METRICS["map50"], truth, object_array(one | {"scores": [0.9]} for one in truth)
    )
    assert 0.7 < found.low < found.value == 1


def test_a_difficult_object_is_neither_needed_nor_held_against_the_model():
    truth = object_array(
        [{"boxes": [[0, 0, 9, 9], [20, 0, 29, 9]], "labels": ["a"] * 2, "difficult": [1]}]
    )
    for boxes in ([[0, 0, 9, 9]], [[20, 0, 29, 9], [0, 0, 9, 9]]):
        found = [{"boxes": boxes, "labels": ["a"] * len(boxes), "scores": [0.9, 0.8][: len(boxes)]}]
        assert METRICS["map50"].score(truth, object_array(found)) == 1


TRUE = {"boxes": [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]], "labels": list("aab")}
FLAWED = {
    "missed": ([[0, 0, 10, 10], [40, 0, 50, 10]], "ab"),
    "background": ([[70, 0, 80, 10], *TRUE["boxes"]], "aaab"),
    "wrong class": ([[20, 0, 30, 10], [0, 0, 10, 10], [40, 0, 50, 10]], "bab"),
    "badly placed": ([[25, 0, 35, 10], [0, 0, 10, 10], [40, 0, 50, 10]], "aab"),
    "duplicate": ([[0, 0, 10, 9], *TRUE["boxes"]], "aaab"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_lone_mistake_bears_the_whole_loss(kind):
    boxes, labels = FLAWED[kind]
    one = {"boxes": boxes, "labels": list(labels), "scores": [0.9, 0.8, 0.7, 0.6][: len(boxes)]}
    truth, found = object_array([TRUE]), object_array([one])
    lost = 1 - METRICS["map50"].score(truth, found)
    assert lost > 0.05
    expected = dict.fromkeys(KINDS, 0) | {kind: lost}
    assert {k: cost.value for k, cost in costs(truth, found).items()} == pytest.approx(expected)
    assert mistakes_at(TRUE, one, 0.5) == {kind: 1}


@pytest.mark.parametrize("seed", range(3))
def test_the_costs_add_up_to_what_is_lost(seed):
    truth, found = random_set(seed)
    total = sum(cost.value for cost in costs(truth, found).values())
    assert total == pytest.approx(1 - METRICS["map50"].score(truth, found))


# On so coarse a grid, overlaps tie and fall exactly on COCO's levels.
BOX = st.tuples(*[st.integers(0, 2)] * 2, *[st.integers(3, 5)] * 2).map(list)
BOXES = st.lists(st.tuples(BOX, st.sampled_from("ab")), min_size=1, max_size=4)


@seeded(40)
@given(st.lists(st.tuples(BOXES, BOXES, st.booleans()), min_size=1, max_size=3))
def test_any_boxes_score_as_in_pycocotools(images):
    def listed(boxes, **more):
        return dict(
            zip(("boxes", "labels"), map(list, zip(*boxes, strict=True)), strict=True), **more
        )

    truth = [listed(true, crowds=[1] * (crowd and len(true) > 1)) for true, _, crowd in images]
    found = [listed(own, scores=[0.9, 0.5, 0.5, 0.1][: len(own)]) for _, own, _ in images]
    own = [
        METRICS[name].score(object_array(truth), object_array(found)) for name in ("map", "map50")
    ]
    assert own == pytest.approx(by_pycocotools(truth, found)[:2], abs=1e-12)
