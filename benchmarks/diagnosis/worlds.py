"""Made-up labels and predictions for every task's metrics.

In each world, examples differ in how hard they are, and a few fail altogether. ``skill`` runs from
0, a middling model, to 1, a very good one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rung.core.records import Head
from rung.core.values import object_array
from rung.metrics import Metric, metrics_for
from rung.metrics.masks import mask_metrics, pack_mask
from rung.metrics.pairs import pair_metrics
from rung.metrics.sequences import likelihood_metrics
from rung.metrics.translation import translation_metrics
from rung.metrics.triggers import trigger_metrics
from rung.targets.boxes import Boxes
from rung.targets.points import Points
from rung.targets.tags import Tags

Rng = np.random.Generator
Drawn = tuple[np.ndarray, np.ndarray]
PHOTOS_OF_A_PERSON = 4


@dataclass(frozen=True)
class World:
    """``draw`` gives the truth and the predictions of so many examples, in groups of ``size``."""

    name: str
    metrics: dict[str, Metric]
    draw: Callable[..., Drawn]
    population: int
    size: int = 1


def classes(shares: tuple[float, ...], skill: float, rng: Rng, count: int, size: int = 1) -> Drawn:
    labels = rng.choice(len(shares), count, p=shares)
    margin = 2 + 1.5 * skill + rng.normal(size=(count // size, 1)).repeat(size, axis=0)
    logits = rng.normal(size=(count, len(shares))) + margin * np.eye(len(shares))[labels]
    odds = np.exp(1.5 * logits) * shares
    return labels[:, None].astype(float), odds / odds.sum(axis=1, keepdims=True)


def numbers(skill: float, rng: Rng, count: int, size: int = 1) -> Drawn:
    truth = rng.uniform(5, 15, (count, 1))
    shared = rng.normal(size=(count // size, 1)).repeat(size, axis=0)
    return truth, truth + (1.3 - skill) * (0.7 * shared + rng.normal(size=truth.shape))


def prices(skill: float, rng: Rng, count: int) -> Drawn:
    """Errors grow with the amount, so a few examples make up most of the squared error."""
    predictions = rng.lognormal(12, 0.5, (count, 1))
    return predictions * rng.lognormal(0, 0.3 - 0.2 * skill, (count, 1)), predictions


def _each(example: Callable[[float, Rng], Any], skill: float, rng: Rng, count: int) -> Drawn:
    """``example`` takes the share of its parts that go wrong."""
    usual = 0.25 - 0.22 * skill
    rates = np.where(rng.random(count) < usual / 6, 0.8, rng.beta(1, 1 / usual - 1, count))
    truth, predictions = zip(*(example(rate, rng) for rate in rates), strict=True)
    return object_array(truth), object_array(predictions)


def _boxes(rate: float, rng: Rng) -> tuple[Any, Any]:
    labels = rng.choice(list("abc"), 1 + rng.poisson(2), p=(0.7, 0.22, 0.08)).tolist()
    true = np.array([[100 * n, 0, 100 * n + 50, 50] for n in range(len(labels))], float)
    found = [
        (rng.beta(5, 1), box + rng.normal(0, 1.5 + 6 * rate, 4), label)
        for box, label in zip(true, labels, strict=True)
        if rng.random() > rate
    ]
    for _ in range(rng.poisson(4 * rate)):
        found.append((rng.beta(2, 2), np.array([0, 100, 50, 150]), rng.choice(list("abc"))))
    found.sort(key=lambda one: -one[0])
    prediction = {"scores": [one[0] for one in found], "labels": [one[2] for one in found]}
    prediction["boxes"] = [one[1].tolist() for one in found]
    return {"boxes": true.tolist(), "labels": labels}, prediction


def _mask(rate: float, rng: Rng) -> tuple[Any, Any]:
    areas = rng.gamma(2, (1, 0.5, 0.2, 0.1)) * (rng.random(4) < (1, 0.9, 0.6, 0.3))
    true = rng.choice(4, (16, 16), p=areas / areas.sum())
    missed = rng.random(true.shape) < np.minimum(rate * rng.gamma(2, (0.3, 0.5, 0.7, 1)), 1)[true]
    found = np.where(missed, rng.choice(4, true.shape, p=(0.6, 0.3, 0.07, 0.03)), true)
    return {"mask": pack_mask(true.astype(np.uint8))}, {"mask": pack_mask(found.astype(np.uint8))}


def _points(rate: float, rng: Rng) -> tuple[Any, Any]:
    true = np.array([[0, 0], [100, 0], [50, 40], [20, 80], [80, 80]], float)
    found = true + rng.normal(0, 2 + 20 * rate, true.shape)
    return {"points": true.tolist()}, {"points": found.tolist()}


def _tags(rate: float, rng: Rng) -> tuple[Any, Any]:
    true = rng.choice(["O", "B-X", "B-Y"], 3 + rng.poisson(12), p=(0.87, 0.08, 0.05))
    wrong = rng.random(len(true)) < np.where(true == "O", rate / 10, rate)
    found = np.where(wrong, np.where(true == "B-X", "O", "B-X"), true)
    return {"tags": true.tolist()}, {"tags": found.tolist()}


def _text(rate: float, rng: Rng) -> tuple[Any, Any]:
    true = rng.integers(1000, size=2 + rng.poisson(rng.gamma(3, 3)))
    found = np.where(rng.random(len(true)) < rate, rng.integers(1000, size=len(true)), true)
    found = found[rng.random(len(true)) > rate / 5]
    return " ".join(map(str, true)), {"text": " ".join(map(str, found))}


def _likelihood(rate: float, rng: Rng) -> tuple[Any, Any]:
    size = 5 + rng.poisson(rng.gamma(2, 20))
    return size, {"log_probability": -rng.gamma(size, 1 + 2 * rate), "tokens": size + 1}


def _alarms(rate: float, rng: Rng) -> tuple[Any, Any]:
    ends = [2.0 * n for n in range(1, rng.integers(1, 5))]
    times = [end for end in ends if rng.random() > rate] + [9.5] * rng.poisson(rate)
    return {"times": ends, "seconds": 10.0}, {"times": times, "scores": [1.0] * len(times)}


def faces(skill: float, rng: Rng, count: int) -> Drawn:
    people = np.arange(count) // PHOTOS_OF_A_PERSON
    spread = (1 - 0.45 * skill) * rng.lognormal(0, 0.2, (count, 1))[people]
    spread = spread * rng.lognormal(0, 0.25, (count, 1))
    vectors = rng.normal(size=(count, 32))[people] + spread * rng.normal(size=(count, 32))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return people.astype(str), object_array({"embedding": one} for one in vectors)


def labelled(skill: float) -> Iterator[World]:
    """The worlds whose ``draw`` also takes the size of a group."""
    for name, shares in {
        "two classes": (0.5, 0.5),
        "a rare class": (0.85, 0.15),
        "four classes": (0.4, 0.3, 0.2, 0.1),
    }.items():
        head = Head("y", "multiclass" if shares[2:] else "binary", tuple(range(len(shares))))
        yield World(name, metrics_for([head]), partial(classes, shares, skill), 200_000)
    yield World(
        "a number", metrics_for([Head("y", "regression")]), partial(numbers, skill), 200_000
    )


def worlds(skill: float) -> Iterator[World]:
    yield from labelled(skill)
    yield World("prices", metrics_for([Head("y", "regression")]), partial(prices, skill), 200_000)
    for name, metrics, example in [
        ("detect", Boxes(tuple("abc"), (1, 2, 3)).metrics(), _boxes),
        ("segment", mask_metrics(4), _mask),
        ("keypoints", Points(tuple("abcde"), (0, 1)).metrics(), _points),
        ("tag", Tags(("O", "B-X", "B-Y"), True).metrics(), _tags),
        ("translate, transcribe", translation_metrics(), _text),
        ("language-model", likelihood_metrics(), _likelihood),
        ("trigger", trigger_metrics(0.5), _alarms),
    ]:
        yield World(name, metrics, partial(_each, example, skill), 4_000)
    yield World("faces", pair_metrics(0.4), partial(faces, skill), 8_000, PHOTOS_OF_A_PERSON)
