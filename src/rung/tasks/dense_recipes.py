"""The recipes that a search of dense nets tries: a short portfolio, then random draws.

Rates, decay and length are drawn on log scales (Bergstra and Bengio, 2012).
"""

import math
from collections.abc import Iterator, Mapping
from itertools import chain, count
from typing import Any

import numpy as np

from rung.nets.own import OWN
from rung.settings import Recipe

LINEAR = "linear"

_COMMON = {"soft_clip": True, "input_scale": True, "beta2": 0.95}
_PLAIN = {"soft_clip": False, "input_scale": False, "bins": 0, "dropout": 0.0}
_RATE_FACTOR = {"sgd": 30.0, "momentum": 5.0, "rmsprop": 0.5}
_ENCODINGS = ((0, "quantile"), (8, "quantile"), (32, "quantile"), (24, "tree"))


def _point(
    hidden: tuple[int, ...], rate: float, decay: float, epochs: float, dropout: float, encoding: int
) -> dict[str, Any]:
    bins, binning = _ENCODINGS[encoding]
    return {
        "hidden": hidden,
        "learning_rate": rate,
        "weight_decay": decay,
        "epochs": epochs,
        "dropout": dropout,
        "bins": bins,
        "binning": binning,
    }


_PORTFOLIO = (
    _point((128, 128), 0.005, 0.1, 20, 0.1, 3),
    _point((192, 192, 192), 0.004, 0.1, 30, 0.0, 0),
    _point((128, 128), 0.004, 0.3, 8, 0.1, 2),
    _point((128, 128, 128), 0.006, 0.2, 40, 0.1, 1),
)


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(f"{math.exp(rng.uniform(math.log(low), math.log(high))):.2g}")


def _draw(rng: np.random.Generator) -> dict[str, Any]:
    return _point(
        hidden=(int(rng.choice((64, 128, 192, 256))),) * int(rng.integers(2, 4)),
        rate=_log_uniform(rng, 0.001, 0.015),
        decay=_log_uniform(rng, 0.01, 1),
        epochs=round(_log_uniform(rng, 5, 60)),
        dropout=float(rng.choice((0, 0.1, 0.25))),
        encoding=int(rng.integers(len(_ENCODINGS))),
    )


def batch_size(rows: int) -> int:
    return int(np.clip(2 ** round(math.log2(math.sqrt(rows) * 1.2)), 16, 256))


def candidates(fixed: Mapping[str, Any], rows: int, seed: int) -> Iterator[Recipe]:
    """Recipes without end, each with the user's ``fixed`` settings."""
    rng = np.random.default_rng(seed)
    linear = fixed.get("model") == LINEAR or fixed.get("hidden") == []
    for point in chain(_PORTFOLIO, (_draw(rng) for _ in count())):
        values = _COMMON | point | {"batch_size": batch_size(rows)}
        factor = _RATE_FACTOR.get(fixed.get("optimizer", ""), 1.0)
        if linear:
            values |= _PLAIN | {"hidden": (), "weight_decay": point["weight_decay"] / 30}
            factor *= 5
        values["learning_rate"] = round(factor * values["learning_rate"], 6)
        values["weight_decay"] = float(f"{values['weight_decay'] / factor:.2g}")
        if fixed.get("batch_size") == 0:
            values["epochs"] *= 20
        yield Recipe.model_validate(values | dict(fixed))


def larger(recipe: Recipe) -> dict[str, Any]:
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


def steadier(recipe: Recipe) -> dict[str, Any]:
    decay = {"weight_decay": float(f"{max(3 * recipe.weight_decay, 0.3):.2g}")}
    if not recipe.hidden or recipe.model == OWN:
        return decay
    return {"dropout": min(round(float(np.max(recipe.dropout)) + 0.2, 2), 0.6)} | decay
