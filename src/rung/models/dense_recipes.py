"""The hyperparameters that a search of dense nets tries: a short portfolio, then random draws.

Rates, decay and length are drawn on log scales (Bergstra and Bengio, 2012).
"""

import math
from collections.abc import Iterator, Mapping
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from rung.nets.own import OWN
from rung.settings import Recipe

LINEAR = "linear"

_COMMON = {"soft_clip": True, "input_scale": True, "beta2": 0.95, "init": "lecun"}
_PLAIN = {"soft_clip": False, "input_scale": False, "bins": 0, "dropout": 0.0}
_RATE_FACTOR = {"sgd": 30.0, "momentum": 5.0, "rmsprop": 0.5}
_LONG_EPOCH = 250  # steps
_ENCODINGS = ((0, "quantile"), (8, "quantile"), (24, "quantile"), (64, "quantile"), (32, "tree"))


class Point(NamedTuple):
    """One point of the hyperparameter space.

    ``batch`` multiplies the batch size that suits the number of rows.
    """

    hidden: tuple[int, ...]
    learning_rate: float
    weight_decay: float
    epochs: float
    dropout: float
    activation: str
    batch: float
    bins: int
    binning: str = "quantile"


# They differ on purpose, since an average gains from members that err differently. Noisy targets
# want the short or strongly decayed ones, and clean targets the long ones.
_PORTFOLIO = (
    Point((128, 128, 128), 0.007, 0.6, 22, 0.0, "relu", 0.5, 24),
    Point((96, 96), 0.005, 0.95, 14, 0.1, "relu", 0.5, 0),
    Point((96, 96, 96), 0.011, 0.14, 6, 0.0, "relu", 0.5, 64),
    Point((96, 96, 96, 96), 0.005, 0.7, 32, 0.0, "relu", 0.5, 96),
    Point((96, 96, 96, 96), 0.012, 0.06, 32, 0.0, "swish", 0.5, 0),
    Point((192, 192), 0.008, 0.04, 55, 0.0, "relu", 0.5, 0),
    Point((128, 128, 128), 0.012, 0.04, 38, 0.0, "swish", 1.0, 64),
    Point((64, 64), 0.005, 0.02, 6, 0.0, "relu", 0.5, 16, "tree"),
    Point((128, 128, 128), 0.006, 0.45, 38, 0.15, "swish", 1.0, 64),
    Point((192, 192, 192), 0.011, 0.05, 30, 0.25, "swish", 1.0, 48, "tree"),
    Point((128, 128, 128), 0.0025, 0.2, 10, 0.1, "relu", 0.5, 0),
)
WAVES = (3, 2, 3, 3)
"""How many of them are tried together, before the search looks at whether to go on."""


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A draw on a log scale, to two significant figures."""
    return float(f"{math.exp(rng.uniform(math.log(low), math.log(high))):.2g}")


def _draw(rng: np.random.Generator) -> Point:
    return Point(
        (int(rng.choice((64, 96, 128, 192))),) * int(rng.integers(2, 4)),
        log_uniform(rng, 0.002, 0.015),
        log_uniform(rng, 0.02, 2),
        round(log_uniform(rng, 5, 60)),
        float(rng.choice((0, 0, 0.1, 0.25))),
        str(rng.choice(("relu", "relu", "swish"))),
        float(rng.choice((0.5, 1))),
        *_ENCODINGS[rng.integers(len(_ENCODINGS))],
    )


def batch_size(rows: int, factor: float = 1.0) -> int:
    """A batch size that grows with the square root of ``rows``, from 16 to 256."""
    return int(np.clip(factor * 2 ** round(math.log2(math.sqrt(rows) * 1.2)), 16, 256))


def candidates(fixed: Mapping[str, Any], rows: int, seed: int) -> Iterator[Recipe]:
    """An endless stream of recipes, each with the user's ``fixed`` settings."""
    rng = np.random.default_rng(seed)
    linear = fixed.get("model") == LINEAR or fixed.get("hidden") == []
    for point in chain(_PORTFOLIO, (_draw(rng) for _ in count())):
        values: dict[str, Any] = _COMMON | point._asdict()
        values["batch_size"] = batch_size(rows, values.pop("batch"))
        factor = _RATE_FACTOR.get(fixed.get("optimizer", ""), 1.0)
        if linear:
            values |= _PLAIN | {"hidden": (), "weight_decay": point.weight_decay / 300}
            factor *= 5
        values["learning_rate"] = round(factor * values["learning_rate"], 6)
        # Decay acts at every step. In a long epoch it would erase what rare examples had taught.
        factor *= max(rows / (fixed.get("batch_size") or values["batch_size"]) / _LONG_EPOCH, 1)
        values["weight_decay"] = float(f"{values['weight_decay'] / factor:.2g}")
        if fixed.get("batch_size") == 0:
            values["epochs"] *= 20
        yield Recipe.model_validate(values | dict(fixed))


def enlarge(recipe: Recipe) -> dict[str, Any]:
    """The changes that give ``recipe`` more capacity: wider layers and more epochs."""
    if recipe.model == OWN:
        return {"epochs": math.ceil(3 * recipe.epochs)}
    width = max(min(2 * max(recipe.hidden, default=0), 1024), *recipe.hidden, 128)
    changes: dict[str, Any] = {"hidden": [width] * max(len(recipe.hidden), 2)}
    if not recipe.hidden:
        changes |= {"model": "mlp", "learning_rate": 0.005, "optimizer": "adamw"}
    for name in ("dropout", "l1", "l2"):
        if isinstance(values := getattr(recipe, name), tuple) and len(recipe.hidden) < 2:
            changes[name] = min(values, default=0.0)
    return changes | {"epochs": math.ceil(1.5 * recipe.epochs)}


def regularise(recipe: Recipe) -> dict[str, Any]:
    """The changes that regularise ``recipe`` more: weight decay and dropout."""
    decay = {"weight_decay": float(f"{max(3 * recipe.weight_decay, 0.3):.2g}")}
    if not recipe.hidden or recipe.model == OWN:
        return decay
    return {"dropout": min(round(float(np.max(recipe.dropout)) + 0.2, 2), 0.6)} | decay
